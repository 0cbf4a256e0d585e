"""The checkpoint schedule and retention, and saving on a stop signal."""

import math
import signal
import time
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce, broadcast, is_distributed, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_cod.checkpoints.saving import list_numbered_checkpoints
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.engine.data_fingerprint import compute_data_fingerprint
from mmseg_cod.engine.runtime_info_hook import is_logging_step
from mmseg_cod.engine.stop_signals import StopSignalHandler
from mmseg_cod.engine.train_loop import is_iteration_based
from mmseg_cod.evaluation.summary import LOWER_IS_BETTER
from mmseg_cod.io.atomic_writes import PARTIAL_SUFFIX, write_atomically
from mmseg_cod.io.errors import CODError


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Save after epochs or iterations, at a time interval, and on SIGTERM or SIGINT. Stop if the loss is not finite.

    An older checkpoint is deleted only after the new one is on disk. A signal at the end of an epoch or during
    validation takes effect after validation, so ``best.pth`` covers every completed epoch.

    The hook synchronizes with the device only at logging steps, and before it saves.

    Args:
        interval: Epochs or iterations between checkpoints. None is one pass over the data. The last state, and any
            that is validated, is always saved.
        minutes: The maximum time between checkpoints, for long epochs.
        max_keep_ckpts: The number of checkpoints to keep; -1 keeps all.
        save_best: A validation measure such as ``val/S``, whose best weights are kept as ``best.pth``.
            Lower is better for ``MAE``, ``miss_rate`` and ``false_alarm``, higher for the others.
            ``auto`` is the first measure that validation gives.
        by_epoch: Whether ``interval`` counts epochs. None is the unit of the training loop.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        interval: int | None = None,
        minutes: float = 30,
        max_keep_ckpts: int = 2,
        save_best: str | None = None,
        by_epoch: bool | None = None,
    ) -> None:
        self.interval, self.minutes, self.max_keep_ckpts, self.save_best = (
            interval,
            minutes,
            max_keep_ckpts,
            save_best,
        )
        self.by_epoch = by_epoch
        self._is_training = False
        self._best_scores: dict[str, float] = {}
        self._fingerprint: str | None = None
        self._signals = StopSignalHandler()
        self._unchecked_losses: list[torch.Tensor] = []

    def before_train(self, runner: Runner) -> None:
        if self.save_best and (
            runner.val_loop is None or getattr(runner.val_dataloader.dataset, "split", "") == "test"
        ):
            raise CODError("save_best needs a val_dataloader with split='val'. Test data must not choose a checkpoint.")
        self._work_dir = Path(runner.work_dir)
        self._is_training, self._saved_iter, self._saved_at = True, runner.iter, time.monotonic()
        self._has_epochs = not is_iteration_based(runner)
        by_epoch = self.interval is None or (self._has_epochs if self.by_epoch is None else self.by_epoch)
        self._iteration_interval = (self.interval or 1) * (len(runner.train_dataloader) if by_epoch else 1)
        is_other_data = False
        if is_main_process():
            self._fingerprint = compute_data_fingerprint(runner.val_dataloader.dataset) if self.save_best else None
            # Directories with this suffix are the staged outputs of other commands, which may still be running.
            for stale_file in filter(Path.is_file, self._work_dir.glob(f".*{PARTIAL_SUFFIX}")):
                stale_file.unlink()
            if self.save_best and (self._work_dir / "best.pth").is_file():
                best_meta = read_tensor_file(self._work_dir / "best.pth")["meta"]
                self._best_scores = best_meta["scores"]
                is_other_data = best_meta.get("validation_fingerprint", self._fingerprint) != self._fingerprint
        # With NCCL, reducing a flag would copy it to the device and wait for the step.
        self._host_group: Any = torch.distributed.new_group(backend="gloo") if is_distributed() else None
        if self._reduce_max(is_other_data)[0]:
            raise CODError(
                f"{self._work_dir / 'best.pth'} was chosen on other validation data, so its score is not comparable. "
                f"Restore that data, or move the file out of {self._work_dir}."
            )
        self._signals.install()

    def _reduce_max(self, *values: int) -> list[int]:
        """Return the maximum of each value over all ranks, so that they act on the same step. It is a barrier."""
        if self._host_group is None:
            return list(values)
        tensor = torch.tensor(values)
        torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX, self._host_group)
        return tensor.tolist()

    def _poll_save_request(self) -> tuple[bool, int]:
        """Return whether a signal or ``minutes`` requires a checkpoint, and the signal's number or 0."""
        is_overdue = time.monotonic() - self._saved_at > 60 * self.minutes
        overdue, signal_number = self._reduce_max(is_overdue, self._signals.signal_number)
        return bool(overdue or signal_number), signal_number

    def _check_losses(self, iteration: int) -> None:
        """Raise if a loss since the last check is not finite on any rank. ``iteration`` is that of the latest."""
        is_finite = torch.stack(self._unchecked_losses).isfinite().tolist()
        self._unchecked_losses.clear()
        (step_count,) = self._reduce_max(0 if all(is_finite) else len(is_finite) - is_finite.index(False))
        if step_count:
            raise CODError(
                f"The loss is NaN or infinite at iteration {iteration - step_count + 1}, so training stops. The "
                f"checkpoints in {self._work_dir} precede it. Lower the learning rate or remove --amp, then "
                "pass --resume."
            )

    def before_train_epoch(self, runner: Runner) -> None:
        self._stop_if_signaled(runner)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._unchecked_losses.append(outputs["loss"].detach().clone())  # a CUDA graph overwrites its outputs
        iteration = runner.iter + 1
        should_save, signal_number = False, 0
        if not (self._has_epochs and self.end_of_epoch(runner.train_dataloader, batch_idx)):
            if runner.optim_wrapper.should_update():
                should_save, signal_number = self._poll_save_request()
            should_save |= self._is_scheduled(runner, iteration)
        if should_save or is_logging_step(runner, batch_idx):
            self._check_losses(iteration)
        if should_save:
            self._save_checkpoint(runner, f"iter_{iteration}.pth", runner.epoch, iteration)
        if signal_number:
            self._exit_on_signal(runner, signal_number)

    def _is_scheduled(self, runner: Runner, iteration: int) -> bool:
        return (
            self._iteration_interval > 0 and iteration % self._iteration_interval == 0
        ) or iteration == runner.max_iters

    def after_train_epoch(self, runner: Runner) -> None:
        if self._has_epochs and (self._poll_save_request()[0] or self._is_scheduled(runner, runner.iter)):
            self._save_checkpoint(runner, f"epoch_{runner.epoch + 1}.pth", runner.epoch + 1, runner.iter)

    def before_val(self, runner: Runner) -> None:
        if self._is_training:
            self._save_current_state(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if not (self._is_training and self.save_best):
            return
        if self.save_best == "auto":
            self.save_best = next(iter(metrics))
        if self.save_best not in metrics:
            raise CODError(f"save_best is {self.save_best!r}, but validation gives {', '.join(metrics)}.")
        score, best_score = metrics[self.save_best], self._best_scores.get(self.save_best)
        sign = -1 if self.save_best.rpartition("/")[2] in LOWER_IS_BETTER else 1
        if math.isfinite(score) and (best_score is None or sign * score > sign * best_score):
            meta = {
                "epoch": runner.epoch,
                "iter": runner.iter,
                "scores": metrics,
                "validation_fingerprint": self._fingerprint,
            }
            runner.save_checkpoint(
                runner.work_dir, "best.pth", save_optimizer=False, save_param_scheduler=False, meta=meta
            )
            self._best_scores = dict(metrics)
            position = f"epoch {runner.epoch}" if self._has_epochs else f"iteration {runner.iter}"
            runner.logger.info(f"Saved best.pth from {position}, with {self.save_best} {score:.4f}")

    def after_train(self, runner: Runner) -> None:
        self._stop_if_signaled(runner)
        self.restore_signal_handlers()

    def restore_signal_handlers(self) -> None:
        """End the training phase. ``CODRunner`` also calls this after an exception, which skips ``after_train``."""
        self._is_training = False
        self._signals.uninstall()

    def _save_current_state(self, runner: Runner) -> None:
        if self._saved_iter != runner.iter:
            name = f"epoch_{runner.epoch}.pth" if self._has_epochs else f"iter_{runner.iter}.pth"
            self._save_checkpoint(runner, name, runner.epoch, runner.iter)

    def _stop_if_signaled(self, runner: Runner) -> None:
        if signal_number := self._poll_save_request()[1]:
            self._save_current_state(runner)
            self._exit_on_signal(runner, signal_number)

    def _save_checkpoint(self, runner: Runner, name: str, epoch: int, iteration: int) -> None:
        for buffer in runner.model.buffers():  # without SyncBN, each process has statistics of its own
            broadcast(buffer)
        if not runner.optim_wrapper.should_update():  # DDP averages accumulated gradients only at the update
            for gradient in (p.grad for p in runner.model.parameters() if p.grad is not None):
                all_reduce(gradient, "mean")
        self._saved_iter, self._saved_at = iteration, time.monotonic()
        if not is_main_process():
            return
        meta = {"epoch": epoch, "iter": iteration}
        runner.save_checkpoint(runner.work_dir, name, save_param_scheduler=bool(runner.param_schedulers), meta=meta)
        with write_atomically(self._work_dir / "last_checkpoint") as file:
            file.write(bytes(self._work_dir / name))
        runner.logger.info(f"Saved {self._work_dir / name}")
        if self.max_keep_ckpts > 0:
            checkpoints = list_numbered_checkpoints(self._work_dir, len(runner.train_dataloader))
            for _, path in checkpoints[: -self.max_keep_ckpts]:
                path.unlink()

    def _exit_on_signal(self, runner: Runner, signal_number: int) -> None:
        self._reduce_max(0)  # a launcher kills the writer when another process exits first
        runner.logger.info(f"Stopping on {signal.Signals(signal_number).name}. Continue with --resume.")
        raise SystemExit(128 + signal_number)
