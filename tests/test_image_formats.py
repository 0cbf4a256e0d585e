"""High-precision samples, HEIC, frames, alpha channels, invalid metadata and corrupt files."""

import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms
from synthetic_data import build_exif, generate_image, generate_mask, save_image

from mmseg_cod.datasets.readers import (
    count_frames,
    read_alpha_and_icc_profile,
    read_image,
    read_image_size,
    read_map,
    read_mask,
)
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import IMAGE_SUFFIXES
from mmseg_cod.io.png import write_png_output
from mmseg_cod.predict.source_images import read_source_frames

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning")

RGB = generate_image()
MASK = generate_mask()
ALPHA = np.where(MASK, 255, 40).astype(np.uint8)
UNIT_GRAY = (RGB[..., 0] - RGB[..., 0].min()) / np.ptp(RGB[..., 0])
FRAMES = [np.full((16, 24, 3), value, np.uint8) for value in (20, 120, 220)]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BROKEN_EXIF = b"Exif\0\0II*\0"


def read_frames(path):
    return (image.rgb for image in read_source_frames(path))


def write_tiff(path, samples, planar=False, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    if samples.ndim == 3:
        options["planarconfig"] = "separate" if planar else "contig"
    tifffile.imwrite(path, np.moveaxis(samples, 2, 0) if planar else samples, **options)
    return path


def write_heic(path, *arrays, **options):
    heif = pillow_heif.HeifFile()
    for array in arrays:
        heif.add_from_pillow(Image.fromarray(array))
    heif.save(path, quality=95, chroma=444, **options)
    return path


def write_frames(path, arrays=FRAMES, **options):
    if path.suffix == ".heic":
        return write_heic(path, *arrays)
    return save_image(path, arrays[0], save_all=True, append_images=[Image.fromarray(a) for a in arrays[1:]], **options)


def insert_png_chunk(path, chunk_type, data, before=b"IDAT", crc_error=0):
    content = path.read_bytes()
    start = content.index(before) - 4
    chunk = struct.pack(">I", len(data)) + chunk_type + data
    path.write_bytes(content[:start] + chunk + struct.pack(">I", zlib.crc32(chunk[4:]) ^ crc_error) + content[start:])


def compute_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high"),
    [
        ("a.tif", "u2", 29000, 29500),
        ("a.png", "u2", 29000, 29500),
        ("a.tif", ">u2", 29000, 29500),
        ("a.tif", "u2", 0, 4095),
        ("a.tif", "i2", -2000, 3100),
        ("a.tif", "u4", 3e9, 3e9 + 500),
        ("a.tif", "f2", 18, 31),
        ("a.tif", "f4", 18, 31),
        ("a.tif", "f4", -25, -3),
        ("a.tif", "f4", 291, 304),
        ("a.tif", "f8", 1e-9, 2e-9),
    ],
)
def test_narrow_range_is_stretched(tmp_path, name, dtype, low, high):
    samples = (low + UNIT_GRAY * (high - low)).astype(dtype)
    path = (write_tiff if name == "a.tif" else save_image)(tmp_path / name, samples)
    assert compute_error(read_image(path), np.dstack([UNIT_GRAY * 255] * 3)) < 1


@pytest.mark.parametrize(
    ("dtype", "low", "high", "fill_value", "is_declared"),
    [
        ("u2", 29000, 29500, 0, False),
        ("u2", 29000, 29500, 65535, False),
        ("f4", 18, 31, np.nan, False),
        ("f4", 18, 31, -np.inf, False),
        ("f4", 18, 31, -9999, False),
        ("f4", 18, 31, float(np.finfo("f4").min), False),
        ("f4", 18, 31, 0, True),
        ("f8", 18, 31, 0, True),
    ],
)
def test_fill_values_and_hot_pixels_do_not_reduce_contrast(tmp_path, dtype, low, high, fill_value, is_declared):
    samples = (low + UNIT_GRAY * (high - low)).astype(dtype)
    is_valid = np.ones(samples.shape, bool)
    samples[:, :30], is_valid[:, :30] = fill_value, False
    samples[7, 40:48], is_valid[7, 40:48] = np.linspace(1.6, 2.2, 8) * high, False
    tags = [(42113, "s", 0, str(fill_value))] if is_declared else []
    gray = read_image(write_tiff(tmp_path / "a.tif", samples, extratags=tags))[..., 0]
    expected = UNIT_GRAY[is_valid] - UNIT_GRAY[is_valid].min()
    assert compute_error(gray[is_valid], expected / expected.max() * 255) < 1
    assert (gray[:, :30] == (255 if fill_value == 65535 else 0)).all()


