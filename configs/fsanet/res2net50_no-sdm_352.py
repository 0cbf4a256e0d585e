# Table 3, #2: no spatial detail mining.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./res2net50_352.py"
model = dict(neck=dict(p1="plain"))
