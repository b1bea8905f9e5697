"""A page as one HTML file, with no script and nothing to fetch."""

import base64
import io
import warnings
from typing import Any

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from llmeval.report.blocks import SIGNATURE, Chart, Page
from llmeval.report.plots import GREY, INK
from llmeval.text import printable

# By the number of plots in a row. On a phone, a plot that has a row to itself is drawn again, narrower.
_INCHES_WIDE = {1: 8.0, 2: 3.9, 3: 2.7}
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "llmeval",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
}


def as_html(page: Page) -> str:
    templates = Environment(
        loader=PackageLoader("llmeval", "report"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"kind": lambda block: type(block).__name__, "picture": _picture}
    return templates.get_template("page.html.jinja").render(page=page, signature=Markup(SIGNATURE))


def _picture(chart: Chart, across: int) -> Markup:
    """A data URL. An SVG in an <img> can neither run nor fetch anything."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the letters, with its own fonts.
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not support")
        figure = Figure((_INCHES_WIDE[across], chart.inches_high), layout="constrained")
        chart.draw(figure.subplots())
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=blank)
    return Markup(f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}")
