# A new view of each image in every epoch, at the test size. Some are crops without an object.
# 10% of the images are held out for validation.
_base_ = "./cod.py"
size = (512, 512)
whole = [dict(type="ResizePair", size=size, soft_mask=True)]
zoomed = [dict(type="RandomZoom", size=size, zoom_range=(0.55, 1.6))]
cropped = [dict(type="ObjectFreeCrop", object_prob=0.5), dict(type="RandomZoom", size=size, zoom_range=(0.4, 1.2))]
train_pipeline = [
    dict(type="LoadPhoto"),
    dict(type="LoadMask"),
    dict(type="RandomChoice", transforms=[whole, zoomed, cropped], prob=[0.15, 0.55, 0.3]),
    dict(type="RandomFlip", prob=0.5),
    dict(type="FastPhotoMetricDistortion"),
    dict(type="PackCODInputs"),
]
split = dict(val_fraction=0.1, exclude_test_repeats=True)
train_dataloader = dict(
    batch_size=8, num_workers=4, persistent_workers=True, dataset=dict(pipeline=train_pipeline, **split)
)
val_dataloader = dict(
    batch_size=4,
    num_workers=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="CODDataset", data_root="data/cod", split="val", pipeline=_base_.test_pipeline, **split),
)
val_evaluator = dict(type="CODMetric")
val_cfg = dict(type="FoldedValLoop")
del whole, zoomed, cropped, split
