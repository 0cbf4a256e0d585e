"""Stock schedules, hooks, runners and inference APIs with our components, in one process."""

import copy
import json
import pickle
import signal
import uuid
from collections import OrderedDict

import numpy as np
import pytest
import torch
from commands import run_tool
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.apis import MMSegInferencer, inference_model, init_model
from mmseg.registry import MODELS, RUNNERS
from PIL import Image
from tiny import CONFIGS, assert_same_tensors, read_state_dict, shrink_sizes

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.conversion import publish_checkpoint
from mmseg_cod.checkpoints.loading import read_stored_config
from mmseg_cod.checkpoints.sources import read_checkpoint
from mmseg_cod.checkpoints.stored_state import build_stored_state
from mmseg_cod.io.errors import CODError

ITERATIONS = {"train_cfg": dict(_delete_=True, type="IterBasedTrainLoop", max_iters=8, val_interval=3)}
STOCK_HOOK = {"default_hooks.checkpoint": dict(_delete_=True, type="CheckpointHook")}


def build_config(project, work_dir, *overrides, validate=False):
    cfg = Config.fromfile(project.config)
    cfg.work_dir, cfg.experiment_name = str(work_dir), uuid.uuid4().hex  # MMEngine shares its state by name
    cfg.visualizer.name = cfg.experiment_name
    if validate:
        cfg.train_dataloader.dataset.val_fraction = 0.2
        dataset = {**cfg.test_dataloader.dataset, "split": "val", "val_fraction": 0.2}
        cfg.val_dataloader = {**cfg.test_dataloader, "dataset": dataset}
        cfg.val_evaluator, cfg.val_cfg = dict(type="CODMetric"), dict(type="FoldedValLoop")
    for options in overrides:
        cfg.merge_from_dict(copy.deepcopy(options))
    return cfg


def run_training(cfg, *hooks):
    runner = RUNNERS.build(cfg)
    for hook in hooks:
        runner.register_hook(hook)
    runner.train()
    return runner


def list_checkpoint_names(directory):
    return sorted(path.name for path in directory.glob("*.pth"))


class TerminateHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == 1:
            signal.raise_signal(signal.SIGTERM)


class RecordInitialStateHook(Hook):
    def before_train(self, runner):
        self.state = {key: tensor.clone() for key, tensor in runner.model.state_dict().items()}


@pytest.mark.parametrize("sampler", ["InfiniteSampler", "DefaultSampler"])
def test_iteration_schedule_resumes_exactly_with_ema_and_accumulation(project, tmp_path, sampler):
    options = {
        "train_dataloader.sampler.type": sampler,
        "default_hooks.checkpoint": dict(interval=5, max_keep_ckpts=-1, save_best="auto"),
        "optim_wrapper.accumulative_counts": 2,
        "custom_hooks": [dict(type="EMAHook", momentum=0.3)],
    }
    run_training(build_config(project, tmp_path / "a", ITERATIONS, options, validate=True))
    assert list_checkpoint_names(tmp_path / "a") == ["best.pth", *(f"iter_{n}.pth" for n in (3, 5, 6, 8))]
    scalars = map(json.loads, next(tmp_path.glob("a/*/vis_data/scalars.json")).read_text().splitlines())
    assert [row["step"] for row in scalars if "val/S" in row] == [3, 6, 8]
    options |= {"resume": str(tmp_path / "a/iter_3.pth"), "train_cfg.type": "ResumableTrainLoop"}
    run_training(build_config(project, tmp_path / "b", ITERATIONS, options, validate=True))
    expected, actual = (read_checkpoint(tmp_path / name / "iter_8.pth") for name in "ab")
    for entry in ("state_dict", "ema_state_dict"):
        assert_same_tensors(actual[entry], expected[entry])
        assert not [key for key in actual[entry] if "backbone." in key]
    key = "decode_head.conv_seg.weight"
    assert not torch.equal(actual["state_dict"][key], actual["ema_state_dict"][f"module.{key}"])


