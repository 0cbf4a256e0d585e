# Table 3, #3: no spatial detail mining, and the partial decoder in place of HFAD.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./res2net50_352.py"
model = dict(neck=dict(p1="none"), decode_head=dict(type="PartialDecoderHead"))
