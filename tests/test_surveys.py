"""``predict``'s tables, crops, gallery and --resume, with an engine that marks red pixels."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from red_engine import RedEngine, load_red_engine
from synthetic_videos import decode_video, write_video

from mmseg_cod.cli.main import main
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.provenance import JOURNAL_NAME
from mmseg_cod.predict.source_images import read_source_image

KINDS = ("--save", "mask", "csv", "coco", "megadetector", "crops", "gallery")
BOXES = {"a.png": [(10, 20, 30, 20), (70, 5, 20, 50)], "empty.png": [], "site/=é #1.png": [(0, 0, 16, 64)]}


def write_scene(path, boxes, red=255):
    pixels = np.zeros((64, 96, 3), np.uint8)
    for index, (x, y, width, height) in enumerate(boxes):
        pixels[y : y + height, x : x + width, 0] = red - 40 * index
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def read_outputs(directory="out"):
    paths = (path for path in Path(directory).rglob("*") if path.name != JOURNAL_NAME)
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def run_predict(tmp_path, monkeypatch):
    """A function that runs the command in this process, and returns the number of images that the engine received."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mmseg_cod.predict.predictor.load_engine", load_red_engine)
    Path("red.onnx").write_bytes(b"weights")
    for name, boxes in BOXES.items():
        write_scene(f"card/{name}", boxes)

    def run(*arguments, code=0):
        RedEngine.image_count = 0
        assert main(["predict", "-o", "out", "--model", "red.onnx", *arguments]) == code
        return RedEngine.image_count

    return run


def test_rerun_names_the_tables_that_it_does_not_update(run_predict, capsys):
    run_predict("card", "--save", "csv", "coco")
    assert "Not updated" not in capsys.readouterr().err
    run_predict("card", "--save", "csv", "--threshold", "0.9")
    assert "--save omits them: coco.json." in capsys.readouterr().err


def test_tables_list_every_image_and_object(run_predict, capsys):
    Path("card/=cut.jpg").write_bytes(b"text")
    Path("card/link.jpg").symlink_to("absent.jpg")
    run_predict("card", *KINDS, code=1)
    assert capsys.readouterr().out.splitlines()[-1] == "Found 3 objects in 2 of 3 images"
    header, failed, *rows, link = read_rows("out/images.csv")
    assert header == ["file", "frame_index", "timestamp", "object_count", "confidence", "error"]
    assert failed[:5] == ["'=cut.jpg", "", "", "", ""] and "not an image" in failed[5] and "broken link" in link[5]
    assert [(row[0], int(row[3])) for row in rows] == [(name, len(boxes)) for name, boxes in BOXES.items()]
    header, *rows = read_rows("out/objects.csv")
    assert header == ["file", "frame_index", "object_index", "confidence", "x", "y", "width", "height", "area"]
    objects = [(name, index, box) for name, boxes in BOXES.items() for index, box in enumerate(boxes)]
    assert [(row[0], int(row[2]), tuple(map(int, row[4:8]))) for row in rows] == objects
    for name, index, (x, y, width, height) in objects:
        expected = Image.open(f"card/{name}").crop((x, y, x + width, y + height))
        assert np.array_equal(Image.open(f"out/crops/{name[:-4]}_{index}.png"), expected)

    coco = COCO("out/coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == list(BOXES)
    for image_id, image in coco.imgs.items():
        mask = sum((coco.annToMask(item) for item in coco.imgToAnns[image_id]), np.zeros((64, 96)))
        assert np.array_equal(mask, np.array(Image.open(f"card/{image['file_name']}"))[..., 0] > 0)

    batch = json.loads(Path("out/megadetector.json").read_bytes())
    images = {image["file"]: image for image in batch["images"]}
    assert batch["info"]["format_version"] == "1.6" and batch["detection_categories"] == {"1": "animal"}
    assert images["=cut.jpg"]["failure"] and images["=cut.jpg"]["detections"] is None
    assert images["empty.png"]["detections"] == []
    assert images["a.png"]["detections"][0]["bbox"] == pytest.approx([10 / 96, 20 / 64, 30 / 96, 20 / 64], abs=1e-6)


def test_csv_file_names_keep_unicode_spaces(run_predict):
    names = ["10.00\u202fAM.png", "site\u30001.png", "\xa0=1.png"]
    for name in names:
        write_scene(f"spaces/{name}", [])
    run_predict("spaces", "--save", "csv")
    assert [row[0] for row in read_rows("out/images.csv")[1:]] == [*names[:2], f"'{names[2]}"]


def test_frame_interval_keeps_frame_indices_and_removes_other_frames(run_predict):
    write_video(Path("clip.mp4"), [0, 40, 100, 160, 299, 300, 900, 940])
    assert run_predict("clip.mp4", *KINDS, "overlay") == 8
    assert run_predict("clip.mp4", *KINDS, "overlay", "--frame-interval", "0.1") == 5
    indices, timestamps = [0, 2, 4, 5, 6], [0, 100, 299, 300, 900]
    rows = read_rows("out/images.csv")[1:]
    assert [(int(row[1]), round(1000 * float(row[2]))) for row in rows] == list(zip(indices, timestamps, strict=True))
    assert decode_video("out/overlay/clip.mp4")[1] == timestamps
    for directory, ending in (("mask", ".png"), ("frames", ".png"), ("crops", "_0.png"), ("gallery", ".jpg")):
        assert sorted(os.listdir(f"out/{directory}/clip")) == [f"{index:06}{ending}" for index in indices]
    (video,) = json.loads(Path("out/megadetector.json").read_bytes())["images"]
    assert video["frames_processed"] == [item["frame_number"] for item in video["detections"]] == indices
    assert video["frame_rate"] > 0
    assert [Path("out", image["file_name"]).is_file() for image in COCO("out/coco.json").imgs.values()] == [True] * 5


def test_failed_video_has_the_keys_that_megadetector_requires(run_predict):
    Path("clip.mp4").touch()
    run_predict("clip.mp4", "--save", "megadetector", code=1)
    (video,) = json.loads(Path("out/megadetector.json").read_bytes())["images"]
    assert video["failure"] and (video["detections"], video["frame_rate"], video["frames_processed"]) == (None, -1, [])


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "1/0"])
def test_invalid_frame_interval_is_rejected(run_predict, seconds, capsys):
    with pytest.raises(SystemExit):
        run_predict("card", "--frame-interval", seconds)
    assert "seconds above 0" in capsys.readouterr().err


