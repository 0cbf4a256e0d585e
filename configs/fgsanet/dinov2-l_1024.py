# Not in the papers: DINOv2-large on inputs of 1024 px.
_base_ = "./dinov2-l_512.py"
size = (1024, 1024)
_base_.train_pipeline[2].size = _base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
model = dict(data_preprocessor=dict(size=size), backbone=dict(with_cp=True), neck=dict(img_size=size))
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
