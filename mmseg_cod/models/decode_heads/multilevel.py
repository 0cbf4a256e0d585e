"""The base class of the heads that read a fixed number of levels through Conv + BN + ReLU layers."""

from collections.abc import Sequence
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.conv import CBR


def build_projection(in_channels: int, channels: int) -> nn.Module:
    """A 1x1 convolution to ``channels``, or a layer without parameters if the input has that width."""
    return nn.Identity() if in_channels == channels else CBR(in_channels, channels, 1)


class MultiLevelHead(BaseDecodeHead):
    """A head on ``level_count`` maps, by default the first. A subclass ends with ``replace_batch_norms``."""

    def __init__(
        self, level_count: int, in_channels: int | Sequence[int], channels: int, head_args: dict[str, Any]
    ) -> None:
        name = type(self).__name__
        widths = [in_channels] * level_count if isinstance(in_channels, int) else list(in_channels)
        head_args = {"in_index": range(level_count), "input_transform": "multiple_select", **head_args}
        in_index = head_args.pop("in_index")
        if isinstance(in_index, int) or not len(widths) == len(in_index) == level_count:
            raise CODError(
                f"{name} reads {level_count} levels, but in_channels is {in_channels} and in_index is {in_index}. "
                f"Set in_index={list(range(level_count))}, and list the width of each in in_channels."
            )
        for key, supported in (
            ("conv_cfg", None),
            ("act_cfg", {"type": "ReLU"}),
            ("input_transform", "multiple_select"),
        ):
            if head_args.get(key, supported) != supported:
                raise CODError(f"{name} does not support {key}={head_args[key]!r}. Set {key}={supported!r}.")
        super().__init__(widths, channels, in_index=list(in_index), **head_args)
