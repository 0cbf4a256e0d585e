"""A researcher's own parts: registered FGSAttn cores, other backbones, `--import` and the example project."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest
import timm
import torch
from commands import ROOT, run_cli
from mmengine.config import Config
from mmseg.registry import MODELS
from safetensors.torch import save_file
from tiny import FGSANET, FSANET, SIDE, build_narrow_config

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.cli.user_modules import import_user_modules
from mmseg_cod.datasets.demo import generate_demo_data
from mmseg_cod.io.errors import CODError
from mmseg_cod.models import FGSAttn, TimmPyramid

SWIN_ARGS = dict(embed_dim=16, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1), img_size=SIDE)
PVT_ARGS = dict(embed_dims=(16, 32, 40, 64), depths=(1, 1, 1, 1))


def test_example_project_runs_by_its_documented_commands(tmp_path):
    directory = shutil.copytree(ROOT / "examples/spectral_gate", tmp_path / "project")
    generate_demo_data(directory / "data/demo", train=10, test=2)  # the README's dataset, with fewer images
    (directory / "data/demo/TestDataset/DEMO").with_name("CHAMELEON").symlink_to("DEMO")
    train, test, predict = map(
        shlex.split, re.findall(r"^    mmseg-cod (.*)", (directory / "README.md").read_text(), re.M)
    )
    assert "val/S" in run_cli(*train, "--cfg-options", "train_cfg.max_epochs=1", cwd=directory).assert_success()
    state = torch.load(directory / "run/best.pth", weights_only=True)["state_dict"]
    assert state["neck.fbnm.attentions.0.core.gains"].shape == (1, 1, 16, 16)
    assert "Over 30 of CHAMELEON's 76 images" in run_cli(*test, cwd=directory).assert_success()
    run_cli(*predict, cwd=directory).assert_success()
    assert len(list(directory.glob("run/predictions/map/*.png"))) == 2
    with pytest.raises(CODError, match=r"'SpectralGate'.*--import MODULE"):
        Predictor(directory / "run/best.pth")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


def test_module_is_imported_once_by_file_and_by_name(working_directory):
    (working_directory / "parts").mkdir()
    (working_directory / "parts/counted_module.py").write_text("with open('count', 'a') as file: file.write('x')")
    import_user_modules(["parts/counted_module.py", "counted_module"])
    assert (working_directory / "count").read_text() == "x"


@pytest.mark.parametrize(
    ("name", "error_type", "message"),
    [
        ("absent.module", CODError, "no such module"),
        (".relative", CODError, "no such module"),
        ("absent.py", CODError, "is not a file"),
        ("json.py", CODError, "belongs to another module"),
        ("incomplete", ModuleNotFoundError, "absent_dependency"),
    ],
)
def test_failed_import_names_its_cause(working_directory, name, error_type, message):
    (working_directory / "json.py").touch()
    (working_directory / "incomplete.py").write_text("import absent_dependency")
    with pytest.raises(error_type, match=message):
        import_user_modules([name])


def test_registered_core_equals_the_built_in_one():
    core = dict(type="Conv2d", in_channels=1, out_channels=1, kernel_size=7, padding=3, bias=False)
    reference, actual = (FGSAttn(4, (8, 8), core=choice, gated=False) for choice in ("conv", core))
    actual.load_state_dict(reference.state_dict())
    assert torch.equal(actual(features := torch.randn(2, 4, 8, 8)), reference(features))


def test_core_is_initialized_by_its_init_cfg():
    cfg = build_narrow_config(FGSANET).model.neck
    init_cfg = dict(type="Constant", layer="Conv2d", val=0.25)
    cfg.fgsattn = dict(core=dict(type="FPN", in_channels=[1], out_channels=1, num_outs=1, init_cfg=init_cfg))
    (neck := MODELS.build(cfg)).init_weights()
    assert (neck.fbfes[0].attention.core.fpn_convs[0].conv.weight == 0.25).all()


@pytest.mark.parametrize(
    ("core", "message"),
    [
        ("MyCore", r"core=dict\(type='MyCore'\)"),
        (dict(type="MyCore"), "custom_imports"),
        (dict(type="Conv2d", in_channels=1, out_channels=1, kernel_size=3), "must keep the shape"),
    ],
)
def test_invalid_core_is_rejected(core, message):
    with pytest.raises(CODError, match=message):
        FGSAttn(4, (8, 8), core=core)(torch.zeros(1, 4, 8, 8))


def build_fsanet_config(backbone, widths):
    cfg = build_narrow_config(FSANET)
    cfg.model.backbone, cfg.model.neck.in_channels = backbone, widths
    return cfg


MMPRETRAIN_CONVNEXT = dict(arch=dict(depths=[1] * 4, channels=[8, 16, 32, 64]), out_indices=(0, 1, 2, 3))
BACKBONES = {
    "stock pvt": (dict(type="TIMMBackbone", model_name="pvt_v2_b0", pretrained=False, **PVT_ARGS), (16, 32, 40, 64)),
    # The first level is 16x16x16, so only the others show that the channels come last.
    "stock swin": (
        dict(type="TIMMBackbone", model_name="swin_tiny_patch4_window7_224", pretrained=False, **SWIN_ARGS),
        (16, 32, 64, 128),
    ),
    "five levels": (dict(type="TIMMBackbone", model_name="test_resnet", pretrained=False), (32, 48, 192, 96)),
    "mmpretrain": (
        dict(_scope_="mmpretrain", type="ConvNeXt", gap_before_final_norm=False, **MMPRETRAIN_CONVNEXT),
        (8, 16, 32, 64),
    ),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone_trains_under_cfc_and_its_checkpoint_predicts(name, tmp_path):
    cfg = build_fsanet_config(*BACKBONES[name])
    model, images = MODELS.build(cfg.model), torch.randn(2, 3, SIDE, SIDE)
    with torch.autocast("cpu", torch.bfloat16):
        sum(model.compute_losses(images, (images[:, 0] > 0).float()).values()).backward()
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []
    write_checkpoint(tmp_path / "model.pth", build_checkpoint(model, cfg, {}))
    image = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
    inputs = (torch.from_numpy(image).permute(2, 0, 1) - model.data_preprocessor.mean) / model.data_preprocessor.std
    model.test_cfg.precision = "float32"
    expected = model.eval()(inputs[None], mode="predict")[0].seg_logits.data[0].numpy()
    assert np.abs(Predictor(tmp_path / "model.pth", precision="float32")(image).probability - expected).max() < 1e-4


def test_pooled_or_mismatched_levels_are_rejected():
    pooled_backbone = dict(type="mmpretrain.ConvNeXt", **MMPRETRAIN_CONVNEXT)
    for backbone, message in ((pooled_backbone, r"\[\(8,\), \(16,\)"), (BACKBONES["stock pvt"][0], r"\(40, 4, 4\)")):
        with pytest.raises(CODError, match=message):
            MODELS.build(build_fsanet_config(backbone, (8, 16, 32, 64)).model)(torch.zeros(2, 3, SIDE, SIDE))


@pytest.mark.parametrize(
    ("model_name", "model_args"),
    [("pvt_v2_b0", PVT_ARGS), ("swin_tiny_patch4_window7_224", SWIN_ARGS), ("test_efficientnet", {})],
)
def test_timm_pyramid_loads_a_classifier_and_gives_its_features(model_name, model_args, tmp_path):
    classifier, images = timm.create_model(model_name, **model_args).eval(), torch.randn(1, 3, SIDE, SIDE)
    save_file(classifier.state_dict(), weights := tmp_path / "model.safetensors")
    (backbone := TimmPyramid(model_name, str(weights), model_args=model_args).eval()).init_weights()
    expected = classifier.forward_intermediates(images, indices=4, intermediates_only=True)
    torch.testing.assert_close(list(backbone(images)), expected)

    save_file({"other.weight": torch.zeros(1)}, weights)
    with pytest.raises(CODError, match="does not match timm's"):
        backbone.init_weights()


def test_pvtv2_config_has_the_widths_of_its_backbone():
    cfg = Config.fromfile(FSANET.with_name("pvtv2-b2_352.py")).model
    with torch.device("meta"):
        assert timm.create_model(cfg.backbone.model_name, features_only=True).feature_info.channels() == list(
            cfg.neck.in_channels
        )
    assert cfg.backbone.weights == f"hf-hub:{timm.get_pretrained_cfg('pvt_v2_b2').hf_hub_id}"


def test_timm_backbone_keeps_its_activations_under_sync_bn():
    backbone, image = TimmPyramid("mobilenetv3_small_050", None).train(), torch.randn(2, 3, 64, 64)
    expected = backbone(image)
    torch.testing.assert_close(torch.nn.SyncBatchNorm.convert_sync_batchnorm(backbone)(image), expected)
