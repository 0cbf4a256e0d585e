"""Time everything around the model: start-up, data loading, checkpoints, validation and `mmseg-cod predict`.

Commands are timed as whole processes, from start to exit. The 0.3 and 36 megapixel images are the dataset's first
training image, resized, with noise added so that the large JPEG has a realistic file size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scoring import measure_process

from mmseg_cod.cli.process import set_up_process, suppress_library_logs
from mmseg_cod.datasets.layouts import find_sets, join_sets

ROOT = Path(__file__).resolve().parents[1]
CORE_COUNT = len(os.sched_getaffinity(0))
CONFIGS = {
    "fgsanet": ROOT / "configs/fgsanet/vit-l_uperpercv_512.py",
    "fsanet": ROOT / "configs/fsanet/res2net50_352.py",
    "fast": ROOT / "configs/fgsanet/dinov2-s_ladder_512.py",
    "fast, stage 1": ROOT / "configs/fgsanet/dinov2-s_ladder-frozen_512.py",
}
SIZES = {"0.3mp": (640, 480), "36mp": (7360, 4912)}


def measure_seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def write_images(data_root: Path, temporary_directory: Path) -> None:
    pair = join_sets(find_sets(data_root, "train"))[0]
    for name, size in SIZES.items():
        for directory in ("images", "masks"):
            (temporary_directory / name / directory).mkdir(parents=True)
        image = np.asarray(Image.open(pair.image).convert("RGB").resize(size)).clip(0, 247)
        noise = np.random.default_rng(0).integers(0, 9, (*image.shape[:2], 1), dtype=np.uint8)
        Image.fromarray(image + noise).save(temporary_directory / name / "images/a.jpg", quality=90)
        Image.open(pair.mask).resize(size, Image.Resampling.NEAREST).save(temporary_directory / name / "masks/a.png")


def link_copies(image: Path, count: int) -> Path:
    directory = image.parents[1] / f"{count} copies"
    directory.mkdir(exist_ok=True)
    for index in range(count):
        if not (link := directory / f"{index}.jpg").exists():
            link.symlink_to(image)
    return directory


def measure_start_up(data_root: Path, temporary_directory: Path) -> dict[str, float]:
    measurements = {
        "mmseg-cod --help": measure_process(["-m", "mmseg_cod", "predict", "--help"], CORE_COUNT)[0],
        "train.py --help": measure_process([ROOT / "tools/train.py", "--help"], CORE_COUNT)[0],
    }
    command: list[Any] = [sys.executable, "-u", ROOT / "tools/train.py", CONFIGS["fast"], "--data-root", data_root]
    command += [
        "--work-dir",
        temporary_directory / "run",
        "--cfg-options",
        "default_hooks.logger.interval=1",
        "model.backbone.cache_dir=None",
        "load_from=None",
    ]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        next(line for line in process.stdout or () if "Epoch(train)" in line)
        measurements["command to end of first step"] = time.perf_counter() - start
        process.terminate()
        process.communicate()
    return measurements


def measure_loading(data_root: Path, temporary_directory: Path) -> dict[str, float]:
    """Training samples per second of one worker."""
    import cv2
    from mmengine.config import Config
    from mmseg.registry import DATASETS

    cv2.setNumThreads(0)  # as in a worker
    measurements = {}
    for name, config in CONFIGS.items():
        for label, root, count in (("dataset", data_root, 300), ("36mp", temporary_directory / "36mp", 4)):
            dataset = DATASETS.build(
                Config.fromfile(config).train_dataloader.dataset
                | {"data_root": root, "verify": False, "val_fraction": 0}
            )
            start = time.perf_counter()
            for index in range(count):
                dataset[index % len(dataset)]
            measurements[f"{name}, {label}"] = count / (time.perf_counter() - start)
    return measurements


def measure_checkpoints(data_root: Path, temporary_directory: Path) -> dict[str, float]:
    """ViT-L's checkpoint with its optimiser state, and the copy that each validation folds."""

    import torch
    from mmengine.config import Config
    from mmseg.registry import MODELS
    from safetensors.torch import save_file

    from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
    from mmseg_cod.export.inference_network import build_inference_model

    cfg = Config.fromfile(CONFIGS["fgsanet"])
    weights = temporary_directory / "encoder.safetensors"
    state = MODELS.build(cfg.model.backbone | {"weights": None}).state_dict()
    save_file(state, weights)
    cfg.model.backbone.weights = str(weights)
    models = []
    measurements = {
        "build": measure_seconds(lambda: models.append(MODELS.build(cfg.model))),
        "load encoder": measure_seconds(models[0].init_weights),
    }
    moments = [torch.randn(2, p.numel()) for p in models[0].parameters() if p.requires_grad]
    path = temporary_directory / "epoch_1.pth"
    measurements["write"] = measure_seconds(
        lambda: write_checkpoint(path, build_checkpoint(models[0], cfg, {}) | {"optimizer": moments})
    )
    measurements["written_mb"] = path.stat().st_size / 1e6
    measurements["fold for validation"] = measure_seconds(lambda: build_inference_model(models[0]))
    return measurements


