"""Put users' names in a sentence or on matplotlib axes, as they are written."""

import unicodedata
from functools import cache
from itertools import accumulate
from typing import Any

from llmeval.text import printable

# A headline has the whole name. Repeated in full, a long one would push the figures off the first screen.
_LONGEST_IN_A_SENTENCE = 44


def brief(name: str) -> str:
    return shortened(name, _LONGEST_IN_A_SENTENCE)


def shortened(name: object, columns: int) -> str:
    """One line, cut in the middle: the names of two checkpoints often differ only at the end.

    >>> shortened("organisation/model-step-1000", 17)
    'organisa…tep-1000'
    """
    text = " ".join(printable(name).replace("\ufffe", "").replace("\uffff", "").split())
    letters: list[str] = []
    for letter in text:
        # A vowel sign or a tone mark stays with its consonant.
        if letters and unicodedata.category(letter).startswith("M"):
            letters[-1] += letter
        else:
            letters.append(letter)
    widths = list(map(_width, letters))
    if sum(widths) <= columns:
        return text
    room = (columns - 1) // 2
    head = sum(used <= room for used in accumulate(widths))
    tail = sum(used <= room for used in accumulate(reversed(widths)))
    return "".join([*letters[:head], "…", *letters[len(letters) - tail :]])


def _width(letter: str) -> int:
    spacing = sum(unicodedata.category(mark) == "Mc" for mark in letter)
    return 1 + spacing + (unicodedata.east_asian_width(letter[0]) in "WF")


def told_apart(names: list[str], columns: int) -> list[str]:
    """Shortened names. Where two would read alike, each is cut just before the place where they differ."""
    short = [shortened(name, columns) for name in names]
    for alike in {name for name in short if short.count(name) > 1}:
        places = [place for place, name in enumerate(short) if name == alike]
        letters = zip(*(names[place] for place in places), strict=False)
        start = next((at for at, column in enumerate(letters) if len(set(column)) > 1), 0)
        for place in places if start > columns // 4 else ():
            short[place] = shortened(f"…{names[place][start - columns // 4 :]}", columns)
    return short


def literal(text: str) -> dict[str, Any]:
    """Text properties: no `$` starts a formula, and other fonts supply letters that the usual one lacks."""
    from matplotlib import font_manager, rcParams

    families = list(rcParams["font.family"])
    # An SVG that keeps its text as text leaves the fonts to the browser.
    if not text.isascii() and rcParams["svg.fonttype"] != "none":
        usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        lacking = (letter for letter in text if not usual.get_char_index(ord(letter)))
        families += dict.fromkeys(filter(None, map(_family_with, lacking)))
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@cache
def _family_with(letter: str) -> str | None:
    from matplotlib import font_manager

    for font in font_manager.fontManager.ttflist:
        upright = font.style == "normal" and font.weight in (400, "normal")
        if upright and not font.name.startswith("Last Resort"):
            try:
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
            except (OSError, RuntimeError):
                continue  # Removed since matplotlib listed it, or a bitmap font.
    return None
