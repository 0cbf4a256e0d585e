"""Running ``predict``'s jobs. Images are decoded and outputs are written while the network runs."""

import errno
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, nullcontext
from fractions import Fraction
from functools import partial
from itertools import groupby
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from mmseg_cod.io.errors import CODError, is_out_of_memory
from mmseg_cod.predict.fingerprints import Fingerprint, read_fingerprint
from mmseg_cod.predict.jobs import ExistingOutputs, Job
from mmseg_cod.predict.json_tables import encode_rle
from mmseg_cod.predict.pipeline import prefetch_items, run_pipeline
from mmseg_cod.predict.predictor import ModelInput, Predictor
from mmseg_cod.predict.records import FileRecord, FrameRecord, build_frame_record
from mmseg_cod.predict.source_images import SourceImage, read_source_frames, read_source_image
from mmseg_cod.predict.writers import SOURCE_PIXEL_KINDS, JobWriter, render_images

if TYPE_CHECKING:
    from mmseg_cod.io.videos import Frame

_MAX_CONCURRENT_PIXELS = 16_000_000  # larger images are rendered one at a time


class JobResult(NamedTuple):
    record: FileRecord
    fingerprint: Fingerprint | None = None  # read before the input was decoded; None if the job failed


class _Frame(NamedTuple):
    image: SourceImage
    frame_index: int
    timestamp: float | None = None
    video_frame: "Frame | None" = None


