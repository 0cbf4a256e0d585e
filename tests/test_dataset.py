"""Which pairs ``CODDataset`` selects for each split, and which data it rejects."""

import json
import shutil

import numpy as np
import pytest
from commands import run_cli, run_tool
from mmseg.registry import DATASETS
from PIL import Image
from synthetic_data import generate_mask, save_image, save_pairs
from tiny import CONFIGS

from mmseg_cod.cli.launch import build_runner_parser, load_runner_config
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.exclusions import TEST_REPEATS
from mmseg_cod.io.errors import CODError

FINETUNE = CONFIGS / "fgsanet/dinov2-s_finetune_512.py"
NAMES = ["0001", "0002", "2024_07", "moth", "sub/frog"]


def write_set(directory, names, seed=0):
    save_pairs(directory / "images", directory / "masks", names, seed)
    return directory


def get_names(dataset):
    return [dataset.get_data_info(index)["sample_name"] for index in range(len(dataset))]


def build_dataset(config, split, root, *options):
    """Build one dataset of ``config`` from the command line that the tools parse."""
    arguments = [str(config), "--data-root", str(root), *(["--cfg-options", *options] if options else [])]
    cfg = load_runner_config(build_runner_parser(None).parse_args(arguments))
    return DATASETS.build(cfg[f"{split}_dataloader"].dataset)


def build_with_exclude(root, value):
    config = CONFIGS / "fsanet/res2net50_352.py"
    return build_dataset(config, "train", root, f"train_dataloader.dataset.exclude={value}")


@pytest.mark.parametrize(
    ("value", "excluded"),
    [
        ("[0001,0002]", {"0001", "0002"}),
        ("0001", {"0001"}),
        ("[2024_07]", {"2024_07"}),
        ("[0001.jpg,moth.png]", {"0001", "moth"}),
        ("moth", {"moth"}),
        ("[frog]", {"sub/frog"}),
        ("[sub/frog.jpg]", {"sub/frog"}),
        ("images/moth.jpg", {"moth"}),
        ("[camourflage_00037]", set()),
    ],
)
def test_exclude_accepts_each_spelling(tmp_path, monkeypatch, value, excluded):
    monkeypatch.chdir(write_set(tmp_path, NAMES))
    assert set(get_names(build_with_exclude(tmp_path, value))) == set(NAMES) - excluded


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[0002,motth]", "'motth', which matches no training image .* nearest name is 'moth'"),
        ("[002]", "'002', which matches no training image .* nearest name is '0002'"),
        ("[0003]", "'0003', which matches no training image"),
        ("[camourflage_00038]", "matches no training image"),
        ("[1]", "matches 0001 and 1"),
    ],
)
def test_exclude_rejects_unmatched_and_ambiguous_entries(tmp_path, value, message):
    with pytest.raises(CODError, match=message):
        build_with_exclude(write_set(tmp_path, [*NAMES, "1", "0082"]), value)


def test_exclude_test_repeats_removes_the_known_repeats_that_are_present(tmp_path):
    write_set(tmp_path, ["COD10K-CAM-3-Flying-65-Owl-4512", "camourflage_00037", "camourflage_00038", "moth"])
    dataset = CODDataset(tmp_path, "train", exclude="moth", exclude_test_repeats=True)
    assert get_names(dataset) == ["camourflage_00038"]


def test_known_repeats_equal_the_reference_list(shared):
    assert sorted(TEST_REPEATS) == (shared / "data/cod-more/repeats.txt").read_text().split()


def test_exclude_on_a_test_set_is_rejected(tmp_path):
    write_set(tmp_path / "test", "ab")
    with pytest.raises(CODError, match="training images only"):
        CODDataset(tmp_path, "test", exclude=["a"])


@pytest.mark.parametrize("directory", ["val", "ValidationDataset", "my_val"])
def test_fine_tuning_uses_the_validation_and_test_directories(tmp_path, directory):
    expected = {"train": list("abcdef"), "val": ["v"], "test": ["t"]}
    for name, names in zip(("train", directory, "test"), expected.values(), strict=True):
        write_set(tmp_path / name, names)
    datasets = {split: build_dataset(FINETUNE, split, tmp_path) for split in expected}
    assert {split: get_names(dataset) for split, dataset in datasets.items()} == expected
    assert datasets["val"].get_data_info(0)["dataset_name"] == "val"  # save_best is val/S


