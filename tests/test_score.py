import csv
import json
import os
import struct
import subprocess
import sys
from contextlib import suppress

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import dice
from synthetic_data import generate_mask, generate_soft_map, save_image, save_pairs, truncate_file

from mmseg_cod.cli.main import main
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.evaluation.score_file import write_score_file
from mmseg_cod.evaluation.summary import MEASURES, summarise
from mmseg_cod.io.png import write_png_output


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_score(*arguments):
    assert main(["score", "--json", "out/s.json", *map(str, arguments)]) == 0
    with open("out/s.json", encoding="utf-8") as file:
        return json.load(file)


def save_set(gt, pred, names, noise=0.5):
    """Write masks and maps, and return the scores of the arrays."""
    scores = {}
    for seed, name in enumerate(names):
        mask = generate_mask(seed)
        save_image(gt / f"{name}.png", mask)
        save_image(pred / f"{name}.png", generate_soft_map(mask, seed, noise))
        scores[name] = score_image(generate_soft_map(mask, seed, noise), mask)
    return scores


def summarize_by_name(scores):
    return summarise([scores[name] for name in sorted(scores)])


def test_one_directory_pair_writes_flat_json_equal_to_in_memory_scores(tmp_path, capsys):
    scores = save_set(tmp_path / "mine/GT", tmp_path / "net", ["a", "sub/a", "迷彩"])
    result = run_score("--pred", "net", "--gt", "mine/GT")
    assert {key: result[key] for key in ("count", *MEASURES)} == summarize_by_name(scores)
    assert (result["method"], result["dataset"]) == ("net", "mine")
    assert result["per_image"]["sub/a"] | {"count": 1} == summarise([scores["sub/a"]]) | {
        "object_area": scores["sub/a"].object_area
    }
    assert f"{result['wF']:.4f}" in capsys.readouterr().out

    write_score_file("run.json", {"mine": scores}, "net", {"mine": "net"}, {"mine": "mine/GT"})
    run = json.loads((tmp_path / "run.json").read_text())
    assert {"format": run["format"], "version": run["version"], **run["results"][0]} == result


@pytest.mark.parametrize("pred", [["preds"], ["preds/A", "preds/B"], ["preds/A/camo", "preds/A/mine", "preds/B"]])
@pytest.mark.parametrize("gt", ["data", "data/TestDataset"])
def test_each_method_is_scored_on_each_dataset(tmp_path, capsys, pred, gt):
    sets = tmp_path / "data/TestDataset"
    save_pairs(tmp_path / "data/TrainDataset/Imgs", tmp_path / "data/TrainDataset/GT", "t")
    expected = {
        ("A", "CAMO"): save_set(sets / "CAMO/GT", tmp_path / "preds/A/camo", "abc"),
        ("B", "CAMO"): save_set(sets / "CAMO/GT", tmp_path / "preds/B/CAMO", "abc", noise=1),
        ("A", "mine"): save_set(sets / "mine/masks", tmp_path / "preds/A/mine", "ab"),
    }
    results = run_score("--pred", *pred, "--gt", gt)["results"]
    assert {(r["method"], r["dataset"]): r["S"] for r in results} == {
        k: summarize_by_name(v)["S"] for k, v in expected.items()
    }
    assert "B has no maps for mine" in capsys.readouterr().err


@pytest.mark.parametrize(("scored", "nested"), [("preds", "preds/B"), ("preds/A", "preds/B/seed0")])
def test_method_at_another_depth_is_reported_until_it_is_added_to_pred(tmp_path, capsys, scored, nested):
    for directory in (scored, nested):
        save_set(tmp_path / "gt/CAMO/GT", tmp_path / directory / "CAMO", "ab")
    (tmp_path / "preds/logs/today").mkdir(parents=True)
    assert run_score("--pred", "preds", "--gt", "gt")["count"] == 2
    (note,) = capsys.readouterr().err.splitlines()
    assert note.startswith(f"note: {tmp_path / 'preds/B'} is not scored")
    assert len(run_score("--pred", "preds", "preds/B", "--gt", "gt")["results"]) == 2
    assert not capsys.readouterr().err


def test_mask_directories_named_after_benchmarks_are_test_sets(tmp_path):
    for name in ("NC4K", "CAMO"):
        save_set(tmp_path / "GT" / name, tmp_path / "net" / name, "ab")
    assert [r["dataset"] for r in run_score("--pred", "net", "--gt", "GT")["results"]] == ["CAMO", "NC4K"]


def test_shared_camo_mask_directory_is_filtered_to_test_images(tmp_path):
    save_pairs(tmp_path / "CAMO/Images/Train", tmp_path / "CAMO/GT", "t")
    save_pairs(tmp_path / "CAMO/Images/Test", tmp_path / "CAMO/GT", "ab")
    save_set(tmp_path / "CAMO/GT", tmp_path / "net", "ab")
    assert list(run_score("--pred", "net", "--gt", "CAMO")["per_image"]) == ["a", "b"]


