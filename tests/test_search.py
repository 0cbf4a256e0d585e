"""Extra views and min_object_size, on images of disks and with a stub engine whose limits are known."""

import json
import pickle
import tracemalloc
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

from mmseg_cod import CODError, Predictor
from mmseg_cod.cli.main import main
from mmseg_cod.io.resizing import Resizing
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.settings import Calibration, Padding, PredictionSettings, ViewSettings
from mmseg_cod.predict.windows import WindowLayout, compute_window_side

INPUT_SIZE = (96, 96)
OBJECT, DISTRACTOR = (255, 0, 0), (0, 255, 0)


class StubEngine:
    """Segments red regions: confidently from 1% of the view, with a probability of 0.3 from 0.2%, and not below.

    It misses a region whose aspect ratio exceeds 2.5, unless the view's border cuts it.
    It takes a green region for an object, unless that is at the view's center.
    """

    def __init__(self):
        self.view_count = 0

    def __call__(self, images):
        assert images.shape[1:] == (3, *INPUT_SIZE)
        self.view_count += len(images)
        logits = np.full((len(images), 1, *INPUT_SIZE), -12, np.float32)
        for (red, green, _), (output,) in zip(images > 127, logits, strict=True):
            mask = red if green[48, 48] else red | green
            _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
            for label, (x, y, width, height, area) in enumerate(statistics[1:], 1):
                is_cut = min(x, y) == 0 or max(x + width, y + height) == 96
                if area >= 0.002 * mask.size and (is_cut or max(width, height) < 2.5 * min(width, height)):
                    output[labels == label] = 12 if area >= 0.01 * mask.size else logit(0.3)
        return logits


@pytest.fixture(autouse=True)
def loaded_engines(monkeypatch):
    """The model "paper" has no extra views. "offset" has logits that only its calibration corrects."""
    engines = []

    def load_engine(model, *_):
        engines.append(engine := StubEngine())
        offset = 20 if model == "offset" else 0
        views = ViewSettings(calibration=Calibration(bias=-offset), extra_views=model != "paper")
        settings = PredictionSettings(views, 0.5, Resizing(INPUT_SIZE))
        return LoadedModel(
            (lambda images: engine(images) + offset) if offset else engine, settings, fixed_size=INPUT_SIZE
        )

    monkeypatch.setattr("mmseg_cod.predict.predictor.load_engine", load_engine)
    monkeypatch.setattr("mmseg_cod.cli.model_arguments.has_torch_stack", lambda: False)
    monkeypatch.setattr("mmseg_cod.cli.model_arguments.require_openvino", lambda: None)
    return engines


def draw_disks(size, *disks, color=OBJECT):
    """Each disk is (x, y, radius)."""
    image = np.zeros((*size, 3), np.uint8)
    for x, y, radius in disks:
        cv2.circle(image, (x, y), radius, color, cv2.FILLED)
    return image


def assert_objects_match(mask, image):
    """The mask has one component per red region, and each pair has an IoU above 0.9."""
    expected_count, expected_labels = cv2.connectedComponents((image[..., 0] > 127).view(np.uint8))
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    assert count == expected_count
    for label in range(1, count):
        expected = expected_labels == label
        actual = labels == labels[expected].max()
        assert (actual & expected).sum() > 0.9 * (actual | expected).sum()


@pytest.mark.parametrize("disks", [[(200, 150, 80)], [(150, 150, 80), (350, 50, 25)], []])
def test_an_ordinary_image_costs_one_view_and_is_unchanged(disks):
    image, predictor = draw_disks((300, 400), *disks), Predictor()
    assert np.array_equal(predictor(image).probability, Predictor("paper")(image).probability)
    assert predictor.engine.view_count == 1


@pytest.mark.parametrize("model", ["default", "offset"])
@pytest.mark.parametrize("center", [(250, 200), (5, 590)])
def test_a_close_up_confirms_an_uncertain_candidate(model, center):
    image = draw_disks((600, 800), (*center, 30))
    assert not Predictor(model, extra_views=False)(image).mask.any()
    assert_objects_match(Predictor(model)(image).mask, image)


def test_an_oversized_candidate_is_replaced_by_two_successive_close_ups():
    image, predictor = draw_disks((600, 600), (300, 300, 25)), Predictor()
    engine = predictor.engine
    oversized_views = [draw_disks(INPUT_SIZE, (48, 48, 10)).transpose(2, 0, 1)[None]]
    predictor.engine = lambda images: engine(oversized_views.pop() if oversized_views else images)
    assert_objects_match(predictor(image).mask, image)
    assert engine.view_count == 3


def test_extra_views_follow_the_model_unless_they_are_set():
    image = draw_disks((600, 800), (250, 200, 30))
    assert not Predictor("paper")(image).mask.any()
    assert_objects_match(Predictor("paper", extra_views=True)(image).mask, image)