def test_fine_tuning_without_a_test_set_scores_the_held_out_images(tmp_path):
    write_set(tmp_path, NAMES)
    train, val, test = (get_names(build_dataset(FINETUNE, split, tmp_path)) for split in ("train", "val", "test"))
    assert len(val) == 1 and test == val and sorted(train + val) == NAMES


def test_validation_directory_is_not_a_test_set(tmp_path):
    write_set(tmp_path / "train", "ab")
    with pytest.raises(CODError, match="has no validation set"):
        CODDataset(tmp_path, "val")
    write_set(tmp_path / "val", "v")
    assert get_names(CODDataset(tmp_path, "val")) == ["v"]
    with pytest.raises(CODError, match="contains no test set"):
        CODDataset(tmp_path, "test")


@pytest.mark.parametrize(("split", "directory"), [("train", "my_train"), ("val", "val"), ("test", "test")])
def test_inverted_set_is_rejected(tmp_path, split, directory):
    write_set(tmp_path / "TrainDataset", "abcdefgh")
    write_set(tmp_path / directory, "vwxyz", seed=10)
    for name in "vwxyz":  # most scenes are empty, so their inverted masks are uniform
        save_image(
            tmp_path / directory / f"masks/{name}.png", ~generate_mask() if name in "vw" else np.ones((60, 80), bool)
        )
    with pytest.raises(CODError, match=rf"2 of 2 sampled masks, such as .*{directory}/masks/v\.png, look inverted"):
        CODDataset(tmp_path, split, verify=False)


def test_border_filling_object_is_accepted_even_as_the_only_held_out_image(tmp_path):
    (name,) = get_names(CODDataset(write_set(tmp_path, NAMES), "val", val_fraction=0.1))
    save_image(tmp_path / f"masks/{name}.png", ~generate_mask())
    assert get_names(CODDataset(tmp_path, "val", val_fraction=0.1)) == [name]


@pytest.mark.parametrize(("name", "counts"), [("cod", [900, 248]), ("cod-more", [443, 197]), ("polyps", [120, 60])])
def test_real_sets_are_accepted(shared, name, counts):
    assert [len(CODDataset(shared / "data" / name, split, verify=False)) for split in ("train", "test")] == counts


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("batch2/images", "batch2/masks"),
        ("train/more/images", "train/more/masks"),
        ("archive/2024/Imgs", "archive/2024/GT"),
        ("CAMO/Images/extra", "CAMO/GT"),
    ],
)
def test_pairs_without_a_split_stop_training(tmp_path, images, masks):
    write_set(tmp_path / "train", "a")
    save_pairs(tmp_path / "CAMO/Images/Test", tmp_path / "CAMO/GT", "t")
    save_pairs(tmp_path / images, tmp_path / masks, "a", seed=1)
    with pytest.raises(CODError, match=f"{images} has images with masks, but belongs to no split"):
        CODDataset(tmp_path, "train")


def test_copies_and_links_of_the_training_set_are_not_added(tmp_path):
    shutil.copytree(write_set(tmp_path / "TrainDataset", "ab"), tmp_path / "backup")
    (tmp_path / "train").symlink_to("TrainDataset")
    assert get_names(CODDataset(tmp_path, "train")) == ["a", "b"]


def test_dangling_link_beside_the_training_set_stops_training(tmp_path):
    write_set(tmp_path / "TrainDataset", "a")
    (tmp_path / "my_train").symlink_to("unmounted")
    with pytest.raises(CODError, match="my_train is a broken link to unmounted"):
        CODDataset(tmp_path, "train")


