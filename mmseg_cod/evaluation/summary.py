"""Aggregating per-image scores into a benchmark's row and curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from mmseg_cod.evaluation.measures import ADAPTIVE, CURVE, HALF, ImageScore, compute_threshold_measures

PROTOCOL_MEASURES = ("S", "wF", "MAE", "adpE", "meanE", "maxE", "adpF", "meanF", "maxF", "Dice", "IoU")
"""The standard COD measures, computed on the min-max stretched map."""
OPTIONAL_MEASURES = ("rawDice", "miss_rate", "BIoU")
"""Score files of earlier releases lack these. The first two use the unstretched map, thresholded at 128."""
MEASURES = (*PROTOCOL_MEASURES, *OPTIONAL_MEASURES)
IMAGE_MEAN_MEASURES = tuple(name for name in MEASURES if not name.startswith("max"))
"""The measures that are means of per-image values. The others are maxima of a mean curve."""
LOWER_IS_BETTER = frozenset({"MAE", "miss_rate", "false_alarm"})
CURVES = ("precision", "recall", "F", "E")

_BATCH_SIZE = 64


def summarise(scores: Sequence[ImageScore]) -> dict[str, float]:
    """The benchmark row: ``count`` and each of `MEASURES`, over the images that have an object.

    Images with empty masks only add ``empty_count`` and ``false_alarm``, the fraction of them whose map
    has a positive pixel. If no image has an object, ``count`` is 0 and the measures are omitted.
    """
    object_scores = [score for score in scores if not score.is_empty]
    row: dict[str, float] = {"count": len(object_scores)}
    if object_scores:
        row |= _build_row(object_scores, _average_threshold_measures(object_scores))
    false_alarms = [score.positive_fraction > 0 for score in scores if score.is_empty]
    if false_alarms:
        row |= {"empty_count": len(false_alarms), "false_alarm": sum(false_alarms) / len(false_alarms)}
    return row


def compute_mean_curves(scores: Sequence[ImageScore]) -> dict[str, list[float]]:
    """Each of `CURVES` at the thresholds 0 to 255, averaged over the images that have an object."""
    object_scores = [score for score in scores if not score.is_empty]
    if not object_scores:
        return {}
    means = _average_threshold_measures(object_scores)
    return {name: means[name][CURVE].tolist() for name in CURVES}


def iterate_image_rows(scores: Sequence[ImageScore]) -> Iterator[dict[str, float]]:
    """Yield each image's `MEASURES` and ``object_area``. For an empty mask, yield only ``false_area``."""
    for batch, measures in _iterate_batches(scores):
        for index, score in enumerate(batch):
            if score.is_empty:
                yield {"false_area": score.positive_fraction}
            else:
                image_measures = {name: values[index] for name, values in measures.items()}
                yield _build_row([score], image_measures) | {"object_area": score.object_area}


def _iterate_batches(scores: Sequence[ImageScore]) -> Iterator[tuple[Sequence[ImageScore], dict[str, np.ndarray]]]:
    for start in range(0, len(scores), _BATCH_SIZE):
        batch = scores[start : start + _BATCH_SIZE]
        yield batch, compute_threshold_measures(np.stack([score.counts for score in batch]))


def _average_threshold_measures(scores: Sequence[ImageScore]) -> dict[str, np.ndarray]:
    sums: dict[str, np.ndarray] = {}
    for _, measures in _iterate_batches(scores):
        for name, values in measures.items():
            sums[name] = sums.get(name, 0) + values.sum(axis=0)
    return {name: total / len(scores) for name, total in sums.items()}


def _build_row(scores: Sequence[ImageScore], at_thresholds: dict[str, np.ndarray]) -> dict[str, float]:
    values = list(np.mean([(score.S, score.wF, score.MAE) for score in scores], axis=0))
    for measure in (at_thresholds["E"], at_thresholds["F"]):
        values += [measure[ADAPTIVE], measure[CURVE].mean(), measure[CURVE].max()]
    values += [at_thresholds["Dice"][HALF], at_thresholds["IoU"][HALF]]
    values += list(np.mean([(s.raw_dice, s.positive_fraction == 0, s.boundary_iou) for s in scores], axis=0))
    return dict(zip(MEASURES, map(float, values), strict=True))
