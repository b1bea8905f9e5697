"""Read which option of a multiple-choice question a text picks."""

import re
from collections.abc import Callable, Sequence

from llmeval.grading.equivalence.equality import members
from llmeval.grading.equivalence.latex import TEXT, normalize
from llmeval.grading.equivalence.numerals import exact_value
from llmeval.grading.extract.letters import option_texts
from llmeval.grading.extract.prose import HEDGE, UNDECIDED, concluding_value, opening_value, unmarked

_DECORATION = re.compile(rf"{TEXT}|\\(?:mathbf|boxed|quad)|\\[()\[\],;! ]|[{{}}]|(?<!\\)\$(?![\d.])")
_OPENING = re.compile(
    r"(?>(?:[\s:>#\"'“=•✅👉➡️-]|(?i:option|choice|letter|answer|therefore|thus|clearly|indeed|still|actually"
    r"|either"
    r"|most likely|probably|definitely)\b,?)*)"
    r"(?:[(\[]{1,2} ?([A-Za-z]) ?[)\]]|([A-Z])(?![\w'’]|/[a-z\d]| ?[=+*^×] ?\w)|([a-z])(?=\)|\.?[ \t]*"
    r"(?:\n|$)))"
)
# "A" and "I" are also words.
_AS_WORD = re.compile(r" (?!(?:is|since|because|as|and|or|which|with|for|but|given|based)\b)[a-z]")
# A story's people are often called A, B and C.
_AS_NAME = re.compile(
    r" (?:and [A-Z] together|has|can|will|alone|does|paid"
    r"|(?:take|get|need|earn|travel|work|receive|invest|pay|finishe?|complete|cover|run|walk)(?:s|e?d))\b"
)
_MENTION = re.compile(
    r"\b(?i:option|choice|answer|letter)s? +\(?([A-Z])\b|(?<![\w)])\(([A-Z])\)|(?<![^\s:])([A-Z])\)"
    r"|\b(?:is|be|choose|select|pick|with|matches|to|or|it's|[Ss]o|[Hh]ence|[Tt]herefore|[Tt]hus),? +([A-Z])"
    r"(?= *(?:[.,!]|$| or ))"
    r"|\b([A-Z])(?= +is (?:the )?(?:correct|right|answer|best|closest)\b| or [A-Z]\b)"
)
_SECOND_LETTER = re.compile(
    rf"(?:(?:(?!since|because)[^\n]){{0,40}}?[ (](?:or|and)(?: {HEDGE})*|[ )]*[,/&]"
    rf"|[^\n]{{0,40}}?[ (]{HEDGE}) *(?i:option "
    rf"|choice )? *\(?([A-Z])\b"
    r"(?!['’]| *(?:\) *)?(?:is|was|are|would|does|fails|forgets|ignores|can)\b| [=+])"
    r"|[^\n]{0,60}?(?:\n(?:- )?| (?<!not )(?=\(?[A-Z]\)))\(?([A-Z])[).] ?(?![^\n]*\b(?:is|was|would)\b)"
    r"[^\n]{0,25}?(?:\n|$|\s\(?[A-Z]\))|\s+([A-Z])(?:\s+[A-Z]\b|\s*$)"
)
_REJECTED_BEFORE = re.compile(
    r"(?i)(?:\bnot|n't(?: be)?|\bnor|neither|eliminat\w+|rules? out|unlike|rather than|instead of) +"
    r"(?:option |choice )?$"
)
_REJECTED_AFTER = re.compile(
    r"(?i)[^,;]{0,30}?(?:\b(?:not|wrong|incorrect|false|too|fails?|forgets?|ignores?|would|eliminated|no"
    r"(?! +of))\b|n't|[✗❌])"
)
# An equation that ends in variables, such as "v = d/t", is a step, and replaces no earlier answer.
_FORMULA = re.compile(r"=[^=]*(?<![\\A-Za-z])(?<!\d )[a-z](?![A-Za-z])[^=]*$")
_NONE = re.compile(r"(?i)\W*none(?: of (?:these|them|the above|the (?:given )?(?:options|choices)))?\W*")


