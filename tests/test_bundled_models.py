"""The bundled weights with their real encoders. They are also stored checkpoints of format 1."""

import subprocess
import sys

import numpy as np
import pytest
from commands import ROOT, run_cli, run_tool
from PIL import Image
from safetensors.numpy import load_file, save_file
from tiny import CONFIGS

from mmseg_cod import Predictor
from mmseg_cod.checkpoints.bundled import get_graph_path, list_bundled_models, resolve_model_path
from mmseg_cod.checkpoints.pretrained import fetch_weights
from mmseg_cod.checkpoints.stored_state import read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.requirements import has_openvino

data = pytest.importorskip("skimage.data")
py_sod_metrics = pytest.importorskip("py_sod_metrics")
requires_openvino = pytest.mark.skipif(not has_openvino(), reason="requires OpenVINO")


def require_encoder(name):
    (omitted,) = read_record(read_tensor_file(resolve_model_path(name))["state_dict"])["omitted"].values()
    try:
        fetch_weights(omitted["source"])
    except CODError:
        pytest.skip("needs the encoder from the Hugging Face hub")
    return name


@pytest.fixture(scope="module", params=["default", "fast"])
def predictor(request):
    return Predictor(require_encoder(request.param))


# No bundled model trained on these images, except to fit a presence head.
# The second has a small object, which gets a close-up.
IMAGE_NAMES = ("COD10K-CAM-1-Aquatic-1-BatFish-9", "COD10K-CAM-1-Aquatic-15-SeaHorse-970")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fast", [0.956, 0.824]),
        ("default", [0.968, 0.955]),
        pytest.param("large", [0.966], marks=pytest.mark.single_stack),
    ],
)
def test_s_measure_on_real_images(name, expected, shared):
    predictor, directory = Predictor(require_encoder(name)), shared / "data/cod-more/TrainDataset"
    actual = []
    for image_name in IMAGE_NAMES[: len(expected)]:
        probability = predictor(directory / f"Imgs/{image_name}.jpg").probability
        measure = py_sod_metrics.Smeasure()
        gt_mask = np.array(Image.open(directory / f"GT/{image_name}.png").convert("L"))
        measure.step((probability * 255).round().astype(np.uint8), gt_mask)
        actual.append(measure.get_results()["sm"])
    assert actual == pytest.approx(expected, abs=0.005)


def test_bfloat16_stays_close_to_float32():
    image, name = ROOT / "mmseg_cod/export/raccoon.jpg", require_encoder("fast")
    actual, expected = (Predictor(name, precision=precision)(image).probability for precision in ("auto", "float32"))
    if np.array_equal(actual, expected):
        pytest.skip("needs hardware with bfloat16")
    assert np.abs(actual - expected).mean() < 0.005


@pytest.mark.parametrize("scene", [data.gravel, data.grass, lambda: np.zeros((90, 120), np.uint8)])
@pytest.mark.single_stack
def test_a_scene_without_an_object_gives_an_empty_mask(predictor, scene, request):
    if scene is data.grass and request.node.callspec.params["predictor"] == "fast":
        request.applymarker(pytest.mark.xfail(reason="a false alarm that the model card lists"))
    assert not predictor(scene()).mask.any()


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_graph_is_up_to_date_and_has_no_encoder_weights(name):
    graph_path = get_graph_path(resolve_model_path(name))
    assert list(graph_path.parent.glob(f"{name}.*.onnx")) == [graph_path], "run tools/bundle_graphs.py"
    assert graph_path.stat().st_size < 10e6


@requires_openvino
def test_bundled_graph_matches_torch_without_importing_it(tmp_path):
    image_path = ROOT / "mmseg_cod/export/raccoon.jpg"
    arguments = ["predict", image_path, "-o", tmp_path, "--model", require_encoder("fast"), "--precision", "float32"]
    command = [sys.executable, "-X", "importtime", "-m", "mmseg_cod", *arguments, "--device", "cpu"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " openvino" in imports and " torch" not in imports and " mmengine" not in imports
    expected = Predictor("fast", device="cpu", precision="float32", engine="torch")(image_path).probability
    assert 0.2 < np.mean(expected > 0.5) < 0.7
    assert np.abs(np.array(Image.open(tmp_path / "map/raccoon.png")) - 255 * expected).max() < 0.6


@requires_openvino
@pytest.mark.parametrize("is_truncated", [False, True])
def test_modified_encoder_is_rejected(is_truncated, tmp_path):
    (omitted,) = read_record(read_tensor_file(resolve_model_path(require_encoder("fast")))["state_dict"])[
        "omitted"
    ].values()
    state = load_file(fetch_weights(omitted["source"]))
    state["blocks.3.mlp.fc1.weight"][5, 5] += 1
    if is_truncated:
        state["blocks.0.attn.qkv.weight"] = state["blocks.0.attn.qkv.weight"][:7]
    save_file(state, tmp_path / "encoder.safetensors")
    with pytest.raises(CODError, match="trained on the frozen weights"):
        Predictor("fast", encoder=tmp_path / "encoder.safetensors", engine="openvino")


@pytest.mark.single_stack
def test_documented_fine_tuning_command_gives_a_usable_checkpoint(project, tmp_path):
    require_encoder("fast")
    for directory, source in (("images", "Imgs"), ("masks", "GT")):
        (tmp_path / "my_data" / directory).mkdir(parents=True)
        for path in sorted((project.data / "TrainDataset" / source).iterdir())[:5]:
            (tmp_path / "my_data" / directory / path.name).write_bytes(path.read_bytes())
    flags = ("--data-root", "my_data", "--work-dir", "my_run", "--cfg-options", "train_cfg.max_epochs=1")
    assert (
        "Loaded fast"
        in run_tool("train", CONFIGS / "fgsanet/dinov2-s_finetune_512.py", *flags, cwd=tmp_path).assert_success()
    )
    run_cli(
        "predict", project.image_directory / "0000.png", "-o", "out", "--model", "my_run/best.pth", cwd=tmp_path
    ).assert_success()
    assert Image.open(tmp_path / "out/map/0000.png").size == (80, 80)


@pytest.mark.parametrize("page", ["README.md", "docs/model-card.md"])
def test_the_docs_give_the_scores_that_the_command_lists(page):
    listing, text = run_cli("models").assert_success(), (ROOT / page).read_text()
    rows = [line.split() for line in listing.splitlines() if " CAMO " in line or " COD10K " in line]
    assert len(rows) == 2 * len(list_bundled_models())
    for name, _, _, *scores in rows:
        expected = " / ".join(score.removeprefix("0") for score in scores)
        assert any(f"`{name}`" in line and expected in line for line in text.splitlines())
