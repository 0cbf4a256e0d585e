import io
import json
import signal
from argparse import ArgumentParser
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import run_cli
from mmseg.registry import MODELS
from synthetic_data import generate_image, save_image
from test_validation_split import write_bursts
from tiny import CONFIGS, FSANET, WIDTH, assert_same_tensors, build_narrow_config, write_encoder

from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.cli import finetune
from mmseg_cod.datasets.readers import read_image, read_mask
from mmseg_cod.finetuning import run, schedule
from mmseg_cod.finetuning.comparison import Scores, is_improvement
from mmseg_cod.finetuning.data import SourceData
from mmseg_cod.finetuning.work_directory import WorkDirectory
from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.predictor import Predictor
from mmseg_cod.predict.windows import compute_window_side


def generate_red_square(seed):
    top, left = np.random.default_rng(seed).integers(4, 36, 2)
    image, mask = generate_image(seed, (64, 64)), np.zeros((64, 64), bool)
    mask[top : top + 24, left : left + 24] = True
    image[mask] = image[mask] // 4 + (190, 0, 0)
    return image, mask


def write_red_squares(data_root, image_count):
    for seed in range(image_count):
        for directory, pixels in zip(("images", "masks"), generate_red_square(seed), strict=True):
            save_image(data_root / f"{directory}/{seed}.png", pixels)
    return data_root


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A dozen labelled images, three negatives, and an untrained model with LoRA in all four encoder layers."""
    root = tmp_path_factory.mktemp("finetune")
    write_red_squares(root / "data", 12)
    for seed in range(20, 23):
        save_image(root / f"data/negatives/{seed}.png", generate_image(seed, (64, 64)))
    cfg, encoder = build_narrow_config(CONFIGS / "fgsanet/dinov2-s_lora_512.py"), write_encoder(root / "e.safetensors")
    cfg.model.backbone.tap_layers = (1, 4)
    cfg.model.backbone.encoder = dict(
        type="UniPerceiverViT", weights=str(encoder), embed_dims=WIDTH, depth=4, num_heads=2, tuning="lora_all"
    )
    cfg.model.test_cfg.update(precision="float32", calibration=None)
    torch.manual_seed(0)
    (model := MODELS.build(cfg.model)).init_weights()
    write_checkpoint(root / "start.pth", build_checkpoint(model, cfg, {}))
    return SimpleNamespace(data=root / "data", model=root / "start.pth", encoder=encoder)


@pytest.fixture(scope="module")
def trained(inputs):
    path = inputs.model.with_name("trained.safetensors")
    arguments = ("--model", inputs.model, "--max-steps", 50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmseg_cod.finetuning.config._LADDER_LEARNING_RATE", 5e-3)  # the model starts from scratch
        return SimpleNamespace(path=path, output=run_command(inputs.data, "-o", path, *arguments))


def run_command(*arguments):
    finetune.add_arguments(parser := ArgumentParser())
    with redirect_stdout(output := io.StringIO()):
        assert finetune.run(parser.parse_args(list(map(str, arguments)))) == 0
    return output.getvalue()


def run_finetune(inputs, output_path, max_steps):
    """The data root is the directory of ``output_path``."""
    options = run.FinetuneOptions(output_path.parent, output_path, str(inputs.model), 30, max_steps)
    return run.FinetuneRun(options, print).run()


def read_state(path):
    return read_tensor_file(path)["state_dict"]


def test_output_segments_new_images_and_leaves_empty_scenes_empty(inputs, trained):
    assert "Training: 10 images with an object and 2 without" in trained.output
    assert "Trained for 50 steps. Calibrating" in trained.output
    assert "Wrote the fine-tuned model" in trained.output and "only 2 validation images" in trained.output
    assert f"--encoder {inputs.encoder}" in trained.output  # the starting model records this path, the output does not
    predictor, (image, mask) = Predictor(trained.path, encoder=inputs.encoder), generate_red_square(99)
    predicted = predictor(image).mask
    assert 2 * (predicted & mask).sum() / (predicted.sum() + mask.sum()) > 0.7
    assert not predictor(generate_image(99, (64, 64))).mask.any()
    assert not trained.path.with_suffix(".finetune").exists()
    assert str(inputs.data.parent).encode() not in trained.path.read_bytes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU trains every layer")
def test_cpu_run_trains_only_the_last_three_encoder_layers(inputs, trained):
    before, after = read_state(inputs.model), read_state(trained.path)
    keys = [key for key in before if key.startswith("backbone.encoder.")]
    assert {key.split(".")[3] for key in keys if not torch.equal(before[key].half(), after[key])} == {"1", "2", "3"}


def test_harmful_training_keeps_the_starting_model(inputs, trained, tmp_path, monkeypatch):
    calibrate_model, prior_weights = run.calibrate_model, []

    def record_prior(model, *arguments):
        prior_weights.append(model.presence_head.weight.cpu())
        return calibrate_model(model, *arguments)

    monkeypatch.setattr(run, "calibrate_model", record_prior)
    monkeypatch.setattr("mmseg_cod.finetuning.config._LADDER_LEARNING_RATE", 0.3)
    arguments = ("--model", trained.path, "--encoder", inputs.encoder, "--max-steps", 2)
    assert "holds the starting model" in run_command(inputs.data, "-o", tmp_path / "out.safetensors", *arguments)
    assert_same_tensors(read_state(tmp_path / "out.safetensors"), read_state(trained.path))
    assert torch.equal(prior_weights[0], read_state(trained.path)["presence_head.weight"].float())


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
def test_resumed_run_matches_uninterrupted_run(inputs, tmp_path, monkeypatch):
    """The outputs are in the data root, so the unfinished run's prepared images must not count as data."""
    monkeypatch.setattr(run, "is_improvement", lambda before, after: True)
    write_red_squares(tmp_path, 7)
    run_finetune(inputs, tmp_path / "expected.safetensors", 6)
    set_learning_rate, steps = schedule.DeadlineScheduleHook.before_train_iter, []

    def interrupt_third_step(hook, runner, **arguments):
        steps.append(runner.iter)
        if steps == [0, 1, 2]:
            signal.raise_signal(signal.SIGTERM)
        set_learning_rate(hook, runner, **arguments)

    monkeypatch.setattr(schedule.DeadlineScheduleHook, "before_train_iter", interrupt_third_step)
    with pytest.raises(SystemExit):
        run_finetune(inputs, tmp_path / "actual.safetensors", 6)
    with pytest.raises(CODError, match="unfinished run with another --max-steps"):
        run_finetune(inputs, tmp_path / "actual.safetensors", 7)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # a second interruption, after training
        patch.setattr(run, "calibrate_model", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        run_finetune(inputs, tmp_path / "actual.safetensors", 6)
    assert run_finetune(inputs, tmp_path / "actual.safetensors", 6).step_count == 6
    assert steps == [0, 1, 2, 3, 4, 5]
    assert_same_tensors(read_state(tmp_path / "actual.safetensors"), read_state(tmp_path / "expected.safetensors"))


def test_checkpoint_of_another_architecture_is_trained(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "is_improvement", lambda before, after: True)
    cfg = build_narrow_config(FSANET)
    cfg.model.test_cfg.extra_views = True
    write_checkpoint(tmp_path / "start.pth", build_checkpoint(MODELS.build(cfg.model), cfg, {}))
    data_root = write_red_squares(tmp_path / "data", 6)
    run_command(data_root, "-o", tmp_path / "out.safetensors", "--model", tmp_path / "start.pth", "--max-steps", 2)
    before, after = read_state(tmp_path / "start.pth"), read_state(tmp_path / "out.safetensors")
    assert after.keys() - before.keys() == {"presence_head.weight", "presence_head.bias"}
    assert read_tensor_file(tmp_path / "out.safetensors")["meta"]["cfg_dict"]["model"]["test_cfg"]["extra_views"]
    key = next(key for key in before if key.startswith("neck.") and before[key].ndim == 4)
    assert 0 < (before[key].half() - after[key]).abs().max() < 1e-3


@pytest.mark.parametrize(("max_iters", "expected_count"), [(40, 40), (1000, 100)])
def test_schedule_decays_to_zero_within_steps_and_deadline(monkeypatch, max_iters, expected_count):
    """Each step takes one second of a simulated clock, and the deadline is at 100 s."""
    group, loop, rates = {"lr": 1.0}, SimpleNamespace(stop_training=False), []
    optim_wrapper = SimpleNamespace(optimizer=SimpleNamespace(param_groups=[group]))
    runner = SimpleNamespace(iter=0, max_iters=max_iters, train_loop=loop, optim_wrapper=optim_wrapper)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: len(rates)))
    hook = schedule.DeadlineScheduleHook(deadline=100)
    hook.before_train(runner)
    while not loop.stop_training:
        hook.before_train_iter(runner, runner.iter)
        rates.append(group["lr"])
        hook.after_train_iter(runner, runner.iter)
        runner.iter += 1
    assert len(rates) == expected_count
    expected_text = "Trained for 40 steps." if max_iters == 40 else "100 of 1000 steps, because --max-minutes"
    assert expected_text in schedule.describe_step_count(len(rates), max_iters)
    assert np.argmax(rates) <= 0.06 * expected_count and max(rates) > 0.95 and rates[0] < 0.3 and rates[-1] < 0.02


