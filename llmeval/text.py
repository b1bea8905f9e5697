"""Show results, and users' text, safely."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LARGE_NUMBERS = ((1e9, " billion"), (1e6, " million"), (1, ""))


def printable(text: object) -> str:
    """Spell out the control characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int = 4) -> str:
    """
    >>> listing(["a", "b", "c"]), listing("abcdef")
    ('a, b and c', 'a, b, c and 3 others')
    """
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} others"]
    return f"{', '.join(first)} and {last}" if first else last


def figure(value: float, style: str = ".4f") -> str:
    return "-" if math.isnan(value) else format(value, style)


def evidence(e_value: float, against: str) -> str:
    """An e-value as betting odds, rounded down so that it never seems to reach a threshold that it misses.

    >>> for e_value in (1.92e7, 157.3, 19.99, 0.4, math.inf):
    ...     print(evidence(e_value, "a tie"))
    Evidence: 19 million to 1 against a tie
    Evidence: 157 to 1 against a tie
    Evidence: 19 to 1 against a tie
    Evidence: none so far against a tie
    Evidence: over a trillion to 1 against a tie
    """
    if not e_value >= 1.1:
        return f"Evidence: none so far against {against}"
    size, word = next((size, word) for size, word in _LARGE_NUMBERS if e_value >= size)
    count = min(e_value, 1e12) / size
    odds = f"{math.floor(count * 10) / 10:g}" if count < 10 else f"{math.floor(count):,}"
    return f"Evidence: {'over a trillion' if e_value > 1e12 else odds + word} to 1 against {against}"


def span(low: float, high: float, style: str) -> str:
    return "-" if math.isnan(low) else f"[{low:{style}}, {high:{style}}]"


def decimal_style(*widths: float) -> str:
    """A format with four decimals, or as many as show two digits of the narrowest interval.

    >>> decimal_style(0.1), decimal_style(0.1, 0.00003), decimal_style(0, math.inf)
    ('.4f', '.6f', '.4f')
    """
    needed = [1 - math.floor(math.log10(width)) for width in widths if 1e-12 < width < math.inf]
    return f".{max([4, *needed])}f"


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> str:
    """A plain table: the first `names` columns flush left, and the others flush right."""
    lines = [[printable(cell).replace("\n", " ") for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    styles = [f"{'<' if place < names else '>'}{width}" for place, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, styles)).rstrip() for line in lines)


def plain(value: Any) -> Any:
    """A result as data for JSON. Strict JSON has no NaN or infinity, so they become null."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "columns"):
        return plain(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return [plain(item) for item in value] if isinstance(value, Sequence) else str(value)


class Displayed:
    """A result that shows as its `str` at a prompt and in Jupyter. Use with `dataclass(repr=False)`."""

    def __repr__(self) -> str:
        return printable(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>'
