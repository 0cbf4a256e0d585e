"""Each model family's training step and inference are single graphs with the eager results."""

import re
import subprocess
import sys

import pytest
import torch
from commands import ROOT, run_tool
from mmengine.utils import digit_version
from tiny import (
    CONFIGS,
    FGSANET,
    FSANET,
    LADDER,
    SIDE,
    assert_gradients_close,
    build_narrow_config,
    build_randomized_model,
    get_gradients,
)

from mmseg_cod.export.inference_network import build_inference_model
from mmseg_cod.export.layer_optimization import optimize_layers

pytestmark = pytest.mark.skipif(digit_version(torch.__version__) < (2, 6), reason="needs torch 2.6 or later")
ENCODER_CONFIGS = [CONFIGS / f"fgsanet/{name}_512.py" for name in ("dinov3-l", "beit-l", "sam-l", "vit-l_lora")]


def build_shallow_model(path):
    cfg = build_narrow_config(path).model
    cfg.test_cfg.precision = "float32"
    encoder = cfg.backbone.get("encoder", cfg.backbone)
    if path != FSANET:
        (encoder.model_args if "model_args" in encoder else encoder).update(depth=4)
    if path == LADDER:
        cfg.backbone.tap_layers = (2, 4)
    if path == FGSANET:
        cfg.decode_head.channels = 48  # wide enough to mix before upsampling
        cfg.neck.update(num_groups=2, last_extractors=1)
    elif path in ENCODER_CONFIGS and cfg.neck.type == "FGSAAdapterNeck":
        cfg.neck.update(num_groups=1, last_extractors=1, with_cp=False)
    return build_randomized_model(cfg)


@pytest.mark.parametrize("path", [FGSANET, FSANET, LADDER, *ENCODER_CONFIGS], ids=lambda path: path.stem)
def test_training_step_is_one_graph_with_eager_gradients(path):
    torch.compiler.reset()
    model = build_shallow_model(path).train()
    images, masks = torch.randn(4, 3, SIDE, SIDE), torch.zeros(4, SIDE, SIDE)
    masks[1:, 10:40, :30] = 1
    # The `eager` backend is quicker, but does not replay the random masks of a recomputed layer, as the others do.
    backend, results = "aot_eager" if path == FGSANET else "eager", []
    compiled_function = torch.compile(model.compute_losses, fullgraph=True, backend=backend)
    for layer_backend, function in (("eager", model.compute_losses), ("compile", compiled_function)):
        optimize_layers(model, layer_backend)
        torch.manual_seed(0)
        model.zero_grad()
        loss = sum(function(images, masks).values())
        loss.backward()
        results.append((loss, get_gradients(model)))
    (expected_loss, expected_gradients), (loss, gradients) = results
    torch.testing.assert_close(loss, expected_loss, atol=0, rtol=1e-4)
    assert_gradients_close(gradients, expected_gradients)


@pytest.mark.parametrize("path", [FGSANET, LADDER], ids=lambda path: path.stem)
@torch.no_grad()
def test_compiled_prediction_uses_the_weights_of_a_model_copy(path):
    torch.compiler.reset()
    model, images = build_shallow_model(path), torch.randn(2, 3, SIDE, 2 * SIDE)
    expected = model.encode_decode(images, []) + 1
    model.enable_compile("predict", fullgraph=True, backend="eager")
    model_copy = build_inference_model(model)
    model_copy.decode_head.conv_seg.bias += 1
    torch.testing.assert_close(model_copy.encode_decode(images, []), expected, atol=1e-3, rtol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, run `make gpu-check` itself")
def test_gpu_check_prints_its_table_without_a_gpu():
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--", "-k", "predictor and ladder"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "1 passed" in output
    assert len(re.findall(r"^\| \S+Net \| \w+ \| \d \| [\d.]+( \| [\d.]+ \([\d.]+x\)){2} \|$", output, re.M)) == 1


def test_tools_compile_the_network(project):
    for name, arguments in (("train", []), ("test", [project.checkpoint])):
        result = run_tool(name, project.config, *arguments, "--compile", "--cfg-options", "compile.backend=absent")
        assert result.code and "Invalid backend: 'absent'" in result.output
    flags = ["--compile", "--cfg-options", "compile.backend=eager", "compile.fullgraph=True"]
    logs = [run_tool("test", project.config, project.checkpoint, *options).assert_success() for options in (flags, [])]
    compiled_score, eager_score = (float(re.findall(r"DEMO/S: (\S+)", log)[-1]) for log in logs)
    assert compiled_score == pytest.approx(eager_score, abs=1e-3)