@pytest.mark.parametrize("noise", [0, 5])
def test_small_warm_object_remains_visible(tmp_path, noise):
    samples = np.random.default_rng(0).normal(29000, noise, (100, 100)).astype(np.uint16)
    samples[50:53, 50:53] = 29400
    gray = read_image(write_tiff(tmp_path / "a.tif", samples))[..., 0]
    assert (gray[50:53, 50:53] == 255).all() and np.median(gray) < 160


@pytest.mark.parametrize(("value", "expected"), [(np.nan, 0), (0, 0), (0.2, 51), (-5, 0), (1e6, 255)])
def test_constant_image_is_not_stretched(tmp_path, value, expected):
    assert (read_image(write_tiff(tmp_path / "a.tif", np.full((4, 5), value, np.float32))) == expected).all()


@pytest.mark.parametrize(("dtype", "scale"), [("u2", 257), ("f4", 1 / 255), ("f4", 1), ("f8", 1 / 255), ("u1", 1)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"planar": True},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "planar": True, "tile": (32, 32), "bigtiff": True},
        {"photometric": "minisblack", "byteorder": ">"},  # GDAL's default for three high-precision bands
    ],
    ids=str,
)
def test_rgb_tiff_is_read_in_each_layout(tmp_path, dtype, scale, options):
    path = write_tiff(tmp_path / "a.tif", (RGB * np.float64(scale)).astype(dtype), **options)
    assert read_image_size(path) == (60, 80)
    np.testing.assert_array_equal(read_image(path), RGB)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_narrow_16_bit_rgb_is_stretched_with_one_range(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), RGB[..., ::-1] + np.uint16(29000))
    assert compute_error(read_image(tmp_path / name), (RGB - RGB.min()) / np.ptp(RGB) * 255) < 0.5


def test_float_rgba_tiff_has_orientation_alpha_and_profile(tmp_path):
    tags = [(274, "H", 1, 6), (34675, 7, len(SRGB_PROFILE), SRGB_PROFILE)]
    samples = np.dstack([RGB, ALPHA]) / np.float32(255)
    path = write_tiff(tmp_path / "a.tif", samples, extrasamples=["unassalpha"], extratags=tags)
    alpha, profile = read_alpha_and_icc_profile(path)
    assert read_image_size(path) == (80, 60) and profile == SRGB_PROFILE
    np.testing.assert_array_equal(np.dstack([read_image(path), alpha]), np.rot90(np.dstack([RGB, ALPHA]), -1))
    assert read_alpha_and_icc_profile(write_tiff(path, samples[..., :3] + 20, extratags=tags)) == (None, None)


def test_multispectral_tiff_is_rejected(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.ones((8, 8, 5), np.uint16), photometric="minisblack")
    with pytest.raises(CODError, match=r"a\.tif has 5 bands"):
        read_image(path)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_masks_and_maps_are_not_stretched(tmp_path, dtype, channel_count):
    samples = np.dstack([MASK] * channel_count).squeeze().astype(dtype)
    np.testing.assert_array_equal(read_mask(write_tiff(tmp_path / "a.tif", samples)), MASK)
    np.testing.assert_array_equal(read_map(write_tiff(tmp_path / "a.tif", samples * 14 / 255)), MASK * 14)


