"""mmseg-cod predict, export and models, and the Predictor behind them."""

import logging
import os
import shutil
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from commands import Command, run_cli, run_tool
from mmengine.logging import MMLogger
from PIL import Image, ImageCms
from scipy.special import logit
from tiny import FGSANET, FSANET, build_narrow_config, build_randomized_model

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.cli.process import suppress_library_logs
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.provenance import JOURNAL_NAME

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(scope="module")
def predictor(project):
    return Predictor(project.checkpoint)


@pytest.fixture
def image(project):
    return Image.open(project.image_directory / "0000.png").resize((120, 70))


def run_predict(project, directory, *arguments):
    return run_cli("predict", *arguments, "--model", project.checkpoint, cwd=directory)


def list_relative_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != JOURNAL_NAME)
    return sorted(str(path.relative_to(directory)) for path in paths)


def test_path_array_and_pil_image_give_the_same_result(predictor, image, tmp_path):
    image.save(tmp_path / "a.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    probability, mask = predictor(np.array(image))
    assert probability.shape == (70, 120) and probability.dtype == np.float32
    assert np.array_equal(mask, probability > 0.5)
    for source in (tmp_path / "a.png", str(tmp_path / "rotated.png"), image, np.array(image.convert("RGBA"))):
        assert np.array_equal(predictor(source).probability, probability)


@pytest.mark.parametrize(
    "source", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9), np.uint8), [1]]
)
def test_invalid_image_types_are_rejected(predictor, source):
    with pytest.raises(CODError, match="An image"):
        predictor(source)


def test_calibration_scales_the_odds_and_empties_masks_below_presence(image, tmp_path):
    cfg = build_narrow_config(FSANET)
    model, image = build_randomized_model(cfg.model), image.resize((64, 64))

    def compute_probability(**calibration):
        cfg.model.test_cfg.calibration = calibration
        write_checkpoint(tmp_path / "model.pth", build_checkpoint(model, cfg, {}))
        return Predictor(tmp_path / "model.pth", precision="float32")(image).probability

    with torch.no_grad():
        model.decode_head.conv_seg.bias += 1
    uncalibrated = compute_probability()
    odds = (3 * uncalibrated) ** 2 / ((3 * uncalibrated) ** 2 + (1 - uncalibrated) ** 2)
    assert np.abs(compute_probability(bias=np.log(3).item(), temperature=0.5) - odds).max() < 1e-4
    peak = logit(uncalibrated.max()).item()
    assert peak > 0.5 and compute_probability(presence=peak + 0.1).max() < 0.5
    assert np.array_equal(compute_probability(presence=peak - 0.1) > 0.5, uncalibrated > 0.5)


def test_presence_applies_to_the_image_and_not_to_each_window():
    cfg = build_narrow_config(FSANET).model
    cfg.test_cfg.update(mode="slide", crop_size=(32, 32), stride=(32, 32), calibration=dict(presence=4.0))
    model = build_randomized_model(cfg)
    model.extract_feat, model.decode_head.forward = (lambda x: x), (lambda x: x[:, :1])
    logits = torch.full((1, 3, 32, 64), -9.0)
    logits[..., 4:8, 4:8], logits[..., 4:8, 40:44] = 8, 2  # an object, and a faint part of it in the next window
    assert torch.equal(model.predict(logits)[0].pred_sem_seg.data[0] > 0, logits[0, 0] > 0)


def test_every_kind_is_saved_under_the_relative_name(project, predictor, image, tmp_path):
    (tmp_path / "in/déjà vu").mkdir(parents=True)
    image.save(tmp_path / "in/déjà vu/a.b.PNG")
    (tmp_path / "in/._a.jpg").write_bytes(b"resource fork")
    probability = predictor(image).probability
    threshold = float(np.median(probability))
    kinds = ["attention", "cutout", "map", "mask", "overlay"]
    run_predict(project, tmp_path, "in", "-o", "out", "--threshold", threshold, "--save", *kinds).assert_success()
    assert list_relative_files(tmp_path / "out") == [f"{kind}/déjà vu/a.b.png" for kind in kinds]
    attention, cutout, soft, mask, overlay = (
        np.array(Image.open(tmp_path / "out" / name)) for name in list_relative_files(tmp_path / "out")
    )
    assert np.abs(soft - 255 * probability).max() <= 0.501 and soft.max() < 255  # not stretched
    assert np.array_equal(mask, 255 * (probability > threshold))
    assert np.array_equal((overlay != np.array(image)).any(2), mask > 0)
    assert np.array_equal(cutout[mask > 0][:, :3], np.array(image)[mask > 0])
    assert cutout[mask > 0][:, 3].min() >= 127 and cutout[mask == 0][:, 3].max() <= 128
    assert attention.shape[1] == 8 * 260  # the image and seven FGSAttn


