"""Score the search for small objects on a config's validation images, and on scenes that are built from them.

- `images`: the validation images, with and without extra views.
- `small`: scenes of 768x1024 whose object covers 1%, since a validation split has few objects under 2%.
- `empty`: object-free crops of the validation images.
- `panoramas`: each image, extended to 5:1 with its own background.
- `wide`: scenes of 3000x4000 whose object covers 0.2%, with and without `min_object_size`.

An object is found if the predicted objects that touch it have an IoU of at least 0.5 with it. Any other predicted
object is false. The model must not have trained on the config's validation images.
"""

import argparse
import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from survey_scenes import Scene, build_panorama, build_wide_scene, find_background_origins, is_suitable

from mmseg_cod.datasets.readers import read_image_for_mask, read_mask
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.predict.engine_interface import Engine
from mmseg_cod.predict.prediction import Prediction
from mmseg_cod.predict.predictor import Predictor

CONFIG = Path(__file__).resolve().parents[1] / "configs/fgsanet/dinov2-s_ladder_512.py"
SECTIONS = ("images", "small", "empty", "panoramas", "wide")
SMALL_OBJECT_FRACTION = 0.02
WIDE_SIZE = (3000, 4000)

Row = dict[str, float]


class CountingEngine:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.view_count = engine, 0

    def __call__(self, images: np.ndarray) -> np.ndarray:
        self.view_count += len(images)
        return self.engine(images)


def read_validation_images(config: Path, data_root: str) -> list[Scene]:
    from mmengine.config import Config

    from mmseg_cod.datasets.cod_dataset import CODDataset

    arguments = Config.fromfile(config).val_dataloader.dataset.to_dict()
    del arguments["type"]
    dataset = CODDataset(**arguments | {"data_root": data_root, "split": "val", "pipeline": [], "verify": False})
    return [
        Scene(read_image_for_mask(sample["img_path"], sample["seg_map_path"]), read_mask(sample["seg_map_path"]))
        for sample in map(dataset.get_data_info, range(len(dataset)))
    ]


def crop_background(source: Scene) -> Scene | None:
    """An object-free square of half the image's short side, if there is one."""
    side = min(source.mask.shape) // 2
    if not len(origins := find_background_origins(source.mask, side)):
        return None
    top, left = origins[len(origins) // 2]
    return Scene(*(array[top : top + side, left : left + side] for array in source))


def compute_iou(mask: np.ndarray, gt_mask: np.ndarray) -> float:
    return np.count_nonzero(mask & gt_mask) / np.count_nonzero(mask | gt_mask)


def score_map(prediction: Prediction, gt_mask: np.ndarray) -> Row:
    score = score_image((prediction.probability * 255).round().astype(np.uint8), gt_mask)
    return {"S": score.S, "wF": score.wF, "MAE": score.MAE, "IoU": compute_iou(prediction.mask, gt_mask)}


def score_objects(prediction: Prediction, gt_mask: np.ndarray) -> Row:
    matched_mask, false_count = np.zeros_like(gt_mask), 0
    for detection in prediction.objects:
        if gt_mask[detection.box.slices][detection.mask].any():
            matched_mask[detection.box.slices] |= detection.mask
        else:
            false_count += 1
    if not gt_mask.any():
        return {"false objects": false_count}
    iou = compute_iou(prediction.mask, gt_mask)
    return {"found": compute_iou(matched_mask, gt_mask) >= 0.5, "false objects": false_count, "IoU": iou}


def print_scores(
    title: str,
    predictor: Predictor,
    scenes: Iterable[Scene],
    score: Callable[[Prediction, np.ndarray], Row],
    min_object_size: int | None = None,
) -> None:
    """Print the mean scores, and the mean number of network passes, of each setting."""
    settings: dict[str, tuple[bool, int | None]] = {"whole view": (False, None), "extra views": (True, None)}
    if min_object_size:
        settings[f"min_object_size={min_object_size}"] = (True, min_object_size)
    rows: dict[str, list[Row]] = {name: [] for name in settings}
    for scene in scenes:
        for name, (extra_views, size) in settings.items():
            variant = predictor.with_min_object_size(size)
            variant.extra_views, variant.engine = extra_views, (engine := CountingEngine(predictor.engine))
            rows[name].append(score(variant(scene.image), scene.mask) | {"passes": engine.view_count})
    print(f"{title}: {len(rows['whole view'])}")
    for name, scores in rows.items():
        if scores:
            means = (f"{key} {np.mean([row[key] for row in scores]):.3f}" for key in scores[0])
            print(f"  {name:22}", "  ".join(means), flush=True)


def run_sections(predictor: Predictor, images: list[Scene], args: argparse.Namespace) -> None:
    sources = list(filter(is_suitable, images))[: args.scene_count]

    def build_scenes(build: Callable[..., Scene], *arguments: object) -> Iterable[Scene]:
        return (build(source, *arguments, np.random.default_rng(index)) for index, source in enumerate(sources))

    if "images" in args.sections:
        print_scores("Validation images", predictor, images, score_map)
        small_images = (image for image in images if image.mask.mean() < SMALL_OBJECT_FRACTION)
        print_scores(f"Those with an object under {SMALL_OBJECT_FRACTION:.0%}", predictor, small_images, score_map)
    if "small" in args.sections:
        scenes = build_scenes(build_wide_scene, (768, 1024), 0.01)
        print_scores("Scenes with an object of 1%", predictor, scenes, score_map)
    if "empty" in args.sections:
        print_scores("Object-free crops", predictor, filter(None, map(crop_background, images)), score_objects)
    if "panoramas" in args.sections:
        print_scores("Source images of the panoramas", predictor, sources, score_objects)
        print_scores("Panoramas of 5:1", predictor, build_scenes(build_panorama, 5), score_objects)
    if "wide" in args.sections:
        # The length of a compact object of that area, as a user would estimate it: 200 pixels at 0.2%.
        min_object_size = args.min_object_size or round(1.3 * math.sqrt(args.area_fraction * math.prod(WIDE_SIZE)), -1)
        scenes = build_scenes(build_wide_scene, WIDE_SIZE, args.area_fraction)
        title = f"Wide scenes with an object of {args.area_fraction:.1%}"
        print_scores(title, predictor, scenes, score_objects, int(min_object_size))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="fast", help="a bundled model, a checkpoint or an .onnx file")
    parser.add_argument("--config", type=Path, default=CONFIG, help="the config whose validation split is used")
    parser.add_argument("--data-root", default="data/cod")
    parser.add_argument("--device")
    parser.add_argument("--scene-count", type=int, default=20, help="of each built kind (default: %(default)s)")
    parser.add_argument("--area-fraction", type=float, default=0.002, help="of the object in a wide scene")
    parser.add_argument("--min-object-size", type=int, help="for the wide scenes (default: from --area-fraction)")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    return parser


def main() -> None:
    args = build_parser().parse_args()
    predictor = Predictor(args.model, device=args.device)
    predictor.report_size_note = lambda _: None
    run_sections(predictor, read_validation_images(args.config, args.data_root), args)


if __name__ == "__main__":
    main()
