# FSANet. The paper names no schedule and no clipping; those two are SINet-V2's.
train_cfg = dict(type="ResumableTrainLoop", max_epochs=100)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="Adam", lr=1e-4), clip_grad=dict(type="value", clip_value=0.5)
)
param_scheduler = [dict(type="MultiStepLR", milestones=[50], gamma=0.1)]