def same_option(first: str, second: str, texts: dict[str, str]) -> bool:
    """Whether two letters are one, or stand before the same value."""
    if first == second or first not in texts or second not in texts:
        return first == second
    a, b = normalize(texts[first]), normalize(texts[second])
    return a == b or (exact_value(a) is not None and exact_value(a) == exact_value(b))


def _plain(text: str) -> str:
    return _DECORATION.sub(" ", unmarked(text))


class ChoiceReader:
    """Answers are letters. A value stands for the option that `equal` says it is."""

    def __init__(self, options: Sequence[str] | None, equal: Callable[[str, str], bool]) -> None:
        self._texts = option_texts(options)
        self._letters = "".join(self._texts) or "ABCDEFGHIJ"
        self._equal = equal

    def whole(self, text: str) -> str | None:
        letter = self._opening_letter(text) or self._named(text) or self.sentence(text, True)
        return letter or (None if _FORMULA.search(text) else UNDECIDED)

    def opening(self, text: str) -> str | None:
        letter = self._opening_letter(text)
        if letter is not None:
            return letter
        line = re.split(r"\.\s|\n", unmarked(text).strip(" \n:"), maxsplit=1)[0]
        if (mentioned := self._mentioned(line)) is not None:
            return mentioned
        value = opening_value(text)
        if value is None:
            return self._named(line, by_value=False)
        return self._named(line, by_value=False) or self._named(value) or UNDECIDED

    def sentence(self, text: str, cued: bool) -> str | None:
        if (cued or re.fullmatch(r"\W*[A-Z]\W*", text)) and (
            letter := self._opening_letter(text)
        ) is not None:
            return letter
        if (letter := self._mentioned(text)) is not None:
            return letter
        if re.search(r"(?i)\b(?:options?|choices?)\b", text) and _REJECTED_AFTER.search(text):
            return None
        value = concluding_value(text)
        if value is None:
            return self._named(re.split(r"\bis\b", unmarked(text))[-1], by_value=False)
        return self._named(value) or UNDECIDED

    def combine(self, answers: list[str]) -> str:
        agree = all(same_option(answers[0], answer, self._texts) for answer in answers)
        return answers[0] if agree else UNDECIDED

    def _opening_letter(self, text: str) -> str | None:
        plain = _plain(text)
        match = _OPENING.match(plain)
        if not match or (letter := match[match.lastindex or 0].upper()) not in self._letters:
            return None
        if match[2] in ("A", "I") and _AS_WORD.match(plain, match.end()):
            return None
        if match[2] and _AS_NAME.match(plain, match.end()):
            return None
        if re.match(r" *\?| +is (?:not|wrong|incorrect)", plain[match.end() :]):
            return UNDECIDED
        rest = plain[match.end() :]
        # An option such as "Both A and B" has letters of its own.
        own = self._texts.get(letter, "")
        second = _SECOND_LETTER.match(rest.replace(own, "", 1) if own else rest)
        other = second[second.lastindex or 0] if second else letter
        return self.combine([letter, other]) if other in self._letters else letter

    def _mentioned(self, text: str) -> str | None:
        plain = _plain(text)
        letters = [
            letter
            for match in _MENTION.finditer(plain)
            if (letter := match[match.lastindex or 0]) in self._letters
            and not _REJECTED_BEFORE.search(
                plain[max(0, match.start() - 30) : match.start(match.lastindex or 0)].rstrip("(")
            )
            and not _REJECTED_AFTER.match(plain[match.end() :].partition(" (")[0])
        ]
        return self.combine(letters) if letters else None

    def _named(self, text: str, by_value: bool = True) -> str | None:
        """The option whose text or value this is."""
        plain = re.sub("[«» ]", "", normalize(text)).casefold()
        none = _NONE.fullmatch(_plain(text))
        letters = [
            letter
            for letter, option in self._texts.items()
            if (none and _NONE.fullmatch(option))
            or plain == re.sub("[«» ]", "", normalize(option)).casefold()
        ]
        if not letters and by_value and re.search(r"\d", text) and len(members(normalize(text))) < 9:
            letters = [letter for letter, option in self._texts.items() if self._equal(text, option)]
        return self.combine(letters) if letters else None
