"""A model's test settings as serializable data, which checkpoints and exported graphs both provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.resizing import Resizing, convert_to_size


@dataclass(frozen=True)
class Calibration:
    """The arguments of ``test_cfg.calibration``. The defaults are the identity.

    Args:
        bias: Added to every logit.
        temperature: Divides every logit. Below 1, maps are sharper.
        presence: The mask is empty if the image's maximum logit is below this. The IoU loss has almost no gradient
            on an empty mask, so a model marks the most probable region of any image, but with low logits.
    """

    bias: float = 0.0
    temperature: float = 1.0
    presence: float | None = None

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise CODError(f"calibration.temperature is {self.temperature}. Set it above 0; 1 is the identity.")

    def __call__(self, logits: Any) -> Any:
        """Calibrate the logits of one image: an array, or a tensor during export."""
        shifted = logits + self.bias
        if self.presence is not None:
            shifted = shifted.clip(max=logits.max() - self.presence)
        return shifted / self.temperature


@dataclass(frozen=True)
class Padding:
    """The preprocessor's test-time padding, at the bottom and right, with the RGB value ``color``."""

    color: Sequence[float]
    size: Sequence[int] = (1, 1)
    size_divisor: int = 1

    def compute_size(self, image_size: Size) -> Size:
        return convert_to_size(-(-np.maximum(image_size, self.size) // self.size_divisor) * self.size_divisor)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        padded = np.full((*self.compute_size(image.shape[:2]), 3), self.color, np.float32)
        padded[: image.shape[0], : image.shape[1]] = image
        return padded


@dataclass(frozen=True)
class ViewSettings:
    """The views that the network receives, and how their logits are merged.

    ``crop_size`` None is the whole image. ``extra_views`` adds the parts of an elongated image, and a close-up of
    each small or uncertain candidate.
    """

    crop_size: Size | None = None
    stride: Size = (1, 1)
    flip: bool = False
    calibration: Calibration = Calibration()
    align_corners: bool = False
    extra_views: bool = False

    @classmethod
    def from_test_cfg(cls, test_cfg: Mapping[str, Any], align_corners: bool) -> "ViewSettings":
        calibration, flip = Calibration(**(test_cfg.get("calibration") or {})), bool(test_cfg.get("flip"))
        extra_views = bool(test_cfg.get("extra_views"))
        if test_cfg["mode"] == "whole":
            return cls(flip=flip, calibration=calibration, align_corners=align_corners, extra_views=extra_views)
        if test_cfg["mode"] != "slide" or not (test_cfg.get("crop_size") and test_cfg.get("stride")):
            raise CODError(f"test_cfg.mode is {test_cfg['mode']!r}. Use 'whole', or 'slide' with crop_size and stride.")
        crop_size, stride = convert_to_size(test_cfg["crop_size"]), convert_to_size(test_cfg["stride"])
        return cls(crop_size, stride, flip, calibration, align_corners, extra_views)

    def compute_window_size(self, image_size: Size) -> Size:
        return convert_to_size(np.minimum(image_size, self.crop_size or image_size))


@dataclass(frozen=True)
class PredictionSettings:
    """Everything that ``Predictor`` needs besides the network.

    ``custom_transforms`` names the steps of a test pipeline that ``resizing`` cannot represent. ``precision`` is
    the ``test_cfg.precision`` of an exported model.
    """

    views: ViewSettings
    threshold: float
    resizing: Resizing | None = None
    padding: Padding | None = None
    custom_transforms: Sequence[str] = ()
    precision: str = "auto"

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "PredictionSettings":
        """The inverse of ``dataclasses.asdict``, after a JSON round trip."""
        views, resizing, padding = values["views"], values["resizing"], values["padding"]
        return cls(
            ViewSettings(
                views["crop_size"] and convert_to_size(views["crop_size"]),
                convert_to_size(views["stride"]),
                views["flip"],
                Calibration(**views["calibration"]),
                views["align_corners"],
                views.get("extra_views", False),
            ),
            float(values["threshold"]),
            resizing and Resizing(**resizing | {"size": convert_to_size(resizing["size"])}),
            padding and Padding(**padding),
            values["custom_transforms"],
            values.get("precision", "auto"),
        )
