"""Configs made of MMSegmentation's own components only, into which tests substitute this package's."""

import copy
import uuid

from mmengine.config import Config, ConfigDict
from mmseg.registry import RUNNERS
from synthetic_data import save_pairs

import mmseg_cod.register  # noqa: F401

SIDE = 64
RESNET_WIDTHS = [8, 16, 32, 64]
LOAD, ANNOTATE, PACK = (dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs"))
RESIZE = dict(type="Resize", scale=(SIDE, SIDE), keep_ratio=False)
TTA_PIPELINE = [
    LOAD,
    dict(
        type="TestTimeAug",
        transforms=[[RESIZE], [dict(type="RandomFlip", prob=p) for p in (0.0, 1.0)], [ANNOTATE], [PACK]],
    ),
]


def write_mmseg_layout(root, image_directory="img_dir", mask_directory="ann_dir", splits=("train", "val")):
    """Two pairs a split, with 0/255 masks of 60x80 pixels, whose seeds are 0, 1, 2 and so on."""
    for index, split in enumerate(splits):
        names = [f"{split}_a", f"{split}_b"]
        save_pairs(root / image_directory / split, root / mask_directory / split, names, seed=2 * index)
    return root


def build_data_prefix(split):
    return dict(img_path=f"img_dir/{split}", seg_map_path=f"ann_dir/{split}")


def build_stock_model_config(logit_count=2):
    head = dict(in_channels=RESNET_WIDTHS, in_index=[0, 1, 2, 3], channels=8, num_classes=2, norm_cfg=dict(type="BN"))
    if logit_count == 1:
        head |= dict(out_channels=1, threshold=0.5, loss_decode=dict(type="CrossEntropyLoss", use_sigmoid=True))
    return dict(
        type="EncoderDecoder",
        data_preprocessor=dict(type="SegDataPreProcessor", mean=[128] * 3, std=[64] * 3, size=(SIDE, SIDE)),
        backbone=dict(type="ResNet", depth=18, stem_channels=8, base_channels=8),
        decode_head=dict(type="SegformerHead", **head),
        test_cfg=ConfigDict(mode="whole"),
    )


def build_stock_config(root, work_dir, logit_count=2):
    """One epoch of one iteration, then validation, on ``write_mmseg_layout(root)`` with masks of class indices."""

    def build_loader(split, pipeline):
        dataset = dict(type="BaseSegDataset", data_root=str(root), data_prefix=build_data_prefix(split))
        dataset |= dict(pipeline=pipeline, metainfo=dict(classes=("background", "object")))
        return dict(batch_size=2, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dataset)

    cfg = dict(
        runner_type="Runner",
        default_scope="mmseg",
        work_dir=str(work_dir),
        randomness=dict(seed=0),
        model=build_stock_model_config(logit_count),
        train_dataloader=build_loader("train", [LOAD, ANNOTATE, RESIZE, PACK]),
        train_cfg=dict(type="EpochBasedTrainLoop", max_epochs=1),
        optim_wrapper=dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.1, weight_decay=0.0)),
        default_hooks=dict(checkpoint=None),
    )
    for mode in ("val", "test"):
        cfg[f"{mode}_dataloader"] = build_loader("val", [LOAD, RESIZE, ANNOTATE, PACK])
        cfg[f"{mode}_evaluator"], cfg[f"{mode}_cfg"] = dict(type="IoUMetric"), dict(type=f"{mode.title()}Loop")
    return Config(cfg, format_python_code=False)  # the runner would format it with yapf, which is slow


def build_runner(cfg):
    cfg = copy.deepcopy(cfg)
    cfg.experiment_name = uuid.uuid4().hex  # runners of one name, by default the time, share a logger and a visualizer
    return RUNNERS.build(cfg)
