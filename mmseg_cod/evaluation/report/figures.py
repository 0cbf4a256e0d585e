"""The report's figures: precision-recall, F and E curves, and the qualitative grid."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mmseg_cod.evaluation.report.examples import Example
from mmseg_cod.evaluation.report.rows import Row
from mmseg_cod.io.text import escape_unprintable

GRID_TILE_SIDE = 384
_GRID_DPI = 300
_STYLE = {
    "text.parse_math": False,  # names may contain dollar signs
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",  # the browser has glyphs that Matplotlib's font lacks
}
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#000000", "#56b4e9", "#d55e00")  # Okabe and Ito's palette
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))
_PLOTS = (("recall", "precision"), ("threshold", "F"), ("threshold", "E"))


class LineStyle(NamedTuple):
    color: str
    dashes: tuple[float, ...]


def assign_line_styles(methods: Sequence[str]) -> dict[str, LineStyle]:
    """Vary both color and dashes, so that the curves also differ in grayscale. The first 28 styles are distinct."""
    return {name: LineStyle(_COLORS[i % len(_COLORS)], _DASHES[i % len(_DASHES)]) for i, name in enumerate(methods)}


def draw_curve_sheet(rows: Mapping[str, Sequence[Row]], styles: Mapping[str, LineStyle]) -> dict[str, bytes]:
    """Draw three plots for each dataset in ``rows``, and return the figure as ``pdf`` and ``png``."""
    with _apply_style():
        height = 3.1 * len(rows)
        figure = Figure(figsize=(10, height))
        margins = {"left": 0.06, "right": 0.99, "top": 1 - 0.3 / height, "bottom": 0.5 / height}
        grid = figure.subplots(len(rows), 3, squeeze=False, gridspec_kw={**margins, "wspace": 0.25, "hspace": 0.35})
        for (dataset, members), axes_row in zip(rows.items(), grid, strict=True):
            for axes, (x, y) in zip(axes_row, _PLOTS, strict=True):
                _plot_curves(axes, members, styles, x, y)
                axes.set_title(escape_unprintable(dataset))
        handles = [Line2D([], [], color=color, linestyle=(0, dashes)) for color, dashes in styles.values()]
        legend = figure.legend(
            handles, ["?"] * len(styles), loc="upper center", bbox_to_anchor=(0.5, 0), ncol=4, frameon=False
        )
        for text, method in zip(legend.get_texts(), styles, strict=True):
            text.set_text(escape_unprintable(method))  # given as a label, a name that starts with "_" would be dropped
        return {name: _encode_figure(figure, name, dpi=150, bbox_inches="tight") for name in ("pdf", "png")}


def draw_curve_plots(rows: Sequence[Row], styles: Mapping[str, LineStyle]) -> dict[str, bytes]:
    """Draw one dataset's plots as separate SVG images, by description, so that a narrow page can stack them."""
    plots = {}
    with _apply_style():
        for x, y in _PLOTS:
            figure = Figure(figsize=(3.5, 2.9))
            _plot_curves(figure.add_axes((0.16, 0.15, 0.8, 0.82)), rows, styles, x, y)
            plots[f"{y} against {x}"] = _encode_figure(figure, "svg")
    return plots


def draw_grid(examples: Sequence[Example], methods: Sequence[str]) -> dict[str, bytes]:
    """Draw a row per example: the image, the mask and the maps of ``methods``. Return it as ``pdf`` and ``png``."""
    input_titles = max(([tile.title for tile in example.inputs] for example in examples), key=len)
    titles = [textwrap.fill(escape_unprintable(title), 16) for title in (*input_titles, *methods)]
    tile_rows = []
    for example in examples:
        inputs, maps = ({tile.title: tile.image for tile in tiles} for tiles in (example.inputs, example.maps))
        tile_rows.append([*map(inputs.get, input_titles), *map(maps.get, methods)])
    # All lengths are in pixels of the PNG. A portrait image is narrower than its cell.
    gap, side = 10, GRID_TILE_SIDE
    heights = [max((tile.height for tile in tiles if tile), default=side // 2) for tiles in tile_rows]
    width = len(titles) * (side + gap) - gap
    top = sum(heights) + gap * len(heights)
    height = top + 15 + 45 * max(title.count("\n") + 1 for title in titles)
    with _apply_style():
        figure = Figure(figsize=(width / _GRID_DPI, height / _GRID_DPI))
        for index, title in enumerate(titles):
            figure.text((index * (side + gap) + side / 2) / width, (top + 5) / height, title, ha="center", va="bottom")
        for tiles, row_height in zip(tile_rows, heights, strict=True):
            top -= row_height + gap
            for index, tile in enumerate(tiles):
                axes = figure.add_axes((index * (side + gap) / width, top / height, side / width, row_height / height))
                axes.set_axis_off()
                if tile:
                    axes.imshow(np.asarray(tile.convert("RGB")), interpolation="none")
                else:
                    axes.text(0.5, 0.5, "not available", ha="center", va="center", color="0.4")
        return {name: _encode_figure(figure, name, dpi=_GRID_DPI) for name in ("pdf", "png")}


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _encode_figure(figure: Figure, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, **options)
    return buffer.getvalue()


def _plot_curves(axes: Axes, rows: Sequence[Row], styles: Mapping[str, LineStyle], x: str, y: str) -> None:
    for row in rows:
        x_values, y_values = (
            np.arange(256) if name == "threshold" else np.mean([run["curves"][name] for run in row.runs], axis=0)
            for name in (x, y)
        )
        color, dashes = styles[row.method]
        axes.plot(x_values, y_values, linewidth=1.4, color=color, linestyle=(0, dashes))
    axes.set(xlabel=x, ylabel=y, xlim=(0, 1 if x == "recall" else 255))
    axes.grid(alpha=0.3)
