# `Published` is what the paper prints. `Results` is what we measured; a model without it is not reproduced.
# Over 30 of CHAMELEON's 76 images are also in the paper's training set, so its scores overstate accuracy.
# After a change, run tools/render_tables.py.
Collections:
  - Name: FSANet
    Paper:
      Title: Features Split and Aggregation Network for Camouflaged Object Detection
      URL: https://doi.org/10.3390/jimaging10010024
    README: configs/fsanet/README.md
Models:
  - Name: res2net50_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_352.py
    Experiment: "Table 1: FSANet"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.821, wF: 0.752, meanF: 0.792, meanE: 0.883, MAE: 0.068}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.897, wF: 0.841, meanF: 0.856, meanE: 0.952, MAE: 0.026}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.822, wF: 0.699, meanF: 0.734, meanE: 0.890, MAE: 0.034}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.846, wF: 0.773, meanF: 0.808, meanE: 0.899, MAE: 0.047}}
  - Name: res2net50_no-tem_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_no-tem_352.py
    Experiment: "Table 3, #1: no TEM"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.812, meanF: 0.777, meanE: 0.870, MAE: 0.071}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.818, meanF: 0.734, meanE: 0.886, MAE: 0.035}}
  - Name: res2net50_no-sdm_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_no-sdm_352.py
    Experiment: "Table 3, #2: no SDM"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.812, meanF: 0.783, meanE: 0.870, MAE: 0.072}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.819, meanF: 0.732, meanE: 0.889, MAE: 0.034}}
  - Name: res2net50_pd_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_pd_352.py
    Experiment: "Table 3, #3: no SDM, PD decoder"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.812, meanF: 0.778, meanE: 0.866, MAE: 0.072}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.821, meanF: 0.740, meanE: 0.888, MAE: 0.034}}
  - Name: res2net50_no-sjm_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_no-sjm_352.py
    Experiment: "Table 3, #4: no side-join"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.815, meanF: 0.784, meanE: 0.872, MAE: 0.071}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.820, meanF: 0.735, meanE: 0.887, MAE: 0.035}}
  - Name: res2net50_one-to-many_352
    In Collection: FSANet
    Config: configs/fsanet/res2net50_one-to-many_352.py
    Experiment: "Table 3, #5: one-to-many side-join"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.818, meanF: 0.784, meanE: 0.874, MAE: 0.072}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.821, meanF: 0.730, meanE: 0.885, MAE: 0.035}}
  - Name: resnet50_224_cpu
    In Collection: FSANet
    Config: configs/fsanet/resnet50_224_cpu.py
    Experiment: "ResNet-50 at 224 px, short schedule"
    Results:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.735, wF: 0.528, meanE: 0.745, MAE: 0.130}}
  - Name: resnet50_352
    In Collection: FSANet
    Config: configs/fsanet/resnet50_352.py
    Experiment: "ResNet-50 at 352 px, short schedule"
  - Name: pvtv2-b2_352
    In Collection: FSANet
    Config: configs/fsanet/pvtv2-b2_352.py
    Experiment: "PVTv2-B2 at 352 px, AdamW"
