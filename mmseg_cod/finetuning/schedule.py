"""A learning-rate schedule that ends after a number of steps or at a deadline, whichever comes first."""

import time
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from tqdm import tqdm

_STATE_KEY = "deadline_schedule"


def describe_step_count(step_count: int, planned_step_count: int) -> str:
    if step_count < planned_step_count:
        return f"Trained for {step_count} of {planned_step_count} steps, because --max-minutes shortened the schedule."
    return f"Trained for {step_count} step{'s' * (step_count != 1)}."


@HOOKS.register_module()
class DeadlineScheduleHook(Hook):
    """Linear warm-up and linear decay as functions of the run's progress, for a loop with ``max_iters``.

    A step advances the progress by ``1 / max_iters``, or by more if steps of its duration would pass the deadline. A
    run that has enough time is therefore deterministic. Checkpoints hold the progress and the remaining time, so a
    resumed run continues the same schedule.

    Args:
        deadline: The value of ``time.monotonic()`` at which training must have ended.
        warmup_fraction: The fraction of the progress during which the rate rises.
    """

    priority = "HIGH"

    def __init__(self, deadline: float, warmup_fraction: float = 0.05) -> None:
        self.deadline, self.warmup_fraction = deadline, warmup_fraction
        self.progress = 0.0

    def before_train(self, runner: Runner) -> None:
        self._min_increment, self._step_start = 1 / runner.max_iters, time.monotonic()
        self._progress_bar = tqdm(
            desc="Training",
            total=1,
            initial=self.progress,
            leave=False,
            disable=None,
            bar_format="{l_bar}{bar}|{remaining}",
        )
        self._stop_if_complete(runner, runner.iter)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        position = self.progress + self._min_increment / 2
        factor = min(position / self.warmup_fraction, (1 - position) / (1 - self.warmup_fraction))
        for group in runner.optim_wrapper.optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * max(factor, 0)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        now = time.monotonic()
        duration, available = now - self._step_start, self.deadline - self._step_start
        time_fraction = duration / available if available > 1.5 * duration else 1
        increment = max(self._min_increment, (1 - self.progress) * time_fraction)
        self.progress, self._step_start = min(self.progress + increment, 1), now
        self._progress_bar.update(self.progress - self._progress_bar.n)
        self._stop_if_complete(runner, runner.iter + 1)

    def _stop_if_complete(self, runner: Runner, step_count: int) -> None:
        if self.progress > 1 - self._min_increment / 2:
            runner.train_loop.stop_training = True
            runner.train_loop._max_iters = step_count  # SafeCheckpointHook saves at max_iters
            self._progress_bar.close()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][_STATE_KEY] = {"progress": self.progress, "seconds": self.deadline - time.monotonic()}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["meta"].get(_STATE_KEY)
        if state and getattr(runner, "_is_resuming", False):
            self.progress, self.deadline = state["progress"], min(self.deadline, time.monotonic() + state["seconds"])