def test_methods_with_equal_directory_names_get_unique_names(tmp_path):
    for run in ("run1", "run2"):
        save_set(tmp_path / "gt", tmp_path / run / "map", "a")
    arguments = ["--pred", "run1/map", "run2/map", "--gt", "gt"]
    assert [r["method"] for r in run_score(*arguments)["results"]] == ["run1/map", "run2/map"]
    assert [r["method"] for r in run_score(*arguments, "--name", "X", "Y")["results"]] == ["X", "Y"]
    with pytest.raises(SystemExit, match="needs 2 different"):
        run_score(*arguments, "--name", "X")


def test_cod10k_reports_super_classes_and_non_cam_images(tmp_path):
    names = ["COD10K-CAM-1-Aquatic-1-BatFish-1", "COD10K-CAM-1-Aquatic-3-Crab-2", "COD10K-CAM-3-Flying-53-Bird-3"]
    scores = save_set(tmp_path / "Test/GT_Object", tmp_path / "net", names)
    save_image(tmp_path / "Test/GT_Object/COD10K-NonCAM-1-Amphibian-4.png", np.zeros((60, 80), bool))
    before = run_score("--pred", "net", "--gt", "Test/GT_Object")
    assert (before["dataset"], before["count"], "empty_count" in before) == ("COD10K", 3, False)
    assert before["super_classes"] == {
        "Aquatic": summarise([scores[name] for name in names[:2]]),
        "Flying": summarise([scores[names[2]]]),
    }
    save_image(tmp_path / "net/COD10K-NonCAM-1-Amphibian-4.png", generate_mask())
    after = run_score("--pred", "net", "--gt", "Test/GT_Object")
    assert (after["empty_count"], after["false_alarm"]) == (1, 1)
    assert all(after[key] == before[key] for key in ("count", *MEASURES, "curves"))


@pytest.mark.parametrize("subdirectory", ["", "/images"])
def test_output_directory_of_predict_gets_a_hint_that_scores(tmp_path, subdirectory):
    for kind in ("cutout", "map", "mask"):
        save_set(tmp_path / "gt", tmp_path / f"results/{kind}{subdirectory}", ["a", "sub/a"])
    with pytest.raises(SystemExit, match=rf"Pass --pred \S+/results/map{subdirectory}\.$"):
        run_score("--pred", "results", "--gt", "gt")
    assert run_score("--pred", f"results/map{subdirectory}", "--gt", "gt")["count"] == 2


def test_map_is_resized_to_its_mask(tmp_path, capsys):
    small = generate_soft_map(generate_mask(size=(32, 32)))
    save_image(tmp_path / "net/a.bmp", small)
    save_image(tmp_path / "gt/a.png", generate_mask().astype(np.uint8))
    expected = summarise([score_image(cv2.resize(small, (80, 60)), generate_mask())])
    assert run_score("--pred", "net", "--gt", "gt")["wF"] == expected["wF"]
    assert "1 map(s) resized" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda root: (root / "net/b.png").unlink(), r"b\.png has no prediction"),
        (lambda root: truncate_file(root / "net/b.png"), r"b\.png is truncated"),
        (lambda root: save_image(root / "net/b.jpg", generate_mask()), "same stem"),
        (lambda root: save_image(root / "net/b.png", generate_mask().T), r"b\.png is 60x80 but .* Rotate"),
        (lambda root: save_image(root / "gt/b.png", generate_mask() + np.uint8(1)), "--mask-foreground"),
        (lambda root: (root / "gt").rename(root / "moved"), "gt does not exist"),
    ],
)
def test_invalid_input_exits_without_score_file(tmp_path, corrupt, message):
    save_set(tmp_path / "gt", tmp_path / "net", "abc")
    corrupt(tmp_path)
    with pytest.raises(SystemExit, match=message):
        run_score("--pred", "net", "--gt", "gt")
    assert not (tmp_path / "out").exists()


def test_unstretched_measures_expose_a_map_that_peaks_below_the_threshold(tmp_path, capsys):
    maps = {"faint": generate_mask() * np.uint8(14), "shifted": np.roll(generate_mask(), 5, axis=1) * np.uint8(128)}
    maps |= {"limit": generate_mask() * np.uint8(127), "soft": generate_soft_map(generate_mask())}
    for name, values in maps.items():
        save_image(tmp_path / f"gt/{name}.png", generate_mask())
        save_image(tmp_path / f"net/{name}.png", values)
    result = run_score("--pred", "net", "--gt", "gt", "--csv", "rows.csv")
    expected = {name: 1 - dice(values.ravel() >= 128, generate_mask().ravel()) for name, values in maps.items()}
    rows = {row["image"]: row for row in csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())}
    assert {name: float(row["rawDice"]) for name, row in rows.items()} == pytest.approx(expected)
    assert [float(rows["faint"][key]) for key in ("Dice", "rawDice", "miss_rate")] == [1, 0, 1]
    assert (result["rawDice"], result["miss_rate"]) == pytest.approx((np.mean([*expected.values()]), 0.5))
    header, values = map(str.split, capsys.readouterr().out.splitlines())
    assert values[header.index("miss_rate")] == "0.5000"


