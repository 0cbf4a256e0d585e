"""The format-independent content of a report, which the HTML, Markdown and LaTeX renderers take."""

from typing import NamedTuple

from mmseg_cod.evaluation.report.conclusion import Conclusion
from mmseg_cod.evaluation.report.tables import Section


class Content(NamedTuple):
    conclusion: Conclusion
    sections: list[Section]
    measure_descriptions: dict[str, str]
    grid_caption: str | None
    """None if the report has no qualitative grid."""
