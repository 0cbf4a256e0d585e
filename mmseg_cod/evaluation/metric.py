"""The COD measures as an MMEngine metric."""

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import METRICS
from torch import Tensor
from torch.nn import functional as F

from mmseg_cod.datasets.labels import Label, get_set_location
from mmseg_cod.datasets.mask_values import Foreground, parse_foreground
from mmseg_cod.datasets.readers import read_mask
from mmseg_cod.evaluation.listing import format_score_table
from mmseg_cod.evaluation.measures import ImageScore, score_image
from mmseg_cod.evaluation.score_file import write_score_file
from mmseg_cod.evaluation.summary import summarise
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.parallel import get_default_worker_count
from mmseg_cod.io.png import write_png_output
from mmseg_cod.io.visualization import quantize_probability

SCORE_FILE_NAME = "scores.json"
_MAX_PENDING_PIXELS = 2**25  # of the maps that are queued or being scored, which bounds the memory for large images


def get_object_probability(seg_logits: Tensor, size: Sequence[int]) -> np.ndarray:
    """Return an (H, W) float32 map of ``size`` from a sample's ``seg_logits``: one probability or two logits."""
    if len(seg_logits) > 2:
        raise CODError(f"The model predicts {len(seg_logits)} classes, but COD has two. Set num_classes=2.")
    probability = seg_logits.float() if len(seg_logits) == 1 else seg_logits.float().softmax(0)[1:]
    return F.interpolate(probability[None], tuple(size), mode="bilinear")[0, 0].cpu().numpy()


def get_sample_names(sample: Any) -> tuple[str, str]:
    """Return the dataset name and the sample name under which a sample's results are saved."""
    return sample.get("dataset_name") or "test", sample.get("sample_name") or Path(sample.get("img_path")).stem


def get_sample_path(directory: Path, sample: Any) -> Path:
    dataset, name = get_sample_names(sample)
    return directory / dataset / f"{name}.png"


def _reject_unmerged_views(data_batch: Any, sample: dict[str, Any], hard: bool) -> None:
    """Reject a TTA result whose scored field does not hold the merged views. ``CODTTAModel`` marks its results."""
    views = data_batch.get("data_samples") if isinstance(data_batch, dict) else None
    is_tta_batch = bool(views) and isinstance(views[0], list | tuple)  # type: ignore[index]
    if is_tta_batch and "merged_view_count" not in sample and not (hard and len(sample["seg_logits"]["data"]) > 1):
        raise CODError(
            "SegTTAModel keeps only the last view's seg_logits, and with one logit it applies the sigmoid twice, "
            "so CODMetric cannot score its result. Set tta_model = dict(type='CODTTAModel')."
        )


def _get_stock_mask(sample: dict[str, Any], has_mapped_labels: bool) -> np.ndarray | None:
    """Class 1 of a stock dataset's ``gt_sem_seg``, or None if the file is to be read: for raw 0/255 masks, say."""
    if "gt_sem_seg" not in sample or "dataset_name" in sample:
        return None
    labels = sample["gt_sem_seg"]["data"].cpu().numpy()[0]
    if has_mapped_labels or not sample.get("seg_map_path"):
        return labels == 1
    values = set(np.unique(labels).tolist())
    has_class_indices = values == {0} or (1 in values and values <= {0, 1, 255})
    return labels == 1 if has_class_indices and labels.shape == tuple(sample["ori_shape"][:2]) else None


@dataclass(slots=True)
class _SampleResult:
    dataset: str
    name: str
    image_path: str
    mask_path: str | Label
    foreground: Any
    score: ImageScore = field(init=False, repr=False)  # unset with format_only


def _save_and_score_map(
    result: _SampleResult, quantized_map: np.ndarray, mask: np.ndarray | None, output_path: Path | None
) -> _SampleResult:
    if output_path is not None:
        write_png_output(output_path, quantized_map)
    if mask is not None:
        result.score = score_image(quantized_map, mask)
    return result


