# MMSegmentation's SegFormer-B2 with one logit, on FSANet's data, loss and test protocol.
_base_ = [
    "../_base_/models/fsanet.py",
    "../_base_/datasets/cod_352.py",
    "../_base_/schedules/adamw_200e.py",
    "../_base_/default_runtime.py",
]
model = dict(
    backbone=dict(
        _delete_=True,
        type="MixVisionTransformer",
        embed_dims=64,
        num_layers=[3, 4, 6, 3],
        num_heads=[1, 2, 5, 8],
        drop_path_rate=0.1,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="mmseg-cod://https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/segformer/"
            "mit_b2_20220624-66e8bf70.pth",
        ),
    ),
    neck=None,
    auxiliary_head=None,
    decode_head=dict(
        _delete_=True,
        type="SegformerHead",
        in_channels=[64, 128, 320, 512],
        in_index=[0, 1, 2, 3],
        channels=256,
        norm_cfg=dict(type="BN"),
        num_classes=2,
        out_channels=1,
        loss_decode=dict(type="WeightedBCEIoULoss"),
    ),
)
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(
    type="AmpOptimWrapper",
    constructor="DefaultOptimWrapperConstructor",
    optimizer=dict(weight_decay=0.01),
    paramwise_cfg=dict(custom_keys=dict(norm=dict(decay_mult=0.0), head=dict(lr_mult=10.0))),
)
test_dataloader = dict(batch_size=4)