@pytest.mark.parametrize("is_vertical", [False, True])
def test_a_panorama_is_predicted_in_undistorted_parts(is_vertical):
    image = draw_disks((200, 1000), (60, 100, 40), (490, 90, 70), (800, 120, 30))
    image = image.transpose(1, 0, 2) if is_vertical else image
    assert not Predictor(extra_views=False)(image).mask.any()
    assert_objects_match(Predictor()(image).mask, image)


@pytest.mark.parametrize("seed", range(8))
def test_min_object_size_finds_each_object_whole_at_any_position_and_size(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation([(x, y) for x in (0, 400, 800) for y in (0, 400)])
    disks = [
        (*(cell + rng.integers(radius + 5, 395 - radius, size=2)).tolist(), radius)
        for cell, radius in zip(cells, (15, 15, 25, 45, 90, 170), strict=True)
    ]
    image = draw_disks((800, 1200), *disks)
    assert not Predictor()(image).mask[disks[0][1], disks[0][0]]
    assert_objects_match(Predictor("paper", min_object_size=30)(image).mask, image)


def test_adjacent_objects_do_not_erase_each_other():
    image = draw_disks((600, 800), (300, 300, 150), (470, 300, 15), (505, 300, 15))
    assert_objects_match(Predictor(min_object_size=30)(image).mask, image)


@pytest.mark.parametrize(("radius", "min_object_size"), [(45, None), (15, 30)])
def test_a_candidate_that_its_centered_view_rejects_is_removed(radius, min_object_size):
    image = draw_disks((600, 800), (230, 170, radius), color=DISTRACTOR)
    assert Predictor("paper")(image[100:280, 180:360] if min_object_size else image).mask.any()
    assert not Predictor(min_object_size=min_object_size)(image).mask.any()


def test_windows_with_different_background_levels_leave_no_seams():
    image, predictor = draw_disks((600, 800), (300, 300, 15), (600, 200, 60)), Predictor(min_object_size=30)
    engine, rng = predictor.engine, np.random.default_rng(0)
    predictor.engine = lambda images: np.maximum(engine(images), logit(rng.uniform(0.01, 0.09)), dtype=np.float32)
    probability, mask = predictor(image)
    assert_objects_match(mask, image)
    is_near_object = draw_disks((600, 800), (300, 300, 19), (600, 200, 68))[..., 0] > 0
    assert max(np.abs(gradient[~is_near_object]).max() for gradient in np.gradient(probability)) < 0.02


def test_confidence_combines_the_odds_of_both_views_and_falls_with_the_view_count():
    image, predictor = draw_disks((600, 800), (250, 200, 30)), Predictor()
    engine = predictor.engine
    predictor.engine = lambda images: np.minimum(engine(images), np.float32(logit(0.8)))
    assert logit(predictor(image).probability.max()) == pytest.approx(logit(0.3) + logit(0.8), abs=1e-3)
    assert not predictor.with_min_object_size(30)(image).mask.any()


@pytest.mark.parametrize(
    "fields",
    [
        {"views": ViewSettings(crop_size=INPUT_SIZE, stride=(64, 64), flip=True), "resizing": Resizing((160, 160))},
        {"resizing": Resizing((72, 96)), "padding": Padding((0, 0, 0), INPUT_SIZE)},
        {"custom_transforms": ["Resize", "RandomFlip", "SwapChannels"]},
    ],
    ids=["slide", "padded", "custom"],
)
def test_min_object_size_works_under_other_test_settings(fields, monkeypatch):
    def run_custom_pipeline(pixels):
        return Resizing(INPUT_SIZE)(pixels)[:, ::-1, ::-1], "horizontal"

    is_custom = "custom_transforms" in fields
    settings = PredictionSettings(**{"views": ViewSettings(), "threshold": 0.5, **fields})
    model = LoadedModel(StubEngine(), settings, custom_pipeline=run_custom_pipeline if is_custom else None)
    monkeypatch.setattr("mmseg_cod.predict.predictor.load_engine", lambda *_: model)
    image = draw_disks((600, 800), (130, 420, 15), (600, 200, 60))
    assert_objects_match(Predictor(min_object_size=30)(image[..., ::-1] if is_custom else image).mask, image)


def test_the_map_is_independent_of_threshold_batch_size_and_input_type(tmp_path):
    image = draw_disks((400, 600), (100, 300, 15), (400, 150, 60))
    Image.fromarray(image).save(path := tmp_path / "image.png")
    expected = Predictor(min_object_size=30)(image).probability
    predictor = Predictor(threshold=0.05, batch_size=4, min_object_size=30)
    for prediction in predictor.predict_batch([image, path, path.read_bytes()]):
        assert np.array_equal(prediction.probability, expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 3), (40, 30)])
def test_degenerate_sizes_give_a_valid_map_from_few_views(size):
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    predictor = Predictor(min_object_size=1000)
    probability = predictor(image).probability
    assert probability.shape == size and probability.min() >= 0 and probability.max() <= 1
    assert predictor.engine.view_count < 1000


