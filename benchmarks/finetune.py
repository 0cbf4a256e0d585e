"""Fine-tune on random draws of training images with `mmseg-cod finetune`, and score each result on the test set.

    python benchmarks/finetune.py data/polyps
    python benchmarks/finetune.py data/cod --test-set COD10K --prefix COD10K --unseen-by CONFIG

With --unseen-by, only images that the model's config did not train on are drawn.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mmengine.config import Config

from mmseg_cod.cli.process import suppress_library_logs
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.finetuning.comparison import score_samples
from mmseg_cod.io.text import format_table
from mmseg_cod.predict.predictor import Predictor

Sample = dict[str, Any]


def list_samples(data_root: Path, split: Any, **options: Any) -> list[Sample]:
    with suppress_library_logs():
        dataset = CODDataset(str(data_root), split, verify=False, **options)
    return [dataset.get_data_info(index) for index in range(len(dataset))]


def list_candidates(args: argparse.Namespace) -> list[Sample]:
    """The training images that may be drawn. Those that repeat a test image never are."""
    trained_names = set()
    if args.unseen_by:
        dataset_cfg = Config.fromfile(args.unseen_by).train_dataloader.dataset
        options = {
            key: dataset_cfg[key] for key in ("val_fraction", "exclude", "exclude_test_repeats") if key in dataset_cfg
        }
        trained_names = {s["sample_name"] for s in list_samples(args.trained_on or args.data, "train", **options)}
    samples = list_samples(args.data, "train", exclude_test_repeats=True)
    return [s for s in samples if s["sample_name"].startswith(args.prefix) and s["sample_name"] not in trained_names]


def score_model(model: str | Path, samples: list[Sample]) -> list[float]:
    with suppress_library_logs():
        scores = score_samples(Predictor(model, engine="torch"), samples)
    return [fmean(values) for values in (scores.dice, scores.S, scores.misses, scores.false_alarms)]


def run_draw(args: argparse.Namespace, samples: list[Sample], test_samples: list[Sample]) -> list[float]:
    with TemporaryDirectory() as directory:
        data_root, output_path = Path(directory, "data"), Path(directory, "model.safetensors")
        for name, key in (("images", "img_path"), ("masks", "seg_map_path")):
            (data_root / name).mkdir(parents=True)
            for sample in samples:
                shutil.copy(sample[key], data_root / name)
        command = [sys.executable, "-m", "mmseg_cod", "finetune", str(data_root), "-o", str(output_path)]
        start_time = time.monotonic()
        subprocess.run([*command, "--model", args.model, "--max-minutes", str(args.minutes)], check=True)
        minutes = (time.monotonic() - start_time) / 60
        return [*score_model(output_path, test_samples), minutes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a data root with a training set and a test set")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--images", type=int, default=40, help="images per draw")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--test-set", help="score only this test set")
    parser.add_argument("--prefix", default="", help="draw only images whose names start with this")
    parser.add_argument("--unseen-by", metavar="CONFIG", help="the config that trained --model")
    parser.add_argument("--trained-on", type=Path, metavar="DIR", help="the data root of that run (default: data)")
    args = parser.parse_args()

    candidates = list_candidates(args)
    test_samples = [s for s in list_samples(args.data, "test") if args.test_set in (None, s["dataset_name"])]
    if len(candidates) < args.images or not test_samples:
        parser.error(
            f"{len(candidates)} images can be drawn, and {len(test_samples)} scored. Check --images and --test-set."
        )
    print(f"Drawing {args.images} of {len(candidates)} images, and scoring {len(test_samples)}.", flush=True)
    rows = {}
    for seed in range(args.draws):
        indices = np.random.default_rng(seed).permutation(len(candidates))[: args.images]
        rows[f"draw {seed}"] = run_draw(args, [candidates[index] for index in indices], test_samples)
    rows = {
        args.model: [*score_model(args.model, test_samples), 0],
        **rows,
        "mean": np.mean([*rows.values()], 0).tolist(),
    }
    table = [[label, *(f"{value:.3f}" for value in values)] for label, values in rows.items()]
    print(format_table([["", "Dice", "S", "miss rate", "false alarms", "minutes"], *table], label_count=1))


if __name__ == "__main__":
    main()
