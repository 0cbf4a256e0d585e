"""MMEngine's runner with atomic checkpoints, exact resuming, and distributed training on CPUs."""

import atexit
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.error import URLError

import torch
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast_object_list, is_distributed, is_main_process
from mmengine.logging import MMLogger
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from mmseg.registry import RUNNERS
from torch import nn
from torch.utils.data import DataLoader

from mmseg_cod.checkpoints.saving import (
    build_checkpoint,
    find_latest_checkpoint,
    find_non_finite_key,
    reject_existing_checkpoints,
    write_checkpoint,
)
from mmseg_cod.checkpoints.sources import read_checkpoint
from mmseg_cod.checkpoints.transfer import fit_state, load_state_strictly, name_source_in_errors
from mmseg_cod.engine import run_checks
from mmseg_cod.engine.checkpoint_hook import SafeCheckpointHook
from mmseg_cod.engine.data_fingerprint import compute_data_fingerprint, index_images_by_hash
from mmseg_cod.engine.data_loader import SafeDataLoader
from mmseg_cod.engine.optimizers import adapt_layer_decay, adapt_optim_wrapper
from mmseg_cod.engine.runtime_info_hook import DeferredRuntimeInfoHook
from mmseg_cod.engine.stock_hooks import (
    add_comparison_rules,
    build_message_hub_state,
    drop_foreign_paths,
    omit_frozen_tensors,
)
from mmseg_cod.engine.work_directory import lock_work_directory
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.io.errors import CODError
from mmseg_cod.models import CODSegmentor

Result = TypeVar("Result")


def _run_on_main_process(function: Callable[[], Result]) -> Result:
    """Run ``function`` on rank 0, which alone accesses the files, and broadcast its result or its error."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [function()]
        except (CODError, OSError) as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], CODError | OSError):
        raise outcome[0]
    return outcome[0]


def _close_process_group() -> None:
    """Gloo's threads can abort a process that exits with its group open."""
    if is_distributed():
        torch.distributed.destroy_process_group()


