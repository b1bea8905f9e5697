"""Write a condition on one variable as the intervals that it allows."""

import math
import re
from itertools import pairwise

from llmeval.grading.equivalence.latex import split_outside_brackets
from llmeval.grading.equivalence.numerals import exact_value

INEQUALITY = re.compile(r"([<>]|\\(?:le|ge|ne)(?![a-z]))")
HOLES = re.compile(
    r"(?:[a-z] ?\\in ?)?(?:\\mathbb\{R\}|(?P<interval>[(\[][^,]+,[^,]+[)\]]))"
    r" ?(?:\\setminus|\\backslash|-) ?\\\{(?P<points>.*)\\\}"
)
_LINE = r"(-\infty,\infty)"
_INFINITIES = {r"-\infty": -math.inf, r"\infty": math.inf}
_FLIPPED = {">": "<", r"\ge": r"\le"}
_VARIABLE = re.compile(r"[A-Za-z]|\\(?:theta|alpha|lambda)")


def ascending(text: str) -> list[str]:
    """The terms and signs of a chain of inequalities, turned to run from small to large."""
    chain = [part.strip() for part in INEQUALITY.split(text)]
    if len(chain) > 1 and all(sign in _FLIPPED for sign in chain[1::2]):
        return [_FLIPPED.get(part, part) for part in reversed(chain)]
    return chain


def as_intervals(text: str) -> str | None:
    r"""A normalized condition, such as "x<1 or x \ge 2", as a union of intervals. None for other text."""
    if holes := HOLES.fullmatch(text):
        return _without(holes["points"], holes["interval"] or _LINE)
    parts = [_interval(part) for part in split_outside_brackets(text, r",? ?\bor\b|\\cup") if part]
    return r"\cup".join(filter(None, parts)) if parts and all(parts) else None


def _without(points: str, interval: str = _LINE) -> str | None:
    """An interval less some points inside it. None where their order is not known."""
    low, high = (end.strip() for end in interval[1:-1].split(","))
    holes = [point.strip() for point in points.split(",")]
    if len(holes) > 1 or interval != _LINE:
        found = {point: _INFINITIES.get(point, exact_value(point)) for point in (low, high, *holes)}
        values = {text: value for text, value in found.items() if value is not None}
        if len(values) < len(found) or not all(values[low] < values[hole] < values[high] for hole in holes):
            return None
        holes.sort(key=values.__getitem__)
    pieces = r")\cup(".join(f"{start},{end}" for start, end in pairwise([low, *holes, high]))
    return f"{interval[0]}{pieces}{interval[-1]}"


def _interval(text: str) -> str | None:
    chain = ascending(text)
    if len(chain) == 1:
        return None
    places = [at for at in range(0, len(chain), 2) if _VARIABLE.fullmatch(chain[at])]
    if len(chain) == 3 and places == [0] and chain[1] == r"\ne":
        return _without(chain[2])
    if len(chain) == 3 and len(places) == 1:
        chain = [r"-\infty", "<", *chain] if places == [0] else [*chain, "<", r"\infty"]
    elif len(chain) != 5 or 2 not in places:
        return None
    low, left, _, right, high = chain
    if not {left, right} <= {"<", r"\le"}:
        return None
    return f"{'(' if left == '<' else '['}{low}, {high}{')' if right == '<' else ']'}"
