"""Small video files with known frames and timestamps."""

from fractions import Fraction

import av
import numpy as np

TIME_BASE = Fraction(1, 1000)
CODECS = {
    **dict.fromkeys([".mp4", ".mov", ".mkv", ".MTS", ".m2ts", ".3gp"], "libx264"),
    **{".avi": "mpeg4", ".webm": "libvpx-vp9", ".wmv": "wmv2", ".flv": "flv", ".mpg": "mpeg2video"},
}


def create_frame(index, size=(48, 64)):
    """Gray noise with a red top-left corner. The bottom half has the value 40 + 10 * index."""
    pixels = np.random.default_rng(index).integers(0, 256, (*size, 1), np.uint8).repeat(3, axis=2)
    pixels[size[0] // 2 :] = 40 + 10 * index
    pixels[:16, :16] = (220, 30, 30)
    return pixels


def write_video(path, timestamps=range(0, 480, 40), size=(48, 64), codec=None, audio_seconds=0, rotation=None, **muxer):
    """Write one frame per timestamp (in ms). ``muxer`` holds FFmpeg's muxer options."""
    path.parent.mkdir(parents=True, exist_ok=True)
    container_format = "mpegts" if path.suffix == ".MTS" else None
    with av.open(str(path), "w", container_format, container_options=muxer) as container:
        stream = container.add_stream(codec or CODECS[path.suffix], 25, {"g": "4"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt, context.bit_rate = *size, "yuv420p", 2_000_000
        if path.suffix not in (".avi", ".mpg"):
            context.time_base = TIME_BASE
        if rotation:
            stream.set_display_rotation(*rotation)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for index, timestamp in enumerate(timestamps):
            frame = av.VideoFrame.from_ndarray(create_frame(index, size), "rgb24")
            frame.pts, frame.time_base = timestamp, TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode(None)])
    return path


def decode_video(path):
    """Return the RGB frames, and their timestamps in ms."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        return [frame.to_ndarray(format="rgb24") for frame in frames], [round(frame.time * 1000) for frame in frames]
