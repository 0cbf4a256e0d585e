import pickle
import re

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.io import loadmat
from synthetic_data import generate_mask, generate_smooth_noise, generate_soft_map

from mmseg_cod.datasets.readers import read_map, read_mask
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.evaluation.summary import MEASURES, compute_mean_curves, summarise

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed")


class Oracle:
    """PySODMetrics, with its results under our names."""

    def __init__(self, overlap=True):
        sod = pytest.importorskip("py_sod_metrics", reason="needs PySODMetrics as the oracle")
        self.tools = [sod.Smeasure(), sod.WeightedFmeasure(), sod.MAE(), sod.Emeasure(), sod.Fmeasure()]
        if overlap:
            binary = {"with_dynamic": False, "with_adaptive": False, "with_binary": True}
            self.tools.append(sod.FmeasureV2({"Dice": sod.DICEHandler(**binary), "IoU": sod.IOUHandler(**binary)}))

    def add_pair(self, pred, gt):
        for tool in self.tools:
            tool.step(pred, gt * np.uint8(255) if gt.dtype == bool else gt)
        self.raw = raw = {key: value for tool in self.tools for key, value in tool.get_results().items()}
        self.row = {"S": raw["sm"], "wF": raw["wfm"], "MAE": raw["mae"]}
        self.row |= {key: raw[key]["binary"] for key in ("Dice", "IoU") if key in raw}
        for letter, values in (("E", raw["em"]), ("F", raw["fm"])):
            curve = values["curve"]
            self.row |= {f"adp{letter}": values["adp"], f"mean{letter}": curve.mean(), f"max{letter}": curve.max()}
        return self


def assert_close(row, expected, tolerance=1e-6):
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=0, abs=tolerance)


@pytest.mark.single_stack
def test_ainet_maps_match_pysodmetrics(shared):
    data = shared / "data"
    masks = [*data.glob("cod/TestDataset/CAMO/GT/*.png"), *data.glob("scoring/camo_masks_without_photo/*.png")]
    scores = []
    for mask in masks:
        pred = data / "scoring/AINet/CAMO" / mask.name
        scores.append(score_image(read_map(pred), read_mask(mask)))
        oracle = Oracle(overlap=False).add_pair(*(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in (pred, mask)))
        assert_close(summarise(scores[-1:]), oracle.row)
    reference_values = [0.8380, 0.7896, 0.0567, 0.9104, 0.9080, 0.9116, 0.8149, 0.8144, 0.8250]
    assert_close(summarise(scores), {"count": 250, **dict(zip(MEASURES, reference_values, strict=False))}, 5e-5)


def test_scores_and_curves_agree_with_the_matlab_toolbox(shared):
    directory = shared / "data/scoring/matlab"
    scores = [score_image(read_map(directory / "preds" / p.name), read_mask(p)) for p in directory.glob("GT/*.png")]
    reference_values = re.findall(r":(0\.\d+)", (directory / "COD10K_result.txt").read_text())
    assert_close(summarise(scores), dict(zip(MEASURES[:9], map(float, reference_values), strict=True)), 1e-3)
    stored, curves = loadmat(directory / "2020-CVPR-SINet.mat"), compute_mean_curves(scores)
    assert_close(summarise(scores), {"S": stored["Sm"].item(), "wF": stored["wFm"].item(), "MAE": stored["mae"].item()})
    for name, matlab_name in (("precision", "column_Pr"), ("recall", "column_Rec"), ("F", "column_F")):
        # MATLAB's thresholds are floats, and some of them round to just above their gray level.
        differences = np.abs(
            [curves[name] - stored[matlab_name][0, ::-1], np.roll(curves[name], -1) - stored[matlab_name][0, ::-1]]
        )
        assert differences.min(axis=0).max() < 1e-6


def generate_random_case(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(8, 300 if seed % 5 == 0 else 50, 2).tolist())
    mask = [
        generate_mask(seed, size),
        generate_smooth_noise(seed, size, 7) > 0.7,
        rng.random(size) < 0.03,  # scattered pixels: many distance ties
        rng.random(size) < 0.9,
    ][seed % 4]
    mask[2, 3] = True
    pred = [
        generate_soft_map(mask, seed),
        rng.integers(0, 256, size, np.uint8),
        rng.integers(40, 47, size, np.uint8),
        np.roll(mask, 2, axis=1) * np.uint8(255),
        255 - generate_soft_map(mask, seed),
        np.full(size, rng.integers(256), np.uint8),
        np.where(mask, generate_soft_map(mask, seed), 77).astype(np.uint8),
    ][seed % 7]
    return pred, mask


def test_random_images_score_as_in_pysodmetrics():
    accumulated, scores = Oracle(), []
    for seed in range(84):
        pred, mask = generate_random_case(seed)
        scores.append(score_image(pred, mask))
        assert_close(summarise(scores[-1:]), Oracle().add_pair(pred, mask).row)
        accumulated.add_pair(pred, mask)
    assert_close(summarise(scores), accumulated.row)
    raw = accumulated.raw
    expected = {"precision": raw["pr"]["p"], "recall": raw["pr"]["r"], "F": raw["fm"]["curve"], "E": raw["em"]["curve"]}
    for name, curve in compute_mean_curves(scores).items():
        np.testing.assert_allclose(curve[::-1], expected[name], atol=1e-9)


