"""Training loops in which each step's randomness depends only on the seed and the iteration."""

import random
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmengine.dataset import InfiniteSampler
from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, get_rank
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner
from mmseg.registry import LOOPS
from torch.utils.data import Dataset

from mmseg_cod.engine.data_loader import SafeDataLoader, map_tensors
from mmseg_cod.io.errors import CODError

Seed = tuple[int, ...]


def _set_random_seed(seed: Seed) -> int:
    integer_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    random.seed(integer_seed)
    np.random.seed(integer_seed)
    torch.default_generator.manual_seed(integer_seed)
    return integer_seed


class _SeededSamples(Dataset):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, key: tuple[int, Seed]) -> Any:
        index, seed = key
        _set_random_seed(seed)
        return self.dataset[index]


class _SeededBatches:
    """The batches that ``list_batches`` yields, with a seed for each sample."""

    def __init__(self, loop: "_ResumableLoopMixin", list_batches: Callable[[], Iterator[list[int]]]) -> None:
        self.loop, self.list_batches = loop, list_batches

    def __iter__(self) -> Iterator[list[tuple[int, Seed]]]:
        for step, batch in enumerate(self.list_batches(), self.loop.iter):
            yield [(index, (self.loop.seed, get_rank(), step, 1 + position)) for position, index in enumerate(batch)]


class _ResumableLoopMixin:
    """No random state is carried from step to step, so the result also does not depend on ``num_workers``."""

    runner: Runner
    dataloader: Any
    iter: Any
    val_begin: int
    val_interval: int
    _decide_current_val_interval: Any

    def _list_remaining_batches(self) -> Iterator[list[int]]:
        """Yield the sample indices of each batch from the current iteration on. Completed batches are not loaded."""
        raise NotImplementedError

    def _run_schedule(self) -> None:
        raise NotImplementedError

    def run(self) -> Any:
        broadcast_object_list(seeds := [self.runner.seed])
        self.seed = seeds[0]
        loader = self.dataloader
        if hasattr(loader.sampler, "seed"):  # it was built before a resumed run knew its seed
            loader.sampler.seed = self.seed
        batch_sampler = _SeededBatches(self, self._list_remaining_batches)
        self._batches = SafeDataLoader(loader, dataset=_SeededSamples(loader.dataset), batch_sampler=batch_sampler)
        loaders = [self._batches, getattr(self.runner.val_loop, "dataloader", None)]
        safe_loaders = [loader for loader in loaders if isinstance(loader, SafeDataLoader)]
        for loader in safe_loaders:  # after a stop signal, they still feed the current step or validation
            loader.ignore_signals = True
        try:
            self.runner.call_hook("before_train")
            self._run_schedule()
            self.runner.call_hook("after_train")
        finally:
            for loader in safe_loaders:
                loader.shut_down_workers()
                loader.ignore_signals = False
        return self.runner.model

    def _validate_if_scheduled(self, completed_count: int, total_count: int) -> None:
        """The counts are in the unit of ``val_interval``: epochs or iterations."""
        self._decide_current_val_interval()
        is_scheduled = completed_count % self.val_interval == 0 or completed_count == total_count
        if self.runner.val_loop is not None and completed_count >= self.val_begin and is_scheduled:
            self.runner.val_loop.run()
            self.runner.model.train()

    def _prepare_step(self, batch: Any) -> Any:
        integer_seed = _set_random_seed((self.seed, get_rank(), self.iter, 0))
        if get_device() != "cuda":
            return batch
        torch.cuda.manual_seed(integer_seed)
        # The data preprocessor's own copy would block until the previous step has finished.
        return map_tensors(lambda tensor: tensor.cuda(non_blocking=True), batch)


class ResumableIterTrainLoop(_ResumableLoopMixin, IterBasedTrainLoop):
    """What ``ResumableTrainLoop`` builds for ``max_iters``. The sampler may be finite or infinite."""

    def _list_remaining_batches(self) -> Iterator[list[int]]:
        sampler = self.dataloader.sampler
        if isinstance(sampler, InfiniteSampler):  # the base class's iterator may have prefetched indices
            sampler.indices = sampler._indices_of_rank()

        def repeat_batches() -> Iterator[list[int]]:
            for epoch in count():
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
                yield from self.dataloader.batch_sampler

        return islice(repeat_batches(), self.iter, self.max_iters)

    def _run_schedule(self) -> None:
        schedulers = self.runner.param_schedulers
        if isinstance(schedulers, list) and any(scheduler.by_epoch for scheduler in schedulers):
            raise CODError(
                "A run with max_iters is one epoch, so a param_scheduler that counts epochs never steps. "
                "Give each by_epoch=False, and its milestones and end in iterations."
            )
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        if self.iter:  # the resumed run may have stopped before or during validation
            self._validate_if_scheduled(self.iter, self.max_iters)
        for batch in self._batches:
            if self.stop_training:
                break
            self.run_iter(self._prepare_step(batch))
            self._validate_if_scheduled(self.iter, self.max_iters)
        self.runner.call_hook("after_train_epoch")


@LOOPS.register_module()
class ResumableTrainLoop(_ResumableLoopMixin, EpochBasedTrainLoop):
    """A loop that resumes from any iteration with the results of an uninterrupted run.

    It takes the arguments of ``EpochBasedTrainLoop`` or, with ``max_iters``, those of ``IterBasedTrainLoop``.
    ``max_iters`` overrides a ``max_epochs`` that the config inherits.
    """

    _epoch: int

    def __new__(cls, runner: Runner, dataloader: Any, max_epochs: int | None = None, **loop_args: Any) -> Any:
        if "max_iters" in loop_args:
            return ResumableIterTrainLoop(runner, dataloader, **loop_args)
        if max_epochs is None:
            raise CODError("train_cfg has no length. Set train_cfg.max_epochs or train_cfg.max_iters.")
        return super().__new__(cls)

    @property
    def iter_in_epoch(self) -> int:
        return self.iter - self.epoch * len(self.dataloader)

    def _list_remaining_batches(self) -> Iterator[list[int]]:
        return islice(self.dataloader.batch_sampler, self.iter_in_epoch, None)

    def _run_schedule(self) -> None:
        if isinstance(self.dataloader.sampler, InfiniteSampler):
            raise CODError(
                "With InfiniteSampler, an epoch never ends. Set train_cfg.max_iters, or "
                "train_dataloader.sampler.type='DefaultSampler'."
            )
        if self.epoch and not self.iter_in_epoch:  # the resumed run may have been killed during validation
            self._validate_if_scheduled(self.epoch, self.max_epochs)
        while self.epoch < self.max_epochs and not self.stop_training:
            self.run_epoch()
            self._validate_if_scheduled(self.epoch, self.max_epochs)

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for index, batch in enumerate(self._batches, self.iter_in_epoch):
            self.run_iter(index, self._prepare_step(batch))
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1


def is_iteration_based(runner: Runner) -> bool:
    return isinstance(runner.train_loop, IterBasedTrainLoop)
