"""``CODDataset``, ``CODMetric``, `check` and `score` with MMSegmentation's layouts, arguments and transforms."""

import json

import numpy as np
import pytest
import torch
from commands import run_cli
from mmengine.evaluator import Evaluator
from mmengine.registry import init_default_scope
from mmengine.structures import PixelData
from mmseg.registry import DATASETS
from PIL import Image
from stock_components import (
    ANNOTATE,
    LOAD,
    PACK,
    RESIZE,
    TTA_PIPELINE,
    build_data_prefix,
    build_runner,
    build_stock_config,
    build_stock_model_config,
    write_mmseg_layout,
)
from synthetic_data import build_exif, generate_image, generate_mask, save_image, save_pairs

from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.io.errors import CODError

init_default_scope("mmseg")


def get_names(dataset):
    return [dataset.get_data_info(index)["sample_name"] for index in range(len(dataset))]


def evaluate_masks(dataset, masks, metrics):
    """Score ``masks`` as the predictions for ``dataset``."""
    evaluator = Evaluator(metrics)
    evaluator.dataset_meta = dataset.metainfo
    for index, mask in enumerate(masks):
        sample = dataset[index]["data_samples"]
        sample.seg_logits = sample.pred_sem_seg = PixelData(data=torch.from_numpy(mask)[None].float())
        evaluator.process([sample])
    return evaluator.evaluate(len(dataset))


@pytest.mark.parametrize(
    "names", [("img_dir", "ann_dir", "train", "val"), ("images", "annotations", "training", "validation")]
)
def test_dataset_check_and_score_read_mmseg_layouts(tmp_path, names):
    image_directory, mask_directory, train, val = names
    root = write_mmseg_layout(tmp_path / "data", image_directory, mask_directory, (train, val))
    save_image(root / image_directory / "test/unlabeled.jpg", generate_image(9))
    assert get_names(CODDataset(root, "train")) == [f"{train}_a", f"{train}_b"]
    assert get_names(CODDataset(root, "val")) == [f"{val}_a", f"{val}_b"]
    assert run_cli("check", root).assert_success().count("2 pairs") == 2
    run_cli(
        "score", "--pred", root / mask_directory / val, "--gt", root, "--json", tmp_path / "s.json"
    ).assert_success()
    scores = json.loads((tmp_path / "s.json").read_text())
    assert (scores["count"], scores["MAE"]) == (2, 0)


