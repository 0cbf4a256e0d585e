"""The launch scripts, with real processes on gloo."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
from commands import ROOT, run_tool, wait_until
from mmengine.utils import digit_version
from tiny import assert_same_tensors, read_state_dict
from torch.distributed.launcher import LaunchConfig


def start_script(script, *arguments, cwd, **env):
    defaults = {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "tests"), "PORT": find_free_port()}
    command = [cwd / "my tools" / script, *map(str, arguments)]
    env = {**os.environ, **defaults, **env}
    return subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def wait_for_exit(*processes, succeeds=True):
    try:
        logs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    assert all((process.returncode == 0) == succeeds for process in processes), [log[-3000:] for log in logs]
    return logs[0]


@pytest.fixture
def working_directory(tmp_path):
    """A working directory outside the checkout, with spaces in every path."""
    shutil.copytree(ROOT / "tools", tmp_path / "my work/my tools")
    return tmp_path / "my work"


@pytest.mark.single_stack
def test_two_nodes_resumed_after_sigterm_match_two_local_processes(project, working_directory):
    config = project.write_config_variant(working_directory / "my config.py", "train_cfg = dict(max_epochs=4)")
    log = wait_for_exit(start_script("dist_train.sh", config, 2, "--work-dir", "one node", cwd=working_directory))
    assert "Global batch: 4 = 2 per device x 2 processes" in log
    expected = torch.load(working_directory / "one node/rank0.pt", weights_only=True)
    assert_same_tensors(torch.load(working_directory / "one node/rank1.pt", weights_only=True), expected)

    def start_nodes(config, *flags):
        shared = dict(cwd=working_directory, NNODES="2", PORT=find_free_port())
        return [
            start_script("dist_train.sh", config, 1, "--work-dir", f"node {n}", *flags, NODE_RANK=n, **shared)
            for n in "01"
        ]

    interrupted_config = project.write_config_variant(
        working_directory / "stop.py", "train_cfg = dict(max_epochs=4)", action="terminate_launcher", at=3
    )
    assert "Stopping on SIGTERM" in wait_for_exit(*start_nodes(interrupted_config), succeeds=False)
    assert not list(working_directory.glob("node 1/*.pth"))
    assert "resumed epoch" in wait_for_exit(*start_nodes(config, "--resume"))
    for file in ("node 0/rank0.pt", "node 1/rank1.pt"):
        assert_same_tensors(torch.load(working_directory / file, weights_only=True), expected)
    assert_same_tensors(
        read_state_dict(working_directory / "node 0/epoch_4.pth"),
        read_state_dict(working_directory / "one node/epoch_4.pth"),
    )


@pytest.mark.skipif(digit_version(torch.__version__) < (2, 6), reason="needs torch 2.6 or later")
def test_two_processes_train_and_test_one_compiled_graph(project, working_directory):
    config = project.write_config_variant(
        working_directory / "c.py",
        "train_cfg = dict(max_epochs=1)\n"
        "model = dict(backbone=dict(depth=1, weights=None), neck=dict(num_groups=1, last_extractors=1))\n"
        "compile = dict(backend='eager', fullgraph=True)",
    )
    arguments = (config, 2, "--compile", "--work-dir", "run")
    log = wait_for_exit(start_script("dist_train.sh", *arguments, cwd=working_directory, TORCH_LOGS="dynamo"))
    assert log.count("torchdynamo start tracing compute_losses") == 2  # once in each process
    first, second = (torch.load(working_directory / f"run/rank{rank}.pt", weights_only=True) for rank in (0, 1))
    assert_same_tensors(first, second)  # the processes have different batches, so DDP has averaged the gradients
    assert first["neck.fbnm.injector.gamma"].any()  # initially zero
    arguments = (config, "run/epoch_1.pth", 2, "--compile")
    log = wait_for_exit(start_script("dist_test.sh", *arguments, cwd=working_directory, TORCH_LOGS="dynamo"))
    assert log.count("torchdynamo start tracing compute_logits") == 2 and "DEMO/count: 7" in log


def install_fake_slurm(directory):
    """Write fake Slurm commands that start one task per node on this machine and record their flags. Return the PATH.

    Like the real srun, this one forwards SIGUSR1 to its tasks and kills them on SIGTERM.
    """
    directory.mkdir()
    scripts = {
        "scontrol": "echo 127.0.0.1; echo second-node",
        "srun": """
            while [[ $1 == --* ]]; do echo "$1" >> srun_flags; [[ $1 == --nodes=* ]] && nodes=${1#*=}; shift; done
            for ((id = 0; id < nodes; id++)); do SLURM_NODEID=$id SLURM_STEP_NODELIST=n "$@" & tasks+=($!); done
            trap 'kill -USR1 "${tasks[@]}"' USR1
            trap 'kill -KILL "${tasks[@]}"' TERM
            for task in "${tasks[@]}"; do
                until wait "$task"; do status=$?; kill -0 "$task" 2>/dev/null || exit $status; done
            done""",
    }
    for name, text in scripts.items():
        (directory / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (directory / name).chmod(0o755)
    return f"{directory}:{os.environ['PATH']}"


def test_scores_are_independent_of_process_count(project, working_directory):
    run = (project.config, project.checkpoint)
    run_tool("test", *run, "--out", working_directory / "1").assert_success()
    slurm = dict(
        PATH=install_fake_slurm(working_directory / "bin"), GPUS="2", GPUS_PER_NODE="1", SRUN_ARGS="--qos=low --time=5"
    )
    wait_for_exit(start_script("slurm_test.sh", "gpu", "my job", *run, "--out", "2", cwd=working_directory, **slurm))
    assert {"--job-name=my job", "--nodes=2", "--gres=gpu:1", "--time=5"} <= set(
        (working_directory / "srun_flags").read_text().split("\n")
    )
    wait_for_exit(start_script("dist_test.sh", *run, 3, "--out", "3", cwd=working_directory))
    reference, two, three = (
        json.loads((working_directory / n / "scores.json").read_text())["results"][0] for n in "123"
    )
    assert reference["count"] == two["count"] == three["count"] == 7
    for name, scores in reference["per_image"].items():
        assert two["per_image"][name] == pytest.approx(scores, abs=1e-12)
        assert three["per_image"][name] == pytest.approx(scores, abs=1e-12)


@pytest.mark.single_stack
def test_slurm_training_defaults_to_eight_gpus_and_an_early_signal(working_directory):
    path = install_fake_slurm(working_directory / "bin")
    wait_for_exit(
        start_script("slurm_train.sh", "gpu", "job", "config.py", cwd=working_directory, PATH=path, PYTHON="true")
    )
    assert {"--nodes=1", "--gres=gpu:8", "--signal=TERM@120"} <= set(
        (working_directory / "srun_flags").read_text().split()
    )


@pytest.mark.skipif(not hasattr(LaunchConfig, "shutdown_timeout"), reason="this torchrun has a fixed timeout")
def test_torchrun_waits_for_a_slow_checkpoint(working_directory):
    (working_directory / "my tools/train.py").write_text(
        "from torch.distributed.launcher import LaunchConfig\nprint('timeout:', LaunchConfig(1, 1, 1).shutdown_timeout)"
    )
    assert "timeout: 1800" in wait_for_exit(start_script("dist_train.sh", "config.py", 1, cwd=working_directory))


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"The output ended without {text!r}."


@pytest.mark.single_stack
def test_sigterm_to_the_slurm_script_saves_a_checkpoint(project, working_directory):
    config = project.write_config_variant(working_directory / "c.py", action="pause", at=1)
    arguments = ("gpu", "job", config, "--work-dir", "run")
    process = start_script(
        "slurm_train.sh",
        *arguments,
        cwd=working_directory,
        PATH=install_fake_slurm(working_directory / "bin"),
        GPUS="1",
    )
    try:
        wait_until((working_directory / "run/paused0").exists)
        process.terminate()
        read_until(process, "closing signal SIGTERM")
    finally:
        (working_directory / "run/continue").touch()
    assert "Stopping on SIGTERM" in wait_for_exit(process, succeeds=False)
    assert list(working_directory.glob("run/iter_*.pth"))


@pytest.mark.parametrize("sigint_count", [1, 2])
@pytest.mark.single_stack
def test_sigint_to_torchrun_saves_unless_repeated(project, working_directory, sigint_count):
    config = project.write_config_variant(
        working_directory / "c.py", "train_dataloader = dict(num_workers=1)", action="pause", at=1
    )
    process = start_script("dist_train.sh", config, 1, "--work-dir", "run", cwd=working_directory)
    wait_until((working_directory / "run/paused0").exists)
    process.send_signal(signal.SIGINT)
    read_until(process, "Press Ctrl-C again")
    if sigint_count == 1:
        (working_directory / "run/continue").touch()
    else:
        process.send_signal(signal.SIGINT)
    wait_for_exit(process, succeeds=False)  # it returns only after the data worker has closed the pipe too
    assert [path.name for path in working_directory.glob("run/*.pth")] == (["iter_2.pth"] if sigint_count == 1 else [])


@pytest.mark.single_stack
def test_batch_size_one_per_cpu_process_is_rejected(project, working_directory):
    arguments = ("gpu", "job", project.config, "--cfg-options", "train_dataloader.batch_size=1")
    process = start_script(
        "slurm_train.sh",
        *arguments,
        cwd=working_directory,
        PATH=install_fake_slurm(working_directory / "bin"),
        GPUS="2",
    )
    assert "train_dataloader.batch_size=2" in wait_for_exit(process, succeeds=False)