def test_iteration_schedule_saves_on_a_signal_and_rejects_an_epoch_checkpoint(project, tmp_path):
    options = {"train_cfg.max_iters": 8, "default_hooks.checkpoint.interval": 4}
    with pytest.raises(SystemExit):
        run_training(build_config(project, tmp_path / "a", options), TerminateHook())
    assert list_checkpoint_names(tmp_path / "a") == ["iter_2.pth"]
    with pytest.raises(CODError, match="this schedule does not reach"):
        run_training(build_config(project, tmp_path / "b", options, {"resume": str(project.checkpoint)}))


@pytest.mark.parametrize("save_best", ["auto", "val/MAE"])
def test_stock_checkpoint_hook_and_early_stopping_follow_our_measures(project, tmp_path, save_best):
    class WorsenScoresHook(Hook):
        def after_val_epoch(self, runner, metrics=None):
            metrics.update({"val/S": 1 / runner.iter, "val/MAE": float(runner.iter)})

    options = {
        "train_cfg.val_interval": 1,
        "default_hooks.checkpoint": dict(by_epoch=False, interval=1, save_best=save_best),
        "custom_hooks": [dict(type="EarlyStoppingHook", monitor="val/MAE", patience=1)],
    }
    overrides = ITERATIONS, STOCK_HOOK, options
    assert run_training(build_config(project, tmp_path, *overrides, validate=True), WorsenScoresHook()).iter == 2
    run_training(build_config(project, tmp_path, *overrides, {"resume": True}, validate=True), WorsenScoresHook())
    assert [path.name[-10:] for path in tmp_path.glob("best*")] == ["iter_1.pth"]


def test_stock_layer_decay_and_auto_scale_lr_set_the_rates(project, tmp_path):
    options = {
        "model.backbone.tuning": "full",
        "train_cfg.max_iters": 1,
        "param_scheduler": None,
        "auto_scale_lr": dict(enable=True, base_batch_size=8),
        "optim_wrapper.constructor": "LayerDecayOptimizerConstructor",
        "optim_wrapper.paramwise_cfg": dict(num_layers=4, layer_decay_rate=0.5),
    }
    runner = run_training(build_config(project, tmp_path, options))
    rates = {p: group["lr"] for group in runner.optim_wrapper.optimizer.param_groups for p in group["params"]}
    for name, scale in {"backbone.blocks.0.attn.qkv.weight": 0.5**4, "decode_head.conv_seg.weight": 1}.items():
        assert rates[runner.model.get_parameter(name)] == pytest.approx(3e-3 * 2 / 8 * scale)


@pytest.mark.parametrize("entry", ["load_from", "model.init_cfg"])
def test_initialization_loads_what_fits_unless_the_backbone_differs(project, tmp_path, entry):
    source = str(project.checkpoint)
    head = dict(num_classes=4, out_channels=4, threshold=None, loss_decode=dict(type="CrossEntropyLoss"))
    options = {
        entry: source if entry == "load_from" else dict(type="Pretrained", checkpoint=source),
        "model.decode_head": head,
        "model.auxiliary_head": None,
        "train_cfg.max_iters": 1,
    }
    run_training(build_config(project, tmp_path / "a", options), hook := RecordInitialStateHook())
    stored = read_state_dict(source)
    keys = [key for key in stored if key.startswith(("neck.", "decode_head.")) and "conv_seg" not in key]
    assert_same_tensors({key: hook.state[key] for key in keys}, {key: stored[key] for key in keys})
    log = next(tmp_path.glob("a/*/*.log")).read_text()
    assert "decode_head.conv_seg (2)" in log and "auxiliary_head.conv_seg (2)" in log
    deeper = {"model.backbone.depth": 8, "model.backbone.weights": None}
    with pytest.raises(CODError, match=r"another architecture.*backbone"):
        run_training(build_config(project, tmp_path / "b", options, deeper))