def test_annotations_directory_does_not_compete_with_masks(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a"])
    save_image(tmp_path / "annotations/preview.png", generate_image())
    assert get_names(CODDataset(tmp_path, "train")) == ["a"]


def test_jpegs_beside_duts_masks_are_skipped(tmp_path):
    masks = tmp_path / "DUTS-TE/DUTS-TE-Mask"
    save_pairs(tmp_path / "DUTS-TE/DUTS-TE-Image", masks, ["a", "b"])
    save_image(masks / "a.jpg", generate_image())
    assert CODDataset(tmp_path, "test").get_data_info(0)["seg_map_path"] == str(masks / "a.png")
    assert ".jpg (1)" in run_cli("check", tmp_path).assert_success()
    for seed, name in enumerate("ab"):
        save_image(tmp_path / f"maps/{name}.png", generate_mask(seed))
    run_cli("score", "--pred", tmp_path / "maps", "--gt", masks).assert_success()


def test_suffixes_and_ann_file_select_what_the_stock_dataset_selects(tmp_path):
    for seed, name in enumerate(["a", "b", "sub/c"]):
        save_image(tmp_path / f"images/{name}_rgb.jpg", generate_image(seed))
        save_image(tmp_path / f"masks/{name}_mask.png", generate_mask(seed))
        save_image(tmp_path / f"masks/{name}_edge.png", generate_mask(9))
    (tmp_path / "split.txt").write_text("sub/c\na\n")
    suffixes = dict(img_suffix="_rgb.jpg", seg_map_suffix="_mask.png")
    arguments = dict(data_root=str(tmp_path), data_prefix=dict(img_path="images", seg_map_path="masks"), **suffixes)
    for ann_file in ("", "split.txt"):
        actual, expected = (
            [(info["img_path"], info["seg_map_path"]) for info in map(dataset.get_data_info, range(len(dataset)))]
            for dataset in (
                DATASETS.build(dict(type=name, ann_file=ann_file, metainfo=CODDataset.METAINFO, **arguments))
                for name in ("CODDataset", "BaseSegDataset")
            )
        )
        assert actual == expected
    assert get_names(CODDataset(tmp_path, "train", **suffixes)) == ["a", "b", "sub/c"]
    options = ["--img-suffix", "_rgb.jpg", "--seg-map-suffix", "_mask.png"]
    assert "3 pairs" in run_cli("check", tmp_path, *options).assert_success()
    (tmp_path / "split.txt").write_text("a\nabsent\n")
    with pytest.raises(CODError, match="ann_file lists absent"):
        CODDataset(ann_file="split.txt", **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(split="train", reduce_zero_label=True), "reduce_zero_label=False"),
        (dict(split="train", pipeline=[LOAD, ANNOTATE | dict(reduce_zero_label=True)]), "reduce_zero_label=False"),
        (dict(split="train", ann_file="train.txt"), "Set data_prefix="),
        (dict(), "split='train'"),
        (dict(data_prefix=dict(img="img_dir/train")), "Set data_prefix="),
        (dict(data_prefix=build_data_prefix("train"), val_fraction=0.1), "val_fraction=0,"),
        (dict(data_prefix=build_data_prefix("train"), img_suffix=".tif"), "Correct img_suffix"),
        (dict(split="train", data_root="absent"), "absent does not exist.*docs/data.md"),
    ],
)
def test_invalid_arguments_name_the_working_line(tmp_path, arguments, message):
    with pytest.raises(CODError, match=message):
        CODDataset(**dict(data_root=write_mmseg_layout(tmp_path)) | arguments)


@pytest.mark.parametrize(
    "pipeline", [[LOAD, RESIZE, ANNOTATE, PACK], [LOAD | dict(to_float32=True), ANNOTATE, PACK], [LOAD, RESIZE, PACK]]
)
def test_stock_transforms_keep_labels_and_set_names(tmp_path, pipeline):
    save_pairs(tmp_path / "TestDataset/CAMO/Imgs", tmp_path / "TestDataset/CAMO/GT", ["a"])
    dataset, mask = CODDataset(tmp_path, "test", pipeline), generate_mask(0)
    prediction = np.roll(mask, 5, axis=1)
    scores = evaluate_masks(dataset, [prediction], [dict(type="CODMetric"), dict(type="IoUMetric")])
    object_iou, background_iou = ((a & b).sum() / (a | b).sum() for a, b in ((mask, prediction), (~mask, ~prediction)))
    assert scores["CAMO/IoU"] == pytest.approx(object_iou)
    assert scores["mIoU"] == pytest.approx(50 * (object_iou + background_iou), abs=0.01)


@pytest.mark.parametrize(
    "transform",
    [
        dict(type="ResizePair", size=48),
        dict(type="RandomScaleCrop", size=96, ratio_range=(0.5, 0.5)),
        dict(type="RandomZoom", size=48, zoom_range=(0.9, 1.0)),
    ],
    ids=lambda transform: transform["type"],
)
def test_resizing_keeps_class_indices_and_the_ignore_index(tmp_path, transform):
    save_image(tmp_path / "img_dir/train/a.jpg", generate_image())
    save_image(tmp_path / "ann_dir/train/a.png", np.tile(np.uint8([0, 2, 4, 255]).repeat(20), (60, 1)))
    dataset_cfg = build_stock_config(tmp_path, tmp_path).train_dataloader.dataset
    sample = DATASETS.build(dict(dataset_cfg, pipeline=[LOAD, ANNOTATE, transform, PACK]))[0]["data_samples"]
    assert sample.gt_sem_seg.data.unique().tolist() == [0, 2, 4, 255]


