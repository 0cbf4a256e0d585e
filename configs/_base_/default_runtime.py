custom_imports = dict(imports=["mmseg_cod.register"], allow_failed_imports=False)
default_scope = "mmseg"
runner_type = "CODRunner"
randomness = dict(seed=0)
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
sync_bn = "torch"  # takes effect on several GPUs

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="SafeCheckpointHook", max_keep_ckpts=2),
    output_check=dict(type="OutputCheckHook"),
    visualization=dict(type="CODOverlayHook"),
)
visualizer = dict(type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer")
log_level = "INFO"
load_from = None
resume = False

test_cfg = dict(type="FoldedTestLoop")
tta_model = dict(type="CODTTAModel")