@pytest.fixture(scope="module")
def stock_run(project, tmp_path_factory):
    """The config and the checkpoint of a stock two-class SegFormer under the stock runner and loop."""
    cfg = build_config(project, directory := tmp_path_factory.mktemp("stock"), ITERATIONS, validate=True)
    cfg.model = Config.fromfile(CONFIGS / "baselines/segformer-b2_352.py").model
    cfg.model.update(type="EncoderDecoder", test_cfg=dict(mode="whole"))
    cfg.model.data_preprocessor.type = "SegDataPreProcessor"
    cfg.model.backbone.update(embed_dims=8, num_layers=[1] * 4, init_cfg=None)
    head = dict(in_channels=[8, 16, 40, 64], channels=8, out_channels=2, loss_decode=dict(type="CrossEntropyLoss"))
    cfg.model.decode_head.update(head)
    cfg.default_hooks.checkpoint.update(interval=4, max_keep_ckpts=-1)
    Runner.from_cfg(cfg).train()
    assert list_checkpoint_names(directory) == [f"iter_{n}.pth" for n in (3, 4, 6, 8)]
    return cfg, directory / "iter_8.pth"


def test_stock_checkpoint_predicts_publishes_tests_and_resumes(project, stock_run, tmp_path):
    cfg, checkpoint = stock_run
    image = np.array(Image.open(project.image_directory / "0000.png"))[:64, :64]
    model = init_model(cfg.copy(), device="cpu")
    model.load_state_dict(torch.load(checkpoint, weights_only=False)["state_dict"])
    expected = inference_model(model, image[..., ::-1].copy()).seg_logits.data.softmax(0)[1].numpy()
    assert expected.std() > 1e-3
    assert np.abs(Predictor(checkpoint)(image).probability - expected).max() < 1e-5
    publish_checkpoint(str(checkpoint), str(tmp_path / "model.safetensors"))
    assert np.abs(Predictor(tmp_path / "model.safetensors")(image).probability - expected).max() < 5e-3

    cfg = Config(cfg.to_dict() | dict(runner_type="CODRunner", work_dir=str(tmp_path), load_from=str(checkpoint)))
    assert 0 < RUNNERS.build(cfg).test()["DEMO/S"] < 1
    cfg.resume = str(checkpoint.with_name("iter_6.pth"))
    assert run_training(cfg).iter == 8
    cfg.resume, cfg.model.decode_head.channels = False, 16
    with pytest.raises(CODError, match="another architecture"):
        RUNNERS.build(cfg).test()


def test_stock_checkpoint_exports(stock_run, tmp_path):
    pytest.importorskip("onnxscript")
    from mmseg_cod.export.onnx_graph import export_onnx

    assert export_onnx(stock_run[1], tmp_path / "model.onnx").max_difference < 1e-4


def test_config_text_is_never_run(stock_run, tmp_path):
    checkpoint = torch.load(stock_run[1], weights_only=False)
    checkpoint["meta"]["cfg"] += f"\nmodel = open({str(tmp_path / 'marker')!r}, 'w')"
    torch.save(checkpoint, tmp_path / "model.pth")
    with pytest.raises(CODError, match="more than literal values"):
        Predictor(tmp_path / "model.pth")
    with pytest.raises(ValueError, match="config"):
        MMSegInferencer(None, f"mmseg-cod://{tmp_path / 'model.pth'}", device="cpu")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("model", "transform"),
    [
        (dict(neck=dict(type="CrossEntropyLoss", class_weight="weights.pkl")), {}),
        (dict(backbone=dict(type="mmpretrain.TIMMBackbone", model_name="resnet18", norm_layer="module.f")), {}),
        ({}, dict(type="RandomChoiceResize", scales=[(64, 64)], resize_type="module.f")),
    ],
)
def test_stored_config_cannot_name_a_file_or_a_module(model, transform, tmp_path):
    cfg = dict(model=dict(type="EncoderDecoder", **model), test_pipeline=[transform])
    torch.save(dict(meta=dict(cfg_dict=cfg), state_dict={}), tmp_path / "model.pth")
    with pytest.raises(CODError, match="may not name a file or a module"):
        Predictor(tmp_path / "model.pth")


