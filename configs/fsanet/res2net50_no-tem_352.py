# Table 3, #1: a 3x3 convolution in place of each TEM.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./res2net50_352.py"
model = dict(neck=dict(with_tem=False))
