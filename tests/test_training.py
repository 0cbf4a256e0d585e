"""The outputs of tools/train.py and tools/test.py, and recovery from interruptions and failures."""

import json
import os
import random
import shutil
import signal
from contextlib import suppress

import numpy as np
import pytest
import torch
from commands import Command, run_cli, run_tool, wait_until
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from PIL import Image
from tiny import CONFIGS, assert_same_tensors, read_state_dict, write_encoder

from mmseg_cod.engine.optimizers import adapt_optim_wrapper


def run_train(config, directory, *flags):
    return run_tool("train", config, "--work-dir", directory / "run", *flags)


def list_checkpoint_names(directory):
    return sorted(path.name for path in (directory / "run").glob("*.pth"))


def assert_resume_matches_reference(project, directory, *flags):
    log = run_train(project.config, directory, "--resume", *flags).assert_success()
    assert_same_tensors(read_state_dict(directory / "run/epoch_2.pth"), read_state_dict(project.checkpoint))
    assert not list((directory / "run").glob(".*"))
    return log


def test_training_logs_batch_size_and_omits_frozen_tensors(project):
    assert "Global batch: 2 = 2 per device x 1 processes" in project.training_log
    assert "loaded 62/62 tensors" in project.training_log
    checkpoint = torch.load(project.checkpoint, weights_only=True)
    assert not [key for key in checkpoint["state_dict"] if key.startswith("backbone.")]
    record = json.loads(bytes(checkpoint["state_dict"]["mmseg_cod_record"]))
    assert record["format"] == 1 and record["omitted"]["backbone"]["source"] == str(project.encoder)
    assert checkpoint["meta"]["cfg_dict"]["model"]["neck"]["type"] == "FGSAAdapterNeck"


@pytest.mark.parametrize("flags", [[], ["--tta"]])
def test_test_run_scores_match_its_saved_maps(project, tmp_path, flags):
    shutil.copytree(project.data / "TestDataset/DEMO", tmp_path / "data/TestDataset/CAMO")
    shutil.copytree(project.data / "TestDataset/DEMO", tmp_path / "data/TestDataset/NC4K")
    flags = [*flags, "--data-root", "data", "--out", "maps", "--show-dir", "overlays"]
    log = run_tool("test", project.config, project.checkpoint, *flags, cwd=tmp_path).assert_success()
    assert (
        "soft maps  CAMO         7" in log
        and "soft maps  NC4K         7" in log
        and "not scored: CHAMELEON, COD10K" in log
    )

    run_cli(
        "score", "--pred", "maps/CAMO", "--gt", "data/TestDataset/CAMO/GT", "--json", "s.json", cwd=tmp_path
    ).assert_success()
    test_run_scores, rescored = (json.loads((tmp_path / name).read_text()) for name in ("maps/scores.json", "s.json"))
    assert test_run_scores["results"][0]["per_image"] == rescored["per_image"]
    assert f"CAMO/S: {rescored['S']:.4f}" in log

    assert len(list((tmp_path / "overlays").glob("*/*.png"))) == 14
    image, gt_panel, _, soft = np.hsplit(np.array(Image.open(tmp_path / "overlays/CAMO/0000.png")), 4)
    mask = np.array(Image.open(tmp_path / "data/TestDataset/CAMO/GT/0000.png")) > 0
    assert np.array_equal((image != gt_panel).any(2), mask)
    assert np.array_equal(soft[..., 0], Image.open(tmp_path / "maps/CAMO/0000.png"))


@pytest.mark.single_stack
def test_resume_after_sigkill_matches_uninterrupted_run(project, tmp_path):
    rng = random.Random(0)
    every_step = "default_hooks = dict(checkpoint=dict(minutes=0))"  # so that SIGKILL can also interrupt a write
    kill_count = 0
    while kill_count < 10:
        saved_iterations = [
            torch.load(tmp_path / "run" / name, weights_only=True)["meta"]["iter"]
            for name in list_checkpoint_names(tmp_path)
        ]
        if max(saved_iterations, default=0) > 8:
            assert_resume_matches_reference(project, tmp_path)
            shutil.rmtree(tmp_path / "run")
            continue
        probe = dict(action="kill", at=max(saved_iterations, default=0), delay=rng.uniform(0, 0.5))
        code = run_train(
            project.write_config_variant(tmp_path / "c.py", every_step, **probe), tmp_path, "--resume"
        ).code
        assert code in (0, -signal.SIGKILL)
        kill_count += code != 0
    assert_resume_matches_reference(project, tmp_path)


