import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from synthetic_data import build_exif, generate_image, generate_mask, save_image, truncate_file

from mmseg_cod.datasets.readers import (
    read_image,
    read_image_for_mask,
    read_image_size,
    read_map,
    read_mask,
)
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import MAX_PIXELS
from mmseg_cod.io.png import write_png_output

MASK = generate_mask()
ONES = MASK.astype(np.uint8)
WHITE = ONES * 255
OTHER = MASK[::-1, ::-1] & ~MASK
SOFT = cv2.resize(generate_mask(size=(480, 640)) * np.uint8(255), (80, 60), interpolation=cv2.INTER_AREA)


def create_palette_image(indices, colors):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colors).tolist())
    return image


def colorize_mask(coverage, color):
    return (coverage[..., None] / 255 * color).round().astype(np.uint8)


def append_alpha(rgb, alpha):
    return np.dstack([np.broadcast_to(rgb, (*MASK.shape, 3)), np.broadcast_to(alpha, MASK.shape)]).astype("u1")


UNAMBIGUOUS_MASKS = {
    "0-255.png": WHITE,
    "0-1.png": ONES,
    "one-id.png": ONES * 7,
    "1-bit.png": Image.fromarray(MASK),
    "1-bit.tif": Image.fromarray(MASK),
    "16-bit.png": ONES * np.uint16(65535),
    "16-bit-0-1.png": ONES.astype(np.uint16),
    "16-bit-256.png": ONES * np.uint16(256),
    "float.tif": ONES.astype(np.float32),
    "palette.png": create_palette_image(ONES, [(0, 0, 0), (128, 0, 0)]),
    "palette-white-first.png": create_palette_image(1 - ONES, [(255, 255, 255), (0, 0, 0)]),
    "palette.gif": create_palette_image(ONES, [(0, 0, 0), (255, 255, 255)]),
    "rgb.bmp": colorize_mask(WHITE, (255, 255, 255)),
    "rgb-0-1.png": colorize_mask(WHITE, (1, 1, 1)),
    "blue.png": colorize_mask(WHITE, (0, 0, 255)),
    "red-0-1.png": colorize_mask(WHITE, (1, 0, 0)),
    "opaque.png": append_alpha(WHITE[..., None], 255),
    "unused-alpha.png": append_alpha(WHITE[..., None], 0),
    "alpha-only.png": append_alpha((255, 255, 255), WHITE),
    "black-on-transparent.png": append_alpha(255 - WHITE[..., None], WHITE),
    "gray-alpha.png": np.dstack([WHITE, WHITE]),
    "gray.jpg": WHITE,
    "mid-gray.jpg": ONES * 128,
    "rgb.jpg": colorize_mask(WHITE, (255, 255, 255)),
    "red.jpg": colorize_mask(WHITE, (255, 0, 0)),
    "lossy.webp": WHITE,
}


@pytest.mark.parametrize("name", UNAMBIGUOUS_MASKS)
def test_read_mask_supports_each_encoding(tmp_path, name):
    mask = read_mask(save_image(tmp_path / name, UNAMBIGUOUS_MASKS[name]))
    assert mask.dtype == bool
    np.testing.assert_array_equal(mask.view(np.uint8), ONES)


@pytest.mark.parametrize("value", [1, 255, 65535])
def test_read_mask_supports_16_bit_color(tmp_path, value):
    cv2.imwrite(str(tmp_path / "m.png"), np.dstack([ONES * np.uint16(value)] * 3))
    np.testing.assert_array_equal(read_mask(tmp_path / "m.png"), MASK)


@pytest.mark.parametrize(
    "image",
    [SOFT, SOFT * np.uint16(257), colorize_mask(SOFT, (255, 255, 255)), append_alpha((0, 0, 0), SOFT)],
    ids=["gray", "16-bit", "rgb", "alpha"],
)
def test_anti_aliased_mask_is_thresholded_at_128(tmp_path, image):
    assert {128, 129} & set(SOFT.ravel())
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / "m.png", image)), SOFT > 128)


def test_anti_aliased_dark_color_is_thresholded_at_half_its_value(tmp_path):
    mask = read_mask(save_image(tmp_path / "m.png", colorize_mask(SOFT, (0, 100, 40))))
    assert mask[SOFT > 132].all()
    assert not mask[SOFT < 124].any()


