"""COCO, LabelMe and YOLO labels: their shapes, layouts and errors, in `check`, `score`, `report` and the dataset."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from label_formats import WRITERS, write_json
from PIL import Image
from pycocotools import mask as coco_mask
from red_engine import load_red_engine
from synthetic_data import build_exif, generate_image, generate_mask, generate_soft_map, save_image, save_pairs

from mmseg_cod.cli.main import main
from mmseg_cod.datasets.audit import audit_data_root
from mmseg_cod.datasets.layouts import find_sets, find_splits, join_sets, list_split_pairs
from mmseg_cod.datasets.readers import read_image_for_mask, read_mask
from mmseg_cod.evaluation.mask_sets import find_mask_sets
from mmseg_cod.evaluation.report.examples import load_examples
from mmseg_cod.io.errors import CODError

SIZE = (60, 80)
SQUARE = [10, 10, 30, 10, 30, 30, 10, 30]
FAR_SQUARE = [value + 25 for value in SQUARE]
YOLO_LINE = "0 0.125 0.25 0.5 0.25 0.5 0.5 0.125 0.5\n"
ORIENTED_BOX_LINE = "0 0.5 0.1 0.8 0.4 0.6 0.6 0.3 0.3\n"


def write_images(directory, *names):
    for name in names:
        save_image(directory / name, generate_image(sum(name.encode())))


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_coco(path, file_names, annotations=None, **image_keys):
    """``annotations`` are (category id, segmentation) of the first image."""
    images = [
        {"id": 7 * index, "file_name": name, "height": 60, "width": 80, **image_keys}
        for index, name in enumerate(file_names)
    ]
    annotations = [
        {"image_id": 0, "category_id": category, "segmentation": segmentation, "bbox": [1, 1, 9, 9], "iscrowd": 1}
        for category, segmentation in annotations or [(3, [SQUARE])]
    ]
    categories = [{"id": 0, "name": "shapes"}, {"id": 3, "name": "moth"}, {"id": 9, "name": "leaf"}]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})


def write_yolo(root, *image_paths, text=YOLO_LINE):
    write_images(root, *image_paths)
    for path in image_paths:
        write_text((root / path.replace("images/", "labels/")).with_suffix(".txt"), text)


def write_labelme(path, *shapes, size=SIZE):
    shapes = [
        {"label": label, "shape_type": shape_type, "points": np.reshape(points, (-1, 2)).tolist(), "mask": None}
        for label, shape_type, points in shapes or [("moth", "polygon", SQUARE)]
    ]
    write_json(path, {"shapes": shapes, "imagePath": "..\\old\\x.jpg", "imageHeight": size[0], "imageWidth": size[1]})


def write_dataset(root, format_name):
    """Write a mask with a hole and a second component, a plain one and an empty one."""
    masks = {"a.jpg": generate_mask(0), "b.1.jpg": generate_mask(1), "c.jpg": np.zeros(SIZE, bool)}
    masks["a.jpg"][18:23, 26:32], masks["a.jpg"][50:, 70:] = False, True
    write_images(root / "images", *masks)
    WRITERS[format_name](root, masks)
    return {name.removesuffix(".jpg"): mask for name, mask in masks.items()}


def read_masks(root, categories=None):
    return {pair.name: read_mask(pair.mask) for pair in join_sets(find_sets(root, "train", categories=categories))}


def list_layout(root):
    return {(split.role, split.name): [pair.name for pair in list_split_pairs(split)] for split in find_splits(root)}


def build_box_mask(top, bottom, left, right):
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    return mask


@pytest.mark.parametrize("format_name", WRITERS)
def test_every_format_gives_the_same_masks(tmp_path, format_name):
    expected = write_dataset(tmp_path, format_name)
    files = sorted(tmp_path.rglob("*"))
    np.testing.assert_equal(read_masks(tmp_path), expected)
    audit = audit_data_root(tmp_path)
    assert not audit.errors and not any("Skipped" in note for note in audit.notes)
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("format_name", ["COCO RLE", "LabelMe polygons", "YOLO polygons"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_crlf(tmp_path, format_name, encoding):
    expected = write_dataset(tmp_path, format_name)
    for path in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.txt")]:
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    np.testing.assert_equal(read_masks(tmp_path), expected)


def test_coco_polygons_and_uncompressed_rle_are_joined_and_selected(tmp_path):
    write_images(tmp_path / "images", "a.jpg", "empty.jpg", "unlisted.jpg")
    rle = {"size": [60, 80], "counts": [60 * 70, 120, 60 * 8]}
    write_coco(tmp_path / "result.json", ["a.jpg", "empty.jpg"], [(3, [SQUARE, FAR_SQUARE]), (9, rle)])
    moth, leaf = build_box_mask(10, 30, 10, 30) | build_box_mask(35, 55, 35, 55), build_box_mask(0, 60, 70, 72)
    np.testing.assert_equal(read_masks(tmp_path), {"a": moth | leaf, "empty": np.zeros(SIZE, bool)})
    np.testing.assert_equal(read_masks(tmp_path, "leaf")["a"], leaf)
    with pytest.raises(CODError, match=r"'mth'.*Choose from 'moth' \(2\), 'leaf' \(1\)"):
        read_masks(tmp_path, ["moth", "mth"])


def test_compressed_rle_of_random_masks_is_accepted_and_truncated_rle_is_not(tmp_path):
    write_images(tmp_path / "images", "a.jpg")
    for seed, density in enumerate([0.001, 0.02, 0.5, 0.999, 1]):
        mask = np.random.default_rng(seed).random(SIZE) < density
        counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
        write_coco(tmp_path / "c.json", ["a.jpg"], [(3, {"size": SIZE, "counts": counts})])
        np.testing.assert_equal(read_masks(tmp_path)["a"], mask)
        write_coco(tmp_path / "c.json", ["a.jpg"], [(3, {"size": SIZE, "counts": counts[:-1]})])
        with pytest.raises(CODError, match="counts do not cover"):
            read_masks(tmp_path)


def test_labelme_shapes(tmp_path):
    write_images(tmp_path, "a.jpg")
    shapes = [("moth", "polygon", SQUARE), ("_background_", "rectangle", [20, 20, 15, 15]), ("moth", "point", [70, 5])]
    write_labelme(tmp_path / "a.json", *shapes, ("leaf", "circle", [60, 40, 60, 50]))
    moth = build_box_mask(10, 31, 10, 31) & ~build_box_mask(15, 21, 15, 21)
    np.testing.assert_equal(read_masks(tmp_path, "moth")["a"], moth)
    y, x = np.indices(SIZE)
    circle, distance = read_masks(tmp_path)["a"] & ~moth, np.hypot(y - 40, x - 60)
    assert circle[distance <= 10].all() and not circle[distance > 11].any()


@pytest.mark.parametrize(("size", "rotation_count"), [((80, 60), -1), ((60, 80), 0)])
def test_stated_size_selects_the_exif_orientation(tmp_path, size, rotation_count):
    image = save_image(tmp_path / "images/a.png", generate_image(), exif=build_exif(6))
    write_coco(tmp_path / "c.json", ["a.png"], height=size[0], width=size[1])
    (pair,) = join_sets(find_sets(tmp_path, "train"))
    assert read_mask(pair.mask).shape == size
    np.testing.assert_equal(read_image_for_mask(image, pair.mask), np.rot90(generate_image(), rotation_count))


def test_yolo_uses_the_oriented_image_and_names_and_accepts_absent_files(tmp_path):
    save_image(tmp_path / "images/a.jpg", generate_image(size=(80, 60)), exif=build_exif(6))
    write_images(tmp_path / "images", "b.jpg")
    write_text(tmp_path / "labels/a.txt", YOLO_LINE + "1 0.5 0.5 0.2 0.2\n")
    expected = {"a": build_box_mask(15, 31, 10, 41), "b": np.zeros(SIZE, bool)}
    np.testing.assert_equal(read_masks(tmp_path, 0), expected)
    write_text(tmp_path / "data.yaml", "names:\n  0: moth\n  1: leaf\n")
    np.testing.assert_equal(read_masks(tmp_path, "moth"), expected)
    assert audit_data_root(tmp_path, categories="moth").notes == [
        f"{tmp_path.name}: Object shapes: 'moth' (1). Background shapes: 'leaf' (1). "
        "Rectangles, which are filled: 1. Images without an object: 1. Of these, without a label file: 1."
    ]


def test_corrected_prediction_is_a_training_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mmseg_cod.predict.predictor.load_engine", load_red_engine)
    write_text(tmp_path / "red.onnx", "weights")
    scenes = {"images/a": build_box_mask(10, 40, 10, 40), "images/empty": np.zeros(SIZE, bool)}
    scenes["images/a"][20:30, 20:30] = False
    scenes["site 2/a"] = build_box_mask(30, 60, 50, 80)
    for name, mask in scenes.items():
        save_image(tmp_path / f"card/{name}.png", mask[..., None] * np.array([255, 0, 0], np.uint8))
    assert not main(["predict", "card", "-o", "out", "--model", "red.onnx", "--save", "mask", "coco"])
    expected = {name.removeprefix("images/"): read_mask(f"out/mask/{name}.png") for name in scenes}
    assert expected["a"][12, 12] and not expected["a"][25, 25]

    content = json.loads((tmp_path / "out/coco.json").read_text())
    (empty_image,) = (image for image in content["images"] if "empty" in image["file_name"])
    content["annotations"].append({"image_id": empty_image["id"], "category_id": 1, "segmentation": [SQUARE]})
    write_json(tmp_path / "card/coco.json", content)
    np.testing.assert_equal(read_masks(tmp_path / "card"), expected | {"empty": build_box_mask(10, 30, 10, 30)})


def test_roboflow_coco_layout(tmp_path):
    for name in ("train", "valid", "test"):
        write_images(tmp_path / name, f"{name}_jpg.rf.1.jpg")
        write_coco(tmp_path / name / "_annotations.coco.json", [f"{name}_jpg.rf.1.jpg"])
    write_images(tmp_path / "train/negatives", "n.jpg")
    assert list_layout(tmp_path) == {
        ("train", "train"): ["train_jpg.rf.1", "negatives/n"],
        ("val", "valid"): ["valid_jpg.rf.1"],
        ("test", "test"): ["test_jpg.rf.1"],
    }


@pytest.mark.parametrize("image_directory", ["images", "images/{}", "{}", "{}/images"])
def test_cvat_and_ms_coco_layouts(tmp_path, image_directory):
    for subset in ("Train", "val2017"):
        write_images(tmp_path / image_directory.format(subset), f"site/{subset}.jpg")
        write_coco(tmp_path / f"annotations/instances_{subset}.json", [f"site/{subset}.jpg"])
        write_coco(tmp_path / f"annotations/person_keypoints_{subset}.json", [f"site/{subset}.jpg"])
    assert list_layout(tmp_path) == {("train", "Train"): ["site/Train"], ("val", "val2017"): ["site/val2017"]}


def test_coco_files_with_other_names_find_their_split_directories(tmp_path):
    for name, file_name in (("train", "instances_train"), ("valid", "annotations_val"), ("test", "moths_test")):
        write_images(tmp_path / name, f"{name}.jpg")
        write_coco(tmp_path / f"annotations/{file_name}.json", [f"{name}.jpg"])
    layout = {role: names for (role, _), names in list_layout(tmp_path).items()}
    assert layout == {"train": ["train"], "val": ["valid"], "test": ["test"]}


def test_cvat_export_beside_a_training_set_is_not_dropped(tmp_path):
    write_dataset(tmp_path / "train", "COCO RLE")
    write_images(tmp_path / "images/default", "d.jpg")
    write_coco(tmp_path / "annotations/instances_default.json", ["d.jpg"])
    assert "default has images with labels, but belongs to no split" in audit_data_root(tmp_path).errors[0]


def test_cvat_default_subset_is_the_training_set_unless_it_is_one_of_several(tmp_path):
    write_images(tmp_path / "images/default", "a.jpg")
    write_images(tmp_path / "negatives", "n.jpg")
    write_coco(tmp_path / "annotations/instances_default.json", ["a.jpg"])
    assert list(read_masks(tmp_path)) == ["a", "negatives/n"]
    write_coco(tmp_path / "annotations/instances_Test.json", ["a.jpg"])
    with pytest.raises(CODError, match=r"instances_default\.json gives no split"):
        read_masks(tmp_path)


def test_error_for_original_and_corrected_coco_files_names_both(tmp_path):
    write_images(tmp_path, "a.jpg")
    write_coco(tmp_path / "coco.json", ["a.jpg"])
    write_coco(tmp_path / "corrected.json", ["a.jpg"])
    with pytest.raises(CODError, match=r"\(coco\.json, corrected\.json\).*keep only one"):
        read_masks(tmp_path)


def test_one_coco_file_follows_the_split_directories(tmp_path):
    write_images(tmp_path / "images", "train/a.jpg", "test/a.jpg")
    write_coco(tmp_path / "coco.json", ["train/a.jpg", "test/a.jpg"])
    assert list_layout(tmp_path) == {("train", "train"): ["a"], ("test", "test"): ["a"]}
    assert read_masks(tmp_path)["a"].any() and not read_mask(find_sets(tmp_path, "test")["test"][0].mask).any()
    write_images(tmp_path / "images", "batch2/a.jpg")
    write_coco(tmp_path / "coco.json", ["train/a.jpg", "test/a.jpg", "batch2/a.jpg"])
    with pytest.raises(CODError, match=r"batch2/a\.jpg, which belongs to no split"):
        read_masks(tmp_path)


def test_coco_file_names_from_other_systems(tmp_path):
    write_images(tmp_path / "images", "x/a.jpg", "y/a.jpg", "B.JPG", "e\u0301.jpg")
    write_coco(tmp_path / "c.json", ["C:\\data\\x\\a.jpg", "../images/y/a.jpg", "/home/me/b.jpg", "\u00e9.jpg"])
    assert list(read_masks(tmp_path)) == ["B", "x/a", "y/a", "\u00e9"]


@pytest.mark.parametrize(
    ("pattern", "data_file"),
    [
        ("{kind}/{split}", None),
        ("{split}/{kind}", None),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: [moth]"),
        ("{kind}/{split}", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: [moth]"),
        ("{kind}/{split}", "train: images/train\nval: images/val\ntest: ../test/images\nnames: [moth]"),
        ("{kind}/{split}", "path: D:\\sets\\moths\ntrain: images\\train\nval: [images/val]\ntest:\nnc: 1"),
        ("{kind}/{split}", "path: .\ntrain: train.txt\nval: val.txt\nnames: {0: moth}"),
    ],
)
def test_yolo_layouts(tmp_path, pattern, data_file):
    for split in ("train", "val"):
        write_images(tmp_path / pattern.format(kind="images", split=split), f"{split}.jpg")
        write_text(tmp_path / pattern.format(kind="labels", split=split) / f"{split}.txt", YOLO_LINE)
        if data_file and ".txt" in data_file:
            write_text(tmp_path / f"{split}.txt", f"data/images/{split}/{split}.jpg\n")
    if data_file:
        write_text(tmp_path / "data.yaml", data_file)
    assert list_layout(tmp_path) == {("train", "train"): ["train"], ("val", "val"): ["val"]}
    assert not any("Skipped" in note for note in audit_data_root(tmp_path).notes)


def test_yolo_data_file_assigns_the_splits(tmp_path):
    for site in ("north", "south"):
        write_images(tmp_path / "images" / site, f"{site}.jpg")
        write_text(tmp_path / f"labels/{site}/{site}.txt", YOLO_LINE)
    write_text(tmp_path / "moths.yaml", "train: images/south\nval: images/south\ntest: images/north\nnames: [moth]")
    assert list_layout(tmp_path) == {("train", "south"): ["south"], ("test", "north"): ["north"]}


def test_yolo_image_lists_in_a_subdirectory(tmp_path):
    write_yolo(tmp_path, "images/a.jpg", "images/b.jpg")
    write_text(tmp_path / "splits/train.txt", "/content/moths/images/a.jpg")
    write_text(tmp_path / "splits/val.txt", "../images/b.jpg")
    write_text(tmp_path / "data.yaml", "train: splits/train.txt\nval: splits/val.txt\nnames: [moth]")
    assert list_layout(tmp_path) == {("train", "train"): ["a"], ("val", "val"): ["b"]}
    write_text(tmp_path / "labels/a.jpg.txt", YOLO_LINE)
    with pytest.raises(CODError, match=r"a\.jpg\.txt has no image"):
        list_layout(tmp_path)


def test_yolo_image_list_is_not_replaced_by_the_directory_names(tmp_path):
    write_yolo(tmp_path, "train/images/a.jpg", "valid/images/b.jpg")
    write_text(tmp_path / "fold.txt", "./train/images/a.jpg\n./valid/images/b.jpg")
    write_text(tmp_path / "data.yaml", "train: fold.txt\nnames: [moth]")
    with pytest.raises(CODError, match="several images/ directories"):
        list_layout(tmp_path)


def test_yolo_training_directory_without_labels_is_not_dropped(tmp_path):
    write_yolo(tmp_path, "images/train/a.jpg")
    write_images(tmp_path, "images/empty/b.jpg")
    write_text(tmp_path / "data.yaml", "train: [images/train, images/empty]\nnames: [moth]")
    with pytest.raises(CODError, match="labels/empty has no YOLO file"):
        read_masks(tmp_path)
    (tmp_path / "labels/empty").mkdir()
    assert {name: mask.any() for name, mask in read_masks(tmp_path).items()} == {"train/a": True, "empty/b": False}


def test_yolo_names_come_from_the_data_file_that_names_the_set(tmp_path):
    write_yolo(tmp_path, "data/train/images/a.jpg", text=YOLO_LINE + "1 0 0 1 0 1 0.9")
    write_text(tmp_path / "data.yaml", "train: data/train/images\nnames: [moth, background]")
    np.testing.assert_equal(read_masks(tmp_path)["a"], build_box_mask(15, 31, 10, 41))


def test_yolo_rotated_rectangle_among_polygons_is_filled(tmp_path):
    write_yolo(tmp_path, "images/a.jpg", text=ORIENTED_BOX_LINE + "0 0.4 0.2 0.7 0.4 0.6 0.9 0.4 0.5")
    mask = read_masks(tmp_path)["a"]
    assert mask[10, 40] and mask[24, 44] and mask[45, 47]  # the rectangle, the overlap and the polygon


def test_text_file_beside_a_mask_is_not_a_label(tmp_path):
    save_image(tmp_path / "reference/a.png", generate_mask())
    write_text(tmp_path / "reference/a.txt", "2 moths on bark")
    assert find_mask_sets(tmp_path / "reference")[0].masks == {"a": tmp_path / "reference/a.png"}


@pytest.mark.parametrize(("images", "labels"), [(".", "."), ("images", "images"), ("images", "annotations")])
def test_labelme_layouts(tmp_path, images, labels):
    write_images(tmp_path / images, "a.jpg", "site/b.jpg")
    write_images(tmp_path / "negatives", "n.jpg")
    for name in ("a", "site/b"):
        write_labelme(tmp_path / labels / f"{name}.json")
    assert sorted(read_masks(tmp_path)) == ["a", "negatives/n", "site/b"]


def test_mask_files_take_precedence_and_reject_categories(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a"])
    write_labelme(tmp_path / "images/a.json")
    np.testing.assert_equal(read_masks(tmp_path)["a"], generate_mask(0))
    with pytest.raises(CODError, match="--mask-foreground"):
        read_masks(tmp_path, "moth")


@pytest.mark.parametrize("format_name", ["COCO RLE", "LabelMe polygons", "YOLO polygons"])
def test_labeled_directory_without_a_split_is_an_error(tmp_path, format_name):
    write_dataset(tmp_path / "train", format_name)
    write_images(tmp_path / "batch2/images", "d.jpg")
    WRITERS[format_name](tmp_path / "batch2", {"d.jpg": generate_mask()})
    assert "batch2/images has images with labels, but belongs to no split" in audit_data_root(tmp_path).errors[0]


def write_invalid_coco(*annotations, file_names=("a.jpg",), **image_keys):
    return lambda root: write_coco(root / "c.json", file_names, annotations, **image_keys)


def write_invalid_labelme(*shapes, **options):
    return lambda root: write_labelme(root / "images/a.json", *shapes, **options)


def write_invalid_yolo(text):
    return lambda root: write_text(root / "labels/a.txt", text)


@pytest.mark.parametrize(
    ("writers", "message"),
    [
        ([write_invalid_coco((3, [SQUARE]), (3, []))], "c.json (a.jpg) has boxes without outlines"),
        ([write_invalid_coco((3, None))], "boxes without outlines"),
        ([write_invalid_coco((3, [[1, 1, 5, 5]]))], "only points or lines"),
        ([write_invalid_coco((3, [SQUARE[:-1]]))], "odd coordinate count"),
        ([write_invalid_coco((3, [[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]]))], "coordinates in 0-1"),
        ([write_invalid_coco((3, [[0, 0, 1e12, 0, 5, 5]]))], "outside its 80x60 image"),
        ([write_invalid_coco((3, [[0, 0, float("nan"), 0, 5, 5]]))], "outside its 80x60 image"),
        ([write_invalid_coco((3, {"size": [80, 60], "counts": [4800]}))], "size is [height, width]"),
        ([write_invalid_coco((3, {"size": [60, 80], "counts": [5, 5]}))], "counts do not cover"),
        ([write_invalid_coco((3, "text"))], "annotations[0].segmentation"),
        ([write_invalid_coco(file_names=["a.jpg", "b.jpg"])], "lists 'b.jpg', which is not in"),
        ([write_invalid_coco(file_names=["a.jpg", "a.jpg"], id=0)], "gives the id 0 to"),
        ([write_invalid_coco(id=5)], "image_id 0, which is not in its images"),
        ([write_invalid_coco(height=80, width=60)], "is 60x80 but"),
        ([write_invalid_coco(height=10**6, width=10**6)], "over the limit"),
        (
            [write_invalid_coco(file_names=["a.jpg", "a.png"]), lambda r: write_images(r / "images", "a.png")],
            "same stem",
        ),
        ([lambda root: write_text(root / "c.json", '{"images": [{"file_name": "a')], "not valid COCO JSON"),
        ([write_invalid_labelme(("moth", "rectangle", [1, 1, 9, 9]))], "a.json has boxes without outlines"),
        ([write_invalid_labelme(("moth", "oriented_rectangle", SQUARE))], "a.json has boxes without outlines"),
        ([write_invalid_labelme(("moth", "line", [1, 1, 9, 9]))], "only points or lines"),
        ([write_invalid_labelme(("moth", "cuboid", SQUARE))], "unknown shape_type 'cuboid'"),
        ([write_invalid_labelme(("moth", "mask", [1, 1, 9, 9]))], "not a valid PNG"),
        ([write_invalid_labelme(size=(600, 100))], "is 100x600 but"),
        ([write_invalid_labelme(), lambda root: write_images(root / "images", "b.jpg")], "either unlabeled or empty"),
        ([write_invalid_labelme(), lambda root: write_labelme(root / "images/b.json")], "b.json has no image"),
        ([write_invalid_labelme(), write_invalid_yolo(YOLO_LINE)], "has both YOLO labels"),
        ([write_invalid_yolo("0 0.5 0.5 0.2 0.2")], "a.txt has boxes without outlines"),
        ([write_invalid_yolo(ORIENTED_BOX_LINE + YOLO_LINE)], "a.txt has boxes without outlines"),
        ([lambda root: [write_text(root / f"images/{stem}.txt", YOLO_LINE) for stem in "ab"]], "b.txt has no image"),
        ([write_invalid_yolo("\n0 10 10 30 10 30 30")], "line 2: the coordinate 10 is not normalized"),
        ([write_invalid_yolo("0 0,1 0,1 0,5 0,1 0,5 0,5")], "'0,1'"),
        ([write_invalid_yolo(YOLO_LINE.strip() + " 0.9")], "followed by 9 numbers"),
        ([write_invalid_yolo(YOLO_LINE), lambda r: write_text(r / "labels/b.txt", "")], "b.txt has no image"),
        ([lambda root: write_text(root / "labels/a.jpg.txt", YOLO_LINE)], "a.jpg.txt has no image"),
        ([write_invalid_yolo(YOLO_LINE), lambda r: write_text(r / "data.yaml", "names: [")], "not a valid YOLO data"),
        (
            [write_invalid_yolo(YOLO_LINE), lambda r: write_text(r / "data.yaml", "names: [a]\nkpt_shape: [2, 2]")],
            "keypoints",
        ),
    ],
)
def test_check_names_the_cause(tmp_path, writers, message):
    write_images(tmp_path / "images", "a.jpg")
    for write in writers:
        write(tmp_path)
    try:
        errors = audit_data_root(tmp_path).errors
    except CODError as error:
        errors = [str(error)]
    assert message in "\n".join(errors)


def score_maps(maps, gt, output, *options):
    assert not main(["score", "--pred", str(maps), "--gt", str(gt), "--json", str(output), *options])
    return json.loads(output.read_text())


@pytest.mark.parametrize(
    ("format_name", "location"),
    [("COCO RLE", "annotations.json"), ("LabelMe masks", "images"), ("YOLO polygons", "labels")],
)
def test_score_and_report_match_those_of_mask_files(tmp_path, format_name, location):
    for name, mask in write_dataset(tmp_path / "reference/test", "Mask files").items():
        save_image(tmp_path / f"maps/{name}.png", generate_soft_map(mask))
    write_dataset(tmp_path / "root/test", format_name)
    expected = score_maps(tmp_path / "maps", tmp_path / "reference", tmp_path / "expected.json")
    for gt in ("root", "root/test", f"root/test/{location}"):
        actual = score_maps(tmp_path / "maps", tmp_path / gt, tmp_path / "actual.json")
        assert (actual["dataset"], actual["per_image"]) == ("test", expected["per_image"])

    examples = [
        next(load_examples([SimpleNamespace(runs=[result])], [("test", "a")], 80)) for result in (expected, actual)
    ]
    assert isinstance(examples[1].inputs[1].image, Image.Image) and examples[0].inputs[1] == examples[1].inputs[1]
    assert examples[1].inputs[0].image is not None


def test_score_selects_categories_and_needs_no_images_for_coco(tmp_path):
    write_coco(tmp_path / "c.json", ["site\\a.jpg"], [(3, [SQUARE]), (9, [FAR_SQUARE])])
    save_image(tmp_path / "maps/site/a.png", build_box_mask(10, 30, 10, 30))
    assert score_maps(tmp_path / "maps", tmp_path / "c.json", tmp_path / "s.json")["MAE"] == pytest.approx(1 / 12)
    result = score_maps(tmp_path / "maps", tmp_path / "c.json", tmp_path / "s.json", "--categories", "moth")
    assert (result["MAE"], result["categories"]) == (0, ["moth"])


@pytest.mark.parametrize("format_name", ["Mask files", "COCO RLE"])
@pytest.mark.parametrize(("image_prefix", "negative_prefix"), [("", ""), ("images/", "negatives/")])
def test_score_includes_negatives(tmp_path, format_name, image_prefix, negative_prefix):
    for name, mask in write_dataset(tmp_path / "test", format_name).items():
        save_image(tmp_path / f"maps/{image_prefix}{name}.png", mask)
    write_images(tmp_path / "test/negatives", "n.jpg")
    save_image(tmp_path / f"maps/{negative_prefix}n.png", generate_mask())
    for gt in (tmp_path, tmp_path / "test"):
        result = score_maps(tmp_path / "maps", gt, tmp_path / "s.json")
        assert (result["count"], result["empty_count"], result["false_alarm"]) == (2, 2, 0.5)


def test_score_does_not_use_a_training_set(tmp_path):
    write_dataset(tmp_path / "train", "COCO RLE")
    with pytest.raises(CODError, match="contains no test set"):
        find_mask_sets(tmp_path)
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    assert [mask_set.name for mask_set in find_mask_sets(tmp_path)] == ["val"]
