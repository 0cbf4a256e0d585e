"""``Prediction.objects``."""

import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from scipy import ndimage

from mmseg_cod import Prediction
from mmseg_cod.predict.json_tables import encode_rle


def create_prediction(*rectangles, size=(600, 800)):
    """Each rectangle is (x, y, width, height, probability)."""
    probability = np.zeros(size, np.float32)
    for x, y, width, height, value in rectangles:
        probability[y : y + height, x : x + width] = value
    return Prediction(probability, probability > 0.5)


BODY = (100, 100, 200, 100, 0.99)


def test_prediction_is_still_a_named_tuple_of_two_arrays():
    prediction = create_prediction(BODY)
    pickled = pickle.dumps(prediction)
    probability, mask = prediction
    assert prediction[0] is probability and prediction._asdict()["mask"] is mask
    assert len(prediction.objects) == 1 and pickle.dumps(prediction) == pickled
    assert pickle.loads(pickled).objects[0].box == BODY[:4]
    assert prediction._replace(mask=probability > 1).objects == []
    released_pickle = pickle.dumps(prediction, 2).replace(b"predict.prediction\n", b"predict.predictor\n")
    assert np.array_equal(pickle.loads(released_pickle).mask, mask)


@pytest.mark.parametrize(
    ("rectangle", "expected_boxes"),
    [
        pytest.param((700, 500, 8, 8, 0.7), [BODY[:4]], id="faint speck"),
        pytest.param((700, 500, 3, 3, 0.99), [BODY[:4]], id="too few pixels"),
        pytest.param((340, 100, 8, 8, 0.7), [BODY[:4]], id="nearby speck does not enlarge the box"),
        pytest.param((304, 100, 30, 30, 0.99), [(100, 100, 234, 100)], id="adjacent fragment"),
        pytest.param((360, 100, 40, 40, 0.8), [(100, 100, 300, 100)], id="uncertain fragment"),
        pytest.param((360, 100, 40, 40, 0.95), [BODY[:4], (360, 100, 40, 40)], id="confident small neighbor"),
        pytest.param((302, 100, 90, 90, 0.8), [BODY[:4], (302, 100, 90, 90)], id="adjacent animal"),
        pytest.param((600, 400, 40, 40, 0.6), [BODY[:4], (600, 400, 40, 40)], id="distant uncertain animal"),
    ],
)
def test_noise_is_dropped_and_fragments_are_merged(rectangle, expected_boxes):
    assert [item.box for item in create_prediction(BODY, rectangle).objects] == expected_boxes


def test_tiny_confident_object_counts_in_a_large_image():
    large, tiny = create_prediction(BODY, (3900, 2900, 12, 6, 0.95), size=(3000, 4000)).objects
    assert (large.area, tiny.area, tiny.confidence) == (20000, 72, pytest.approx(0.95))
    assert tiny.mask.shape == (6, 12) and tiny.mask.base is None


@pytest.mark.parametrize("seed", range(12))
def test_objects_are_disjoint_and_match_pycocotools(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 90)), 1 + seed % 3)
    probability = (1 / (1 + np.exp(-20 * noise - seed / 4))).astype(np.float32)
    prediction, coverage = Prediction(probability, probability > 0.5), np.zeros((40, 90), int)
    for item in prediction.objects:
        mask = np.zeros((40, 90), np.uint8, "F")
        mask[item.box.slices] = item.mask
        expected = coco_mask.encode(mask)
        assert encode_rle(item, 40, 90) == expected["counts"].decode()
        assert (item.area, list(item.box)) == (coco_mask.area(expected), list(coco_mask.toBbox(expected)))
        assert item.confidence == pytest.approx(probability[mask > 0].mean())
        coverage += mask
    assert coverage.any() and (coverage <= prediction.mask).all()
