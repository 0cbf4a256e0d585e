"""Regression tests for the silent failures of stock MMSegmentation on binary segmentation."""

import copy

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.evaluator import Evaluator
from mmseg.datasets.transforms import PhotoMetricDistortion
from mmseg.registry import DATASETS, MODELS
from PIL import Image
from tiny import CONFIGS, FGSANET, FSANET, build_narrow_config, build_randomized_model

from mmseg_cod.datasets.augmentation import FastPhotoMetricDistortion
from mmseg_cod.evaluation.metric import CODMetric
from mmseg_cod.io.errors import CODError

LADDER = CONFIGS / "fgsanet/dinov2-s_ladder-frozen_512.py"


def write_pair(directory, name="a", shape=(96, 128), mask_shape=None, value=255, exif_rotation=False):
    """A image that is bright exactly where its mask is."""
    masks = [np.zeros(size, np.uint8) for size in (shape, mask_shape or shape)]
    for mask in masks:
        h, w = mask.shape
        mask[h // 4 : h * 5 // 8, w // 8 : w // 2] = 1
    for part in ("Imgs", "GT"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    image, exif = Image.fromarray(masks[0] * 255).convert("RGB"), Image.Exif()
    if exif_rotation:
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(directory / "Imgs" / f"{name}.jpg", exif=exif, quality=95)
    Image.fromarray(masks[1] * value).save(directory / "GT" / f"{name}.png")


def build_dataset(loader, root, **changes):
    return DATASETS.build({**loader.dataset, "data_root": root, **changes})


class Brightness(torch.nn.Module):
    """A stub head with a known output: foreground where the image is bright."""

    def forward(self, features):
        weight = torch.full((1, 1, 1, 1), 8.0)
        return torch.nn.functional.conv2d(features[:, :1].sign(), weight)  # autocast converts a convolution


def build_brightness_model(cfg, constant=None):
    model = build_randomized_model(cfg.model)
    model.extract_feat = (lambda x: x) if constant is None else (lambda x: x * 0 + constant)
    model.decode_head.forward = Brightness().forward
    return model


@pytest.mark.parametrize("path", [FGSANET, FSANET, LADDER], ids=lambda path: path.stem)
@pytest.mark.parametrize(
    "pair",
    [{}, {"value": 1}, {"exif_rotation": True}, {"mask_shape": (99, 126)}, {"shape": (1200, 1600)}],
    ids=["0-255", "0-1", "exif", "off-size", "large"],
)
def test_training_masks_are_0_to_1_and_aligned_with_the_image(tmp_path, path, pair):
    write_pair(tmp_path / "TrainDataset", **pair)
    cfg = build_narrow_config(path)
    dataset = build_dataset(cfg.train_dataloader, tmp_path, val_fraction=0)
    preprocess = MODELS.build(cfg.model.data_preprocessor)
    np.random.seed(0)
    batch = preprocess(pseudo_collate([dataset[0] for _ in range(20)]), training=True)
    masks = torch.cat([sample.gt_sem_seg.data for sample in batch["data_samples"]])
    assert masks.min() == 0 and masks.max() == 1  # so nothing is 255, "ignore"
    assert (masks > 0.5).float().mean() > 0.05
    assert ((batch["inputs"][:, 0] > 0.01) != (masks > 0.5)).float().mean() < 0.03


def test_downsampled_mask_is_soft_and_not_shifted(tmp_path):
    write_pair(tmp_path / "TrainDataset", shape=(250, 250))
    sample = build_dataset(build_narrow_config(FSANET).train_dataloader, tmp_path)[0]
    mask = sample["data_samples"].gt_sem_seg.data[0]
    assert ((mask > 0.1) & (mask < 0.9)).any()
    assert (mask - sample["inputs"][0] / 255).abs().max() < 0.05


def test_test_inputs_use_pillow_bilinear_resizing(project):
    image = project.image_directory / "0000.png"
    inputs = Compose(build_narrow_config(FSANET).test_pipeline)({"img_path": image})["inputs"]
    expected = np.array(Image.open(image).resize((64, 64), Image.Resampling.BILINEAR))
    assert np.array_equal(inputs.permute(1, 2, 0).flip(2), expected)


def test_photometric_distortion_equals_the_stock_one():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
    for seed in range(20):
        results = []
        for transform in (PhotoMetricDistortion(), FastPhotoMetricDistortion()):
            np.random.seed(seed)
            results.append(transform({"img": image.copy()})["img"])
        assert np.array_equal(*results)


def test_each_image_has_two_fixed_views_and_some_are_empty(tmp_path):
    for index in range(24):
        write_pair(tmp_path / "TrainDataset", name=str(index))
    dataset, empty = build_dataset(build_narrow_config(LADDER).train_dataloader, tmp_path, val_fraction=0), []
    np.random.seed(0)
    for index in range(24):
        views = {sample["inputs"].numpy().tobytes(): sample for sample in (dataset[index] for _ in range(14))}
        assert len(views) == 2
        empty += [view for view in views.values() if not view["data_samples"].gt_sem_seg.data.any()]
    assert 0 < len(empty) < 12 and all(view["inputs"].max() < 30 for view in empty)


def test_validation_and_training_share_no_image(project):
    loader = build_narrow_config(FSANET).train_dataloader
    train, val = (
        build_dataset(loader, project.data, split=split, val_fraction=0.25, exclude=["0003"])
        for split in ("train", "val")
    )
    names = [[part.get_data_info(i)["sample_name"] for i in range(len(part))] for part in (train, val)]
    assert len(names[1]) == 3 and sorted(names[0] + names[1]) == [f"{i:04}" for i in range(12) if i != 3]


def predict_test_set(cfg, model, root, tta=False):
    changes = {"pipeline": cfg.tta_pipeline} if tta else {}
    dataset = build_dataset(cfg.test_dataloader, root, **changes)
    model = MODELS.build({**cfg.tta_model, "module": model}) if tta else model
    with torch.no_grad():
        return [model.test_step(pseudo_collate([sample]))[0] for sample in dataset]


@pytest.mark.parametrize("tta", [False, True])
def test_negative_logits_give_an_empty_mask(tmp_path, tta):
    write_pair(tmp_path / "TestDataset/CAMO")
    cfg = build_narrow_config(FSANET)
    (sample,) = predict_test_set(cfg, build_brightness_model(cfg, constant=-1), tmp_path, tta)
    assert not sample.pred_sem_seg.data.any()
    torch.testing.assert_close(sample.seg_logits.data, torch.full((1, 96, 128), -8.0).sigmoid())


@pytest.mark.parametrize("variant", ["plain", "tta", "padded", "authors"])
def test_correct_prediction_has_high_iou_at_the_mask_size(tmp_path, variant):
    for dataset in ("CAMO", "NC4K"):
        write_pair(tmp_path / "TestDataset" / dataset, mask_shape=(99, 126))
    cfg = build_narrow_config(CONFIGS / "fgsanet/vit-l_authors-protocol_512.py" if variant == "authors" else FSANET)
    cfg.model.test_cfg.precision = "bfloat16"
    if variant == "padded":
        cfg.model.data_preprocessor.test_cfg = dict(size=(96, 128))
    samples = predict_test_set(cfg, build_brightness_model(cfg), tmp_path, tta=variant == "tta")
    assert samples[0].seg_logits.data.shape == (1, 99, 126) and samples[0].seg_logits.data.dtype == torch.float32

    evaluator = Evaluator(CODMetric(hard=cfg.test_evaluator.get("hard", False), output_dir=tmp_path / "out"))
    evaluator.process(samples)
    scores = evaluator.evaluate(2)
    assert scores["CAMO/IoU"] > 0.9 and scores["NC4K/count"] == 1
    assert {type(value) for value in scores.values()} == {int, float}
    for dataset in ("CAMO", "NC4K"):  # one name in both sets, and white, not 1
        values = np.unique(Image.open(tmp_path / "out" / dataset / "a.png"))
        assert values.max() == 255 and (len(values) == 2) == (variant == "authors")


def test_tta_keeps_the_mean_of_its_views(project):
    cfg = build_narrow_config(FSANET)
    cfg.model.test_cfg.precision = "float32"
    cfg.tta_pipeline[1].scales = (1.0, 1.5)
    model, image = build_randomized_model(cfg.model), Image.open(project.image_directory / "0000.png")
    views = []
    for side in (64, 96):
        bgr = torch.from_numpy(np.array(image.resize((side, side), Image.Resampling.BILINEAR))).permute(2, 0, 1).flip(0)
        for flip in ((), (-1,)):
            inputs = model.data_preprocessor({"inputs": [bgr.flip(flip)]})["inputs"]
            logits = model.encode_decode(inputs, []).flip(flip)
            views.append(torch.nn.functional.interpolate(logits, (80, 80), mode="bilinear").sigmoid()[0])
    merged = predict_test_set(cfg, model, project.data, tta=True)[0]
    assert (merged.seg_logits.data - torch.stack(views).mean(0)).abs().mean() < 0.1 * (views[0] - views[1]).abs().mean()


def test_empty_prediction_has_zero_iou(tmp_path):
    write_pair(tmp_path / "TestDataset/CAMO")
    cfg = build_narrow_config(FSANET)
    evaluator = Evaluator(cfg.test_evaluator)
    evaluator.process(predict_test_set(cfg, build_brightness_model(cfg, constant=-1), tmp_path))
    scores = evaluator.evaluate(1)
    assert scores["CAMO/IoU"] == 0 and scores["CAMO/S"] < 0.5


def test_all_four_maps_are_optimized_and_no_accuracy_is_logged(project):
    cfg = build_narrow_config(FSANET)
    cfg.model.auxiliary_head[0].loss_decode = dict(type="CrossEntropyLoss", use_sigmoid=True)
    model = build_randomized_model(cfg.model)
    batch = pseudo_collate([build_dataset(cfg.train_dataloader, project.data)[i] for i in range(3)])
    terms = model(**model.data_preprocessor(batch, True), mode="loss")
    assert len(terms) == 4
    torch.testing.assert_close(model.parse_losses(terms)[0], sum(terms.values()))


@pytest.mark.parametrize("loss", ["DiceLoss", "CrossEntropyLoss"])
def test_losses_that_learn_the_background_are_rejected(loss):
    cfg = build_narrow_config(FSANET).model
    cfg.decode_head.loss_decode = dict(type=loss)
    with pytest.raises(CODError, match="Use WeightedBCEIoULoss"):
        MODELS.build(cfg)


def test_the_threshold_is_one_half_unless_set():
    cfg = build_narrow_config(FSANET).model
    del cfg.decode_head["threshold"]
    assert MODELS.build(cfg).decode_head.threshold == 0.5


def test_a_mask_of_another_size_than_its_image_is_not_stretched(project):
    cfg = build_narrow_config(FSANET)
    pipeline = copy.deepcopy(cfg.train_pipeline)
    pipeline[1], pipeline[2] = pipeline[2], pipeline[1]
    cfg.model.data_preprocessor.size_divisor = 1
    model = build_randomized_model(cfg.model)
    batch = pseudo_collate([build_dataset(cfg.train_dataloader, project.data, pipeline=pipeline)[0]] * 2)
    with pytest.raises(CODError, match="load the mask before"):
        model(**model.data_preprocessor(batch, True), mode="loss")


def test_configs_have_no_external_bases():
    for path in CONFIGS.rglob("*.py"):
        assert "::" not in path.read_text()
    assert Config.fromfile(FGSANET).get("val_dataloader") is None  # nothing to choose a checkpoint on test data
