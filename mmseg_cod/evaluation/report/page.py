"""The report as one self-contained HTML page without scripts."""

import io
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from mmseg_cod.evaluation.report.content import Content
from mmseg_cod.evaluation.report.examples import Example
from mmseg_cod.evaluation.report.figures import LineStyle
from mmseg_cod.evaluation.report.tables import get_direction_arrow
from mmseg_cod.io.text import escape_unprintable

THUMBNAIL_SIDE = 280


def render_page(
    content: Content,
    plots: Mapping[str, Mapping[str, bytes]],
    line_styles: Mapping[str, LineStyle],
    grid_examples: Sequence[Example],
    galleries: Mapping[str, Iterable[Example]],
) -> str:
    """Render page.html. ``plots`` has each dataset's SVG images, and ``galleries`` the examples under each title."""
    environment = Environment(
        loader=PackageLoader("mmseg_cod.evaluation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,  # Markup is a subclass
    )
    environment.filters |= {"arrow": get_direction_arrow, "base64": _encode_base64, "jpeg": _encode_jpeg}
    return environment.get_template("page.html").render(
        **content._asdict(), plots=plots, line_styles=line_styles, grid_examples=grid_examples, galleries=galleries
    )


def _encode_base64(content: bytes) -> str:
    return b64encode(content).decode()


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