def test_overridden_dict_methods_do_not_bypass_the_config_check():
    neck = OrderedDict()
    neck.items = lambda: [("type", "module.f")]
    checkpoint = dict(meta=dict(cfg_dict=dict(model=dict(neck=neck), test_pipeline=[{}])))
    assert read_stored_config(checkpoint, "model.pth")["model"]["neck"] == {}


def test_encoder_of_a_stock_backbone_must_fit_and_runs_no_code(project, stock_run, tmp_path):
    cfg, checkpoint = stock_run
    cfg.dump(config := tmp_path / "config.py")
    (tmp_path / "unsafe.pth").write_bytes(pickle.dumps(json.loads))

    def train(encoder):
        options = ["runner_type=CODRunner", "train_cfg.max_iters=1"]
        return run_tool("train", config, "--work-dir", tmp_path, "--encoder", encoder, "--cfg-options", *options)

    assert "could run code" in train(tmp_path / "unsafe.pth").get_error()
    assert "has only 0 of" in train(project.encoder).get_error()
    state = read_checkpoint(checkpoint)["state_dict"]
    torch.save({key[9:]: value for key, value in state.items() if key.startswith("backbone.")}, tmp_path / "mit.pt")
    train(tmp_path / "mit.pt").assert_success()


def test_resuming_in_another_directory_keeps_the_first_runs_best_checkpoint(project, tmp_path):
    options = {"default_hooks.checkpoint": dict(save_best="val/S", interval=1)}
    run_training(build_config(project, tmp_path / "a", STOCK_HOOK, options, validate=True))
    (best_path,) = (tmp_path / "a").glob("best_*.pth")
    checkpoint = torch.load(tmp_path / "a/epoch_1.pth", weights_only=True)
    checkpoint["message_hub"]["runtime_info"].update(best_ckpt=str(best_path), best_score=-1.0)
    torch.save(checkpoint, tmp_path / "start.pth")
    options["resume"] = str(tmp_path / "start.pth")
    run_training(build_config(project, tmp_path / "b", STOCK_HOOK, options, validate=True))
    assert best_path.exists() and list((tmp_path / "b").glob("best_*.pth"))


def test_several_classes_train_on_soft_masks_and_need_another_metric(project, tmp_path):
    head = dict(num_classes=4, out_channels=4, loss_decode=dict(type="CrossEntropyLoss"))
    options = {"model.decode_head": head, "model.auxiliary_head": None, "train_cfg.max_iters": 1}
    with pytest.raises(CODError, match="IoUMetric"):
        run_training(build_config(project, tmp_path, options, validate=True))
    cfg = build_config(project, tmp_path, options)
    cfg.train_dataloader.dataset.pipeline[2] = dict(type="ResizePair", size=(64, 64), soft_mask=True)
    assert run_training(cfg).iter == 1


def test_epoch_scheduler_is_rejected_under_max_iters(project, tmp_path):
    cfg = build_config(project, tmp_path, {"train_cfg": dict(_delete_=True, by_epoch=False, max_iters=2)})
    cfg.param_scheduler = [dict(type="MultiStepLR", milestones=[1])]
    with pytest.raises(CODError, match="by_epoch=False"):
        run_training(cfg)


@pytest.mark.parametrize(("changes", "message"), [({}, "encoder.* is missing"), ({"tap_layers": [1, 2]}, "tap_layers")])
def test_ladder_init_cfg_needs_the_encoder_and_the_same_taps(changes, message, tmp_path):
    encoder = dict(type="UniPerceiverViT", weights=None, embed_dims=32, depth=4, num_heads=2, tuning="full")
    cfg = dict(type="LadderViT", encoder=encoder, tap_layers=[2, 4], embed_dims=32, depth=1, num_heads=2)
    state = build_stored_state(torch.nn.ModuleDict({"backbone": MODELS.build(cfg)}))
    torch.save({key: value for key, value in state.items() if changes or ".encoder." not in key}, tmp_path / "a.pth")
    init_cfg = dict(type="Pretrained", checkpoint=str(tmp_path / "a.pth"), prefix="backbone.")
    with pytest.raises(CODError, match=message):
        MODELS.build(cfg | changes | dict(init_cfg=init_cfg)).init_weights()


