"""Hooks that record a run's state, or inject signals and failures."""

import json
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmseg.registry import HOOKS
from torch.overrides import TorchFunctionMode


@HOOKS.register_module()
class Probe(Hook):
    def __init__(self, action=None, at=0, delay=0.0):
        self.action, self.at, self.delay = action, at, delay

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter != self.at:
            return
        weight = runner.bare_model.decode_head.conv_seg.weight
        if self.action == "kill":
            threading.Timer(self.delay, os.killpg, (0, signal.SIGKILL)).start()
        elif self.action == "terminate":  # the whole group, data workers too, as Slurm does
            os.killpg(0, signal.SIGTERM)
        elif self.action in ("interrupt", "interrupt_twice"):  # as a terminal does on Ctrl-C
            for _ in range(1 + (self.action == "interrupt_twice")):
                os.killpg(0, signal.SIGINT)
                time.sleep(0.1)
        elif self.action == "terminate_launcher" and runner.rank == 0:
            os.kill(os.getppid(), signal.SIGTERM)
        elif self.action == "pause":  # until the test creates `continue`
            Path(runner.work_dir, f"paused{runner.rank}").write_text(str(os.getpid()))
            while not Path(runner.work_dir, "continue").exists():
                time.sleep(0.05)
        elif self.action == "fill_disk":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        elif self.action == "nan_loss":
            weight.data.fill_(float("nan"))
        elif self.action == "nan_gradient":
            weight.register_hook(lambda grad: grad * float("nan"))

    def after_train(self, runner):
        torch.save(dict(runner.bare_model.state_dict()), Path(runner.work_dir, f"rank{runner.rank}.pt"))


@HOOKS.register_module()
class ValidationProbe(Hook):
    """Make each epoch score better than the previous one, and signal the process group while ``epoch`` validates."""

    def __init__(self, epoch=None, signal_number=None):
        self.epoch, self.signal_number = epoch, signal_number

    def after_val_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if runner.epoch == self.epoch and batch_idx == 0:
            os.killpg(0, self.signal_number)

    def after_val_epoch(self, runner, metrics=None):
        metrics["val/S"] = runner.epoch / 10


@HOOKS.register_module()
class HostReadProbe(Hook):
    """Record the iterations in which the engine or MMEngine reads a tensor's value, which would wait for a GPU.

    It also overwrites each step's outputs after the other hooks have run, as a CUDA graph's next replay does.
    """

    priority = "LOWEST"

    def before_train(self, runner):
        self.read_iterations, self.losses = set(), []
        probe = self

        class RecordReads(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                if function.__name__ in ("item", "tolist", "numpy", "cpu", "__float__", "__int__", "__bool__"):
                    caller = sys._getframe(1).f_globals["__name__"]
                    if caller.startswith(("mmengine.", "mmseg_cod.engine.")) and caller != "mmengine.dataset.sampler":
                        probe.read_iterations.add(runner.iter + 1)
                return function(*args, **(kwargs or {}))

        self.mode = RecordReads()

    def before_train_epoch(self, runner):
        self.mode.__enter__()

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"].item())
        for value in outputs.values():
            value.data.fill_(float("nan"))
        if self.end_of_epoch(runner.train_dataloader, batch_idx):
            self.mode.__exit__(None, None, None)

    def after_train(self, runner):
        record = {"read_iterations": sorted(self.read_iterations), "losses": self.losses}
        Path(runner.work_dir, "reads.json").write_text(json.dumps(record))