def test_anamorphic_frames_have_the_displayed_size(run_predict):
    with av.open("wide.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux([*stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48)))), *stream.encode(None)])
    run_predict("wide.mp4", "--save", "mask", "overlay")
    assert Image.open("out/mask/wide/000000.png").size == (128, 48)
    assert decode_video("out/overlay/wide.mp4")[0][0].shape == (48, 128, 3)


def test_resume_after_sigkill_matches_uninterrupted_run(run_predict):
    write_video(Path("card/f.mp4"))
    assert run_predict("card", *KINDS, "-o", "expected") == 15
    script = Path(__file__).with_name("red_engine.py")
    command = [sys.executable, script, "8", "predict", "card", "-o", "out", "--model", "red.onnx", *KINDS]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert list(Path("out").rglob("*.partial")) and not Path("out/images.csv").exists()
    with Path("out", JOURNAL_NAME).open("a") as journal:
        journal.write('\n{"event":"finished","key":"f/","ent')
    assert run_predict("card", *KINDS, "--resume") == 13
    assert read_outputs() == read_outputs("expected")
    assert run_predict("card", *KINDS, "--resume") == 0
    assert read_outputs() == read_outputs("expected")


def test_resume_computes_only_what_is_missing_and_keeps_edited_masks(run_predict):
    run_predict("card", "--save", "mask", "crops")
    Image.new("L", (96, 64)).save("out/mask/empty.png")
    Path("out/crops/a_1.png").unlink()
    write_scene("card/new.png", [])
    shutil.copytree("card", "copy")
    assert run_predict("copy", "--save", "mask", "crops", "csv", "--resume") == 2
    assert len(read_rows("out/images.csv")) == 5 and Path("out/crops/a_1.png").exists()
    assert run_predict("copy", "--save", "coco", "--resume") == 4


def test_resume_never_mixes_settings(run_predict, monkeypatch):
    run_predict("card", *KINDS)
    expected = read_outputs()
    with pytest.raises(SystemExit, match=r"--threshold was not set .* and is 0\.999 now"):
        run_predict("card", *KINDS, "--resume", "--threshold", "0.999")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        # Interrupt after the first image's outputs are replaced, and before the journal records that.
        patch.setattr("mmseg_cod.predict.survey.Survey.add_result", lambda *_: signal.raise_signal(signal.SIGINT))
        run_predict("card", *KINDS, "--threshold", "1")
    assert not Path("out/crops/a_0.png").exists()
    assert run_predict("card", *KINDS, "--resume") == 3 and read_outputs() == expected
    Path("red.onnx").write_bytes(b"retrained")
    with pytest.raises(SystemExit, match="--model was"):
        run_predict("card", *KINDS, "--resume")
    assert run_predict("card", *KINDS, "--resume", "--overwrite") == 3


@pytest.mark.parametrize("options", [(), ("--resume", "--save", "gallery")])
def test_interrupted_run_with_equal_settings_keeps_finished_results(run_predict, monkeypatch, options):
    run_predict("card", "--save", "mask", "csv")
    expected = read_rows("out/objects.csv")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr("mmseg_cod.predict.survey.Survey.add_result", lambda *_: signal.raise_signal(signal.SIGINT))
        run_predict("card", "--save", "mask", "csv", *options)
    assert run_predict("card", "--save", "mask", "csv", "--resume") == 0 and read_rows("out/objects.csv") == expected


@pytest.mark.parametrize("options", [(), ("--resume",)])
@pytest.mark.parametrize("kind", ["map", "csv", "crops"])
def test_second_card_at_the_same_path_does_not_replace_results(run_predict, kind, options):
    write_scene("slot/IMG_0001.bmp", BOXES["a.png"])
    arguments = ("slot", "--save", kind, *options)
    for _ in range(2):
        run_predict(*arguments)
    expected, status = read_outputs(), os.stat("slot/IMG_0001.bmp")
    write_scene("slot/IMG_0001.bmp", [])
    os.utime("slot/IMG_0001.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SystemExit, match=r"IMG_0001\.bmp.*--overwrite"):
        run_predict(*arguments)
    assert read_outputs() == expected
    assert run_predict(*arguments, "--overwrite") == 1 and read_outputs() != expected


def test_results_stay_protected_after_a_run_with_other_kinds(run_predict):
    write_scene("other/a.png", [])
    run_predict("card")
    run_predict("card", "--save", "csv")
    with pytest.raises(SystemExit, match=r"out/map/a\.png is the result for a different file"):
        run_predict("other")


def test_tables_keep_their_inputs_until_all_are_named(run_predict):
    write_scene("other/b.png", [])
    run_predict("card", "--save", "csv")
    with pytest.raises(SystemExit, match=r"images\.csv has results .* a\.png and 2 more"):
        run_predict("other", "--save", "csv")
    write_scene("other/a.png", [])
    run_predict("card", "other", "--save", "csv")
    expected = [*(f"card/{name}" for name in BOXES), "other/a.png", "other/b.png"]
    assert [row[0] for row in read_rows("out/images.csv")[1:]] == expected


def test_video_does_not_replace_the_results_of_numbered_images(run_predict):
    write_scene("extracted/clip/000001.png", [])
    write_video(Path("clip.mp4"), [0, 40])
    run_predict("extracted")
    with pytest.raises(SystemExit, match="result for a different file"):
        run_predict("clip.mp4")


@pytest.mark.parametrize("name", ["images.csv", "coco.json", "megadetector.json", "gallery.html", "gallery/a.jpg"])
def test_edited_output_is_never_replaced(run_predict, name):
    run_predict("card", *KINDS)
    path = Path("out", name)
    path.write_bytes(path.read_bytes().replace(b"2", b"3", 1))
    with pytest.raises(SystemExit, match="not an unmodified output"):
        run_predict("card", *KINDS, "--overwrite")


def test_outputs_inside_the_input_directory_are_not_inputs(run_predict):
    write_video(Path("card/clip.mp4"), [0, 40])
    assert [run_predict("card", *KINDS, "-o", "card/out") for _ in range(2)] == [5, 5]


@pytest.mark.parametrize(("source", "expected_total"), [("card", "5 images and frames"), ("card/clip.mp4", "2 frames")])
def test_gallery_summary_distinguishes_frames_from_images(run_predict, browser_page, source, expected_total):
    write_video(Path("card/clip.mp4"), [0, 40])
    run_predict(source, "--save", "gallery")
    browser_page.goto(Path("out/gallery.html").absolute().as_uri())
    assert browser_page.inner_text("#summary").endswith(f" of {expected_total}.")


def test_video_is_not_reported_as_a_damaged_image(tmp_path):
    write_video(tmp_path / "clip.mp4", [0, 40])
    with pytest.raises(CODError, match=r"clip\.mp4 is a video\. Use `mmseg-cod predict`"):
        read_source_image(tmp_path / "clip.mp4")


def test_gallery_sorts_filters_and_keeps_names_as_text(run_predict, browser_page):
    name = "<img src=x onerror=alert(1)><!--<script>%41.png"
    write_scene(f"card/{name}", [(40, 20, 6, 6)], red=150)
    for index in range(60):
        write_scene(f"card/z{index:02}.png", [])
    Path("card/cut.jpg").touch()
    run_predict("card", "--save", "gallery", code=1)
    page = browser_page
    page.goto(Path("out/gallery.html").absolute().as_uri())
    assert page.inner_text("#summary") == "Found objects in 3 of 64 images. 1 file failed."
    assert page.locator(".detail").all_inner_texts()[:4] == ["a.png", "site/=é #1.png", name, "empty.png"]
    page.wait_for_function("[...document.images].slice(0, 3).every(image => image.naturalWidth)")
    page.click("#next")
    assert page.locator("figure").count() == 5 and page.inner_text(".failed .result") == "Failed: cut.jpg"
    page.select_option("#status", "With objects")
    page.fill("#query", "ONERROR")
    page.click("figure a")
    page.wait_for_function("document.images[0]?.naturalWidth === 96")
    page.go_back()
    page.wait_for_selector("figure")
    assert page.locator(".detail").all_inner_texts() == [name]
