"""Single layers and the loss, against reference formulas."""

import pytest
import torch
import torch.nn.functional as F
from tiny import FGSANET, FSANET, build_narrow_config, build_randomized_model

from mmseg_cod.export.cpu_attention import BFloat16CPUAttention
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.export.linear import OptimizedLinear
from mmseg_cod.models import FGSAttn, WeightedBCEIoULoss
from mmseg_cod.models.layers.fgsattn import compute_ring_labels


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def compute_reference_loss(z, y, weighted_bce=True):
    w = 1 + 5 * (F.avg_pool2d(y, 31, 1, 15) - y).abs()
    bce = F.binary_cross_entropy_with_logits(z, y, reduction="none")
    bce = (w * bce).sum((2, 3)) / w.sum((2, 3)) if weighted_bce else bce.mean()
    both, either = (w * z.sigmoid() * y).sum((2, 3)), (w * (z.sigmoid() + y)).sum((2, 3))
    return (bce + 1 - (both + 1) / (either - both + 1)).mean()


@pytest.mark.parametrize("weighted_bce", [True, False])
def test_loss_matches_published_formula(weighted_bce):
    z = 8 * torch.randn(4, 1, 45, 70)
    z[0, 0, 0, :3] = torch.tensor([0.0, 200.0, -200.0])
    z.requires_grad_()
    y = F.interpolate((torch.rand(4, 1, 5, 7) > 0.6).float(), (45, 70), mode="bilinear")
    y[1], y[2] = 0, 1
    losses = WeightedBCEIoULoss(weighted_bce)(z, y[:, 0]), compute_reference_loss(z, y, weighted_bce)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, z)[0] for loss in losses), atol=1e-9, rtol=1e-3)


def test_padding_changes_no_loss_and_gets_no_gradient():
    z, y = torch.randn(2, 1, 64, 64, requires_grad=True), (torch.rand(2, 40, 50) > 0.5).long()
    padded = WeightedBCEIoULoss()(z, F.pad(y, (0, 14, 0, 24), value=255))
    torch.testing.assert_close(padded, WeightedBCEIoULoss()(z[..., :40, :50], y))
    padded.backward()
    assert not z.grad[..., 40:, :].any() and not z.grad[..., 50:].any()
    assert WeightedBCEIoULoss()(z, torch.full((2, 64, 64), 255)) == 0


@pytest.mark.parametrize(
    ("grid", "width", "sizes"),
    [
        ((16, 16), 1, [1, 8, 16, 20, 24, 40, 36, 48, 63]),
        ((32, 32), 8, [1, 248, 775]),
        ((12, 20), 1, [1, 8, 16, 20, 24, 40, 131]),
    ],
)
def test_bins_per_ring(grid, width, sizes):
    assert compute_ring_labels(grid, width, torch.device("cpu"))[1].tolist() == sizes


@pytest.mark.parametrize("size", [(16, 16), (9, 30), (40, 24), (2, 2), (1, 5)])
def test_equal_gains_give_the_min_max_of_the_pooled_map_at_any_size(size):
    layer = FGSAttn(4, (16, 16), gated=False)
    torch.nn.init.zeros_(layer.core.fc.weight)
    torch.nn.init.ones_(layer.core.fc.bias)
    f = torch.randn(3, 4, *size)
    g = f.mean(1, keepdim=True) + f.amax(1, keepdim=True)
    g = g - g.amin((2, 3), keepdim=True)
    m = g / g.amax((2, 3), keepdim=True) if min(size) > 1 else 0  # a single row has no ring
    torch.testing.assert_close(layer(f), f + m * f)


def test_fgsattn_is_initially_identity_and_has_finite_gradients_on_constant_input():
    f = torch.randn(2, 4, 12, 12)
    assert torch.equal(FGSAttn(4, (12, 12))(f), f)
    flat = torch.ones(1, 4, 12, 12, requires_grad=True)
    FGSAttn(4, (12, 12), gated=False, detach_means=False)(flat).sum().backward()
    assert flat.grad.isfinite().all()