def compute_reference_boundary_iou(pred, mask):
    """The paper's definition: the pixels of each mask within 2% of the diagonal from its contour."""
    distance = max(round(0.02 * np.hypot(*mask.shape)), 1)
    pred_region, mask_region = (
        region & (ndimage.distance_transform_cdt(np.pad(region, 1), "chessboard")[1:-1, 1:-1] <= distance)
        for region in (pred, mask)
    )
    return (pred_region & mask_region).sum() / (pred_region | mask_region).sum()


def test_boundary_iou_matches_the_distance_transform_definition():
    full = np.ones((3, 400), bool)  # thinner than the boundary region
    large = generate_mask(1, (500, 700))
    cases = [(full * np.uint8(255), full), (np.roll(large, 9, axis=0) * np.uint8(90), large)]
    for pred, mask in [*cases, *map(generate_random_case, range(84))]:
        low, high = (pred.min() / 255, pred.max() / 255) if np.ptp(pred) else (0, 1)
        score = score_image(pred, mask)
        assert score.boundary_iou == compute_reference_boundary_iou((pred / 255 - low) / (high - low) > 0.5, mask)
        assert score.object_area == mask.mean()


@pytest.mark.parametrize("size", [(24, 9000), (9000, 24), (400, 400)])
def test_weighted_f_is_exact_at_large_coordinates_and_distances(size):
    rng = np.random.default_rng(0)
    mask = np.zeros(size, bool)
    mask[:9, :9] = True
    mask[-20:, -20:] = rng.random((20, 20)) < 0.2
    pred = np.where(mask, rng.integers(0, 256, size), rng.random(size) < 0.02).astype(np.uint8)
    assert_close(summarise([score_image(pred, mask)]), Oracle().add_pair(pred, mask).row)


def test_pixels_are_counted_exactly_beyond_float32():
    mask = np.zeros((4200, 4201), bool)
    mask[:3, :3] = True
    row = summarise([score_image(mask * np.uint8(255), mask)])
    assert compute_mean_curves([score_image(np.zeros(mask.shape, np.uint8), mask)])["precision"][0] == 9 / mask.size
    assert (row["MAE"], row["IoU"]) == (0, 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (7, 1), (2, 2), (4, 1), (9, 12)])
def test_extreme_masks_and_maps_score_finitely(size):
    masks = [np.ones(size, bool), *(np.arange(np.prod(size)).reshape(size) == i for i in range(-1, np.prod(size)))]
    noise = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    for mask in masks:
        for pred in (noise, *(np.full(size, value, np.uint8) for value in (0, 90, 255))):
            score = score_image(pred, mask)
            assert np.isfinite([score.S, score.wF, score.MAE, *summarise([score]).values()]).all()


@pytest.mark.parametrize("value", [0, 90, 255])
def test_full_and_one_pixel_masks_score_as_in_pysodmetrics(value):
    for mask in (np.ones((9, 12), bool), np.arange(108).reshape(9, 12) == 40):
        for pred in (np.full(mask.shape, value, np.uint8), generate_soft_map(mask, value)):
            assert_close(summarise([score_image(pred, mask)]), Oracle().add_pair(pred, mask).row)


def test_empty_masks_are_summarized_separately_without_stretching():
    object_scores = [score_image(generate_soft_map(generate_mask(seed)), generate_mask(seed)) for seed in range(3)]
    empty_mask = np.zeros((60, 80), bool)
    empty_scores = [score_image(generate_mask() * np.uint8(peak), empty_mask) for peak in (0, 3, 127, 128)]
    empty_summary = {"empty_count": 4, "false_alarm": 0.25}
    assert summarise(empty_scores + object_scores) == summarise(object_scores) | empty_summary
    assert compute_mean_curves(empty_scores + object_scores) == compute_mean_curves(object_scores)
    assert summarise(empty_scores) == {"count": 0, **empty_summary}
    assert summarise([]) == {"count": 0}


def test_scores_are_small_picklable_and_summarised_as_python_numbers():
    score = score_image(generate_soft_map(generate_mask()), generate_mask())
    assert len(pickle.dumps(score)) < 3000
    row = summarise([pickle.loads(pickle.dumps(score))])
    assert row == summarise([score])
    assert list(row) == ["count", *MEASURES]
    assert {type(value) for value in row.values()} == {int, float}


def test_score_is_independent_of_memory_layout_and_does_not_modify_inputs():
    mask, pred = generate_mask(), generate_soft_map(generate_mask())
    expected = summarise([score_image(pred, mask)])
    assert summarise([score_image(np.asfortranarray(pred), (mask * np.uint8(255)).view(bool))]) == expected
    np.testing.assert_array_equal(pred, generate_soft_map(generate_mask()))
    np.testing.assert_array_equal(mask, generate_mask())


def test_invalid_dtype_or_shape_is_rejected():
    for pred, mask in (
        (generate_mask() * 1.0, generate_mask()),
        (generate_soft_map(generate_mask()), generate_mask() * 1),
        (generate_soft_map(generate_mask()), generate_mask().T),
    ):
        with pytest.raises(ValueError, match="uint8 map and a bool mask"):
            score_image(pred, mask)