class _BatchRunner:
    def __init__(
        self,
        predictor: Predictor,
        existing_outputs: ExistingOutputs,
        kinds: Sequence[str],
        frame_interval: Fraction | None,
    ) -> None:
        self._predictor, self._existing_outputs = predictor, existing_outputs
        self._kinds, self._frame_interval = kinds, frame_interval
        self._large_image_lock = Lock()

    def schedule_jobs(self, jobs: Iterable[Job]) -> Generator[Callable[[], JobResult], None, None]:
        """Yield one function per job, which completes it or raises its error. Consecutive images share a pipeline."""
        for has_frames, group in groupby(jobs, lambda job: job.has_frames):
            if has_frames:
                yield from (partial(self._run_frames, job) for job in group)
            else:
                with closing(self._run_images(group)) as futures:
                    yield from (future.result for future in futures)

    def _run_images(self, jobs: Iterable[Job]) -> Generator[Future[JobResult], None, None]:
        def read_input(job: Job) -> tuple[Fingerprint | None, ModelInput]:
            return read_fingerprint(job.source), self._predictor.preprocess(job.source)

        def run_network(inputs: list[tuple[Fingerprint | None, ModelInput]]) -> list[tuple[Any, Any]]:
            return self._run_network([model_input for _, model_input in inputs])

        def write_outputs(job: Job, inputs: tuple[Fingerprint | None, ModelInput], output: Any) -> JobResult:
            fingerprint, model_input = inputs
            with ExitStack() as stack:
                writer = JobWriter(job, job.select_image_kinds(self._kinds), self._existing_outputs, stack)
                frame_record = self._write_outputs(job, writer, None, model_input, output)
            return JobResult(FileRecord(job.file, [frame_record]), fingerprint)

        batch_size = self._predictor.batch_size
        return run_pipeline(jobs, read_input, run_network, write_outputs, batch_size, batch_size)

    def _run_frames(self, job: Job) -> JobResult:
        fingerprint, video = read_fingerprint(job.source), None
        frame_count: int | None = job.frame_count
        if job.is_video:
            from mmseg_cod.io.videos import VideoReader  # PyAV is slow to import

            video = VideoReader(job.source, self._frame_interval)
            frame_count, time_base = video.estimated_frame_count, video.time_base
            frames = (
                _Frame(SourceImage(item.pixels), item.frame_index, float(round(item.timestamp * time_base, 3)), item)
                for item in video
            )
        else:
            frames = (_Frame(image, index) for index, image in enumerate(read_source_frames(job.source)))
        with ExitStack() as stack:
            writer = JobWriter(job, job.select_image_kinds(self._kinds), self._existing_outputs, stack, video)
            futures = run_pipeline(
                stack.enter_context(closing(prefetch_items(frames))),
                lambda frame: self._predictor.preprocess(frame.image.rgb),
                self._run_network,
                partial(self._write_outputs, job, writer),
                self._predictor.batch_size,
                writer_count=1,
            )
            stack.enter_context(closing(futures))
            progress = tqdm(futures, job.source.name, frame_count, leave=False, unit="frame")
            frame_records = [future.result() for future in progress]
        frame_rate = float(video.frame_rate) if video else None
        return JobResult(FileRecord(job.file, frame_records, frame_rate=frame_rate), fingerprint)

    def _run_network(self, model_inputs: list[ModelInput]) -> list[tuple[Any, Any]]:
        """Return the model's output and the attention figure, or None, for each input."""
        if "attention" not in self._kinds:
            return [(model_output, None) for model_output in self._predictor.compute_logits(model_inputs)]
        from mmseg_cod.predict.attention_figure import draw_attention_figure  # imports torch and Matplotlib

        return [draw_attention_figure(self._predictor, model_input) for model_input in model_inputs]

    def _write_outputs(
        self, job: Job, writer: JobWriter, frame: _Frame | None, model_input: ModelInput, output: tuple[Any, Any]
    ) -> FrameRecord:
        image, frame_index, timestamp, video_frame = frame or (None, None, None, None)
        (model_output, figure), threshold = output, self._predictor.threshold
        with self._large_image_lock if math.prod(model_input.image_size) > _MAX_CONCURRENT_PIXELS else nullcontext():
            prediction = self._predictor.postprocess(model_input, model_output)
            for kind in job.select_image_kinds(self._kinds):
                if kind == "crops" and not prediction.objects:
                    continue
                source = None
                if kind in SOURCE_PIXEL_KINDS:
                    source = image = image or read_source_image(job.source)  # the model used a reduced decode
                outputs = [figure] if kind == "attention" else render_images(kind, source, prediction, threshold)
                icc_profile = source.icc_profile if source else None
                for object_index, pixels in enumerate(outputs):
                    writer.write_image(kind, pixels, icc_profile, frame_index, object_index, video_frame)
            record = build_frame_record(prediction, frame_index, timestamp)
            if "coco" not in self._kinds:
                return record
            counts = (encode_rle(item, record.height, record.width) for item in prediction.objects)
            objects = [item._replace(rle=rle) for item, rle in zip(record.objects, counts, strict=True)]
            return record._replace(objects=objects)


def _describe_failure(job: Job, error: Exception) -> str:
    if is_out_of_memory(error):
        return f"{job.source} needs more memory than is available. Scale it down, or free some memory."
    if isinstance(error, CODError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or job.source}: {error.strerror}."
    return f"{job.source} failed with {type(error).__name__}: {error}"


def run_jobs(
    predictor: Predictor,
    jobs: Sequence[Job],
    existing_outputs: ExistingOutputs,
    kinds: Sequence[str],
    frame_interval: Fraction | None = None,
) -> Generator[JobResult, None, None]:
    """Save the images and videos of ``kinds``, and yield each job's result. A full disk raises ``OSError``."""
    if "attention" in kinds:
        from mmseg_cod.predict.attention_figure import find_attention_layers

        find_attention_layers(predictor)  # rejects a model without FGSAttn
    runner = _BatchRunner(predictor, existing_outputs, kinds, frame_interval)
    with closing(runner.schedule_jobs(jobs)) as completions:
        for job, complete_job in zip(tqdm(jobs, "Predicting", unit="file"), completions, strict=True):
            try:
                result = complete_job()
            except Exception as error:  # decoders raise arbitrary types on malformed input
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                result = JobResult(FileRecord(job.file, error=_describe_failure(job, error)))
            yield result
