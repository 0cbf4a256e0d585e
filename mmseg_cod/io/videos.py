"""Reading and writing videos frame by frame, with PyAV."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from mmseg_cod.io.containers import count_missing_bytes
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import MAX_PIXELS
from mmseg_cod.io.outputs import stage_output

_BT709, _LIMITED_RANGE = 1, 1  # AVCOL_SPC_BT709, AVCOL_RANGE_MPEG
_H264 = "libx264", {"crf": "18", "preset": "veryfast", "bf": "0"}
_VP9 = "libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"}
# Python 3.10 gets a PyAV before 19, which by default rejects metadata that is not UTF-8. Cameras write such metadata.
_OPEN_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


class Frame(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8 RGB, in display orientation, with square pixels
    timestamp: int  # in units of VideoReader.time_base, like duration
    duration: int
    frame_index: int  # among all frames of the video


class VideoReader:
    """The frames of a video file. The constructor rejects a truncated file without decoding it.

    With ``interval``, only the first frame in each period of that many seconds is yielded.
    """

    def __init__(self, path: Path, interval: Fraction | None = None) -> None:
        self.path, self.interval = path, interval
        with self._open_stream() as (container, stream):
            if missing_count := count_missing_bytes(path, container.format.name):
                raise CODError(f"{path} is truncated: {missing_count:,} bytes are missing. Copy it again.")
            self.time_base = _convert_to_fraction(stream.time_base)
            self.frame_rate = _convert_to_fraction(stream.guessed_rate or Fraction(25))
            self.estimated_frame_count: int | None = stream.frames or None
            if interval and stream.frames:
                self.estimated_frame_count = math.ceil(stream.frames / max(self.frame_rate * interval, 1))
            self.color_primaries = stream.codec_context.color_primaries
            self.color_trc = stream.codec_context.color_trc

    def __iter__(self) -> Iterator[Frame]:
        with self._open_stream() as (container, stream):
            # The clock of an MPEG stream starts at an arbitrary value, which players subtract.
            start_time = container.start_time if container.format.name in ("mpeg", "mpegts") else 0
            origin = round(Fraction(start_time or 0, av.time_base) / self.time_base)
            nominal_duration = max(round(1 / (self.frame_rate * self.time_base)), 1)
            aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio or Fraction(1))
            previous_timestamp, expected_timestamp, previous_period = -1, 0, None
            for index, frame in enumerate(self._decode_frames(container, stream)):
                timestamp = frame.pts
                if container.format.name == "avi":  # it stores only decoding timestamps, which B-frames delay
                    timestamp = frame.dts
                    if previous_timestamp < 0:
                        origin = timestamp or 0
                # Raw streams have no timestamps, and concatenated streams restart theirs.
                is_valid = timestamp is not None and timestamp - origin > previous_timestamp
                timestamp = timestamp - origin if is_valid else expected_timestamp
                duration = frame.duration or nominal_duration
                period = timestamp * self.time_base // self.interval if self.interval else index
                if period != previous_period:
                    yield Frame(_convert_to_display(frame, aspect_ratio), timestamp, duration, index)
                previous_timestamp, expected_timestamp, previous_period = timestamp, timestamp + duration, period

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[Any, Any]]:
        try:
            with av.open(str(self.path.absolute()), **_OPEN_OPTIONS) as container:  # absolute, so never parsed as a URL
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise CODError(f"{self.path} has no decodable video stream. Convert it to MP4.")
                yield container, stream
        except MemoryError:  # PyAV's subclass is also an FFmpegError
            raise
        except av.FFmpegError as error:
            raise CODError(f"{self.path} is not a readable video: {error.strerror}. Check or copy it again.") from None

    def _decode_frames(self, container: Any, stream: Any) -> Iterator[Any]:
        frame_count, is_incomplete = 0, False
        if container.format.name in ("mpegts", "hevc", "mjpeg"):  # no declared length, and partial frames are concealed
            stream.codec_context.options = {"err_detect": "explode"}
        for packet in container.demux(stream):
            if packet.size:
                is_incomplete = packet.is_corrupt
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if frame_count:
                    raise self._create_damage_error(frame_count) from None
                continue  # a trimmed stream can start before its first keyframe
            for frame in frames:
                if frame.is_corrupt:
                    raise self._create_damage_error(frame_count)
                frame_count += 1
                yield frame
        if is_incomplete or not frame_count:
            raise self._create_damage_error(frame_count)

    def _create_damage_error(self, frame_count: int) -> CODError:
        return CODError(
            f"{self.path} is truncated or damaged after {frame_count} frames. Copy it again, or re-encode it."
        )


def _convert_to_fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


def _convert_to_display(frame: Any, pixel_aspect_ratio: Fraction) -> np.ndarray:
    """Return the frame's RGB pixels, stretched, rotated and mirrored as a player shows them."""
    width, height = frame.width, frame.height
    if pixel_aspect_ratio > 1:
        width = round(width * pixel_aspect_ratio)
    else:
        height = round(height / pixel_aspect_ratio)
    if width * height > MAX_PIXELS:
        raise ValueError(f"its frames are displayed at {width}x{height}, above the limit of {MAX_PIXELS:,} pixels.")
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.ascontiguousarray(pixels)
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


@contextmanager
def open_video_writer(path: Path, source: VideoReader) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame to an MP4 file, which replaces ``path`` if the block succeeds."""
    with stage_output(path) as staged_path:
        container = av.open(str(staged_path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})
        try:
            encoder = _Encoder(container, source)
            yield encoder.append_frame
            encoder.encode_frame(None)
        except BaseException:
            with suppress(av.FFmpegError):  # keep the first error
                container.close()
            raise
        container.close()


class _Encoder:
    def __init__(self, container: Any, source: VideoReader) -> None:
        self.container, self.source = container, source
        self.stream: Any = None
        self.durations: dict[int, int] = {}  # by timestamp, for the frames that the codec has buffered

    def append_frame(self, frame: Frame) -> None:
        if self.stream is None:
            self._add_stream(frame)
        context = self.stream.codec_context
        converted = av.VideoFrame.from_ndarray(frame.pixels, "rgb24").reformat(
            context.width, context.height, context.pix_fmt, dst_colorspace="ITU709", dst_color_range=_LIMITED_RANGE
        )
        converted.pts, converted.time_base = frame.timestamp, self.source.time_base
        self.durations[frame.timestamp] = frame.duration
        self.encode_frame(converted)

    def encode_frame(self, frame: av.VideoFrame | None) -> None:
        """Encode and mux ``frame``. None flushes the codec."""
        for packet in self.stream.encode(frame):
            packet.duration = self.durations.pop(packet.pts)
            self.container.mux(packet)

    def _add_stream(self, first_frame: Frame) -> None:
        height, width = first_frame.pixels.shape[:2]
        # Browsers need 4:2:0 chroma, with which H.264 cannot store an odd width or height.
        codec_name, options = _VP9 if height % 2 or width % 2 else _H264
        self.stream = self.container.add_stream(codec_name, self.source.frame_rate, options)
        context = self.stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, "yuv420p"
        context.time_base = self.stream.time_base = self.source.time_base
        context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
        context.color_primaries, context.color_trc = self.source.color_primaries, self.source.color_trc
