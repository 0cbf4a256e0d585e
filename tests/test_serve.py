"""mmseg-cod serve: the page in Chromium, and the server's limits. The models are stubs."""

import csv
import io
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
from commands import wait_until
from PIL import Image, ImageCms, ImageDraw
from stub_models import DARK_RED, GREEN, RED, StubModels, draw_scene

from mmseg_cod import CODError, Predictor
from mmseg_cod.checkpoints.bundled import list_bundled_models
from mmseg_cod.cli.main import main
from mmseg_cod.predict.web_ui.app import MAX_UPLOAD_BYTES, build_app
from mmseg_cod.predict.web_ui.models import ModelCache
from mmseg_cod.predict.web_ui.server import create_server, open_listener
from mmseg_cod.predict.web_ui.storage import UploadStorage

MODEL = "runs/own.onnx"
SETTINGS = {"model": MODEL, "threshold": 0.5, "kind": "mask"}


@pytest.fixture(scope="module")
def models():
    models = StubModels()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmseg_cod.predict.predictor.load_engine", models.load_engine)
        patch.setattr("mmseg_cod.cli.model_arguments.has_torch_stack", lambda: False)
        patch.setattr("mmseg_cod.cli.model_arguments.require_openvino", lambda: None)
        yield models


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    storage = UploadStorage(tmp_path_factory.mktemp("uploads"), 10**9)
    server = create_server(
        build_app(storage, "127.0.0.1", MODEL, Predictor(MODEL), Predictor), open_listener("127.0.0.1", 0)
    )
    thread = Thread(target=server.run, daemon=True)
    thread.start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{server.effective_port}/", storage=storage)
    server.trigger.pull_trigger(lambda: server.asyncore.close_all(server._map))  # runs in the server's thread
    thread.join(10)
    server.task_dispatcher.shutdown()


@pytest.fixture
def page(server, models, browser_page):
    """The open page. The test fails on a script error, a CSP violation or a request to another origin."""
    errors = []
    browser_page.on("pageerror", errors.append)
    browser_page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    browser_page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    browser_page.goto(server.url)
    yield browser_page
    models.gate.set()
    assert errors == []


def save_scene(path, colors, **options):
    draw_scene(colors, **options).save(path)
    return path


def choose_files(page, *paths):
    page.locator("input[type=file]").set_input_files(paths)


