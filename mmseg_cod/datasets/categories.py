"""The ``categories`` option, and the checks of a set's labels that depend on it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mmseg_cod.datasets.label_formats.files import normalize_category
from mmseg_cod.datasets.labels import Label, MaskSource
from mmseg_cod.io.errors import CODError

Categories = str | int | Sequence[str | int] | None
"""The names of the categories that count as object. ``--cfg-options`` parses a name such as ``0`` into a number."""

_OUTLINE_HINT = "Draw polygons or masks and export segmentation labels, or select other categories with --categories."
_MAX_LISTED_CATEGORIES = 20


def parse_categories(categories: Categories) -> tuple[str, ...] | None:
    if categories is None:
        return None
    names = [categories] if isinstance(categories, str | int) else categories
    if not (parsed_names := tuple(sorted(set(map(normalize_category, names))))):
        raise CODError("categories is empty. Name the categories that count as object, or set categories=None for all.")
    return parsed_names


def reject_unknown_categories(categories: Categories, masks: Iterable[MaskSource], location: str | Path) -> None:
    """Raise ``CODError`` if one of ``categories`` occurs in none of ``masks``, which are all those in ``location``."""
    if (names := parse_categories(categories)) is None:
        return
    counts = Counter(shape.category for mask in masks if isinstance(mask, Label) for shape in mask.shapes)
    if not counts:
        raise CODError(
            f"categories selects among COCO, LabelMe or YOLO annotations, and {location} has none. Remove the "
            "option. For mask files, --mask-foreground (mask_foreground in a config) selects the object's values."
        )
    if unknown_names := [name for name in names if name not in counts]:
        raise CODError(
            f"categories has {unknown_names[0]!r}, which no annotation in {location} has. "
            f"Choose from {_format_counts(counts)}."
        )


def reject_untrained_categories(training_categories: Categories, masks: Iterable[object], checkpoint: str) -> None:
    """Raise ``CODError`` if labels without a selection count as object what ``checkpoint`` learned as background."""
    if (names := parse_categories(training_categories)) is None:
        return
    labels = (mask for mask in masks if isinstance(mask, Label) and mask.categories is None)
    counts = Counter(shape.category for label in labels for shape in filter(label.is_object, label.shapes))
    if other_counts := Counter({name: count for name, count in counts.items() if name not in names}):
        raise CODError(
            f"{checkpoint} was trained with --categories {shlex.join(names)}, but this run would also score "
            f"{_format_counts(other_counts)} as object. Pass --categories with the names to score."
        )


def select_categories(mask: MaskSource, categories: Categories) -> MaskSource:
    if categories is None or not isinstance(mask, Label):
        return mask
    return replace(mask, categories=parse_categories(categories))


def list_outline_errors(masks: Iterable[MaskSource]) -> list[str]:
    """Describe the objects of one set that have no outline. Reading them as background would train a wrong model."""
    labels_by_error: dict[str, list[Label]] = defaultdict(list)
    kinds_by_label = [
        (mask, kinds)
        for mask in masks
        if isinstance(mask, Label) and (kinds := {shape.kind for shape in mask.shapes if mask.is_object(shape)})
    ]
    area_kinds = {kind for _, kinds in kinds_by_label for kind in kinds} - {"line"}
    # YOLO's oriented boxes have the syntax of polygons. A set without a rotated one is read as polygons.
    is_detection_set = area_kinds != {"yolo_rectangle"} and all(kind.endswith("rectangle") for kind in area_kinds)
    for label, kinds in kinds_by_label:
        if kinds == {"line"}:
            labels_by_error["only points or lines, which have no area"].append(label)
        elif "box" in kinds or is_detection_set:
            labels_by_error["boxes without outlines"].append(label)
    return [
        f"{labels[0]} has {error} (images affected: {len(labels):,}). {_OUTLINE_HINT}"
        for error, labels in labels_by_error.items()
    ]


def describe_labels(masks: Collection[MaskSource]) -> str | None:
    """Count the shapes of one set by category, and its images without an object. None if it has no label files."""
    labels = [mask for mask in masks if isinstance(mask, Label)]
    if all(label.path == label.image for label in labels):
        return None
    counts: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for label in labels:
        for shape in label.shapes:
            counts[label.is_object(shape)][shape.category] += 1
    empty_labels = [label for label in labels if not label.has_object]
    sentences = [f"Object shapes: {_format_counts(counts[True]) or 'none'}."]
    if counts[False]:
        sentences.append(f"Background shapes: {_format_counts(counts[False])}.")
    if box_count := sum(
        shape.kind.endswith("rectangle") and label.is_object(shape) for label in labels for shape in label.shapes
    ):
        sentences.append(f"Rectangles, which are filled: {box_count:,}.")
    if empty_labels:
        sentences.append(f"Images without an object: {len(empty_labels):,}.")
    if missing_count := sum(not label.path.exists() for label in empty_labels):
        sentences.append(f"Of these, without a label file: {missing_count:,}.")
    return " ".join(sentences)


def _format_counts(counts: Counter[str]) -> str:
    entries = [f"{name!r} ({count:,})" for name, count in counts.most_common(_MAX_LISTED_CATEGORIES)]
    return ", ".join(entries + ["..."] * (len(counts) > len(entries)))
