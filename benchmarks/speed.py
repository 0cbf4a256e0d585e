"""Time our defaults against the same networks as research code runs them (plain.py), with random weights.

Each variant is a process of its own, so each has its own peak memory. They alternate, one step at a time, after
a step to warm up, and the medians are compared. A step runs from uint8 pixels to probabilities, or to updated
weights. `matrix_share` is the matrix FLOPs that our step executes over its time, as a fraction of this machine's rate
on one large product in the same precision. On a GPU, the peak is that of its memory.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from mmseg_cod.cli.process import set_up_process, suppress_library_logs

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


class Case(NamedTuple):
    config: str
    batch: int  # 0 is inference on one image
    repeats: int
    precision: str = "auto"


FGSANET, FSANET = "fgsanet/vit-l_uperpercv_512.py", "fsanet/res2net50_352.py"
CASES = {
    "fgsanet-infer": Case(FGSANET, 0, 3),
    "fgsanet-infer-fp32": Case(FGSANET, 0, 3, "float32"),
    "fgsanet-train": Case(FGSANET, 2, 3),  # with stochastic depth, the work varies from step to step
    "fsanet-infer": Case(FSANET, 0, 21),
    "fsanet-train": Case(FSANET, 8, 5),
}
_worker: dict[str, Any] = {}  # the state of a worker process


def _initialize_worker(case: Case, variant: str) -> None:
    if variant != "plain":
        set_up_process()  # as the tools and the command do
    with suppress_library_logs():
        from mmengine.config import Config
        from steps import DEVICE, build_random_model, build_step

    cfg = Config.fromfile(CONFIGS / case.config)
    cfg.model.test_cfg.precision = case.precision
    step = build_step(cfg, build_random_model(cfg), max(case.batch, 1), case.batch > 0, variant)
    _worker.update(step=step, device=DEVICE)


def _measure_seconds(function: Callable[[], Any] | None = None) -> float:
    from steps import time_step

    return time_step(function or _worker["step"])


def _get_peak_mb() -> float:
    import torch

    if _worker["device"].type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _measure_matrix_throughput(precision: str) -> dict[str, Any]:
    """The GFLOP of our step's matrix products, and the rate of one large product."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from mmseg_cod.export.linear import OptimizedLinear
    from mmseg_cod.models.precision import resolve_precision

    def count_linear_flops(x: Any, weight: Any, *_: Any, **__: Any) -> int:
        return 2 * x.numel() * weight[0]

    def count_attention_flops(q: Any, k: Any, *_: Any, **__: Any) -> int:
        return 4 * q.numel() * k[2]

    def count_batched_product_flops(accumulator: Any, left: Any, *_: Any, **__: Any) -> int:
        return 2 * accumulator.numel() * left[2]

    uncounted = {
        torch.ops.aten.baddbmm_: count_batched_product_flops,
        torch.ops.mkldnn._linear_pointwise: count_linear_flops,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention_flops,
    }
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        _worker["step"]()
    dtype = resolve_precision(precision, _worker["device"])
    layer = OptimizedLinear(2048, 2048).to(_worker["device"], dtype)
    x = torch.randn(4096, 2048).to(_worker["device"], dtype)
    with torch.no_grad():
        best = min(_measure_seconds(lambda: layer(x)) for _ in range(8))
    return {
        "dtype": str(dtype),
        "gflop": counter.get_total_flops() / 1e9,
        "gflop_per_second": 2 * x.numel() * 2048 / best / 1e9,
    }


def measure_case(case: Case) -> dict[str, Any]:
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, _initialize_worker, (case, "eager")) as optimized,
        ProcessPoolExecutor(1, spawn, _initialize_worker, (case, "plain")) as plain,
    ):
        timings: list[list[float]] = []
        for _ in range(1 + case.repeats):
            timings.append([])
            for worker in (optimized, plain):
                timings[-1].append(worker.submit(_measure_seconds).result())
                time.sleep(0.05)  # until its threads stop spinning
        seconds, baseline = map(statistics.median, zip(*timings[1:], strict=True))
        peak, baseline_peak = (worker.submit(_get_peak_mb).result() for worker in (optimized, plain))
        matrix = optimized.submit(_measure_matrix_throughput, case.precision).result()
    measurements = {"ratio": baseline / seconds, "seconds": seconds, "baseline_seconds": baseline}
    measurements |= {"peak_mb": peak, "baseline_peak_mb": baseline_peak}
    return measurements | matrix | {"matrix_share": matrix["gflop"] / seconds / matrix["gflop_per_second"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements here")
    args = parser.parse_args()
    results = {}
    for name in args.cases:
        results[name] = measure_case(CASES[name])
        print(
            name,
            {key: round(value, 3) if isinstance(value, float) else value for key, value in results[name].items()},
            flush=True,
        )
        if args.json:
            args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
