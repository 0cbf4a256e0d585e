"""The faster training layers and transforms, against torch's, timm's and Pillow's."""

import copy

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image
from timm.models.vision_transformer import Block
from tiny import CONFIGS, assert_gradients_close, get_gradients
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mmseg_cod.datasets.augmentation import RandomScaleCrop
from mmseg_cod.datasets.transforms import PackCODInputs, ResizePair
from mmseg_cod.export.layer_optimization import optimize_layers


def run_forward_and_backward(model, x, seed=0):
    """Return the output, the input's gradient and the generator's next number, and the FLOP count."""
    torch.manual_seed(seed)
    model.zero_grad()
    x = x.clone().requires_grad_()
    with FlopCounterMode(display=False) as counter:
        output = model(x)
        output.backward(torch.randn(output.shape))
    return (output.detach(), x.grad, torch.rand(1)), counter.get_total_flops()


def copy_and_optimize(model):
    optimize_layers(model := copy.deepcopy(model))
    return model


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize(
    ("shape", "out_channels", "options"),
    [
        ((1, 128, 52, 48), 136, dict(bias=False)),  # several blocks in one image
        ((15, 132, 11, 9), 128, dict(bias=True)),  # partial tiles, and several images in one block
        ((2, 64, 24, 22), 32, dict(bias=False)),  # only the backward pass
    ],
)
def test_winograd_convolution_equals_torch_with_fewer_flops(shape, out_channels, options, memory_format):
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Conv2d(shape[1], out_channels, 3, padding=1, **options), nn.SiLU(inplace=True))
    model, x = copy_and_optimize(reference), torch.randn(shape).contiguous(memory_format=memory_format)
    actual, flop_count = run_forward_and_backward(model, x)
    expected, reference_flop_count = run_forward_and_backward(reference, x)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert_gradients_close(get_gradients(model), get_gradients(reference), tolerance=1e-5)
    assert flop_count < 0.8 * reference_flop_count


@pytest.mark.parametrize(
    "options", [dict(stride=2), dict(dilation=2), dict(groups=2), dict(padding=0), dict(padding_mode="reflect")]
)
def test_other_convolutions_are_unchanged(options):
    reference, x = nn.Sequential(nn.Conv2d(96, 96, 3, **{"padding": 1, **options})), torch.randn(1, 96, 32, 32)
    actual, expected = (run_forward_and_backward(model, x)[0] for model in (copy_and_optimize(reference), reference))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize(("kernel_size", "stride"), [(2, 2), ((2, 3), (2, 3)), (3, 2)])
def test_transposed_convolution_equals_torch(kernel_size, stride):
    torch.manual_seed(0)
    reference, x = nn.Sequential(nn.ConvTranspose2d(5, 7, kernel_size, stride)), torch.randn(2, 5, 3, 4)
    models = copy_and_optimize(reference), reference
    torch.testing.assert_close(*((run_forward_and_backward(model, x)[0], get_gradients(model)) for model in models))


@pytest.mark.parametrize("is_trainable", [False, True])
def test_stochastic_depth_skips_dropped_samples_with_the_results_of_timm(is_trainable):
    torch.manual_seed(0)
    reference = nn.Sequential(Block(16, 2, init_values=0.5, drop_path=0.5)).requires_grad_(is_trainable)
    model, x, flop_ratios = copy_and_optimize(reference), torch.randn(2, 5, 16), []
    for seed in range(16):  # each branch keeps zero, one or both samples
        (actual, flop_count), (expected, total) = (run_forward_and_backward(m, x, seed) for m in (model, reference))
        torch.testing.assert_close((actual, get_gradients(model)), (expected, get_gradients(reference)))
        flop_ratios.append(flop_count / total)
    assert np.mean(flop_ratios) < 0.8


def generate_pair(height, width):
    """An image with edges at the scale of 4 pixels, and a disk that covers a fifth of it."""
    image = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), dtype=np.uint8)
    y, x = np.ogrid[:height, :width]
    mask = (y - height / 3) ** 2 + (x - width / 3) ** 2 < height * width / 16
    return {"img": resize_with_pillow(image, (height, width)), "gt_seg_map": mask.astype(np.uint8)}


def resize_with_pillow(pixels, size):
    return np.array(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))


@pytest.mark.parametrize("size", [(32, 32), (100, 64), (90, 120), (200, 170)])
def test_inexact_resizing_equals_pillow_up_to_rounding(size):
    pair = generate_pair(90, 120)
    results = ResizePair(size, soft_mask=True, exact=False)(dict(pair))
    np.testing.assert_allclose(results["img"].astype(int), resize_with_pillow(pair["img"], size), atol=2)
    assert np.abs(results["img"].astype(int) - resize_with_pillow(pair["img"], size)).mean() < 0.3
    np.testing.assert_allclose(results["gt_seg_map"] * 255, resize_with_pillow(pair["gt_seg_map"] * 255, size), atol=5)


def test_scale_crop_equals_a_crop_of_the_resized_pair():
    pair, match_count = generate_pair(120, 160), 0
    for seed in range(100):
        np.random.seed(seed)
        results = RandomScaleCrop(96)(dict(pair))
        np.random.seed(seed)
        scale = 96 * np.random.uniform(0.5, 2) / 120
        size = round(120 * scale), round(160 * scale)
        mask = resize_with_pillow(pair["gt_seg_map"] * 255, size) > 127
        for _ in range(11):
            top, left = (np.random.randint(max(side - 96, 0) + 1) for side in size)
            window = np.s_[top : top + 96, left : left + 96]
            if 0.25 < mask[window].mean() < 0.75:
                break
        error = np.abs(results["img"].astype(int) - resize_with_pillow(pair["img"], size)[window])
        match_count += error.max() <= 2 and (results["gt_seg_map"] != mask[window]).mean() < 1e-3
    assert match_count >= 90  # a window whose object fraction is within rounding of the limit can differ


@pytest.mark.parametrize("axes", [(), (0,), (1,), (0, 1)])
def test_packing_keeps_the_pixels_of_a_flipped_view(axes):
    image = np.flip(generate_pair(8, 12)["img"], axes)
    inputs = PackCODInputs()({"img": image})["inputs"]
    assert inputs.is_contiguous() and np.array_equal(inputs, image.transpose(2, 0, 1))


def test_configs_use_mixed_precision_or_name_the_flag():
    for path in CONFIGS.glob("[!_]*/*.py"):
        uses_mixed_precision = Config.fromfile(path).optim_wrapper.type == "AmpOptimWrapper"
        assert uses_mixed_precision != ("the paper's float32. Pass --amp" in path.read_text()), path
