"""The contract that every config satisfies, and the papers' two configs at full size."""

import copy
import shutil

import numpy as np
import pytest
import torch
import yaml
from commands import ROOT, run_tool
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmseg.registry import DATASETS, MODELS
from tiny import CONFIGS, FGSANET, FSANET, build_narrow_config, build_randomized_model

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.models.precision import has_cpu_feature

LEAF_CONFIGS = sorted(CONFIGS.glob("f*/*.py"))


def build_training_batch(cfg, project):
    np.random.seed(0)
    dataset = DATASETS.build({**cfg.train_dataloader.dataset, "data_root": project.data, "verify": False})
    return pseudo_collate([dataset[0], dataset[1]])


def run_training_step(cfg, model, batch, **wrapper):
    """Take one optimizer step, and return the gradients that it used."""
    optimizer = build_optim_wrapper(model, {**copy.deepcopy(cfg.optim_wrapper), **wrapper})
    gradients = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.register_hook(lambda grad, name=name: gradients.update({name: grad}))
    torch.manual_seed(0)
    assert model.train().train_step(copy.deepcopy(batch), optimizer)["loss"].isfinite()
    assert gradients.keys() == {name for name, p in model.named_parameters() if p.requires_grad}
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    return gradients


def mark_ablation(path):
    is_ablation = path.stem.startswith(("vit-l_", "res2net50_")) and path not in (FGSANET, FSANET)
    return pytest.param(path, marks=[pytest.mark.single_stack] if is_ablation else [], id=path.stem)


@pytest.mark.parametrize("path", [mark_ablation(path) for path in LEAF_CONFIGS])
def test_config_trains_saves_loads_and_predicts(path, project, tmp_path):
    cfg = build_narrow_config(path)
    batch = build_training_batch(cfg, project)
    model = build_randomized_model(cfg.model)
    gradients = run_training_step(cfg, copy.deepcopy(model), batch, type="OptimWrapper")
    assert np.mean([bool(gradient.any()) for gradient in gradients.values()]) > 0.9

    recomputing = copy.deepcopy(cfg.model)
    recomputing.backbone.with_cp = True
    if recomputing.neck.type == "FGSAAdapterNeck":
        recomputing.neck.with_cp = True
    other = MODELS.build(recomputing)
    other.load_state_dict(model.state_dict())
    optimize_layers(other)
    run_training_step(cfg, other, batch, type="BFloat16OptimWrapper")

    write_checkpoint(tmp_path / "model.pth", build_checkpoint(model, cfg, {}))
    predictor = Predictor(tmp_path / "model.pth", precision="float32")
    image = np.random.default_rng(0).integers(0, 256, (50, 90, 3), dtype=np.uint8)
    model.test_cfg.precision = "float32"
    with torch.no_grad():  # the model as it trained, against the loaded and folded one
        sample = Compose(cfg.test_pipeline)({"img": image[..., ::-1].copy()})
        expected = model.test_step(pseudo_collate([sample]))[0].seg_logits.data[0]
    assert expected.shape == (50, 90) and expected.std() > 1e-3
    assert np.abs(predictor(image).probability - expected.numpy()).max() < 1e-4


@pytest.mark.parametrize("path", [FGSANET, FSANET], ids=["fgsanet", "fsanet"])
def test_checkpointing_changes_neither_gradients_nor_statistics(path, project):
    cfg = build_narrow_config(path)
    batch, results = build_training_batch(cfg, project), []
    for with_cp in (False, True):
        cfg.model.backbone.with_cp = with_cp
        if path == FGSANET:
            cfg.model.neck.with_cp = with_cp
        model = build_randomized_model(cfg.model)
        results.append(
            run_training_step(cfg, model, batch) | {k: v for k, v in model.named_buffers() if "running" in k}
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("name", "trainable", "frozen"),
    [
        ("fsanet/res2net50_352", 26_862_508, 0),
        ("fgsanet/vit-l_uperpercv_512", 59_958_008, 303_356_928),
        ("fgsanet/vit-l_vit-adapter_512", 59_951_300 - 770, 303_356_928),  # 770: the heads' second logits
        ("fgsanet/vit-l_frozen_512", 49_302_532 - 770, 303_356_928),
    ],
)
def test_parameter_counts(name, trainable, frozen):
    parameters = list(MODELS.build(Config.fromfile(CONFIGS / f"{name}.py").model).parameters())
    assert sum(p.numel() for p in parameters if p.requires_grad) == trainable
    assert sum(p.numel() for p in parameters if not p.requires_grad) == frozen


@pytest.mark.full_size
def test_the_full_vit_l_takes_a_step(project):
    cfg = Config.fromfile(FGSANET)
    cfg.model.backbone.weights = None
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    optimize_layers(model)
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    wrapper = "BFloat16OptimWrapper" if has_cpu_feature("avx512_bf16") else "OptimWrapper"
    gradients = run_training_step(cfg, model, build_training_batch(cfg, project), type=wrapper)
    for name, parameter in model.named_parameters():
        if name.startswith("backbone."):
            assert name not in gradients and torch.equal(parameter, before[name])
        elif gradients[name].abs().max() > 1e-6:
            assert not torch.equal(parameter, before[name]), name
    assert gradients["neck.fbnm.injector.gamma"].any()  # through all 24 frozen layers


def test_layer_decay_reaches_every_layer():
    cfg = build_narrow_config(CONFIGS / "fgsanet/vit-l_full-tuning_512.py")
    model = MODELS.build(cfg.model)
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    settings = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    for name, expected in {
        "backbone.patch_embed.weight": (6e-5 * 0.8**25, 0.05),
        "backbone.blocks.0.attn.qkv.weight": (6e-5 * 0.8**24, 0.05),
        "backbone.blocks.23.mlp.fc2.bias": (6e-5 * 0.8, 0),
        "decode_head.conv_seg.weight": (6e-5, 0.05),
    }.items():
        assert settings[model.get_parameter(name)] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["fsanet", "fgsanet", "baselines"])
def test_the_metafile_lists_every_config_and_the_readme_follows_it(method, tmp_path):
    models = yaml.safe_load((CONFIGS / method / "metafile.yaml").read_text())["Models"]
    assert sorted(ROOT / model["Config"] for model in models) == sorted(CONFIGS.glob(f"{method}/*.py"))
    readme = shutil.copytree(CONFIGS / method, tmp_path / method) / "README.md"
    readme.write_text("<!-- table -->\n<!-- end -->")
    run_tool("render_tables", tmp_path).assert_success()
    assert readme.read_text().count(".py) |") == len(models)
    assert readme.read_text() in (CONFIGS / method / "README.md").read_text()
