"""An engine that marks red pixels. ``red_engine.py N ARGUMENT...`` runs mmseg-cod with it, and dies at image N."""

import os
import signal
import sys

import numpy as np

from mmseg_cod.cli.main import main
from mmseg_cod.predict import predictor
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.settings import PredictionSettings, ViewSettings


class RedEngine:
    image_count = 0
    kill_at_count = None

    def __call__(self, images):
        RedEngine.image_count += len(images)
        if RedEngine.image_count == RedEngine.kill_at_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return (images[:, :1].astype(np.float32) - images[:, 1:2] - 110) / 20


def load_red_engine(*_):
    return LoadedModel(RedEngine(), PredictionSettings(ViewSettings(), 0.5))


if __name__ == "__main__":
    RedEngine.kill_at_count, predictor.load_engine = int(sys.argv[1]), load_red_engine
    sys.exit(main(sys.argv[2:]))