def test_binary_maps_score_like_their_0_255_equivalents(tmp_path, capsys):
    empty = np.zeros((60, 80), bool)
    cases = {"a": (generate_mask(), generate_mask(1, (30, 40))), "b": (empty, generate_mask()), "c": (empty, empty)}
    for name, (mask, prediction) in cases.items():
        save_image(tmp_path / f"gt/{name}.png", mask)
        save_image(tmp_path / f"binary/{name}.png", prediction.astype(np.uint8))
        save_image(tmp_path / f"full/{name}.png", prediction)
    binary, full = run_score("--pred", "binary", "full", "--gt", "gt")["results"]
    assert (binary["false_alarm"], binary["miss_rate"]) == (0.5, 0)
    assert binary["per_image"] == full["per_image"]
    assert capsys.readouterr().out.count("1 is read as 255") == 1


def test_map_that_peaks_at_1_is_not_binary_among_0_255_maps(tmp_path):
    save_set(tmp_path / "gt", tmp_path / "net", "z")
    save_image(tmp_path / "gt/a.png", np.zeros((60, 80), bool))
    save_image(tmp_path / "net/a.png", generate_mask().astype(np.uint8))
    assert run_score("--pred", "net", "--gt", "gt")["false_alarm"] == 0


def test_maps_written_by_this_package_are_never_binary(tmp_path):
    save_image(tmp_path / "gt/a.png", np.zeros((60, 80), bool))
    write_png_output(tmp_path / "net/a.png", generate_mask().astype(np.uint8))
    assert run_score("--pred", "net", "--gt", "gt")["false_alarm"] == 0


def test_inverted_masks_are_rejected_until_the_foreground_value_is_given(tmp_path):
    expected = summarize_by_name(save_set(tmp_path / "gt", tmp_path / "net", "abc"))
    for seed, name in enumerate("abc"):
        save_image(tmp_path / f"gt/{name}.png", ~generate_mask(seed))
    with pytest.raises(SystemExit, match=r"3 of 3 sampled masks, such as .*a\.png, look inverted"):
        run_score("--pred", "net", "--gt", "gt")
    assert run_score("--pred", "net", "--gt", "gt", "--mask-foreground", "0")["S"] == expected["S"]


def test_mask_foreground_selects_a_value(tmp_path):
    scores = save_set(tmp_path / "gt", tmp_path / "net", "a")
    save_image(tmp_path / "gt/a.png", generate_mask() + np.uint8(1))
    assert run_score("--pred", "net", "--gt", "gt", "--mask-foreground", "2")["S"] == scores["a"].S


def test_outputs_never_replace_an_input(tmp_path):
    save_set(tmp_path / "gt", tmp_path / "net", "a")
    before = (tmp_path / "gt/a.png").read_bytes()
    with pytest.raises(SystemExit, match="an image"):
        run_score("--pred", "net", "--gt", "gt", "--csv", "gt/a.png")
    assert (tmp_path / "gt/a.png").read_bytes() == before


def test_names_are_escaped_in_csv_and_terminal(tmp_path, capsys):
    scores = save_set(tmp_path / "gt", tmp_path / "net", ["=1+1", 'a,"b"', os.fsdecode(b"caf\xe9")])
    run_score("--pred", "net", "--gt", "gt", "--csv", "rows.csv", "--name", "@x\x1b[2J")
    assert "\x1b" not in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8").splitlines()))
    assert [row["image"] for row in rows] == ["'=1+1", 'a,"b"', r"caf\udce9"]
    assert rows[0]["method"].startswith("'@x")
    assert float(rows[0]["S"]) == scores["=1+1"].S


def test_slow_map_shows_progress_bar_on_a_terminal(pytestconfig):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    master_fd, slave_fd = pty.openpty()
    pytest.importorskip("fcntl").ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    script = "import time, mmseg_cod.io.parallel as p; list(p.map_in_threads(time.sleep, [1.3, 0.2], 'Work', 1))"
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, stderr=slave_fd, check=True)
    os.close(slave_fd)
    output = b""
    with suppress(OSError):
        output = os.read(master_fd, 4096)
    os.close(master_fd)
    assert b"Work:" in output


@pytest.mark.parametrize("command", ["score", "check", "report"])
def test_help_does_not_import_numpy(command, pytestconfig):
    arguments = [sys.executable, "-X", "importtime", "-m", "mmseg_cod", command, "--help"]
    process = subprocess.run(arguments, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    assert "argparse" in process.stderr
    assert "numpy" not in process.stderr
