"""Find the answer that a response finally commits to.

The last marked answer wins, unless the response takes it back. With no mark, the answer is the value
in the closing sentence. Thinking, and new questions that the model goes on to ask itself, are left out.
"""

import re
from itertools import islice
from typing import NamedTuple

from llmeval.grading.equivalence.equality import MAX_ANSWER
from llmeval.grading.extract.closing import closing_answer, headline, sentences
from llmeval.grading.extract.marks import CHECKING, AnswerMark, find_marks
from llmeval.grading.extract.prose import HEDGE, UNDECIDED
from llmeval.grading.extract.readers import Reader
from llmeval.grading.extract.run_on import own_turn
from llmeval.grading.extract.thinking import strip_thinking

_CALCULATOR = re.compile(r"<<[^<>\n]{0,200}+>>")
_ODD_SPACE = re.compile("[\u00a0\u2009\u202f]")
_JSON_START = re.compile(r'(?:```(?:json)?\s*)?\{\s*"')
_RETRACTION = re.compile(
    r"(?i)\b(?:(?:that|this|which|it|answer)(?:'s|’s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|I(?:'ve| have)? (?:made an? (?:\w+ )?(?:mistake|error)|forgot|mis(?:read|counted|calculated)"
    r"|was wrong)"
    r"|(?:that|this) does(?:n't|n’t| not) (?:look|seem) right|I missed"
    r"|correction\b|scratch that|my (?:mistake|bad)|oops|wait,? no\b|no,? wait\b|on second thought"
    r"|actually,? (?:no\b|it(?:'s|’s| is| should be)))"
)
_SUPPOSED = re.compile(
    r"(?i)\b(?:if|whether|unless|case|sure|maybe|think)\b[^.\n,]*$|\b(?:might|would)\b[^.\n]*$"
    r"|\b(?:common|tempting|(?:many|some|most) (?:people|students|sources|books))\b[^.\n]*$"
    r"|\b(?:sorry|apologi[sz]e|apologies) for $"
)
# What leads up to the answer of another question: the problem read otherwise, or with other figures.
_ASIDE = re.compile(
    r"(?i)\b(?:if|had|(?:(?:an)?other|alternative) interpretation|in (?:which|that) case)\b.*\bwould\b"
    r"|^\W*(?:(?:however|but|note)\W+)?if (?:instead|you (?:meant|intended)|the (?:question|problem) meant)"
    r"|^\W*note\W+if\b|^\W*\(if\b"
    rf"|^\W*(?:check|verification|to {CHECKING}\b[^:,]*)\**[:,].*=[ $\\(]*$"
)
_DOUBT = re.compile(r"(?i)\b(?:wait|hmm+|alternatively|hold on|double-check|let me (?:re|check|verify))")
_SECOND_LOOK = re.compile(r"\b(?:Wait|Actually|Hold on|Hmm+)\b")
_CONFIRMATION = re.compile(r"(?i)\b(?:check|verif|confirm|yes|correct|right|consistent|indeed|match|same)")
_SECOND_GUESS = re.compile(
    rf"(?i)[^\n]{{0,30}}?[.,;]? +(?:or,? (?:{HEDGE} )+|(?:but |although |though )?it (?:could|might"
    rf"|may) also be )"
)
_BETWEEN_BOXES = re.compile(
    rf"(?i)(?>(?:[\s$,;*&()-]|\\[()\[\],; \\]|\\q?quad|\\text\{{|\}}|\b(?:and|or|{HEDGE})\b"
    r"|\\?[a-z]{1,9}(?:_\{?\w\}?)? *&?=|\d[.)] )*)"
    r"|[ $\\),]*and the (?:other|second|third|smaller|larger) (?:root|solution|value|one) is[ $\\(]*"
    rf"|[^.\n]{{0,100}}[.,]? or(?: {HEDGE})*[ $\\(]*"
)
_APPROXIMATELY = re.compile(r"[\s$,()\[\]\\]*+(?:or |which is )?(?:approx(?:imately)?|about|≈)[\s$(\[\\]*+")
_AFTER_BOX = r"(?:\$|\\\))?"


