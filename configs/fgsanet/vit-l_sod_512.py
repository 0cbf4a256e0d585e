# Table IX: salient objects, trained on DUTS-TR.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
train_dataloader = dict(dataset=dict(data_root="data/sod"))
test_dataloader = dict(dataset=dict(data_root="data/sod", expected_sets=("ECSSD", "DUTS-TE", "HKU-IS", "DUT-OMRON")))
