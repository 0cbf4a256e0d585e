"""The networks against tensors from the authors' code, timm and MMSegmentation."""

import numpy as np
import pytest
import timm
import torch
from mmseg.models.decode_heads import UPerHead
from safetensors.torch import load_file, save_file

from mmseg_cod.checkpoints.authors_keys import convert_authors_state
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.models import FastUPerHead, FGSAAdapterNeck, FGSAttn, FiveLevelRes2Net, UniPerceiverViT


def select_by_prefix(tensors, prefix):
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


@pytest.mark.parametrize("case", ["11x11_d1", "12x20_d1", "13x22_d1", "16x16_d1", "32x32_d2"])
def test_fgsattn_matches_the_authors(shared, case):
    ref = select_by_prefix(load_file(shared / "reference/fgsattn.safetensors"), f"{case}.")
    x = ref["input"].requires_grad_()
    layer = FGSAttn(x.shape[1], x.shape[2:], ring_width=int(case[-1])).double()
    layer.load_state_dict(
        {"gamma": ref["gamma"].flatten(), "core.fc.weight": ref["fc_weight"], "core.fc.bias": ref["fc_bias"]}
    )
    out = layer(x)
    out.square().sum().backward()
    assert (out - ref["output"]).abs().max() < 1e-9
    assert (x.grad - ref["input_grad"]).abs().max() < 1e-9


@pytest.mark.parametrize("backend", [None, "eager", "compile"])
def test_backbone_and_adapter_match_the_authors(shared, backend):
    ref = load_file(shared / "reference/fgsanet_backbone.safetensors")

    def convert_state(prefix):
        return convert_authors_state({f"backbone.{key}": value for key, value in select_by_prefix(ref, prefix).items()})

    model = torch.nn.ModuleDict(
        {
            "backbone": UniPerceiverViT(None, embed_dims=32, depth=8, num_heads=4),
            "neck": FGSAAdapterNeck(32, (512, 512), stem_channels=8, num_heads=4),
        }
    ).eval()
    model.load_state_dict(convert_state("weights."))
    if backend:
        optimize_layers(model, backend)
    image = torch.from_numpy(np.random.RandomState(0).standard_normal((1, 3, 512, 512)).astype("float32"))
    outputs = model.neck(image, model.backbone)
    for level, output in enumerate(outputs):
        assert (output - ref[f"output.{level}"]).abs().max() < 1e-3

    sum(output.square().mean() for output in outputs).backward()
    expected = convert_state("grad.")
    gradients = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        assert (gradient - expected[name]).norm() <= 5e-3 * expected[name].norm() + 1e-7, name


def test_res2net_matches_timm(tmp_path):
    torch.manual_seed(0)
    reference = timm.create_model("res2net50d", zero_init_last=False)
    image = torch.randn(2, 3, 70, 96)
    for _ in range(20):  # so that the running statistics are not the identity
        reference(image)
    save_file(reference.state_dict(), tmp_path / "weights.safetensors")
    actual = FiveLevelRes2Net(str(tmp_path / "weights.safetensors"))
    actual.init_weights()
    actual.eval()
    stem, *stages = reference.eval().forward_intermediates(image, intermediates_only=True)
    for output, expected in zip(actual(image), [reference.maxpool(stem), *stages], strict=True):
        torch.testing.assert_close(output, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("sizes", [[(32, 32), (16, 16), (8, 8), (4, 4)], [(21, 35), (11, 18), (6, 9), (1, 5)]])
def test_upernet_matches_the_stock_head(sizes, align_corners):
    torch.manual_seed(0)
    args = dict(in_channels=[8] * 4, in_index=[0, 1, 2, 3], channels=48, num_classes=3, dropout_ratio=0)
    args |= dict(norm_cfg=dict(type="BN"), align_corners=align_corners)
    stock, actual = UPerHead(**args), FastUPerHead(**args)
    actual.load_state_dict(stock.state_dict())
    inputs = [torch.randn(3, 8, *size) for size in sizes]
    outputs = [head(inputs) for head in (stock, actual)]
    torch.testing.assert_close(*outputs, atol=2e-5, rtol=1e-5)
    for output in outputs:
        output.square().mean().backward()
    for a, b in zip(stock.parameters(), actual.parameters(), strict=True):
        assert (a.grad - b.grad).norm() <= 5e-3 * a.grad.norm() + 1e-7
