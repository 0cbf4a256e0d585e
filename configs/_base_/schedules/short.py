# A few epochs at a high learning rate, in mixed precision: for the models that train on a CPU.
train_cfg = dict(type="ResumableTrainLoop", max_epochs=10)
optim_wrapper = dict(
    type="AmpOptimWrapper",
    constructor="ViTOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    clip_grad=dict(max_norm=1.0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
