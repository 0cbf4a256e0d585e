"""The optimized layers against the baseline network of the benchmarks."""

import copy

import pytest
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from plain import PlainNetwork
from tiny import (
    FGSANET,
    FSANET,
    assert_gradients_close,
    assert_same_tensors,
    build_narrow_config,
    build_randomized_model,
    get_gradients,
)

from mmseg_cod.export.inference_network import build_inference_network
from mmseg_cod.export.layer_optimization import optimize_layers

pytestmark = pytest.mark.parametrize("path", [FGSANET, FSANET], ids=["fgsanet", "fsanet"])


def build_models_and_images(path, precision="float32"):
    cfg = build_narrow_config(path).model
    cfg.test_cfg.precision = precision
    if path == FGSANET:
        cfg.backbone.depth = 8
        cfg.decode_head.channels = 48  # wide enough to mix before upsampling
        cfg.data_preprocessor.update(size=None, size_divisor=32)
    model = build_randomized_model(cfg)
    baseline = PlainNetwork(copy.deepcopy(model))
    optimize_layers(model)
    return model, baseline, torch.randint(256, (4, 3, 96, 64), dtype=torch.uint8)


@torch.no_grad()
def test_the_folded_model_predicts_the_same(path):
    model, baseline, images = build_models_and_images(path)
    state = copy.deepcopy(model.state_dict())
    logits = build_inference_network(model, "torch", "float32")(images.flip(1))
    expected = baseline(images)
    assert expected.std() > 0.05
    assert (logits.sigmoid() - expected).abs().max() < 1e-4
    assert_same_tensors(model.state_dict(), state)


def test_training_has_the_same_loss_and_gradients(path):
    model, baseline, images = build_models_and_images(path)
    masks = torch.zeros(4, 1, 96, 64)
    masks[1:, :, 20:60, :30] = 1
    samples = [SegDataSample(gt_sem_seg=PixelData(data=mask)) for mask in masks]
    loss = sum(
        model(**model.data_preprocessor({"inputs": list(images), "data_samples": samples}, True), mode="loss").values()
    )
    expected = baseline.compute_loss(images, masks)
    torch.testing.assert_close(loss, expected, atol=0, rtol=1e-4)
    loss.backward()
    expected.backward()
    assert_gradients_close(get_gradients(model), get_gradients(baseline.model))


def test_training_step_reads_no_tensor_on_the_host(path):
    """Meta tensors have no values, so any step that reads one on the host fails, as do CPU-only fast paths."""
    model, _, _ = build_models_and_images(path)
    model.to("meta").train()
    samples = [SegDataSample(gt_sem_seg=PixelData(data=torch.zeros(1, 64, 64, device="meta"))) for _ in range(2)]
    model.neck.with_cp = False  # torch 2.1 cannot recompute on meta tensors
    sum(model.loss(torch.zeros(2, 3, 64, 64, device="meta"), samples).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)
