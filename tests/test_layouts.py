import os
import unicodedata

import numpy as np
import pytest
from synthetic_data import generate_image, generate_mask, save_image, save_pairs, truncate_file

from mmseg_cod.datasets.layouts import find_sets, join_sets
from mmseg_cod.datasets.verify import verify_pairs
from mmseg_cod.io.directories import list_files, list_images
from mmseg_cod.io.errors import CODError

CAM, NON_CAM = "COD10K-CAM-1-Aquatic-1-BatFish-", "COD10K-NonCAM-1-Amphibian-"

# "image directory, mask directory, names"; then the training names and the test sets that are expected
LAYOUTS = {
    "usual": (
        [
            "TrainDataset/Imgs TrainDataset/GT a b",
            "TestDataset/mine/Imgs TestDataset/mine/GT e",
            "TestDataset/nc4k/Imgs TestDataset/nc4k/GT d",
            "TestDataset/CAMO/Imgs TestDataset/CAMO/GT c",
        ],
        ["a", "b"],
        {"CAMO": ["c"], "NC4K": ["d"], "mine": ["e"]},
    ),
    "CAMO": (
        ["Images/Train GT camourflage_1", "Images/Test GT camourflage_2"],
        ["camourflage_1"],
        {"CAMO": ["camourflage_2"]},
    ),
    "COD10K": (
        [f"Train/Image Train/GT_Object {CAM}1 {NON_CAM}2", f"Test/Image Test/GT_Object {CAM}3 {NON_CAM}4"],
        [f"{CAM}1"],
        {"COD10K": [f"{CAM}3"]},
    ),
    "both downloads": (
        [
            "CAMO-V.1.0-CVIU2019/Images/Train CAMO-V.1.0-CVIU2019/GT a",
            "CAMO-V.1.0-CVIU2019/Images/Test CAMO-V.1.0-CVIU2019/GT b",
            "COD10K-v3/Train/Image COD10K-v3/Train/GT_Object a",
            "COD10K-v3/Test/Image COD10K-v3/Test/GT_Object c",
            "NC4K/Imgs NC4K/GT d",
        ],
        ["CAMO/a", "COD10K/a"],
        {"CAMO": ["b"], "COD10K": ["c"], "NC4K": ["d"]},
    ),
    "flat": (["images masks a x/a v1.2"], ["a", "v1.2", "x/a"], {}),
    "splits inside images": (["images/train masks/train a", "images/val masks/val b"], ["a"], {}),
    "images inside splits": (["train/images train/masks a", "test/images test/masks b"], ["a"], {"test": ["b"]}),
    "splits inside a training directory": (
        ["my_train/train/images my_train/train/masks a", "my_train/val/images my_train/val/masks b"],
        ["a"],
        {},
    ),
    "second training set": (
        ["TrainDataset/Imgs TrainDataset/GT a", "my_train/images my_train/masks b"],
        ["TrainDataset/a", "my_train/b"],
        {},
    ),
    "originals beside TrainDataset": (
        [
            f"TrainDataset/Imgs TrainDataset/GT {CAM}1 a",
            f"Train/Image Train/GT_Object {CAM}1 {NON_CAM}2",
            "CAMO/Images/Train CAMO/GT a b",
        ],
        [f"{CAM}1", "a"],
        {},
    ),
    "salient": (
        [
            "DUTS-TR/DUTS-TR-Image DUTS-TR/DUTS-TR-Mask a",
            "DUTS-TE/DUTS-TE-Image DUTS-TE/DUTS-TE-Mask b",
            "ECSSD/images ECSSD/ground_truth_mask c",
            "HKU-IS/imgs HKU-IS/gt d",
            "DUT-OMRON/DUT-OMRON-image DUT-OMRON/pixelwiseGT-new-PNG e",
        ],
        ["a"],
        {"DUTS-TE": ["b"], "ECSSD": ["c"], "HKU-IS": ["d"], "DUT-OMRON": ["e"]},
    ),
    "polyps": (
        ["TrainDataset/image TrainDataset/mask a", "TestDataset/CVC-300/images TestDataset/CVC-300/masks b"],
        ["a"],
        {"CVC-300": ["b"]},
    ),
}


def find_train_pairs(root):
    return join_sets(find_sets(root, "train"))


def write_layout(root, lines):
    for seed, line in enumerate(lines):
        image_directory, mask_directory, *names = line.split()
        save_pairs(root / image_directory, root / mask_directory, names, seed, size=(12, 16))
        for other in ("GT_Edge", "GT_Instance", "Edge"):
            (root / mask_directory).with_name(other).mkdir(exist_ok=True)
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_recognized(tmp_path, layout):
    lines, train, tests = LAYOUTS[layout]
    write_layout(tmp_path, lines)
    assert [pair.name for pair in find_train_pairs(tmp_path)] == train
    test_sets = find_sets(tmp_path, "test")
    assert [(name, [pair.name for pair in pairs]) for name, pairs in test_sets.items()] == list(tests.items())
    for pairs in (find_train_pairs(tmp_path), *test_sets.values()):
        assert all(pair.image.stem == pair.mask.stem and pair.mask.suffix == ".png" for pair in pairs)


