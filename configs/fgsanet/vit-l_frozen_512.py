# Table II, Backbone-Frozen: no adapter.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(_delete_=True, type="SimplePyramidNeck", embed_dims=1024))
