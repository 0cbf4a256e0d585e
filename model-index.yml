Import:
  - configs/fsanet/metafile.yaml
  - configs/fgsanet/metafile.yaml
  - configs/baselines/metafile.yaml
