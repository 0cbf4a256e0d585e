"""The presence head and the calibration step."""

import numpy as np
import pytest
import torch
from commands import run_tool
from mmengine.config import Config
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from scipy.special import expit
from synthetic_data import build_exif, save_image
from tiny import FSANET, LADDER, SIDE, build_narrow_config, build_randomized_model

from mmseg_cod import Predictor
from mmseg_cod.calibration.checkpoint import calibrate_checkpoint
from mmseg_cod.calibration.presence import choose_threshold, fit_classifier
from mmseg_cod.calibration.scenes import cut_matched_scenes
from mmseg_cod.calibration.sharpness import choose_calibration
from mmseg_cod.calibration.step import _iterate_scenes
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.checkpoints.stored_state import build_stored_state
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.readers import read_map
from mmseg_cod.engine.data_fingerprint import index_images_by_hash
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.presence import PresenceHead
from mmseg_cod.predict.settings import Calibration


def generate_summaries(rng, count, sign=1):
    """Twenty of 200 features separate the classes, and the maximum logit does not."""
    has_object = np.arange(count) % 2 == 0
    summaries = rng.normal(size=(count, 201))
    summaries[:, :20] += sign * np.where(has_object, 0.7, -0.7)[:, None]
    summaries[:, -1] += 5
    return summaries, has_object


def compute_accuracy(classifier, summaries, has_object):
    return np.mean((summaries @ classifier[:-1] + classifier[-1] > 0) == has_object)


def test_classifier_learns_from_features_and_adapts_from_few_scenes():
    rng = np.random.default_rng(0)
    classifier = fit_classifier(*generate_summaries(rng, 600), None)
    assert compute_accuracy(classifier, *generate_summaries(rng, 1000)) > 0.98
    adapted = fit_classifier(*generate_summaries(rng, 8), classifier)
    assert compute_accuracy(adapted, *generate_summaries(rng, 1000)) > 0.98
    inverted = fit_classifier(*generate_summaries(rng, 60, sign=-1), classifier)
    assert compute_accuracy(inverted, *generate_summaries(rng, 1000, sign=-1)) > 0.9


def test_threshold_prefers_false_alarms_to_misses():
    has_object = np.arange(4000) % 2 == 0
    scores = np.random.default_rng(0).normal(np.where(has_object, 6, -2), 3)
    # For Gaussian classes, the optimum is the midpoint minus variance * ln(cost) / distance.
    assert choose_threshold(scores, has_object) == pytest.approx(2 - 9 * np.log(4) / 8, abs=0.4)
    assert choose_threshold(scores[~has_object], has_object[~has_object]) == 0


def test_matched_scenes_differ_only_in_the_object():
    mask = np.zeros((120, 160), bool)
    mask[40:80, 100:140] = True
    scenes = cut_matched_scenes(np.repeat(mask[..., None], 3, 2).astype(np.uint8), mask, "heron", adds_reflection=True)
    assert [scene.has_object for scene in scenes] == [bool(scene.image.any()) for scene in scenes] == [0, 1, 0]
    assert scenes[0].image.shape == scenes[1].image.shape != scenes[2].image.shape == (*mask.shape, 3)
    assert cut_matched_scenes(np.zeros((9, 9, 3), np.uint8), np.ones((9, 9), bool), "full") == []


@pytest.mark.parametrize("offset", [0, 2])
def test_bias_cancels_an_offset_of_the_logits(offset):
    distances = np.hypot(*np.mgrid[-32:32, -32:32]).astype(np.float32)
    pairs = [((radius - distances) / 2 + offset, distances < radius) for radius in (10, 14, 18, 22)]
    assert choose_calibration(Calibration(presence=6), pairs).bias == -offset


