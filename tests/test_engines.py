"""The test loop, Predictor and exported files give the same probabilities under every test setting."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import ROOT, run_cli
from mmengine.dataset import Compose, pseudo_collate
from mmseg.models import EncoderDecoder
from PIL import Image
from tiny import FGSANET, FSANET, LADDER, build_narrow_config, build_randomized_model

from mmseg_cod import CODError, Predictor
from mmseg_cod.checkpoints.saving import build_checkpoint, write_checkpoint
from mmseg_cod.predict.requirements import has_openvino

CALIBRATION = dict(bias=-0.3, temperature=0.7, presence=1.0)
SLIDE = dict(mode="slide", crop_size=(64, 96), stride=(40, 50), flip=True, calibration=CALIBRATION)
KEEP_RATIO = dict(type="ResizePair", size=(96, 256), keep_ratio=True)
SETTINGS = {
    "default": {"test_pipeline.1.size": (96, 160)},
    "slide": {"model.test_cfg": SLIDE, "transforms": [KEEP_RATIO]},
    "stock-padded": {
        "transforms": [dict(type="Resize", scale=(150, 80))],
        "model.data_preprocessor.test_cfg": dict(size_divisor=32),
        "model.data_preprocessor.pad_val": 1,
        "model.test_cfg.flip": True,
    },
    "stock-keep-ratio": {"transforms": [dict(type="Resize", scale=(256, 75), keep_ratio=True)]},
    "bgr-padded": {"model.data_preprocessor": dict(bgr_to_rgb=False, test_cfg=dict(size=(96, 64)))},
    "custom": {"transforms": [dict(type="Resize", scale_factor=0.5), dict(type="RandomFlip", prob=1.0)]},
    "align-corners": {"model.decode_head.align_corners": True},
    "two-logits": {"model.decode_head.out_channels": 2, "model.test_cfg": SLIDE, "transforms": [KEEP_RATIO]},
}
requires_openvino = pytest.mark.skipif(not has_openvino(), reason="requires OpenVINO")


@pytest.fixture
def image_path(tmp_path):
    Image.open(ROOT / "docs/raccoon.jpg").resize((203, 117), box=(0, 0, 400, 300)).save(tmp_path / "image.png")
    return tmp_path / "image.png"


def write_model(config_path, setting, checkpoint_path):
    cfg, options = build_narrow_config(config_path), dict(SETTINGS[setting])
    cfg.test_pipeline[1:2] = options.pop("transforms", cfg.test_pipeline[1:2])
    cfg.merge_from_dict({"model.test_cfg.precision": "float32", **options})
    if config_path == FGSANET:
        cfg.model.backbone.depth = 4
        cfg.model.decode_head.channels = 48  # wide enough to mix before upsampling
    model = build_randomized_model(cfg.model)
    write_checkpoint(checkpoint_path, build_checkpoint(model, cfg, {}))
    return cfg, model


def compute_reference(model, batch):
    """MMSegmentation's sliding windows, and the documented formulas in torch."""
    inputs, (sample,) = model.data_preprocessor(batch).values()
    has_one_logit, probabilities = model.out_channels == 1, []
    for dims in [(), (3,)] if model.test_cfg.get("flip") and has_one_logit else [()]:
        logits = EncoderDecoder.inference(model, inputs.flip(dims), [sample.metainfo]).flip(dims)
        if has_one_logit and (values := model.test_cfg.get("calibration")):
            logits = torch.minimum(logits + values.bias, logits.max() - values.presence) / values.temperature
        logits = logits[..., : sample.img_shape[0], : sample.img_shape[1]].flip((3,) if sample.get("flip") else ())
        logits = F.interpolate(logits, sample.ori_shape, mode="bilinear", align_corners=model.align_corners)
        probabilities.append(logits.sigmoid()[0, 0] if has_one_logit else logits.softmax(1)[0, 1])
    return torch.stack(probabilities).mean(0).numpy()


@pytest.mark.parametrize("setting", SETTINGS)
@torch.no_grad()
def test_test_step_and_predictor_match_the_reference(setting, image_path, tmp_path):
    cfg, model = write_model(FSANET, setting, tmp_path / "model.pth")
    batch = pseudo_collate([Compose(cfg.test_pipeline)({"img_path": image_path})])
    expected = compute_reference(model, batch)
    output = model.test_step(batch)[0].seg_logits.data
    assert expected.shape == (117, 203) and expected.std() > 1e-3
    assert np.abs((output[0] if len(output) == 1 else output.softmax(0)[1]).numpy() - expected).max() < 1e-4
    predictor = Predictor(tmp_path / "model.pth", device="cpu", precision="float32")
    assert np.abs(predictor(image_path).probability - expected).max() < 1e-4


@torch.no_grad()
def test_test_step_and_predictor_use_the_same_extra_views(tmp_path):
    cfg, model = write_model(FSANET, "default", tmp_path / "model.pth")
    cfg.model.test_cfg.extra_views = model.test_cfg.extra_views = True
    write_checkpoint(tmp_path / "model.pth", build_checkpoint(model, cfg, {}))
    image = np.array(Image.open(ROOT / "docs/raccoon.jpg").resize((600, 120)))
    Image.fromarray(image).save(tmp_path / "panorama.png")
    predictor = Predictor(tmp_path / "model.pth", device="cpu", precision="float32")
    expected = predictor(image).probability
    predictor.extra_views = False
    assert np.abs(predictor(image).probability - expected).max() > 0.01
    exif = Image.Exif()
    exif[0x0112] = 6  # an orientation that the mask ignores
    Image.fromarray(image).save(tmp_path / "rotated.png", exif=exif)
    Image.new("L", (600, 120)).save(tmp_path / "mask.png")
    for source in (
        {"img_path": tmp_path / "panorama.png"},
        {"img_path": tmp_path / "rotated.png", "seg_map_path": str(tmp_path / "mask.png")},
        {"img": image[..., ::-1].copy()},
    ):
        (sample,) = model.test_step(pseudo_collate([Compose(cfg.test_pipeline)(source)]))
        assert np.abs(sample.seg_logits.data[0].numpy() - expected).mean() < 1e-4