def measure_validation(data_root: Path, temporary_directory: Path) -> dict[str, float]:
    """tools/test.py with the model `fast`, on a tenth of the training set."""
    options = ["test_dataloader.dataset.split=val", "test_dataloader.dataset.val_fraction=0.1"]
    command = [
        ROOT / "tools/test.py",
        CONFIGS["fast"],
        "fast",
        "--data-root",
        data_root,
        "--work-dir",
        temporary_directory / "val",
    ]
    return {
        "seconds": measure_process([*command, "--cfg-options", *options], CORE_COUNT)[0],
        "images": round(len(join_sets(find_sets(data_root, "train"))) / 10),
    }


def measure_predict(data_root: Path, temporary_directory: Path) -> dict[str, dict[str, float]]:
    measurements = {}
    for model in ("fast", "default"):
        for name, count in (("0.3mp", 41), ("36mp", 7)):
            image = temporary_directory / name / "images/a.jpg"
            command = ["-m", "mmseg_cod", "predict", "--model", model, "--overwrite", "-o", temporary_directory / "out"]
            (single_seconds, _), (batch_seconds, peak) = (
                measure_process([*command, source], CORE_COUNT) for source in (image, link_copies(image, count))
            )
            measurements[f"{model}, {name}"] = {
                "one image": single_seconds,
                "each further image": (batch_seconds - single_seconds) / (count - 1),
                "peak_mb": peak,
            }
    return measurements


def measure_predict_memory(model: Path, temporary_directory: Path) -> dict[int, float]:
    command = ["-m", "mmseg_cod", "predict", "--model", model, "--overwrite", "-o", temporary_directory / "out"]
    image = temporary_directory / "0.3mp/images/a.jpg"
    return {count: measure_process([*command, link_copies(image, count)], CORE_COUNT)[1] for count in (100, 10_000)}


def main() -> None:
    # Commands first: a child's peak memory includes what this process holds when it forks.
    parts = {
        "start_up": measure_start_up,
        "predict": measure_predict,
        "validation": measure_validation,
        "loading": measure_loading,
        "checkpoints": measure_checkpoints,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-root", type=Path, default=Path("data/cod"))
    parser.add_argument("--parts", nargs="*", choices=list(parts), default=list(parts))
    parser.add_argument("--memory-model", type=Path, metavar="CHECKPOINT", help="also predict 10,000 images with it")
    args = parser.parse_args()
    set_up_process()
    with tempfile.TemporaryDirectory() as directory:
        write_images(args.data_root, temporary_directory := Path(directory))
        if args.memory_model:
            print("peak_mb", json.dumps(measure_predict_memory(args.memory_model, temporary_directory)), flush=True)
        for name in args.parts:
            with suppress_library_logs():
                if name in ("loading", "checkpoints"):
                    from mmengine.registry import init_default_scope

                    import mmseg_cod.register  # noqa: F401

                    init_default_scope("mmseg")
                measurements = parts[name](args.data_root, temporary_directory)
            print(name, json.dumps(measurements, indent=2), flush=True)


if __name__ == "__main__":
    main()
