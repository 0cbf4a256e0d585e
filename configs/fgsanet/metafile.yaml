# `Published` is what the paper prints. `Results` is what we measured; a model without it is not reproduced.
# Over 30 of CHAMELEON's 76 images are also in the paper's training set, so its scores overstate accuracy.
# After a change, run tools/render_tables.py.
Collections:
  - Name: FGSA-Net
    Paper:
      Title: Frequency-Guided Spatial Adaptation for Camouflaged Object Detection
      URL: https://doi.org/10.1109/TMM.2024.3521681
    README: configs/fgsanet/README.md
Models:
  - Name: vit-l_uperpercv_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_uperpercv_512.py
    Experiment: "Table I: FGSA-Net"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.889, wF: 0.870, meanE: 0.944, MAE: 0.036}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.916, wF: 0.903, meanE: 0.975, MAE: 0.016}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.893, wF: 0.849, meanE: 0.953, MAE: 0.015}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.903, wF: 0.883, meanE: 0.951, MAE: 0.023}}
  - Name: vit-l_authors-protocol_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_authors-protocol_512.py
    Experiment: "The same, tested as the authors' code tests"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.889, wF: 0.870, meanE: 0.944, MAE: 0.036}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.916, wF: 0.903, meanE: 0.975, MAE: 0.016}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.893, wF: 0.849, meanE: 0.953, MAE: 0.015}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.903, wF: 0.883, meanE: 0.951, MAE: 0.023}}
  - Name: vit-l_full-tuning_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_full-tuning_512.py
    Experiment: "Table II: full tuning"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.890, wF: 0.877, meanE: 0.946, MAE: 0.035}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.923, wF: 0.913, meanE: 0.973, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.891, wF: 0.845, meanE: 0.942, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.898, wF: 0.874, meanE: 0.940, MAE: 0.024}}
  - Name: vit-l_frozen_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_frozen_512.py
    Experiment: "Table II: frozen backbone"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.845, wF: 0.815, meanE: 0.918, MAE: 0.052}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.870, wF: 0.819, meanE: 0.924, MAE: 0.028}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.849, wF: 0.778, meanE: 0.916, MAE: 0.023}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.870, wF: 0.833, meanE: 0.927, MAE: 0.032}}
  - Name: vit-l_series_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_series_512.py
    Experiment: "Table II: series adapter"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.873, wF: 0.853, meanE: 0.936, MAE: 0.041}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.895, wF: 0.866, meanE: 0.952, MAE: 0.020}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.877, wF: 0.824, meanE: 0.943, MAE: 0.018}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.891, wF: 0.863, meanE: 0.941, MAE: 0.026}}
  - Name: vit-l_parallel_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_parallel_512.py
    Experiment: "Table II: parallel adapter"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.874, wF: 0.853, meanE: 0.936, MAE: 0.040}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.895, wF: 0.867, meanE: 0.950, MAE: 0.019}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.874, wF: 0.818, meanE: 0.935, MAE: 0.018}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.890, wF: 0.863, meanE: 0.939, MAE: 0.026}}
  - Name: vit-l_lora_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_lora_512.py
    Experiment: "Table II: LoRA"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.879, wF: 0.859, meanE: 0.938, MAE: 0.040}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.897, wF: 0.875, meanE: 0.949, MAE: 0.021}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.881, wF: 0.832, meanE: 0.944, MAE: 0.017}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.894, wF: 0.871, meanE: 0.945, MAE: 0.025}}
  - Name: vit-l_vit-adapter_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_vit-adapter_512.py
    Experiment: "Table II: ViT-Adapter (also Table IV's baseline)"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.888, wF: 0.868, meanE: 0.942, MAE: 0.037}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.909, wF: 0.891, meanE: 0.959, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.883, wF: 0.836, meanE: 0.943, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.896, wF: 0.874, meanE: 0.945, MAE: 0.024}}
  - Name: vit-l_conv_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_conv_512.py
    Experiment: "Table III: regular convolution"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.874, wF: 0.862, meanE: 0.938, MAE: 0.038}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.893, meanE: 0.964, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.888, wF: 0.839, meanE: 0.946, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.899, wF: 0.875, meanE: 0.948, MAE: 0.025}}
  - Name: vit-l_deform-conv_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_deform-conv_512.py
    Experiment: "Table III: deformable convolution"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.873, wF: 0.862, meanE: 0.939, MAE: 0.037}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.912, wF: 0.895, meanE: 0.964, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.889, wF: 0.840, meanE: 0.945, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.897, wF: 0.878, meanE: 0.947, MAE: 0.025}}
  - Name: vit-l_fbfe-only_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_fbfe-only_512.py
    Experiment: "Table IV: FGSAttn in FBFE only"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.884, wF: 0.866, meanE: 0.942, MAE: 0.037}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.892, meanE: 0.969, MAE: 0.019}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.887, wF: 0.839, meanE: 0.949, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.898, wF: 0.873, meanE: 0.946, MAE: 0.024}}
  - Name: vit-l_fbnm-only_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_fbnm-only_512.py
    Experiment: "Table IV: FGSAttn in FBNM only"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.887, wF: 0.866, meanE: 0.943, MAE: 0.037}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.894, meanE: 0.969, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.890, wF: 0.845, meanE: 0.951, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.899, wF: 0.875, meanE: 0.947, MAE: 0.025}}
  - Name: vit-l_uperpercv_352
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_uperpercv_352.py
    Experiment: "Table V: 352 px"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.880, wF: 0.857, meanE: 0.939, MAE: 0.040}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.901, wF: 0.884, meanE: 0.963, MAE: 0.019}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.873, wF: 0.813, meanE: 0.939, MAE: 0.019}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.893, wF: 0.865, meanE: 0.944, MAE: 0.025}}
  - Name: vit-l_uperpercv_384
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_uperpercv_384.py
    Experiment: "Table V: 384 px"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.881, wF: 0.858, meanE: 0.938, MAE: 0.038}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.901, wF: 0.888, meanE: 0.969, MAE: 0.020}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.879, wF: 0.824, meanE: 0.946, MAE: 0.018}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.897, wF: 0.870, meanE: 0.947, MAE: 0.025}}
  - Name: vit-l_uperpercv_416
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_uperpercv_416.py
    Experiment: "Table V: 416 px"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.882, wF: 0.861, meanE: 0.940, MAE: 0.038}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.908, wF: 0.894, meanE: 0.971, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.883, wF: 0.831, meanE: 0.947, MAE: 0.017}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.898, wF: 0.873, meanE: 0.948, MAE: 0.024}}
  - Name: augreg-l_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/augreg-l_512.py
    Experiment: "Table VI: AugReg"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.875, wF: 0.853, meanE: 0.939, MAE: 0.040}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.895, meanE: 0.964, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.883, wF: 0.833, meanE: 0.934, MAE: 0.017}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.891, wF: 0.863, meanE: 0.933, MAE: 0.024}}
  - Name: beit-l_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/beit-l_512.py
    Experiment: "Table VI: BEiT"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.871, wF: 0.847, meanE: 0.930, MAE: 0.046}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.911, wF: 0.898, meanE: 0.966, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.881, wF: 0.825, meanE: 0.932, MAE: 0.019}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.889, wF: 0.862, meanE: 0.936, MAE: 0.026}}
  - Name: sam-l_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/sam-l_512.py
    Experiment: "Table VI: SAM"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.873, wF: 0.853, meanE: 0.938, MAE: 0.043}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.915, wF: 0.901, meanE: 0.969, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.889, wF: 0.839, meanE: 0.936, MAE: 0.018}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.893, wF: 0.865, meanE: 0.934, MAE: 0.027}}
  - Name: vit-l_k3-m8_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_k3-m8_512.py
    Experiment: "Table VII: K = 3, M = 8"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.884, wF: 0.866, meanE: 0.939, MAE: 0.038}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.900, meanE: 0.971, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.884, wF: 0.840, meanE: 0.949, MAE: 0.019}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.899, wF: 0.872, meanE: 0.941, MAE: 0.025}}
  - Name: vit-l_k4-m6_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_k4-m6_512.py
    Experiment: "Table VII: K = 4, M = 6"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.890, wF: 0.868, meanE: 0.942, MAE: 0.036}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.915, wF: 0.903, meanE: 0.973, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.891, wF: 0.846, meanE: 0.950, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.902, wF: 0.882, meanE: 0.952, MAE: 0.023}}
  - Name: vit-l_k8-m3_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_k8-m3_512.py
    Experiment: "Table VII: K = 8, M = 3"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.881, wF: 0.865, meanE: 0.936, MAE: 0.038}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.906, wF: 0.898, meanE: 0.968, MAE: 0.019}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.885, wF: 0.842, meanE: 0.947, MAE: 0.018}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.899, wF: 0.875, meanE: 0.942, MAE: 0.026}}
  - Name: vit-l_d2_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_d2_512.py
    Experiment: "Table VIII: d = 2"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.887, wF: 0.869, meanE: 0.942, MAE: 0.035}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.915, wF: 0.901, meanE: 0.971, MAE: 0.017}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.895, wF: 0.847, meanE: 0.952, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.902, wF: 0.882, meanE: 0.949, MAE: 0.023}}
  - Name: vit-l_d4_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_d4_512.py
    Experiment: "Table VIII: d = 4"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.888, wF: 0.868, meanE: 0.943, MAE: 0.036}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.912, wF: 0.899, meanE: 0.970, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.892, wF: 0.847, meanE: 0.952, MAE: 0.016}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.902, wF: 0.881, meanE: 0.950, MAE: 0.024}}
  - Name: vit-l_d8_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_d8_512.py
    Experiment: "Table VIII: d = 8"
    Published:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.882, wF: 0.865, meanE: 0.942, MAE: 0.037}}
      - {Task: Segmentation, Dataset: CHAMELEON, Metrics: {S: 0.910, wF: 0.899, meanE: 0.969, MAE: 0.018}}
      - {Task: Segmentation, Dataset: COD10K, Metrics: {S: 0.890, wF: 0.846, meanE: 0.949, MAE: 0.017}}
      - {Task: Segmentation, Dataset: NC4K, Metrics: {S: 0.901, wF: 0.879, meanE: 0.948, MAE: 0.024}}
  - Name: vit-l_sod_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_sod_512.py
    Experiment: "Table IX: salient objects"
    Published:
      - {Task: Segmentation, Dataset: DUTS-TE, Metrics: {S: 0.926, wF: 0.899, meanE: 0.956, MAE: 0.024}}
      - {Task: Segmentation, Dataset: ECSSD, Metrics: {S: 0.949, wF: 0.952, meanE: 0.981, MAE: 0.019}}
      - {Task: Segmentation, Dataset: HKU-IS, Metrics: {S: 0.939, wF: 0.939, meanE: 0.981, MAE: 0.016}}
      - {Task: Segmentation, Dataset: DUT-OMRON, Metrics: {S: 0.861, wF: 0.796, meanE: 0.892, MAE: 0.045}}
  - Name: dinov2-l_ladder_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-l_ladder_576.py
    Experiment: "The bundled model `large`"
    Results:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.913, wF: 0.884, meanE: 0.949, MAE: 0.032}}
  - Name: dinov2-b_ladder_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-b_ladder_576.py
    Experiment: "The bundled model `default`"
    Results:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.911, wF: 0.879, meanE: 0.951, MAE: 0.033}}
  - Name: dinov2-s_ladder_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-s_ladder_512.py
    Experiment: "The bundled model `fast`"
    Results:
      - {Task: Segmentation, Dataset: CAMO, Metrics: {S: 0.893, wF: 0.851, meanE: 0.933, MAE: 0.040}}
  - Name: dinov2-l_ladder-frozen_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-l_ladder-frozen_576.py
    Experiment: "Stage 1 of `large`"
  - Name: dinov2-b_ladder-frozen_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-b_ladder-frozen_576.py
    Experiment: "Stage 1 of `default`"
  - Name: dinov2-s_ladder-frozen_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-s_ladder-frozen_512.py
    Experiment: "Stage 1 of `fast`"
  - Name: dinov2-s_ladder-frozen_no-fgsattn_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-s_ladder-frozen_no-fgsattn_512.py
    Experiment: "Stage 1 of `fast`, without FGSAttn"
  - Name: dinov2-l_lora_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-l_lora_576.py
    Experiment: "DINOv2-large with LoRA in every layer"
  - Name: dinov2-b_lora_576
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-b_lora_576.py
    Experiment: "DINOv2-base with LoRA in every layer"
  - Name: dinov2-s_lora_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-s_lora_512.py
    Experiment: "DINOv2-small with LoRA in every layer"
  - Name: dinov2-s_finetune_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-s_finetune_512.py
    Experiment: "Fine-tuning `fast` on your own directory"
  - Name: dinov2-l_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-l_512.py
    Experiment: "DINOv2-large at 512 px"
  - Name: dinov2-l_1024
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov2-l_1024.py
    Experiment: "DINOv2-large at 1024 px"
  - Name: dinov3-l_512
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov3-l_512.py
    Experiment: "DINOv3-large at 512 px"
  - Name: dinov3-l_1024
    In Collection: FGSA-Net
    Config: configs/fgsanet/dinov3-l_1024.py
    Experiment: "DINOv3-large at 1024 px"
  - Name: vit-l_polyp_352
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-l_polyp_352.py
    Experiment: "Polyps"
  - Name: vit-tiny_demo
    In Collection: FGSA-Net
    Config: configs/fgsanet/vit-tiny_demo.py
    Experiment: "What `make demo` trains"