def test_inference_apis_take_paths_and_arrays_in_any_order(project, tmp_path):
    path = str(project.image_directory / "0000.png")
    array = np.array(Image.open(path))[..., ::-1].copy()
    expected = Predictor(project.checkpoint, precision="float32")(path).probability
    publish_checkpoint(str(project.checkpoint), str(tmp_path / "model.safetensors"))
    model = init_model(str(project.config), f"mmseg-cod://{tmp_path / 'model.safetensors'}", device="cpu")
    results = [inference_model(model, array), inference_model(model, path), *inference_model(model, [array, path])]
    inferencer = MMSegInferencer(str(project.config), str(project.checkpoint), device="cpu")
    for result in results + inferencer([array, path], return_datasamples=True):
        assert np.abs(result.seg_logits.data[0].numpy() - expected).max() < 5e-3
    inferencer(path, out_dir=str(tmp_path / "out"))
    assert len(list(tmp_path.glob("out/*/*.png"))) == 2


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("baselines/*.py")), ids=lambda path: path.stem)
def test_baseline_trains_and_predicts(project, tmp_path, path):
    cfg = Config.fromfile(path)
    shrink_sizes([value for _, value in cfg.items()])
    cfg.model.backbone["weights" if "weights" in cfg.model.backbone else "init_cfg"] = None
    cfg.train_dataloader.update(batch_size=2, num_workers=0, dataset=dict(data_root=str(project.data)))
    cfg.work_dir, cfg.train_cfg.max_iters, cfg.param_scheduler = str(tmp_path), 1, None
    model = run_training(cfg).model.eval()
    model.cfg, model.test_cfg.precision = cfg, "float32"
    image = str(project.image_directory / "0000.png")
    expected = inference_model(model, image).seg_logits.data[0].numpy()
    assert np.abs(Predictor(tmp_path / "iter_1.pth", precision="float32")(image).probability - expected).max() < 1e-4


def test_unlabeled_images_get_maps_and_overlays(project, tmp_path):
    options = {
        "load_from": str(project.checkpoint),
        "test_dataloader.dataset.data_prefix": dict(img_path=str(project.image_directory)),
        "test_evaluator": dict(format_only=True, output_dir=str(tmp_path / "maps")),
        "default_hooks.visualization": dict(draw=True, output_dir=str(tmp_path / "overlays")),
    }
    RUNNERS.build(build_config(project, tmp_path, options)).test()
    assert [len(list(tmp_path.glob(f"{name}/*/*.png"))) for name in ("maps", "overlays")] == [7, 7]


def test_bundled_model_reaches_init_model(project):
    image = str(project.image_directory / "0000.png")
    try:
        expected = Predictor("fast", precision="float32", engine="torch")(image).probability
    except CODError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("needs the encoder from the Hugging Face hub")
    options = {"model.test_cfg.precision": "float32"}
    model = init_model(str(CONFIGS / "fgsanet/dinov2-s_ladder_512.py"), "mmseg-cod://fast", "cpu", options)
    assert model.dataset_meta["classes"][1] == "object"
    assert np.abs(inference_model(model, image).seg_logits.data[0].numpy() - expected).max() < 1e-3


def test_flops_are_counted(project):
    from mmengine.analysis import get_model_complexity_info

    model = MODELS.build(Config.fromfile(project.config).model).eval()
    counts = get_model_complexity_info(model, (3, 64, 64), show_table=False, show_arch=False)
    assert counts["flops"] > 1e6 and counts["params"] == sum(p.numel() for p in model.parameters())


def test_missing_weights_are_reported_first_and_encoder_replaces_them(project, tmp_path):
    arguments = [project.config, "--work-dir", tmp_path, "--cfg-options", "model.backbone.weights=absent.pth"]
    result = run_tool("train", *arguments)
    assert result.code == 1 and "absent.pth" in result.output and len(result.output.splitlines()) < 20
    log = run_tool("train", *arguments, "train_cfg.max_iters=1", "--encoder", project.encoder).assert_success()
    assert "loaded 62/62 tensors" in log and "Hooks will be executed" in log