@pytest.mark.parametrize(("orientation", "rotation_count"), [(1, 0), (6, -1), (3, 2)])
def test_heic_has_orientation_alpha_and_profile(tmp_path, orientation, rotation_count):
    options = {"exif": build_exif(orientation).tobytes(), "icc_profile": SRGB_PROFILE, "thumbnails": [32]}
    path = write_heic(tmp_path / "IMG_0001.HEIC", np.dstack([RGB, ALPHA]), **options)
    expected = np.rot90(RGB, rotation_count)
    assert path.suffix.lower() in IMAGE_SUFFIXES and count_frames(path) == 1
    assert read_image_size(path) == expected.shape[:2]
    assert compute_error(read_image(path, minimum_size=(8, 8)), expected) < 2
    alpha, profile = read_alpha_and_icc_profile(path)
    assert compute_error(alpha, np.rot90(ALPHA, rotation_count)) < 2 and profile == SRGB_PROFILE


def test_missing_decoder_names_the_extra(tmp_path, monkeypatch):
    paths = write_heic(tmp_path / "a.heic", RGB), write_tiff(tmp_path / "a.tif", RGB / 255)
    for module, path in zip(("pillow_heif", "tifffile"), paths, strict=True):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(CODError, match=rf"{path.name} .* requires {module}.*\[formats\]"):
            read_image(path)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif", "heic"])
def test_multi_frame_file_is_read_only_as_frames(tmp_path, suffix):
    path = write_frames(tmp_path / f"a.{suffix}")
    assert count_frames(path) == 3
    assert compute_error(np.stack(list(read_frames(path))), np.stack(FRAMES)) < 2
    for read in (read_image, read_mask, read_map):
        with pytest.raises(CODError, match=rf"a\.{suffix} has 3 frames"):
            read(path)


def test_apng_fallback_image_is_not_a_frame(tmp_path):
    path = write_frames(tmp_path / "a.png", default_image=True)
    np.testing.assert_array_equal(list(read_frames(path)), FRAMES[1:])


def test_mpo_is_one_image(tmp_path):
    path = write_frames(tmp_path / "a.jpg", format="MPO")
    assert Image.open(path).n_frames == 3 and count_frames(path) == 1
    assert compute_error(read_image(path), FRAMES[0]) < 2


@pytest.mark.parametrize("samples", [RGB, RGB / np.float32(255)], ids=["uint8", "float32"])
@pytest.mark.parametrize("steps", [(1, 2, 4), (4, 1)], ids=["pyramid", "thumbnail first"])
def test_reduced_resolution_tiff_pages_are_not_frames(tmp_path, samples, steps):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for step in steps:
            writer.write(samples[::step, ::step], photometric="rgb", subfiletype=int(step > 1))
    assert count_frames(tmp_path / "a.tif") == 1 and read_image_size(tmp_path / "a.tif") == (60, 80)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), RGB)