@pytest.mark.parametrize(
    ("dice", "false_alarm_count", "expected"),
    [
        ([0.8, 0.9, 0.7, 0.9], 4, True),
        ([0.6, 0.7, 0.5, 0.8], 0, True),  # the same masks, with fewer false alarms
        ([0.65, 0.75, 0.55, 0.85], 8, False),  # better masks, with twice the false alarms
        ([0.8, 0.5, 0.7, 0.65], 4, False),  # within the noise
        ([0.55, 0.65, 0.45, 0.75], 0, False),  # fewer false alarms, but every mask is worse
    ],
)
def test_improvement_counts_dice_and_false_alarms(dice, false_alarm_count, expected):
    before = Scores([0.6, 0.7, 0.5, 0.8], [0.5] * 4, false_alarms=[index < 4 for index in range(10)])
    after = Scores(dice, [0.99] * 4, false_alarms=[index < false_alarm_count for index in range(10)])
    assert is_improvement(before, after) == expected


def test_one_small_object_does_not_recommend_a_search(tmp_path):
    for seed in range(10):
        mask = np.zeros((300, 400), bool)
        mask[: 10 if seed < 2 else 150, : 10 if seed < 2 else 150] = True
        save_image(tmp_path / f"source/images/{seed}.jpg", generate_image(seed, mask.shape))
        save_image(tmp_path / f"source/masks/{seed}.png", mask)
    summary = SourceData(tmp_path / "source", {}).write_data_root(tmp_path / "out")
    assert summary.min_object_size is None and any("small objects" in note for note in summary.notes)


