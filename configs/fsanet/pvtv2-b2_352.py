# FSANet's neck and head on PVTv2-B2, with AdamW as is usual for that backbone.
_base_ = "./res2net50_352.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmPyramid",
        model_name="pvt_v2_b2",
        weights="hf-hub:timm/pvt_v2_b2.in1k",
        model_args=dict(drop_path_rate=0.1),
    ),
    neck=dict(in_channels=(64, 128, 320, 512)),
)
train_dataloader = dict(dataset=dict(exclude_test_repeats=True))
optim_wrapper = dict(type="AmpOptimWrapper", optimizer=dict(type="AdamW", weight_decay=1e-4))
