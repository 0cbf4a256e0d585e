"""Every component that ``mmseg_cod.register`` registers works among stock components, and stock ones work with it.

The components come from the registries. A new one fails here until its kind has a check and, if its constructor
has required arguments, ``ARGUMENTS`` has them.
"""

import copy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mmseg.registry
import numpy as np
import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import Registry, init_default_scope
from mmengine.runner import TestLoop as StockTestLoop
from mmengine.runner import ValLoop
from mmengine.structures import PixelData
from mmseg.registry import DATASETS, MODELS
from mmseg.structures import SegDataSample
from stock_components import (
    ANNOTATE,
    LOAD,
    PACK,
    RESNET_WIDTHS,
    SIDE,
    TTA_PIPELINE,
    build_runner,
    build_stock_config,
    build_stock_model_config,
    write_mmseg_layout,
)
from synthetic_data import generate_mask, save_image
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmseg_cod.export.inference_network import build_inference_model
from mmseg_cod.io.errors import CODError

init_default_scope("mmseg")
WIDTH = 32
GROUP_NORM = dict(type="GN", num_groups=2)
CONSTANT_INIT = dict(type="Constant", layer=["Conv2d", "ConvTranspose2d", "Linear"], val=0.125)
VIT = dict(type="UniPerceiverViT", embed_dims=WIDTH, depth=4, num_heads=2, tuning="full")
STOCK_VIT = dict(
    type="VisionTransformer", img_size=SIDE, embed_dims=WIDTH, num_layers=4, num_heads=2, out_indices=(0, 1, 2, 3)
)
TIMM_ARGUMENTS = dict(model_args=dict(embed_dim=WIDTH, depth=4, num_heads=2), tuning="full")
RESNET_ARGUMENTS = dict(stem_channels=16, base_channels=16, out_indices=(1, 2, 3, 4))
ARGUMENTS = {
    "UniPerceiverViT": VIT,
    "TimmViT": dict(model_name="vit_tiny_patch16_224", **TIMM_ARGUMENTS),
    "TimmRoPEViT": dict(model_name="vit_small_patch16_dinov3", **TIMM_ARGUMENTS),
    "TimmBEiT": dict(model_name="beit_base_patch16_224", **TIMM_ARGUMENTS),
    "TimmSAM": dict(model_name="samvit_base_patch16_224", **TIMM_ARGUMENTS),
    "TimmPyramid": dict(model_name="resnet10t", weights=None),
    "LadderViT": dict(encoder=VIT, tap_layers=[2, 4], embed_dims=WIDTH, depth=4, num_heads=2),
    "FiveLevelResNet": dict(depth=18, **RESNET_ARGUMENTS),
    "FiveLevelRes2Net": RESNET_ARGUMENTS,
    "CFCNeck": dict(in_channels=RESNET_WIDTHS, channels=8),
    "SimplePyramidNeck": dict(embed_dims=WIDTH),
    "FGSAAdapterNeck": dict(embed_dims=WIDTH, img_size=SIDE, stem_channels=8, num_heads=2),
    "PartialDecoderHead": dict(in_channels=RESNET_WIDTHS[1:], in_index=[1, 2, 3], channels=12),
    "ResizePair": dict(size=SIDE),
    "RandomScaleCrop": dict(size=SIDE),
    "RandomZoom": dict(size=SIDE, zoom_range=(1.0, 1.2)),
    "FixedViews": dict(views=[[dict(type="RandomFlip", prob=0.5)]]),
    "PackTTAViews": dict(size=SIDE),
    "CODOverlayHook": dict(draw=True),
}


def list_components():
    """(registry name, type name, class) for every class of this package in one of MMSegmentation's registries."""
    registries = {name: value for name, value in vars(mmseg.registry).items() if isinstance(value, Registry)}
    return [
        pytest.param(registry_name, name, component, id=name)
        for registry_name, registry in registries.items()
        for name, component in {**registry.root.module_dict, **registry.module_dict}.items()
        if component.__module__.startswith("mmseg_cod.")
    ]


def write_stock_project(directory):
    """Write masks of class indices, and return a stock config for them."""
    root = write_mmseg_layout(directory / "data")
    for seed, path in enumerate(sorted(root.glob("ann_dir/*/*.png"))):
        save_image(path, generate_mask(seed).astype(np.uint8))
    return build_stock_config(root, directory / "run")