def test_test_set_is_not_a_training_set(tmp_path):
    write_layout(tmp_path, ["TestDataset/mine/Imgs TestDataset/mine/GT a"])
    with pytest.raises(CODError, match="no training set"):
        find_train_pairs(tmp_path)


def test_duplicate_set_is_rejected(tmp_path):
    write_layout(tmp_path, ["TestDataset/CAMO/Imgs TestDataset/CAMO/GT a", "camo/Imgs camo/GT a"])
    with pytest.raises(CODError, match="both contain the test set CAMO"):
        find_sets(tmp_path, "test")


def test_test_set_without_masks_is_an_error(tmp_path):
    write_layout(tmp_path, ["TrainDataset/Imgs TrainDataset/GT a"])
    save_image(tmp_path / "TestDataset/NC4K/Imgs/b.jpg", generate_image())
    assert len(find_train_pairs(tmp_path)) == 1
    with pytest.raises(CODError, match="NC4K has no mask directory"):
        find_sets(tmp_path, "test")


def test_list_images_skips_ignored_entries_and_follows_links_once(tmp_path):
    expected = ["A.JPG", "b.jpeg", "sub/c.WebP", "迷彩.tiff"]
    for name in [*expected, "._A.JPG", ".DS_Store", "Thumbs.db", "__MACOSX/b.jpeg", ".ipynb_checkpoints/d.png"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    (tmp_path / "in/sub/loop").symlink_to(tmp_path / "in")
    save_image(tmp_path / "elsewhere/e.png", generate_mask())
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    assert list_images(tmp_path / "in") == sorted(tmp_path / "in" / name for name in [*expected, "linked/e.png"])


@pytest.mark.parametrize("name", ["#recycle", "@Recycle", "#snapshot", "@Recently-Snapshot", "lost+found", "@eaDir"])
def test_pairs_in_system_directories_are_not_training_data(tmp_path, name):
    write_layout(tmp_path, [f"images masks a {name}/deleted"])
    assert [pair.name for pair in find_train_pairs(tmp_path)] == ["a"]


@pytest.mark.parametrize("target", ["missing", "link"], ids=["dangling", "loop"])
def test_list_files_reports_broken_links(tmp_path, target):
    expected = [tmp_path / name for name in ("README", "a.MTS", "z.jpg")]
    for path in expected:
        path.touch()
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(CODError, match=f"link is a broken link to {target}"):
        list_files(tmp_path)
    errors = []
    assert list_files(tmp_path, errors.append) == expected
    assert [error.path for error in errors] == [tmp_path / "link"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root ignores permissions")
def test_list_files_reports_unreadable_directories(tmp_path):
    for name in ("private", "lost+found"):
        (tmp_path / name).mkdir(mode=0)
    errors = []
    assert list_files(tmp_path, errors.append) == []
    assert len(errors) == 1 and "private: Permission denied" in str(errors[0])


def test_names_match_across_unicode_normalization_forms(tmp_path):
    save_image(tmp_path / "images" / unicodedata.normalize("NFD", "é.jpg"), generate_image())
    save_image(tmp_path / "masks" / unicodedata.normalize("NFC", "é.png"), generate_mask())
    assert len(find_train_pairs(tmp_path)) == 1


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("images/b.jpg", r"b\.jpg has no mask"),
        ("masks/b.png", r"b\.png has no image"),
        ("images/a.png", r"a\.jpg and .*a\.png have the same stem"),
        ("GT/a.png", "both look like the mask directory"),
    ],
)
def test_unpaired_and_duplicate_files_are_rejected(tmp_path, extra, message):
    save_image(write_layout(tmp_path, ["images masks a"]) / extra, generate_mask())
    with pytest.raises(CODError, match=message):
        find_train_pairs(tmp_path)


def test_verify_counts_masks_of_another_size(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", "abc")
    save_image(tmp_path / "masks/a.png", generate_mask(size=(61, 77)))
    save_image(tmp_path / "masks/b.png", generate_mask(size=(120, 160)))
    assert verify_pairs(find_train_pairs(tmp_path)) == 2


def test_verify_lists_the_first_five_errors(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", "abcdefgh")
    pairs = find_train_pairs(tmp_path)
    truncate_file(pairs[0].image)
    save_image(pairs[1].mask, generate_mask().T)
    save_image(pairs[2].mask, generate_mask() + np.uint8(1))
    for pair in pairs[3:7]:
        pair.mask.unlink()
    with pytest.raises(CODError) as error:
        verify_pairs(pairs)
    expected = ["a.jpg is truncated", "b.png is 60x80", "c.png has the values", "d.png: No", "e.png: No", "2 more"]
    assert all(part in line for part, line in zip(expected, str(error.value).splitlines(), strict=True))


def test_verify_rejects_mask_foreground_that_empties_every_mask(tmp_path):
    pairs = find_train_pairs(write_layout(tmp_path, ["images masks a b"]))
    assert verify_pairs(pairs, 255) == 0
    with pytest.raises(CODError, match=r"every mask .* is empty"):
        verify_pairs(pairs, 1)
