"""Read a judge's verdict from its reply, and its expected value from the log-probabilities."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from llmeval.grading.extract.thinking import strip_thinking
from llmeval.judges.protocol import Reply, Score, Token

_DECORATION = " \t\r\n*_`\"'[]()<>{}$#.,:;!"
_EMOJI = "✅❌✓✔✗✘⭐\ufe0f"
_FILLER = rf"""(?:\\(?:boxed|text(?:bf)?)\{{|<\|begin_of_box\|>|[\s*_`"'“”(\[\]<>{{}}$\\{_EMOJI}]){{0,12}}"""
# What may follow a verdict. "no errors", "yes or no", "4.5" and "1-5" are not verdicts.
_CLOSING = r"""[*_`"'”)\]>}$]{0,6}"""
_END = (
    rf"(?={_CLOSING}(?:[ \t]*(?:\r|\n|$|[(<;!}}|。{_EMOJI}])|[.,](?!\d)|(?::|[ \t]+-|[ \t]*[–—])[ \t]*[^\d\s]"
    r"| (?:stars?|because|is better)\b))"
)
_ANNOUNCED = re.compile(
    r"(?i)(?:^|\n|[.!] )[ *#>_-]*(?:(?:my|final|overall|corrected|revised|updated)[ *]+)*\Z"
)
# A verdict that is listed alone must be likelier than all else together, or the others are unknown.
_LEAST_MASS = 0.5
# The share of probability that may go to tokens which begin several verdicts: it moves a score little.
_NEGLIGIBLE = 0.01


def _as_seen(texts: Sequence[str]) -> str:
    """The texts as a judge may quote them: in plain letters, and without invisible ones."""
    text = "\n".join(texts)
    if text.isascii():
        return text
    invisible = {ord(letter): None for letter in set(text) if unicodedata.category(letter) in ("Cf", "Mn")}
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFC", text).translate(invisible))


def unused_suffix(word: str, texts: Sequence[str]) -> str:
    """Nothing, or a code that makes `word` absent from the texts. Being their hash, it cannot be planted."""
    joined = _as_seen(texts)
    start = r"(?<![^\W_])" if word[0].isalnum() else ""
    if not re.search(start + re.escape(_as_seen([word])), joined, re.IGNORECASE):
        return ""
    return "-" + hashlib.sha256(joined.encode(errors="replace")).hexdigest()[:6].upper()


class Scale:
    """The verdicts that a judge may give, their values, and the word that announces one.

    >>> Scale("Verdict", {"yes": 1, "no": 0}).read(Reply("It adds up.\\n**Verdict:** Yes"), graded=[])
    Score(stated=1, expected=None)
    """

    def __init__(self, marker: str, values: Mapping[str, float]) -> None:
        self.marker = marker
        self.spellings = list(values)
        self.values = {verdict.lower(): value for verdict, value in values.items()}
        choices = "|".join(map(re.escape, sorted(self.values, key=len, reverse=True)))
        top = re.escape(max(self.values, key=self.values.__getitem__))
        out_of = rf"(?:(?<=\d)\.0)?(?:\*{{0,2}} ?(?:/|out of) ?{top}(?<=\d))?"
        # "3, maybe 4" is a hedge, and "4 (out of 10)" is on another scale.
        hedge = rf"(?:(?:or|maybe|perhaps) )*(?:{choices})\W*?(?:\n|$)|out of (?!{top}\b)\d"
        self._verdict = rf"(?P<verdict>{choices}){out_of}(?!{_CLOSING}(?:, | ?\()(?:{hedge})){_END}"
        self._anywhere = re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)
        self._opening = re.compile(_FILLER + self._verdict, re.IGNORECASE)

    def instruction(self, graded: Sequence[str]) -> str:
        marker = self.marker + unused_suffix(self.marker, graded)
        return f'End with a line of the form "{marker}: X", where X is one of: {", ".join(self.spellings)}.'

    def read(self, reply: Reply, graded: Sequence[str]) -> Score | None:
        """The judge's own verdict on the `graded` texts, or None. A reply that was cut off has none."""
        found = self._find(reply.text, graded) if reply.status == "ok" else None
        if found is None:
            return None
        return Score(self.values[found["verdict"].lower()], self._expected(reply.logprobs or (), found))

    def _find(self, text: str, graded: Sequence[str]) -> re.Match[str] | None:
        """The match of the verdict, in the text without its thinking."""
        visible = strip_thinking(text).strip()
        suffix = unused_suffix(self.marker, graded)
        matches = self._marked(visible, suffix)
        if not matches and suffix:
            # The judge left the code out, so a verdict that the graded text also holds may be a quotation.
            after_marker = re.compile(rf"{re.escape(self.marker)}(?=(.{{0,240}}))", re.IGNORECASE | re.DOTALL)
            planted = self._mentioned(after_marker.findall("\n".join([*graded, _as_seen(graded)])))
            matches = [
                match for match in self._marked(visible, "") if match["verdict"].lower() not in planted
            ]
        elif matches and _retraction(self.marker + suffix).search(visible, matches[-1].end()):
            return None
        # A passing mention ("with a source, the rating is 5") may be an aside or a change of mind.
        announced = [
            match
            for match in matches
            if _ANNOUNCED.search(visible, max(0, match.start() - 60), match.start())
        ]
        if announced and announced[-1]["verdict"].lower() != matches[-1]["verdict"].lower():
            return None
        match = matches[-1] if matches else self._alone(visible)
        # Ignoring case also matches letters, such as the long s, that lower() leaves alone.
        return match if match and match["verdict"].lower() in self.values else None

    def _marked(self, text: str, suffix: str) -> list[re.Match[str]]:
        return list(_marked_pattern(self.marker + suffix, self._verdict).finditer(text))

    def _alone(self, text: str) -> re.Match[str] | None:
        """The match if the reply is only a verdict. One that opens with "Yes," may go on to deny it."""
        match = self._opening.match(text)
        rest = text[match.end() :].removeprefix("<|end_of_box|>") if match else ""
        return None if rest.strip(_DECORATION + _EMOJI) else match

    def _mentioned(self, texts: Sequence[str]) -> set[str]:
        return {word.lower() for text in texts for word in self._anywhere.findall(text)}

    def _expected(self, tokens: Sequence[Token], found: re.Match[str]) -> float | None:
        """Σ value × probability over the verdicts, at the token that spells the stated one."""
        stated, place = found["verdict"].lower(), _locate(tokens, found)
        if place is None:
            return None
        index, lead = place
        chosen, top = tokens[index]
        masses = dict.fromkeys(self.values, 0.0)
        unclear = 0.0
        for token, logprob in top.items():
            word, mass = token.removeprefix(lead).strip(_DECORATION).lower(), math.exp(min(logprob, 0))
            begun = [verdict for verdict in self.values if word and verdict.startswith(word)]
            # Where "10" is a token of its own, "1" is not its beginning.
            if word in begun and all(_offered(verdict, top) for verdict in begun):
                begun = [word]
            if len(begun) == 1:
                masses[begun[0]] += mass
            elif word in begun and token == chosen:
                following = tokens[index + 1][1] if index + 1 < len(tokens) else {}
                masses[word if following else stated] += mass
                for rest, rest_logprob in following.items():
                    if rest and word + rest.lower() in begun:
                        share = mass * math.exp(min(rest_logprob, 0))
                        masses[word + rest.lower()] += share
                        masses[word] -= share
            elif begun:
                unclear += mass
        total = sum(masses.values())
        # A verdict that is both unlikely and the only one listed says nothing about the others.
        compared = total >= _LEAST_MASS or sum(mass > 0 for mass in masses.values()) > 1
        if not compared or unclear > _NEGLIGIBLE * total or masses[stated] <= 0:
            return None
        return sum(self.values[verdict] * mass for verdict, mass in masses.items()) / total


@lru_cache(maxsize=64)
def _marked_pattern(marker: str, verdict: str) -> re.Pattern[str]:
    # Under a heading or inside a tag, the verdict stands alone: "1. It is clear" is no rating.
    heading = r"(?:\**[ \t]*\n|>)(?=\W{0,9}\w+[^\w\n]*(?:\n|$|</))"
    link = rf"(?: \(\d+[-–]\d+\))?(?:{_FILLER}(?:[:=：]|is\b:?| [-–—] )|{heading}){_FILLER}"
    lead = r"(?:response[ _]|an? (?=[a-z]{3}))?"
    return re.compile(rf"(?<![^\W_]){re.escape(marker)}{link}{lead}{verdict}", re.IGNORECASE)


def _retraction(marker: str) -> re.Pattern[str]:
    """The pattern of a line that announces another verdict, after the last readable one."""
    return re.compile(rf"\n[ *#]{{0,8}}(?:final )?{re.escape(marker)}\**:", re.IGNORECASE)


def _offered(verdict: str, top: Mapping[str, float]) -> bool:
    return any(token.strip(_DECORATION).lower() == verdict for token in top)


def _locate(tokens: Sequence[Token], found: re.Match[str]) -> tuple[int, str] | None:
    """The index of the token in which the verdict begins, and that token's text before it.

    Tokens may include the thinking, mangle non-ASCII text or skip forced text, so they are not aligned
    by offset. The verdict is the k-th last time that its word occurs, in the reply and in the tokens alike.
    """
    word = re.compile(rf"(?<![^\W_]){re.escape(found['verdict'])}(?![^\W_])", re.IGNORECASE)
    later = len(word.findall(found.string[found.start("verdict") :]))
    joined = "".join(token for token, _ in tokens)
    starts = [match.start() for match in word.finditer(joined)]
    if not later or len(starts) < len(word.findall(found.string)):
        return None
    offset = starts[-later]
    for index, (token, _) in enumerate(tokens):
        if offset < len(token):
            return index, token[:offset]
        offset -= len(token)
    return None
