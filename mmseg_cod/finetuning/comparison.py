"""Scoring a model on validation images, and deciding whether the fine-tuned model is the better one."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any

from scipy.special import stdtrit

from mmseg_cod.calibration.scenes import cut_matched_scenes
from mmseg_cod.datasets.readers import read_mask, read_paired_image
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.io.resizing import resize_image
from mmseg_cod.io.text import format_table
from mmseg_cod.io.visualization import quantize_probability
from mmseg_cod.predict.predictor import Predictor

FALSE_ALARM_WEIGHT = 0.5  # 10 points of false-alarm rate cost as much as 5 points of Dice


@dataclass
class Scores:
    """Per-scene results. ``dice`` is that of the mask as ``predict`` writes it, so a missed object scores 0."""

    dice: list[float] = field(default_factory=list)
    S: list[float] = field(default_factory=list)
    misses: list[bool] = field(default_factory=list)
    false_alarms: list[bool] = field(default_factory=list)  # of the negatives, and of object-free crops
    sample_count: int = 0

    @property
    def scene_count(self) -> int:
        return len(self.dice) + len(self.false_alarms)


def score_samples(
    predictor: Predictor, samples: Iterable[Mapping[str, Any]], deadline: float = math.inf, min_count: int = 0
) -> Scores:
    """Score ``CODDataset`` samples in order. After ``deadline``, stop once ``min_count`` with an object are scored."""
    scores = Scores()
    for sample in samples:
        if time.monotonic() > deadline and len(scores.dice) >= min_count:
            break
        mask = read_mask(sample["seg_map_path"], sample["mask_foreground"])
        image = resize_image(read_paired_image(sample["img_path"], sample["seg_map_path"])[0], mask.shape)
        if mask.any():
            prediction = predictor(image)
            score = score_image(quantize_probability(prediction.probability), mask)
            scores.dice.append(score.raw_dice)
            scores.S.append(score.S)
            scores.misses.append(not prediction.mask.any())
            # The seed differs from the calibration's, so these are other crops than those that chose the threshold.
            scenes = cut_matched_scenes(image, mask, f"comparison/{sample['sample_name']}")
            empty_scenes = [scene.image for scene in scenes if not scene.has_object]
        else:
            empty_scenes = [image]
        scores.false_alarms += [bool(predictor(scene).mask.any()) for scene in empty_scenes]
        scores.sample_count += 1
    return scores


def _compute_mean_difference(before: Iterable[float], after: Iterable[float]) -> tuple[float, float]:
    """The mean of the paired differences and its standard error, or 0 for whichever is undefined."""
    differences = [float(second) - float(first) for first, second in zip(before, after, strict=True)]
    error = math.sqrt(variance(differences) / len(differences)) if len(differences) > 1 else 0.0
    return fmean(differences or [0.0]), error


def is_improvement(before: Scores, after: Scores) -> bool:
    """Whether Dice minus the weighted false-alarm rate rose by more than its standard error.

    Dice itself may not fall by more than its own, so that a model cannot win by predicting nothing.
    """
    dice_gain, dice_error = _compute_mean_difference(before.dice, after.dice)
    alarm_gain, alarm_error = _compute_mean_difference(before.false_alarms, after.false_alarms)
    gain, error = dice_gain - FALSE_ALARM_WEIGHT * alarm_gain, math.hypot(dice_error, FALSE_ALARM_WEIGHT * alarm_error)
    return gain > error and dice_gain >= -dice_error


def format_comparison(before: Scores, after: Scores) -> str:
    rows = [["", "Dice", "S", "missed objects", "false alarms"]]
    for label, scores in (("before", before), ("after", after)):
        counts = [f"{sum(flags)} of {len(flags)}" for flags in (scores.misses, scores.false_alarms)]
        rows.append([label, f"{fmean(scores.dice):.3f}", f"{fmean(scores.S):.3f}", *counts])
    return format_table(rows, label_count=1)


def describe_uncertainty(before: Scores, after: Scores) -> str:
    count, (gain, error) = len(before.dice), _compute_mean_difference(before.dice, after.dice)
    if count < 2:
        return "One validation image says almost nothing about other images. Label more before you rely on this."
    text = f"Dice changed by {gain:+.2f} +/- {stdtrit(count - 1, 0.975) * error:.2f} (95% interval)."
    if count < 30:
        text += f" With only {count} validation images, these scores are rough, and one image can decide them."
    if not before.false_alarms:
        text += " No validation scene is empty, so false alarms were not measured. Add images to negatives/."
    return text
