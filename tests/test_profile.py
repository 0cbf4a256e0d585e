"""`mmseg-cod profile`, against counts from the layers' shapes."""

import json
import math

import pytest
import torch
from mmengine.config import Config
from mmseg.registry import MODELS
from tiny import CONFIGS, SIDE
from torch import nn

from mmseg_cod.cli.main import main
from mmseg_cod.export.profiling import count_macs, measure_peak_allocation

DEMO = "fgsanet/vit-tiny_demo"


def run_profile(tmp_path, *arguments):
    assert main(["profile", "--seconds", "0", "--json", str(tmp_path / "cost.json"), *map(str, arguments)]) == 0
    return json.loads((tmp_path / "cost.json").read_text())


def count_layer_macs(model, size):
    """The multiply-accumulates of the convolutions and linear layers that run, from forward hooks."""
    counts = []

    def record_count(layer, inputs, output):
        positions = inputs[0] if isinstance(layer, nn.ConvTranspose2d) else output
        counts.append(positions.numel() * math.prod(layer.weight.shape[1:]))

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)]
    hooks = [layer.register_forward_hook(record_count) for layer in layers]
    with torch.no_grad():
        model(torch.zeros(1, 3, *size))
    for hook in hooks:
        hook.remove()
    return sum(counts)


@pytest.mark.parametrize("core", ["conv", "deform_conv"])
def test_macs_include_fused_attention_and_deformable_convolutions(core):
    cfg = Config.fromfile(CONFIGS / f"{DEMO}.py").model
    cfg.decode_head.type, cfg.neck.fgsattn = "UPerHead", {"core": core}  # this head calls each of its layers
    model = MODELS.build(cfg).eval()
    token_count = 6 * 8
    attention_macs = cfg.backbone.depth * 2 * token_count**2 * cfg.backbone.embed_dims
    deformable_macs = 7 * 7 * (12 * 16 + 5 * 6 * 8 + 3 * 4) if core == "deform_conv" else 0
    assert count_macs(model, (96, 128)) == count_layer_macs(model, (96, 128)) + attention_macs + deformable_macs


def test_macs_include_the_fused_path_of_multihead_attention():
    class AttentionNeck(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, features):
            tokens = torch.zeros(1, 10, 8)
            self.attention(tokens, tokens, tokens, need_weights=False)
            return features

    backbone = dict(type="ResNet", depth=18, stem_channels=4, base_channels=4)
    head = dict(type="FCNHead", in_channels=32, channels=4, num_classes=2)
    model = MODELS.build(dict(type="EncoderDecoder", backbone=backbone, decode_head=head)).eval()
    expected = count_layer_macs(model, (32, 32)) + 4 * 10 * 8 * 8 + 2 * 10 * 10 * 8
    model.neck = AttentionNeck().eval()
    assert count_macs(model, (32, 32)) == expected


def test_peak_allocation_counts_only_tensors_that_coexist():
    def allocate():
        for _ in range(3):
            torch.empty(1_000_000) + torch.empty(1_000_000)

    assert measure_peak_allocation(allocate, torch.device("cpu")) == 3 * 4_000_000


def test_config_and_its_checkpoint_have_the_same_counts(project, tmp_path, capsys):
    absent_weights = "model.backbone.weights=absent.pth"  # a config's weights are not read
    from_config = run_profile(tmp_path, project.config, "--precision", "float32", "--cfg-options", absent_weights)
    from_checkpoint = run_profile(tmp_path, project.checkpoint, "--batch-size", 4, "--name", "Ours")
    parameters = list(MODELS.build(Config.fromfile(project.config).model).parameters())
    expected = {
        "input_size": [SIDE, SIDE],
        "precision": "float32",
        "parameter_count": sum(p.numel() for p in parameters),
        "trainable_parameter_count": sum(p.numel() for p in parameters if p.requires_grad),
        "gmacs": from_config["gmacs"],
    }
    for name, result in (("tiny", from_config), ("Ours", from_checkpoint)):
        assert result.items() >= {**expected, "name": name}.items() and result["images_per_second"] > 0
    assert from_checkpoint["peak_memory_mb"] > from_config["peak_memory_mb"]
    assert f"{expected['parameter_count']:,}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fgsanet/vit-tiny"], f"The nearest name is {DEMO}"),
        (["absent.pth"], "neither a checkpoint file nor a bundled model"),
        (["fast", "--cfg-options", "a=1"], "without --cfg-options"),
        ([DEMO, "--size", "8", "64"], "at least 32"),
        ([DEMO, "--json", __file__], "not an unmodified output"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["profile", *arguments])
