"""Find the answer of a text that marks none: a headline, or the value in its closing sentence."""

import re

from llmeval.grading.equivalence.equality import MAX_ANSWER
from llmeval.grading.extract.prose import SPAN, UNDECIDED, unmarked
from llmeval.grading.extract.readers import Reader

# Characters: room for the longest answer and the remarks after it.
_TAIL = 2 * MAX_ANSWER
_SENTENCE_END = re.compile(
    rf"{SPAN}|(?P<end>[.!?。](?<!\bRs\.)(?<![ap]\.m\.)(?<!approx\.)(?<!\bMr\.)(?<!\bMrs\.)"
    r"[*\"]{0,3}(?:\s+|\Z)|\n\s*)"
)
_BULLET = re.compile(r"^ *(?:[-*•]|\d{1,2}[.)]) +(?=\S)", re.MULTILINE)
_CONCLUSION = re.compile(
    r"(?i)\W*(?:therefore|thus|hence|so|in total|altogether|in all|finally|in conclusion|however|since)\b"
)
_SIDE_NOTE = re.compile(
    r"(?i)\W*(?:(?:let(?:'s| me| us)|we can|to|quick|sanity) )?"
    r"(?:(?:double[- ])?check(?!ing acc)|verif|confirm|note\b|explanation|let me know|would you|do you want"
    r"|here(?:'s|’s| is) (?:why|how))"
)
_UNFINISHED = re.compile(
    r"(?:[-+/=×÷,:(\[{\\]|\s\*|\\(?:times|cdot|frac|sqrt|div)|<<[^<>]*|\b(?:the|an|of|to|by|and|or|is|are"
    r"|we|so"
    r"|then|that|with|for|be|as|if|but|me|has|gives?|need|not|which|[Tt]he))\Z"
)
_NO_CONCLUSION = re.compile(
    r"(?i)\b(?:can(?:not|'t| not)|unable to|impossible to|not possible to) (?:be )?"
    r"(?:tell|say|determin|answer|solv|decid|know|comput|calculat)"
    r"|\b(?:not sure|unsure|do(?:n't| not) know|(?:not enough|insufficient|need more) information)"
    r"|\b(?:this|that|which) (?:is (?:not (?:correct|right|possible)|wrong|incorrect)|does(?:n't| not) work)"
    r"|^\W*(?:next|now|first|then|wait|hmm+)?,? ?"
    r"(?:let(?: me(?! know)|'s| us)|(?:we|I) (?:still |now )?(?:need|have) to)\b(?: try|[^=]*$)"
    r"|^\W*(?:(?:wait|hmm+)\W*$|(?:or )?(?:maybe|perhaps)\b)"
)
_BOLD_RESULT = re.compile(r"[A-Z][^*]*\*\*[^*\d]*\d[^*]*\*\*[^*]*[.:]")
_BREAKDOWN = re.compile(r"\s++(?:[A-Za-z ]{1,30}:\s++)?(?>(?:[-•] (?![^\n]*(?i:total))[^*\n]++\s*+)+)")
_BARE = re.compile(r"\W*(?:[\d,.]+\W*|[A-Z][).:].{0,40})")


def sentences(text: str) -> list[str]:
    text = _BULLET.sub("", text)
    ends = [match.end() for match in _SENTENCE_END.finditer(text) if match["end"]]
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if re.search(r"[^\W_]|∞", piece)]


def headline(text: str, reader: Reader) -> str | None:
    """An answer that stands alone on the first line, or in bold there above a list of its parts."""
    line, _, explanation = text[:MAX_ANSWER].partition("\n")
    if re.match(r"\W*[A-Z]\)", line) and len(line) < 80 and not explanation.strip():
        return reader.opening(line)
    if not explanation:
        is_formula = len(text) < MAX_ANSWER and not re.search(r"[A-Za-z]{2} |^[A-Za-z]{2,}\W*$|\?|。", line)
        return reader.whole(unmarked(line).strip()) if is_formula and not _is_cut_off(text, line) else None
    if _BOLD_RESULT.fullmatch(line) and _BREAKDOWN.fullmatch(text, len(line)):
        return reader.sentence(line, cued=False)
    is_bare = re.fullmatch(
        r"[*$(\\ -]*(?:\d[\d,./]*(?<!\.)|[A-Z](?:[).] ?[^\n]{0,30})?)(?: [a-z]+)?[*$)%.\\ ]*", line
    )
    is_heading = re.match(r"\W*[A-Z][).] +[A-Za-z]{3}", line)
    return reader.opening(text[:MAX_ANSWER]) if is_bare and not is_heading else None


def closing_answer(text: str, reader: Reader) -> str | None:
    """The value in the last sentence that has one, short of any check or remark that follows it."""
    said = sentences(text[-_TAIL:])[len(text) > _TAIL :]
    if not said or _is_cut_off(text, said[-1]):
        return None
    if len(said) > 1 and said[-1] != said[-2] and all(map(_BARE.fullmatch, said[-2:])):
        return UNDECIDED
    for sentence in reversed(_before_remarks(said)[-4:]):
        if _NO_CONCLUSION.search(sentence):
            return None
        answer = reader.sentence(sentence, cued=len(said) == 1)
        if answer is not None:
            return UNDECIDED if sentence.endswith("?") else answer
    return None


def _before_remarks(said: list[str]) -> list[str]:
    for index in range(1, len(said)):
        if not _SIDE_NOTE.match(said[index]):
            continue
        before, after = " ".join(said[:index]), said[index + 1 :]
        # A "Note that" on which more working builds is a step.
        is_step = re.match(r"\W*Note that", said[index]) and "=" in "".join(after)
        concludes = any(_CONCLUSION.match(sentence) and "✓" not in sentence for sentence in after)
        if not is_step and not concludes and re.search(r"\d", before):
            return said[:index]
    return said


def _is_cut_off(text: str, sentence: str) -> bool:
    if _UNFINISHED.search(text[-60:].rstrip()):
        return True
    return sum(map(sentence.count, "([{")) > sum(map(sentence.count, ")]}")) and not sentence.endswith(".")
