one_logit = dict(num_classes=2, out_channels=1, threshold=0.5, loss_decode=dict(type="WeightedBCEIoULoss"))
side_head = dict(type="FCNHead", in_channels=32, channels=32, num_convs=0, concat_input=False, dropout_ratio=0)
model = dict(
    type="CODSegmentor",
    data_preprocessor=dict(
        type="CODDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    backbone=dict(type="FiveLevelRes2Net", weights="hf-hub:timm/res2net50d.in1k", depth=50),
    neck=dict(type="CFCNeck", in_channels=(64, 256, 512, 1024, 2048), channels=32),
    decode_head=dict(type="HFADHead", width=32, **one_logit),
    # The other three supervised maps of Eq. 6: a 1x1 convolution on each of P2, P3 and P4.
    auxiliary_head=[
        dict(in_index=-3, init_cfg=None, **side_head, **one_logit),
        dict(in_index=-2, init_cfg=None, **side_head, **one_logit),
        dict(in_index=-1, init_cfg=None, **side_head, **one_logit),
    ],
    test_cfg=dict(mode="whole", precision="auto"),
)
del one_logit, side_head
