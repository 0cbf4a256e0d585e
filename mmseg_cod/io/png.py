"""Writing results as PNG files, and previews as JPEG files, singly or as a group that is replaced together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mmseg_cod.io.atomic_writes import name_os_errors
from mmseg_cod.io.outputs import commit_staged_files, create_staging_directory, remove_output, stage_output
from mmseg_cod.io.provenance import append_signature

ImageWriter = Callable[[str, np.ndarray, bytes | None], None]  # takes the file name, the pixels and the ICC profile


def _save_image(path: Path, pixels: np.ndarray, icc_profile: bytes | None) -> None:
    if path.suffix == ".jpg":
        Image.fromarray(pixels).save(path, "JPEG", quality=85, icc_profile=icc_profile)
        return
    metadata = PngInfo()
    metadata.add_text("Software", "mmseg_cod")  # `score` reads tagged files as 0-255
    Image.fromarray(pixels).save(path, "PNG", compress_level=1, pnginfo=metadata, icc_profile=icc_profile)


def write_png_output(path: Path, pixels: np.ndarray, icc_profile: bytes | None = None) -> None:
    """Write (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGBA uint8 ``pixels``."""
    with stage_output(path) as staged_path:
        _save_image(staged_path, pixels, icc_profile)


@contextmanager
def open_image_writer(output_path: Path, directory: Path, previous_paths: Iterable[Path]) -> Iterator[ImageWriter]:
    """Yield a function that stages an image for ``directory``. An ``OSError`` names ``output_path``.

    If the block succeeds, the staged images replace all ``previous_paths``. Otherwise ``directory`` is unchanged.
    """
    names = set()
    with create_staging_directory(output_path) as staging_directory:

        def write_image(name: str, pixels: np.ndarray, icc_profile: bytes | None) -> None:
            with name_os_errors(output_path):
                _save_image(staging_directory / name, pixels, icc_profile)
                append_signature(staging_directory / name)
            names.add(name)

        yield write_image
        commit_staged_files(staging_directory, directory)
    for path in previous_paths:
        if path.name not in names:
            remove_output(path)
