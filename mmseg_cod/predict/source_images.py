"""An input image together with the transparency and color profile that its overlay and cutout keep."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmseg_cod.datasets.readers import read_alpha_and_icc_profile, read_image
from mmseg_cod.io.image_files import open_frames
from mmseg_cod.io.image_frame import Frame


class SourceImage(NamedTuple):
    rgb: np.ndarray  # (H, W, 3) uint8
    alpha: np.ndarray | None = None  # (H, W) uint8
    icc_profile: bytes | None = None


def read_source_image(source: str | Path | Image.Image | Frame) -> SourceImage:
    return SourceImage(read_image(source), *read_alpha_and_icc_profile(source))


def read_source_frames(path: Path) -> Iterator[SourceImage]:
    """Yield each frame of an animation or page of a TIFF."""
    with open_frames(path) as frames:
        for open_frame in frames:
            yield read_source_image(open_frame())
