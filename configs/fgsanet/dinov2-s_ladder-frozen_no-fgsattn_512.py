# Stage 1 of "fast" without FGSAttn, on the same budget.
_base_ = "./dinov2-s_ladder-frozen_512.py"
model = dict(neck=dict(fbnm_attention=False, fbfe_attention=False))