def test_one_run_scores_camo_cod10k_and_the_size_mismatched_pairs(shared, project, tmp_path):
    sets = tmp_path / "data/TestDataset"
    for source, name in (("cod", "CAMO"), ("cod-more", "COD10K"), ("odd-pairs", "CHAMELEON")):
        for part in ("Imgs", "GT"):
            (sets / name / part).mkdir(parents=True)
            for path in sorted((shared / "data" / source / "TestDataset" / name / part).iterdir())[:2]:
                shutil.copy(path, sets / name / part)
    (sets / "CAMO/Imgs/labels.txt").touch()
    log = run_tool(
        "test", project.config, project.checkpoint, "--data-root", sets.parent, "--out", tmp_path / "out"
    ).assert_success()
    assert "2 masks differ in size" in log and "not part of any pair: .txt (1)" in log
    results = json.loads((tmp_path / "out/scores.json").read_text())["results"]
    assert [(row["dataset"], row["count"]) for row in results] == [("CAMO", 2), ("CHAMELEON", 2), ("COD10K", 2)]

    prediction = np.asarray(Image.open(tmp_path / "out/CHAMELEON/animal-74.png"), float)
    mask = np.asarray(Image.open(sets / "CHAMELEON/GT/animal-74.png").convert("L")) > 128
    assert prediction.shape == mask.shape == (678, 933)
    expected_mae = np.abs((prediction - prediction.min()) / np.ptp(prediction) - mask).mean()
    assert results[1]["per_image"]["animal-74"]["MAE"] == pytest.approx(expected_mae)

    run_cli(
        "score", "--pred", tmp_path / "out", "--gt", sets.parent, "--json", tmp_path / "rescored.json"
    ).assert_success()
    rescored = json.loads((tmp_path / "rescored.json").read_text())["results"]
    assert [row["per_image"] for row in rescored] == [row["per_image"] for row in results]
    assert "animal-74.png is 933x678 but its image is 933x700" in run_cli("check", sets.parent).assert_success()


def test_joined_training_sets_use_each_image_once(tmp_path):
    shutil.copytree(write_set(tmp_path / "TrainDataset", "ab"), tmp_path / "TrainValDataset")
    write_set(tmp_path / "TrainValDataset", "c", seed=2)
    write_set(tmp_path / "camo_train", "d", seed=3)
    names = get_names(CODDataset(tmp_path, "train"))
    assert sorted(name.rpartition("/")[2] for name in names) == ["a", "b", "c", "d"]


def test_only_a_broken_link_that_could_be_a_test_set_stops_testing(tmp_path):
    write_set(tmp_path / "TestDataset/mine", "a")
    for name in ("latest", "TrainDataset"):
        (tmp_path / name).symlink_to("unmounted")
    assert get_names(CODDataset(tmp_path, "test")) == ["a"]
    run_cli("score", "--pred", tmp_path / "TestDataset/mine/masks", "--gt", tmp_path).assert_success()
    (tmp_path / "NC4K").symlink_to("unmounted")
    with pytest.raises(CODError, match="NC4K is a broken link"):
        CODDataset(tmp_path, "test")


def test_validation_directory_validates_any_config_and_is_fixed_for_resuming(project, tmp_path):
    shutil.copytree(project.data / "TrainDataset", tmp_path / "data/TrainDataset")
    write_set(tmp_path / "data/val", "ab")
    (tmp_path / "run/.staged.partial").mkdir(parents=True)  # as a killed `export` leaves it

    def run_training(*options):
        flags = ["--data-root", "data", "--work-dir", "run", "--resume", "--cfg-options", "train_cfg.max_epochs=1"]
        flags.append("train_dataloader.dataset.exclude=[0001]")
        return run_tool(
            "train", project.config, *flags, "default_hooks.checkpoint.save_best=val/S", *options, cwd=tmp_path
        )

    log = run_training().assert_success()
    assert "val/count: 2" in log and "Excluded 1 of 12 training images." in log
    assert "other images or masks" in run_training("train_dataloader.dataset.mask_foreground=0").get_error()
    write_set(tmp_path / "data/val", "c")
    assert "other validation data" in run_training().get_error()


def test_test_run_rejects_training_images_as_held_out(project, tmp_path):
    options = ["train_cfg.max_epochs=1", "train_dataloader.dataset.val_fraction=0.25"]
    run_tool("train", project.config, "--work-dir", tmp_path, "--cfg-options", *options).assert_success()

    def score_held_out(fraction):
        options = ["test_dataloader.dataset.split=val", f"test_dataloader.dataset.val_fraction={fraction}"]
        return run_tool("test", project.config, tmp_path / "epoch_1.pth", "--cfg-options", *options)

    assert "val/count: 3" in score_held_out(0.25).assert_success()
    assert "would score as validation data" in score_held_out(0.5).get_error()


def test_test_set_as_data_root_is_not_a_training_set(tmp_path):
    root = write_set(tmp_path / "TestDataset/CAMO", "ab")
    assert get_names(CODDataset(root, "test")) == ["a", "b"]
    with pytest.raises(CODError, match="contains no training set"):
        CODDataset(root, "train")
