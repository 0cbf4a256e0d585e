"""Replacing the stock transforms that would misread a ``CODDataset`` sample."""

from collections.abc import Mapping
from typing import Any

from mmseg_cod.datasets.transforms import reject_reduce_zero_label


def replace_stock_transforms(node: Any) -> Any:
    """Return a copy of a pipeline config, nested transforms included, with three replacements.

    - ``LoadAnnotations`` reads 255 as the ignore index, so it becomes ``LoadMask``.
    - ``PackSegInputs`` drops the set's name and truncates soft masks, so it becomes ``PackCODInputs``.
    - ``LoadImageFromFile`` ignores the mask's orientation, so without arguments it becomes ``LoadPhoto``.
    """
    if isinstance(node, list | tuple):
        return type(node)(map(replace_stock_transforms, node))
    if not isinstance(node, Mapping):
        return node
    transform_type = node.get("type")  # a name with or without a scope, or a class
    name = getattr(transform_type, "__name__", str(transform_type)).rpartition(".")[2]
    if name == "LoadAnnotations":
        reject_reduce_zero_label(node.get("reduce_zero_label"))
        return {"type": "mmseg.LoadMask"}
    if name == "PackSegInputs":
        return {**node, "type": "mmseg.PackCODInputs", "soft_mask": False}
    if name == "LoadImageFromFile" and not any(value for key, value in node.items() if key != "type"):
        return {"type": "mmseg.LoadPhoto"}
    return {key: replace_stock_transforms(value) for key, value in node.items()}
