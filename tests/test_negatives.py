"""Images in negatives/, which need no masks."""

import pytest
from synthetic_data import build_exif, generate_image, save_image, save_pairs

from mmseg_cod.datasets.audit import audit_data_root
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.layouts import find_sets
from mmseg_cod.io.errors import CODError

PIPELINE = [{"type": f"mmseg.{name}"} for name in ("LoadPhoto", "LoadMask", "PackCODInputs")]


def test_negative_has_an_empty_mask_at_its_oriented_size(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a"])
    save_image(tmp_path / "Negatives/a.jpg", generate_image(5), exif=build_exif(6))
    dataset = CODDataset(tmp_path, "train", PIPELINE, mask_foreground=255)
    positive, negative = (dataset[index]["data_samples"] for index in range(len(dataset)))
    assert (positive.sample_name, negative.sample_name) == ("a", "negatives/a")
    assert positive.gt_sem_seg.data.any() and not negative.gt_sem_seg.data.any()
    assert negative.gt_sem_seg.shape == dataset[1]["inputs"].shape[1:] == (80, 60)
    assert len(CODDataset(tmp_path, "train", exclude="negatives/a")) == 1
    audit = audit_data_root(tmp_path)
    assert (list(audit.counts.values()), audit.errors, audit.notes) == ([2], [], [])


def test_check_reports_a_negative_that_is_a_copy_of_a_labelled_image(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a", "b"])
    (image_path,) = (tmp_path / "images").glob("b.*")
    (tmp_path / "negatives").mkdir()
    (tmp_path / "negatives" / image_path.name).write_bytes(image_path.read_bytes())
    (error,) = audit_data_root(tmp_path).errors
    assert f"{tmp_path / 'negatives' / image_path.name} has no object, but its copy {image_path}" in error


def test_subdirectories_of_shared_negatives_name_their_splits(tmp_path):
    for role in ("train", "val"):
        save_pairs(tmp_path / "images" / role, tmp_path / "masks" / role, [role])
    for name in ("a", "train/b", "val/c"):
        save_image(tmp_path / f"negatives/{name}.jpg", generate_image())
    assert [pair.image.stem for pair in find_sets(tmp_path, "train")["train"]] == ["train", "a", "b"]
    assert [pair.image.stem for pair in find_sets(tmp_path, "val")["val"]] == ["val", "c"]


def test_negatives_that_name_another_split_are_not_trained_on(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a"])
    save_image(tmp_path / "negatives/test/b.jpg", generate_image())
    with pytest.raises(CODError, match="negatives has images that belong to no split"):
        CODDataset(tmp_path, "train")


def test_negatives_with_a_mask_directory_are_a_set(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a"])
    for directory in (tmp_path / "negatives", tmp_path / "TestDataset/negatives"):
        save_pairs(directory / "Imgs", directory / "GT", ["b"])
    assert [pair.name for pair in find_sets(tmp_path, "train")[tmp_path.name]] == ["a"]
    assert [pair.name for pair in find_sets(tmp_path, "test")["negatives"]] == ["b"]


def test_negatives_outside_every_set_stop_training(tmp_path):
    save_pairs(tmp_path / "train/images", tmp_path / "train/masks", ["a"])
    save_image(tmp_path / "negatives/b.jpg", generate_image())
    with pytest.raises(CODError, match="negatives has images that belong to no split"):
        CODDataset(tmp_path, "train")