def test_stock_loader_orients_the_image_like_its_mask(tmp_path):
    save_image(tmp_path / "images/a.jpg", generate_image(), exif=build_exif(6), quality=100, subsampling=0)
    save_image(tmp_path / "masks/a.png", generate_mask())
    image = CODDataset(tmp_path, "train", [LOAD, ANNOTATE])[0]["img"]
    assert np.abs(image[..., ::-1].astype(int) - generate_image()).mean() < 2
    with pytest.raises(CODError, match="LoadPhoto"):
        CODDataset(tmp_path, "train", [LOAD | dict(to_float32=True), ANNOTATE])[0]


@pytest.mark.parametrize("encoding", ["0/255", "0/1", "palette", "ignored border", "reduce_zero_label"])
def test_metric_reads_the_labels_of_a_stock_dataset(tmp_path, encoding):
    mask = generate_mask()
    labels = mask * np.uint8(255 if encoding == "0/255" else 1) + np.uint8(encoding == "reduce_zero_label")
    labels[-1] = 255 if encoding == "ignored border" else labels[-1]
    image = Image.fromarray(labels)
    if encoding == "palette":
        image.putpalette([120, 120, 120, 6, 230, 230])
    save_image(tmp_path / "img_dir/val/a.jpg", generate_image())
    save_image(tmp_path / "ann_dir/val/a.png", image)
    dataset_cfg = build_stock_config(tmp_path, tmp_path).test_dataloader.dataset
    dataset = DATASETS.build(dict(dataset_cfg, reduce_zero_label=encoding == "reduce_zero_label"))
    scores = evaluate_masks(dataset, [mask], dict(type="CODMetric", prefix="cod"))
    assert (scores["cod/test/count"], scores["cod/test/MAE"]) == (1, 0)


def test_format_only_saves_the_maps_of_unlabeled_images(tmp_path):
    save_image(tmp_path / "CAMO/a.jpg", generate_image())
    dataset, mask = CODDataset(tmp_path, data_prefix=dict(img_path="CAMO"), pipeline=[LOAD, PACK]), generate_mask()
    assert evaluate_masks(dataset, [mask], dict(type="CODMetric", format_only=True, output_dir=tmp_path / "out")) == {}
    assert np.array_equal(Image.open(tmp_path / "out/CAMO/a.png"), mask * 255)
    with pytest.raises(CODError, match="format_only=True"):
        evaluate_masks(dataset, [mask], dict(type="CODMetric"))
    with pytest.raises(CODError, match="output_dir"):
        Evaluator(dict(type="CODMetric", format_only=True))


@pytest.mark.parametrize("logit_count", [1, 2])
def test_metric_scores_the_mean_of_the_views_or_names_the_tta_model(tmp_path, logit_count):
    cfg = build_stock_config(write_mmseg_layout(tmp_path / "data"), tmp_path / "run")
    cfg.test_dataloader.dataset.update(type="CODDataset", pipeline=TTA_PIPELINE)
    cfg.test_evaluator = dict(type="CODMetric", output_dir=str(tmp_path / "out"))
    cfg.model = dict(type="SegTTAModel", module=build_stock_model_config(logit_count))
    with pytest.raises(CODError, match=r"tta_model = dict\(type='CODTTAModel'\)"):
        build_runner(cfg).test()
    assert not (tmp_path / "out").exists()

    cfg.model.type = "CODTTAModel"
    runner = build_runner(cfg)
    model = runner.model.module
    torch.nn.init.normal_(model.decode_head.conv_seg.weight, std=10)
    runner.test()
    views, maps = runner.test_dataloader.dataset[0], []
    for image, sample in zip(views["inputs"], views["data_samples"], strict=True):
        logits = model.test_step(dict(inputs=[image], data_samples=[sample]))[0].seg_logits.data.detach()
        maps.append(255 * (logits[0] if logit_count == 1 else logits.softmax(0)[1]).numpy())
    saved_map = np.array(Image.open(tmp_path / "out/test/val_a.png"))
    assert np.abs(saved_map - np.mean(maps, axis=0)).max() <= 1 < np.abs(saved_map - maps[-1]).max()