@RUNNERS.register_module()
class CODRunner(Runner):
    """The ``runner_type`` of the configs. ``resume`` is True for the latest checkpoint, or a file's path."""

    model: nn.Module
    optim_wrapper: Any
    _has_loaded: bool
    _data_fingerprint: str | None = None
    _training_image_hashes: tuple[str, ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Defer the environment, the config and the hook list in the log until the data and weights have loaded."""
        self._deferred_records: list[logging.LogRecord] = []
        try:
            super().__init__(*args, **kwargs)
        finally:
            if hasattr(self, "logger"):
                self.logger.removeFilter(self._defer_record)

    def _defer_record(self, record: logging.LogRecord) -> bool:
        if record.levelno <= logging.INFO:
            self._deferred_records.append(record)
        return record.levelno > logging.INFO

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(self._defer_record)
        return logger

    @property
    def bare_model(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model  # type: ignore[return-value]

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.distributed and get_device() == "cpu" and not is_distributed():
            if self.launcher != "pytorch":
                raise CODError(f"--launcher {self.launcher} needs GPUs. On CPUs, use the scripts in tools/.")
            torch.distributed.init_process_group("gloo")
            atexit.register(_close_process_group)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != "cpu":
            return super().wrap_model(model_wrapper_cfg, model)
        find_unused_parameters = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(
            module=revert_sync_batchnorm(model), find_unused_parameters=find_unused_parameters
        )

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = adapt_layer_decay(optim_wrapper, self.model)
            optim_wrapper = adapt_optim_wrapper(optim_wrapper, torch.device(get_device()))
        return super().build_optim_wrapper(optim_wrapper)

    @staticmethod
    def build_dataloader(dataloader: Any, seed: int | None = None, diff_rank_seed: bool = False) -> DataLoader:
        if isinstance(dataloader, DataLoader):
            return dataloader
        loader = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
        return SafeDataLoader(loader, pin_memory=dataloader.get("pin_memory", get_device() == "cuda"))

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and (loop.get("type") == "IterBasedTrainLoop" or loop.get("by_epoch") is False):
            loop = {key: value for key, value in loop.items() if key != "by_epoch"} | {"type": "ResumableTrainLoop"}
        return super().build_train_loop(loop)

    def _has_iteration_schedule(self) -> bool:
        return isinstance(self._train_loop, dict) and "max_iters" in self._train_loop

    def build_log_processor(self, log_processor: Any) -> Any:
        if isinstance(log_processor, dict):
            log_processor = {"by_epoch": not self._has_iteration_schedule(), **log_processor}
        return super().build_log_processor(log_processor)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, dict) and hook.get("type") == "LoggerHook":  # otherwise every validation is at step 0
            hook = {"log_metric_by_epoch": not self._has_iteration_schedule(), **hook}
        super().register_hook(add_comparison_rules(hook) if isinstance(hook, dict) else hook, priority)

    def _init_model_weights(self) -> None:
        run_checks.check_stock_backbone_weights(self.bare_model)
        try:
            super()._init_model_weights()
        except URLError as error:
            raise CODError(
                f"The checkpoint in the model's init_cfg could not be downloaded ({error.reason}). Fetch it on another "
                "machine, and pass the backbone's file with `--encoder FILE`."
            ) from None

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        super().register_default_hooks({"runtime_info": DeferredRuntimeInfoHook(), **(hooks or {})})

    def dump_config(self) -> None:
        """Defer to ``load_or_resume``: a test run or a rejected run must not replace the training run's config."""

    def train(self) -> nn.Module:
        with ExitStack() as stack:

            def claim_work_directory() -> None:
                stack.enter_context(lock_work_directory(self.work_dir))
                if not self._resume:
                    reject_existing_checkpoints(self.work_dir)

            _run_on_main_process(claim_work_directory)
            run_checks.check_batch_size(self)
            dataset = self.train_dataloader.dataset
            run_checks.reject_validation_overlap(dataset, self.val_loop and self.val_dataloader.dataset)
            run_checks.check_validation_metric(self, getattr(self.bare_model, "num_classes", 2))
            self._data_fingerprint = _run_on_main_process(lambda: compute_data_fingerprint(dataset))
            if is_main_process() and getattr(dataset, "val_fraction", 0):
                self._training_image_hashes = tuple(index_images_by_hash(dataset))
            for hook in self.hooks:
                if isinstance(hook, SafeCheckpointHook):
                    stack.callback(hook.restore_signal_handlers)
            return super().train()

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "after_run":
            barrier()  # no process closes the group while another still uses it

    def _maybe_compile(self, target: str) -> None:
        """For ``compile=True`` or a dict of options, compile the network's graph instead of MMEngine's whole step."""
        options = self.cfg.get("compile")
        optimize_layers(self.model, "eager" if options in (None, False) else "compile")
        segmentor = next((module for module in self.model.modules() if isinstance(module, CODSegmentor)), None)
        if segmentor is None or segmentor.out_channels > 1 or options in (None, False):
            super()._maybe_compile(target)
            return
        segmentor.enable_compile(
            "loss" if target == "train_step" else "predict", **({} if options is True else options)
        )
        self.logger.info("The network compiles during the first steps, which can take minutes.")

    def test(self) -> dict[str, Any]:
        run_checks.reject_stock_tta(self.bare_model)
        self._maybe_compile("test_step")
        return super().test()

    def _find_checkpoint_to_resume(self) -> str | None:
        latest = find_latest_checkpoint(self.work_dir, len(self.train_dataloader))
        path = latest if self._resume is True else Path(self._resume)
        if latest is None or path is None or latest.resolve() != path.resolve():
            reject_existing_checkpoints(self.work_dir)
        return None if path is None else str(path)

    def load_or_resume(self) -> None:
        is_training = not isinstance(self._train_loop, dict | None)
        if not self._has_loaded:
            # Unlike MMEngine, a fine-tuning run resumes from its own checkpoint and not from `load_from`.
            latest = _run_on_main_process(self._find_checkpoint_to_resume) if is_training and self._resume else None
            if latest is not None:
                self.resume(latest)
            elif self._load_from is not None:
                if is_training:
                    _run_on_main_process(lambda: run_checks.check_load_from(str(self._load_from)))
                self._load_state(self._load_from, "initialize" if is_training else "evaluate")
            if is_training and self._resume and latest is None:
                self.logger.info(f"{self.work_dir} contains no checkpoint to resume, so training starts from scratch.")
        while self._deferred_records:
            self.logger.handle(self._deferred_records.pop(0))
        if is_training:
            super().dump_config()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        self._is_resuming = True
        try:
            super().resume(filename, *args, **kwargs)
        finally:
            self._is_resuming = False

    def _prepare_to_resume(self, filename: str, checkpoint: dict[str, Any]) -> None:
        run_checks.check_resumable(filename, checkpoint, self, self._data_fingerprint)
        checkpoint["meta"].pop("config", None)  # MMEngine would run it as Python
        runtime_info = checkpoint.get("message_hub", {}).get("runtime_info", {})
        checkpoint["message_hub"] = build_message_hub_state(drop_foreign_paths(runtime_info, self.work_dir))
        for group in checkpoint["optimizer"]["param_groups"]:  # the step's implementation depends on the device
            group.update({key: self.optim_wrapper.defaults.get(key) for key in ("fused", "foreach") if key in group})

    def load_checkpoint(self, filename: str, map_location: Any = "cpu", strict: bool = False) -> dict[str, Any]:
        return self._load_state(filename, "resume" if getattr(self, "_is_resuming", False) else "evaluate")

    def _apply_stored_calibration(self, model: Any, meta: dict[str, Any]) -> None:
        """A presence head's threshold was chosen for the bias in its checkpoint, which ``Predictor`` also uses."""
        stored_test_cfg = meta.get("cfg_dict", {}).get("model", {}).get("test_cfg") or {}
        if calibration := stored_test_cfg.get("calibration"):
            model.test_cfg.calibration = calibration
            self.logger.info(f"The checkpoint's calibration replaces model.test_cfg.calibration: {calibration}")

    def _load_state(self, filename: str, purpose: Literal["initialize", "resume", "evaluate"]) -> dict[str, Any]:
        """Only ``initialize`` accepts a checkpoint that differs from the model."""
        checkpoint = _run_on_main_process(lambda: read_checkpoint(filename))
        model = self.bare_model.module if isinstance(self.bare_model, BaseTTAModel) else self.bare_model
        if purpose == "resume":
            self._prepare_to_resume(filename, checkpoint)
        else:
            checkpoint.pop("ema_state_dict", None)  # `state_dict` has the averaged weights
        if purpose == "evaluate" and not isinstance(self._test_loop, dict | None):
            dataset = self.test_dataloader.dataset
            run_checks.reject_trained_validation_images(filename, checkpoint["meta"], dataset, "test_dataloader")
            run_checks.check_test_categories(filename, checkpoint["meta"].get("cfg_dict", {}), dataset)
        with name_source_in_errors(filename):
            if purpose == "initialize":
                checkpoint["state_dict"] = fit_state(model, checkpoint["state_dict"], filename)
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            load_state_strictly(model, checkpoint.pop("state_dict"))
        if getattr(model, "presence_head", None) is not None and self.cfg.get("use_stored_calibration", True):
            self._apply_stored_calibration(model, checkpoint["meta"])
        for name, gradient in checkpoint.get("gradients", {}).items() if purpose == "resume" else ():
            parameter = model.get_parameter(name)
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict[str, Any] | None = None,
        by_epoch: bool = True,
        backend_args: None = None,
    ) -> None:
        if not is_main_process():
            return
        checkpoint = build_checkpoint(self.bare_model, self.cfg, getattr(self.train_dataloader.dataset, "metainfo", {}))
        if name := find_non_finite_key(checkpoint["state_dict"]):
            raise CODError(
                f"{name} is NaN or infinite, so training stops without saving. The checkpoints in {out_dir} "
                "precede it. Lower the learning rate or remove --amp, then pass --resume."
            )
        progress = {"epoch": self.epoch + by_epoch, "iter": self.iter + (not by_epoch)}
        checkpoint["meta"] |= {
            "seed": self.seed,
            "epoch_length": len(self.train_dataloader),
            "data_fingerprint": self._data_fingerprint,
            "training_image_hashes": self._training_image_hashes,
            **progress,
            **(meta or {}),
        }
        checkpoint["message_hub"] = build_message_hub_state(self.message_hub.runtime_info)
        if save_optimizer:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
            if not self.optim_wrapper.should_update():  # within a cycle of accumulative_counts
                parameters = self.bare_model.named_parameters()
                checkpoint["gradients"] = {name: p.grad for name, p in parameters if p.grad is not None}
        if save_param_scheduler and self.param_schedulers:
            checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in self.param_schedulers]
        full_state = self.bare_model.state_dict()  # hooks expect every tensor
        omitted_keys = full_state.keys() - checkpoint["state_dict"].keys()
        checkpoint["state_dict"] |= {key: full_state[key] for key in omitted_keys}
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        omit_frozen_tensors(checkpoint, omitted_keys)
        write_checkpoint(Path(out_dir, filename), checkpoint)
