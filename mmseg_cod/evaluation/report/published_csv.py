"""Reading a table of published scores from a CSV file, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from mmseg_cod.evaluation.report.rows import HARD_MASKS, SOFT_MAPS, Row
from mmseg_cod.evaluation.summary import MEASURES
from mmseg_cod.io.errors import CODError

MAX_BYTES = 10**6
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_SCORE_KEYS = (*MEASURES, "E")
_ALIASES = {
    "method": "methods model models name",
    "dataset": "datasets testset set benchmark",
    "source": "paper reference",
    "protocol": "",
    "count": "images",
    "S": "sm salpha smeasure",
    "wF": "wfm fw fbetaw fwbeta fbetaomega fomegabeta weightedf wfmeasure",
    "MAE": "m",
    "E": "em ephi exi emeasure",
    **{f"{kind}E": f"{kind}em e{kind} ephi{kind}" for kind in ("adp", "mean", "max")},
    **{f"{kind}F": f"{kind}fm f{kind} fbeta{kind}" for kind in ("adp", "mean", "max")},
    "BIoU": "boundaryiou",
}
_KEYS_BY_TITLE = {
    title: key
    for key in (*_ALIASES, *MEASURES)
    for title in (re.sub("_", "", key.lower()), *_ALIASES.get(key, "").split())
}
_GREEK_NAMES = str.maketrans({"\u03b1": "alpha", "β": "beta", "φ": "phi", "ξ": "xi", "ω": "omega"})
_MISSING_VALUES = {"", "-", "--", "\u2013", "\u2014", "/", "n/a", "na", "#n/a", "nan", "null", "none"}
_NUMBER = r"(\d*[.,]?\d+(?:e[-+]?\d{1,2})?)\s*(%?)"
_SCORE_PATTERN = re.compile(rf"{_NUMBER}(?:\s*(?:±|\+/?-)\s*{_NUMBER})?", re.IGNORECASE)
_DATASET_TITLE_PATTERN = re.compile(r"(.{1,80}?)[\s/_:]([^\s/:]{1,40}[\s↑↓(%)]*)")  # "CAMO S", "CAMO/MAE (%)"
_PROTOCOLS = {"": SOFT_MAPS, "soft": SOFT_MAPS, "hard": HARD_MASKS}

_Line = tuple[int, list[str]]  # the row number, counted from 1, and the cells


class _Column(NamedTuple):
    title: str
    key: str | None
    dataset: str = ""  # only in a table with one row per method


def read_published_csv(path: Path) -> tuple[list[Row], list[str]]:
    """Return the rows of the table in ``path``, and warnings. docs/report.md describes its two layouts."""
    columns, lines = _split_header(path, _read_text(path))
    ignored_titles = dict.fromkeys(column.title for column in columns if column.title and not column.key)
    warnings = [f"{path}: ignored the column(s) {', '.join(ignored_titles)}."] if ignored_titles else []
    rows: dict[tuple[str, str], tuple[int, Row]] = {}
    for number, cells in lines:
        if [*map(_parse_title, cells)] == [_parse_title(column.title) for column in columns]:  # a repeated header
            continue
        try:
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than the header. Put quotes around a value with a comma")
            for row in _parse_line(columns, cells, path.name):
                key = row.method.casefold(), row.dataset.casefold()
                first_number, first = rows.setdefault(key, (number, row))
                if (first.values, first.protocol) != (row.values, row.protocol):
                    raise ValueError(f"row {first_number} has other scores of {row.method} on {row.dataset}. Keep one")
        except ValueError as error:
            raise CODError(f"{path}, row {number}: {error}.") from None
    if not rows:
        raise CODError(f"{path} has no scores below its header. Add a row for each method.")
    return [row for _, row in rows.values()], warnings


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise CODError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Keep only the table of scores in it.")
    matches = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None or "\0" in str(match):
        raise CODError(f'{path} is not a text file. Save it as "CSV UTF-8".')
    return str(match).lstrip("\ufeff")


def _parse_title(title: str) -> str | None:
    """Return the key that a title such as ``S-measure ↑`` or ``$F_\\beta^w$`` names."""
    text = unicodedata.normalize("NFKC", title).casefold().translate(_GREEK_NAMES)
    if text.strip(" ↑↓") == "(m)":  # millions, as in "Params (M)", and not MAE
        return None
    return _KEYS_BY_TITLE.get(re.sub(r"\\(up|down)arrow|\\mathrm|[\W_]", "", text))


def _parse_columns(titles: Sequence[str], titles_above: Sequence[str]) -> list[_Column]:
    """Parse a header. Without a dataset column, a score's dataset is in its title, or above it in a merged cell."""
    columns = [_Column(title, _parse_title(title)) for title in titles]
    if any(column.key == "dataset" for column in columns):
        return columns
    columns, dataset = [], ""
    for title, above in zip_longest(titles, titles_above, fillvalue=""):
        key = _parse_title(title or above)
        match = _DATASET_TITLE_PATTERN.fullmatch(title)
        if key in _SCORE_KEYS or (key == "count" and title):
            dataset = re.sub(r"\s*\(.*\)$", "", above) or dataset  # "CAMO (250)"
            columns.append(_Column(title, key, dataset))
        elif not key and match and _parse_title(match[2]) in _SCORE_KEYS:
            columns.append(_Column(title, _parse_title(match[2]), match[1]))
        else:
            dataset = above if dataset and above else dataset
            columns.append(_Column(title or above, key))
    return columns


