one_logit = dict(num_classes=2, out_channels=1, threshold=0.5, dropout_ratio=0.1, norm_cfg=dict(type="BN"))
model = dict(
    type="CODSegmentor",
    data_preprocessor=dict(
        type="CODDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(512, 512),
        seg_pad_val=0,  # the authors count padding as background
    ),
    backbone=dict(
        type="UniPerceiverViT",
        weights="https://github.com/czczup/ViT-Adapter/releases/download/v0.3.1/"
        "uni-perceiver-large-L24-H1024-224size-pretrained_converted.pth",
        embed_dims=1024,
        depth=24,
        num_heads=16,
        drop_path_rate=0.4,
    ),
    neck=dict(type="FGSAAdapterNeck", embed_dims=1024, img_size=(512, 512), num_groups=4, drop_path_rate=0.4),
    decode_head=dict(
        type="FastUPerHead",
        in_channels=[1024] * 4,
        in_index=[0, 1, 2, 3],
        channels=512,
        pool_scales=(1, 2, 3, 6),
        loss_decode=dict(type="WeightedBCEIoULoss"),
        **one_logit,
    ),
    auxiliary_head=dict(
        type="FCNHead",
        in_channels=1024,
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        loss_decode=dict(type="WeightedBCEIoULoss", loss_weight=0.4),
        **one_logit,
    ),
    test_cfg=dict(mode="whole", precision="auto"),
)
del one_logit