def test_unreadable_files_are_listed_and_the_rest_finish(project, image, tmp_path):
    image.save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:900])
    for name in ("empty.png", "phone.heic", "clip.mp4"):
        (tmp_path / name).write_bytes(b"")
    result = run_predict(project, tmp_path, ".", "absent.jpg", "-o", "out")
    assert result.code == 1 and "Traceback" not in result.output
    errors = [line.split()[1].rstrip(":") for line in result.output.splitlines() if line.startswith("error:")]
    assert errors == ["clip.mp4", "cut.jpg", "empty.png", "phone.heic", "absent.jpg"]
    assert list_relative_files(tmp_path / "out") == ["map/good.png"]


def test_broken_links_and_skipped_suffixes_are_reported(project, image, tmp_path):
    image.save(tmp_path / "good.jpg")
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    (tmp_path / "ancestor").symlink_to(".")
    for name in ("a.CR2", "b.cr2", "notes.txt", "README"):
        (tmp_path / name).touch()
    result = run_predict(project, tmp_path, ".", "loop.jpg", "-o", "out")
    assert "loop.jpg" in result.get_error()
    assert "neither images nor videos: 2 .cr2, 1 without a suffix, 1 .txt." in result.output
    assert list_relative_files(tmp_path / "out") == ["map/good.png"]


def test_a_failed_allocation_skips_only_that_image(project, image, tmp_path):
    allocations = ["np.empty(2**60, np.uint8)", "torch.empty(2**58)", "cv2.resize(np.eye(2), (2**29, 2**29))", "1 / 0"]
    for index in range(len(allocations) + 1):
        image.save(tmp_path / f"{index}.png")
    (tmp_path / ".run.py").write_text(
        "import runpy, cv2, numpy as np, torch\n"
        "from mmseg_cod.export.inference_network import InferenceNetwork\n"
        f"allocations = iter({allocations!r})\n"
        "def allocate(module, inputs):\n"
        "    if isinstance(module, InferenceNetwork):\n"
        "        eval(next(allocations, 'None'))\n"
        "torch.nn.modules.module.register_module_forward_pre_hook(allocate)\n"
        "runpy.run_module('mmseg_cod', run_name='__main__')\n"
    )
    result = Command(
        tmp_path / ".run.py", "predict", ".", "-o", "out", "--model", project.checkpoint, cwd=tmp_path
    ).wait()
    assert "3.png failed with ZeroDivisionError" in result.get_error()
    assert all(f"error: {index}.png needs more memory" in result.output for index in range(3))
    assert list_relative_files(tmp_path / "out") == ["map/4.png"]


def test_cutout_and_overlay_keep_transparency_and_the_icc_profile(project, image, tmp_path):
    alpha = np.tile(np.repeat(np.uint8([0, 100, 255]), 40), (70, 1))
    Image.fromarray(np.dstack([image, alpha])).save(tmp_path / "a.png", icc_profile=ICC_PROFILE)
    run_predict(
        project, tmp_path, "a.png", "-o", "out", "--threshold", 0, "--save", "cutout", "overlay", "map"
    ).assert_success()
    for kind in ("cutout", "overlay"):
        output = Image.open(tmp_path / "out" / kind / "a.png")
        assert output.info["icc_profile"] == ICC_PROFILE
        assert np.array_equal(output.getchannel("A"), alpha) and not np.array(output)[:, :40].any()
    assert "icc_profile" not in Image.open(tmp_path / "out/map/a.png").info


