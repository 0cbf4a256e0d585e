"""Score a model on small objects, underwater scenes and scenes without an object.

The first two are subsets of a test run (`tools/test.py --out`). The empty scenes are object-free crops of test images.
"""

import argparse
import random
import statistics
from itertools import islice
from pathlib import Path

from mmseg_cod.calibration.scenes import cut_matched_scenes
from mmseg_cod.datasets.layouts import find_sets
from mmseg_cod.datasets.readers import read_image_for_mask, read_mask
from mmseg_cod.evaluation.score_file import read_results
from mmseg_cod.predict.predictor import Predictor

SMALL_OBJECT_FRACTION = 0.02
EMPTY_SCENES_PER_SET = 50
# Model-labelled, from thumbnails of CAMO's test images.
UNDERWATER = (71, 87, 100, 112, 135, 145, 166, 266, 269, 332, 361, 364, 449, 471, 539, 602, 677, 694, 713, 800, 997)


def print_subsets(scores: Path) -> None:
    rows = {name: row for result in read_results(scores) for name, row in result["per_image"].items()}
    subsets = {
        "small": [name for name, row in rows.items() if row["object_area"] < SMALL_OBJECT_FRACTION],
        "underwater": [f"camourflage_{number:05}" for number in UNDERWATER],
    }
    for label, names in subsets.items():
        means = {key: statistics.mean(rows[name][key] for name in names) for key in ("S", "wF", "meanE", "MAE")}
        print(f"{label}: {len(names)} images,", ", ".join(f"{key} {mean:.3f}" for key, mean in means.items()))


def print_empty_scenes(model: str, data_root: str) -> None:
    predictor, false_alarms = Predictor(model), []
    for pairs in find_sets(data_root, "test").values():
        shuffled = random.Random(0).sample(pairs, len(pairs))
        scenes = (
            scene
            for pair in shuffled
            for scene in cut_matched_scenes(read_image_for_mask(pair.image, pair.mask), read_mask(pair.mask), pair.name)
            if not scene.has_object
        )
        false_alarms += [predictor(scene.image).mask.any() for scene in islice(scenes, EMPTY_SCENES_PER_SET)]
    print(f"empty scenes: {sum(false_alarms)} of {len(false_alarms)} have a false alarm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a bundled model or a checkpoint")
    parser.add_argument("scores", type=Path, help="the scores.json of its test run")
    parser.add_argument("--data-root", default="data/cod")
    args = parser.parse_args()
    print_subsets(args.scores)
    print_empty_scenes(args.model, args.data_root)


if __name__ == "__main__":
    main()
