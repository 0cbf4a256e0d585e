"""Compare `mmseg-cod score` with PySODMetrics' usual five-measure loop (Linux only).

Time: each tool runs as a fresh process on the same PNG files, pinned to one core and then to two, from
start to exit, so imports, decoding and writing the per-image scores all count. The runs alternate, and the
median is reported. The baseline is also given without its imports, which load scikit-learn needlessly.

Deviation: the largest difference in each of the nine measures, over all images.

Memory: the peak resident size of `score` on one thread, for the given images and for --many links to them.

    python benchmarks/scoring.py --pred AINet/CAMO --gt TestDataset/CAMO/GT --json scoring.json
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

BASELINE = Path(__file__).with_name("pysodmetrics_loop.py")


def measure_process(arguments: Sequence[object], core_count: int) -> tuple[float, float]:
    """Run Python on ``core_count`` cores; return its seconds and peak megabytes."""
    allowed_cores = sorted(os.sched_getaffinity(0))[:core_count]
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, allowed_cores)
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def link_pairs(pairs: Sequence[tuple[Path, Path]], count: int, directory: Path) -> tuple[Path, Path]:
    """Create directories of ``count`` links to maps and masks by cycling through ``pairs``."""
    directories = directory / "pred", directory / "gt"
    for side, target in enumerate(directories):
        target.mkdir(parents=True)
        for index, pair in enumerate(islice(cycle(pairs), count)):
            (target / f"{index:06}.png").symlink_to(pair[side].resolve())
    return directories


def build_score_command(pred: Path, gt: Path, out: Path) -> list[object]:
    return ["-m", "mmseg_cod", "score", "--pred", pred, "--gt", gt, "--json", out]


def measure_scoring(
    pairs: Sequence[tuple[Path, Path]], repeats: int, large_count: int, temporary_directory: Path
) -> dict[str, Any]:
    directories = link_pairs(pairs, len(pairs), temporary_directory / "given")
    actual_path, reference_path = temporary_directory / "actual.json", temporary_directory / "reference.json"
    commands: dict[str, list[object]] = {
        "score": build_score_command(*directories, actual_path),
        "baseline": [BASELINE, *directories, reference_path],
        "baseline_imports": ["-c", "import cv2, py_sod_metrics"],
    }
    measurements: dict[str, Any] = {"images": len(pairs)}
    for core_count in range(1, min(len(os.sched_getaffinity(0)), 2) + 1):
        runs = [
            {name: measure_process(command, core_count) for name, command in commands.items()} for _ in range(repeats)
        ]
        seconds = {name: statistics.median(timings[name][0] for timings in runs) for name in commands}
        measurements[f"{core_count}_core"] = {
            "seconds": seconds,
            "peak_mb": {name: max(timings[name][1] for timings in runs) for name in ("score", "baseline")},
            "speedup": seconds["baseline"] / seconds["score"],
            "speedup_without_its_imports": (seconds["baseline"] - seconds["baseline_imports"]) / seconds["score"],
        }

    rows, expected = json.loads(actual_path.read_text())["per_image"], json.loads(reference_path.read_text())
    measurements["max_deviation"] = {
        key: max(abs(row[key] - expected[name][key]) for name, row in rows.items() if key in row)
        for key in next(iter(expected.values()))
    }
    if large_count > len(pairs):
        base_mb = measurements["1_core"]["peak_mb"]["score"]
        _, large_mb = measure_process(
            build_score_command(*link_pairs(pairs, large_count, temporary_directory / "many"), actual_path),
            core_count=1,
        )
        measurements["memory"] = {
            "peak_mb": {len(pairs): base_mb, large_count: large_mb},
            "kb_per_further_image": (large_mb - base_mb) * 1000 / (large_count - len(pairs)),
        }
    return measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pred", type=Path, required=True, help="a directory of PNG maps")
    parser.add_argument("--gt", type=Path, nargs="+", required=True, help="one or more directories of their PNG masks")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--many", type=int, default=40_000, help="images in the memory run; 0 skips it")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to this file")
    args = parser.parse_args()
    pairs = [(args.pred / mask.name, mask) for directory in args.gt for mask in sorted(directory.glob("*.png"))]
    if not pairs:
        parser.error("--gt contains no PNG files")
    with tempfile.TemporaryDirectory() as temporary_directory:
        text = json.dumps(measure_scoring(pairs, args.repeats, args.many, Path(temporary_directory)), indent=2)
    print(text)
    if args.json:
        args.json.write_text(text + "\n")


if __name__ == "__main__":
    main()
