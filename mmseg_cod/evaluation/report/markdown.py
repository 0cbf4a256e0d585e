"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from mmseg_cod.evaluation.report.content import Content
from mmseg_cod.evaluation.report.tables import Cell, Table, get_direction_arrow
from mmseg_cod.io.text import escape_unprintable

_MARK_FORMATS = {"": "{}", "second": "<ins>{}</ins>", "third": "*{}*"} | dict.fromkeys(
    ("first", "better", "worse"), "**{}**"
)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is no emphasis. "://", "www." and "@" would start links, and "- " or "1. " a list.
_MARKUP = re.compile(
    r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?= )|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
)


def render_markdown(content: Content) -> str:
    blocks = [_escape_text(content.conclusion.headline)]
    blocks.append("\n".join(f"- {_escape_text(paragraph)}" for paragraph in content.conclusion.details))
    for section in content.sections:
        blocks += [f"## {_escape_text(section.title)}", *map(_render_table, section.tables)]
        blocks += map(_escape_text, section.notes)
    if content.grid_caption:
        blocks += ["## Examples", "![Qualitative comparison](qualitative.png)", _escape_text(content.grid_caption)]
    descriptions = content.measure_descriptions.items()
    blocks += [
        "## Measures",
        "\n".join(f"- `{name}` {get_direction_arrow(name)} {text}." for name, text in descriptions),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_table(table: Table) -> str:
    header = [
        f"{group.title} {column} {get_direction_arrow(column)}".strip()
        for group in table.groups
        for column in group.columns
    ]
    parts = []
    for block in table.blocks:  # Markdown has no merged cells, so each block is a table under its own caption
        lines = [_render_row(["Method", *map(_escape_text, header)]), _render_row([":--", *["--:"] * len(header)])]
        lines += [_render_row([_escape_text(label), *map(_render_cell, cells)]) for label, cells in block.rows]
        parts += [_escape_text(block.title), "\n".join(lines)]
    return "\n\n".join(filter(None, parts))


def _render_cell(cell: Cell) -> str:
    return " ".join([_MARK_FORMATS[cell.mark].format(cell.text), *map(_escape_text, cell.details)])


def _render_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape_text(text: str) -> str:
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), escape_unprintable(text))
