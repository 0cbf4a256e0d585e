# MMSegmentation's DeepLabV3+ head with one logit, on ResNet-50 at stride 16. The rest is FSANet's recipe.
_base_ = "../fsanet/res2net50_352.py"
model = dict(
    backbone=dict(
        type="FiveLevelResNet",
        weights="hf-hub:timm/resnet50.a1_in1k",
        out_indices=(1, 2, 3, 4),
        strides=(1, 2, 2, 1),
        dilations=(1, 1, 1, 2),
    ),
    neck=None,
    decode_head=dict(
        _delete_=True,
        type="DepthwiseSeparableASPPHead",
        in_channels=2048,
        in_index=3,
        channels=256,
        dilations=(1, 6, 12, 18),
        c1_in_channels=256,
        c1_channels=48,
        norm_cfg=dict(type="BN"),
        num_classes=2,
        out_channels=1,
        loss_decode=dict(type="WeightedBCEIoULoss"),
    ),
    auxiliary_head=None,
)
optim_wrapper = dict(type="AmpOptimWrapper")