def test_results_never_collide_and_a_second_run_repeats_the_first(project, image, tmp_path):
    for name in ("x/a.jpg", "x/a.png", "x/A.png", "y/a.jpg", "y/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    for _ in range(2):
        run_predict(project, tmp_path, "x", "y", "y/b.jpg", "-o", "y/out").assert_success()
        assert list_relative_files(tmp_path / "y/out/map") == [
            "b.png",
            "x/A.png.png",
            "x/a.jpg.png",
            "x/a.png-2.png",
            "y/a.png",
        ]


@pytest.mark.parametrize("inputs", [["mask/a.png"], ["."]])
def test_an_input_is_never_overwritten(project, image, tmp_path, inputs):
    (tmp_path / "mask").mkdir()
    for name in ("a.jpg", "mask/a.png"):
        image.save(tmp_path / name)
    before = (tmp_path / "mask/a.png").read_bytes()
    assert "would replace the input" in run_predict(project, tmp_path, *inputs, "-o", ".", "--save", "mask").get_error()
    assert (tmp_path / "mask/a.png").read_bytes() == before


def test_video_gives_frame_maps_and_an_overlay_mp4(project, predictor, image, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 12, image.size)
    frames = [np.roll(np.array(image), 9 * index, axis=1) for index in range(4)]
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    run_predict(project, tmp_path, "clip.avi", "-o", "out", "--save", "map", "overlay").assert_success()
    assert list_relative_files(tmp_path / "out") == [
        *(f"map/clip/00000{index}.png" for index in range(4)),
        "overlay/clip.mp4",
    ]
    last = np.array(Image.open(tmp_path / "out/map/clip/000003.png"))
    assert np.abs(last - 255 * predictor(frames[3]).probability).max() <= 0.501
    video = cv2.VideoCapture(str(tmp_path / "out/overlay/clip.mp4"))
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (4, 12)
    assert video.read()[1].shape == (70, 120, 3)


def test_published_model_has_no_paths_and_accepts_an_encoder_file(project, predictor, image, tmp_path):
    run_tool("publish_model", project.checkpoint, file := tmp_path / "model.safetensors").assert_success()
    assert str(project.root).encode() not in file.read_bytes()
    published = Predictor(file, encoder=shutil.copy(project.encoder, tmp_path / "moved.safetensors"))
    assert np.abs(published(image).probability - predictor(image).probability).max() < 0.02
    assert "exists" in run_tool("publish_model", project.checkpoint, file).get_error()


def test_the_authors_two_logits_convert_to_the_same_probability(shared, tmp_path):
    from mmseg.registry import MODELS
    from safetensors.torch import load_file

    cfg = build_narrow_config(FGSANET)
    cfg.model.backbone.update(depth=8, num_heads=4)
    cfg.model.neck.update(num_heads=4, img_size=(512, 512))
    cfg.dump(tmp_path / "config.py")
    reference = load_file(shared / "reference/fgsanet_backbone.safetensors")
    state = {
        key.replace("weights.", "backbone.", 1): value for key, value in reference.items() if key.startswith("weights.")
    }
    heads = {
        name: MODELS.build({**cfg.model[name], "out_channels": 2}).eval() for name in ("decode_head", "auxiliary_head")
    }
    for name, head in heads.items():
        state |= head.state_dict(prefix=f"{name}.")
    torch.save({"meta": {}, "state_dict": state}, tmp_path / "authors.pth")
    run_tool("convert_checkpoint", "config.py", "authors.pth", "converted.pth", cwd=tmp_path).assert_success()

    image = torch.from_numpy(np.random.RandomState(0).standard_normal((1, 3, 512, 512)).astype("float32"))
    expected = heads["decode_head"]([reference[f"output.{level}"] for level in range(4)]).softmax(1)[:, 1:]
    with torch.no_grad():
        actual = Predictor(tmp_path / "converted.pth", precision="float32").engine.network.segmentor(image).sigmoid()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_onnx_runtime_telemetry_is_disabled_before_its_import():
    pytest.importorskip("onnxruntime")
    script = """
import os, runpy, sys
def exit_on_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(f"ORT_DISABLE_TELEMETRY={os.environ.get('ORT_DISABLE_TELEMETRY')}")
del os.environ["ORT_DISABLE_TELEMETRY"]
sys.addaudithook(exit_on_import)
runpy.run_module("mmseg_cod", run_name="__main__")
"""
    result = subprocess.run([sys.executable, "-c", script, "export", "-o", "a.onnx"], capture_output=True, text=True)
    assert result.stderr == "ORT_DISABLE_TELEMETRY=1\n"


def test_without_a_network_one_message_names_the_encoder(project, tmp_path):
    with socket.socket() as closed:  # our own port, on which nothing listens
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        command = [
            sys.executable,
            "-m",
            "mmseg_cod",
            "predict",
            project.image_directory / "0000.png",
            "-o",
            tmp_path / "out",
        ]
        result = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "--encoder FILE" in message
    assert "https://huggingface.co/timm/vit_base_patch14_dinov2.lvd142m/resolve/main/model.safetensors" in message


def test_warnings_during_and_after_model_loading_reach_stderr(capsys):
    with suppress_library_logs():
        logger = MMLogger("test_quiet_libraries")
        logger.info("info inside")
        logger.warning("warning inside")
    logger.warning("warning outside")
    stdout, stderr = capsys.readouterr()
    assert not stdout and [line.rpartition(" - ")[2] for line in stderr.splitlines()] == [
        "warning inside",
        "warning outside",
    ]
    assert logging.root.manager.disable == logging.NOTSET


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--help"], ["score", "--help"], ["models"]])
def test_light_commands_load_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mmseg_cod", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "default" in result.stdout or "COMMAND" in result.stdout
    assert " torch" not in result.stderr and " mmengine" not in result.stderr
