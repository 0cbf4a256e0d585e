"""Run the GPU tests, then print the throughput and peak memory of both papers' networks as a Markdown table.

Each row has a process of its own. The processes compile in parallel, and are then timed one at a time while the
device is otherwise idle. The weights are random, so nothing is downloaded. Without a GPU, the same code runs on tiny
models and records their graphs without generating code; those measurements are not representative.
"""

import argparse
import copy
import gc
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from steps import DEVICE, build_random_model, build_step, time_step

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = {"FGSA-Net": "configs/fgsanet/vit-l_uperpercv_512.py", "FSANet": "configs/fsanet/res2net50_352.py"}
VARIANTS = ("plain", "eager", "compiled")
HAS_GPU = DEVICE.type == "cuda"
GPU_BYTES_PER_PROCESS = 10 * 10**9
SECONDS_PER_TIMING = 0.3
FAILED = "failed"


class Case(NamedTuple):
    network: str
    training: bool
    batch_size: int


class Measurement(NamedTuple):
    images_per_second: float
    peak_gb: float


GPU_CASES = [
    *(Case("FGSA-Net", True, batch_size) for batch_size in (2, 4)),
    *(Case("FSANet", True, batch_size) for batch_size in (8, 16)),
    *(Case(network, False, batch_size) for network in CONFIGS for batch_size in (1, 8)),
]
CPU_CASES = [Case("FSANet", True, 2)]
_worker: dict[str, Any] = {}  # the state of a worker process


def _build_variant(case: Case, variant: str) -> Any:
    options = {"fullgraph": True} | ({} if HAS_GPU else {"backend": "eager"})
    model = copy.deepcopy(_worker["model"])
    step = build_step(_worker["cfg"], model, case.batch_size, case.training, variant, **options)
    time_step(step, 4 if HAS_GPU else 1)  # compilation, cuDNN's search and the recording of CUDA graphs
    if HAS_GPU:
        torch.cuda.empty_cache()
    return step


def _compile_case(case: Case) -> None:
    if HAS_GPU:
        cfg = Config.fromfile(ROOT / CONFIGS[case.network])
    else:
        sys.path.append(str(ROOT / "tests"))
        from tiny import build_narrow_config

        cfg = build_narrow_config(ROOT / CONFIGS[case.network])
    _worker.update(cfg=cfg, model=build_random_model(cfg))
    try:
        _worker["compiled"] = _build_variant(case, "compiled")
    except Exception as error:  # reported in its table cell, so that the other variants are still measured
        _worker["compiled"] = error


def _measure_variant(case: Case, variant: str) -> Measurement:
    step = _worker.pop("compiled") if variant == "compiled" else _build_variant(case, variant)
    if isinstance(step, Exception):
        raise step
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    step_count = max(round(SECONDS_PER_TIMING / time_step(step)), 1)
    seconds = statistics.median(time_step(step, step_count) for _ in range(3))
    # Reserved memory, unlike allocated memory, includes the pools of CUDA graphs.
    return Measurement(case.batch_size / seconds, torch.cuda.max_memory_reserved() / 1e9 if HAS_GPU else 0.0)


def _measure_case(case: Case) -> dict[str, Measurement | str]:
    """The measurement of each variant, or the reason why there is none."""
    measurements: dict[str, Measurement | str] = {}
    for variant in reversed(VARIANTS):
        try:
            measurements[variant] = _measure_variant(case, variant)
        except torch.cuda.OutOfMemoryError:
            measurements[variant] = "out of memory"
        except Exception:
            traceback.print_exc()
            measurements[variant] = FAILED
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
    return measurements


def measure_cases(cases: list[Case], tests: subprocess.Popen) -> dict[Case, dict[str, Measurement | str]]:
    """Compile ``cases`` in parallel, wait for them and for ``tests``, then time one case at a time."""
    context = multiprocessing.get_context("spawn")
    results: dict[Case, dict[str, Measurement | str]] = {}
    with ExitStack() as stack:
        workers = {case: stack.enter_context(ProcessPoolExecutor(1, context)) for case in cases}
        for compilation in [worker.submit(_compile_case, case) for case, worker in workers.items()]:
            compilation.result()
        tests.wait()
        for case in reversed(cases):  # the largest last, when the others have released their memory
            print(f"{time.strftime('%X')} Timing {case}", flush=True)
            results[case] = workers[case].submit(_measure_case, case).result()
            workers[case].shutdown()
    return {case: results[case] for case in cases}


def format_row(case: Case, measurements: dict[str, Measurement | str]) -> str:
    cells = [case.network, "training" if case.training else "inference", str(case.batch_size)]
    plain = measurements["plain"]
    for variant in VARIANTS:
        if isinstance(measurement := measurements[variant], str):
            cells.append(measurement)
            continue
        rate, peak_gb = measurement
        ratio = "" if variant == "plain" or isinstance(plain, str) else f" ({rate / plain.images_per_second:.1f}x)"
        cells.append(f"{rate:.1f}{ratio}" + (f", {peak_gb:.1f} GB" if HAS_GPU else ""))
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pytest_args", nargs="*", help="after --, arguments for pytest, such as -k NAME")
    args, start = parser.parse_args(), time.monotonic()
    cases, process_count = CPU_CASES, 1
    if HAS_GPU:
        memory = torch.cuda.get_device_properties(0).total_memory
        cases, process_count = GPU_CASES, max(min(memory // GPU_BYTES_PER_PROCESS, (os.cpu_count() or 2) // 2), 1)
    command = [sys.executable, "-m", "pytest", "-q", f"-n{process_count // 2}", "tests/test_gpu.py", *args.pytest_args]
    tests = subprocess.Popen(command, cwd=ROOT)
    results: dict[Case, dict[str, Measurement | str]] = {}
    for index in range(0, len(cases), process_count):
        results |= measure_cases(cases[index : index + process_count], tests)

    hardware = torch.cuda.get_device_name() if HAS_GPU else "No GPU: a dry run on tiny models"
    print(f"\n{hardware}, torch {torch.__version__}. Cells are images per second (ratio to plain), peak memory.\n")
    print("| Network | Step | Batch | Plain | Eager | Compiled |\n|---|---|---|---|---|---|")
    for case, measurements in results.items():
        print(format_row(case, measurements))
    print(f"\nThe tests {'FAILED' if tests.returncode else 'passed'}. Total time: {time.monotonic() - start:.0f} s.")
    return tests.returncode or any(FAILED in measurements.values() for measurements in results.values())


if __name__ == "__main__":
    sys.exit(main())
