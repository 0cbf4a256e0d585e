"""Published scores: the bundled table, and the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mmseg_cod.datasets.known_sets import TEST_COUNTS, identify_benchmark_by_directory
from mmseg_cod.evaluation.report.published_csv import read_published_csv
from mmseg_cod.evaluation.report.rows import Row
from mmseg_cod.io.errors import CODError

_PAPERS_WITH_BASELINES = ("FSANet", "FGSA-Net")


def read_bundled_rows(include_baselines: bool) -> list[Row]:
    """Return the authors' own scores. ``include_baselines`` adds the methods that the two papers compare with."""
    rows, _ = read_published_csv(Path(__file__).with_name("published.csv"))
    return [r for r in rows if include_baselines or r.source == r.method or r.source not in _PAPERS_WITH_BASELINES]


def collect_published_rows(
    measured_rows: Sequence[Row], bundled_rows: Sequence[Row], csv_paths: Sequence[Path]
) -> tuple[list[Row], list[str]]:
    """Return one row per published method and scored dataset, and warnings. A later file replaces earlier rows."""
    rows, warnings = list(_match_datasets(bundled_rows, measured_rows)), []
    for path in csv_paths:
        file_rows, file_warnings = read_published_csv(path)
        if not (matched_rows := list(_match_datasets(file_rows, measured_rows))):
            names = ", ".join(dict.fromkeys(row.test_set for row in measured_rows))
            raise CODError(f"{path} has no row for a scored test set ({names}). Correct its dataset names.")
        unmatched = dict.fromkeys(row.dataset for row in file_rows if not any(_match_datasets([row], measured_rows)))
        if unmatched:
            warnings.append(f"{path}: no score file has {', '.join(unmatched)}, so those rows are omitted.")
        rows += matched_rows
        warnings += file_warnings
    return list({(row.method.casefold(), row.dataset): row for row in rows}.values()), warnings


def _normalize_dataset(name: str) -> str:
    return (identify_benchmark_by_directory(name) or name).casefold()


def _match_datasets(published_rows: Sequence[Row], measured_rows: Sequence[Row]) -> Iterator[Row]:
    """Yield the rows whose dataset was scored. One without an image count is taken to cover the whole test set."""
    by_count = sorted(measured_rows, key=lambda row: row.image_count)
    targets = {_normalize_dataset(row.dataset): row for row in by_count if row.kind in ("test_set", "super_class")}
    for row in published_rows:
        if target := targets.get(_normalize_dataset(row.dataset)):
            count = row.image_count or TEST_COUNTS.get(target.test_set, target.image_count)
            yield replace(row, kind=target.kind, test_set=target.test_set, dataset=target.dataset, image_count=count)
