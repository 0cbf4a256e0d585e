"""Training, validation and testing with data workers when /dev/shm is too small."""

import os
import shutil
import subprocess
import sys

import pytest
from commands import ROOT
from test_training import VALIDATION
from tiny import assert_same_tensors, read_state_dict

# The mount exists only in the new namespace.
WITH_PRIVATE_SHM = 'mount -t tmpfs -o size=$0 tmpfs /dev/shm && exec "$@"'


def run_with_shared_memory(size, *command):
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", WITH_PRIVATE_SHM, size, *map(str, command)]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=150)


# Each semaphore takes a page: 112k holds those of two loaders but no batch, and 48k those of one worker.
@pytest.mark.parametrize(("size", "message"), [("112k", "through a pipe"), ("48k", "num_workers=0")])
@pytest.mark.single_stack
def test_training_with_full_shared_memory_gives_the_same_weights(project, tmp_path, size, message):
    if not shutil.which("unshare") or run_with_shared_memory(size, "true").returncode:
        pytest.skip("needs a private mount namespace")
    # Train on all images, as the reference run does, and validate on the test set.
    text = 'train_dataloader = dict(num_workers=2)\nval_dataloader["dataset"].update(split="test", val_fraction=0)\n'
    config = project.write_config_variant(tmp_path / "c.py", VALIDATION + text + "del default_hooks")
    result = run_with_shared_memory(size, sys.executable, ROOT / "tools/train.py", config, "--work-dir", tmp_path)
    assert result.returncode == 0 and message in result.stdout, result.stdout[-3000:]
    assert "Traceback" not in result.stdout and "Epoch(val) [2]" in result.stdout, result.stdout[-3000:]
    assert_same_tensors(read_state_dict(tmp_path / "epoch_2.pth"), read_state_dict(project.checkpoint))
