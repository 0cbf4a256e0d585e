# Not in the papers: polyps, with the training set, test sets and input size of PraNet's benchmark.
_base_ = "./vit-l_uperpercv_352.py"
train_dataloader = dict(dataset=dict(data_root="data/polyp"))
test_dataloader = dict(
    dataset=dict(
        data_root="data/polyp", expected_sets=("CVC-300", "CVC-ClinicDB", "CVC-ColonDB", "ETIS-LaribPolypDB", "Kvasir")
    )
)
optim_wrapper = dict(type="AmpOptimWrapper")
