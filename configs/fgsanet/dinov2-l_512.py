# Not in the papers: DINOv2-large, aimed at today's best scores. The recipe is untried.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmViT",
        model_name="vit_large_patch14_dinov2",
        weights="hf-hub:timm/vit_large_patch14_dinov2.lvd142m",
        drop_path_rate=0.1,
    )
)
train_dataloader = dict(dataset=dict(exclude=_base_.camo_copies))
train_cfg = dict(max_epochs=40)
optim_wrapper = dict(type="AmpOptimWrapper", optimizer=dict(lr=1e-4))