@pytest.mark.parametrize("seed", range(20))
def test_each_object_of_min_object_size_is_whole_in_one_window(seed):
    rng = np.random.default_rng(seed)
    image_size, length = tuple(rng.integers(500, 3000, size=2).tolist()), int(rng.integers(16, 90))
    windows = np.array(WindowLayout(image_size, INPUT_SIZE).list_windows(length))
    assert windows.min() == 0 and tuple(windows.max(0)[2:]) == image_size
    windows = windows[(windows[:, 2:] - windows[:, :2] == compute_window_side(length)).all(1)]
    starts = rng.integers(np.subtract(image_size, length) + 1, size=(200, 1, 2))
    assert ((windows[:, :2] <= starts) & (starts + length <= windows[:, 2:])).all(2).any(1).all()


def test_memory_beyond_the_image_and_the_result_does_not_grow_with_the_image():
    def measure_overhead(side):
        image = draw_disks((side, side), (300, 300, 100), (side // 2, side // 2, side // 12))
        predictor = Predictor(min_object_size=200)
        model_input = predictor.preprocess(image)
        tracemalloc.start()
        prediction = predictor.postprocess(model_input, *predictor.compute_logits([model_input]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert prediction.mask[300, 300] and prediction.mask[side // 2, side // 2]
        return peak - prediction.probability.nbytes - prediction.mask.nbytes

    assert measure_overhead(5000) < measure_overhead(1500) + 2_000_000


def test_with_min_object_size_shares_the_model_and_survives_pickling(loaded_engines):
    image, predictor = draw_disks((600, 800), (100, 300, 12)), Predictor()
    search_predictor = predictor.with_min_object_size(24)
    assert search_predictor(image).mask.any() and not predictor(image).mask.any()
    assert len(loaded_engines) == 1
    assert pickle.loads(pickle.dumps(search_predictor))(image).mask.any()


@pytest.mark.parametrize("value", [0, 15, -40, float("nan"), float("inf"), "40"])
def test_invalid_min_object_size_is_rejected_before_the_model_loads(value, loaded_engines):
    with pytest.raises(CODError, match="at least 16 pixels"):
        Predictor(min_object_size=value)
    assert not loaded_engines


def test_too_many_windows_are_rejected():
    layout = WindowLayout((10_000, 15_000), INPUT_SIZE)
    with pytest.raises(CODError, match=r"min_object_size=16 needs more than 20000 windows .* 15000x10000"):
        layout.list_windows(16)


def test_extra_views_are_stored_in_graph_metadata_and_are_off_in_older_graphs():
    settings = PredictionSettings(ViewSettings.from_test_cfg({"mode": "whole", "extra_views": True}, False), 0.5)
    values = json.loads(json.dumps(asdict(settings)))
    assert PredictionSettings.from_dict(values).views.extra_views
    del values["views"]["extra_views"]
    assert not PredictionSettings.from_dict(values).views.extra_views


def test_the_size_note_is_logged_once_and_only_for_a_large_reduction(caplog):
    predictor = Predictor()
    predictor(draw_disks((200, 200)))
    predictor(draw_disks((200, 2000)))  # its parts are 200x200
    assert not caplog.messages
    predictor.predict_batch([draw_disks((1000, 1000))] * 3)
    (message,) = caplog.messages
    assert "1000x1000" in message and "200 pixels" in message


@pytest.mark.parametrize(
    ("resized_side", "expected_text"), [(600, None), (150, "4 times, so objects shorter than about 80")]
)
def test_the_size_note_of_a_sliding_window_model_follows_its_resize(resized_side, expected_text, monkeypatch, caplog):
    settings = PredictionSettings(ViewSettings(INPUT_SIZE, INPUT_SIZE), 0.5, Resizing((resized_side, resized_side)))
    monkeypatch.setattr("mmseg_cod.predict.predictor.load_engine", lambda *_: LoadedModel(StubEngine(), settings))
    Predictor()(draw_disks((600, 600)))
    assert expected_text in caplog.text if expected_text else not caplog.messages


@pytest.mark.parametrize(
    ("options", "expected_count", "note_count"),
    [([], 1, 1), (["--no-extra-views"], 0, 1), (["--min-object-size", "24"], 2, 0)],
)
def test_predict_options_select_the_views(options, expected_count, note_count, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("mmseg_cod.cli.main.set_up_process", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    for path in paths:
        Image.fromarray(draw_disks((600, 800), (100, 300, 12), (500, 200, 30))).save(path)
    assert main(["predict", *paths, "-o", str(tmp_path / "out"), "--save", "mask", *options]) == 0
    mask = np.array(Image.open(tmp_path / "out/mask/a.png").convert("L"))
    assert cv2.connectedComponents(mask)[0] - 1 == expected_count
    assert capsys.readouterr().err.count("--min-object-size") == note_count
