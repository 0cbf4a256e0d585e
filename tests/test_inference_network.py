"""Stock models under torch's tools, the layer replacements, and the inference network for each target."""

import copy

import pytest
import torch
from mmengine.utils import digit_version
from safetensors.torch import load_file, save_file
from test_imports import build_import_graph
from tiny import (
    CONFIGS,
    FGSANET,
    FSANET,
    SIDE,
    assert_same_tensors,
    build_narrow_config,
    build_randomized_model,
    randomize_parameters,
)
from torch.utils.flop_counter import FlopCounterMode

from mmseg_cod.export.inference_network import build_inference_model, build_inference_network
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.io.errors import CODError
from mmseg_cod.models import TimmViT

requires_export = pytest.mark.skipif(digit_version(torch.__version__) < (2, 6), reason="needs torch 2.6 or later")


def build_lora_config():
    cfg = build_narrow_config(CONFIGS / "fgsanet/dinov2-s_lora_512.py").model
    cfg.backbone.update(tap_layers=(1, 2), depth=1)
    cfg.backbone.encoder.update(tuned_from=1)
    cfg.backbone.encoder.model_args.depth = 2
    cfg.test_cfg.precision = "float32"
    return cfg


def generate_pixels():
    return torch.randint(256, (2, 3, SIDE, SIDE), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def compute_reference_logits(model, rgb):
    """The unmodified model behind its own preprocessor, which takes BGR."""
    inputs = model.data_preprocessor({"inputs": list(rgb.flip(1))})["inputs"]
    return model.encode_decode(inputs, [{"img_shape": rgb.shape[2:]}])


@torch.no_grad()
def test_flop_counter_counts_every_linear_layer_of_an_unmodified_model():
    model, expected = build_randomized_model(build_lora_config()), {}
    for name, layer in model.named_modules():
        if isinstance(getattr(layer, "weight", None), torch.Tensor) and layer.weight.ndim == 2:
            assert type(layer) is torch.nn.Linear or hasattr(layer, "lora")
            layer.register_forward_pre_hook(
                lambda layer, args, name=name: expected.update({name: 2 * args[0].numel() * len(layer.weight)})
            )
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 3, SIDE, SIDE))
    counts = counter.get_flop_counts()["Global"]
    assert len(expected) > 30
    assert counts[torch.ops.aten.addmm] + counts[torch.ops.aten.mm] == sum(expected.values())


@requires_export
@pytest.mark.parametrize("path", [FGSANET, FSANET, None], ids=["fgsanet", "fsanet", "lora"])
@torch.no_grad()
def test_torch_export_records_an_unmodified_model_with_aten_operators(path):
    cfg = build_narrow_config(path).model if path else build_lora_config()
    if path == FGSANET:
        cfg.backbone.depth = 1
        cfg.neck.update(num_groups=1, last_extractors=1)
    model, (example, image) = build_randomized_model(cfg), torch.randn(2, 1, 3, 2 * SIDE, SIDE)
    program = torch.export.export(model, (example,))
    assert {node.target.namespace for node in program.graph.nodes if hasattr(node.target, "namespace")} <= {
        "aten",
        "higher_order",  # autocast regions
    }
    torch.testing.assert_close(program.module()(image), model(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", ["eager", "compile"])
def test_optimize_layers_keeps_parameters_keys_and_random_state(backend):
    model, image = build_randomized_model(build_lora_config()), torch.randn(2, 3, SIDE, SIDE)
    parameters, keys, expected = list(model.parameters()), list(model.state_dict()), model(image)
    random_state = torch.get_rng_state()
    optimize_layers(model, "compile" if backend == "eager" else "eager")
    optimize_layers(model, backend)
    assert torch.equal(torch.get_rng_state(), random_state) and list(model.state_dict()) == keys
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    with torch.inference_mode():
        torch.testing.assert_close(model(image), expected, atol=1e-3, rtol=0)
    model.train()(image).sum().backward()  # uses the tables that inference mode cached


@pytest.mark.parametrize("target", ["torch", "onnx"])
@pytest.mark.parametrize(("out_channels", "bgr_to_rgb"), [(1, True), (2, False)])
def test_network_matches_the_model_and_does_not_modify_it(target, out_channels, bgr_to_rgb):
    cfg = build_lora_config()
    cfg.data_preprocessor.bgr_to_rgb = bgr_to_rgb
    cfg.decode_head.update(out_channels=out_channels, threshold=0.5)
    model, rgb = build_randomized_model(cfg), generate_pixels()
    expected, state = compute_reference_logits(model, rgb), copy.deepcopy(model.state_dict())
    optimize_layers(model.train())  # as during validation
    network = build_inference_network(model, target, "float32")
    expected = expected.diff(dim=1) if out_channels == 2 else expected
    torch.testing.assert_close(network(rgb), expected, atol=1e-3, rtol=0)
    assert not [key for key in network.state_dict() if "lora" in key]

    bfloat16_model = build_inference_model(model, precision="bfloat16")
    assert model.training and model.test_cfg.precision == "float32"
    assert_same_tensors(model.state_dict(), state)
    assert bfloat16_model.backbone.encoder.pos_embed.data_ptr() == model.backbone.encoder.pos_embed.data_ptr()


def test_multi_class_model_folds_but_has_no_binary_network():
    cfg = build_lora_config()
    cfg.decode_head.update(num_classes=3, out_channels=3, threshold=None)
    model, rgb = build_randomized_model(cfg), generate_pixels()
    actual, expected = (compute_reference_logits(m, rgb) for m in (build_inference_model(model), model))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    with pytest.raises(CODError, match="3 classes"):
        build_inference_network(model, "torch")


@requires_export
@torch.no_grad()
def test_unmerged_graph_computes_from_the_pretrained_tensors(tmp_path):
    """The graph of one encoder file gives another file's logits after its parameters are replaced by name."""
    cfg, rgb, paths = build_lora_config(), generate_pixels(), [str(tmp_path / f"{seed}.safetensors") for seed in (0, 1)]
    encoder_cfg = cfg.backbone.encoder
    for seed, path in enumerate(paths):
        encoder = randomize_parameters(TimmViT(encoder_cfg.model_name, None, encoder_cfg.model_args), seed)
        save_file(encoder.state_dict(), path)
    encoder_cfg.weights = paths[0]
    model = build_randomized_model(cfg)
    network = build_inference_network(model, "onnx", merge_weights=False)
    original_logits = network(rgb)
    graph = torch.export.export(network, (rgb,)).module()

    encoder_state = graph.get_submodule("segmentor.backbone.encoder").state_dict()
    assert_same_tensors({key: t for key, t in encoder_state.items() if "lora" not in key}, load_file(paths[0]))
    model = copy.deepcopy(model)
    for module in (model.backbone.encoder, graph.get_submodule("segmentor.backbone.encoder")):
        module.load_state_dict(load_file(paths[1]), strict=False)
    expected = compute_reference_logits(model, rgb)
    assert (expected - original_logits).abs().max() > 0.1
    torch.testing.assert_close(graph(rgb), expected, atol=1e-3, rtol=0)


def test_checkpoint_modules_that_models_import_do_not_import_models():
    """Importing any module of ``models`` runs the package's ``__init__``, which would close a cycle."""
    graph = build_import_graph()
    dependencies = {"mmseg_cod.checkpoints.stored_state", "mmseg_cod.checkpoints.pretrained_module"}
    for _ in graph:
        dependencies |= {name for module in dependencies for name in graph.get(module, ())}
    assert "mmseg_cod.checkpoints.tensor_files" in dependencies
    assert [name for name in dependencies if name.startswith("mmseg_cod.models")] == []
