"""Escaping and formatting of user-supplied names for terminals and CSV files."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence


def escape_unprintable(text: str, *, keep_spaces: bool = False) -> str:
    """Backslash-escape line breaks, control characters and the undecodable bytes of a file name.

    Space separators such as U+00A0 become U+0020, unless ``keep_spaces`` is set.
    """

    def escape_character(character: str) -> str:
        if character.isprintable() or character in "\u200c\u200d":  # some scripts require joiners
            return character
        if unicodedata.category(character) == "Zs":
            return character if keep_spaces else " "
        return character.encode("unicode_escape").decode()

    return "".join(map(escape_character, text))


def format_table(rows: Sequence[Sequence[str]], label_count: int) -> str:
    """Format ``rows`` for a terminal. The first ``label_count`` columns are left-aligned, the rest right-aligned."""
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            (str.ljust if index < label_count else str.rjust)(cell, widths[index]) for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Encode ``rows`` as UTF-8 CSV, with text cells escaped so that a spreadsheet does not evaluate them."""

    def sanitize_cell(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        prefix = "'" if cell.lstrip().startswith(("=", "+", "-", "@")) else ""
        return prefix + escape_unprintable(cell, keep_spaces=True)  # a file name must still match its file

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(sanitize_cell, row) for row in rows)
    return buffer.getvalue().encode()
