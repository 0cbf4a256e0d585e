"""Calibrating a checkpoint on the data of a config."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS

from mmseg_cod.calibration.step import CalibrationResult, calibrate_model
from mmseg_cod.checkpoints.bundled import resolve_model_path
from mmseg_cod.checkpoints.conversion import check_publishing_target, publish_checkpoint
from mmseg_cod.checkpoints.loading import load_model, read_stored_config
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.checkpoints.stored_state import read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.engine.run_checks import reject_trained_validation_images, reject_validation_overlap
from mmseg_cod.io.errors import CODError


def publish_calibrated_model(
    model: Any, result: CalibrationResult, source: Mapping[str, Any], source_name: str, target: str | Path
) -> None:
    """Write ``model`` with the config and the encoder's origin from ``source``, the checkpoint that it started as."""
    cfg = Config(read_stored_config(source, source_name))
    cfg.model.test_cfg = {**(cfg.model.get("test_cfg") or {}), "calibration": {}}  # MMEngine cannot merge into None
    cfg.merge_from_dict(result.config_changes)
    for name, entry in read_record(source["state_dict"])["omitted"].items():
        model.get_submodule(name).weights = entry["source"]  # and not the path of --encoder
    with tempfile.TemporaryDirectory() as directory:
        write_checkpoint(path := Path(directory, "model.pth"), build_checkpoint(model, cfg, CODDataset.METAINFO))
        publish_checkpoint(str(path), str(target))


def calibrate_checkpoint(cfg: Config, source: str, target: str, encoder: str | None = None) -> CalibrationResult:
    """Write a calibrated copy of ``source``. ``cfg`` supplies only the training and the validation images."""
    check_publishing_target(target)
    datasets = [(cfg.get(f"{split}_dataloader") or {}).get("dataset", {}) for split in ("train", "val")]
    if not datasets[1]:
        raise CODError(
            "Calibration requires validation images that the model was not trained on. Add val/images and val/masks "
            "to the data root, or pass the --val-fraction of the training run."
        )
    if other_types := [dataset.get("type") for dataset in datasets if dataset.get("type") != "CODDataset"]:
        raise CODError(f"Calibration reads CODDataset, not {other_types[0]}. Use it in the train and val dataloaders.")
    checkpoint = read_tensor_file(resolve_model_path(source))
    with DefaultScope.overwrite_default_scope("mmseg"):
        train_dataset, val_dataset = map(DATASETS.build, datasets)
    reject_validation_overlap(train_dataset, val_dataset)
    reject_trained_validation_images(source, checkpoint["meta"], val_dataset, "val_dataloader")
    model, pipeline = load_model(source, encoder)
    result = calibrate_model(model.to(get_device()), pipeline, train_dataset, val_dataset)
    publish_calibrated_model(model, result, checkpoint, source, target)
    return result
