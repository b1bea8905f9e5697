"""Split a value from the unit that follows it."""

import re

from llmeval.grading.equivalence.numerals import MAGNITUDES, SPELLED, exact_value, spelled_value

_SPELLINGS = {
    "mm": "mm|millimet(?:er|re)s?",
    "cm": "cms?|centimet(?:er|re)s?",
    "mph": "mph|miles (?:per|an) hour",
    "kph": "kmph|kph|kms?/h(?:ou)?r?|(?:km|kilomet(?:er|re)s) (?:per|an) hour",
    "km": "kms?|kilomet(?:er|re)s?",
    "m": "met(?:er|re)s?",
    "in": "inch(?:es)?",
    "ft": "ft|feet|foot",
    "yd": "yds?|yards?",
    "mi": "miles?",
    "kg": "kgs?|kilograms?",
    "g": "gms?|grams?",
    "lb": "lbs?|pounds?",
    "oz": "oz|ounces?",
    "ml": "ml|millilit(?:er|re)s?",
    "l": "lit(?:er|re)s?",
    "s": "secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "hrs?|hours?",
    "day": "days?",
    "week": "weeks?",
    "month": "months?",
    "year": "yrs?|years?",
    "dollar": "dollars?|usd",
    "cent": "cents?",
    "°": "°|deg|degrees?",
    "rad": "rad|radians?",
    "%": "%|percent|per cent",
    "am": r"a\.m\.?|am",
    "pm": r"p\.m\.?|pm",
}
UNIT = rf"(?i:{'|'.join(_SPELLINGS.values())})(?![A-Za-z])"
MAGNITUDE = rf"(?i:{'|'.join(MAGNITUDES)})\b"
FUNCTION = r"(?:sqrt|cbrt|(?:arc)?(?:sin|cos|tan|cot|csc|sec)h?|log|ln|exp|pi)(?![a-z])"

_KNOWN = [(unit, re.compile(rf"(?:{spelling})(?![a-z])")) for unit, spelling in _SPELLINGS.items()]
# Words stand in «» when they come from \text.
_START = re.compile(
    rf"«|(?<![\\A-Za-z«])(?:{UNIT}|(?<= )(?!{FUNCTION})[A-Za-z]{{3}})|[°%]|(?<=\d )[mgshlL]\b"
)
_WORDS_ONLY = re.compile(r"(?>(?:[^\W\d]|[ «»°%/.'()-]|\^\{?[23]\}?)*)")
_QUALIFIER = re.compile(r"\b(?:or|not|plus|minus|squared|cubed|factorial|pi|halves|thirds|fifths)\b")
_BASE = re.compile(
    r"(-?\d[\dA-F.]*+|[A-F][\dA-F]++)(?:_\{?\(?(\d+|[a-z]+)\)?\}?| ?\(?«? ?base ?»? ?(\d+)»?\)?)"
)


def split_unit(text: str) -> tuple[str, str]:
    """A normalized answer's value, and its unit: a known one, "base N", "mod N", or "" for none or any other.

    Magnitudes go into the value: "3 million dollars" gives ("3000000", "dollar").
    """
    if base := _BASE.fullmatch(text):
        name = base[2] or base[3]
        return base[1], f"base {spelled_value(name) if SPELLED.fullmatch(name) else name}"
    if residue := re.fullmatch(r"(\d+) ?(?:\\pmod ?\{?|\(«?mod»? ?)(\d+)[})]?", text):
        return residue[1], f"mod {residue[2]}"
    for start in _START.finditer(text, 1):
        value, rest = text[: start.start()].strip(), text[start.start() :]
        if not _WORDS_ONLY.fullmatch(rest):
            continue
        words = " ".join(re.sub("[«»()]", " ", rest).lower().split())
        has_value = re.search(r"[\d\\]", value) and not value.endswith(tuple("+-*/=^_({<>«"))
        if not has_value or re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
            break
        if _QUALIFIER.search(words) and not re.match(rf"(?:{UNIT}|units?) (?:squared|cubed)", words):
            break
        while (first := words.partition(" "))[0] in MAGNITUDES and len(value) < 300:
            number, scale = exact_value(value), MAGNITUDES[first[0]]
            value, words = f"({value})*{scale}" if number is None else str(number * scale), first[2]
        words = re.sub(r"^(?:square|sq\.?|cubic) ", "", words)
        unit = next((unit for unit, spelling in _KNOWN if spelling.match(words)), "")
        return value, unit or (words if words in _SPELLINGS else "")
    return text, ""