@cache
def compute_stock_scores():
    with TemporaryDirectory() as directory:
        return train_and_test(write_stock_project(Path(directory)))


def build_batch(class_count=2):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (2, 3, SIDE, SIDE), generator=generator, dtype=torch.uint8)
    labels = images[:, :1].long() % class_count
    return dict(inputs=list(images), data_samples=[SegDataSample(gt_sem_seg=PixelData(data=x)) for x in labels])


def assert_trains_and_predicts(model_cfg, part):
    """Take a step that must change ``part``, and predict at an odd size, with and without the inference folds."""
    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(model_cfg))
    model.init_weights()
    initial_parameters = copy.deepcopy(list(model.get_submodule(part).parameters()))
    log = model.train_step(build_batch(model.num_classes), OptimWrapper(torch.optim.SGD(model.parameters(), 0.01)))
    assert log["loss"].isfinite()
    assert not all(map(torch.equal, initial_parameters, model.get_submodule(part).parameters()))
    model.eval().test_cfg["precision"] = "float32"
    image = torch.randn(1, 3, 70, 45)
    with torch.no_grad():
        expected, actual = (m(image, mode="predict")[0].seg_logits.data for m in (model, build_inference_model(model)))
    assert expected.shape == (model.out_channels, 70, 45)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
    return model


def assert_takes_norm_cfg(component_cfg):
    """Return a ``norm_cfg`` other than the default, after checking that every norm layer follows it."""
    module = MODELS.build(component_cfg)
    if not any(isinstance(layer, _BatchNorm) for layer in module.modules()) and hasattr(module, "blocks"):
        with pytest.raises(CODError, match=r"norm_cfg=dict\(type='LN'"):
            MODELS.build(component_cfg | dict(norm_cfg=dict(type="SyncBN")))
        blocks = MODELS.build(component_cfg | dict(norm_cfg=(norm_cfg := dict(type="LN", eps=1e-3)))).blocks
        assert {layer.eps for layer in blocks.modules() if isinstance(layer, nn.LayerNorm)} == {1e-3}
        return norm_cfg
    for norm_cfg, norm_type in ((dict(type="SyncBN"), nn.SyncBatchNorm), (GROUP_NORM, nn.GroupNorm)):
        configured = MODELS.build(component_cfg | dict(norm_cfg=norm_cfg))
        norms = [layer for layer in configured.modules() if isinstance(layer, _BatchNorm | nn.GroupNorm)]
        assert norms and all(isinstance(norm, norm_type) for norm in norms)
        if norm_type is nn.SyncBatchNorm:
            assert configured.state_dict().keys() == module.state_dict().keys()
    return GROUP_NORM


def assert_takes_init_cfg(component_cfg, directory):
    module = MODELS.build(component_cfg | dict(init_cfg=CONSTANT_INIT))
    module.init_weights()
    assert any((parameter == 0.125).all() for parameter in module.parameters())  # ConvModule reinitializes itself

    state = {key: tensor + 1 for key, tensor in module.state_dict().items()}
    torch.save({"state_dict": {f"part.{key}": t for key, t in state.items()}}, path := directory / "init.pth")
    module = MODELS.build(component_cfg | dict(init_cfg=dict(type="Pretrained", checkpoint=str(path), prefix="part.")))
    module.init_weights()
    assert all(torch.equal(tensor, state[key]) for key, tensor in module.state_dict().items())


def check_feature_extractor(part, component_cfg, model_cfg, widths, directory):
    """A backbone or neck takes the standard arguments, and trains under a stock head in either segmentor."""
    assert_takes_init_cfg(component_cfg, directory)
    model_cfg["decode_head"] |= dict(type="UPerHead", in_channels=widths, num_classes=3)
    if component_cfg["type"] == "FGSAAdapterNeck":
        with pytest.raises(CODError, match="type to 'CODSegmentor'"):
            assert_trains_and_predicts(model_cfg | {part: component_cfg}, part)
    else:
        assert_trains_and_predicts(model_cfg | {part: component_cfg}, part)
    component_cfg = component_cfg | dict(norm_cfg=assert_takes_norm_cfg(component_cfg))
    assert_trains_and_predicts(model_cfg | {part: component_cfg, "type": "CODSegmentor"}, part)


