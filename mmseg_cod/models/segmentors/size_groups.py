"""Predicting a batch whose images differ in size. Padding them to one size would change the predictions."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any


def run_by_image_size(step: Callable[[Any], list[Any]], data: Any) -> list[Any]:
    """Call ``step`` once for each image size in the collated batch ``data``, and return the results in batch order."""
    indices_by_size = defaultdict(list)
    for index, image in enumerate(data["inputs"]):
        indices_by_size[image.shape].append(index)
    if len(indices_by_size) == 1:
        return step(data)
    results: dict[int, Any] = {}
    for indices in indices_by_size.values():
        group = {key: values and [values[index] for index in indices] for key, values in data.items()}
        results.update(zip(indices, step(group), strict=True))
    return [results[index] for index in sorted(results)]
