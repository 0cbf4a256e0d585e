"""A small synthetic camouflage dataset: textured shapes on a background of similar texture.

Run ``python -m mmseg_cod.datasets.demo DIRECTORY``.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from mmseg_cod.io.atomic_writes import write_atomically


def _generate_texture(rng: np.random.Generator, side: int, sigma: float) -> np.ndarray:
    noise = gaussian_filter(rng.standard_normal((side, side)), sigma, mode="wrap")
    return noise / noise.std()


def generate_scene(rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a (side, side, 3) uint8 image and its bool mask. The object differs only by a finer texture."""
    center, radius = rng.uniform(0.3, 0.7, 2) * side, rng.uniform(0.16, 0.28) * side
    rows, columns = np.indices((side, side)) - center[:, None, None]
    angle = np.arctan2(rows, columns)
    radial_offset = sum(rng.uniform(0, 0.15) * np.cos(k * angle + rng.uniform(0, 2 * np.pi)) for k in (2, 3, 5))
    mask = np.hypot(rows, columns) < radius * (1 + radial_offset)

    sigma = rng.uniform(1.4, 1.8)
    detail = np.where(mask, _generate_texture(rng, side, 0.65 * sigma), _generate_texture(rng, side, sigma))
    intensity = 0.5 + 0.16 * detail + 0.12 * _generate_texture(rng, side, side / 14)
    dark, light = rng.uniform(10, 80, 3), rng.uniform(140, 230, 3)
    return (dark + intensity[..., None] * (light - dark)).clip(0, 255).astype(np.uint8), mask


def generate_demo_data(root: str | Path, train: int = 320, test: int = 24, side: int = 128) -> None:
    """Write a training set and the test set ``DEMO`` under ``root``, with fixed seeds."""
    for seed, (directory, count) in enumerate((("TrainDataset", train), ("TestDataset/DEMO", test))):
        rng = np.random.default_rng(seed)
        for index in range(count):
            image, mask = generate_scene(rng, side)
            for name, pixels in (("Imgs", image), ("GT", mask.astype(np.uint8) * 255)):
                with write_atomically(Path(root, directory, name, f"{index:04}.png")) as file:
                    Image.fromarray(pixels).save(file, "PNG", compress_level=1)


if __name__ == "__main__":
    generate_demo_data(sys.argv[1])
