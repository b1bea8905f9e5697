"""The options of a multiple-choice question, by letter."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_LETTERED = re.compile(r"\s*\(?([A-Za-z])\s?[).:](?:\s*\1\))?\s*(.*)", re.DOTALL)


def option_texts(options: Sequence[str] | None) -> dict[str, str]:
    """Each option's text under its letter, whether or not the options carry their letters.

    >>> option_texts(["A)18", "B)24"]) == option_texts(["18", "24"]) == {"A": "18", "B": "24"}
    True
    """
    texts = dict(zip(ascii_uppercase, map(str, () if options is None else options), strict=False))
    bare = {
        letter: match[2].strip()
        for letter, text in texts.items()
        if (match := _LETTERED.match(text)) and match[1].upper() == letter
    }
    return bare if len(bare) == len(texts) else texts


def option_letter(reference: str, options: Sequence[str] | None) -> str | None:
    """The letter of the option that a reference names: as "B", "(b)", "B)24" or "24"."""
    texts, reference = option_texts(options), reference.strip()
    if match := re.fullmatch(r"\(?([A-Za-z])[).]?", reference):
        letter = match[1].upper()
        if letter in texts or not texts:
            return letter
    match = _LETTERED.match(reference)
    for letter, text in texts.items():
        if text == reference or (match and (match[1], match[2]) == (letter, text)):
            return letter
    return None
