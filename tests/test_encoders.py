"""Encoders against timm's own features, and pretrained files in their published layouts."""

import copy
import functools
import http.server
import re
import threading

import pytest
import timm
import torch
from mmseg.registry import MODELS
from safetensors.torch import save_file
from tiny import (
    CONFIGS,
    FGSANET,
    build_narrow_config,
    build_randomized_model,
    randomize_parameters,
    write_encoder,
)

from mmseg_cod.checkpoints.stored_state import build_stored_state
from mmseg_cod.export.inference_network import build_inference_model
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.io.errors import CODError
from mmseg_cod.models import FiveLevelResNet, LadderViT, TimmBEiT, TimmRoPEViT, TimmSAM, TimmViT, UniPerceiverViT

SMALL = dict(embed_dim=32, depth=4, num_heads=2)


@pytest.mark.parametrize(
    ("backbone", "name"),
    [
        (TimmViT, "vit_large_patch14_dinov2"),
        (TimmViT, "vit_small_patch14_reg4_dinov2"),
        (TimmViT, "vit_large_patch16_384"),
        (TimmRoPEViT, "vit_large_patch16_dinov3"),
        (TimmBEiT, "beit_large_patch16_224"),
        (TimmSAM, "samvit_large_patch16"),
    ],
)
def test_encoder_matches_timm(backbone, name, tmp_path):
    args = SMALL | ({"global_attn_indexes": (1, 3)} if backbone is TimmSAM else {})
    file = str(tmp_path / "model.safetensors")
    save_file(randomize_parameters(timm.create_model(name, **args)).state_dict(), file)
    image = view = torch.randn(2, 3, 96, 160)
    if "patch14" in name:
        view = torch.nn.functional.interpolate(image, (84, 140), mode="bicubic")
    sized = {} if backbone is TimmSAM else {"img_size": tuple(view.shape[2:])}  # timm resizes tables on loading
    overlay = {"file": file, "custom_load": False}
    reference = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **args, **sized).eval()
    actual = backbone(name, file, args).eval()
    with torch.no_grad():
        expected = reference.forward_intermediates(view, indices=[0, 1, 2, 3], intermediates_only=True)
        torch.testing.assert_close(list(actual(image)), expected, atol=1e-4, rtol=1e-4)
    assert not any(parameter.requires_grad for parameter in actual.parameters())


def test_resnet_matches_timm(tmp_path):
    reference = timm.create_model("resnet50", zero_init_last=False).eval()
    torch.save(reference.state_dict(), tmp_path / "resnet.pth")
    actual = FiveLevelResNet(str(tmp_path / "resnet.pth"))
    actual.init_weights()
    actual.eval()
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(actual(image)[-1], reference.forward_features(image), atol=1e-3, rtol=1e-4)


def test_sam_loads_from_metas_layout(tmp_path):
    state = randomize_parameters(timm.create_model("samvit_large_patch16", **SMALL)).state_dict()
    published = {f"image_encoder.{key.replace('mlp.fc', 'mlp.lin')}": value for key, value in state.items()}
    torch.save(published | {"mask_decoder.iou_token.weight": torch.ones(1)}, tmp_path / "sam.pth")
    actual = TimmSAM("samvit_large_patch16", str(tmp_path / "sam.pth"), SMALL)
    actual.init_weights()
    assert all(torch.equal(value, state[key]) for key, value in actual.state_dict().items())


def build_uniperceiver_state(width=32, depth=2):
    """ViT-Adapter's conversion of the checkpoint, with the unused tensor that it probably has."""
    shapes = {
        "visual_embed.patch_embed.proj.weight": (width, 3, 16, 16),
        "visual_embed.patch_embed.proj.bias": (width,),
        "visual_embed.patch_embed.spatial_pos_embed.weight": (196, width),
        "visual_embed.patch_embed.temporal_pos_embed.weight": (8, width),
        "visual_embed.embeddings_norm.weight": (width,),
        "visual_embed.embeddings_norm.bias": (width,),
        "visual_embed.embeddings_type.weight": (1, width),
    }
    layer = {"self_attn.in_proj": (3 * width, width), "self_attn.out_proj": (width, width)}
    layer |= {"linear1": (4 * width, width), "linear2": (width, 4 * width), "norm1": (width,), "norm2": (width,)}
    for index in range(depth):
        for name, shape in layer.items():
            shapes |= {f"layers.{index}.{name}.weight": shape, f"layers.{index}.{name}.bias": shape[:1]}
        shapes |= {f"layers.{index}.gamma_1": (width,), f"layers.{index}.gamma_2": (width,)}
    return {key: 0.1 * torch.randn(shape) for key, shape in shapes.items()}