class _Commitment(NamedTuple):
    answer: str
    end: int


def final_answer(response: str, reader: Reader, truncated: bool = False) -> str | None:
    """The answer as `reader` gives it, or None. A truncated response needs a marked, finished answer."""
    said = _ODD_SPACE.sub(" ", _CALCULATOR.sub("", strip_thinking(response)).replace("\r\n", "\n"))
    said = said.replace("\boxed", "\\boxed").replace("\frac", "\\frac")  # Escapes that JSON took for its own.
    text = own_turn(said, lambda before: _last_commitment(before, reader, False) is not None)
    truncated = truncated and len(text) == len(said)
    commitment = _last_commitment(text, reader, truncated)
    if commitment is None:
        if truncated or (_JSON_START.match(text) and not text.rstrip("`\n ").endswith("}")):
            return None
        answer = headline(text, reader)
        if not answer:
            return _as_one_answer(closing_answer(text, reader), reader) or None
        commitment = _Commitment(_as_one_answer(answer, reader) or UNDECIDED, 0)
    rest = text[commitment.end :]
    if truncated and _DOUBT.search(rest):
        return None
    if (retracted := _retraction(rest)) is not None:
        return None if truncated else _as_one_answer(closing_answer(rest[retracted:], reader), reader) or None
    return commitment.answer or _picked_later(rest, reader)


def _as_one_answer(answer: str | None, reader: Reader) -> str | None:
    return answer and reader.combine([answer])


def _last_commitment(text: str, reader: Reader, truncated: bool) -> _Commitment | None:
    marks = find_marks(text)
    # An aside, or a cue that only talks about the answer, yields to a plain answer before it that stands.
    loose = None
    for index, mark in reversed(list(enumerate(marks))):
        is_plain = True
        if mark.kind == "box":
            answer = _boxed(text, marks[: index + 1], reader)
        elif mark.kind == "field":
            answer = _field(mark.text, reader)
        elif truncated and mark.end + len(mark.text) == len(text) and not _is_finished(mark.text):
            is_loop = index and marks[index - 1].text.startswith(mark.text)
            answer = None if is_loop else UNDECIDED
        else:
            answer, is_plain = _cued(text, mark, reader)
        if answer is not None and (not is_plain or _is_aside(text, mark)):
            loose = loose or _Commitment(answer, mark.end)
        elif answer is not None:
            if loose and (not answer or _retraction(text[mark.end : loose.end]) is not None):
                return loose
            if loose and mark.kind == "cue" and "final" in text[loose.end - 20 : loose.end].lower():
                return loose
            return _Commitment(answer, mark.end)
    return loose


def _is_aside(text: str, mark: AnswerMark) -> bool:
    lead = text[max(0, mark.start - 200) : mark.end if mark.kind == "cue" else mark.start]
    sentence = re.split(r"[.!?]\s|\n", lead)[-1]
    return bool(_ASIDE.search(sentence)) and mark.kind != "field"


def _is_finished(text: str) -> bool:
    return bool(re.search(r"\w[^\w\n]*\n|\w\W{0,3}\. |[^\W\d]\W{0,3}\.$", text))


def _cued(text: str, cue: AnswerMark, reader: Reader) -> tuple[str | None, bool]:
    """What follows a cue, and whether it is given plainly, not in a sentence or as an approximation."""
    paragraph = re.sub(r"^1[.)] +(?=\W{0,3}[A-Z])", "", cue.text.lstrip(" *:\n")).partition("\n\n")[0]
    answer = reader.opening(paragraph)
    if answer is not None and "=" not in answer:
        guess = _SECOND_GUESS.match(paragraph)
        if answer and guess and (alternative := reader.opening(paragraph[guess.end() :])):
            return reader.combine([answer, alternative]), True
        return _as_one_answer(answer, reader), not paragraph.startswith(("approx", "about", "roughly", "≈"))
    first, *others = sentences(cue.text) or [""]
    if "\\boxed" in first:
        return None, False
    # A cue may head a whole solution ("A: She has 3 ..."), whose answer is at its end.
    has_no_working = not re.search(r"\d", text[max(0, cue.start - MAX_ANSWER) : cue.start])
    later = " ".join(others)
    goes_on = re.search(r"\d", later) and (has_no_working or "=" in later)
    is_step = answer is None or re.match(r"[^a-z=]*\d[^a-z=]*=", answer)
    if goes_on and is_step and "**" not in first[2:]:
        return None, False
    if answer is not None and first.count("=") == answer.count("="):
        return _as_one_answer(answer, reader), True
    return _as_one_answer(reader.sentence(first, cued=True), reader), False


