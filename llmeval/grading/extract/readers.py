"""What counts as an answer, for each grader: an expression, a number or a phrase."""

import re
from functools import lru_cache
from typing import Protocol

from llmeval.grading.equivalence.equality import members, sides
from llmeval.grading.equivalence.latex import normalize
from llmeval.grading.equivalence.measures import FUNCTION, split_unit
from llmeval.grading.equivalence.numerals import exact_value
from llmeval.grading.extract.prose import SPAN, UNDECIDED, concluding_value, opening_value, unmarked


class Reader(Protocol):
    """Each method gives an answer, UNDECIDED for a hedge, or None when the text holds neither."""

    def whole(self, text: str) -> str | None:
        """Read a box or a field."""

    def opening(self, text: str) -> str | None:
        """Read an answer that comes straight after a cue."""

    def sentence(self, text: str, cued: bool) -> str | None:
        """Read a sentence; `cued` if it is announced as the answer, or is the whole response."""

    def combine(self, answers: list[str]) -> str:
        """The one answer that these give together, or UNDECIDED."""


_WORD = rf"(?!{FUNCTION})[A-Za-z']{{2,}}"
_SENTENCE = re.compile(rf"(?:^|[ «])(?:{_WORD}[ »]+){{2}}.*\d|\d[^()]* \((?:or )?[^()]*(?:\d|[a-z]{{3}})")
_NO_ANSWER = re.compile(
    r"(?i)\b(?:correct|right|wrong|incorrect|follows?|below|above|not|unknown|unclear|null|same|that|this"
    r"|it|valid"
    r"|consistent|verified|confirmed|reasonable|step|cannot|sorry|know|integer|positive|negative)\b|:"
)


def _phrase(text: str) -> str:
    return re.split(
        r"[.!]$|(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!]\s|\n", unmarked(text).strip(" \n:"), maxsplit=1
    )[0].strip(" \"'“”")


class _Listing:
    def combine(self, answers: list[str]) -> str:
        return ", ".join(dict.fromkeys(answers))


class MathReader(_Listing):
    def whole(self, text: str) -> str | None:
        plain = normalize(text)
        if len(members(plain)) > 1 and not re.search(r"[a-z»] [«a-z]+ [«a-z]", plain):
            return text
        if _SENTENCE.search(re.sub(r"\b(?:and|or)\b", ",", plain)) and "\\" not in plain[:1]:
            words = text if re.search(SPAN, text) else re.sub("[«»]", " ", plain)
            return self.opening(words) or concluding_value(words) or text
        return text if plain else None

    def opening(self, text: str) -> str | None:
        return opening_value(text)

    def sentence(self, text: str, cued: bool) -> str | None:
        value = concluding_value(
            text, spelled=cued or bool(re.match(r"\W*(?:So|Therefore|Thus|Hence)\b", text))
        )
        if value is None and (
            bold := re.search(r"\b(?:is|are)(?: an?| on)? \*\*([A-Za-z ]{2,30})\.?\*\*\.?$", text)
        ):
            text, cued = bold[1], True
        if value is None and cued and len((phrase := _phrase(text)).split()) <= 3:
            return phrase if re.search("[A-Za-z]", phrase) and not _NO_ANSWER.search(phrase) else None
        return value


class NumberReader(MathReader):
    """One number. Units and percent signs are dropped, and a list of numbers is a hedge."""

    def whole(self, text: str) -> str | None:
        plain = normalize(text)
        if re.match(r"«[^«»]{2,}»|[A-Za-z]{2,}\b", plain) and re.search(r"\d", plain):
            return concluding_value(re.sub("[«»]", " ", plain))
        return super().whole(text)

    def sentence(self, text: str, cued: bool) -> str | None:
        value = super().sentence(text, cued)
        return value if not value or re.search(r"\d", normalize(value)) else None

    def combine(self, answers: list[str]) -> str:
        numbers = [bare_number(member) for answer in answers for member in members(normalize(answer))]
        values = {number if (value := exact_value(number)) is None else value for number in numbers}
        return numbers[0] if len(values) == 1 and is_number(numbers[0]) else UNDECIDED


def is_number(text: str) -> bool:
    """Whether normalized text is a number or a product: no variables, no range such as 16-18, no sum."""
    if exact_value(text) is not None:
        return True
    return bool(re.search(r"\d", text)) and not re.search(
        r"[^-\d.*/^{}()\[\]!:]|\d-", re.sub(r"\\[a-z]+ ?", "", text)
    )


@lru_cache(maxsize=4096)
def bare_number(text: str) -> str:
    """A normalized answer without the working before it and the unit after it."""
    number = split_unit(sides(text)[-1])[0]
    if short := re.fullmatch(r"([\d.]{1,30})([kKM])", number):
        return f"{short[1]}e{6 if short[2] == 'M' else 3}"
    return re.sub(r"(?<=\d)(?:/[a-z]+|/«[a-z ]+»|/-|:00)$", "", number)


class TextReader(_Listing):
    def whole(self, text: str) -> str | None:
        return re.sub(r"^\\text\w*\{(.*)\}$", r"\1", text)

    def opening(self, text: str) -> str | None:
        phrase = _phrase(text)
        return (
            phrase
            if phrase and not re.fullmatch(r"(?i)(?:in)?correct|right|wrong|as follows", phrase)
            else None
        )

    def sentence(self, text: str, cued: bool) -> str | None:
        return self.opening(text) if cued else None
