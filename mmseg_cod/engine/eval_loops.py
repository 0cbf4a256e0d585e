"""Validation and test loops that run a folded copy of the model."""

from typing import Any

from mmengine.runner import Runner, TestLoop, ValLoop
from mmseg.registry import LOOPS
from torch import nn

from mmseg_cod.export.inference_network import build_inference_model


class _FoldedModelMixin:
    runner: Runner
    dataloader: Any

    def run_iter(self, idx: int, data_batch: Any) -> None:
        model = self.runner.model
        if idx == 0:  # the hooks have now loaded or swapped in the weights to evaluate
            is_ddp = isinstance(model, nn.parallel.DistributedDataParallel)
            self._folded_model = build_inference_model(model.module if is_ddp else model)
        self.runner.model = self._folded_model
        try:
            super().run_iter(idx, data_batch)  # type: ignore[misc]
        finally:
            self.runner.model = model
        if idx + 1 == len(self.dataloader):
            del self._folded_model


@LOOPS.register_module()
class FoldedValLoop(_FoldedModelMixin, ValLoop):
    """``ValLoop`` on the result of ``build_inference_model``."""


@LOOPS.register_module()
class FoldedTestLoop(_FoldedModelMixin, TestLoop):
    """``TestLoop`` on the result of ``build_inference_model``."""
