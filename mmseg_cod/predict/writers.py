"""Rendering and writing the image and video outputs of one job."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from mmseg_cod.io.png import open_image_writer
from mmseg_cod.io.visualization import COLOR_KINDS, keep_transparency, render_output
from mmseg_cod.predict.gallery import draw_preview
from mmseg_cod.predict.jobs import ExistingOutputs, Job
from mmseg_cod.predict.prediction import Prediction
from mmseg_cod.predict.source_images import SourceImage

if TYPE_CHECKING:
    from mmseg_cod.io.videos import Frame, VideoReader

SOURCE_PIXEL_KINDS = COLOR_KINDS | {"crops", "gallery", "coco"}


def render_images(
    kind: str, image: SourceImage | None, prediction: Prediction, threshold: float
) -> Iterator[np.ndarray]:
    """Yield one image, or one per object for ``crops``. Only ``SOURCE_PIXEL_KINDS`` use ``image``."""
    if image is None:
        yield render_output(kind, None, prediction.probability, threshold)
    elif kind == "crops":
        for slices in (item.box.slices for item in prediction.objects):
            yield keep_transparency(image.rgb[slices], None if image.alpha is None else image.alpha[slices])
    elif kind == "gallery":
        yield draw_preview(image.rgb, image.alpha, prediction.objects)
    elif kind == "coco":
        yield keep_transparency(image.rgb, image.alpha)
    else:
        yield render_output(kind, image.rgb, prediction.probability, threshold, image.alpha)


class JobWriter:
    """Stages the outputs of ``job``. They replace its earlier outputs when ``stack`` closes without an exception."""

    def __init__(
        self,
        job: Job,
        kinds: Sequence[str],
        existing_outputs: ExistingOutputs,
        stack: ExitStack,
        video: "VideoReader | None" = None,
    ) -> None:
        self._job, self._output_directory = job, existing_outputs.output_directory
        self._image_writers = {}
        for kind in kinds:
            if not job.is_video_output(kind):
                path = job.get_output_path(self._output_directory, kind)
                directory = path if job.has_frames else path.parent
                previous_paths = existing_outputs.list_paths(job, kind)
                self._image_writers[kind] = stack.enter_context(open_image_writer(path, directory, previous_paths))
        if video and "overlay" in kinds:  # entered last, so that a failure to finish the MP4 also discards the frames
            from mmseg_cod.io.videos import open_video_writer

            path = job.get_output_path(self._output_directory, "overlay")
            self._append_video_frame = stack.enter_context(open_video_writer(path, video))

    def write_image(
        self,
        kind: str,
        pixels: np.ndarray,
        icc_profile: bytes | None,
        frame_index: int | None,
        object_index: int,
        video_frame: "Frame | None",
    ) -> None:
        if video_frame and self._job.is_video_output(kind):
            self._append_video_frame(video_frame._replace(pixels=pixels))
        else:
            name = self._job.get_image_path(self._output_directory, kind, frame_index, object_index).name
            self._image_writers[kind](name, pixels, icc_profile)
