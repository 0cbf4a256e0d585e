"""Validation and testing in batches, with scoring in threads."""

import threading

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from mmengine.structures import PixelData
from mmseg.registry import DATASETS, MODELS
from synthetic_data import save_image
from tiny import FSANET, build_narrow_config, build_randomized_model

from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.evaluation import metric
from mmseg_cod.evaluation.metric import CODMetric
from mmseg_cod.io.errors import CODError

SIZES = [(32, 64), (64, 32), (33, 66), (40, 40), (30, 60)]


@pytest.fixture
def data_root(tmp_path):
    for index, size in enumerate(SIZES):
        image, mask = np.random.default_rng(index).integers(0, 256, (*size, 3), np.uint8), np.zeros(size, np.uint8)
        mask[4:12, 4:12], mask[14 : 20 + index, 14:24] = 255, 60
        save_image(tmp_path / f"TestDataset/A/Imgs/{index}.png", image)
        save_image(tmp_path / f"TestDataset/A/GT/{index}.png", mask)
    return tmp_path


@pytest.mark.parametrize("step_name", ["val_step", "test_step", "tta"])
@torch.no_grad()
def test_batch_of_different_sizes_equals_single_images(data_root, step_name):
    cfg = build_narrow_config(FSANET)
    cfg.model.test_cfg.precision = "float32"
    cfg.tta_pipeline[1].scales = (1.0,)
    pipeline = cfg.tta_pipeline if step_name == "tta" else cfg.test_pipeline
    pipeline[1].update(size=(32, 128), keep_ratio=True)
    dataset = DATASETS.build(
        dict(type="CODDataset", data_root=data_root, split="test", pipeline=pipeline, mask_foreground="nonzero")
    )
    model = build_randomized_model(cfg.model)
    tta_model = MODELS.build({**cfg.tta_model, "module": model})
    step = tta_model.test_step if step_name == "tta" else getattr(model, step_name)
    expected = [step(pseudo_collate([sample]))[0].seg_logits.data for sample in dataset]
    batch_sizes = []
    model.backbone.register_forward_pre_hook(lambda _, args: batch_sizes.append(len(args[0])))
    actual = [sample.seg_logits.data for sample in step(pseudo_collate(list(dataset)))]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert batch_sizes[:3] == [3, 1, 1] and expected[0].std() > 0.01


def build_samples(data_root):
    """Samples whose prediction is the mask's nonzero pixels."""
    dataset = CODDataset(data_root, "test", build_narrow_config(FSANET).test_pipeline, mask_foreground="nonzero")
    samples = [packed["data_samples"] for packed in dataset]
    for sample in samples:
        sample.seg_logits = PixelData(data=sample.gt_sem_seg.data.float())
    return samples


def test_metric_reads_the_mask_file_only_for_another_foreground_rule(data_root):
    samples, evaluator = build_samples(data_root), Evaluator(CODMetric(mask_foreground="bright"))
    evaluator.process(samples)
    assert evaluator.evaluate(5)["A/IoU"] == pytest.approx(np.mean([64 / (124 + 10 * index) for index in range(5)]))
    for path in data_root.glob("TestDataset/A/GT/*"):
        path.unlink()
    evaluator = Evaluator(CODMetric())
    for _ in range(2):
        evaluator.process(samples)
        assert evaluator.evaluate(5)["A/IoU"] == pytest.approx(1)


def test_process_returns_before_scoring_and_evaluate_stops_the_threads(data_root, monkeypatch):
    samples, has_returned, score_image = build_samples(data_root), threading.Event(), metric.score_image
    monkeypatch.setattr(metric, "score_image", lambda *args: score_image(*args) if has_returned.wait(10) else None)
    evaluator, initial_threads = Evaluator(CODMetric()), set(threading.enumerate())
    evaluator.process(samples)
    has_returned.set()
    assert evaluator.evaluate(5)["A/count"] == 5 and set(threading.enumerate()) <= initial_threads


def test_write_error_in_a_scoring_thread_is_raised(data_root):
    (data_root / "output/A/4.png").mkdir(parents=True)
    evaluator = Evaluator(CODMetric(output_dir=data_root / "output"))
    with pytest.raises((CODError, OSError), match=r"4\.png"):
        evaluator.process(build_samples(data_root))
        evaluator.evaluate(5)
