"""Score files of synthetic maps, and helpers that run `mmseg-cod report` on them."""

import csv
from contextlib import nullcontext
from unittest import mock

import numpy as np
from synthetic_data import generate_mask, generate_soft_map

from mmseg_cod.cli.main import main
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.evaluation.score_file import write_score_file


def write_run_scores(path, images, method="run", noise=1.0, seed=0, dataset="CAMO", hard=False, mask_shift=0):
    """Write a score file like a test run's, without directory paths. ``images`` are the seeds of the masks."""
    scores = {}
    for image in images:
        pred = generate_soft_map(generate_mask(image), image + 100 * seed, noise)
        pred = (pred > 127) * np.uint8(255) if hard else pred
        scores[str(image)] = score_image(pred, generate_mask(image + mask_shift))
    write_score_file(path, {dataset: scores}, method)
    return path


def run_report(*arguments, curves=False):
    """Run the command. Drawing the curves takes most of its time, so that is stubbed unless ``curves`` is true."""
    stubs = dict.fromkeys(("draw_curve_sheet", "draw_curve_plots"), lambda *_: {})
    with nullcontext() if curves else mock.patch.multiple("mmseg_cod.evaluation.report.build", **stubs):
        assert main(["report", *map(str, arguments)]) == 0


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def read_table_rows(directory, dataset="CAMO"):
    """Return the rows of ``dataset`` in tables.csv, by method."""
    return {row["method"]: row for row in read_csv_rows(directory / "tables.csv") if row["dataset"] == dataset}


def read_documents(directory):
    return [(directory / name).read_text("utf-8") for name in ("report.html", "tables.md", "tables.tex")]
