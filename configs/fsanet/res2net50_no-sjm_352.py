# Table 3, #4: no side-join multiplication.
_base_ = "./res2net50_352.py"
model = dict(neck=dict(side_join="none"))