def test_tiff_pages_can_differ_in_type_and_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples in (RGB / 255, RGB[:30], RGB[:40] * np.uint16(257), RGB[:50]):
            writer.write(samples, photometric="rgb")
    for frame, height in zip(read_frames(tmp_path / "a.tif"), (60, 30, 40, 50), strict=True):
        np.testing.assert_array_equal(frame, RGB[:height])


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_alpha_is_oriented_like_the_image(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", np.dstack([RGB, ALPHA]), exif=build_exif(6), icc_profile=SRGB_PROFILE)
    # Pillow 11 misreads a rotated TIFF that it memory-maps, which it does only when it is given a path.
    for source in (path, Image.open(io.BytesIO(path.read_bytes()))):
        alpha, profile = read_alpha_and_icc_profile(source)
        np.testing.assert_array_equal(alpha, np.rot90(ALPHA, -1))
        assert profile == SRGB_PROFILE


@pytest.mark.parametrize(("name", "dtype"), [("a.gif", "u1"), ("a.png", "u1"), ("a.png", "u2")])
def test_transparent_value_becomes_alpha(tmp_path, name, dtype):
    alpha, _ = read_alpha_and_icc_profile(save_image(tmp_path / name, MASK.astype(dtype) * 200, transparency=0))
    np.testing.assert_array_equal(alpha, MASK * 255)


@pytest.mark.parametrize(("mode", "color_space"), [("CMYK", b"CMYK"), ("L", b"GRAY")])
def test_profile_of_another_color_space_is_omitted(tmp_path, mode, color_space):
    profile = SRGB_PROFILE[:16] + color_space + SRGB_PROFILE[20:]
    path = save_image(tmp_path / "a.jpg", Image.fromarray(RGB).convert(mode), icc_profile=profile)
    assert read_alpha_and_icc_profile(path) == (None, None)


def test_write_png_embeds_the_profile(tmp_path):
    write_png_output(tmp_path / "a.png", RGB, SRGB_PROFILE)
    assert Image.open(tmp_path / "a.png").info["icc_profile"] == SRGB_PROFILE


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic"])
def test_corrupt_exif_does_not_reject_the_image(tmp_path, suffix):
    tags = Image.Exif()
    tags.update({0x010F: "camera", 0x011A: 72.0, 0x0128: 3})
    tags.get_ifd(0x8769)[0x9003] = "2026:01:01 00:00:00"
    block = tags.tobytes()
    path = (write_heic if suffix == "heic" else save_image)(tmp_path / f"a.{suffix}", RGB, exif=block)
    content, expected = path.read_bytes(), read_image(path)
    start, size = content.index(block[6:10]), len(block) - 6
    generator = np.random.default_rng(0)
    for trial in range(40):
        corrupt = np.frombuffer(content, np.uint8).copy()
        if trial == 0:
            corrupt[start : start + size] = 0
        corrupt[start + generator.integers(size, size=4)] = generator.integers(256, size=4)
        path.write_bytes(corrupt.tobytes())
        np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("block", [BROKEN_EXIF, b"Exif\0\0garbage!"])
def test_truncated_exif_does_not_reject_the_image(tmp_path, suffix, block):
    path = save_image(tmp_path / f"a.{suffix}", MASK, exif=block)
    reference = save_image(tmp_path / f"reference.{suffix}", MASK)
    for read in (read_image_size, read_image, read_mask, read_map):
        np.testing.assert_array_equal(read(path), read(reference))
    np.testing.assert_array_equal(read_image(Image.open(path)), read_image(reference))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_invalid_tiff_metadata_does_not_reject_the_image(tmp_path, compression, orientation):
    tags = [(274, "H", 1, orientation), (700, "s", 0, "x" * 1_200_000), (34666, "I", 1, 2**31)]
    path = write_tiff(tmp_path / "a.tif", RGB, compression=compression, extratags=tags)
    # tifffile does not write the EXIF pointer, tag 34665.
    path.write_bytes(path.read_bytes().replace(struct.pack("<HH", 34666, 4), struct.pack("<HH", 34665, 4), 1))
    np.testing.assert_array_equal(read_image(path), np.rot90(RGB, -(orientation == 6)))


@pytest.mark.parametrize("before", [b"IDAT", b"IEND"])
@pytest.mark.parametrize(
    ("chunk_type", "data", "crc_error"),
    [
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 1_200_000), 0),
        (b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(b" " * 1_200_000), 0),
        (b"iCCP", b"profile\0\0" + zlib.compress(bytes(1_200_000)), 0),
        (b"iCCP", b"profile", 0),
        (b"pHYs", b"\0", 0),
        (b"gAMA", b"\0", 0),
        (b"tEXt", b"Comment\0edited", 1),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_invalid_png_chunk_is_ignored_and_orientation_is_kept(tmp_path, chunk_type, data, crc_error, before):
    path = save_image(tmp_path / "a.png", RGB, exif=build_exif(6))
    insert_png_chunk(path, chunk_type, data, before, crc_error)
    np.testing.assert_array_equal(read_image(path), np.rot90(RGB, -1))


@pytest.mark.parametrize(
    "segment", [b"\xe0JFIF", b"\xe2ICC_PROFILE\0", b"\xe2MPF\0II*\0", b"\xedPhotoshop 3.0\08BIM\4\4"]
)
def test_invalid_jpeg_segment_is_ignored_and_orientation_is_kept(tmp_path, segment):
    path = save_image(tmp_path / "a.jpg", RGB, exif=build_exif(6))
    content, expected = path.read_bytes(), read_image(path)
    path.write_bytes(
        content[:2] + b"\xff" + segment[:1] + struct.pack(">H", len(segment) + 1) + segment[1:] + content[2:]
    )
    assert expected.shape == (80, 60, 3)
    np.testing.assert_array_equal(read_image(path), expected)


WRITERS = {
    **{
        f"a.{suffix}": lambda path: save_image(path, RGB)
        for suffix in ("jpg", "png", "bmp", "gif", "webp", "avif", "ppm")
    },
    **dict.fromkeys(["frames.gif", "frames.png", "frames.webp", "frames.avif", "frames.tif"], write_frames),
    "a.heic": lambda path: write_heic(path, RGB),
    "16-bit.png": lambda path: cv2.imwrite(str(path), RGB * np.uint16(257)),
    "lzw.tif": lambda path: write_tiff(path, RGB, compression="lzw"),
    "thermal.tif": lambda path: write_tiff(path, UNIT_GRAY.astype(np.float32) + 20),
    "float-rgb.tif": lambda path: write_tiff(path, RGB / np.float32(255), compression="lzw"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_corrupt_file_is_read_or_raises_cod_error(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    content = path.read_bytes()
    generator = np.random.default_rng(0)
    error_count = 0
    for trial in range(30):
        corrupt = np.frombuffer(content, np.uint8).copy()
        span = min(len(content), 300) if trial % 2 else len(content)
        corrupt[generator.integers(span, size=6)] = generator.integers(256, size=6)
        path.write_bytes(corrupt.tobytes())
        try:
            if np.prod(read_image_size(path)) > 1e6:  # a valid header can specify a size that is slow to decode
                continue
            assert all(frame.dtype == np.uint8 and frame.shape[2] == 3 for frame in read_frames(path))
            read_alpha_and_icc_profile(path)
            read_map(path)
        except CODError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            error_count += any(cause in str(error) for cause in ("damaged", "over the limit"))
    assert error_count


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_never_gives_partial_content(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    content, expected = path.read_bytes(), list(read_frames(path))
    for size in np.linspace(0, len(content) - 1, 40, dtype=int):
        path.write_bytes(content[:size])
        try:
            frames = list(read_frames(path))
        except CODError:
            continue
        # A GIF stores no frame count, so one that ends between two frames is a valid shorter animation.
        frame_count = len(frames) if path.suffix == ".gif" else len(expected)
        np.testing.assert_array_equal(frames, expected[:frame_count], f"truncated to {size} of {len(content)} bytes")


@pytest.mark.parametrize("read", [read_image_size, count_frames, read_image, read_mask, read_map])
def test_non_regular_file_is_rejected(tmp_path, read):
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    (tmp_path / "directory.jpg").mkdir()
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, cause in (("loop", "symbolic links"), ("directory", "Is a directory"), ("pipe", "named pipe")):
        with pytest.raises(CODError, match=rf"{name}\.jpg.*{cause}"):
            read(tmp_path / f"{name}.jpg")


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS and /proc")
def test_exhausted_memory_raises_cod_error(tmp_path):
    script = """
import resource, sys
from mmseg_cod.datasets.readers import CODError, read_image, read_map, read_mask
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 40_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for read in (read_image, read_mask, read_map):
    try:
        read(sys.argv[1])
    except CODError as error:
        print(error)
"""
    path = save_image(tmp_path / "large.png", Image.new("1", (9000, 9000)))
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.count("large.png does not fit in the available memory") == 3


def test_telemetry_rows_do_not_reduce_contrast(tmp_path):
    samples = (29000 + UNIT_GRAY * 500).astype("u2")
    samples[-2:] = np.random.default_rng(0).choice([0, 1, 14, 3000, 48000, 65535], samples[-2:].shape)
    assert np.ptp(read_image(write_tiff(tmp_path / "a.tif", samples))[:-2]) == 255


def test_temperatures_with_a_hot_region_are_stretched(tmp_path):
    samples = (18 + UNIT_GRAY * 13).astype("f4")
    samples[:4] = np.linspace(31, 90, samples.shape[1])
    expected = (samples - samples.min()) / np.ptp(samples) * 255
    assert compute_error(read_image(write_tiff(tmp_path / "a.tif", samples))[..., 0], expected) < 1
