"""Small versions of the real configs, and data for them."""

from functools import cached_property
from pathlib import Path

import torch
from commands import ROOT, run_tool
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS
from safetensors.torch import save_file

import mmseg_cod.register  # noqa: F401
from mmseg_cod.datasets.demo import generate_demo_data
from mmseg_cod.models import UniPerceiverViT

CONFIGS = ROOT / "configs"
FGSANET = CONFIGS / "fgsanet/vit-l_uperpercv_512.py"
FSANET = CONFIGS / "fsanet/res2net50_352.py"
LADDER = CONFIGS / "fgsanet/dinov2-s_ladder_512.py"
WIDTH, SIDE = 32, 64
init_default_scope("mmseg")


def shrink_sizes(node):
    if isinstance(node, dict):
        for key in ("size", "img_size", "crop_size", "stride"):
            if key in node:
                node[key] = tuple(SIDE * side // min(node[key]) for side in node[key])
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            shrink_sizes(child)


def build_narrow_config(path):
    """The config at ``path``, at reduced width and size and with random weights, but otherwise as it is."""
    cfg = Config.fromfile(path)
    shrink_sizes([value for _, value in cfg.items()])
    cfg.load_from = None
    model = cfg.model
    if model.test_cfg.get("calibration"):
        model.test_cfg.calibration.presence = -1.0  # random weights give low maximum logits
    encoder = model.backbone.get("encoder", model.backbone)
    encoder.weights = None
    if encoder.type.startswith("FiveLevel"):
        encoder.update(stem_channels=16, base_channels=16)
        model.neck.in_channels = (16, 64, 128, 256, 512)
        return cfg
    if encoder.type == "TimmPyramid":
        encoder.model_args.update(embed_dims=(8, 16, 40, 64), depths=(1, 1, 1, 1))
        model.neck.in_channels = encoder.model_args.embed_dims
        return cfg
    if encoder.type == "UniPerceiverViT":
        encoder.update(embed_dims=WIDTH, num_heads=2)
    else:
        encoder.model_args = dict(embed_dim=WIDTH, num_heads=2)
    if encoder is not model.backbone:
        model.backbone.update(embed_dims=WIDTH, num_heads=2, cache_dir=None)
    model.neck.embed_dims = WIDTH
    if model.neck.type == "FGSAAdapterNeck":
        model.neck.update(stem_channels=8, num_heads=2)
    model.decode_head.update(in_channels=[8 if model.neck.get("plain_stem") else WIDTH] + [WIDTH] * 3, channels=16)
    if model.auxiliary_head:
        model.auxiliary_head.update(in_channels=WIDTH, channels=16)
    return cfg


def build_randomized_model(model_cfg, seed=0):
    """Build a model in which every layer affects the output: nonzero gates, and updated batch norm statistics."""
    torch.manual_seed(seed)
    model = MODELS.build(model_cfg)
    model.init_weights()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if (parameter.requires_grad and not parameter.any()) or name.endswith("conv_seg.weight"):
                parameter.normal_(std=0.1)
            elif name.endswith("gamma") and getattr(model.backbone, "encoder", model.backbone).weights is None:
                parameter.uniform_(0.2, 0.6)
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        model(images := torch.randn(8, 3, SIDE, SIDE) * torch.linspace(0.3, 1.5, 8).view(8, 1, 1, 1))
        for norm in norms:
            norm.momentum = 0.1
            norm.running_var += 0.05
        model.decode_head.conv_seg.weight /= model.eval()(images).std((2, 3)).median()
        model.decode_head.conv_seg.bias -= model(images).median()
    return model


def randomize_parameters(model, seed=0):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def write_encoder(path, seed=0):
    torch.manual_seed(seed)
    save_file(UniPerceiverViT(None, WIDTH, depth=4, num_heads=2).state_dict(), path)
    return path


def read_state_dict(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_tensors(a, b):
    assert a.keys() == b.keys()
    assert [key for key in a if not torch.equal(a[key], b[key])] == []


def get_gradients(model):
    return {name: p.grad.to("cpu", copy=True) for name, p in model.named_parameters() if p.requires_grad}


def assert_gradients_close(actual, expected, tolerance=0.02):
    """Compare each tensor. A bias before a batch norm has a true gradient of zero, hence the absolute term."""
    assert actual.keys() == expected.keys()
    noise = 1e-4 * torch.stack([gradient.norm() for gradient in expected.values()]).median()
    errors = {key: ((actual[key] - value).norm() - noise) / value.norm() for key, value in expected.items()}
    mismatches = {key: error.item() for key, error in errors.items() if not error <= tolerance}
    assert not mismatches, mismatches


class Project:
    """12 training images in batches of 2, so an epoch has 6 iterations; 7 test images."""

    def __init__(self, root):
        self.root, self.data, self.config = root, root / "data", root / "tiny.py"
        generate_demo_data(self.data, train=12, test=7, side=80)
        self.image_directory = self.data / "TestDataset/DEMO/Imgs"
        self.encoder = write_encoder(root / "encoder.safetensors")
        cfg = build_narrow_config(FGSANET)
        cfg.model.backbone.update(depth=4, weights=str(self.encoder))
        cfg.model.test_cfg.precision = "float32"
        cfg.train_cfg.max_epochs = 2
        cfg.test_dataloader.batch_size = 1  # so that rounding is the same for any number of processes
        cfg.optim_wrapper.optimizer.lr = 3e-3
        cfg.param_scheduler[0].end = 3
        for loader in (cfg.train_dataloader, cfg.test_dataloader):
            loader.update(num_workers=0, dataset=dict(data_root=str(self.data)))
        cfg.dump(self.config)

    def write_config_variant(self, path, text="", **probe):
        """A config that extends ``self.config`` by ``text`` and by a ``Probe``."""
        Path(path).write_text(
            f"_base_ = {str(self.config)!r}\n"
            "custom_imports = dict(imports=['mmseg_cod.register', 'probes'])\n"
            f"custom_hooks = [{dict(type='Probe', **probe)!r}]\n{text}\n"
        )
        return path

    @cached_property
    def training_log(self):
        return run_tool("train", self.config, "--work-dir", self.root / "run").assert_success()

    @property
    def checkpoint(self):
        assert self.training_log
        return self.root / "run/epoch_2.pth"
