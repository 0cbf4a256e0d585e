"""Batches, threads, and the overlap of decoding and writing with inference."""

from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from threading import Event

import numpy as np
import pytest
from PIL import Image

from mmseg_cod import CODError, Predictor
from mmseg_cod.predict.batch import run_jobs
from mmseg_cod.predict.jobs import ExistingOutputs, plan_jobs
from mmseg_cod.predict.pipeline import run_pipeline


@pytest.fixture
def image_paths(project):
    return sorted((project.data / "TestDataset/DEMO/Imgs").iterdir())


@pytest.fixture
def predictor(project):
    return Predictor(project.checkpoint, precision="float32", batch_size=3)


def record_batch_sizes(predictor, max_batch_size):
    engine, batch_sizes = predictor.engine, []

    def run_engine(images):
        if len(images) > max_batch_size:
            raise RuntimeError("CUDA out of memory")
        batch_sizes.append(len(images))
        return engine(images)

    predictor.engine = run_engine
    return batch_sizes


@pytest.mark.parametrize(("max_batch_size", "expected_sizes"), [(3, [3, 3, 1]), (2, [1, 2, 1, 2, 1])])
def test_batches_and_threads_match_single_calls(predictor, image_paths, max_batch_size, expected_sizes):
    expected = [predictor(path).probability for path in image_paths]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, (result.probability for result in pool.map(predictor, image_paths)), expected))
    converters = [
        str,
        lambda path: path.read_bytes(),
        lambda path: BytesIO(path.read_bytes()),
        lambda path: memoryview(path.read_bytes()),
        Image.open,
        lambda path: np.array(Image.open(path)),
        lambda path: path,
    ]
    batch_sizes = record_batch_sizes(predictor, max_batch_size)
    results = predictor.predict_batch(convert(path) for convert, path in zip(converters, image_paths, strict=True))
    assert batch_sizes == expected_sizes
    np.testing.assert_allclose([result.probability for result in results], expected, atol=1e-3)


def test_invalid_batch_inputs_are_rejected(predictor, image_paths):
    assert predictor.predict_batch([]) == []
    with pytest.raises(CODError, match=r"^images\[1\]: The input of 4 bytes is not an image"):
        predictor.predict_batch([image_paths[0], b"text"])
    with pytest.raises(CODError, match=r"Pass \[image\]"):
        predictor.predict_batch(str(image_paths[0]))


def test_unreadable_file_does_not_shift_the_results_of_its_batch(predictor, image_paths, tmp_path):
    (tmp_path / "empty.png").touch()
    jobs = plan_jobs([image_paths[0], tmp_path / "empty.png", *image_paths[1:4]], tmp_path).jobs
    errors = [result.record.error for result in run_jobs(predictor, jobs, ExistingOutputs(tmp_path), ["map"])]
    assert "empty.png" in errors.pop(1) and errors == [None] * 4
    for path in image_paths[:4]:
        assert np.abs(np.array(Image.open(tmp_path / "map" / path.name)) - 255 * predictor(path).probability).max() < 1


def test_reading_and_writing_overlap_inference():
    """Inference of item 1 completes only if item 2 is read and item 0 is written while it runs."""
    is_inferring, is_read, is_written = Event(), Event(), Event()

    def signal_during_inference(event):
        assert is_inferring.wait(30)
        event.set()

    def infer(items):
        if items == [1]:
            is_inferring.set()
            assert is_read.wait(30) and is_written.wait(30)
        return items

    def read(item):
        if item == 2:
            signal_during_inference(is_read)
        return item

    def write(item, _, output):
        if item == 0:
            signal_during_inference(is_written)
        return output

    assert [future.result() for future in run_pipeline(range(4), read, infer, write, 1, 1)] == [0, 1, 2, 3]
