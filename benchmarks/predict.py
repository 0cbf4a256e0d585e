"""Time prediction in this checkout against release 0.1.0, in one run. Both predict one view per image.

- `process`: `mmseg-cod predict` on one image, as a whole process. The two sides alternate, after one warm-up each.
- `further_image`: the time of a `predict` run over several images after its first output, per further image.
- `fsanet`: FSANet with random weights through `Predictor`, from an exported file and from its checkpoint, against the
  baseline checkout's `benchmarks/plain.py`.

The baseline runs on DIR/.venv/bin/python. Times are in seconds, on the CPU.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
IMAGE = ROOT / "mmseg_cod/export/raccoon.jpg"
IMAGE_COUNT = 6

# These run in the other checkout too, so they use only names that it has.
WRITE_FSANET = """
import sys, torch, mmseg_cod.register
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS
init_default_scope("mmseg")
cfg = Config.fromfile("configs/fsanet/res2net50_352.py")
cfg.model.backbone.weights = None
torch.manual_seed(0)
model = MODELS.build(cfg.model).eval()
torch.save({"meta": {"cfg_dict": cfg.to_dict()}, "state_dict": model.state_dict()}, sys.argv[1])
sys.path.insert(0, "benchmarks")
from plain import PlainNetwork
torch.set_grad_enabled(False)
network, image = PlainNetwork(model), torch.randint(256, (1, 3, 352, 352), dtype=torch.uint8)
"""
LOAD_PREDICTOR = """
import sys
from mmseg_cod.cli.process import set_up_process
set_up_process()
import numpy as np
from mmseg_cod import Predictor
network = Predictor(sys.argv[1], device="cpu")
image = np.random.default_rng(0).integers(256, size=(352, 352, 3), dtype=np.uint8)
"""
TIME_NETWORK = """
import statistics, timeit
print(statistics.median(timeit.repeat(lambda: network(image), number=1, repeat=18)[3:]))
"""


class Checkout(NamedTuple):
    directory: Path
    python: Path

    def run_python(self, *arguments: Any) -> str:
        environment = os.environ | {"PYTHONPATH": str(self.directory), "CUDA_VISIBLE_DEVICES": ""}
        command = [str(argument) for argument in (self.python, *arguments)]
        result = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{command} failed:\n{result.stderr}")
        return result.stdout

    def time_predict(self, model: str, source: Path, output_directory: Path) -> float:
        shutil.rmtree(output_directory, ignore_errors=True)
        options = ["--model", model, "--device=cpu", *(["--no-extra-views"] if self.directory == ROOT else [])]
        start = time.perf_counter()
        self.run_python("-m", "mmseg_cod", "predict", source, "-o", output_directory, *options)
        return time.perf_counter() - start


def build_row(seconds: float, baseline_seconds: float, target: float) -> dict[str, float]:
    return {"seconds": seconds, "baseline": baseline_seconds, "ratio": baseline_seconds / seconds, "target": target}


def measure_model(model: str, checkouts: list[Checkout], directory: Path, repeats: int) -> dict[str, dict[str, float]]:
    further_seconds = []
    for checkout in checkouts:  # also the warm-up
        checkout.time_predict(model, directory / "images", directory / "out")
        paths = sorted(directory.glob("out/map/*.png"))
        further_seconds.append((paths[-1].stat().st_mtime - paths[0].stat().st_mtime) / (len(paths) - 1))
    rounds = [
        [checkout.time_predict(model, IMAGE, directory / "out") for checkout in checkouts] for _ in range(repeats)
    ]
    seconds, baseline_seconds = map(statistics.median, zip(*rounds, strict=True))
    return {
        f"{model}/further_image": build_row(further_seconds[0], further_seconds[1], 1.6),
        f"{model}/process": build_row(seconds, baseline_seconds, 3),
    }


def measure_fsanet(current: Checkout, baseline: Checkout, directory: Path) -> dict[str, dict[str, float]]:
    checkpoint_path, graph_path = directory / "fsanet.pth", directory / "fsanet.onnx"
    baseline_seconds = float(baseline.run_python("-c", WRITE_FSANET + TIME_NETWORK, checkpoint_path).split()[-1])
    current.run_python("-m", "mmseg_cod", "export", "--model", checkpoint_path, "-o", graph_path)
    return {
        f"fsanet/{engine}": build_row(
            float(current.run_python("-c", LOAD_PREDICTOR + TIME_NETWORK, path).split()[-1]), baseline_seconds, 3
        )
        for engine, path in (("openvino", graph_path), ("torch", checkpoint_path))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", required=True, type=Path, metavar="DIR", help="the other checkout")
    parser.add_argument("--cases", nargs="+", default=["fast", "default", "fsanet"], help="bundled models, or fsanet")
    parser.add_argument("--repeats", type=int, default=2, help="of the whole process (default: %(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements here")
    args = parser.parse_args()
    current = Checkout(ROOT, Path(sys.executable))
    baseline = Checkout(args.baseline.resolve(), args.baseline.resolve() / ".venv/bin/python")
    results: dict[str, dict[str, float]] = {}
    with TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "images").mkdir()
        for index in range(IMAGE_COUNT):
            shutil.copy(IMAGE, directory / f"images/{index}.jpg")
        for case in args.cases:
            if case == "fsanet":
                rows = measure_fsanet(current, baseline, directory)
            else:
                rows = measure_model(case, [current, baseline], directory, args.repeats)
            for label, row in rows.items():
                print(f"{label:24}", "  ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)
            results |= rows
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
