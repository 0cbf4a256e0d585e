"""What `make gpu-check` tests, on tiny models. Without a GPU, the tests that a CPU can run use the CPU."""

import copy
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import ROOT, run_cli, run_tool
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from PIL import Image
from steps import build_random_model, build_step
from tiny import (
    FGSANET,
    FSANET,
    LADDER,
    SIDE,
    assert_gradients_close,
    build_narrow_config,
    build_randomized_model,
    get_gradients,
    read_state_dict,
)

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.models.precision import use_precision

GPU_COUNT = torch.cuda.device_count()
DEVICE = torch.device("cuda" if GPU_COUNT else "cpu")
requires_gpu = pytest.mark.skipif(not GPU_COUNT, reason="needs a GPU")
for_each_network = pytest.mark.parametrize("path", [FGSANET, FSANET, LADDER], ids=["fgsanet", "fsanet", "ladder"])


@pytest.fixture
def exact_float32(monkeypatch):
    """cuDNN rounds the inputs of float32 convolutions to TF32 by default."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def compute_gradients(model, device, dtype=torch.float32):
    """The loss and gradients on a fixed batch. Evaluation mode turns off dropout, whose masks depend on the device."""
    model = copy.deepcopy(model).to(device).eval()
    optimize_layers(model)
    images = torch.randn(4, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    masks = torch.zeros(4, 1, SIDE, SIDE, device=device)
    masks[1:, :, 10:40, :30] = 1
    with use_precision(dtype, device):
        samples = [SegDataSample(gt_sem_seg=PixelData(data=mask)) for mask in masks]
        loss = sum(model.loss(images.to(device), samples).values())
    loss_scale = 256  # keeps float16 gradients from underflowing
    (loss * loss_scale).backward()
    return loss.item(), {name: gradient / loss_scale for name, gradient in get_gradients(model).items()}


@requires_gpu
@for_each_network
def test_float32_gradients_match_the_cpu(path, exact_float32):
    model = build_randomized_model(build_narrow_config(path).model)
    (loss, gradients), (expected_loss, expected) = (compute_gradients(model, d) for d in (DEVICE, torch.device("cpu")))
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert_gradients_close(gradients, expected, tolerance=0.05)


@for_each_network
@pytest.mark.parametrize(("dtype", "min_cosine"), [(torch.bfloat16, 0.9), (torch.float16, 0.98)], ids=["bf16", "fp16"])
def test_half_precision_gradients_match_float32(path, dtype, min_cosine, exact_float32):
    if not GPU_COUNT and dtype == torch.float16:
        pytest.skip("needs a GPU")
    model = build_randomized_model(build_narrow_config(path).model)
    (loss, gradients), (expected_loss, expected) = (compute_gradients(model, DEVICE, d) for d in (dtype, torch.float32))
    assert loss != expected_loss and loss == pytest.approx(expected_loss, rel=0.03)
    vectors = [torch.cat([gradient.flatten() for gradient in part.values()]) for part in (gradients, expected)]
    assert torch.cosine_similarity(*vectors, dim=0) > min_cosine


@requires_gpu
@pytest.mark.parametrize("path", [FGSANET, FSANET], ids=["fgsanet", "fsanet"])
def test_training_step_does_not_synchronize(path):
    cfg = build_narrow_config(path)
    step = build_step(cfg, build_random_model(cfg), 2, True, "eager")
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert step()["loss"].is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@requires_gpu
def test_cuda_graph_gives_eager_gradients_on_each_new_batch(exact_float32):
    cfg = build_narrow_config(LADDER).model
    cfg.backbone.encoder.model_args.depth, cfg.backbone.tap_layers = 2, (1, 2)
    cfg.backbone.encoder.tuned_from = 0
    eager = build_randomized_model(cfg).to(DEVICE).eval()
    compiled = copy.deepcopy(eager)
    optimize_layers(compiled, "compile")
    compiled.enable_compile("loss", fullgraph=True)
    for _ in range(4):  # warm-up, recording, and two replays
        images, masks = torch.randn(2, 3, SIDE, SIDE).to(DEVICE), torch.rand(2, 1, SIDE, SIDE).round().to(DEVICE)
        gradients = []
        for model in (compiled, eager):
            model.zero_grad()
            sum(model.loss(images, [SegDataSample(gt_sem_seg=PixelData(data=m)) for m in masks]).values()).backward()
            gradients.append(get_gradients(model))
        assert_gradients_close(*gradients, tolerance=0.05)


@requires_gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_resumed_mixed_precision_run_matches_uninterrupted_run(project, tmp_path, dtype):
    flags = ["--amp", "--cfg-options", f"optim_wrapper.dtype={dtype}", "train_dataloader.num_workers=2"]
    run_tool("train", project.config, "--work-dir", tmp_path / "first", *flags).assert_success()
    resume = ["--resume", tmp_path / "first/epoch_1.pth"]
    run_tool("train", project.config, "--work-dir", tmp_path / "second", *resume, *flags).assert_success()
    start, expected, actual = (
        read_state_dict(tmp_path / name)["decode_head.fpn_bottleneck.conv.weight"]
        for name in ("first/epoch_1.pth", "first/epoch_2.pth", "second/epoch_2.pth")
    )
    assert (actual - expected).norm() < 0.25 * (start - expected).norm()  # atomic additions are not deterministic


@requires_gpu
def test_nccl_trains_and_tests_on_every_gpu(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = os.environ | {"PYTHON": sys.executable, "PORT": str(server.getsockname()[1])}
    checkpoint = tmp_path / "run/epoch_2.pth"
    for script, arguments in (
        ("dist_train.sh", [project.config, min(GPU_COUNT, 6), "--amp"]),  # the project has 6 batches
        ("dist_test.sh", [project.config, checkpoint, GPU_COUNT]),
    ):
        command = [ROOT / "tools" / script, *map(str, arguments), "--work-dir", tmp_path / "run"]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-3000:]
    assert "DEMO/count: 7" in result.stdout


@for_each_network
@pytest.mark.parametrize("test_cfg", [{}, dict(mode="slide", crop_size=(32, 32), stride=(24, 24), flip=True)], ids=len)
def test_predictor_matches_float32_on_the_cpu(path, test_cfg, project, tmp_path):
    if not GPU_COUNT and test_cfg:
        pytest.skip("needs a GPU")
    cfg = build_narrow_config(path)
    cfg.model.test_cfg.update(test_cfg, calibration=None)
    write_checkpoint(checkpoint := tmp_path / "model.pth", build_checkpoint(build_randomized_model(cfg.model), cfg, {}))
    image = project.image_directory / "0000.png"
    expected = Predictor(checkpoint, device="cpu", precision="float32")(image).probability
    assert expected.std() > 0.01
    for precision, tolerance in (("float32", 0.05), ("bfloat16", 0.25)):
        predictor = Predictor(checkpoint, precision=precision)
        assert predictor.device.startswith(DEVICE.type)
        for probability, _ in [predictor(image), *predictor.predict_batch([image] * 9)]:
            assert np.abs(probability - expected).mean() < tolerance * expected.std()


@requires_gpu
def test_commands_write_every_output_on_the_gpu(project, tmp_path):
    kinds = ["map", "mask", "overlay", "cutout", "attention"]
    image = project.image_directory / "0000.png"
    run_cli(
        "predict", image, "-o", tmp_path, "--model", project.checkpoint, "--device", "cuda:0", "--save", *kinds
    ).assert_success()
    flags = ["--out", tmp_path / "maps", "--show-dir", tmp_path / "panels"]
    run_tool("test", project.config, project.checkpoint, *flags).assert_success()
    assert "DEMO/count: 7" in run_tool("test", project.config, project.checkpoint, "--tta").assert_success()
    assert all((tmp_path / name / "0000.png").is_file() for name in [*kinds, "panels/DEMO"])
    expected = 255 * Predictor(project.checkpoint, device="cpu", precision="float32")(image).probability
    for name in ("map", "maps/DEMO"):
        assert np.abs(np.array(Image.open(tmp_path / name / "0000.png")) - expected).mean() < 3
