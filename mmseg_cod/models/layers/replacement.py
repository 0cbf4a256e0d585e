"""Replacing submodules by type."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

Layer = TypeVar("Layer", bound=nn.Module)


def replace_layers(root: nn.Module, layer_type: type[Layer], build_replacement: Callable[[Layer], nn.Module]) -> None:
    """Replace every instance of ``layer_type`` under ``root``. The replacements' own layers are not visited."""
    for module in list(root.modules()):
        for name, child in module.named_children():
            if isinstance(child, layer_type):
                setattr(module, name, build_replacement(child))
