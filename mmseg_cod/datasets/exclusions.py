"""Resolving ``CODDataset``'s ``exclude`` entries to training pairs."""

import csv
import difflib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePath

from mmseg_cod.datasets.layouts import Pair
from mmseg_cod.io.errors import raise_errors

Entry = str | int | float | PurePath
"""An image's name, stem, file name or path. ``--cfg-options`` parses a name such as ``0001`` into a number."""

TEST_REPEATS = frozenset(
    row["name"] for row in csv.DictReader(files(__package__).joinpath("test_repeats.csv").read_text().splitlines())
)
"""Stems of the CAMO and COD10K training images that are known to repeat an image or a scene of a test set."""


def parse_exclude(exclude: Entry | Iterable[Entry] | None) -> list[Entry]:
    """Normalize the ``exclude`` option to a list. A single value is one entry."""
    if exclude is None:
        return []
    return [exclude] if isinstance(exclude, Entry) else list(exclude)


def is_test_repeat(entry: Entry) -> bool:
    return PurePath(str(entry)).stem in TEST_REPEATS


def exclude_pairs(pairs: Sequence[Pair], entries: Sequence[Entry], data_root: str) -> list[Pair]:
    """Return ``pairs`` without those that ``entries`` name.

    An entry without a match is an error, unless it is in ``TEST_REPEATS``: configs name those for any data root.
    """
    index = _index_pairs(pairs) if entries else {}
    excluded: set[Pair] = set()
    errors = []
    for entry in entries:
        key = entry if isinstance(entry, int | float) else _normalize_name(entry)
        matches = index.get(key) or index.get(_normalize_name(os.path.abspath(str(entry))), [])
        stems = sorted({pair.image.stem for pair in matches})
        if len(stems) > 1:
            errors.append(
                f"exclude has the number {entry}, which matches {' and '.join(stems)}. "
                f"Give the file name, such as {matches[0].image.name}."
            )
        elif not matches and not is_test_repeat(entry):
            # A number with other zero padding, such as 001 for 0001, is nearer than any edit distance suggests.
            candidates = (str(entry).isdecimal() and index.get(int(str(entry)))) or pairs
            (nearest,) = difflib.get_close_matches(str(entry), [pair.name for pair in candidates], n=1, cutoff=0)
            errors.append(
                f"exclude has {entry!r}, which matches no training image under {data_root}. "
                f"The nearest name is {nearest!r}. Correct or remove the entry."
            )
        excluded.update(matches)
    raise_errors(errors, hint="")
    return [pair for pair in pairs if pair not in excluded]


def _normalize_name(name: str | PurePath) -> str:
    return unicodedata.normalize("NFC", str(name))


def _index_pairs(pairs: Sequence[Pair]) -> dict[str | float, list[Pair]]:
    """Map every accepted spelling to its pairs. A stem can occur in several subdirectories."""
    index: dict[str | float, list[Pair]] = defaultdict(list)
    for pair in pairs:
        names = [pair.name, pair.image.stem]
        for path in (pair.image, pair.mask) if isinstance(pair.mask, PurePath) else (pair.image,):
            names += [path.name, pair.name + path.suffix, os.path.abspath(path)]
        keys: set[str | float] = set(map(_normalize_name, names))
        for number_type in (int, float):  # in the order of MMEngine's parser; float() rounds long integers
            with suppress(ValueError):
                keys.add(number_type(pair.image.stem))
                break
        for key in keys:
            index[key].append(pair)
    return index
