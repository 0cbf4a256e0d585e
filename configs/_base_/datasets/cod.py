# The four COD benchmarks, with FGSA-Net's augmentation and the papers' test protocol at 512 px.
size = (512, 512)
train_pipeline = [
    dict(type="LoadPhoto"),
    dict(type="LoadMask"),
    dict(type="RandomScaleCrop", size=size, ratio_range=(0.5, 2.0), max_share=0.75),
    dict(type="RandomFlip", prob=0.5),
    dict(type="FastPhotoMetricDistortion"),
    dict(type="PackCODInputs"),
]
# These load no mask: the metric reads it at its own size.
test_pipeline = [dict(type="LoadPhoto"), dict(type="ResizePair", size=size), dict(type="PackCODInputs")]
tta_pipeline = [dict(type="LoadPhoto"), dict(type="PackTTAViews", size=size, scales=(0.75, 1.0, 1.25), flip=True)]

# `mmseg-cod check` finds these training images, or their scenes, in CAMO's test set too.
# The papers train on them. The configs that are not from the papers exclude them.
# exclude_test_repeats=True excludes more, which changes the validation split that the bundled models used.
camo_copies = [f"camourflage_{number:05}" for number in (379, 419, 442, 509, 912, 1017, 1198)]

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    persistent_workers=False,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="CODDataset", data_root="data/cod", split="train", pipeline=train_pipeline),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="CODDataset",
        data_root="data/cod",
        split="test",
        expected_sets=("CAMO", "CHAMELEON", "COD10K", "NC4K"),
        pipeline=test_pipeline,
    ),
)
test_evaluator = dict(type="CODMetric")
