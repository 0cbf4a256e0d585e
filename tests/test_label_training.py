"""Training and testing on label files."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from commands import run_tool
from label_formats import WRITERS
from test_labels import FAR_SQUARE, SQUARE, build_box_mask, write_coco, write_dataset, write_images
from test_negatives import PIPELINE

from mmseg_cod.datasets import file_index, readers
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.readers import read_mask
from mmseg_cod.engine.data_fingerprint import compute_data_fingerprint
from mmseg_cod.engine.run_checks import check_test_categories
from mmseg_cod.io.errors import CODError


def load_masks(dataset):
    samples = [dataset[index]["data_samples"] for index in range(len(dataset))]
    return {sample.sample_name: sample.gt_sem_seg.data[0].numpy() for sample in samples}


@pytest.mark.parametrize(
    ("format_name", "location"),
    [("COCO polygons", "annotations.json"), ("LabelMe masks", "images"), ("YOLO polygons", "labels")],
)
def test_dataset_reads_labels_by_layout_and_by_data_prefix(tmp_path, format_name, location):
    expected = write_dataset(tmp_path, format_name)
    np.testing.assert_equal(load_masks(CODDataset(tmp_path, "train", PIPELINE)), expected)
    (tmp_path / "names.lst").write_text("b.1\n")
    prefix = {"img_path": "images", "seg_map_path": location}
    dataset = CODDataset(tmp_path, pipeline=PIPELINE, data_prefix=prefix, ann_file="names.lst")
    np.testing.assert_equal(load_masks(dataset), {"b.1": expected["b.1"]})


def test_samples_do_not_read_the_coco_file_again(tmp_path):
    write_images(tmp_path / "images", "a.jpg")
    write_coco(tmp_path / "c.json", ["a.jpg"], [(3, [SQUARE]), (9, [FAR_SQUARE])])
    dataset = CODDataset(tmp_path, "train", PIPELINE, categories=["moth"])
    (tmp_path / "c.json").unlink()
    np.testing.assert_equal(load_masks(dataset), {"a": build_box_mask(10, 30, 10, 30)})


def test_testing_requires_categories_if_training_deselected_some(tmp_path):
    write_images(tmp_path / "test", "a.jpg")
    write_coco(tmp_path / "test/c.json", ["a.jpg"], [(3, [SQUARE]), (9, [FAR_SQUARE])])
    cfg = {"train_dataloader": {"dataset": {"type": "RepeatDataset", "dataset": {"categories": ["moth"]}}}}
    with pytest.raises(CODError, match="trained with --categories moth, but this run would also score 'leaf'"):
        check_test_categories("model.pth", cfg, CODDataset(tmp_path, "test"))
    check_test_categories("model.pth", cfg, CODDataset(tmp_path, "test", categories=["moth", "leaf"]))
    check_test_categories("model.pth", {}, CODDataset(tmp_path, "test"))


def test_fingerprint_depends_on_shapes_and_categories_but_not_on_paths(tmp_path):
    def compute_fingerprint(directory, annotations, **options):
        write_images(tmp_path / directory / "images", "a.jpg")
        write_coco(tmp_path / directory / "c.json", ["a.jpg"], annotations)
        return compute_data_fingerprint(CODDataset(tmp_path / directory, "train", **options))

    annotations = [(3, [SQUARE]), (9, [FAR_SQUARE])]
    fingerprint = compute_fingerprint("first", annotations)
    assert compute_fingerprint("second", annotations) == fingerprint
    assert compute_fingerprint("first", annotations, categories="moth") != fingerprint
    assert compute_fingerprint("first", [(3, [[11, *SQUARE[1:]]]), annotations[1]]) != fingerprint


def test_training_and_testing_on_coco_equal_those_on_mask_files(project, tmp_path):
    for source, name in (("TrainDataset", "train"), ("TestDataset/DEMO", "test")):
        images = shutil.copytree(project.data / source / "Imgs", tmp_path / "data" / name / "images")
        masks = {path.name: read_mask(project.data / source / f"GT/{path.stem}.png") for path in images.iterdir()}
        WRITERS["COCO RLE"](images.parent, masks)
        content = json.loads((path := images.parent / "annotations.json").read_text())
        content["annotations"].append({"image_id": 1, "category_id": 2, "bbox": [0, 0, 5, 5]})  # unless deselected
        path.write_text(json.dumps(content))
    flags = ["--data-root", tmp_path / "data", "--categories", "object", "--work-dir", tmp_path / "run"]
    run_tool("train", project.config, *flags).assert_success()
    outputs = ["--out", tmp_path / "actual", "--show-dir", tmp_path / "overlays"]
    run_tool("test", project.config, tmp_path / "run/epoch_2.pth", *flags, *outputs).assert_success()
    run_tool("test", project.config, project.checkpoint, "--out", tmp_path / "expected").assert_success()
    actual, expected = (
        json.loads((tmp_path / name / "scores.json").read_text())["results"][0] for name in ("actual", "expected")
    )
    assert actual["per_image"] == expected["per_image"]
    assert (actual["folders"]["gt"], actual["categories"]) == (str(path), ["object"])


def test_files_are_not_opened_or_listed_repeatedly(tmp_path, monkeypatch):
    write_dataset(tmp_path, "Mask files")
    monkeypatch.setattr(file_index, "list_files", list_files := Mock(wraps=file_index.list_files))
    dataset = CODDataset(tmp_path, "train", PIPELINE)
    assert sorted(call.args[0].name for call in list_files.call_args_list) == ["images", "masks"]
    monkeypatch.setattr(readers, "open_frames", open_frames := Mock(wraps=readers.open_frames))
    assert dataset[0]
    assert [Path(call.args[0]).name for call in open_frames.call_args_list] == ["a.png", "a.jpg", "a.png"]
