"""Every command replaces only its own unmodified outputs, and checks its output paths before it starts."""

import json
import shutil

import numpy as np
import pytest
from commands import run_cli, run_tool
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mmseg_cod.cli.main import main
from mmseg_cod.evaluation.report.build import FILES
from mmseg_cod.io.png import write_png_output

CONFLICT = "exists and is not an unmodified output"
SCORE = ["score", "--pred", "net", "--gt", "gt"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_png(path):
    """Change one pixel, like an editor that keeps text chunks."""
    image, metadata = Image.open(path), PngInfo()
    for key, value in image.text.items():
        metadata.add_text(key, value)
    assert image.text
    pixels = np.array(image)
    pixels[0, 0] ^= 255
    Image.fromarray(pixels).save(path, pnginfo=metadata)


@pytest.fixture
def run_predict(project, tmp_path):
    (tmp_path / "d/image").mkdir(parents=True)
    for name in "ab":
        shutil.copy(project.image_directory / "0000.png", tmp_path / f"d/image/{name}.png")
    arguments = ("predict", "d/image", "-o", "d", "--save", "map", "mask", "--model")
    return lambda model=project.checkpoint: run_cli(*arguments, model, cwd=tmp_path)


@pytest.fixture
def scored_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (("gt", 255), ("net", 200)):
        (tmp_path / name).mkdir()
        Image.fromarray(np.pad(np.full((9, 9), value, np.uint8), 9)).save(tmp_path / name / "a.png")
    assert main([*SCORE, "--json", "s.json", "--csv", "s.csv"]) == 0
    return tmp_path


def test_predict_stops_before_loading_the_model_if_a_label_would_be_replaced(run_predict, tmp_path):
    (tmp_path / "d/mask").mkdir()
    Image.new("L", (80, 80), 255).save(tmp_path / "d/mask/b.png")
    before = read_files(tmp_path)
    assert f"d/mask/b.png {CONFLICT}" in run_predict("absent.pth").get_error()
    assert read_files(tmp_path) == before and not (tmp_path / "d/map").exists()


def test_predict_replaces_its_own_mask_until_it_is_edited(run_predict, tmp_path):
    mask_path = tmp_path / "d/mask/a.png"
    for _ in range(2):
        run_predict().assert_success()
        assert Image.open(mask_path).size == (80, 80)
    edit_png(mask_path)
    before = read_files(tmp_path)
    assert f"d/mask/a.png {CONFLICT}" in run_predict().get_error()
    assert read_files(tmp_path) == before


def test_saved_map_with_maximum_1_is_not_scored_as_binary(scored_directory):
    write_png_output(scored_directory / "dark/a.png", np.eye(27, dtype=np.uint8))
    assert main(["score", "--pred", "dark", "--gt", "gt", "--json", "s.json"]) == 0
    assert json.loads((scored_directory / "s.json").read_text())["miss_rate"] == 1


def test_predict_does_not_replace_a_link(run_predict, tmp_path):
    (tmp_path / "d/mask").mkdir()
    (tmp_path / "d/mask/a.png").symlink_to("unmounted/a.png")
    assert "a link" in run_predict().get_error()


@pytest.mark.parametrize(
    ("option", "name"), [("--out", "DEMO/0006.png"), ("--out", "scores.json"), ("--show-dir", "DEMO/0006.png")]
)
def test_test_run_detects_conflict_before_first_output(project, tmp_path, option, name):
    (tmp_path / "out/DEMO").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    error = run_tool("test", project.config, project.checkpoint, option, "out", cwd=tmp_path).get_error()
    assert f"{name} {CONFLICT}" in error and option in error
    assert read_files(tmp_path / "out") == {tmp_path / "out" / name: b"mine"}


def test_test_run_replaces_its_outputs_and_logs_every_summary_key(project, tmp_path):
    shutil.copytree(project.data / "TestDataset", tmp_path / "data/TestDataset")
    Image.new("L", (80, 80)).save(tmp_path / "data/TestDataset/DEMO/GT/0000.png")
    arguments = (project.config, project.checkpoint, "--data-root", "data", "--out", "maps", "--show-dir")
    assert "are both" in run_tool("test", *arguments, "maps", cwd=tmp_path).get_error()
    for _ in range(2):
        lines = run_tool("test", *arguments, "overlays", cwd=tmp_path).assert_success().splitlines()
    header, row = (next(line for line in lines if line.startswith(start)) for start in ("method ", "soft maps "))
    logged = dict(zip(header.split()[2:], map(float, row.split()[3:]), strict=True))
    (result,) = json.loads((tmp_path / "maps/scores.json").read_text())["results"]
    expected = {key: value for key, value in result.items() if isinstance(value, int | float)}
    assert "false_alarm" in expected and logged == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("s.json", lambda text: '{"annotations": []}'),
        ("s.json", lambda text: json.dumps(json.loads(text), indent=2)),
        ("s.csv", lambda text: "image,label\na,1\n"),
        ("s.csv", lambda text: text.replace("\n", ",note\n")),
    ],
)
def test_score_replaces_only_its_own_files(scored_directory, name, edit, capsys):
    arguments = [*SCORE, "--json", "s.json", "--csv", "s.csv", "--name"]
    assert main([*arguments, "renamed"]) == 0
    path = scored_directory / name
    assert "renamed" in path.read_text()
    path.write_text(edit(path.read_text()))
    before = read_files(scored_directory)
    with pytest.raises(SystemExit, match=f"{name} {CONFLICT}"):
        main([*arguments, "unscored"])
    assert read_files(scored_directory) == before and "unscored" not in capsys.readouterr().out


def test_report_replaces_its_own_files_until_one_is_edited(scored_directory):
    directory = scored_directory / "report"
    assert main(["report", "s.json"]) == main(["report", "s.json"]) == 0
    for name in FILES:
        content = (directory / name).read_bytes()
        (directory / name).write_bytes(content[:100] + b",edit\n" + content[100:])
        with pytest.raises(SystemExit, match=f"{name} {CONFLICT}"):
            main(["report", "s.json"])
        (directory / name).write_bytes(content)

    Image.new("L", (27, 27)).save("gt/a.png")  # only empty masks, so there are no curves
    assert main([*SCORE, "--json", "s.json"]) == main(["report", "s.json"]) == 0
    assert not (directory / "curves.pdf").exists()


def test_export_stops_before_loading_the_model(tmp_path):
    pytest.importorskip("onnxscript")
    (tmp_path / "mine.onnx").write_bytes(b"mine")
    for target, expected in (("mine.onnx", CONFLICT), ("mine.onnx/a.onnx", "Cannot write to mine.onnx")):
        assert expected in run_cli("export", "--model", "absent.pth", "-o", target, cwd=tmp_path).get_error()
    assert (tmp_path / "mine.onnx").read_bytes() == b"mine"


def test_unwritable_output_is_reported_before_processing(project, scored_directory):
    results = [
        run_cli("predict", "net", "--model", "absent.pth", "-o", "s.csv/out", cwd=scored_directory),
        run_cli("score", "--pred", "absent", "--gt", "gt", "--csv", "s.csv/a.csv", cwd=scored_directory),
        run_cli("report", "s.json", "--main", "absent", "-o", "s.csv/out", cwd=scored_directory),
        run_tool("publish_model", "absent.pth", "s.csv/a.safetensors", cwd=scored_directory),
        run_tool("test", project.config, project.checkpoint, "--out", "s.csv/out", cwd=scored_directory),
    ]
    for result in results:
        assert "Cannot write to" in result.get_error() and "s.csv: Not a directory" in result.get_error()
