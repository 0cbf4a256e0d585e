"""The report as a LaTeX document that needs only the standard packages and fonts."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate, pairwise

from mmseg_cod.evaluation.report.content import Content
from mmseg_cod.evaluation.report.tables import Cell, Section, Table, get_direction_arrow
from mmseg_cod.io.text import escape_unprintable

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
% To paste a table into a paper, also copy the lines from here to \begin{document}.
\usepackage{booktabs,graphicx,iftex,xcolor}
\newcommand{\rankone}[1]{\textcolor[HTML]{005A9E}{\textbf{#1}}}
\newcommand{\ranktwo}[1]{\underline{#1}}
\newcommand{\rankthree}[1]{\textit{#1}}
\newcommand{\sigbetter}[1]{\textcolor[HTML]{005A9E}{\textbf{#1}}}
\newcommand{\sigworse}[1]{\textcolor[HTML]{B35900}{\textbf{#1}}}
\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}"""
_MARK_MACROS = {
    "first": r"\rankone",
    "second": r"\ranktwo",
    "third": r"\rankthree",
    "better": r"\sigbetter",
    "worse": r"\sigworse",
}
_SYMBOLS = {
    "S": r"S_\alpha",
    "wF": r"F_\beta^w",
    "MAE": "M",
    **{f"{kind}E": rf"E_\phi^\mathrm{{{kind}}}" for kind in ("adp", "mean", "max")},
    **{f"{kind}F": rf"F_\beta^\mathrm{{{kind}}}" for kind in ("adp", "mean", "max")},
}
_ARROWS = {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "": ""}
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # arguments of \\ at the start of a row
        **{character: rf"\texttt{{\char{ord(character)}}}" for character in '"`'},
        "$": r"$\$$",
        "\\": r"$\backslash$",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030c"
_GREEK = {chr(code): unicodedata.name(chr(code)).split()[-1].lower() for code in range(0x3B1, 0x3CA)}
_SUBSTITUTES = {
    letter: rf"\ensuremath{{\{name.replace('lamda', 'lambda')}}}"
    for letter, name in _GREEK.items()
    if name != "omicron"
}
_LINES_PER_PAGE = 52
_NOTE_CHARACTERS_PER_LINE = 130


def render_latex(content: Content) -> str:
    body = "\n".join(_render_body(content))
    # pdfLaTeX fails on a character without a glyph. XeLaTeX and LuaLaTeX load it from the font.
    substitutes = [
        rf"\ifPDFTeX\DeclareUnicodeCharacter{{{ord(c):04X}}}{{{_SUBSTITUTES.get(c, f'[U+{ord(c):04X}]')}}}\fi"
        for c in sorted(set(body))
        if not _has_glyph(c)
    ]
    return "\n".join([_PREAMBLE, *substitutes, r"\begin{document}", body, r"\end{document}", ""])


def _render_body(content: Content) -> Iterator[str]:
    yield r"\raggedright"
    yield rf"\textbf{{{_escape_text(content.conclusion.headline)}}}\par\medskip"
    yield from (rf"{_escape_text(paragraph)}\par\smallskip" for paragraph in content.conclusion.details)
    yield r"\medskip"
    for name, description in content.measure_descriptions.items():
        yield rf"{{\small {_render_header(name)} ({_escape_text(name)}) {_escape_text(description)}.\par}}"
    for section in content.sections:
        for table in section.tables:
            yield from _render_table(section, table)
    if content.grid_caption:
        yield from (
            r"\IfFileExists{qualitative.pdf}{\clearpage\begin{figure}[!htbp]\centering",
            r"\includegraphics[width=\linewidth,height=0.7\textheight,keepaspectratio]{qualitative.pdf}",
            r"\caption{Qualitative comparison.}",
            rf"\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {_escape_text(content.grid_caption)}}}",
            r"\end{figure}}{}",
        )


def _has_glyph(character: str) -> bool:
    parts = unicodedata.normalize("NFD", character)
    accented = len(parts) == 2 and parts[0].isascii() and parts[1] in _ACCENTS and character < "\u0180"
    return character.isascii() or accented or character in "ßæøœłçåÆØŒŁÇÅ"


def _escape_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", escape_unprintable(unicodedata.normalize("NFC", text)).translate(_ESCAPES))


def _render_cell(cell: Cell) -> str:
    text = f"{_MARK_MACROS[cell.mark]}{{{cell.text}}}" if cell.mark else _escape_text(cell.text)
    if cell.details:
        details = "".join(rf"\\[-2pt]\scriptsize{{{_escape_text(line)}}}" for line in cell.details)
        text = rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{text}{details}\end{{tabular}}"
    return re.sub(r"(?<!\[)-(?=\d)", "$-$", text)


def _render_header(column: str) -> str:
    return (f"${_SYMBOLS[column]}$" if column in _SYMBOLS else _escape_text(column)) + _ARROWS[
        get_direction_arrow(column)
    ]


def _paginate_rows(table: Table, column_count: int, lines_per_page: int) -> list[list[str]]:
    """Return the source lines of each page. A block that continues on a new page repeats its title."""
    pages: list[list[str]] = [[]]
    line_count = 0
    for block in table.blocks:
        title = (
            rf"\midrule\multicolumn{{{column_count}}}{{l}}{{\footnotesize\textsl{{{_escape_text(block.title)}}}}} \\"
        )
        for index, (label, cells) in enumerate(block.rows):
            if line_count >= lines_per_page:
                pages.append([])
                line_count = 0
            if index == 0 or not pages[-1]:
                pages[-1].append(title)
                line_count += 2
            pages[-1].append(" & ".join([_escape_text(label), *map(_render_cell, cells)]) + r" \\")
            line_count += 1 + max(len(cell.details) for cell in cells)
    return pages


def _render_table(section: Section, table: Table) -> Iterator[str]:
    columns = [column for group in table.groups for column in group.columns]
    groups = [rf"\multicolumn{{{len(group.columns)}}}{{c}}{{{_escape_text(group.title)}}}" for group in table.groups]
    starts = list(accumulate((len(group.columns) for group in table.groups), initial=2))
    notes = " ".join(section.notes)
    lines_per_page = max(_LINES_PER_PAGE - len(notes) // _NOTE_CHARACTERS_PER_LINE, 10)
    for lines in _paginate_rows(table, 1 + len(columns), lines_per_page):
        yield from (
            r"\begin{table}[!htbp]\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape_text(section.title)}.}}\smallskip",
            rf"\fitwidth{{\begin{{tabular}}{{l{'c' * len(columns)}}}",
            r"\toprule",
            " & ".join(["", *groups]) + r" \\",
            "".join(rf"\cmidrule(lr){{{start}-{end - 1}}}" for start, end in pairwise(starts)),
            " & ".join(["Method", *map(_render_header, columns)]) + r" \\",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {_escape_text(notes)}}}",
            r"\end{table}",
            "",
        )
