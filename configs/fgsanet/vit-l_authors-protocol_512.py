# The same network, tested as its authors' code does: sliding windows, a flip, and hard masks.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341), flip=True))
_base_.test_pipeline[1].update(size=(512, 2048), keep_ratio=True)
_base_.tta_pipeline[1].update(size=(512, 2048), keep_ratio=True, flip=False)
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
test_evaluator = dict(hard=True)