def check_backbone(component_cfg, component, cfg):
    widths = [level.shape[1] for level in MODELS.build(component_cfg)(torch.zeros(2, 3, SIDE, SIDE))]
    check_feature_extractor("backbone", component_cfg, build_stock_model_config(), widths, get_directory(cfg))


def check_neck(component_cfg, component, cfg):
    model_cfg = build_stock_model_config() | dict(neck=component_cfg)
    if "embed_dims" in component_cfg:
        model_cfg["backbone"] = STOCK_VIT
    if component_cfg["type"] == "FGSAAdapterNeck":  # it runs between a ViT's layers, which stock ViTs do not expose
        with pytest.raises(CODError, match=r"backbone=dict\(type='TimmViT'"):
            MODELS.build(model_cfg | dict(type="CODSegmentor"))
        model_cfg["backbone"] = VIT
    levels = MODELS.build(model_cfg | dict(type="CODSegmentor")).extract_feat(torch.zeros(2, 3, SIDE, SIDE))
    check_feature_extractor("neck", component_cfg, model_cfg, [level.shape[1] for level in levels], get_directory(cfg))


def check_head(component_cfg, component, cfg):
    model_cfg = build_stock_model_config()
    head_cfg = model_cfg["decode_head"] | dict(num_classes=3) | component_cfg
    assert_takes_init_cfg(head_cfg, get_directory(cfg))
    assert_trains_and_predicts(model_cfg | dict(decode_head=head_cfg), "decode_head")
    head_cfg |= dict(norm_cfg=assert_takes_norm_cfg(head_cfg), in_channels=[WIDTH] * len(head_cfg["in_index"]))
    model_cfg |= dict(type="CODSegmentor", backbone=STOCK_VIT, decode_head=head_cfg, auxiliary_head=head_cfg)
    assert_trains_and_predicts(model_cfg, "auxiliary_head")


def check_loss(component_cfg, component, cfg):
    model_cfg = build_stock_model_config(logit_count=1)
    model_cfg["decode_head"]["loss_decode"] = [component_cfg, model_cfg["decode_head"]["loss_decode"]]
    for segmentor in ("EncoderDecoder", "CODSegmentor"):
        assert_trains_and_predicts(model_cfg | dict(type=segmentor), "decode_head")


def check_preprocessor(component_cfg, component, cfg):
    stock_cfg = dict(cfg.model.data_preprocessor, bgr_to_rgb=True, size=(80, 96))
    actual, expected = (MODELS.build(c)(build_batch(), True) for c in (stock_cfg | component_cfg, stock_cfg))
    assert torch.equal(actual["inputs"], expected["inputs"])
    assert torch.equal(actual["data_samples"][0].gt_sem_seg.data, expected["data_samples"][0].gt_sem_seg.data)


def check_segmentor(component_cfg, component, cfg):
    for logit_count in (1, 2):
        model_cfg = build_stock_model_config(logit_count)
        if hasattr(component, "merge_preds"):
            cfg.model = component_cfg | dict(module=model_cfg)
            cfg.test_dataloader.dataset.pipeline = TTA_PIPELINE
            cfg.test_evaluator = [dict(type="IoUMetric"), dict(type="CODMetric")]
            assert {"mIoU", "test/S"} <= build_runner(cfg).test().keys()
            continue
        model, stock_model = assert_trains_and_predicts(model_cfg | component_cfg, "backbone"), MODELS.build(model_cfg)
        stock_model.load_state_dict(model.state_dict())
        image = torch.randn(1, 3, SIDE, SIDE)
        actual, expected = (m.eval()(image, mode="predict")[0].seg_logits.data for m in (model, stock_model))
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def check_transform(component_cfg, component, cfg):
    """In a stock pipeline, on either dataset, the labels stay on the object, which is the image's bright region."""
    name, mask = component_cfg["type"], generate_mask(0)
    save_image(get_directory(cfg) / "img_dir/train/train_a.jpg", np.dstack([mask * np.uint8(160) + 40] * 3))
    pipeline = [LOAD, ANNOTATE, component_cfg, PACK]
    if name.startswith("Load"):
        pipeline = [LOAD, component_cfg, PACK] if "Mask" in name else [component_cfg, ANNOTATE, PACK]
    elif name.startswith("Pack"):
        pipeline.pop()
    for dataset_type in ("BaseSegDataset", "CODDataset"):
        np.random.seed(0)
        packed = DATASETS.build(dict(cfg.train_dataloader.dataset, type=dataset_type, pipeline=pipeline))[0]
        image, sample = (x[0] if isinstance(x, list) else x for x in (packed["inputs"], packed["data_samples"]))
        labels, brightness = sample.gt_sem_seg.data[0], image.float().mean(0)
        assert labels.dtype == torch.int64 and set(labels.unique().tolist()) <= {0, 1}
        is_bright = brightness > (brightness.min() + brightness.max()) / 2 if np.ptp(brightness.numpy()) > 40 else False
        assert ((labels == 1) != is_bright).float().mean() < 0.03


