# Table 3, #5: one-to-many side-join multiplication.
_base_ = "./res2net50_352.py"
model = dict(neck=dict(side_join="one_to_many"))
