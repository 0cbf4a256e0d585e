"""The checks of the batch size, the data splits and the initial checkpoint that precede a run's first step."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine.runner import EpochBasedTrainLoop, Runner
from mmseg.models import SegTTAModel
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import BatchSampler

from mmseg_cod.checkpoints.pretrained import is_remote, rename_keys
from mmseg_cod.checkpoints.sources import SCHEME, read_checkpoint, resolve_checkpoint
from mmseg_cod.datasets.categories import reject_untrained_categories
from mmseg_cod.engine.data_fingerprint import index_images_by_hash
from mmseg_cod.engine.train_loop import is_iteration_based
from mmseg_cod.evaluation.metric import CODMetric
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import split_init_cfg


def check_batch_size(runner: Runner) -> None:
    """Log the global batch size, and reject one that cannot train. A last batch that cannot train is dropped."""
    loader, world_size = runner.train_dataloader, runner.world_size
    batch_size = loader.batch_size or loader.batch_sampler.batch_size
    has_sync_batch_norm = world_size > 1 and any(isinstance(m, nn.SyncBatchNorm) for m in runner.model.modules())
    needs_two_images = not has_sync_batch_norm and _has_pooled_batch_norm(runner.model)
    if needs_two_images:
        _drop_last_batch_of_one(runner)
    runner.logger.info(
        f"Global batch: {batch_size * world_size} = {batch_size} per device x {world_size} processes, "
        f"{len(loader)} iterations per epoch"
    )
    if not len(loader):
        raise CODError(
            f"{len(loader.dataset)} training images do not fill one batch of {batch_size * world_size}. "
            "Lower the batch size with --cfg-options train_dataloader.batch_size=2, or add images."
        )
    if batch_size == 1 and needs_two_images:
        raise CODError(
            "This network applies batch norm to a pooled 1x1 map, which needs two images per batch. Set "
            "--cfg-options train_dataloader.batch_size=2, or use two or more GPUs, which share their statistics."
        )


def reject_validation_overlap(train_dataset: Any, val_dataset: Any) -> None:
    """Different ``exclude`` or ``val_fraction`` values select different held-out images for the two splits."""
    datasets = train_dataset, val_dataset
    if [getattr(dataset, "split", None) for dataset in datasets] != ["train", "val"]:
        return
    train_paths, val_paths = ({d.get_data_info(i)["img_path"] for i in range(len(d))} for d in datasets)
    if shared_paths := train_paths & val_paths:
        raise CODError(
            f"{len(shared_paths)} validation images are also training images, such as {min(shared_paths)}. "
            "Give train_dataloader.dataset and val_dataloader.dataset the same exclude and val_fraction."
        )


def reject_trained_validation_images(filename: str, meta: Mapping[str, Any], dataset: Any, loader_name: str) -> None:
    """A run that scores the held-out split of ``dataset`` must hold out the same images as the training run."""
    training_image_hashes = meta.get("training_image_hashes")
    if not training_image_hashes or not getattr(dataset, "val_fraction", 0):
        return
    samples = index_images_by_hash(dataset)
    for sample in (samples[image_hash] for image_hash in training_image_hashes if image_hash in samples):
        if sample["dataset_name"] == "val":
            raise CODError(
                f"{filename} was trained on {sample['img_path']}, which this run would score as validation data. "
                f"Give {loader_name}.dataset the exclude and val_fraction of the training run."
            )


def check_test_categories(filename: str, training_cfg: dict[str, Any], dataset: Any) -> None:
    """A test run without ``categories`` must not score the categories that the training run deselected."""
    dataset_cfg = training_cfg.get("train_dataloader") or {}
    while wrapped_cfg := dataset_cfg.get("dataset") or next(iter(dataset_cfg.get("datasets", ())), None):
        dataset_cfg = wrapped_cfg
    if hasattr(dataset, "get_data_info"):
        masks = (dataset.get_data_info(index).get("seg_map_path") for index in range(len(dataset)))
        reject_untrained_categories(dataset_cfg.get("categories"), masks, filename)


def check_stock_backbone_weights(model: nn.Module) -> None:
    """MMEngine only warns if a ``Pretrained`` file does not fit a stock backbone, which then stays random."""
    backbone = getattr(model, "backbone", None)
    cfg, _ = split_init_cfg(getattr(backbone, "init_cfg", None))
    if backbone is None or type(backbone).__module__.startswith("mmseg_cod.") or not cfg:
        return
    if not (source := str(cfg["checkpoint"])).startswith(SCHEME):
        return
    prefixes = ["module.", f"{(cfg.get('prefix') or 'backbone').rstrip('.')}."]
    state = rename_keys(read_checkpoint(source)["state_dict"], [(f"^{re.escape(prefix)}", "") for prefix in prefixes])
    parameters = dict(backbone.named_parameters())
    match_count = sum(key in state and state[key].shape == value.shape for key, value in parameters.items())
    if match_count < 0.9 * len(parameters):  # some backbones add output norms, or resize their position embeddings
        raise CODError(
            f"{source.removeprefix(SCHEME)} has only {match_count} of the {len(parameters)} parameters of "
            f"{type(backbone).__name__}. Pass weights of this backbone, with MMSegmentation's key names."
        )


def check_validation_metric(runner: Runner, class_count: int) -> None:
    """``CODMetric`` would otherwise reject the predictions only at the first validation."""
    if class_count > 2 and runner.val_loop and any(isinstance(m, CODMetric) for m in runner.val_evaluator.metrics):
        raise CODError(
            f"The model predicts {class_count} classes, but CODMetric scores two. Set val_evaluator = "
            "dict(type='IoUMetric'), the same for test_evaluator, and any save_best to 'mIoU'."
        )


def reject_stock_tta(model: Any) -> None:
    if type(model) is SegTTAModel and model.module.out_channels == 1:
        raise CODError(
            "With one logit, SegTTAModel applies the sigmoid twice. Set tta_model = dict(type='CODTTAModel')."
        )


def check_load_from(load_from: str) -> None:
    if is_remote(load_from):
        return
    try:
        resolve_checkpoint(load_from)
    except CODError:
        raise CODError(
            f"load_from={load_from!r} does not exist. Train the config that writes it first, "
            "or pass --cfg-options load_from=FILE (None for no checkpoint)."
        ) from None


def check_resumable(filename: str, checkpoint: dict[str, Any], runner: Runner, data_fingerprint: str | None) -> None:
    """Raise ``CODError`` unless ``checkpoint`` has the training state of a run with the same data and epoch length."""
    meta, epoch_length = checkpoint["meta"], len(runner.train_dataloader)
    if "optimizer" not in checkpoint or "iter" not in meta:
        raise CODError(f"{filename} contains no training state. Start from it with --cfg-options load_from=FILE.")
    if meta.get("epoch_length", epoch_length) != epoch_length:
        raise CODError(
            f"{filename} is from a run of {meta['epoch_length']} iterations per epoch, and this one has "
            f"{epoch_length}. Resume with the same data and global batch, or start a new run with "
            "--cfg-options load_from=FILE."
        )
    if meta["epoch"] != (0 if is_iteration_based(runner) else meta["iter"] // epoch_length):
        raise CODError(
            f"{filename} is from epoch {meta['epoch']} and iteration {meta['iter']}, which this schedule does not "
            "reach. Resume with the same train_cfg and global batch, or start a new run with "
            "--cfg-options load_from=FILE."
        )
    states, schedulers = checkpoint.get("param_schedulers"), runner.param_schedulers
    for state, scheduler in zip(states, schedulers, strict=False) if isinstance(states, list) and schedulers else ():
        if state.get("eta_min") == 0 and state["end"] < scheduler.end:
            raise CODError(
                f"{filename} is from a shorter schedule that decays to a learning rate of 0, so further steps would "
                "learn nothing. Resume with the same train_cfg, or start a new run with --cfg-options load_from=FILE."
            )
    fingerprints = meta.get("data_fingerprint"), data_fingerprint
    if all(fingerprints) and fingerprints[0] != fingerprints[1]:
        raise CODError(
            f"{filename} was trained on other images or masks than this run's. Resume with the same data "
            "and --cfg-options, or start a new run in another --work-dir with --cfg-options load_from=FILE."
        )


def _drop_last_batch_of_one(runner: Runner) -> None:
    loop, batches = runner.train_loop, runner.train_dataloader.batch_sampler
    if not (isinstance(loop, EpochBasedTrainLoop) and isinstance(batches, BatchSampler)) or batches.drop_last:
        return
    if len(batches.sampler) % batches.batch_size == 1:  # type: ignore[arg-type]
        runner.logger.info("Dropping each epoch's last batch: it has one image, and batch norm needs two.")
        batches.drop_last = True
        loop._max_iters = loop.max_epochs * len(batches)


def _has_pooled_batch_norm(model: nn.Module) -> bool:
    """Whether a batch norm follows a global pooling, and so has one value per image and channel."""
    return any(
        isinstance(module, nn.Sequential)
        and isinstance(pool := next(module.children(), None), nn.AdaptiveAvgPool2d)
        and pool.output_size in (1, (1, 1))
        and any(isinstance(layer, _BatchNorm) for layer in module.modules())
        for module in model.modules()
    )