def drop_files(page, *paths):
    """Drag files from the file manager onto the page."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 200, "y": 200, "data": data})


def wait_for_text(page, selector, text):
    page.locator(selector).get_by_text(text).wait_for()


def wait_for_result(page, summary):
    page.locator(f"#summary:not(.busy):text-is('{summary}')").wait_for()


def read_preview(page):
    """Return the displayed image as (H, W, 3) RGB."""
    script = """image => {
        const context = new OffscreenCanvas(96, 72).getContext("2d");
        context.drawImage(image, 0, 0, 96, 72);
        return [...context.getImageData(0, 0, 96, 72).data];
    }"""
    return np.reshape(page.locator("#image img").evaluate(script), (72, 96, 4))[..., :3]


def list_white_discs(page):
    """Return which of the three disc positions of `draw_scene` are white in the preview."""
    return (read_preview(page)[36, 16::32].min(axis=1) > 250).tolist()


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def run_predict(source, output_directory, *options):
    """Return the files that ``mmseg-cod predict`` writes, by relative path. Its default stub equals ``MODEL``."""
    previous_handler = signal.getsignal(signal.SIGTERM)
    main(["predict", str(source), "-o", str(output_directory), *options])
    signal.signal(signal.SIGTERM, previous_handler)
    paths = [path for path in output_directory.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(output_directory).as_posix(): path.read_bytes() for path in paths}


def read_archive(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_image_added_during_a_prediction_gets_its_own_result(page, models, tmp_path):
    page.get_by_label("Mask").check()
    models.gate.clear()
    choose_files(page, save_scene(tmp_path / "first.png", [RED]))
    page.locator("#summary.busy:text-is('Searching…')").wait_for()
    choose_files(page, save_scene(tmp_path / "second.png", [GREEN, RED, RED]))
    page.get_by_alt_text("second.png", exact=True).wait_for()
    assert page.locator("#download").is_disabled() and page.locator("#stage").get_attribute("aria-busy") == "true"
    # The second prediction is held back, so that the first result arrives while the second image is displayed.
    held_routes = []
    page.route("**/objects?*", lambda route: held_routes.append(route), times=1)
    models.gate.set()
    wait_for_text(page, "#list", "1 object")
    wait_for_text(page, "#summary", "Searching…")
    assert page.locator("#boxes button").count() == 0 and list_white_discs(page) == [False] * 3
    wait_until(lambda: page.wait_for_timeout(1) or held_routes)
    held_routes[0].continue_()
    wait_for_result(page, "2 objects")
    assert list_white_discs(page) == [False, True, True]


def test_fifteen_dropped_images_give_fifteen_results_and_the_files_of_predict(page, tmp_path):
    (tmp_path / "card").mkdir()
    names = ["00.jpg", "00.png", *(f"{index:02}.png" for index in range(2, 15))]  # two have the same stem
    paths = [save_scene(tmp_path / "card" / name, [RED] * (index % 3)) for index, name in enumerate(names)]
    page.get_by_label("Mask").check()
    drop_files(page, *paths)
    wait_for_text(page, "#totals", "Objects in 10 of 15 images")
    for index, name in enumerate(names):
        wait_for_result(page, ["Nothing found", "1 object", "2 objects"][index % 3])
        assert page.inner_text("#file-name") == name and page.inner_text("#position") == f"{index + 1} of 15"
        page.keyboard.press("ArrowRight")
    file_name, content = download_file(page, "Download all")
    files = read_archive(content)
    assert file_name == "results.zip" and len(files) == 17
    assert files == run_predict(tmp_path / "card", tmp_path / "out", "--save", "mask", "csv")


def test_invalid_files_get_a_message_with_the_cause_and_a_table_row(page, server, tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "notes.jpg").write_text("Heron at the north pond\n")
    (tmp_path / "clip.mp4").write_bytes(b"video")
    (tmp_path / "DCIM").mkdir()
    content = save_scene(tmp_path / "valid.png", [RED]).read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 10_000) + content[24:29]
    (tmp_path / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    (tmp_path / "cut.jpg").write_bytes(save_scene(tmp_path / "cut.jpg", [RED]).read_bytes()[:1500])
    with open(tmp_path / "sparse.tif", "wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    expected_messages = {
        "empty.jpg": "empty.jpg is empty",
        "notes.jpg": "notes.jpg is not an image",
        "huge.png": "huge.png is over the limit of 150,000,000 pixels",
        "cut.jpg": "cut.jpg is truncated",
        "clip.mp4": "clip.mp4 is a video",
        "sparse.tif": "sparse.tif is over the limit of 500 MB",
        "DCIM": "DCIM cannot be read: it is a directory",
    }
    previous_uploads = set(server.storage.directory.iterdir())
    drop_files(page, *(tmp_path / name for name in [*expected_messages, "valid.png"]))
    wait_for_text(page, "#totals", "Objects in 1 of 8 images, 7 failed")
    for message in expected_messages.values():
        assert page.get_by_role("alert").inner_text().startswith(message)
        page.keyboard.press("ArrowRight")
    table = read_archive(download_file(page, "Download all")[1])["images.csv"].decode("utf-8-sig")
    errors = {row["file"]: row["error"] for row in csv.DictReader(io.StringIO(table))}
    assert errors.pop("valid.png") == "" and errors.keys() == expected_messages.keys()
    assert all(errors[name].startswith(message) for name, message in expected_messages.items())
    assert len(set(server.storage.directory.iterdir()) - previous_uploads) == 1
    page.get_by_role("button", name="Remove all").click()
    wait_until(lambda: set(server.storage.directory.iterdir()) == previous_uploads)


def test_downloads_have_the_image_name_and_the_current_settings(page, tmp_path):
    image = draw_scene([RED, DARK_RED])
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    icc_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    pytest.importorskip("pillow_heif").from_pillow(image).save(tmp_path / "heron.HEIC", icc_profile=icc_profile)
    kinds = ["overlay", "mask", "map", "cutout"]
    expected = run_predict(tmp_path / "heron.HEIC", tmp_path / "out", "--threshold", "0.9", "--save", *kinds)
    choose_files(page, tmp_path / "heron.HEIC")
    wait_for_result(page, "2 objects")
    page.route("**/{preview,objects}?*", lambda route: None)  # the display stays at the old threshold
    page.get_by_label("Threshold value").fill("0.9")
    page.locator("#summary.busy").wait_for()
    for kind in kinds:
        page.get_by_label(kind.capitalize()).check()
        file_name = f"heron_{kind}.png"
        assert download_file(page, f"Download {file_name}") == (file_name, expected[f"{kind}/heron.png"])


def test_threshold_preview_on_12_megapixels_waits_for_neither_the_model_nor_the_count(page, models, tmp_path):
    page.get_by_label("Mask").check()
    choose_files(page, save_scene(tmp_path / "large.jpg", [RED, DARK_RED], size=(4000, 3000)))
    wait_for_result(page, "2 objects")
    assert list_white_discs(page) == [True, True, False]
    assert page.locator("#image img").evaluate("image => image.naturalWidth * image.naturalHeight") < 1.01e6
    models.gate.clear()
    choose_files(page, save_scene(tmp_path / "other.png", [RED]))
    wait_for_text(page, "#summary", "Searching…")
    page.get_by_label("Previous image").click()
    held_routes = []
    page.route("**/objects?*", lambda route: held_routes.append(route), times=1)
    page.get_by_role("slider").fill("0.9")
    wait_until(lambda: list_white_discs(page) == [True, False, False])
    assert page.inner_text("#summary.busy") == "Counting…"
    wait_until(lambda: page.wait_for_timeout(1) or held_routes)
    held_routes[0].continue_()
    wait_for_result(page, "1 object")


def test_results_survive_a_reload_and_an_eviction_or_are_reported_gone(page, server, tmp_path):
    def evict_uploads():
        for path in list(server.storage.directory.iterdir()):
            server.storage.remove_upload(path.name)

    choose_files(page, save_scene(tmp_path / "heron.png", [RED, DARK_RED]))
    wait_for_result(page, "2 objects")
    evict_uploads()
    page.get_by_role("slider").fill("0.9")
    wait_for_result(page, "1 object")
    page.reload()
    wait_for_result(page, "1 object")
    assert page.get_by_role("slider").input_value() == "0.9"
    evict_uploads()
    page.get_by_label("Mask").check()
    wait_for_text(page, "#file-error", "The result of heron.png is gone")


def test_page_recovers_after_the_system_deletes_the_temporary_directory(page, server, tmp_path):
    choose_files(page, save_scene(tmp_path / "heron.png", [RED, DARK_RED]))
    wait_for_result(page, "2 objects")
    shutil.rmtree(server.storage.directory)
    page.get_by_role("slider").fill("0.9")
    wait_for_result(page, "1 object")
    assert server.storage.directory.stat().st_mode & 0o777 == 0o700


def test_page_accepts_only_the_files_that_fit_in_the_storage_together(page, server, tmp_path, monkeypatch):
    monkeypatch.setattr(server.storage, "max_bytes", 1_200_000)  # a BMP file has 230 kB, and its maps 615 kB
    page.reload()
    choose_files(page, *(save_scene(tmp_path / f"{index}.bmp", [RED]) for index in range(4)))
    wait_for_text(page, "#notice", "1 of these were not added")
    assert page.locator("#list li").count() == 3


def test_other_models_load_on_first_use_and_a_failed_load_can_be_retried(page, models, tmp_path):
    assert page.locator("option").all_inner_texts() == [*list_bundled_models(), "own.onnx"]
    choose_files(page, save_scene(tmp_path / "a.png", [RED, GREEN, GREEN]))
    wait_for_result(page, "1 object")
    assert "fast" not in models.loaded_names
    models.unavailable_names.add("fast")
    page.get_by_label("Model").select_option("fast")
    wait_for_text(page, "#notice", "The model fast could not be loaded. The pretrained encoder is not cached.")
    assert "downloads the encoder, DINOv2-small (88 MB)" in page.inner_text("#model-hint")
    assert page.locator("#download").is_disabled()
    models.unavailable_names.clear()
    page.get_by_role("button", name="Try again").click()
    wait_for_result(page, "2 objects")


def test_search_finds_a_small_object_and_stops_when_it_is_switched_off(page, models, tmp_path):
    image = draw_scene([], size=(1280, 960))
    ImageDraw.Draw(image).rectangle((460, 372, 540, 378), RED)  # thinner than one pixel of the whole view
    image.save(tmp_path / "far.png")
    choose_files(page, tmp_path / "far.png")
    wait_for_result(page, "Nothing found")
    assert "objects shorter than about 220 pixels can be missed" in page.inner_text("#size-note")
    page.get_by_label("Search for small animals").check()
    wait_for_result(page, "1 object")
    assert "missed" not in page.inner_text("#size-note")
    expected = run_predict(tmp_path / "far.png", tmp_path / "out", "--min-object-size", "100", "--save", "overlay")
    assert download_file(page, "Download far")[1] == expected["overlay/far.png"]

    models.gate.clear()
    initial_call_count = models.call_count
    page.get_by_label("pixels long").fill("16")  # hundreds of windows
    page.keyboard.press("Tab")
    wait_until(lambda: page.wait_for_timeout(1) or models.call_count > initial_call_count)
    page.get_by_label("Search for small animals").uncheck()
    page.get_by_role("slider").fill("0.6")  # a round trip, after which the server has seen the aborted request
    wait_for_result(page, "Nothing found")
    models.gate.set()
    choose_files(page, save_scene(tmp_path / "next.png", [RED]))
    wait_for_result(page, "1 object")
    assert models.call_count == initial_call_count + 2


def test_page_works_by_keyboard_at_phone_width_and_shows_names_as_text(page, tmp_path):
    name = f"<img src=x onerror=alert(1)>=é{'long' * 20}.png"
    page.set_viewport_size({"width": 390, "height": 800})
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        assert page.inner_text(":focus") == "Add images"
        page.keyboard.press("Enter")
    chooser.value.set_files([save_scene(tmp_path / name, [RED])] * 2)
    wait_for_text(page, "#totals", "Objects in 2 of 2 images")
    wait_for_result(page, "1 object")
    assert page.locator("#list span:first-child").all_inner_texts() == [name, name.replace(".png", " (2).png")]
    assert page.locator("img").count() == 1 and page.get_by_text("Share").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    image_bounds, box_bounds = (page.locator(selector).bounding_box() for selector in ("#image img", "#boxes button"))
    box_center = box_bounds["x"] + box_bounds["width"] / 2 - image_bounds["x"]
    assert box_center / image_bounds["width"] == pytest.approx(1 / 6, abs=0.01)
    for key in ("Tab", "Tab", "Tab", "Enter"):  # previous, next, the object's box
        page.keyboard.press(key)
    page.get_by_role("dialog").get_by_role("img").wait_for()
    for key in ("Escape", "Tab", "Space"):
        page.keyboard.press(key)
    page.get_by_alt_text(name, exact=True).wait_for()  # "Show the original"
    assert tuple(read_preview(page)[36, 16]) == pytest.approx(RED, abs=3)


@contextmanager
def start_command(temporary_directory, port):
    """Run ``mmseg-cod serve`` with a stub model, and yield its process and its URL."""
    script = """
