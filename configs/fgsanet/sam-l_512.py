# Table VI: SAM's only encoder of 24 layers.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmSAM",
        model_name="samvit_large_patch16",
        weights="hf-hub:timm/samvit_large_patch16.sa1b",
        drop_path_rate=0.4,
    )
)