def load_encoder(source):
    encoder = UniPerceiverViT(str(source), 32, depth=2, num_heads=2)
    encoder.init_weights()
    return encoder


def test_uniperceiver_loads_both_layouts_from_a_file_and_a_url(tmp_path, monkeypatch):
    converted, original = build_uniperceiver_state(), {"token_embed.weight": torch.ones(3)}
    for key, value in converted.items():
        key = key.replace("visual_embed.patch_embed.proj.", "video_embed.embeddings.")
        key = key.replace("visual_embed.patch_embed.", "video_embed.embeddings_st_pos.")
        key = key.replace("visual_embed.", "video_embed.").replace("in_proj.", "in_proj_")
        original[re.sub("^layers", "fused_encoder.layers", key)] = value
    torch.save(converted, tmp_path / "converted.pth")
    torch.save({"model": original}, tmp_path / "original.pth")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/original.pth"
        downloaded = load_encoder(url)
        with pytest.raises(CODError, match=r"Fetch http://127\S+/absent.pth"):
            load_encoder(url.replace("original", "absent"))
        server.shutdown()
    assert downloaded.checksum == load_encoder(tmp_path / "converted.pth").checksum == load_encoder(url).checksum
    assert torch.equal(downloaded.blocks[1].attn.qkv.weight, converted["layers.1.self_attn.in_proj.weight"])


@pytest.mark.parametrize(("tensor", "message"), [(None, "is missing"), (torch.ones(7), r"has shape \(7,\)")])
def test_a_missing_or_mismatched_tensor_is_an_error(tmp_path, tensor, message):
    state = build_uniperceiver_state() | {"layers.1.gamma_2": tensor}
    torch.save({key: value for key, value in state.items() if value is not None}, tmp_path / "w.pth")
    with pytest.raises(CODError, match=f"w.pth .*blocks.1.ls2.gamma {message}"):
        load_encoder(tmp_path / "w.pth")


@pytest.mark.parametrize(
    "use_encoder",
    [
        lambda encoder: encoder(torch.ones(1, 3, 32, 32)),
        lambda encoder: encoder.run_layers(torch.arange(128.0).view(1, 4, 32), (2, 2), 0, 2),
        lambda encoder: torch.nn.Sequential(encoder).state_dict(),
        lambda encoder: list(copy.deepcopy(encoder).parameters()),
    ],
    ids=["forward", "run_layers", "state_dict", "deepcopy"],
)
def test_first_use_without_init_weights_loads_the_pretrained_weights(tmp_path, use_encoder):
    torch.save(build_uniperceiver_state(), tmp_path / "w.pth")
    encoder = UniPerceiverViT(str(tmp_path / "w.pth"), 32, depth=2, num_heads=2)
    assert not any(parameter.any() for parameter in encoder.blocks.parameters())
    torch.testing.assert_close(use_encoder(encoder), use_encoder(load_encoder(tmp_path / "w.pth")))


@pytest.mark.parametrize("tuning", ["frozen", "full"])
def test_complete_checkpoint_is_not_overwritten_by_the_pretrained_weights(tmp_path, tuning):
    cfg, image = build_narrow_config(FGSANET).model, torch.randn(1, 3, 64, 64)
    cfg.backbone.update(depth=4, tuning=tuning)
    trained = build_randomized_model(cfg)
    cfg.backbone.weights = str(tmp_path / "absent.safetensors")
    model = MODELS.build(cfg).eval()
    model.load_state_dict(build_stored_state(trained))
    torch.testing.assert_close(model(image), trained(image))


