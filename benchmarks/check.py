"""Measure the CPU time, the memory and the duplicate recall of `mmseg-cod check` on generated datasets.

Two thirds of the pairs are for training. One test image in a hundred is a cropped or mirrored copy of a training image.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

SIZE = (160, 128)  # (width, height)
DUPLICATE_INTERVAL = 100


def generate_image(seed: int) -> np.ndarray:
    """Return uint8 noise whose amplitude falls with the frequency, as in a photograph."""
    rng = np.random.default_rng(seed)
    octaves = [rng.random((cells, cells), np.float32) for cells in (3, 6, 12, 24, 48)]
    gray = np.sum([cv2.resize(octave, SIZE, interpolation=cv2.INTER_CUBIC) for octave in octaves], axis=0)
    return cv2.cvtColor(cv2.convertScaleAbs(gray, alpha=80, beta=-72), cv2.COLOR_GRAY2BGR)


def generate_duplicate(seed: int) -> np.ndarray:
    """Crop up to 12% from each edge of ``generate_image(seed)``, and mirror every second result."""
    rng = np.random.default_rng([seed, 1])
    (left, top), (right, bottom) = (rng.uniform(0, 0.12, (2, 2)) * SIZE).astype(int)
    crop = generate_image(seed)[top : SIZE[1] - bottom, left : SIZE[0] - right]
    return cv2.resize(crop[:, :: rng.choice([1, -1])], SIZE)


def write_dataset(root: Path, pair_count: int) -> set[tuple[int, int]]:
    """Write the pairs, and return the (training index, test index) of each duplicate."""
    train_count = 2 * pair_count // 3
    originals = {index: index - train_count for index in range(train_count, pair_count, DUPLICATE_INTERVAL)}
    mask = cv2.circle(np.zeros(SIZE[::-1], np.uint8), (60, 60), 30, (255,), cv2.FILLED)
    mask_bytes = cv2.imencode(".png", mask)[1].tobytes()
    for directory, indices in (
        ("TrainDataset", range(train_count)),
        ("TestDataset/generated", range(train_count, pair_count)),
    ):
        for name in ("Imgs", "GT"):
            (root / directory / name).mkdir(parents=True)
        for index in indices:
            image = generate_duplicate(originals[index]) if index in originals else generate_image(index)
            cv2.imwrite(str(root / directory / f"Imgs/{index}.jpg"), image)
            (root / directory / f"GT/{index}.png").write_bytes(mask_bytes)
    return {(original, index) for index, original in originals.items()}


def measure_check(pair_count: int) -> str:
    """Return one row of the table."""
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryFile("w+") as output:
        expected = write_dataset(Path(root), pair_count)
        process = subprocess.Popen([sys.executable, "-m", "mmseg_cod", "check", root, "--workers", "1"], stdout=output)
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        matches = re.findall(r"(\d+)\.jpg and .*/(\d+)\.jpg", output.read())
    actual = {(int(first), int(second)) for first, second in matches}
    seconds = usage.ru_utime + usage.ru_stime
    return (
        f"| {pair_count:,} | {seconds:.0f} s | {1000 * seconds / pair_count:.1f} ms | {usage.ru_maxrss / 1024:.0f} MiB "
        f"| {len(actual & expected)} of {len(expected)} | {len(actual - expected)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair_counts", nargs="*", type=int, default=[6_000, 60_000], metavar="PAIR_COUNT")
    pair_counts = parser.parse_args().pair_counts
    cv2.setNumThreads(0)
    print("| Pairs | CPU time | Per pair | Peak memory | Duplicates found | False matches |\n" + "|---" * 6 + "|")
    for pair_count in pair_counts:
        print(measure_check(pair_count), flush=True)


if __name__ == "__main__":
    main()