def test_small_objects_are_cut_out_at_the_scale_of_the_search(tmp_path):
    for seed in range(6):
        image, mask = generate_image(seed, (600, 800)) // 2, np.zeros((600, 800), bool)
        mask[100 * seed : 100 * seed + 20, 150 * seed : 150 * seed + 30] = True
        image[mask] = 255
        save_image(tmp_path / f"source/images/{seed}.jpg", image)
        save_image(tmp_path / f"source/masks/{seed}.png", mask)
    assert SourceData(tmp_path / "source", {}).write_data_root(tmp_path / "out").min_object_size == 30
    paths = sorted((tmp_path / "out/train/masks").iterdir())
    masks = {path.stem: mask for path in paths if (mask := read_mask(path)).any()}
    assert len(masks) == 8 and len(paths) > 12
    for name, mask in masks.items():
        assert mask.sum() == 600 and compute_window_side(30) / 2 < max(mask.shape) <= compute_window_side(30)
        assert np.array_equal(read_image(tmp_path / f"out/train/images/{name}.jpg")[..., 0] > 190, mask)


def test_thin_object_survives_the_reduction(tmp_path, monkeypatch):
    monkeypatch.setattr("mmseg_cod.finetuning.data._MAX_PIXELS", 15 * 20)
    for seed in range(6):
        mask = np.zeros((60, 80), bool)
        mask[10 + seed] = True
        save_image(tmp_path / f"source/images/{seed}.png", generate_image(seed, mask.shape))
        save_image(tmp_path / f"source/masks/{seed}.png", mask)
    SourceData(tmp_path / "source", {}).write_data_root(tmp_path / "out")
    assert [read_mask(path).any(axis=0).sum() for path in tmp_path.glob("out/*/masks/*")] == [20] * 6


def test_training_images_that_repeat_the_validation_directory_are_excluded(tmp_path):
    write_bursts(tmp_path / "source/train", [2, 1, 1, 1, 1])
    write_bursts(tmp_path / "source/val", [1])
    summary = SourceData(tmp_path / "source", {}).write_data_root(tmp_path / "out")
    assert summary.counts == {"train": [4, 0], "val": [1, 0]} and "2 training images nearly repeat" in summary.notes[0]


def test_categories_select_the_objects(inputs, tmp_path):
    """Only five of the images have a moth, which is too few."""
    for index in range(8):
        save_image(tmp_path / f"data/images/{index}.png", generate_image(index))
        shape = dict(label="moth" if index < 5 else "leaf", points=[[9, 9], [40, 9], [20, 40]], shape_type="polygon")
        label = dict(shapes=[shape], imagePath=f"{index}.png", imageHeight=60, imageWidth=80)
        (tmp_path / f"data/images/{index}.json").write_text(json.dumps(label))
    with pytest.raises(CODError, match=r"leaves 5 images with an object.*Label at least 6"):
        run_command(
            tmp_path / "data", "-o", tmp_path / "m.safetensors", "--model", inputs.model, "--categories", "moth"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_existing_files_and_a_running_job_are_protected(inputs, tmp_path):
    (tmp_path / "a.safetensors").write_text("mine")
    assert "exists" in run_cli("finetune", inputs.data, "-o", tmp_path / "a.safetensors").get_error()
    image_path = save_image(tmp_path / "b.finetune/images/0.png", generate_image())
    with pytest.raises(CODError, match="is not from"), WorkDirectory(tmp_path / "b.safetensors", {}):
        pass
    assert image_path.exists() and (tmp_path / "a.safetensors").read_text() == "mine"
    with WorkDirectory(tmp_path / "c.safetensors", {}), pytest.raises(CODError, match="Another run is using"):
        run_command(inputs.data, "-o", tmp_path / "c.safetensors", "--model", inputs.model)