@pytest.mark.parametrize("quality", [20, 50, 75, 95])
def test_jpeg_noise_is_ignored_even_after_conversion_to_png(tmp_path, quality):
    for seed in range(5):
        jpeg = save_image(tmp_path / "m.jpg", generate_mask(seed, (120, 200)), quality=quality)
        decoded = np.asarray(Image.open(jpeg))
        for path in (jpeg, save_image(tmp_path / "m.png", decoded)):
            np.testing.assert_array_equal(read_mask(path), decoded > 128)


@pytest.mark.parametrize(("value", "expected"), [(0, False), (1, True), (255, True)])
def test_uniform_mask_is_empty_or_full(tmp_path, value, expected):
    assert (read_mask(save_image(tmp_path / "m.png", np.full((5, 4), value, np.uint8))) == expected).all()


def test_fully_transparent_mask_is_empty(tmp_path):
    assert not read_mask(save_image(tmp_path / "m.png", append_alpha((255, 255, 255), 0))).any()


AMBIGUOUS = {
    "ignore label": (ONES + OTHER * np.uint8(255), "{0, 1, 255}"),
    "ids": (ONES + OTHER * np.uint8(2), "{0, 1, 2}"),
    "spread ids": (ONES * 100 + OTHER * np.uint8(200), "{0, 100, 200}"),
    "trimap": (ONES * 128 + OTHER * np.uint8(255), "{0, 128, 255}"),
    "16-bit ids": (ONES * np.uint16(1000) + OTHER * np.uint16(1001), "{0, 1000, 1001}"),
    "many ids": (np.kron(np.arange(200, dtype="u1").reshape(10, 20), np.ones((6, 6), "u1")), "200 values"),
    "no zero": (ONES + 1, "{1, 2}"),
    "colors": (create_palette_image(ONES + OTHER * np.uint8(2), [(0, 0, 0), (128, 0, 0), (0, 128, 0)]), "colors"),
    "ids in red": (np.dstack([ONES + OTHER * np.uint8(2), 0 * ONES, 0 * ONES]), "shades"),
    "natural image": (generate_image()[..., 0], "values from"),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_ambiguous_masks_name_file_cause_and_option(tmp_path, kind):
    image, cause = AMBIGUOUS[kind]
    with pytest.raises(CODError) as error:
        read_mask(save_image(tmp_path / "odd.png", image))
    assert all(part in str(error.value) for part in ("odd.png", cause, "mask_foreground"))


@pytest.mark.parametrize(
    ("foreground", "expected"),
    [(1, MASK), ("1", MASK), ("bright", OTHER), *[(rule, MASK | OTHER) for rule in ("nonzero", [1, 255], "1, 255")]],
)
def test_foreground_option_resolves_ambiguous_mask(tmp_path, foreground, expected):
    path = save_image(tmp_path / "m.png", AMBIGUOUS["ignore label"][0])
    np.testing.assert_array_equal(read_mask(path, foreground), expected)


def test_foreground_option_selects_palette_indices_and_is_validated(tmp_path):
    path = save_image(tmp_path / "m.png", AMBIGUOUS["colors"][0])
    np.testing.assert_array_equal(read_mask(path, 2), OTHER)
    with pytest.raises(CODError, match="Use nonzero"):
        read_mask(path, "white")


RGB = generate_image()
GRAY = np.dstack([RGB[..., 0]] * 3)
IMAGES = {
    "迷彩 é.PNG": (RGB, RGB),
    "gray.png": (GRAY[..., 0], GRAY),
    "rgba.png": (append_alpha(RGB, WHITE), RGB),
    "16-bit.png": (GRAY[..., 0] * np.uint16(257), GRAY),
    "float.tif": (GRAY[..., 0] / np.float32(255), GRAY),
    "cmyk.tif": (Image.fromarray(RGB).convert("CMYK"), RGB),
    "palette.gif": (GRAY[..., 0], GRAY),
}


@pytest.mark.parametrize("name", IMAGES)
def test_read_image_supports_each_mode(tmp_path, name):
    image, expected = IMAGES[name]
    path = save_image(tmp_path / name, image)
    for source in (path, str(path), Image.open(path)):
        rgb = read_image(source)
        assert rgb.dtype == np.uint8
        assert rgb.flags.writeable
        np.testing.assert_array_equal(rgb, expected)


def test_cmyk_jpeg_is_converted_to_rgb(tmp_path):
    path = save_image(tmp_path / "p.jpg", Image.fromarray(RGB).convert("CMYK"), quality=98)
    assert np.abs(read_image(path).astype(int) - RGB).mean() < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    path = save_image(tmp_path / f"p.{suffix}", RGB, exif=build_exif(orientation))
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert read_image_size(path) == expected.shape[:2] == ((80, 60) if orientation > 4 else (60, 80))
    np.testing.assert_array_equal(read_image(path), expected)


def test_exif_rotated_image_aligns_with_rotated_or_unrotated_mask(tmp_path):
    path = save_image(tmp_path / "p.png", RGB, exif=build_exif(6))
    rotated_mask = save_image(tmp_path / "shown.png", np.rot90(MASK, -1))
    unrotated_mask = save_image(tmp_path / "stored.png", MASK)
    exif_mask = save_image(tmp_path / "tagged.png", MASK, exif=build_exif(6))
    np.testing.assert_array_equal(read_image_for_mask(path, rotated_mask), np.rot90(RGB, -1))
    np.testing.assert_array_equal(read_image_for_mask(path, unrotated_mask), RGB)
    np.testing.assert_array_equal(read_image_for_mask(path, exif_mask), np.rot90(RGB, -1))
    np.testing.assert_array_equal(read_mask(exif_mask), np.rot90(MASK, -1))


@pytest.mark.parametrize(
    ("size", "mask_size", "hint"),
    [
        ((60, 80), (80, 60), "Rotate"),
        ((60, 62), (62, 60), "Rotate"),
        ((480, 500), (500, 480), "Rotate"),
        ((480, 500), (250, 240), "Rotate"),
        ((480, 520), (520, 470), "Rotate"),
        ((500, 600), (500, 417), "Rotate"),
        ((60, 80), (60, 120), "own mask"),
        ((300, 400), (300, 900), "own mask"),
        ((480, 640), (1080, 1920), "own mask"),
        ((480, 640), (32, 32), "own mask"),
    ],
)
def test_transposed_and_unrelated_masks_are_rejected(tmp_path, size, mask_size, hint):
    paths = (
        save_image(tmp_path / "p.jpg", generate_image(size=size)),
        save_image(tmp_path / "m.png", generate_mask(size=mask_size)),
    )
    with pytest.raises(CODError, match=rf"m.png is {mask_size[1]}x{mask_size[0]} but .*p.jpg .*{hint}"):
        read_image_for_mask(*paths)


@pytest.mark.parametrize("size", [(700, 933), (150, 200), (268, 354), (480, 500), (500, 500), (1280, 960)])
@pytest.mark.parametrize("difference", [(-22, 0), (-70, 0), (72, 0), (0, -70), (0, 72)])
def test_mask_with_one_differing_side_is_accepted(tmp_path, size, difference):
    mask_size = np.add(size, difference)
    paths = (
        save_image(tmp_path / "p.png", np.zeros(size, bool)),
        save_image(tmp_path / "m.png", np.zeros(mask_size, bool)),
    )
    assert read_image_for_mask(*paths).shape[:2] == size


@pytest.mark.parametrize(("mask_size", "rotation_count"), [((378, 300), -1), ((278, 400), 0)])
def test_exif_rotated_image_aligns_with_a_mismatched_mask(tmp_path, mask_size, rotation_count):
    rgb = generate_image(size=(300, 400))
    paths = (
        save_image(tmp_path / "p.png", rgb, exif=build_exif(6)),
        save_image(tmp_path / "m.png", generate_mask(size=mask_size)),
    )
    np.testing.assert_array_equal(read_image_for_mask(*paths), np.rot90(rgb, rotation_count))


@pytest.mark.parametrize("decode_size", [None, (128, 128)])
def test_chameleon_pair_is_loaded_at_the_mask_size(shared, decode_size):
    from mmseg_cod.datasets.transforms import LoadMask, LoadPhoto, ResizePair

    directory = shared / "data/odd-pairs/TestDataset/CHAMELEON"
    image_path, mask_path = directory / "Imgs/animal-74.jpg", directory / "GT/animal-74.png"
    loaded = LoadPhoto()({"img_path": image_path, "seg_map_path": mask_path, "decode_size": decode_size})
    assert (loaded["ori_shape"], loaded["mask_shape"]) == ((700, 933), (678, 933))

    test_sample = LoadMask()(ResizePair((64, 64))(dict(loaded)))
    np.testing.assert_array_equal(test_sample["gt_seg_map"], np.asarray(Image.open(mask_path).convert("L")) > 128)

    train_sample = ResizePair((64, 64))(LoadMask()(dict(loaded)))
    expected_image, expected_mask = (
        np.asarray(Image.open(path).convert("RGB").resize((64, 64), Image.Resampling.BILINEAR), int)
        for path in (image_path, mask_path)
    )
    assert np.abs(train_sample["img"][..., ::-1] - expected_image).mean() < 4
    assert (train_sample["gt_seg_map"] == (expected_mask[..., 0] > 127)).mean() > 0.995


def test_reduced_decoding_respects_minimum_size(tmp_path):
    path = save_image(tmp_path / "p.jpg", generate_image(size=(200, 800)), exif=build_exif(6))
    assert read_image(path, minimum_size=(190, 40)).shape == (200, 50, 3)
    assert read_image(path, minimum_size=(40, 190)).shape == (800, 200, 3)
    with Image.open(path) as image:
        read_image(image, minimum_size=(10, 10))
        assert image.size == (800, 200)


@pytest.mark.parametrize("read", [read_image, read_mask, read_map, lambda path: read_image(path, (1, 1))])
def test_corrupt_file_error_names_the_file(tmp_path, read):
    for name in ("cut.jpg", "cut.png", "cut.bmp"):
        truncate_file(save_image(tmp_path / name, generate_image(size=(200, 200))))
        with pytest.raises(CODError, match=f"{name} is truncated"):
            read(tmp_path / name)
    (tmp_path / "empty.png").touch()
    with pytest.raises(CODError, match=r"empty\.png is not an image"):
        read(tmp_path / "empty.png")
    with pytest.raises(CODError, match=r"gone\.png: No such file"):
        read(tmp_path / "gone.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("height", [MAX_PIXELS // 10_000 + 1, 100_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, height):
    path = save_image(tmp_path / "huge.png", MASK)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10_000, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    for read in (read_image_size, read_image, read_mask, read_map):
        with pytest.raises(CODError, match=r"huge\.png is over the limit"):
            read(path)


@pytest.mark.parametrize(
    "image",
    [SOFT, SOFT * np.uint16(257), np.dstack([SOFT] * 3), append_alpha(SOFT[..., None], 255), append_alpha(255, SOFT)],
    ids=["gray", "16-bit", "rgb", "rgba", "alpha"],
)
def test_read_map_supports_each_encoding(tmp_path, image):
    np.testing.assert_array_equal(read_map(save_image(tmp_path / "m.png", image)), SOFT)


def test_read_map_rejects_heat_map(tmp_path):
    with pytest.raises(CODError, match="heat map"):
        read_map(save_image(tmp_path / "m.png", cv2.applyColorMap(SOFT, cv2.COLORMAP_JET)))


@pytest.mark.parametrize("array", [SOFT, RGB, append_alpha(RGB, SOFT)], ids=["gray", "rgb", "rgba"])
def test_write_png_output_round_trips(tmp_path, array):
    write_png_output(tmp_path / "new" / "a.png", array)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.png"]
    np.testing.assert_array_equal(Image.open(tmp_path / "new" / "a.png"), array)


def test_imports_load_no_torch_and_change_no_library_settings(pytestconfig):
    script = """
import sys, cv2
from PIL import Image, ImageFile
state = lambda: (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, cv2.getNumThreads())
before = state()
import mmseg_cod.datasets.audit, mmseg_cod.evaluation.saved_maps, mmseg_cod.evaluation.report.build
assert state() == before
assert not {"torch", "mmseg", "mmengine", "mmcv"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)
