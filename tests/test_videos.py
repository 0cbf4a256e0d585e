"""mmseg-cod predict on videos, animations and multi-page images."""

import base64
import resource
import shutil

import av
import cv2
import numpy as np
import pytest
from commands import Command, run_cli
from PIL import Image
from synthetic_videos import CODECS, create_frame, decode_video, write_video

from mmseg_cod import Predictor
from mmseg_cod.io.provenance import JOURNAL_NAME

CONSTANT_RATE = list(range(0, 240, 40))
VARIABLE_RATE = [0, 17, 40, 500, 533, 2000]
ROTATIONS = {"clockwise": (-90,), "counterclockwise": (90,), "half": (180,), "mirrored": (0, True)}


def run_predict(project, directory, *arguments):
    """With a threshold of 1 the mask is empty, so an overlay shows the unchanged frame."""
    return run_cli("predict", *arguments, "-o", "out", "--model", project.checkpoint, "--threshold", 1, cwd=directory)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != JOURNAL_NAME)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def batch_directory(project, tmp_path_factory):
    """The directory of one run over intact videos of every kind."""
    directory = tmp_path_factory.mktemp("videos")
    inputs = directory / "in"
    for suffix in CODECS:
        write_video(inputs / f"{suffix[1:]}{suffix}", CONSTANT_RATE)
    for suffix in (".mp4", ".mkv"):
        write_video(inputs / f"variable-{suffix[1:]}{suffix}", VARIABLE_RATE)
        write_video(inputs / f"audio-{suffix[1:]}{suffix}", CONSTANT_RATE, audio_seconds=3)
    write_video(inputs / "trimmed.mp4", range(-400, 240, 40))  # an edit list hides the first 10 frames
    write_video(inputs / "dropped.avi", [0, 40, 400, 440], codec="mpeg4")
    write_video(inputs / "reordered.avi", CONSTANT_RATE, codec="libx264")
    write_video(inputs / "live.webm", CONSTANT_RATE, live="1")
    write_video(inputs / "odd.webm", CONSTANT_RATE, size=(49, 65))
    (inputs / "joined.MTS").write_bytes((inputs / "MTS.MTS").read_bytes() * 2)
    (inputs / "latin1.avi").write_bytes((inputs / "avi.avi").read_bytes().replace(b"Lavf", b"L\xe9vf"))
    (inputs / "trailer.mp4").write_bytes((inputs / "mp4.mp4").read_bytes() + b"data that a camera appended")
    for name, rotation in ROTATIONS.items():
        write_video(inputs / f"{name}.mov", [0, 40], rotation=rotation)
    run_predict(project, directory, "in", "--save", "map", "overlay").assert_success()
    return directory


@pytest.mark.parametrize(
    ("name", "timestamps", "first_index"),
    [
        *((suffix[1:], CONSTANT_RATE, 0) for suffix in CODECS),
        *((name, CONSTANT_RATE, 0) for name in ("audio-mp4", "audio-mkv", "reordered", "live", "latin1", "trailer")),
        ("variable-mp4", VARIABLE_RATE, 0),
        ("variable-mkv", VARIABLE_RATE, 0),
        ("trimmed", CONSTANT_RATE, 10),
        ("dropped", [0, 40, 400, 440], 0),
    ],
)
def test_overlay_has_every_frame_at_its_timestamp(batch_directory, name, timestamps, first_index):
    frames, actual_timestamps = decode_video(batch_directory / f"out/overlay/{name}.mp4")
    assert actual_timestamps == timestamps
    assert len(list((batch_directory / "out/map" / name).iterdir())) == len(timestamps)
    for index, frame in enumerate(frames, first_index):
        assert np.median(frame[32:]) == pytest.approx(40 + 10 * index, abs=4)
        assert np.median(frame[:12, :12], axis=(0, 1)) == pytest.approx((220, 30, 30), abs=8)


def test_restarted_timestamps_continue(batch_directory):
    assert decode_video(batch_directory / "out/overlay/joined.mp4")[1] == list(range(0, 480, 40))


def test_odd_frame_size_is_preserved(batch_directory):
    assert decode_video(batch_directory / "out/overlay/odd.mp4")[0][0].shape == (49, 65, 3)
    assert Image.open(batch_directory / "out/map/odd/000000.png").size == (65, 49)


