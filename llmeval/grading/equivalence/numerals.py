"""Exact values of numbers, as figures or words."""

import re
from fractions import Fraction
from functools import lru_cache

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), start=2)
}
# A dozen is a unit: a response ends in "7 dozen" when the question asks how many dozens.
MAGNITUDES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_SCALE = "|".join(MAGNITUDES)
SPELLED = re.compile(
    rf"\b(?:{_WORD})\b(?>(?:[ -](?:{_SCALE})(?: and(?= (?:{_WORD})\b))?\b|[ -](?:{_WORD})\b){{0,12}})"
    r"(?![ -](?:and a )?(?:half|halves|thirds?|quarters?|(?!month)[a-z]+ths?)\b)",
    re.IGNORECASE,
)

_DECIMAL = r"(?:\d{1,300}(?:\.\d{0,300})?|\.\d{1,300})"
_PLAIN = re.compile(rf"({_DECIMAL})(?:(?:[eE]|\*10\^\{{?)([-+]?\d{{1,3}})\}}?)?")
_FRACTION = re.compile(
    rf"(\d{{1,300}})? ?\\frac\{{(-?{_DECIMAL})\}}\{{(-?{_DECIMAL})\}}|"
    rf"(?:(\d{{1,300}}) )?({_DECIMAL})/(-?{_DECIMAL})"
)
_REPEATING = re.compile(r"(\d{0,300})\.(\d{0,300})\\(?:overline|bar)\{(\d{1,300})\}")


def spelled_value(words: str) -> int:
    """The value of a match of SPELLED, such as "two hundred and five"."""
    total = group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word == "hundred":
            group *= MAGNITUDES[word]
        elif word in MAGNITUDES:
            total, group = total + group * MAGNITUDES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return total + group


@lru_cache(maxsize=4096)
def exact_value(text: str) -> Fraction | None:
    """The value of a normalized integer, decimal, fraction or mixed number; None for anything else."""
    if text.isdecimal() and len(text) <= 300:
        return Fraction(int(text))
    sign = -1 if text.startswith("-") else 1
    digits = text[1:] if text.startswith(("-", "+")) else text
    if match := _PLAIN.fullmatch(digits):
        return sign * Fraction(match[1]) * Fraction(10) ** int(match[2] or 0)
    if match := _FRACTION.fullmatch(digits):
        whole, top, bottom = match.groups()[:3] if match[2] else match.groups()[3:]
        if Fraction(bottom):
            return sign * (int(whole or 0) + Fraction(top) / Fraction(bottom))
    if match := _REPEATING.fullmatch(digits):
        whole, fixed, period = match.groups()
        tail = Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
        return sign * (Fraction(f"0{whole}.{fixed}0") + tail)
    return None


def rounding_error(text: str) -> float:
    """How far a long decimal may lie from the value that it stands for. Zero for any other text.

    Six significant places after the point make a decimal long: 0.333333 is a third, and 0.333 is not.
    """
    match = re.fullmatch(r"-?(\d{0,300})\.(\d{6,300})", text)
    if not match or len((match[1] + match[2]).lstrip("0")) < 6:
        return 0.0
    return max(0.999 * 10.0 ** -len(match[2]), 1e-14 * abs(float(text)))