@requires_openvino
@pytest.mark.parametrize(
    ("config_path", "setting"),
    [(FSANET, "slide"), (FGSANET, "default"), (LADDER, "stock-padded")],
    ids=["fsanet", "fgsanet", "ladder"],
)
def test_exported_file_has_standard_operators_and_matches_its_checkpoint(config_path, setting, image_path, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    _, model = write_model(config_path, setting, checkpoint_path := tmp_path / "model.pth")
    graph_path = tmp_path / "model.onnx"
    assert "OpenVINO rejects" not in run_cli("export", "--model", checkpoint_path, "-o", graph_path).assert_success()
    assert sorted(os.listdir(tmp_path)) == ["image.png", "model.onnx", "model.pth"]
    onnx.checker.check_model(graph_path)
    graph = onnx.load(graph_path)
    assert {node.domain for node in graph.graph.node} == {""}
    assert not {"DFT", "Loop"} & {node.op_type for node in graph.graph.node}
    assert b"site-packages" not in graph_path.read_bytes()

    expected = Predictor(checkpoint_path, device="cpu", precision="float32")(image_path).probability
    run_cli(
        "predict", image_path, "-o", tmp_path / "out", "--model", graph_path, "--precision", "float32"
    ).assert_success()
    assert expected.std() > 1e-3
    assert np.abs(np.array(Image.open(tmp_path / "out/map/image.png")) - 255 * expected).max() < 0.55
    if setting == "slide":
        with pytest.raises(CODError, match="smaller than the exported graph's 96x64 window"):
            Predictor(graph_path)(np.zeros((10, 200), np.uint8))

    # The documented interface: one calibrated view.
    session = onnxruntime.InferenceSession(graph_path)
    pixels = np.array(Image.open(image_path).resize(session.get_inputs()[0].shape[:1:-1])).transpose(2, 0, 1)
    (probability,) = session.run(None, {"image": pixels[None].astype(np.float32)})
    assert session.get_outputs()[0].name == "probability"
    model.test_cfg.flip = False
    with torch.no_grad():
        inputs = (torch.from_numpy(pixels)[None] - model.data_preprocessor.mean) / model.data_preprocessor.std
        assert np.abs(probability[0] - model.predict(inputs)[0].seg_logits.data.numpy()).max() < 1e-4

    def is_replaceable():
        return "absent.pth" in run_cli("export", "--model", "absent.pth", "-o", graph_path).get_error()

    assert is_replaceable()
    del graph.metadata_props[:]
    onnx.save(graph, graph_path)
    assert not is_replaceable()
    with pytest.raises(CODError, match="has no valid mmseg_cod metadata"):
        Predictor(graph_path)


def test_export_rejects_a_pipeline_without_a_fixed_size(tmp_path):
    pytest.importorskip("onnxruntime")
    write_model(FSANET, "stock-keep-ratio", tmp_path / "model.pth")
    assert "Pass --size" in run_cli("export", "--model", "model.pth", "-o", "model.onnx", cwd=tmp_path).get_error()


@requires_openvino
@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "OpenVINO cannot read"), ({"device": "cuda"}, "CPU only"), ({"engine": "torch"}, "is an ONNX file")],
)
def test_invalid_onnx_arguments_are_rejected(options, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"not a graph")
    with pytest.raises(CODError, match=message):
        Predictor(tmp_path / "model.onnx", **options)


@requires_openvino
def test_openvino_telemetry_is_never_imported(tmp_path):
    """A stub shadows the package through which OpenVINO sends its events, so neither process can send one."""
    (tmp_path / "openvino_telemetry.py").write_text("import os\nos._exit(77)\n")

    def run_import(module):
        return subprocess.run([sys.executable, "-c", f"import {module}"], cwd=tmp_path).returncode

    assert run_import("openvino") == 77
    assert run_import("mmseg_cod.predict.openvino_engine") == 0


def test_a_pickled_predictor_keeps_its_threshold_and_the_stored_precision(image_path, tmp_path):
    cfg = build_narrow_config(FSANET)
    cfg.model.test_cfg.precision = "bfloat16"
    write_checkpoint(path := tmp_path / "model.pth", build_checkpoint(build_randomized_model(cfg.model), cfg, {}))
    probability, mask = pickle.loads(pickle.dumps(Predictor(path, threshold=0.3)))(image_path)
    assert np.array_equal(mask, probability > 0.3)
    assert np.array_equal(probability, Predictor(path, precision="bfloat16")(image_path).probability)
    assert not np.array_equal(probability, Predictor(path, precision="float32")(image_path).probability)


def test_streams_are_not_mistaken_for_batches_or_damaged_images(project, image_path):
    predictor = Predictor(project.checkpoint)
    with image_path.open("rb") as file:
        for image in (file, Image.open(image_path)):
            with pytest.raises(CODError, match="iterable of images"):
                predictor.predict_batch(image)
        file.read()
        with pytest.raises(CODError, match=r"seek\(0\)"):
            predictor(file)
    with pytest.raises(CODError, match="closed"):
        predictor(file)
