# Table V: inputs of 384 px.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
size = (384, 384)
_base_.train_pipeline[2].size = _base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
model = dict(data_preprocessor=dict(size=size), neck=dict(img_size=size))
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
