"""Normalizing and stacking a batch without synchronizing with the device."""

from typing import Any

from mmseg.models import SegDataPreProcessor
from mmseg.registry import MODELS


@MODELS.register_module()
class CODDataPreProcessor(SegDataPreProcessor):
    """``SegDataPreProcessor``, with the same arguments and results.

    The stock class swaps BGR and RGB with an index list, whose copy to a GPU waits for the previous step.
    """

    def __init__(self, bgr_to_rgb: bool = False, rgb_to_bgr: bool = False, **preprocessor_args: Any) -> None:
        super().__init__(**preprocessor_args)
        self.swaps_channels = bgr_to_rgb or rgb_to_bgr

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if self.swaps_channels and len(data["inputs"][0]) == 3:
            data = {**data, "inputs": [image.flip(0) for image in self.cast_data(data["inputs"])]}
        return super().forward(data, training)
