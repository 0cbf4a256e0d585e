_base_ = "mmseg_cod::fgsanet/vit-tiny_demo.py"  # for a real experiment: fgsanet/vit-l_uperpercv_512.py
custom_imports = dict(imports=["mmseg_cod.register", "spectral_gate"])
model = dict(neck=dict(fgsattn=dict(core=dict(type="SpectralGate", init_std=0.1))))
