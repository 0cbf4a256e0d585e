"""Marking the tensors that depend only on the input's size, so that ``mmseg_cod.export`` can cache them."""

from collections.abc import Callable
from typing import Any

from torch import nn


class ConstantTable(nn.Module):
    """Call a pure function of hashable arguments and parameters. An instance always receives the same function.

    ``torch.compile`` records the function, so it must create its tensors on the device, with static shapes.
    """

    def forward(self, compute: Callable[..., Any], *args: Any) -> Any:
        return compute(*args)
