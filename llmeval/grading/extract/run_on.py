"""Cut off what a model writes after its turn: special tokens, and questions that it sets itself."""

import re
from collections.abc import Callable
from itertools import islice

_END_OF_TURN = re.compile(
    r"<(?:\|(?:im_end|im_start|endoftext|end_of_text|eot_id|end|return|user)\|"
    r"|/s|end_of_turn|eos|｜end▁of▁sentence｜)>"
)
_HEADER = re.compile(
    r"\n[ #*\[]{0,6}+(?:(?:Next|New|Another|Similar|Practice|Follow-up|Bonus) )?"
    r"(?:[Qq]uestion|Q|[Pp]roblem|Exercise|Example|Human|[Uu]ser|USER|Instruction)"
    r"(?: ?#?\d{1,4})?\*{0,2}(?:[:.\]]|(?=\n))"
)
_INLINE_HEADER = re.compile(
    r"Q(?<=[.\d$}] Q)(?:uestion)?: |Human: |You are an? (?:AI|helpful) "
    r"|\nSolve (?:this|the following) (?:math )?problem"
)
# With no header, a new question is a line that gives figures and then asks, in nobody's own voice.
_WORD_PROBLEM = re.compile(
    r"\n(?=[A-Z][^\n?]{20,800}+\?[ ]{0,3}(?:\n|\Z))(?!Step|Part|Now|Next|So\b|Then|Finally|That|This)"
    r"(?![^\n]*?\b(?:[Ww]ait|Hmm|But|I|[Ww]e|[Ll]et me|[Aa]ctually)\b)(?=[^\n]*?\d)"
    r"[^\n]*?[.,] {1,2}(?:[Hh]ow (?:many|much|long|old|far)|[Ww]hat (?:is|was|are|will))\b"
)
# The text before each is searched for an answer, so their number bounds the time.
_MAX_QUESTIONS = 4


def own_turn(text: str, has_answer: Callable[[str], bool]) -> str:
    """The text up to the end of the model's turn.

    A question ends it only after an answer; before one, it is an echo.
    """
    if end := _END_OF_TURN.search(text, 1):
        text = text[: end.start()].rstrip()
    patterns = [_HEADER, _INLINE_HEADER, *([_WORD_PROBLEM] if "?" in text else [])]
    questions = [found for pattern in patterns for found in islice(pattern.finditer(text), _MAX_QUESTIONS)]
    for question in sorted(questions, key=re.Match.start)[:_MAX_QUESTIONS]:
        before = text[: question.start()].rstrip()
        if has_answer(before) or (question.re is _HEADER and _follows_a_solution(before, question)):
            return before
    return text


def _follows_a_solution(before: str, header: re.Match[str]) -> bool:
    last_line = before[-300:].rpartition("\n")[2]
    asked = header.string[header.end() : header.end() + 300].lstrip(" *\n").partition("\n")[0]
    if re.fullmatch(r"\W*[A-Z]\W*", last_line):
        return True
    is_preamble = re.match(r"\s*(?:[-#•]|\* |Let)|.*(?:steps?\.|:)$", last_line)
    return bool(re.search(r"\d", asked) and re.search(r"\d", last_line) and not is_preamble)