@pytest.mark.parametrize("tuning", ["lora", "lora_all"])
@pytest.mark.parametrize(
    ("backbone", "name", "args"),
    [
        (TimmViT, "vit_small_patch14_dinov2", {}),
        (TimmRoPEViT, "vit_small_patch16_dinov3_qkvb", {}),
        (TimmRoPEViT, "vit_small_plus_patch16_dinov3", {"qkv_fused": False}),
        (TimmBEiT, "beit_base_patch16_224", {}),
        (TimmSAM, "samvit_base_patch16", {"global_attn_indexes": (1,), "window_size": 2}),
    ],
    ids=["dinov2", "dinov3", "unfused", "beit", "sam"],
)
def test_lora_equals_a_frozen_encoder_with_updated_weights(backbone, name, args, tuning):
    cfg, image = build_narrow_config(CONFIGS / "fgsanet/vit-l_frozen_512.py").model, torch.randn(2, 3, 64, 64)
    cfg.backbone = dict(type=backbone.__name__, model_name=name, weights=None, model_args=SMALL | args, tuning=tuning)
    cfg.test_cfg.precision = "float32"
    model = MODELS.build(cfg).eval()
    state = copy.deepcopy(randomize_parameters(model.backbone).state_dict())
    for key in [key for key in state if re.search(r"\.lora\w*\.0\.weight$", key)]:
        layer, update = key.removesuffix(".0.weight").rsplit(".", 1)
        rows = {"lora": slice(None), "lora_q": slice(0, 32), "lora_v": slice(64, 96)}[update]
        state[f"{layer}.weight"][rows] += state.pop(f"{layer}.{update}.2.weight") @ state.pop(key)
    reference = backbone(name, None, SMALL | args).eval()
    reference.load_state_dict(state)
    merged = build_inference_model(model).backbone
    assert not [key for key in merged.state_dict() if "lora" in key]
    optimize_layers(optimized := copy.deepcopy(model.backbone))
    for encoder in (model.backbone, optimized, merged):
        torch.testing.assert_close(encoder(image), reference(image), atol=1e-4, rtol=1e-4)
    optimized(image)[-1].sum().backward()
    assert all(("lora" in key) == (p.grad is not None) for key, p in optimized.named_parameters())


@pytest.mark.parametrize("tuning", ["series", "parallel", "lora", "lora_all"])
def test_tuning_starts_from_the_pretrained_function(tmp_path, tuning):
    file, image = str(write_encoder(tmp_path / "w.safetensors")), torch.randn(1, 3, 32, 32)
    tuned = UniPerceiverViT(file, 32, 4, 2, tuning=tuning, tuned_from=2)
    torch.testing.assert_close(tuned(image), UniPerceiverViT(file, 32, 4, 2)(image))
    trained = {name.split(".")[1] for name, parameter in tuned.named_parameters() if parameter.requires_grad}
    assert trained == {"2", "3"}


def test_cached_features_are_reused_and_never_stale(tmp_path):
    def build_ladder(seed, cache_dir):
        cfg = build_narrow_config(CONFIGS / "fgsanet/dinov2-s_ladder_512.py").model
        file = str(write_encoder(tmp_path / f"{seed}.safetensors", seed))
        encoder = dict(type="UniPerceiverViT", weights=file, embed_dims=32, depth=4, num_heads=2)
        cfg.backbone.update(tap_layers=(2, 4), drop_rate=0.0, drop_path_rate=0.0, cache_dir=cache_dir)
        cfg.backbone.encoder = encoder | dict(tuning="lora", tuned_from=2)
        return build_randomized_model(cfg).backbone.train()

    images = torch.randn(2, 3, 64, 64)
    for seed in (0, 1):  # the second encoder must not get the first one's features
        cached, direct = build_ladder(seed, str(tmp_path / "cache")), build_ladder(seed, None)
        first = cached.embed_image(images)
        torch.testing.assert_close(first, direct.embed_image(images), atol=0.02, rtol=0)
        cached.encoder.blocks[0].forward = None
        assert torch.equal(cached.embed_image(images), first)