def check_dataset(component_cfg, component, cfg):
    for mode in ("train", "val", "test"):
        cfg[f"{mode}_dataloader"].dataset.update(component_cfg)
    for seed, path in enumerate(sorted(get_directory(cfg).glob("ann_dir/*/*.png"))):
        save_image(path, generate_mask(seed))  # 0/255
    assert train_and_test(cfg) == pytest.approx(compute_stock_scores(), abs=0.1)


def check_metric(component_cfg, component, cfg):
    cfg.test_evaluator = [cfg.test_evaluator, component_cfg | dict(prefix="prefix", collect_device="cpu")]
    scores = build_runner(cfg).test()
    assert "mIoU" in scores and any(key.startswith("prefix/") for key in scores)


def check_hook(component_cfg, component, cfg):
    cfg.custom_hooks = [component_cfg]
    assert train_and_test(cfg) == compute_stock_scores()


def check_loop(component_cfg, component, cfg):
    if issubclass(component, ValLoop | StockTestLoop):
        cfg.val_cfg, cfg.test_cfg = (
            (component_cfg, cfg.test_cfg) if issubclass(component, ValLoop) else (cfg.val_cfg, component_cfg)
        )
        assert train_and_test(cfg) == compute_stock_scores()
    else:
        cfg.train_cfg = component_cfg | (dict(max_iters=1) if "Iter" in component.__name__ else dict(max_epochs=1))
        train_and_test(cfg)


def check_optim_wrapper(component_cfg, component, cfg):
    if "Amp" in component.__name__ and not torch.cuda.is_available():
        pytest.skip("AmpOptimWrapper needs a GPU")
    cfg.optim_wrapper.update(component_cfg, clip_grad=dict(max_norm=1.0))
    train_and_test(cfg)


def check_optim_wrapper_constructor(component_cfg, component, cfg):
    cfg.optim_wrapper.constructor = component_cfg["type"]
    train_and_test(cfg)


def check_runner(component_cfg, component, cfg):
    cfg.runner_type = component_cfg["type"]
    train_and_test(cfg)


def get_directory(cfg):
    return Path(cfg.train_dataloader.dataset.data_root)


def train_and_test(cfg):
    """Return the test scores after one training step, which must reach the classifier."""
    runner = build_runner(cfg)
    assert runner.train().decode_head.conv_seg.bias.any()  # it is initialized to zero
    assert runner.iter == 1
    return runner.test()


# By registry, or for MODELS by the subpackage or module of mmseg_cod.models.
CHECKS = {
    "backbones": check_backbone,
    "necks": check_neck,
    "decode_heads": check_head,
    "losses": check_loss,
    "data_preprocessor": check_preprocessor,
    "segmentors": check_segmentor,
    "TRANSFORMS": check_transform,
    "DATASETS": check_dataset,
    "METRICS": check_metric,
    "HOOKS": check_hook,
    "LOOPS": check_loop,
    "OPTIM_WRAPPERS": check_optim_wrapper,
    "OPTIM_WRAPPER_CONSTRUCTORS": check_optim_wrapper_constructor,
    "RUNNERS": check_runner,
}


@pytest.mark.parametrize(("registry_name", "name", "component"), list_components())
def test_component_mixes_with_stock_components(registry_name, name, component, tmp_path):
    kind = component.__module__.split(".")[2] if registry_name == "MODELS" else registry_name
    assert kind in CHECKS, f"{name} is of a new kind, {kind}. Add a check for it to CHECKS."
    CHECKS[kind](ARGUMENTS.get(name, {}) | dict(type=name), component, write_stock_project(tmp_path))