def test_undetached_means_pass_gradcheck():
    layer = FGSAttn(2, (6, 6), gated=False, detach_means=False).double()
    assert torch.autograd.gradcheck(layer, torch.randn(1, 2, 6, 6, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("tokens", [257, 1700])
def test_bfloat16_attention_and_its_gradients(tokens):
    exact = torch.randn(3, 1, 2, tokens, 16).bfloat16().float().requires_grad_()
    rounded = exact.detach().bfloat16().requires_grad_()
    expected, actual = F.scaled_dot_product_attention(*exact), BFloat16CPUAttention()(*rounded)
    direction = torch.randn_like(expected)
    for output in (expected, actual):
        (output * direction).sum().backward()
    for a, b in [(actual, expected), *zip(rounded.grad, exact.grad, strict=True)]:
        assert (a - b).norm() < 0.02 * b.norm()


def test_cached_cast_is_invalidated_by_load_state_dict():
    layer, other, x = OptimizedLinear(8, 8).requires_grad_(False), torch.nn.Linear(8, 8), torch.randn(2, 8)
    with torch.autocast("cpu", torch.bfloat16):
        layer(x)
        layer.load_state_dict(other.state_dict())
        assert torch.equal(layer(x), other(x))


@pytest.mark.parametrize("path", [FGSANET, FSANET], ids=["fgsanet", "fsanet"])
def test_other_input_sizes_do_not_change_the_output_at_training_size(path):
    cfg = build_narrow_config(path).model
    cfg.test_cfg.precision = "float32"
    model, image = build_randomized_model(cfg), torch.randn(2, 3, 64, 64)
    optimize_layers(model)
    with torch.inference_mode():
        before = model(image, mode="predict")[0].seg_logits.data
        for size in [(50, 131), (160, 96), (20, 20)]:
            probability = model(torch.randn(1, 3, *size), mode="predict")[0].seg_logits.data
            assert probability.shape == (1, *size) and probability.isfinite().all()
        assert torch.equal(model(image, mode="predict")[0].seg_logits.data, before)
        torch.testing.assert_close(model(image[:1], mode="predict")[0].seg_logits.data, before, atol=1e-4, rtol=0)
    model.train()(torch.randn(2, 3, 160, 96)).sum().backward()  # on tables that inference made


def test_fsanet_matches_its_equations():
    """Eq. 2 to 4, written out once more from the layers."""
    model = build_randomized_model(build_narrow_config(FSANET).model)
    neck, head, f = model.neck, model.decode_head, model.backbone(torch.randn(1, 3, 64, 96))

    def upsample(x, factor=2):
        return F.interpolate(x, scale_factor=factor, mode="bilinear", align_corners=True)

    def apply_ncd_star(index, shallow, mid, deep):
        k = neck.ncds[index]
        m = k.k1(deep) * mid
        h = k.k2(upsample(m)) * k.k3(upsample(mid)) * shallow
        m2 = k.k5(torch.cat([m, k.k4(deep)], 1))
        return neck.projections[index](k.k8(k.k7(torch.cat([h, k.k6(upsample(m2))], 1))))

    c2, c3, c4, c5 = (neck.convs[i](f[i + 1]) for i in range(4))
    t3, t4, t5 = (neck.tems[i](f[i + 2]) for i in range(3))
    p1 = neck.sdm(neck.conv1(f[0]), c2)
    p2, p3, p4 = (
        apply_ncd_star(0, c2, c3, t3) * upsample(t3),
        apply_ncd_star(1, t3, c4, t4) * upsample(t4),
        apply_ncd_star(2, t4, c5, t5) * upsample(t5),
    )
    p3u = head.p3_up(upsample(p3))
    s3c = torch.cat([head.p4_for_s3(upsample(p4)) * p3, head.p4_for_cat(upsample(p4))], 1)
    s2c = torch.cat([head.p4_for_s2(upsample(p4, 4)) * p3u * p2, head.cat3(upsample(s3c))], 1)
    s1c = torch.cat([head.p4_for_s1(upsample(p4, 4)) * p3u * head.p2_for_s1(p2) * p1, head.cat2(s2c)], 1)
    torch.testing.assert_close(head(neck(f)), head.conv_seg(head.cat1(s1c)))
