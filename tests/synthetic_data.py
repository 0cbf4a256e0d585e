"""Small generated images, masks and maps for the tests of the readers, `check`, `score` and `report`."""

import cv2
import numpy as np
from PIL import Image


def generate_smooth_noise(seed, size, cells):
    noise = np.random.default_rng(seed).random((cells, cells), np.float32)
    return cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)


def generate_image(seed=0, size=(60, 80)):
    """(H, W, 3) uint8 with structure at several scales, like a real image."""
    channels = [sum(generate_smooth_noise([seed, c, n], size, n) for n in (4, 10, 30)) for c in range(3)]
    return (np.stack(channels, axis=2) * 85).astype(np.uint8)


def generate_mask(seed=0, size=(60, 80)):
    """(H, W) bool: an ellipse off the center, so that it is not invariant under rotation or flipping."""
    cy, cx, ry, rx = np.random.default_rng(seed).uniform((0.3, 0.3, 0.15, 0.15), (0.42, 0.42, 0.25, 0.25))
    y, x = np.indices(size)
    return ((y / size[0] - cy) / ry) ** 2 + ((x / size[1] - cx) / rx) ** 2 < 1


def generate_soft_map(mask, seed=0, noise=0.5):
    """(H, W) uint8: an imperfect prediction of ``mask``."""
    blurred = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 2)
    return ((blurred + noise * (generate_smooth_noise(seed, mask.shape, 6) - 0.5)).clip(0, 1) * 255).astype(np.uint8)


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image * np.uint8(255) if image.dtype == bool else image)
    image.save(path, **options)
    return path


def save_pairs(image_directory, mask_directory, names, seed=0, size=(60, 80)):
    for index, name in enumerate(names, seed):
        save_image(image_directory / f"{name}.jpg", generate_image(index, size), quality=92)
        save_image(mask_directory / f"{name}.png", generate_mask(index, size))


def build_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4])
