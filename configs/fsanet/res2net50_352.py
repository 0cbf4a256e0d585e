# FSANet as published.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = [
    "../_base_/models/fsanet.py",
    "../_base_/datasets/cod_352.py",
    "../_base_/schedules/adam_100e.py",
    "../_base_/default_runtime.py",
]
test_dataloader = dict(batch_size=4)
