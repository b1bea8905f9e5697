"""A page as one HTML file, with no script and nothing to fetch."""

import base64
import io
import math
import re
import warnings
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from llmeval.report.direction import IN_AN_SVG, isolated, right_to_left
from llmeval.report.elements import SIGNATURE, Bars, Chart, Document
from llmeval.report.plots import PAGE_STYLE
from llmeval.text import printable

# By the number of plots in a row. On a phone, a plot that has a row to itself is drawn again, narrower.
_INCHES_WIDE = {1: 8.0, 2: 3.9, 3: 2.7}


def as_html(page: Document) -> str:
    templates = Environment(
        loader=PackageLoader("llmeval", "report"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"kind": lambda block: type(block).__name__, "picture": _picture, "placed": _placed}
    templates.filters["prose"] = partial(_prose, right_to_left(page.names))
    return templates.get_template("page.html.jinja").render(page=page, signature=Markup(SIGNATURE))


def _prose(right_to_left_name: re.Pattern[str], text: str) -> Markup:
    """The text as HTML, with each right-to-left name in a <bdi> element."""
    pieces = right_to_left_name.split(printable(text))
    pieces[1::2] = [Markup("<bdi>{}</bdi>").format(name) for name in pieces[1::2]]
    return Markup().join(pieces)


def _placed(bars: Bars, row: int) -> list[str]:
    """Where a row's bar starts, has its dot and ends, in percent of the scale; nothing without a range."""
    left, right = bars.scale
    if any(map(math.isnan, bars.ranges[row])):
        return []
    shares = sorted(min(max((value - left) / (right - left or 1), 0), 1) for value in bars.ranges[row])
    return [f"{100 * share:.1f}" for share in shares]


def _picture(chart: Chart, across: int) -> Markup:
    """The chart as the data URL of an SVG, which in an <img> can neither run nor fetch anything."""
    # Slow to load, and a leaderboard may have no plot.
    import matplotlib.style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    svg = io.StringIO()
    with matplotlib.style.context(["default", PAGE_STYLE]), warnings.catch_warnings():
        # The browser draws the letters, with its own fonts.
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not support")
        figure = Figure((_INCHES_WIDE[across], chart.inches_high), dpi=72)
        FigureCanvasSVG(figure)
        chart.draw(figure.subplots())
        # A figure that owns its layout is drawn twice when it is saved.
        ConstrainedLayoutEngine().execute(figure)
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=blank)
    drawn = isolated(IN_AN_SVG, svg.getvalue()).encode()
    return Markup(f"data:image/svg+xml;base64,{base64.b64encode(drawn).decode()}")
