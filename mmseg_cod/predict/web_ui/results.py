"""The results of the uploads. Each is a function of an upload and the settings, so none can be stale."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import IO, NamedTuple

import numpy as np

from mmseg_cod.io.errors import CODError, is_out_of_memory
from mmseg_cod.io.image_files import VIDEO_SUFFIXES
from mmseg_cod.io.png import write_png_output
from mmseg_cod.io.visualization import COLOR_KINDS, render_output
from mmseg_cod.predict.objects import Box
from mmseg_cod.predict.prediction import Prediction
from mmseg_cod.predict.predictor import Predictor
from mmseg_cod.predict.records import FrameRecord, build_frame_record
from mmseg_cod.predict.source_images import SourceImage, read_source_image
from mmseg_cod.predict.web_ui.previews import EncodedImage, encode_preview, reduce_to_preview, render_close_up
from mmseg_cod.predict.web_ui.storage import UploadStorage


class Settings(NamedTuple):
    model: str
    min_object_size: int | None
    threshold: float


@contextmanager
def _translate_image_errors(path: Path, file_name: str = "The image") -> Iterator[None]:
    """Replace the storage path in an error message by ``file_name``, and report an allocation failure."""
    try:
        yield
    except CODError as error:
        raise CODError(str(error).replace(str(path), file_name)) from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise CODError(f"{file_name} needs more memory than is available. Scale it down.") from None


class ResultService:
    """Computes results on demand, and caches the probability maps in ``storage``.

    To bound memory, one lock serializes the model and another serializes all other work on full-size arrays.
    Previews take neither, so the threshold responds while the model runs on other uploads.
    ``raise_if_cancelled`` is called before each engine call, so that an abandoned search releases the model.
    """

    def __init__(
        self, storage: UploadStorage, load_predictor: Callable[[str], Predictor], raise_if_cancelled: Callable[[], None]
    ) -> None:
        self._storage, self._load_predictor, self._raise_if_cancelled = storage, load_predictor, raise_if_cancelled
        self._model_lock, self._full_size_lock = Lock(), Lock()

    def add_upload(self, file_name: str, stream: IO[bytes]) -> str:
        """Store and decode an image, and return its id. An invalid file is deleted and raises ``CODError``."""
        if Path(file_name).suffix.lower() in VIDEO_SUFFIXES:
            raise CODError(f"{file_name} is a video. Use `mmseg-cod predict` for videos.")
        upload_id = self._storage.add_upload(stream)
        try:
            if not self._storage.get_source_path(upload_id).stat().st_size:
                raise CODError(f"{file_name} is empty (0 bytes). Copy or download it again.")
            self._read_preview_image(upload_id, file_name)
        except Exception:
            self._storage.remove_upload(upload_id)
            raise
        return upload_id

    def build_record(self, upload_id: str, settings: Settings) -> FrameRecord:
        """Return the image's size and objects, as ``predict --save csv`` lists them."""
        with self._open_full_size(upload_id, settings) as (_, probability):
            return build_frame_record(Prediction(probability, probability > settings.threshold))

    def get_size_note(self, upload_id: str, settings: Settings) -> str:
        """Return the sentence that states which objects are too small to detect, or an empty string."""
        return str(self._read_model_output(upload_id, settings, "size_note"))

    def encode_output(self, upload_id: str, settings: Settings, kind: str) -> bytes:
        """Return the PNG file that ``predict --save KIND`` writes."""
        with (
            self._open_full_size(upload_id, settings) as (source_path, probability),
            TemporaryDirectory(dir=self._storage.directory) as directory,
        ):
            rgb, alpha, icc_profile = read_source_image(source_path) if kind in COLOR_KINDS else (None,) * 3
            path = Path(directory, "output.png")
            write_png_output(path, render_output(kind, rgb, probability, settings.threshold, alpha), icc_profile)
            return path.read_bytes()

    def encode_source_preview(self, upload_id: str) -> EncodedImage:
        rgb, alpha, icc_profile = self._read_preview_image(upload_id)
        return encode_preview(rgb if alpha is None else np.dstack([rgb, alpha]), icc_profile)

    def encode_output_preview(self, upload_id: str, settings: Settings, kind: str) -> EncodedImage:
        probability = self._read_model_output(upload_id, settings, "preview")
        rgb, alpha, icc_profile = self._read_preview_image(upload_id) if kind in COLOR_KINDS else (None,) * 3
        return encode_preview(render_output(kind, rgb, probability, settings.threshold, alpha), icc_profile)

    def encode_close_up(self, upload_id: str, settings: Settings, box: Box) -> EncodedImage:
        with self._open_full_size(upload_id, settings) as (source_path, probability):
            rgb, _, icc_profile = read_source_image(source_path)
            return encode_preview(render_close_up(rgb, probability, settings.threshold, box), icc_profile)

    @contextmanager
    def _open_full_size(self, upload_id: str, settings: Settings) -> Iterator[tuple[Path, np.ndarray]]:
        """Yield the upload's path and its (H, W) probability map, with ``_full_size_lock`` held."""
        self.get_size_note(upload_id, settings)  # runs the model before the lock is taken
        path = self._storage.get_source_path(upload_id)
        with self._full_size_lock, _translate_image_errors(path):
            yield path, self._read_model_output(upload_id, settings, "full_size")

    def _read_preview_image(self, upload_id: str, file_name: str = "The image") -> SourceImage:
        arrays = self._storage.read_arrays(upload_id, "preview", list(SourceImage._fields))
        if arrays is None:
            path = self._storage.get_source_path(upload_id)
            with self._full_size_lock, _translate_image_errors(path, file_name):
                rgb, alpha, icc_profile = read_source_image(path)
                arrays = {"rgb": reduce_to_preview(rgb), "icc_profile": np.frombuffer(icc_profile or b"", np.uint8)}
                if alpha is not None:
                    arrays["alpha"] = reduce_to_preview(alpha)
            self._storage.write_arrays(upload_id, "preview", arrays)
        return SourceImage(arrays["rgb"], arrays.get("alpha"), arrays["icc_profile"].tobytes() or None)

    def _read_model_output(self, upload_id: str, settings: Settings, key: str) -> np.ndarray:
        """Return one of `_run_model`'s arrays. The model runs only if they are not cached."""
        name = hashlib.sha256(repr((settings.model, settings.min_object_size)).encode()).hexdigest()
        arrays = self._storage.read_arrays(upload_id, name, [key])
        if arrays is None:
            predictor = self._load_predictor(settings.model).with_min_object_size(settings.min_object_size)
            with self._model_lock:
                arrays = self._storage.read_arrays(upload_id, name, [key])  # a concurrent request may have written it
                if arrays is None:
                    arrays = self._run_model(predictor, self._storage.get_source_path(upload_id))
                    self._storage.write_arrays(upload_id, name, arrays)
        return arrays[key]

    def _run_model(self, predictor: Predictor, path: Path) -> dict[str, np.ndarray]:
        """Return the ``full_size`` and the ``preview`` probability maps, and the ``size_note`` as a 0-D string."""
        engine = predictor.engine

        def run_engine_unless_cancelled(images: np.ndarray) -> np.ndarray:
            self._raise_if_cancelled()
            return engine(images)

        size_notes: list[str] = []
        # with_min_object_size returned a copy, so these apply only to this request.
        predictor.engine, predictor.report_size_note = run_engine_unless_cancelled, size_notes.append
        with _translate_image_errors(path):
            probability = predictor(path).probability
        size_note = np.array("".join(size_notes))
        return {"full_size": probability, "preview": reduce_to_preview(probability), "size_note": size_note}
