"""From an image to a probability map and a mask."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmseg_cod.datasets.readers import format_size
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.predict.engines import load_engine
from mmseg_cod.predict.inputs import ImageInput, StatelessInput, convert_to_stateless, decode_input
from mmseg_cod.predict.patches import Patch, blend_patches
from mmseg_cod.predict.pipeline import run_pipeline
from mmseg_cod.predict.prediction import Prediction
from mmseg_cod.predict.search import ImageSearch
from mmseg_cod.predict.views import FLIP_AXES, compute_probability, compute_view_logits
from mmseg_cod.predict.windows import Rectangle, WindowLayout, check_min_object_size

_GPU_BATCH_SIZE = 8


class ModelInput(NamedTuple):
    pixels: np.ndarray  # (h, w, 3) RGB in 0 to 255, resized and padded
    unpadded_size: Size
    image_size: Size
    flip_direction: str | None
    source: StatelessInput  # decoded again, at full size, if the image needs extra views


class ModelOutput(NamedTuple):
    view_logits: np.ndarray  # (V, h, w), of the whole image
    patches: list[Patch]  # from the extra views


def _log_size_note(note: str) -> None:
    logging.getLogger(__name__).warning("%s Set min_object_size to search for smaller ones.", note)


class Predictor:
    """Segments camouflaged objects: ``probability, mask = Predictor()("image.jpg")``.

    ``__call__`` and ``predict_batch`` run these steps::

        preprocess():      decode -> resize -> pad
        compute_logits():  flip, sliding windows -> engine -> merge the windows -> extra views
        postprocess():     calibrate -> resize -> sigmoid -> average the flips -> blend the extra views -> threshold

    Threads may share an instance. A lock serializes the engine's calls, and the other steps run concurrently.

    Args:
        model: The name of a bundled model, or the path of a checkpoint or of an exported ``.onnx`` file.
        threshold: The mask is ``probability > threshold``. The default is the model's, usually 0.5.
        device: Such as ``cpu`` or ``cuda:1``. The default is a GPU if the engine can use one.
        precision: ``float32``, ``bfloat16`` or ``auto``: the model's ``test_cfg.precision``, which by default is
            bfloat16 on hardware that supports it.
        encoder: The frozen encoder's file, for a machine that cannot download it.
        engine: ``auto``, ``openvino`` (bundled models and ONNX files, on the CPU) or ``torch``.
        batch_size: Images per engine call in ``predict_batch``. The default is 1 on the CPU and 8 on a GPU.
        min_object_size: Search the whole image, in windows, for objects down to this length in pixels.
        extra_views: Predict an elongated image in parts, and each small or uncertain candidate again in a close-up.
            The default is the model's ``test_cfg.extra_views``. ``min_object_size`` implies it.
    """

    def __init__(
        self,
        model: str | Path = "default",
        threshold: float | None = None,
        device: str | None = None,
        precision: str = "auto",
        encoder: str | Path | None = None,
        engine: str = "auto",
        batch_size: int | None = None,
        min_object_size: float | None = None,
        extra_views: bool | None = None,
    ) -> None:
        check_min_object_size(min_object_size)
        if threshold is not None and not 0 <= threshold <= 1:
            raise CODError(f"threshold must be a probability from 0 to 1, not {threshold}.")
        if batch_size is not None and batch_size < 1:
            raise CODError(f"batch_size must be at least 1, not {batch_size}.")
        self._model = load_engine(model, engine, device, precision, encoder)
        self._arguments = (model, threshold, device, precision, encoder, engine, batch_size)
        self._lock = Lock()
        self.engine, self.settings, self.device = self._model.engine, self._model.settings, self._model.device
        self.threshold = self.settings.threshold if threshold is None else threshold
        self.batch_size = batch_size or (1 if self.device == "cpu" else _GPU_BATCH_SIZE)
        self.min_object_size = min_object_size
        self.extra_views = self.settings.views.extra_views if extra_views is None else extra_views
        self.report_size_note: Callable[[str], None] = _log_size_note
        self._size_note_lock = Lock()  # acquired by the first note and never released

    def __reduce__(self) -> tuple[type, tuple, dict[str, Any]]:
        """Pickle the arguments, so that another process loads the model itself. Engines are not picklable."""
        state = {name: getattr(self, name) for name in ("threshold", "min_object_size", "extra_views")}
        return type(self), self._arguments, state

    def with_min_object_size(self, min_object_size: float | None) -> "Predictor":
        """Return a predictor with another ``min_object_size`` that shares this one's loaded model and lock."""
        check_min_object_size(min_object_size)
        predictor = object.__new__(type(self))  # copy.copy would call __reduce__, which loads the model again
        vars(predictor).update(vars(self), min_object_size=min_object_size, _size_note_lock=Lock())
        return predictor

    def __call__(self, image: ImageInput) -> Prediction:
        """Predict for a path, an encoded image as bytes or a file object, a PIL image, or a uint8 RGB array."""
        model_input = self.preprocess(convert_to_stateless(image))
        return self.postprocess(model_input, self.compute_logits([model_input])[0])

    def predict_batch(self, images: Iterable[ImageInput]) -> list[Prediction]:
        """Predict for each of ``images``, in order. Other threads decode and resize while the engine runs."""
        is_single_image = isinstance(images, str | bytes | bytearray | memoryview | Path | Image.Image)
        if is_single_image or hasattr(images, "read") or (isinstance(images, np.ndarray) and images.ndim < 4):
            raise CODError(f"images must be an iterable of images, not one {type(images).__name__}. Pass [image].")
        futures = run_pipeline(
            map(convert_to_stateless, images),
            self.preprocess,
            self.compute_logits,
            lambda _, model_input, model_output: self.postprocess(model_input, model_output),
            self.batch_size,
            self.batch_size,
        )
        predictions = []
        with closing(futures):
            for index, future in enumerate(futures):
                try:
                    predictions.append(future.result())
                except CODError as error:
                    raise CODError(f"images[{index}]: {error}") from None
        return predictions

    def preprocess(self, image: StatelessInput) -> ModelInput:
        resizing, padding, flip_direction = self.settings.resizing, self.settings.padding, None
        pixels, image_size = decode_input(image, resizing.decode_size if resizing else self._model.decode_size)
        if resizing:
            pixels = resizing(pixels)
        elif self._model.custom_pipeline:
            pixels, flip_direction = self._model.custom_pipeline(pixels)
        padded_pixels = padding(pixels) if padding else pixels
        model_input = ModelInput(padded_pixels, pixels.shape[:2], image_size, flip_direction, image)
        layout = self._get_layout(model_input)
        if self._model.fixed_size not in (None, layout.input_size):
            raise CODError(
                f"{image if isinstance(image, Path) else 'The image'} is {format_size(pixels.shape)} after resizing, "
                f"smaller than the exported graph's {format_size(self._model.fixed_size or ())} window. "
                "Use the checkpoint for this image."
            )
        note = layout.describe_size_limit(model_input.unpadded_size, self.extra_views)
        if note and self.min_object_size is None and self._size_note_lock.acquire(blocking=False):
            self.report_size_note(note)
        return model_input

    def compute_logits(self, model_inputs: Sequence[ModelInput]) -> list[ModelOutput]:
        """Run the engine on all views of each input. The whole views of inputs of equal size form one batch."""
        indices_by_shape = defaultdict(list)
        for index, model_input in enumerate(model_inputs):
            indices_by_shape[model_input.pixels.shape].append(index)
        logits: dict[int, np.ndarray] = {}
        for indices in indices_by_shape.values():
            images = np.stack([model_inputs[index].pixels for index in indices]).transpose(0, 3, 1, 2)
            logits.update(zip(indices, compute_view_logits(self._run_engine, images, self.settings.views), strict=True))
        return [
            ModelOutput(logits[index], self._search_image(model_input, logits[index]))
            for index, model_input in enumerate(model_inputs)
        ]

    def postprocess(self, model_input: ModelInput, model_output: ModelOutput) -> Prediction:
        probability = self._compute_probability(model_input, model_output.view_logits, model_input.image_size)
        blend_patches(probability, Rectangle(0, 0, *model_input.image_size), model_output.patches)
        return Prediction(probability, probability > self.threshold)

    def _run_engine(self, images: np.ndarray) -> np.ndarray:
        with self._lock:
            return self.engine(images)

    def _get_layout(self, model_input: ModelInput) -> WindowLayout:
        input_size = self.settings.views.compute_window_size(model_input.pixels.shape[:2])
        return WindowLayout(model_input.image_size, input_size)

    def _compute_probability(self, model_input: ModelInput, view_logits: np.ndarray, size: Size) -> np.ndarray:
        views = self.settings.views
        return compute_probability(view_logits, views, model_input.unpadded_size, size, model_input.flip_direction)

    def _apply_custom_pipeline(self, pixels: np.ndarray) -> np.ndarray:
        """Run the model's custom transforms, if it has any, and undo their flip."""
        if not self._model.custom_pipeline:
            return pixels
        pixels, flip_direction = self._model.custom_pipeline(pixels)
        return np.flip(pixels, FLIP_AXES[flip_direction])

    def _search_image(self, model_input: ModelInput, view_logits: np.ndarray) -> list[Patch]:
        if not self.extra_views and self.min_object_size is None:
            return []
        search = ImageSearch(
            self._run_engine,
            self.settings.views,
            self._get_layout(model_input),
            lambda: decode_input(model_input.source, None)[0],
            self.batch_size,
            self._apply_custom_pipeline,
        )
        whole_probability = self._compute_probability(model_input, view_logits, model_input.unpadded_size)
        return search.compute_patches(whole_probability, self.min_object_size)
