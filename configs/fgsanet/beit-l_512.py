# Table VI: BEiT. The paper names no file; this is the one that ViT-Adapter uses.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBEiT",
        model_name="beit_large_patch16_224",
        weights="hf-hub:timm/beit_large_patch16_224.in22k_ft_in22k",
        drop_path_rate=0.4,
    )
)
