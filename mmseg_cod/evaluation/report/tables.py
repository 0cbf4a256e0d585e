"""The report's tables as format-independent cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mmseg_cod.evaluation.report import notes
from mmseg_cod.evaluation.report.costs import COST_COLUMNS, Cost
from mmseg_cod.evaluation.report.rows import HARD_MASKS, VALUE_KEYS, Row, group_rows
from mmseg_cod.evaluation.report.significance import Difference
from mmseg_cod.evaluation.summary import IMAGE_MEAN_MEASURES, LOWER_IS_BETTER, MEASURES
from mmseg_cod.io.text import encode_csv

_MAX_COLUMN_COUNT = 22
_INLINE_COST_KEYS = ("parameter_count", "gmacs")  # the costs that do not depend on the device

Mark = Literal["", "first", "second", "third", "better", "worse"]
_RANK_MARKS: tuple[Mark, ...] = ("", "first", "second", "third")


class Cell(NamedTuple):
    text: str
    mark: Mark = ""
    details: tuple[str, ...] = ()
    """Further lines in small type, such as a standard deviation."""


_EMPTY_CELL = Cell("-")


class ColumnGroup(NamedTuple):
    title: str
    columns: Sequence[str]


class Block(NamedTuple):
    """Rows that are ranked together. Each is a label and one cell per column."""

    title: str
    rows: Sequence[tuple[str, Sequence[Cell]]]


class Table(NamedTuple):
    groups: Sequence[ColumnGroup]
    blocks: Sequence[Block]


@dataclass
class Section:
    title: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)


def get_direction_arrow(column: str) -> str:
    """Return the arrow for the direction in which ``column`` is better, or "" if it is not a measure."""
    return "↓" if column in LOWER_IS_BETTER else "↑" if column in MEASURES else ""


def build_sections(
    rows: Sequence[Row],
    datasets: Sequence[str],
    measures: Sequence[str],
    differences: Sequence[Difference],
    costs: Mapping[str, Cost],
    wide: bool,
) -> list[Section]:
    """Build the sections that have rows. ``datasets`` gives their order, and a ``wide`` table has several of them."""
    by_kind = group_rows((row for row in rows if row.image_count), lambda row: row.kind)

    def build_section(title: str, rows: Sequence[Row], columns: Sequence[str], extra_notes: Sequence[str]) -> Section:
        tables = [
            _build_ranked_table(rows, chunk, columns, costs if wide and title == "Scores" else {})
            for chunk in _split_datasets(rows, datasets, max(_MAX_COLUMN_COUNT // len(columns), 1) if wide else 1)
        ]
        return Section(title, tables, [*extra_notes, *notes.list_row_notes(rows, columns)])

    scored_rows = by_kind.get("test_set", [])
    boundary_rows = [] if "BIoU" in measures else [row for row in scored_rows if "BIoU" in row.values]
    size_columns = ["count", *(name for name in measures if name in IMAGE_MEAN_MEASURES)]
    sections = [
        build_section("Scores", scored_rows, measures, list(notes.list_missing_data(scored_rows, measures))),
        _build_difference_section(differences, scored_rows),
        _build_cost_section(costs),
        build_section("Boundary IoU", boundary_rows, ["IoU", "BIoU"], [f"{notes.MEASURE_DESCRIPTIONS['BIoU']}."]),
        build_section("By object size", by_kind.get("object_size", []), size_columns, [notes.OBJECT_SIZE]),
        build_section("By super-class", by_kind.get("super_class", []), measures, []),
        build_section(
            "Images with empty masks", by_kind.get("empty_masks", []), ["empty_count", "false_alarm"], [notes.EMPTY]
        ),
    ]
    return [section for section in sections if section.tables]


def encode_scores_csv(rows: Sequence[Row], costs: Mapping[str, Cost]) -> bytes:
    """Every measure at full precision, then the ranks 1 to 3, the standard deviations, the block and the costs."""
    header = ["method", "source", "dataset", *VALUE_KEYS, *(f"{measure}_rank" for measure in MEASURES), "runs"]
    header += [*(f"{measure}_std" for measure in MEASURES), "block", "hard_masks", "unspecified_E", *COST_COLUMNS]
    block_numbers = {block: number for number, block in enumerate(dict.fromkeys(row.block for row in rows), 1)}
    lines = [
        [
            *(row.method, "measured" if row.runs else f"published in {row.source}", row.dataset),
            *map(row.values.get, VALUE_KEYS),
            *map(row.ranks.get, MEASURES),
            len(row.runs) or None,
            *map(row.deviations.get, MEASURES),
            *(block_numbers[row.block], int(row.protocol == HARD_MASKS), int(row.has_unspecified_e)),
            *(getattr(costs.get(row.method), key, None) if row.runs else None for key in COST_COLUMNS),
        ]
        for row in rows
        if row.kind != "empty_masks"  # the row of the test set has these values too
    ]
    return encode_csv([header, *lines])


def _split_datasets(rows: Sequence[Row], datasets: Sequence[str], max_count: int) -> Iterator[list[str]]:
    """Yield the datasets of each table. Parts of different test sets never share one."""
    for group in group_rows(
        sorted(rows, key=lambda row: datasets.index(row.dataset)),
        lambda row: row.test_set if row.test_set != row.dataset else None,
    ).values():
        names = list(dict.fromkeys(row.dataset for row in group))
        yield from (names[start : start + max_count] for start in range(0, len(names), max_count))


def _format_cell(row: Row | None, column: str) -> Cell:
    if row is None or column not in row.values:
        return _EMPTY_CELL
    text = format(row.values[column], ".3f" if get_direction_arrow(column) else ",.0f")
    details = (f"±{row.deviations[column]:.3f}",) if column in row.deviations else ()
    return Cell(text + "†" * row.is_ambiguous(column), _RANK_MARKS[row.ranks.get(column, 0)], details)


def _format_cost(cost: Cost | None, key: str) -> Cell:
    if (value := getattr(cost, key, None)) is None:
        return _EMPTY_CELL
    value /= COST_COLUMNS[key][1]
    return Cell(format(value, ",.0f" if value >= 1000 else ".1f" if value >= 10 else ".2f"))


def _build_ranked_table(
    rows: Sequence[Row], datasets: Sequence[str], columns: Sequence[str], costs: Mapping[str, Cost]
) -> Table:
    cost_keys = _INLINE_COST_KEYS if costs else ()
    groups = [ColumnGroup(dataset, columns) for dataset in datasets]
    groups += [ColumnGroup("Cost", [COST_COLUMNS[key][0] for key in cost_keys])] if costs else []
    blocks = []
    rows_by_block = group_rows((row for row in rows if row.dataset in datasets), lambda row: row.block)
    for members in sorted(rows_by_block.values(), key=lambda members: not any(row.runs for row in members)):
        lines = []
        for (label, is_measured), method_rows in group_rows(members, lambda r: (r.label, bool(r.runs))).items():
            by_dataset = {row.dataset: row for row in method_rows}
            cells = [_format_cell(by_dataset.get(dataset), column) for dataset in datasets for column in columns]
            cost = costs.get(method_rows[0].method) if is_measured else None
            lines.append((label, cells + [_format_cost(cost, key) for key in cost_keys]))
        ordered = sorted(members, key=lambda row: datasets.index(row.dataset))
        is_single = len(datasets) == 1 and datasets[0] == members[0].test_set
        title = "; ".join(dict.fromkeys(r.coverage if is_single else f"{r.test_set}: {r.coverage}" for r in ordered))
        if members[0].kind != "empty_masks":
            title += f"; {', '.join(dict.fromkeys(row.protocol for row in members))}"
        blocks.append(Block(title, lines))
    return Table(groups, blocks)


def _format_difference(entry: Difference | None) -> Cell:
    if entry is None:
        return _EMPTY_CELL
    is_better = (entry.difference < 0) == (entry.measure in LOWER_IS_BETTER)
    mark: Mark = "" if not entry.is_significant else "better" if is_better else "worse"
    details = [f"({entry.low:+.4f}, {entry.high:+.4f})"]
    details += [] if entry.runs_p is None else [f"runs: {notes.format_p_value(entry.runs_p)}"]
    return Cell(f"{entry.difference:+.4f}", mark, tuple(details))


def _build_difference_section(differences: Sequence[Difference], rows: Sequence[Row]) -> Section:
    measured_rows = {(row.method, row.dataset): row for row in rows if row.runs}
    tables = []
    for dataset in dict.fromkeys(entry.dataset for entry in differences):
        entries = {(entry.other, entry.measure): entry for entry in differences if entry.dataset == dataset}
        columns = list(dict.fromkeys(measure for _, measure in entries))
        blocks: dict[str, list[tuple[str, Sequence[Cell]]]] = {}
        for other, entry in {other: entry for (other, _), entry in entries.items()}.items():
            main_row, other_row = measured_rows[entry.method, dataset], measured_rows[other, dataset]
            title = f"{entry.images:,} common images"
            if main_row.protocol != other_row.protocol:
                title += f"; {main_row.protocol} minus {other_row.protocol}"
            cells = [_format_difference(entries.get((other, column))) for column in columns]
            blocks.setdefault(title, []).append((other_row.label, cells))
        tables.append(Table([ColumnGroup(dataset, columns)], [Block(*block) for block in blocks.items()]))
    title = f"{differences[0].method} minus each other method" if differences else ""
    return Section(title, tables, list(notes.list_difference_notes(differences)))


def _build_cost_section(costs: Mapping[str, Cost]) -> Section:
    blocks: dict[str, list[tuple[str, Sequence[Cell]]]] = {}
    for method, cost in costs.items():
        cells = [_format_cost(cost, key) for key in COST_COLUMNS]
        blocks.setdefault(cost.describe_conditions(), []).append((method, cells))
    group = ColumnGroup("Size and speed", [title for title, _ in COST_COLUMNS.values()])
    tables = [Table([group], [Block(*block) for block in blocks.items()])] if costs else []
    return Section("Cost", tables, [notes.COST])
