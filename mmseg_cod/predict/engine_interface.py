"""What ``Predictor`` requires of an engine."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from mmseg_cod.io.image_frame import Size
from mmseg_cod.predict.settings import PredictionSettings


class Engine(Protocol):
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Map (B, 3, H, W) RGB in 0 to 255, uint8 or float32, to uncalibrated (B, 1, H, W) float32 logits."""


class LoadedModel(NamedTuple):
    engine: Engine
    settings: PredictionSettings
    device: str = "cpu"
    fixed_size: Size | None = None
    """The only (H, W) that ``engine`` accepts, if it has one."""
    custom_pipeline: Callable[[np.ndarray], tuple[np.ndarray, str | None]] | None = None
    """Runs ``settings.custom_transforms`` on an RGB image, and returns the result and its flip direction."""
    decode_size: Size | None = None
    """The minimum size of a reduced JPEG decode for ``custom_pipeline``."""