def _field(content: str, reader: Reader) -> str | None:
    if re.fullmatch(r"(?i)null|n/a|unknown", content):
        return UNDECIDED
    if commitment := _last_commitment(content.replace("<", "< ").replace("< =", "<="), reader, False):
        return commitment.answer
    is_solution = "\n" in content and "\\begin" not in content
    return _as_one_answer(closing_answer(content, reader) if is_solution else reader.whole(content), reader)


def _boxed(text: str, marks: list[AnswerMark], reader: Reader) -> str | None:
    """The last box, with those beside it: one for each root, or alternatives."""
    group = [marks[-1]]
    if not group[0].text:
        return UNDECIDED
    earlier = [mark for mark in marks[:-1] if mark.kind == "box"]
    is_rounded = earlier and _APPROXIMATELY.fullmatch(text, earlier[-1].end, group[0].start)
    if (
        is_rounded
        and re.match(r"-?\d*\.\d", group[0].text)
        and re.search(r"\\(?:d?frac|sqrt|pi)", earlier[-1].text)
    ):
        return None
    for mark in reversed(earlier):
        if group[0].start - mark.end > 200 or not _BETWEEN_BOXES.fullmatch(text, mark.end, group[0].start):
            break
        group.insert(0, mark)
    contents = [mark.text for mark in group]
    after = text[group[-1].end : group[-1].end + 100]
    if scale := re.match(rf"{_AFTER_BOX}( (?:thousand|[mb]illion))\b", after):
        contents[-1] += scale[1]
    answers = [reader.whole(content) for content in dict.fromkeys(contents)]
    if guess := re.match(rf"{_AFTER_BOX}[ ,(]+or ((?:{HEDGE} )*)", after):
        alternative = reader.opening(after[guess.end() :])
        # "or 0.33" and "or 50%" say the same again.
        if alternative and (guess[1] or not re.search(r"[a-z%]$|\.\d", alternative)):
            answers.append(alternative)
    if answers[-1] is None:
        return None
    return UNDECIDED if UNDECIDED in answers else reader.combine([answer for answer in answers if answer])


def _retraction(rest: str) -> int | None:
    """The position at which the text after an answer takes it back, or None."""
    for match in islice(_RETRACTION.finditer(rest), 16):
        if not _SUPPOSED.search(rest[max(0, match.start() - 80) : match.start()]):
            return match.end()
    # "Wait, ... So it is 47." starts afresh, where "Wait, let me check" does not.
    if (again := _SECOND_LOOK.search(rest)) and not _CONFIRMATION.search(rest, again.start()):
        last = "".join(sentences(rest[-MAX_ANSWER:])[-1:])
        if re.fullmatch(r"(?i)(?:[^=]*, )?(?:so|actually|therefore|thus)\b[^=?]*\d[^=?]*", last):
            return again.end()
    return None


def _picked_later(rest: str, reader: Reader) -> str | None:
    """The option that the closing sentence picks after a value that fits none, or None."""
    last = "".join(sentences(rest[-MAX_ANSWER:])[-1:])
    if re.search(r"(?i)closest|nearest|matches|corresponds|correct|pick|choose|select", last) and re.search(
        r"\b[A-Z]\b", last
    ):
        return _as_one_answer(reader.sentence(last, cued=False), reader) or None
    return None