@pytest.mark.parametrize(
    ("action", "exit_code", "at", "name"),
    [("terminate", 143, 2, "iter_3.pth"), ("terminate", 143, 5, "epoch_1.pth"), ("interrupt", 130, 2, "iter_3.pth")],
)
@pytest.mark.single_stack
def test_stop_signal_saves_before_exit(project, tmp_path, action, exit_code, at, name):
    config = project.write_config_variant(
        tmp_path / "c.py", "train_dataloader = dict(num_workers=2)", action=action, at=at
    )
    assert run_train(config, tmp_path).code == exit_code
    assert list_checkpoint_names(tmp_path) == [name]
    # Resuming uses the checkpoint's seed and ignores `load_from`.
    options = ["randomness.seed=5", "load_from=absent.pth"]
    assert f"iter: {at + 1}" in assert_resume_matches_reference(project, tmp_path, "--cfg-options", *options)


@pytest.mark.single_stack
def test_second_sigint_exits_without_saving(project, tmp_path):
    config = project.write_config_variant(
        tmp_path / "c.py", "train_dataloader = dict(num_workers=1)", action="interrupt_twice", at=2
    )
    result = run_train(config, tmp_path)
    assert result.code == 130 and "Traceback" not in result.output and list_checkpoint_names(tmp_path) == []


VALIDATION = """
train_dataloader = dict(dataset=dict(val_fraction=0.67))
val_dataloader = {**_base_.test_dataloader, "num_workers": 1, "persistent_workers": True}
val_dataloader["dataset"].update(split="val", val_fraction=0.67)
val_evaluator, val_cfg = dict(type="CODMetric"), dict(type="FoldedValLoop")
default_hooks = dict(checkpoint=dict(save_best="val/S"))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("max_epochs", [2, 3])
@pytest.mark.single_stack
def test_signal_during_validation_keeps_the_best_epoch(project, tmp_path, signal_number, max_epochs):
    def run_training(*flags, **probe):
        hooks = f"custom_hooks = [{dict(type='ValidationProbe', **probe)!r}]"
        config = project.write_config_variant(tmp_path / "c.py", VALIDATION + hooks)
        code = run_train(config, tmp_path, *flags, "--cfg-options", f"train_cfg.max_epochs={max_epochs}").code
        return code, torch.load(tmp_path / "run/best.pth", weights_only=True)["meta"]["epoch"]

    expected = (143, 2) if signal_number == signal.SIGTERM else (-signal.SIGKILL, 1)
    assert run_training(epoch=2, signal_number=int(signal_number)) == expected
    if signal_number == signal.SIGKILL:  # with 3 epochs, stop again before the third can become the best
        assert run_training("--resume", epoch=3, signal_number=int(signal_number))[1] == 2
        assert_same_tensors(read_state_dict(tmp_path / "run/best.pth"), read_state_dict(tmp_path / "run/epoch_2.pth"))


def test_tensors_are_read_only_at_logging_steps(project, tmp_path):
    settings = """
