# Table VI: AugReg. The paper names no file; this is the one that ViT-Adapter uses.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(
    data_preprocessor=dict(mean=[127.5] * 3, std=[127.5] * 3),
    backbone=dict(
        _delete_=True,
        type="TimmViT",
        model_name="vit_large_patch16_384",
        weights="hf-hub:timm/vit_large_patch16_384.augreg_in21k_ft_in1k",
        drop_path_rate=0.4,
    ),
)
