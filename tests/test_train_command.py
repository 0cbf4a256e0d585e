"""Short config names, and the flags of `mmseg-cod train` that select the data."""

import shutil
import sys
from pathlib import Path

import pytest
from mmengine.config import Config
from mmseg.registry import DATASETS
from PIL import Image, ImageOps
from synthetic_data import save_image, save_pairs
from tiny import CONFIGS, FSANET

from mmseg_cod.cli import train
from mmseg_cod.cli.config_files import read_config
from mmseg_cod.cli.main import main
from mmseg_cod.io.errors import CODError

NAMES = [f"image{index}" for index in range(10)]


def test_configs_lists_every_leaf_and_prints_one(capsys):
    main(["configs"])
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert sorted(CONFIGS / f"{name}.py" for name in names) == sorted(CONFIGS.glob("[!_]*/*.py"))
    main(["configs", "fsanet/res2net50_352"])
    assert Config.fromstring(capsys.readouterr().out, ".py").to_dict() == Config.fromfile(FSANET).to_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_packaged_base_equals_its_absolute_path(tmp_path, encoding):
    text = "_base_ = [{!r}]\r\n_base_.test_pipeline[1].size = 7\r\nsize = _base_.size\r\n"
    (tmp_path / "absolute.py").write_text(text.format(str(FSANET)))
    (tmp_path / "middle.py").write_text(text.format("mmseg_cod::fsanet/res2net50_352.py"), encoding)
    (tmp_path / "leaf.py").write_text("_base_ = 'middle.py'")
    assert read_config(tmp_path / "leaf.py").to_dict() == Config.fromfile(tmp_path / "absolute.py").to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_base_ = 'mmseg_cod::fsanet/res2net50.py'", "nearest name is fsanet/res2net50_352"),
        ("custom_imports = dict(imports=['absent_module'])", "No module named 'absent_module'"),
    ],
)
def test_unknown_base_or_module_is_named(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "config.py").write_text(text)
    with pytest.raises(CODError, match=message):
        read_config(tmp_path / "config.py")


@pytest.fixture
def list_splits(tmp_path, monkeypatch):
    """Run `train` up to the runner, on data in which the test set repeats image3 and, mirrored, image7."""
    save_pairs(tmp_path / "TrainDataset/Imgs", tmp_path / "TrainDataset/GT", NAMES)
    save_pairs(tmp_path / "TestDataset/mine/Imgs", tmp_path / "TestDataset/mine/GT", "abc", seed=50)
    shutil.copy(tmp_path / "TrainDataset/Imgs/image3.jpg", tmp_path / "TestDataset/mine/Imgs/a.jpg")
    mirrored = ImageOps.mirror(Image.open(tmp_path / "TrainDataset/Imgs/image7.jpg"))
    save_image(tmp_path / "TestDataset/mine/Imgs/b.jpg", mirrored)

    class Runner:
        def __init__(self, cfg):
            Runner.cfg = cfg

        def train(self):
            pass

    def list_stems(dataset_cfg):
        dataset = DATASETS.build(dataset_cfg)
        return {Path(dataset.get_data_info(index)["img_path"]).stem for index in range(len(dataset))}

    def run_train(base, text, *flags):
        (config := tmp_path / "config.py").write_text(f"_base_ = 'mmseg_cod::{base}'\n{text}")
        main(["train", str(config), "--data-root", str(tmp_path), *flags])
        loaders = Runner.cfg.train_dataloader, Runner.cfg.get("val_dataloader")
        return *(loader and list_stems(loader.dataset) for loader in loaders), Runner.cfg

    monkeypatch.setattr(train, "build_runner", Runner)
    return run_train


PREFIX = "data_prefix=dict(img_path='TrainDataset/Imgs', seg_map_path='TrainDataset/GT')"
TRAINING_SETS = {
    "layout": "",
    "data_prefix": f"train_dataloader = dict(dataset=dict({PREFIX}))",
    "wrapper": "train_dataloader = dict(dataset=dict(_delete_=True, type='RepeatDataset', times=2, "
    "dataset=_base_.train_dataloader.dataset))",
    "stock": f"train_dataloader = dict(dataset=dict(_delete_=True, type='ADE20KDataset', data_root='', {PREFIX}))",
}


@pytest.mark.parametrize("kind", TRAINING_SETS)
def test_val_fraction_partitions_the_training_set(list_splits, kind):
    train_names, val_names, cfg = list_splits("fsanet/res2net50_352", TRAINING_SETS[kind], "--val-fraction", "0.3")
    assert len(val_names) == 3 and train_names == set(NAMES) - val_names
    assert cfg.val_dataloader.dataset.pipeline == cfg.test_pipeline and cfg.default_hooks.checkpoint.save_best


@pytest.mark.parametrize(
    ("base", "flags", "val_count"),
    [
        ("fsanet/res2net50_352", [], 0),
        ("fsanet/res2net50_352", ["--val-fraction", "0.25"], 2),
        ("fgsanet/dinov2-s_ladder_512", [], 1),
        ("fgsanet/dinov2-s_ladder_512", ["--val-fraction", "0.5"], 4),
    ],
)
def test_test_duplicates_are_neither_trained_nor_validated_on(list_splits, base, flags, val_count):
    train_names, val_names, _ = list_splits(base, "", "--exclude-test-duplicates", *flags)
    assert len(val_names or ()) == val_count
    assert sorted([*train_names, *(val_names or ())]) == sorted(set(NAMES) - {"image3", "image7"})


@pytest.mark.parametrize("source", ["split='train'", PREFIX])
def test_val_fraction_divides_overlapping_datasets_as_one(list_splits, source):
    part = f"dict(type='CODDataset', data_root='', {source}"
    datasets = f"[{part}, indices=4), {part}), {part}, indices=-3)]"
    text = f"train_dataloader = dict(dataset=dict(_delete_=True, type='ConcatDataset', datasets={datasets}))"
    train_names, val_names, cfg = list_splits("fsanet/res2net50_352", text, "--val-fraction", "0.1")
    assert len(val_names) == 1 and train_names == set(NAMES) - val_names
    sample = (dataset := DATASETS.build(cfg.val_dataloader.dataset))[0]["data_samples"]
    assert len(dataset) == 1 and sample.dataset_name == "val" and "gt_sem_seg" in sample


def test_val_fraction_distinguishes_equal_file_names_in_subdirectories(list_splits, tmp_path):
    for index in range(5):
        save_pairs(tmp_path / f"clips/Imgs/{index}", tmp_path / f"clips/GT/{index}", ["frame"], seed=100 + index)
    text = TRAINING_SETS["data_prefix"].replace("TrainDataset", "clips")
    cfg = list_splits("fsanet/res2net50_352", text, "--val-fraction", "0.2")[2]
    assert [len(loader.dataset.indices) for loader in (cfg.train_dataloader, cfg.val_dataloader)] == [4, 1]


def test_excluding_duplicates_requires_a_test_set(list_splits, tmp_path):
    shutil.rmtree(tmp_path / "TestDataset")
    with pytest.raises(SystemExit, match="contains no test set"):
        list_splits("fsanet/res2net50_352", "", "--exclude-test-duplicates")