@pytest.mark.parametrize("name", ROTATIONS)
def test_display_matrix_is_applied(batch_directory, name):
    degrees, *mirrored = ROTATIONS[name]
    stored = decode_video(batch_directory / f"in/{name}.mov")[0][0]
    expected = stored[:, ::-1] if mirrored else np.rot90(stored, degrees // 90)
    actual = cv2.VideoCapture(str(batch_directory / f"out/overlay/{name}.mp4")).read()[1][..., ::-1]
    assert actual.shape == expected.shape and np.abs(actual - expected.astype(int)).mean() < 12
    assert Image.open(batch_directory / f"out/map/{name}/000000.png").size == expected.shape[1::-1]


def test_chromium_plays_overlays_like_their_sources(batch_directory, browser_page):
    script = """async source => {
        const video = Object.assign(document.createElement("video"), {src: source, muted: true});
        await video.play();
        await new Promise((resolve, reject) => Object.assign(video, {onended: resolve, onerror: reject}));
        const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
        context.drawImage(video, 0, 0);
        const corners = [4, video.videoWidth - 5].map(x => [...context.getImageData(x, 4, 1, 1).data]);
        return {size: [video.videoWidth, video.videoHeight], duration: video.duration, corners};
    }"""

    def play_video(name):
        content = base64.b64encode((batch_directory / name).read_bytes()).decode()
        return browser_page.evaluate(script, f"data:video/mp4;base64,{content}")

    for name, size in (("mp4", [64, 48]), ("odd", [65, 49])):
        result = play_video(f"out/overlay/{name}.mp4")
        assert result["size"] == size and result["duration"] == pytest.approx(0.24, abs=0.002)
        assert result["corners"][0] == pytest.approx([220, 30, 30, 255], abs=25)
    for result in map(play_video, ("in/clockwise.mov", "out/overlay/clockwise.mp4")):
        red, green, *_ = result["corners"][1]
        assert result["size"] == [48, 64] and red > green + 100


def test_truncated_videos_are_rejected_and_earlier_outputs_remain(project, batch_directory, tmp_path):
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in/mp4.mp4", range(0, 800, 40), movflags="+faststart")
    for suffix in (".mov", ".mkv", ".webm", ".avi", ".wmv", ".MTS", ".m2ts", ".flv"):
        write_video(tmp_path / f"in/{suffix[1:]}{suffix}", range(0, 800, 40))
    for path in (tmp_path / "in").iterdir():
        with av.open(str(path)) as container:
            last_packet = max((p for p in container.demux(video=0) if p.pos), key=lambda packet: packet.pos)
        path.write_bytes(path.read_bytes()[: last_packet.pos + 30])  # 19 of 20 frames remain
    shutil.copytree(batch_directory / "out", tmp_path / "out")
    result = run_predict(project, tmp_path, "in", "--save", "map", "overlay", "--overwrite")
    assert result.get_error() and "0 of 9 files" in result.output
    assert read_files(tmp_path / "out") == read_files(batch_directory / "out")


def test_full_disk_fails_and_keeps_the_earlier_overlay(project, batch_directory, tmp_path):
    shutil.copytree(batch_directory / "out/overlay", tmp_path / "out/overlay")
    write_video(tmp_path / "mp4.mp4", range(0, 800, 40), size=(96, 128))
    limit_script = tmp_path / "limit.py"
    limit_script.write_text(
        "import resource, runpy\n"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (8192, 8192))\n"
        "runpy.run_module('mmseg_cod', run_name='__main__')\n"
    )
    arguments = ("predict", "mp4.mp4", "-o", "out", "--model", project.checkpoint, "--save", "overlay")
    assert "out/overlay/mp4.mp4: File too large" in Command(limit_script, *arguments, cwd=tmp_path).wait().get_error()
    assert read_files(tmp_path / "out/overlay") == read_files(batch_directory / "out/overlay")


def test_shorter_video_removes_stale_frames_but_not_edited_ones(project, batch_directory, tmp_path):
    shutil.copytree(batch_directory / "out", tmp_path / "out")
    frame_directory = tmp_path / "out/map/mp4"
    (frame_directory / "notes.txt").write_text("mine")
    Image.new("L", (64, 48)).save(frame_directory / "000005.png")
    write_video(tmp_path / "mp4.mp4", [0, 40])
    assert "000005.png exists" in run_predict(project, tmp_path, "mp4.mp4").get_error()
    (frame_directory / "000005.png").unlink()
    run_predict(project, tmp_path, "mp4.mp4", "--save", "map", "overlay", "--overwrite").assert_success()
    assert sorted(path.name for path in frame_directory.iterdir()) == ["000000.png", "000001.png", "notes.txt"]
    assert decode_video(tmp_path / "out/overlay/mp4.mp4")[1] == [0, 40]


def test_extracted_frames_beside_their_video_get_separate_outputs(project, tmp_path):
    write_video(tmp_path / "in/clip.mp4", [0, 40])
    (tmp_path / "in/clip").mkdir()
    Image.fromarray(create_frame(0)).save(tmp_path / "in/clip/000001.jpg")
    run_predict(project, tmp_path, "in").assert_success()
    assert sorted(read_files(tmp_path / "out/map")) == ["clip.mp4/000000.png", "clip.mp4/000001.png", "clip/000001.png"]


def test_every_frame_and_page_is_predicted(project, tmp_path):
    pages = [Image.fromarray(create_frame(index, (48 + index, 64))) for index in range(3)]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    frames = [Image.fromarray(create_frame(index)).convert("RGBA") for index in range(3)]
    for index, frame in enumerate(frames):
        frame.paste((0, 0, 0, 0), (10 * index, 30, 10 * index + 10, 40))
    frames[0].save(tmp_path / "animation.gif", save_all=True, append_images=frames[1:], disposal=2)
    arguments = ("-o", "out", "--model", project.checkpoint, "--threshold", 0, "--save", "map", "cutout")
    run_cli("predict", ".", *arguments, cwd=tmp_path).assert_success()
    predictor = Predictor(project.checkpoint)
    assert len(read_files(tmp_path / "out")) == 12
    for index, (page, frame) in enumerate(zip(pages, frames, strict=True)):
        actual = np.array(Image.open(tmp_path / f"out/map/pages/00000{index}.png"))
        assert np.abs(actual - 255 * predictor(page).probability).max() <= 0.501
        cutout = Image.open(tmp_path / f"out/cutout/animation/00000{index}.png")
        assert np.array_equal(cutout.getchannel("A"), frame.getchannel("A"))
