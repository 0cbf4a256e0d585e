"""Models without a network: the logit of a pixel is a linear function of one color channel."""

from threading import Event

import numpy as np
from PIL import Image, ImageDraw

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.resizing import Resizing
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.settings import PredictionSettings, ViewSettings

RED, DARK_RED, GREEN = (255, 0, 0), (150, 0, 0), (0, 255, 0)  # DARK_RED has probability 0.8


class StubModels:
    """``fast`` detects green, and every other model red. An engine blocks while ``gate`` is clear."""

    def __init__(self):
        self.loaded_names, self.unavailable_names, self.call_count, self.gate = [], set(), 0, Event()
        self.gate.set()

    def load_engine(self, model, *_):
        if model in self.unavailable_names:
            raise CODError("The pretrained encoder is not cached.")
        self.loaded_names.append(model)

        def run_engine(images):
            self.call_count += 1
            assert self.gate.wait(60)
            return (images[:, [int(model == "fast")]].astype(np.float32) - 128) / 16

        return LoadedModel(run_engine, PredictionSettings(ViewSettings(), 0.5, Resizing((64, 64))))


def draw_scene(colors, size=(320, 240)):
    """Return an image with one disc per color, in a row."""
    image = Image.new("RGB", size, (20, 30, 90))
    for index, color in enumerate(colors):
        ImageDraw.Draw(image).circle(((index + 0.5) * size[0] / 3, size[1] / 2), size[0] / 12, color)
    return image
