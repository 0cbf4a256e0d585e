"""Logging training losses without waiting for the device at each step."""

from typing import Any

from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor


def is_logging_step(runner: Runner, batch_idx: int) -> bool:
    """Return whether the iteration ``batch_idx`` ends an interval of a ``LoggerHook``, or the epoch."""
    periods = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
    return any(period > 0 and (batch_idx + 1) % period == 0 for period in [*periods, len(runner.train_dataloader)])


class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """``RuntimeInfoHook`` that keeps each step's scalars on the device until the logger reads them."""

    def __init__(self) -> None:
        self._pending_scalars: list[dict[str, Any]] = []

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        scalars = dict(outputs or {})
        if (grad_norm := getattr(runner.optim_wrapper, "grad_norm", None)) is not None:
            scalars = {"grad_norm": grad_norm, **scalars}
        # A CUDA graph overwrites its outputs at the next step.
        self._pending_scalars.append(
            {key: value.detach().clone() if isinstance(value, Tensor) else value for key, value in scalars.items()}
        )
        if is_logging_step(runner, batch_idx):
            for step_scalars in self._pending_scalars:
                super().after_train_iter(runner, batch_idx, outputs=step_scalars)
            self._pending_scalars.clear()