custom_hooks = [dict(type="HostReadProbe")]
default_hooks = dict(logger=dict(interval=4))
optim_wrapper = dict(clip_grad=dict(max_norm=1.0))
"""
    run_train(project.write_config_variant(tmp_path / "c.py", settings), tmp_path).assert_success()
    record = json.loads((tmp_path / "run/reads.json").read_text())
    assert record["read_iterations"] == [4, 6, 10, 12]
    rows = list(map(json.loads, next((tmp_path / "run").rglob("scalars.json")).read_text().splitlines()))
    assert [row["iter"] for row in rows] == [4, 10] and all(row["grad_norm"] > 0 for row in rows)
    assert [row["loss"] for row in rows] == pytest.approx([np.mean(record["losses"][:end]) for end in (4, 10)])


@pytest.mark.parametrize(
    ("action", "at", "message"),
    [
        ("fill_disk", 8, "epoch_2.pth: File too large"),
        ("nan_loss", 8, "loss is NaN or infinite at iteration 9"),
        ("nan_gradient", 11, "conv_seg.weight is NaN"),
    ],
)
def test_failure_preserves_last_checkpoint(project, tmp_path, action, at, message):
    config = project.write_config_variant(
        tmp_path / "c.py", "default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))", action=action, at=at
    )
    assert message in run_train(config, tmp_path).get_error()
    assert list_checkpoint_names(tmp_path) == ["epoch_1.pth"]
    assert_resume_matches_reference(project, tmp_path)


def test_new_run_does_not_overwrite_checkpoints(project, tmp_path):
    shutil.copytree(project.checkpoint.parent, tmp_path / "run")
    files = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    assert "--resume" in run_train(project.config, tmp_path, "--cfg-options", "train_cfg.max_epochs=1").get_error()
    assert "already holds" in run_train(project.config, tmp_path, "--resume", tmp_path / "run/epoch_1.pth").get_error()
    options = ["--cfg-options", "train_dataloader.batch_size=4"]
    assert "same data and global batch" in run_train(project.config, tmp_path, "--resume", *options).get_error()
    options = ["--cfg-options", "train_cfg.max_epochs=3"]
    assert "learning rate of 0" in run_train(project.config, tmp_path, "--resume", *options).get_error()
    run_tool("test", project.config, project.checkpoint, "--work-dir", tmp_path / "run").assert_success()
    assert all(path.read_bytes() == content for path, content in files.items())


def test_second_training_is_rejected_until_the_first_is_killed(project, tmp_path):
    config = project.write_config_variant(
        tmp_path / "c.py", "train_dataloader = dict(num_workers=1)", action="pause", at=1
    )
    first = Command("tools/train.py", config, "--work-dir", tmp_path / "run")
    try:
        wait_until((tmp_path / "run/paused0").exists)
        for flags in ([], ["--resume"]):
            assert "Another training is running" in run_train(project.config, tmp_path, *flags).get_error()
        os.killpg(first.process.pid, signal.SIGSTOP)  # the data worker outlives the training process
        first.process.kill()
        wait_until(lambda: first.process.exitcode is not None)
        assert_resume_matches_reference(project, tmp_path)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(first.process.pid, signal.SIGKILL)


def test_unwritable_work_directory_is_rejected(project, tmp_path):
    (tmp_path / "file").touch()
    assert "file/run: Not a directory" in run_train(project.config, tmp_path / "file").get_error()


def test_resume_skips_a_truncated_checkpoint(project, tmp_path):
    shutil.copytree(project.checkpoint.parent, tmp_path / "run")
    os.truncate(tmp_path / "run/epoch_2.pth", 50_000)
    log = assert_resume_matches_reference(project, tmp_path)
    assert "epoch_2.pth is damaged" in log and "resumed epoch: 1" in log
    for name in list_checkpoint_names(tmp_path):
        os.truncate(tmp_path / "run" / name, 50_000)
    assert "epoch_2.pth is damaged" in run_train(project.config, tmp_path, "--resume").get_error()


def test_resume_requires_the_same_data_in_any_directory(project, tmp_path):
    shutil.copytree(project.data, tmp_path / "data")
    first_epoch, data_flags = project.checkpoint.with_name("epoch_1.pth"), ["--data-root", tmp_path / "data"]
    assert_resume_matches_reference(project, tmp_path, first_epoch, *data_flags)

    masks = tmp_path / "data/TrainDataset/GT"
    shutil.copy(masks / "0000.png", masks / "0001.png")
    assert "other images or masks" in run_train(project.config, tmp_path, "--resume", *data_flags).get_error()

    checkpoint = torch.load(project.checkpoint, weights_only=True)
    del checkpoint["meta"]["data_fingerprint"]  # as version 0.1.0 wrote it
    torch.save(checkpoint, tmp_path / "run/epoch_2.pth")
    assert "resumed epoch: 2" in run_train(project.config, tmp_path, "--resume").assert_success()


@pytest.mark.parametrize(("batch_size", "iteration_count"), [(11, 1), (10, 2)])
def test_only_a_last_batch_of_one_is_dropped(project, tmp_path, batch_size, iteration_count):
    options = ["train_dataloader.drop_last=False", f"train_dataloader.batch_size={batch_size}"]
    run_train(project.config, tmp_path, "--cfg-options", *options).assert_success()
    checkpoint = torch.load(tmp_path / "run/epoch_2.pth", weights_only=True)
    assert checkpoint["meta"]["iter"] == checkpoint["param_schedulers"][1]["end"] == 2 * iteration_count


@pytest.mark.parametrize("dtype", [None, "bfloat16", "float16"])
def test_mixed_precision_config_builds_for_mps(dtype):
    config = Config.fromfile(CONFIGS / "fgsanet/vit-tiny_demo.py").optim_wrapper
    model = torch.nn.Linear(2, 1)
    wrapper = build_optim_wrapper(model, adapt_optim_wrapper({**config, "dtype": dtype}, torch.device("mps")))
    with wrapper.optim_context(model):
        assert model(torch.ones(2)).dtype == torch.float32


def test_resume_accepts_a_checkpoint_path(project, tmp_path):
    assert_resume_matches_reference(project, tmp_path, project.checkpoint.with_name("epoch_1.pth"))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_dataloader.batch_size=1", "batch_size=2"),
        ("train_dataloader.batch_size=16", "do not fill one batch"),
        ("train_dataloader.dataset.data_root=nowhere", "nowhere does not exist"),
        ("default_hooks.checkpoint.save_best=DEMO/S", "Test data must not choose"),
        ("model.backbone.weights=absent.pth", "absent.pth is not a file"),
        ("model.neck.embed_dims=64", "Set the neck's embed_dims"),
    ],
)
def test_invalid_option_is_rejected_before_first_step(project, tmp_path, option, message):
    result = run_train(project.config, tmp_path, "--cfg-options", option, "default_hooks.logger.interval=1")
    assert message in result.get_error() and "Epoch(train)" not in result.output


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a.PY", "model = {}", "end in .py"), ("a.py", "", "no model"), ("a.py", "model = {", "never closed")],
)
def test_invalid_config_error_names_the_file(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "utf-8")
    error = run_tool("train", tmp_path / name).get_error()
    assert name in error and message in error


def test_truncated_image_is_reported_by_verification_or_worker(project, tmp_path):
    shutil.copytree(project.data, tmp_path / "data")
    image_path = tmp_path / "data/TrainDataset/Imgs/0007.png"
    image_path.write_bytes(image_path.read_bytes()[:2000])
    for options in ([], ["--cfg-options", "train_dataloader.dataset.verify=False", "train_dataloader.num_workers=1"]):
        assert (
            "0007.png is truncated"
            in run_train(project.config, tmp_path, "--data-root", tmp_path / "data", *options).get_error()
        )


def test_mixed_precision_trains_on_a_cpu(project, tmp_path):
    run_train(project.config, tmp_path, "--amp", "--cfg-options", "optim_wrapper.dtype=bfloat16").assert_success()
    weights = [
        read_state_dict(path)["decode_head.conv_seg.weight"]
        for path in (tmp_path / "run/epoch_2.pth", project.checkpoint)
    ]
    assert 0 < (weights[0] - weights[1]).abs().max() < 0.02


@pytest.mark.parametrize(("measure", "select_best"), [("MAE", min), ("S", max)])
def test_fine_tuning_on_flat_layout_saves_best_epoch(project, tmp_path, measure, select_best):
    shutil.copytree(project.data / "TrainDataset/Imgs", tmp_path / "own/images")
    shutil.copytree(project.data / "TrainDataset/GT", tmp_path / "own/masks")
    cfg, tiny = Config.fromfile(CONFIGS / "fgsanet/dinov2-s_finetune_512.py"), Config.fromfile(project.config)
    cfg.model, cfg.load_from = tiny.model, str(project.checkpoint)
    cfg.train_dataloader.dataset.pipeline = tiny.train_pipeline
    cfg.val_dataloader.dataset.pipeline = tiny.test_pipeline
    cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint.save_best = 4, f"val/{measure}"
    cfg.dump(tmp_path / "own.py")
    run_train(tmp_path / "own.py", tmp_path, "--data-root", tmp_path / "own").assert_success()
    rows = map(json.loads, next((tmp_path / "run").rglob("scalars.json")).read_text().splitlines())
    scores = [row[f"val/{measure}"] for row in rows if f"val/{measure}" in row]
    assert len(set(scores)) == 4 and list_checkpoint_names(tmp_path) == ["best.pth", "epoch_3.pth", "epoch_4.pth"]
    assert torch.load(tmp_path / "run/best.pth", weights_only=True)["meta"]["epoch"] == 1 + scores.index(
        select_best(scores)
    )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.backbone.weights={other}", "trained on the frozen weights"),
        ("model.decode_head.channels=24", "another architecture"),
        ("model.neck.fbfe_attention=False", "unexpected keys"),
        ("model.backbone.num_heads=4", "backbone.num_heads is 2, not 4"),
        ("model.backbone.depth=5", "another architecture"),
    ],
)
def test_checkpoint_is_rejected_by_another_architecture(project, tmp_path, option, message):
    option = option.format(other=write_encoder(tmp_path / "other.safetensors", seed=1))
    error = run_tool("test", project.config, project.checkpoint, "--cfg-options", option).get_error()
    assert message in error and "epoch_2.pth" in error


def test_missing_load_from_is_reported(project, tmp_path):
    error = run_train(project.config, tmp_path, "--cfg-options", "load_from=first/epoch_4.pth").get_error()
    assert "first/epoch_4.pth" in error and "Train the config that writes it first" in error


def test_frozen_encoder_checkpoint_initializes_full_tuning(project, tmp_path):
    options = [f"load_from={project.checkpoint}", "model.backbone.tuning=full", "train_cfg.max_epochs=1"]
    run_train(project.config, tmp_path, "--cfg-options", *options).assert_success()
    assert "backbone.blocks.0.attn.qkv.weight" in read_state_dict(tmp_path / "run/epoch_1.pth")


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_tool_runs_code_from_a_checkpoint(project, tmp_path):
    marker, image_path = tmp_path / "ran", project.image_directory / "0000.png"
    checkpoint = torch.load(project.checkpoint, weights_only=True)
    torch.save(checkpoint | {"extra": Payload(marker)}, unsafe_path := tmp_path / "bad.pth")
    for result in (
        run_tool("test", project.config, unsafe_path),
        run_train(project.config, tmp_path, "--resume", unsafe_path),
        run_train(project.config, tmp_path, "--cfg-options", f"model.backbone.weights={unsafe_path}"),
        run_cli("predict", image_path, "-o", tmp_path / "out", "--model", unsafe_path),
    ):
        assert "bad.pth holds more than tensors" in result.get_error()

    checkpoint["meta"]["config"] = f"import os; os.mkdir({str(marker)!r})"  # MMEngine runs this on resuming
    checkpoint["meta"]["cfg_dict"]["model"]["neck"] = {"type": "os.mkdir", "path": str(marker)}
    torch.save(checkpoint, unsafe_path)
    assert (
        "not registered" in run_cli("predict", image_path, "-o", tmp_path / "out", "--model", unsafe_path).get_error()
    )
    run_train(project.config, tmp_path, "--resume", unsafe_path).assert_success()
    assert not marker.exists()


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", "half"])
def test_corrupt_checkpoint_error_names_the_file(project, tmp_path, content):
    (tmp_path / "cut.pth").write_bytes(project.checkpoint.read_bytes()[:50_000] if content == "half" else content)
    assert "cut.pth is damaged" in run_tool("test", project.config, tmp_path / "cut.pth").get_error()


def test_overlapping_training_and_validation_splits_are_rejected(project, tmp_path):
    text = (
        "val_dataloader = dict(_base_.test_dataloader)\n"
        "val_dataloader['dataset'] = dict(_base_.test_dataloader.dataset, split='val', val_fraction=0.25)\n"
        "val_evaluator, val_cfg = dict(type='CODMetric'), dict(type='FoldedValLoop')"
    )
    assert (
        "3 validation images are also training"
        in run_train(project.write_config_variant(tmp_path / "c.py", text), tmp_path).get_error()
    )


def test_stock_tta_model_is_rejected_before_testing(project):
    result = run_tool(
        "test", project.config, project.checkpoint, "--tta", "--cfg-options", "tta_model.type=SegTTAModel"
    )
    assert "CODTTAModel" in result.get_error() and "Loaded" not in result.output