@METRICS.register_module()
class CODMetric(BaseMetric):
    """Score each image's 8-bit map against its mask file, and average per dataset: ``CAMO/S`` and so on.

    Threads score and save the maps while the network predicts the next batch.

    Args:
        hard: Score the thresholded mask, as FGSA-Net's authors do, and not the soft map.
        output_dir: Save the scored maps there as ``<dataset>/<name>.png``, and ``scores.json`` for ``report``.
        method: The method's name in ``scores.json``. By default, the name of ``output_dir``.
        keep_results: Set by MMSegmentation's ``tools/test.py --out``. The maps are always kept.
        prefix: Precedes every key, as in ``prefix/CAMO/S``.
        collect_device, collect_dir: As for ``BaseMetric``. ``gpu`` gathers through the process group, gloo
            included. ``cpu`` needs a file system that all ranks share.
        format_only: Save the maps in ``output_dir`` without scoring them, so the images need no masks.
        mask_foreground: As for ``CODDataset``, for the masks of other datasets.
    """

    def __init__(
        self,
        hard: bool = False,
        output_dir: str | None = None,
        method: str | None = None,
        keep_results: bool = True,
        prefix: str | None = None,
        collect_device: str = "gpu",
        collect_dir: str | None = None,
        format_only: bool = False,
        mask_foreground: Foreground = None,
    ) -> None:
        if format_only and output_dir is None:
            raise CODError("format_only=True only saves the maps. Set output_dir='DIR' too, or pass --out DIR.")
        if collect_device not in ("cpu", "gpu"):
            raise CODError(f"collect_device is {collect_device!r}. Set collect_device='gpu' or 'cpu'.")
        super().__init__(collect_device, "none", collect_dir)  # the base class warns if it gets no prefix
        self.prefix = prefix
        self.hard, self.method, self.format_only = hard, method, format_only
        self.mask_foreground = parse_foreground(mask_foreground)
        self.output_dir = None if output_dir is None else Path(output_dir).absolute()
        self._images_by_output: dict[Path, str] = {}
        self._pool: ThreadPoolExecutor | None = None  # None between evaluations, when data workers are forked
        self._pending: deque[tuple[Future[_SampleResult], int]] = deque()  # each result, with its map's pixel count

    def _read_gt_mask(self, sample: dict[str, Any], foreground: Foreground) -> np.ndarray:
        if sample.get("has_original_mask") and foreground == sample.get("mask_foreground"):
            return sample["gt_sem_seg"]["data"].cpu().numpy()[0] > 0
        has_mapped_labels = any((self.dataset_meta or {}).get(key) for key in ("reduce_zero_label", "label_map"))
        if foreground is None and (mask := _get_stock_mask(sample, has_mapped_labels)) is not None:
            return mask
        if not sample.get("seg_map_path"):
            raise CODError(
                f"{sample.get('img_path')} has no mask. Add seg_map_path to the dataset's data_prefix, "
                "or only save the maps with dict(type='CODMetric', format_only=True, output_dir='DIR')."
            )
        return read_mask(sample["seg_map_path"], foreground)

    def _compute_map(self, sample: dict[str, Any], size: Sequence[int]) -> np.ndarray:
        probability = get_object_probability(sample["seg_logits"]["data"], size)
        if not np.isfinite(probability.sum()):
            raise CODError(f"The prediction for {sample['img_path']} is NaN. Use an earlier checkpoint.")
        if self.hard:
            probability = get_object_probability(sample["pred_sem_seg"]["data"], size).round()
        return quantize_probability(probability)

    def _reserve_output_path(self, sample: dict[str, Any]) -> Path | None:
        if self.output_dir is None:
            return None
        path, image_path = get_sample_path(self.output_dir, sample), sample["img_path"]
        if (first_image := self._images_by_output.setdefault(path, image_path)) != image_path:
            raise CODError(
                f"The maps of {first_image} and {image_path} would both be {path}. "
                "Read them with type='CODDataset', and give each set its own dataset_name."
            )
        return path

    def _collect_results(self, max_pending_pixels: int) -> None:
        """Append the finished results in order, and wait for more while over ``max_pending_pixels`` are pending."""
        pending = self._pending
        while pending and (pending[0][0].done() or sum(count for _, count in pending) > max_pending_pixels):
            self.results.append(pending.popleft()[0].result())

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self._pool = self._pool or ThreadPoolExecutor(get_default_worker_count())
        for sample in data_samples:  # exactly one result each, or MMEngine cannot drop the sampler's padding
            _reject_unmerged_views(data_batch, sample, self.hard)
            foreground = sample.get("mask_foreground") if self.mask_foreground is None else self.mask_foreground
            mask = None if self.format_only else self._read_gt_mask(sample, foreground)
            size = sample["seg_logits"]["data"].shape[1:] if mask is None else mask.shape
            quantized_map, output_path = self._compute_map(sample, size), self._reserve_output_path(sample)
            paths = sample["img_path"], sample.get("seg_map_path") or sample["img_path"]
            result = _SampleResult(*get_sample_names(sample), *paths, foreground)
            self._collect_results(_MAX_PENDING_PIXELS)
            future = self._pool.submit(_save_and_score_map, result, quantized_map, mask, output_path)
            self._pending.append((future, quantized_map.size))

    def evaluate(self, size: int) -> dict[str, float]:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
        self._collect_results(0)
        return super().evaluate(size)

    def compute_metrics(self, results: list[_SampleResult]) -> dict[str, float]:
        if self.format_only:
            print_log(f"Saved {len(results)} maps in {self.output_dir}.", logger="current")
            return {}
        by_set = defaultdict(list)
        for result in results:
            by_set[result.dataset].append(result)
        rows = {dataset: summarise([result.score for result in group]) for dataset, group in by_set.items()}
        self._log_scores(rows)
        if self.output_dir is not None:
            self._write_scores(self.output_dir, by_set)
        metrics = [(f"{dataset}/{key}", value) for dataset, row in rows.items() for key, value in row.items()]
        return dict(sorted(metrics, key=lambda item: item[0].endswith("count")))  # save_best="auto" takes the first

    def _log_scores(self, rows: dict[str, dict[str, float]]) -> None:
        method = "hard masks" if self.hard else "soft maps"
        results = [{**row, "method": method, "dataset": name, "super_classes": {}} for name, row in rows.items()]
        lines = ["Scores:", format_score_table(results)]
        if absent_sets := (self.dataset_meta or {}).get("absent_sets"):
            lines.append(f"Missing test sets, not scored: {', '.join(absent_sets)}")
        print_log("\n".join(lines), logger="current")

    def _write_scores(self, directory: Path, by_set: dict[str, list[_SampleResult]]) -> None:
        first_results = {dataset: group[0] for dataset, group in by_set.items()}
        write_score_file(
            directory / SCORE_FILE_NAME,
            {dataset: {result.name: result.score for result in group} for dataset, group in by_set.items()},
            self.method or directory.name,
            pred={dataset: directory / dataset for dataset in by_set},
            gt={dataset: get_set_location(result.mask_path, result.name) for dataset, result in first_results.items()},
            images={
                dataset: Path(result.image_path).parents[result.name.count("/")]
                for dataset, result in first_results.items()
            },
            foreground=next(iter(first_results.values())).foreground,
            categories=getattr(next(iter(first_results.values())).mask_path, "categories", None),
        )
