"""``init_cfg`` and ``norm_cfg`` with stored checkpoints and the inference folds. See also test_contract.py."""

import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import MODELS
from tiny import FGSANET, FSANET, WIDTH, assert_same_tensors, build_narrow_config, build_randomized_model, write_encoder
from torch.nn.modules.batchnorm import _BatchNorm

from mmseg_cod.checkpoints.stored_state import build_stored_state
from mmseg_cod.export.inference_network import build_inference_model
from mmseg_cod.io.errors import CODError


def build_model_config(path, **backbone_arguments):
    cfg = build_narrow_config(path).model
    cfg.backbone.update(dict(depth=4) if path == FGSANET else {}, **backbone_arguments)
    cfg.test_cfg.precision, cfg.auxiliary_head = "float32", None
    return cfg


@pytest.mark.parametrize("path", [FGSANET, FSANET], ids=["fgsanet", "fsanet"])
@pytest.mark.parametrize("is_reverted", [False, True])
def test_sync_batch_norm_loads_a_batch_norm_checkpoint_and_folds(path, is_reverted):
    cfg = build_model_config(path)
    reference = build_randomized_model(cfg)
    for part in ("neck", "decode_head", *(["backbone"] if path == FSANET else [])):
        cfg[part].norm_cfg = dict(type="SyncBN")
    model = revert_sync_batchnorm(MODELS.build(cfg)) if is_reverted else MODELS.build(cfg)
    model.load_state_dict(build_stored_state(reference))
    models = build_inference_model(model), build_inference_model(reference)
    assert len({sum(isinstance(layer, _BatchNorm) for layer in folded.modules()) for folded in models}) == 1
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(models[0](image), reference(image), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("norm_cfg", "message"), [(dict(type="GN", num_groups=5), "divisor N of 32"), (dict(type="LN"), "type='BN'")]
)
def test_unusable_norm_cfg_names_the_working_line(norm_cfg, message):
    with pytest.raises(CODError, match=message):
        MODELS.build(dict(type="SimplePyramidNeck", embed_dims=WIDTH, norm_cfg=norm_cfg))


def test_init_cfg_replaces_weights_and_the_checkpoint_is_self_contained(tmp_path):
    path = write_encoder(tmp_path / "encoder.safetensors")
    expected = MODELS.build(build_model_config(FGSANET, weights=str(path))).backbone.state_dict()
    init_cfg = dict(type="Pretrained", checkpoint=str(path))
    model = build_randomized_model(build_model_config(FGSANET, weights="absent.pth", init_cfg=init_cfg))
    restored = MODELS.build(build_model_config(FGSANET, weights="absent.pth"))  # init_model removes init_cfg
    restored.load_state_dict(build_stored_state(model))
    assert_same_tensors(restored.backbone.state_dict(), expected)


def test_init_cfg_reads_the_backbone_of_a_checkpoint_that_omits_frozen_tensors(tmp_path):
    arguments = dict(weights=str(write_encoder(tmp_path / "encoder.safetensors")), tuning="lora")
    trained = build_randomized_model(build_model_config(FGSANET, **arguments))
    torch.save({"state_dict": build_stored_state(trained)}, tmp_path / "trained.pth")
    init_cfg = dict(type="Pretrained", checkpoint=str(tmp_path / "trained.pth"))

    def initialize_backbone(**overrides):
        backbone = MODELS.build(build_model_config(FGSANET, **arguments | overrides).backbone)
        backbone.init_weights()
        return backbone.state_dict()

    with pytest.raises(CODError, match=r"prefix='backbone\.'"):
        initialize_backbone(init_cfg=init_cfg)
    init_cfg["prefix"] = "backbone."
    assert_same_tensors(initialize_backbone(init_cfg=init_cfg), trained.backbone.state_dict())
    with pytest.raises(CODError, match="is missing"):
        initialize_backbone(init_cfg=init_cfg, weights=None)
    with pytest.raises(CODError, match="trained on other frozen weights"):
        initialize_backbone(init_cfg=init_cfg, weights=str(write_encoder(tmp_path / "other.safetensors", seed=1)))