def _split_header(path: Path, text: str) -> tuple[list[_Column], list[_Line]]:
    """Find the delimiter and the header row, and return the columns and the rows below."""
    for delimiter in ",;\t|":
        try:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            lines = [(number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1)]
        except csv.Error as error:
            raise CODError(f'{path} is not valid CSV ({error}). Save it as "CSV UTF-8".') from None
        lines = [(number, cells) for number, cells in lines if any(cells)]
        for index, (_, cells) in enumerate(lines[:50]):
            above = lines[index - 1][1] if index else []
            columns = _parse_columns(cells, above)
            keys = [(column.key, column.dataset) for column in columns if column.key]
            score_datasets = [dataset for key, dataset in keys if key in _SCORE_KEYS]
            if ("method", "") in keys and score_datasets and (("dataset", "") in keys or all(score_datasets)):
                if repeated_keys := [key for key, dataset in keys if keys.count((key, dataset)) > 1]:
                    raise CODError(f"{path} has two columns for {repeated_keys[0]}. Delete or rename one.")
                return columns, lines[index + 1 :]
    raise CODError(
        f"{path} has no header with the columns method, dataset and at least one of {', '.join(_SCORE_KEYS)}. "
        "Start it with a row such as: method,dataset,S,wF,meanE,MAE"
    )


def _parse_line(columns: Sequence[_Column], cells: Sequence[str], default_source: str) -> Iterator[Row]:
    entries = [(c, cell) for c, cell in zip(columns, cells, strict=False) if cell.casefold() not in _MISSING_VALUES]
    labels = {column.key: " ".join(cell.split()) for column, cell in entries if not column.dataset}
    rows: dict[str, Row] = {}
    for column, cell in entries:
        if column.key not in _SCORE_KEYS:
            continue
        method, dataset = labels.get("method"), column.dataset or labels.get("dataset")
        if not method or not dataset:
            raise ValueError(f"the {'dataset' if method else 'method'} is empty. Fill it in on every row")
        if dataset not in rows:
            protocol = labels.get("protocol", "").casefold()
            count = next((text for c, text in entries if c.key == "count" and c.dataset in ("", dataset)), "0")
            if not re.fullmatch(r"\d+([.,]0)?|\d{1,3}([.,'\s]\d{3})+", count):
                raise ValueError(f"the image count is {count!r}. Use a whole number")
            rows[dataset] = Row(
                method,
                dataset,
                dataset,
                {},
                source=labels.get("source", default_source),
                protocol=_PROTOCOLS.get(protocol, protocol),
                image_count=int(re.sub(r"[.,]0$|\D", "", count)),
            )
        row, key = rows[dataset], "meanE" if column.key == "E" else column.key
        if column.key != "E" or key not in row.values:
            row.values[key], deviation = _parse_score(column.title, cell)
            row.deviations |= {} if deviation is None else {key: deviation}
            row.has_unspecified_e = column.key == "E" if key == "meanE" else row.has_unspecified_e
    yield from rows.values()


def _parse_score(title: str, cell: str) -> tuple[float, float | None]:
    """Parse ``0.889``, ``,889``, ``88.9%`` or ``0.889 ± 0.002`` into the value and its standard deviation."""
    if not (match := _SCORE_PATTERN.fullmatch(unicodedata.normalize("NFKC", cell))):
        raise ValueError(f"{title} is {cell!r}. Use a number from 0 to 1, or leave the cell empty")
    scale = 100 if "%" in unicodedata.normalize("NFKC", title + cell) else 1
    value, deviation = (text and float(Decimal(text.replace(",", ".")) / scale) for text in match.group(1, 3))
    if float(value) > 1:
        raise ValueError(f"{title} is {cell}, but scores are from 0 to 1. For percentages, add % to the column title")
    return float(value), None if deviation is None else float(deviation)
