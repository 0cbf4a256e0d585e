"""The pages of a TIFF file, decoded by Pillow or, where it lacks the sample format, by tifffile."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from mmseg_cod.io.image_frame import (
    Frame,
    UnsupportedImageError,
    check_size,
    import_decoder,
    parse_nodata,
    parse_orientation,
    wrap_pillow_image,
)

_TIFF_REDUCED_OR_MASK_BITS = 0b101


def list_tiff_frames(file: BinaryIO) -> list[Callable[[], Frame]]:
    """List the pages, without thumbnails, pyramid levels and transparency masks."""
    directories = _read_tiff_directories(file)
    indices = [
        index
        for index, tags in enumerate(directories)
        if not tags.get(Tag.NewSubfileType, 0) & _TIFF_REDUCED_OR_MASK_BITS and tags.get(Tag.SubfileType) != 2
    ] or [0]
    # Each decoder opens the file once, because finding a page takes linear time.
    open_pillow_image = cache(lambda: Image.open(file))

    @cache
    def open_tifffile() -> Any:
        description = "a TIFF with high-precision or multi-band samples"
        import_decoder("imagecodecs", description)
        return import_decoder("tifffile", description).TiffFile(file, offset=0)

    def open_page(index: int) -> Frame:
        tags = directories[index]
        if _is_supported_by_pillow(tags) and _is_supported_by_pillow(directories[0]):
            open_pillow_image().seek(index)
            return wrap_pillow_image(open_pillow_image())
        return Frame(
            "TIFF",
            check_size(tags[Tag.ImageLength], tags[Tag.ImageWidth]),
            parse_orientation(tags.get(Tag.Orientation)),
            lambda _minimum_size: _decode_tiff_page(open_tifffile().pages[index]),
            tags.get(Tag.InterColorProfile),
            parse_nodata(tags),
        )

    return [partial(open_page, index) for index in indices]


def _read_tiff_directories(file: BinaryIO) -> list[TiffImagePlugin.ImageFileDirectory_v2]:
    """Read the tags of every page. `Image.open` fails on a page whose sample format Pillow does not support."""
    header = file.read(16)
    header = header if 43 in header[2:4] else header[:8]  # 43 identifies BigTIFF
    directories = {}
    offset = TiffImagePlugin.ImageFileDirectory_v2(header).next
    while offset and offset not in directories:
        tags = directories[offset] = TiffImagePlugin.ImageFileDirectory_v2(header)
        tags.next = 0  # not updated if a tag points outside the file
        file.seek(offset)
        tags.load(file)
        if Tag.ImageWidth not in tags:
            raise ValueError(f"page {len(directories)} has no valid directory")
        offset = tags.next
    if not directories:
        raise ValueError("no pages")
    return list(directories.values())


def _is_supported_by_pillow(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Return whether Pillow decodes the page without losing precision."""
    photometric, sample_count = tags.get(Tag.PhotometricInterpretation, 0), tags.get(Tag.SamplesPerPixel, 1)
    bit_count, sample_format = max(tags.get(Tag.BitsPerSample, (1,))), tags.get(Tag.SampleFormat, (1,))[0]
    if photometric > 2:  # neither gray nor RGB
        return True
    if bit_count <= 8:
        return photometric == 2 or sample_count <= 2
    # Pillow 11 swaps the bytes of compressed big-endian samples twice.
    if sample_count > 1 or (tags.prefix == b"MM" and tags.get(Tag.Compression, 1) != 1):
        return False
    return (sample_format, bit_count) in ((1, 12), (1, 16), (2, 16), (2, 32), (3, 32))  # unsigned, signed, float


def _decode_tiff_page(page: Any) -> np.ndarray:
    channel_count = page.samplesperpixel
    has_alpha = any(page.extrasamples[-1:])
    if page.photometric > 2:
        raise UnsupportedImageError("mixes high-precision pages with palette or CMYK pages. Save each separately.")
    if page.photometric != 2 and channel_count - has_alpha not in (1, 3):
        raise UnsupportedImageError(f"has {channel_count} bands, expected 1 (gray) or 3 (RGB). Export those bands.")
    if channel_count > 16 or page.imagedepth != 1 or page.dtype is None or page.dtype.kind not in "uif":
        raise UnsupportedImageError(f"has {page.dtype} samples of shape {page.shape}. Export it as gray or RGB.")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise ValueError("the pixel data extends past the end of the file")
    # The axes are (separate samples, depth, height, width, contiguous samples).
    samples = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
    samples = np.moveaxis(samples, 0, 2).reshape(page.imagelength, page.imagewidth, channel_count)
    return samples if has_alpha and channel_count <= 4 else samples[..., :3]
