# `Results` is what we measured; a model without it is not measured. After a change, run tools/render_tables.py.
Collections:
  - Name: Baselines
    README: configs/baselines/README.md
Models:
  - Name: segformer-b2_352
    In Collection: Baselines
    Config: configs/baselines/segformer-b2_352.py
    Experiment: SegFormer-B2, AdamW
  - Name: deeplabv3plus-r50_352
    In Collection: Baselines
    Config: configs/baselines/deeplabv3plus-r50_352.py
    Experiment: DeepLabV3+ on ResNet-50, Adam
