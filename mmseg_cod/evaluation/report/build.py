"""Building the files of a report from score files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets.known_sets import get_benchmark_sort_key
from mmseg_cod.evaluation.report.conclusion import build_conclusion
from mmseg_cod.evaluation.report.content import Content
from mmseg_cod.evaluation.report.costs import load_costs
from mmseg_cod.evaluation.report.examples import (
    Example,
    find_named_image,
    load_examples,
    select_typical_images,
    select_worst_images,
)
from mmseg_cod.evaluation.report.figures import (
    GRID_TILE_SIDE,
    assign_line_styles,
    draw_curve_plots,
    draw_curve_sheet,
    draw_grid,
)
from mmseg_cod.evaluation.report.latex import render_latex
from mmseg_cod.evaluation.report.markdown import render_markdown
from mmseg_cod.evaluation.report.notes import MEASURE_DESCRIPTIONS
from mmseg_cod.evaluation.report.page import THUMBNAIL_SIDE, render_page
from mmseg_cod.evaluation.report.published import collect_published_rows, read_bundled_rows
from mmseg_cod.evaluation.report.rows import Row, build_measured_rows, group_rows, list_size_names, rank_rows
from mmseg_cod.evaluation.report.runs import index_methods_by_name
from mmseg_cod.evaluation.report.significance import Difference, compute_differences
from mmseg_cod.evaluation.report.tables import build_sections, encode_scores_csv
from mmseg_cod.evaluation.score_file import Result
from mmseg_cod.evaluation.summary import MEASURES
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.text import encode_csv

FILES = (
    "report.html",
    "tables.md",
    "tables.tex",
    "tables.csv",
    "differences.csv",
    "curves.pdf",
    "curves.png",
    "qualitative.pdf",
    "qualitative.png",
)
MAX_GRID_ROW_COUNT = 40


@dataclass(frozen=True)
class Options:
    """The options of `mmseg-cod report`, under their argparse names."""

    measures: Sequence[str]
    main: str | None
    worst: int
    published: bool
    published_all: bool
    published_csv: Sequence[Path]
    ignore_protocol: bool
    profile: Sequence[str]
    size_bounds: Sequence[float]
    images: Sequence[str]
    grid_rows: int


class Report(NamedTuple):
    files: dict[str, bytes]
    """The content of each of `FILES`, except figures that have nothing to show."""
    conclusion: list[str]
    warnings: list[str]


def build_report(run_groups: Sequence[Sequence[Result]], options: Options) -> Report:
    """Build the report of ``run_groups``, which `load_runs` returns."""
    _validate_options(options)
    methods = list(dict.fromkeys(runs[0]["method"] for runs in run_groups))
    methods_by_name = index_methods_by_name(run_groups)
    if (main := methods[0] if options.main is None else methods_by_name.get(options.main)) is None:
        raise CODError(f"--main {options.main} is not among the methods: {', '.join(methods)}.")
    measures, size_bounds = list(dict.fromkeys(options.measures)), sorted(set(options.size_bounds))
    costs = load_costs(options.profile, methods_by_name)

    measured_rows = [row for runs in run_groups for row in build_measured_rows(runs, size_bounds)]
    bundled_rows = read_bundled_rows(options.published_all) if options.published or options.published_all else []
    published_rows, warnings = collect_published_rows(measured_rows, bundled_rows, options.published_csv)
    rows = published_rows + measured_rows
    rank_rows(rows, options.ignore_protocol)
    datasets = _order_datasets(rows, size_bounds)
    test_set_rows = sorted((r for r in measured_rows if r.kind == "test_set"), key=lambda r: datasets.index(r.dataset))
    scored_rows = group_rows((row for row in test_set_rows if row.image_count), lambda row: row.dataset)

    grid_examples, grid_caption = _load_grid_examples(test_set_rows, options)
    files: dict[str, bytes] = {}
    if grid_examples:
        grid = draw_grid(grid_examples, sorted(methods, key=lambda method: method == main))
        files |= {f"qualitative.{suffix}": content for suffix, content in grid.items()}
    elif scored_rows:
        warnings.append("The maps are not at the paths in the score files, so there is no qualitative grid.")
    styles = assign_line_styles(methods)
    if scored_rows:
        files |= {f"curves.{suffix}": content for suffix, content in draw_curve_sheet(scored_rows, styles).items()}

    differences: list[Difference] = []
    galleries = {}
    for dataset, members in scored_rows.items():
        first, *others = members = sorted(members, key=lambda row: row.method != main)
        if first.method == main:
            differences += [entry for other in others for entry in compute_differences(first, other, measures)]
        worst_images = [(dataset, name) for name in select_worst_images(first, options.worst)]
        galleries[f"{dataset}: the lowest S of {first.method}"] = load_examples(members, worst_images, THUMBNAIL_SIDE)

    conclusion = build_conclusion(rows, list(scored_rows), measures, main)
    descriptions = {name: MEASURE_DESCRIPTIONS[name] for name in measures}
    page_content, document_content = (
        Content(
            conclusion, build_sections(rows, datasets, measures, differences, costs, wide), descriptions, grid_caption
        )
        for wide in (False, True)
    )
    plots = {dataset: draw_curve_plots(members, styles) for dataset, members in scored_rows.items()}
    files |= {
        "report.html": render_page(page_content, plots, styles, grid_examples, galleries).encode(),
        "tables.md": render_markdown(document_content).encode(),
        "tables.tex": render_latex(document_content).encode(),
        "tables.csv": encode_scores_csv(rows, costs),
        "differences.csv": encode_csv([Difference._fields, *differences]),
    }
    return Report(files, [conclusion.headline, *conclusion.details], warnings)


def _validate_options(options: Options) -> None:
    if unknown := [name for name in options.measures if name not in MEASURES]:
        raise CODError(f"{unknown[0]} is not a measure. Choose from {', '.join(MEASURES)}.")
    if not all(0 < bound < 100 for bound in options.size_bounds):
        raise CODError("--size-bounds are percentages of the image area. Use values between 0 and 100, such as 2 10.")
    if (len(options.images) or options.grid_rows) > MAX_GRID_ROW_COUNT:
        raise CODError(f"The qualitative grid has at most {MAX_GRID_ROW_COUNT} rows. Reduce --images or --grid-rows.")


def _order_datasets(rows: Sequence[Row], size_bounds: Sequence[float]) -> list[str]:
    """Order the test sets as papers do, each followed by its super-classes and its object sizes, ascending."""
    size_names = list_size_names(size_bounds)

    def get_sort_key(row: Row) -> tuple[object, ...]:
        size_index = max((i for i, name in enumerate(size_names, 1) if row.dataset.endswith(f" {name}")), default=0)
        return get_benchmark_sort_key(row.test_set), size_index, row.dataset

    return list(dict.fromkeys(row.dataset for row in sorted(rows, key=get_sort_key)))


def _load_grid_examples(rows: Sequence[Row], options: Options) -> tuple[list[Example], str | None]:
    """Return the rows of the qualitative grid and its caption, or nothing if no map is available."""
    if options.images:
        images = [find_named_image(rows, argument) for argument in options.images]
    else:
        images = select_typical_images([row for row in rows if row.image_count], options.grid_rows)
    examples = list(load_examples(rows, images, GRID_TILE_SIDE))
    if not any(tile.image for example in examples for tile in example.maps):
        if options.images:
            raise CODError("--images needs the maps, which are not at the paths in the score files. Score them again.")
        return [], None
    sentences = [f"From top to bottom: {', '.join(map('/'.join, images))}."]
    if not options.images:
        sentences.append("In each test set, they run from easy to hard, at even quantiles of all methods' mean S.")
    if any(len(row.runs) > 1 for row in rows):
        sentences.append("Of several runs, the one with the median S is shown.")
    return examples, " ".join(sentences)