import signal, sys
from stub_models import StubModels
from mmseg_cod.cli import main, model_arguments
from mmseg_cod.predict import predictor
predictor.load_engine = StubModels().load_engine
model_arguments.has_torch_stack = model_arguments.require_openvino = lambda: False
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.exit(main.main())
"""
    command = [sys.executable, "-c", script, "serve", "--port", str(port), "--threshold", "0.9"]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": Path(__file__).parent}
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()


def test_command_deletes_uploads_at_exit_and_the_page_recovers_after_a_restart(page, tmp_path):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()

    def stop_command(process, signal_number):
        assert list(temporary_directory.glob("*/*/source"))
        process.send_signal(signal_number)
        assert process.communicate(timeout=60)[0] == "" and process.returncode == 0
        assert list(temporary_directory.iterdir()) == []

    with start_command(temporary_directory, 0) as (process, url):
        port = int(url.removeprefix("http://127.0.0.1:"))
        with socket.create_server(("127.0.0.2", port)):  # binding fails if the command listens on all addresses
            page.goto(url)
        choose_files(page, save_scene(tmp_path / "heron.png", [RED, DARK_RED]))
        wait_for_result(page, "1 object")
        stop_command(process, signal.SIGTERM)
    page.get_by_role("slider").fill("0.5")
    wait_for_text(page, "#notice", "The server does not respond")
    with start_command(temporary_directory, port) as (process, _):
        page.get_by_role("button", name="Try again").click()
        wait_for_result(page, "2 objects")
        stop_command(process, signal.SIGHUP)


def test_occupied_port_is_reported():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(CODError, match=r"in use\. Choose another --port"),
    ):
        open_listener(*listener.getsockname())


def build_client(directory, max_bytes=10**9, load_predictor=Predictor):
    storage = UploadStorage(directory, max_bytes)
    return build_app(storage, "lab-server", MODEL, Predictor(MODEL), load_predictor).test_client()


def upload_scene(client, colors, image_format="PNG"):
    buffer = io.BytesIO()
    draw_scene(colors).save(buffer, image_format)
    return client.post("/uploads?name=a", data=buffer.getvalue()).json["id"]


@pytest.mark.parametrize("error", [MemoryError(), ConnectionResetError(104, "Connection reset by peer")])
def test_model_download_does_not_block_the_initial_model_and_its_failure_names_the_cause(models, tmp_path, error):
    download_started, download_released = Event(), Event()

    def load_predictor(_):
        download_started.set()
        assert download_released.wait(10)
        raise error

    client = build_client(tmp_path, load_predictor=load_predictor)
    path = f"/uploads/{upload_scene(client, [RED])}/objects"
    with ThreadPoolExecutor() as pool:
        future = pool.submit(client.application.test_client().get, path, query_string=SETTINGS | {"model": "fast"})
        assert download_started.wait(10)
        assert len(client.get(path, query_string=SETTINGS).json["objects"]) == 1
        download_released.set()
    assert future.result().status_code == 503
    assert future.result().json["error"] == f"The model fast could not be loaded: {error!r}."


def test_previous_model_is_freed_before_the_next_one_loads(models):
    live_predictors = weakref.WeakSet()

    def load_predictor(name):
        assert not live_predictors
        live_predictors.add(predictor := Predictor(name))
        predictor.reference_cycle = predictor
        return predictor

    cache = ModelCache(MODEL, Predictor(MODEL), load_predictor)
    for name in ("fast", "fast", MODEL, "default"):
        assert isinstance(cache.get_predictor(name), Predictor)
    assert len(live_predictors) == 1


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:7860", "Origin": "http://localhost:7860"}, 422),  # accepted, and the file is invalid
        ({"Host": "[::1]:7860"}, 422),
        ({"Host": "LAB-SERVER:7860"}, 422),
        ({"Host": "other.example:7860", "Origin": "http://other.example:7860"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "localhost:7860", "Origin": "http://localhost:8000"}, 403),
        ({"Host": "localhost:7860", "Origin": "null"}, 403),
    ],
)
def test_foreign_host_and_origin_headers_are_rejected(models, tmp_path, headers, expected_status):
    assert build_client(tmp_path).post("/uploads?name=a", data=b"text", headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    ("name", "value"), [("model", "other.pth"), ("threshold", "nan"), ("min_object_size", "1"), ("kind", "../map")]
)
def test_invalid_settings_are_rejected(models, tmp_path, name, value):
    client = build_client(tmp_path)
    response = client.get(f"/uploads/{upload_scene(client, [RED])}/output", query_string=SETTINGS | {name: value})
    assert response.status_code == 400 and response.json["error"].startswith(f"{name} must be")


def test_oversized_upload_is_rejected_and_archive_names_stay_in_their_directory(models, tmp_path):
    client = build_client(tmp_path)
    response = client.post(
        "/uploads?name=a", data=b"a", environ_overrides={"CONTENT_LENGTH": str(MAX_UPLOAD_BYTES + 1)}
    )
    assert response.status_code == 413 and list(tmp_path.iterdir()) == []
    upload_id = upload_scene(client, [RED])
    entries = [{"name": name, "id": upload_id, "error": None} for name in ("..\\../a.png", "..", "=1+1.png")]
    files = read_archive(client.post("/archive", query_string=SETTINGS, json=entries).data)
    assert list(files)[:3] == ["mask/.._.._a.png", "mask/_.png", "mask/=1+1.png"]
    assert b"\n'=1+1.png," in files["images.csv"]


def test_storage_limit_evicts_maps_before_uploads(models, tmp_path):
    max_bytes = 1_800_000  # a BMP upload has 230 kB, its preview 230 kB and its maps 615 kB
    client = build_client(tmp_path, max_bytes)

    def get_objects(upload_id):
        response = client.get(f"/uploads/{upload_id}/objects", query_string=SETTINGS)
        assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= max_bytes
        return response

    upload_ids = [upload_scene(client, [RED] * count, "BMP") for count in range(4)]
    for _ in range(2):
        assert [len(get_objects(upload_id).json["objects"]) for upload_id in upload_ids] == [0, 1, 2, 3]
    for _ in range(2):
        get_objects(upload_scene(client, [], "BMP"))
    assert [get_objects(upload_ids[index]).status_code for index in (0, 3)] == [410, 200]