def test_fixed_lora_layers_are_cached_under_their_own_values(tmp_path):
    file, images = str(write_encoder(tmp_path / "w.safetensors")), torch.randn(2, 3, 64, 64)
    encoder = dict(type="UniPerceiverViT", weights=file, embed_dims=32, depth=4, num_heads=2, tuning="lora_all")
    ladder = LadderViT(encoder, (2, 4), 32, 1, 2, cache_dir=str(tmp_path / "cache"), trained_from=2)
    assert {name.split(".")[1] for name, p in ladder.encoder.named_parameters() if p.requires_grad} == {"2", "3"}
    for _ in range(2):  # the second pass has other fixed tensors, and must not get the first one's features
        for name, parameter in ladder.encoder.blocks[0].named_parameters():
            if "lora" in name:
                parameter.normal_(std=0.3)
        cached = ladder.train().embed_image(images)
        torch.testing.assert_close(cached, ladder.eval().embed_image(images), atol=0.02, rtol=0)
    ladder.encoder.blocks[0].forward = None
    assert torch.equal(ladder.train().embed_image(images), cached)


def test_encoder_settings_are_part_of_the_cache_key(tmp_path):
    file, images = str(tmp_path / "w.safetensors"), torch.randn(1, 3, 32, 32)
    save_file(randomize_parameters(timm.create_model("vit_tiny_patch16_224", **SMALL)).state_dict(), file)

    def build_ladder(**model_args):
        encoder = dict(type="TimmViT", model_name="vit_tiny_patch16_224", weights=file, model_args=SMALL | model_args)
        return LadderViT(encoder, (4,), 32, 1, 2, cache_dir=str(tmp_path / "cache"))

    for ladder in (build_ladder(), build_ladder(act_layer="sigmoid")):  # the same tensors, and so the same checksum
        torch.testing.assert_close(ladder.embed_image(images), ladder.eval().embed_image(images), atol=0.02, rtol=0)
    with pytest.raises(CODError, match="cannot be cached"):
        build_ladder(proj_drop_rate=0.1)


def test_tuned_encoder_reuses_features_cached_by_frozen_encoder(tmp_path):
    def build_ladder(taps, **tuning):
        file = str(write_encoder(tmp_path / "w.safetensors"))
        encoder = dict(type="UniPerceiverViT", weights=file, embed_dims=32, depth=4, num_heads=2, **tuning)
        torch.manual_seed(0)
        return LadderViT(encoder, taps, 32, 1, 2, cache_dir=str(tmp_path / "cache"))

    images, tuned = torch.randn(2, 3, 64, 64), build_ladder((2, 4), tuning="lora_all", tuned_from=2)
    expected = tuned.eval().embed_image(images)
    build_ladder((2, 3)).embed_image(images)
    more = build_ladder((1, 4))  # layers that the cache lacks are computed, and kept beside the others
    torch.testing.assert_close(more.embed_image(images), more.eval().embed_image(images), atol=0.02, rtol=0)
    tuned.encoder.blocks[0].forward = None
    torch.testing.assert_close(tuned.train().embed_image(images), expected, atol=0.02, rtol=0)
    assert len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize("tuning", ["series", "lora", "lora_all"])
def test_frozen_checkpoint_gives_same_output_in_tuned_model(tmp_path, tuning):
    cfg = build_narrow_config(FGSANET).model
    cfg.backbone.update(depth=4, weights=str(write_encoder(tmp_path / "w.safetensors")))
    frozen, image = build_randomized_model(cfg), torch.randn(1, 3, 64, 64)
    cfg.backbone.update(tuning=tuning, tuned_from=2)
    tuned = build_randomized_model(cfg)  # its additions are not zero
    state = build_stored_state(tuned)
    tuned.load_state_dict(build_stored_state(frozen))
    torch.testing.assert_close(tuned(image), frozen(image), atol=1e-4, rtol=0)

    del state[next(key for key in state if key.startswith("backbone."))]
    with pytest.raises(CODError, match="another architecture"):
        tuned.load_state_dict(state)
