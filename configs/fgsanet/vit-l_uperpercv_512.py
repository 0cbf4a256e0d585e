# FGSA-Net as published: a frozen Uni-Perceiver ViT-L, the frequency-guided adapter and UperNet.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = [
    "../_base_/models/fgsanet.py",
    "../_base_/datasets/cod.py",
    "../_base_/schedules/adamw_200e.py",
    "../_base_/default_runtime.py",
]
model = dict(neck=dict(with_cp=True))  # the adapter has over a third of the activations and is cheap to recompute
test_dataloader = dict(batch_size=4)