@pytest.mark.parametrize("path", [LADDER, FSANET], ids=["ladder", "fsanet"])
def test_stored_presence_head_caps_the_map_and_training_drops_it(path, tmp_path):
    cfg = build_narrow_config(path)
    cfg.model.test_cfg = {"precision": "float32"}
    model, image = build_randomized_model(cfg.model).eval(), torch.randn(2, 3, SIDE, SIDE)
    state_without_head = build_stored_state(model)
    with torch.no_grad():
        logits, summary = model.compute_logits_and_summary(image)
        torch.testing.assert_close(logits, model.compute_logits(image))
    cap = logits.min().item() - 5
    model.presence_head = PresenceHead(torch.zeros(summary.shape[1]), torch.tensor([cap]))
    write_checkpoint(tmp_path / "model.safetensors", build_checkpoint(model, cfg, {}))
    probability = Predictor(tmp_path / "model.safetensors")(np.zeros((50, 70, 3), np.uint8)).probability
    assert probability.max() == pytest.approx(expit(cap), rel=1e-3)

    state_with_head = build_stored_state(model)
    model.load_state_dict(state_without_head)
    assert model.presence_head is None
    model.load_state_dict(state_with_head)
    assert model.presence_head is not None
    model.train().loss(image, [SegDataSample(gt_sem_seg=PixelData(data=torch.ones(1, SIDE, SIDE))) for _ in image])
    assert build_stored_state(model).keys() == state_without_head.keys()


def test_scenes_follow_a_mask_that_ignores_the_exif_orientation(tmp_path):
    mask = np.zeros((48, 80), bool)
    mask[8:24, 8:32] = True
    save_image(tmp_path / "TrainDataset/Imgs/a.jpg", mask, exif=build_exif(6), quality=95)
    save_image(tmp_path / "TrainDataset/GT/a.png", mask)
    scene, scene_mask = next(_iterate_scenes(CODDataset(tmp_path, "train"), adds_reflection=False))
    assert np.array_equal(scene.image[..., 0] > 127, scene_mask)


def test_tool_writes_a_model_that_predictor_and_test_tool_agree_on(project, tmp_path):
    target, image_path = tmp_path / "calibrated.safetensors", min(project.image_directory.iterdir())
    output = run_tool("calibrate", project.config, project.checkpoint, target, "--val-fraction", 0.25).assert_success()
    assert "empty scenes" in output
    checkpoint = read_tensor_file(target)
    assert checkpoint["state_dict"]["presence_head.weight"].any()
    assert Predictor(target, encoder=project.encoder, engine="torch").settings.views.calibration.presence is None

    checkpoint["meta"]["cfg_dict"]["model"]["test_cfg"]["calibration"]["bias"] = 3.0  # the config has none
    write_checkpoint(target, checkpoint)
    expected = Predictor(target, encoder=project.encoder, engine="torch")(image_path).probability * 255
    errors = []
    for index, options in enumerate([(), ("--cfg-options", "model.test_cfg.calibration=None")]):
        run_tool("test", project.config, target, "--out", tmp_path / str(index), *options).assert_success()
        errors.append(np.abs(read_map(tmp_path / f"{index}/DEMO/{image_path.stem}.png") - expected).max())
    assert errors[0] <= 1 and errors[1] > 5


def test_calibration_rejects_absent_or_trained_validation_images(project, tmp_path):
    cfg, source, target = Config.fromfile(project.config), tmp_path / "model.pth", str(tmp_path / "model.safetensors")
    hashes = list(index_images_by_hash(CODDataset(project.data, "train")))
    write_checkpoint(source, {"meta": {"training_image_hashes": hashes}, "state_dict": {"weight": torch.zeros(1)}})
    with pytest.raises(CODError, match="requires validation images"):
        calibrate_checkpoint(cfg, str(source), target)
    cfg.val_dataloader = {"dataset": {**cfg.train_dataloader.dataset, "split": "val", "val_fraction": 0.25}}
    with pytest.raises(CODError, match="are also training images"):
        calibrate_checkpoint(cfg, str(source), target)
    cfg.train_dataloader.dataset.val_fraction = 0.25
    with pytest.raises(CODError, match=r"model\.pth was trained on"):
        calibrate_checkpoint(cfg, str(source), target)
