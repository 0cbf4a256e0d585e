# The same data with FSANet's pipeline: a square of 352 px and a flip.
_base_ = "./cod.py"
size = (352, 352)
train_pipeline = [
    dict(type="LoadPhoto"),
    dict(type="LoadMask"),
    dict(type="ResizePair", size=size, soft_mask=True, exact=False),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackCODInputs"),
]
_base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
train_dataloader = dict(batch_size=16, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
