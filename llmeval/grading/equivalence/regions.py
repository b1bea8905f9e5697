"""Write a condition on one variable as the intervals that it allows."""

import re

from llmeval.grading.equivalence.latex import split_outside_brackets

INEQUALITY = re.compile(r"([<>]|\\(?:le|ge|ne)(?![a-z]))")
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
    if holes := re.fullmatch(
        r"(?:[a-z] ?\\in ?)?\\mathbb\{R\} ?(?:\\setminus|\\backslash|-) ?\\\{([^,]*)\\\}", text
    ):
        return _without(holes[1])
    parts = [_interval(part) for part in split_outside_brackets(text, r",? ?\bor\b|\\cup") if part]
    return r"\cup".join(filter(None, parts)) if parts and all(parts) else None


def _without(point: str) -> str:
    return rf"(-\infty,{point})\cup({point},\infty)"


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
