"""Keep Arabic or Hebrew names from reordering the English around them."""

import re
from collections.abc import Sequence

from llmeval.text import printable

# The Unicode blocks of the scripts that run from right to left.
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_WORD = rf"{_LETTER}(?:{_LETTER}|[\w\u200c\u200d-])*"
IN_AN_SVG = re.compile(f"(?<=>)([^<>]*{_LETTER}[^<>]*)(?=</text>)")


def isolated(pattern: re.Pattern[str], text: str) -> str:
    """The text with Unicode's isolates around each match, for formats that have no markup to do it."""
    return pattern.sub("\u2068\\1\u2069", text)


def right_to_left(names: Sequence[str]) -> re.Pattern[str]:
    """Matches what must be set apart: a whole name with such letters, or else a run of such words.

    >>> right_to_left(["אב 2"]).findall("אב 2 beats גד הו, 3 to 1")
    ['אב 2', 'גד הו']
    """
    whole = sorted((printable(name) for name in names if re.search(_LETTER, name)), key=len, reverse=True)
    return re.compile("(" + "|".join([*map(re.escape, whole), f"{_WORD}(?: {_WORD})*"]) + ")")
