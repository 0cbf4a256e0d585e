# Fixed views of each image, so that a frozen encoder's features can be cached. 10% are held out for validation.
# Training uses 384 px, which costs half as much as the test size of 512 px.
_base_ = "./cod.py"
train_size = (384, 384)
whole = dict(type="ResizePair", size=train_size, soft_mask=True)
closer = [
    dict(type="RandomZoom", size=train_size, zoom_range=(1.0, 1.6)),
    dict(type="RandomFlip", prob=1.0),
    dict(type="FastPhotoMetricDistortion"),
]
further = [dict(type="RandomZoom", size=train_size, zoom_range=(0.55, 1.0)), dict(type="RandomFlip", prob=0.5)]
empty = [dict(type="ObjectFreeCrop"), whole]
other = dict(type="RandomChoice", transforms=[closer, further, empty], prob=[0.6, 0.25, 0.15])
# A crop at about the test scale. A longer run appends this to its views, once or more.
extra_view = [
    dict(type="RandomZoom", size=train_size, zoom_range=(1.1, 1.6)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="FastPhotoMetricDistortion"),
]
train_pipeline = [
    dict(type="LoadPhoto"),
    dict(type="LoadMask"),
    dict(type="FixedViews", views=[[whole], [other]]),
    dict(type="PackCODInputs"),
]
split = dict(val_fraction=0.1, exclude=_base_.camo_copies)
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline, **split))
val_dataloader = dict(
    batch_size=1,
    num_workers=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="CODDataset", data_root="data/cod", split="val", pipeline=_base_.test_pipeline, **split),
)
val_evaluator = dict(type="CODMetric")
val_cfg = dict(type="FoldedValLoop")
del whole, closer, further, empty, other, split
