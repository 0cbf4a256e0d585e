"""The configs and components under MMSegmentation's tools, and the wheel in another project."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from commands import ROOT, Command, run_tool
from mmengine.optim import OptimWrapper
from mmengine.structures import PixelData
from mmseg.apis import inference_model, init_model
from mmseg.structures import SegDataSample
from PIL import Image
from tiny import (
    FGSANET,
    FSANET,
    assert_same_tensors,
    build_narrow_config,
    build_randomized_model,
    read_state_dict,
    write_encoder,
)

from mmseg_cod import Predictor
from mmseg_cod.io.errors import CODError

STOCK_TOOLS = Path(mmseg.__file__).parent / ".mim/tools"


def test_stock_train_and_test(project, tmp_path):
    Command(STOCK_TOOLS / "train.py", project.config, "--work-dir", tmp_path / "run").wait().assert_success()
    assert_same_tensors(read_state_dict(tmp_path / "run/epoch_2.pth"), read_state_dict(project.checkpoint))
    for flags in ([], ["--tta"]):
        flags = [project.config, project.checkpoint, *flags, "--show-dir", tmp_path / "visualizations", "--out"]
        Command(STOCK_TOOLS / "test.py", *flags, tmp_path / "stock").wait().assert_success()
        assert len(list(tmp_path.glob("visualizations/DEMO/*.png"))) == 7
        run_tool("test", *flags, tmp_path / "ours").assert_success()
        assert (tmp_path / "stock/DEMO/0003.png").read_bytes() == (tmp_path / "ours/DEMO/0003.png").read_bytes()


def test_init_model_fetches_the_frozen_encoder(project, tmp_path):
    image = project.image_directory / "0000.png"
    expected = Predictor(project.checkpoint, precision="float32")(image).probability
    model = init_model(str(project.config), str(project.checkpoint), device="cpu")
    assert model.dataset_meta["classes"] == ("background", "object")
    for source in (str(image), np.array(Image.open(image))[..., ::-1].copy()):  # MMSegmentation's arrays are BGR
        assert np.abs(inference_model(model, source).seg_logits.data[0].numpy() - expected).max() < 1e-4

    other = {"model.backbone.weights": str(write_encoder(tmp_path / "other.safetensors", seed=1))}
    with pytest.raises(CODError, match="trained on the frozen weights"):
        init_model(str(project.config), str(project.checkpoint), device="cpu", cfg_options=other)
    torch.save({"meta": {}, "state_dict": {"unrelated": torch.ones(1)}}, tmp_path / "unrelated.pth")
    with pytest.raises(CODError, match="another architecture"):
        init_model(str(project.config), str(tmp_path / "unrelated.pth"), device="cpu")


@pytest.mark.parametrize("parts", ["adapter", "res2net", "plain vit"])
def test_components_learn_five_classes_under_stock_heads(parts):
    cfg = build_narrow_config(FSANET if parts == "res2net" else FGSANET).model
    head = dict(in_channels=[32] * 4, in_index=[0, 1, 2, 3], channels=16, num_classes=5, norm_cfg=dict(type="BN"))
    cfg.auxiliary_head, cfg.decode_head = None, dict(type="SegformerHead", **head)
    if parts != "adapter":
        cfg.type, cfg.neck, cfg.test_cfg = "EncoderDecoder", None, dict(mode="whole")
    if parts == "res2net":
        cfg.backbone.out_indices = (1, 2, 3, 4)
        cfg.decode_head = dict(type="UPerHead", **head | dict(in_channels=[64, 128, 256, 512]))
    model = build_randomized_model(cfg).train()
    labels = torch.randint(5, (2, 1, 2, 2)).repeat_interleave(32, 2).repeat_interleave(32, 3)
    images = [(50 * label).expand(3, -1, -1).byte() for label in labels]
    optimizer = OptimWrapper(torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2))
    for _ in range(25):
        samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]
        log = model.train_step({"inputs": images, "data_samples": samples}, optimizer)
    assert log["decode.acc_seg"] > 80
    assert model.eval()(torch.randn(1, 3, 70, 45), mode="predict")[0].seg_logits.data.shape == (5, 70, 45)


def test_the_wheel_works_from_any_directory(project, tmp_path):
    def run(*command, path="", **options):
        env = {**os.environ, "PYTHONPATH": str(path)}
        return subprocess.run(
            [sys.executable, *command], cwd=tmp_path, env=env, capture_output=True, text=True, **options
        )

    ignored_files = shutil.ignore_patterns(".*", "data", "work_dirs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored_files)
    run("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", source, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    metadata = next(site.glob("*.dist-info/METADATA")).read_text().splitlines()
    required = [line for line in metadata if line.startswith("Requires-Dist") and "extra" not in line]
    conflicting_names = (": mm", "onedl", "opencv", "openvino", "torch", "timm", "heif", "tifffile", "imagecodecs")
    assert required and not [line for line in required if any(name in line for name in conflicting_names)]
    package_files = [path.relative_to(source) for path in (source / "mmseg_cod").rglob("*") if path.is_file()]
    assert [path for path in package_files if not (site / path).is_file()] == []
    assert all(
        (site / f"mmseg_cod/checkpoints/bundled/{name}.safetensors").stat().st_size < 30e6
        for name in ("default", "fast")
    )

    mim = site / "mmseg_cod/.mim"
    assert (mim / "configs/fgsanet/vit-l_uperpercv_512.py").is_file() and (mim / "tools/dist_train.sh").is_file()
    assert "fgsanet/vit-tiny_demo " in run("-m", "mmseg_cod", "configs", path=site).stdout
    assert "name is fgsanet/vit-tiny_demo" in run("-m", "mmseg_cod", "train", "vit-tiny_demo", path=site).stderr
    shutil.copytree(project.data, tmp_path / "data/demo")
    options = ["train_cfg.max_epochs=1", "train_dataloader.batch_size=4"]
    run(
        STOCK_TOOLS / "train.py",
        mim / "configs/fgsanet/vit-tiny_demo.py",
        "--cfg-options",
        *options,
        path=site,
        check=True,
    )
    assert (tmp_path / "work_dirs/vit-tiny_demo/epoch_1.pth").is_file()

    # -S leaves out site-packages, and with it the whole stack.
    for extra, command in (
        ("predict", ["-m", "mmseg_cod", "predict", "a.jpg", "-o", "out"]),
        ("onedl", [mim / "tools/train.py", FGSANET]),
    ):
        (message,) = run("-S", *command, path=site).stderr.splitlines()
        assert f'pip install ".[{extra}]"' in message


def test_run_resumes_on_the_other_stack_and_back(project, tmp_path):
    if not (python := os.environ.get("OTHER_STACK_PYTHON")):
        pytest.skip("needs OTHER_STACK_PYTHON, a Python with the other OpenMMLab stack")
    arguments = [project.config, "--work-dir", tmp_path, "--resume", project.checkpoint.with_name("epoch_1.pth")]
    subprocess.run([python, ROOT / "tools/train.py", *arguments], check=True)
    image = project.image_directory / "0000.png"
    expected, actual = (Predictor(path)(image).probability for path in (project.checkpoint, tmp_path / "epoch_2.pth"))
    assert np.abs(actual - expected).mean() < 0.02
    log = run_tool("train", *arguments[:-1]).assert_success()
    assert "resumed epoch: 2" in log and (tmp_path / "epoch_2.pth").is_file()
