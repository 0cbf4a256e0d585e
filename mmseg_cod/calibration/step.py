"""The calibration step: run the model on scenes, fit the presence head, and choose the calibration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch

from mmseg_cod.calibration.presence import choose_threshold, fit_classifier
from mmseg_cod.calibration.scenes import Scene, cut_matched_scenes
from mmseg_cod.calibration.sharpness import choose_calibration
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.readers import read_mask, read_paired_image
from mmseg_cod.datasets.transforms import resize_mask
from mmseg_cod.export.inference_network import build_inference_network
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.resizing import Resizing, resize_image
from mmseg_cod.models.precision import resolve_precision, use_precision
from mmseg_cod.models.presence import PresenceHead
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor, read_view_settings
from mmseg_cod.predict.torch_engine import read_prediction_settings

_MAX_SIDE = 1536  # larger images are reduced before scenes are cut from them
_SCORING_SIDE = 384
_DEFAULT_INPUT_SIZE = (512, 512)


class CalibrationResult(NamedTuple):
    """``config_changes`` is for ``Config.merge_from_dict``. The counts are of the validation scenes."""

    config_changes: dict[str, Any]
    miss_count: int
    object_count: int
    false_alarm_count: int
    empty_count: int


class SceneOutputs(NamedTuple):
    summaries: np.ndarray  # (N, D), from summarize_scene
    has_object: np.ndarray  # (N,) bool
    maps: list[tuple[np.ndarray, np.ndarray]]  # the logits and the reduced mask of each whole image with an object


def _reduce_mask(mask: np.ndarray, max_side: int) -> np.ndarray:
    scale = min(max_side / max(mask.shape), 1)
    size = (max(round(mask.shape[0] * scale), 1), max(round(mask.shape[1] * scale), 1))
    return resize_mask(mask.astype(np.uint8), size) > 0


def _iterate_scenes(dataset: CODDataset, adds_reflection: bool) -> Iterator[tuple[Scene, np.ndarray | None]]:
    """Yield each whole image with its mask, and then its matched scenes without one."""
    for sample in map(dataset.get_data_info, range(len(dataset))):
        original_mask = read_mask(sample["seg_map_path"], sample["mask_foreground"])
        mask = _reduce_mask(original_mask, _MAX_SIDE)
        pair = read_paired_image(sample["img_path"], sample["seg_map_path"], mask.shape, original_mask.shape)
        image = resize_image(pair.rgb, mask.shape)
        yield Scene(image, bool(original_mask.any())), mask
        yield from ((scene, None) for scene in cut_matched_scenes(image, mask, sample["sample_name"], adds_reflection))


@torch.no_grad()
def compute_scene_outputs(
    model: CODSegmentor, test_pipeline: Sequence[Mapping[str, Any]], dataset: CODDataset, is_validation: bool
) -> SceneOutputs:
    """Run ``model`` on each image of ``dataset`` and on up to three scenes that are cut from it."""
    network, device = build_inference_network(model, "torch"), next(model.parameters()).device
    settings = read_prediction_settings(network, test_pipeline)
    crop_size = settings.views.crop_size
    resizing = Resizing(crop_size) if crop_size else settings.resizing or Resizing(_DEFAULT_INPUT_SIZE)
    summaries, labels, maps = [], [], []
    for scene, mask in _iterate_scenes(dataset, adds_reflection=not is_validation):
        pixels = torch.from_numpy(resizing(np.ascontiguousarray(scene.image))).permute(2, 0, 1)[None].to(device)
        with use_precision(resolve_precision(model.test_cfg.precision, device), device):
            logits, summary = network.segmentor.compute_logits_and_summary(network.normalize(pixels))
        summaries.append(summary[0].cpu().numpy())
        labels.append(scene.has_object)
        if is_validation and mask is not None and (mask := _reduce_mask(mask, _SCORING_SIDE)).any():
            maps.append((logits[0, 0].cpu().numpy(), mask))
    return SceneOutputs(np.stack(summaries), np.array(labels), maps)


def apply_calibration(model: CODSegmentor, train: SceneOutputs, val: SceneOutputs) -> CalibrationResult:
    """Fit the presence head on ``train``. Choose its threshold, the bias and the temperature on ``val``."""
    current, head = read_view_settings(model).calibration, model.presence_head
    calibration = choose_calibration(current, val.maps)
    max_logits = val.summaries[:, -1]
    if len(set(train.has_object)) == 2:
        previous = None if head is None else np.r_[head.weight.cpu().numpy(), head.bias.item() + current.bias]
        classifier = fit_classifier(train.summaries, train.has_object, previous)
        scores = val.summaries @ classifier[:-1] + classifier[-1]
        offset = -choose_threshold(scores, val.has_object) - calibration.bias
        head = PresenceHead(torch.tensor(classifier[:-1]), torch.tensor(classifier[-1:] + offset))
        model.presence_head = head.to(next(model.parameters()).device)
        max_logits = np.minimum(max_logits, scores + offset)
    else:  # no scene shows what an empty one looks like, so nothing is erased
        model.presence_head = None
    model.test_cfg.calibration = asdict(calibration)
    is_marked = max_logits + calibration.bias > 0
    return CalibrationResult(
        {"model.test_cfg.calibration": asdict(calibration)},
        int(np.sum(val.has_object & ~is_marked)),
        int(np.sum(val.has_object)),
        int(np.sum(~val.has_object & is_marked)),
        int(np.sum(~val.has_object)),
    )


def calibrate_model(
    model: CODSegmentor, test_pipeline: Sequence[Mapping[str, Any]], train_dataset: CODDataset, val_dataset: CODDataset
) -> CalibrationResult:
    """Give ``model`` a presence head and a calibration, in place. An existing head is the prior of the new one."""
    if not isinstance(model, CODSegmentor) or model.out_channels != 1:
        raise CODError("Calibration requires a CODSegmentor whose head has one logit (out_channels=1).")
    train = compute_scene_outputs(model, test_pipeline, train_dataset, is_validation=False)
    return apply_calibration(model, train, compute_scene_outputs(model, test_pipeline, val_dataset, is_validation=True))
