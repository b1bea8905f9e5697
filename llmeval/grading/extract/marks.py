"""Find the places where a text marks an answer: boxes, fields and phrases such as "the answer is".

Every pattern here scans the text once, and nothing reads more than MAX_ANSWER characters past a mark.
"""

import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

from llmeval.grading.equivalence.equality import MAX_ANSWER

# The last mark decides, so a response that loops need not be read in full.
MAX_MARKS = 64


@dataclass(frozen=True)
class AnswerMark:
    """`text` is all of a box or a field, and the start of whatever follows a cue."""

    kind: Literal["box", "field", "cue"]
    start: int
    end: int
    text: str


_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z]) {0,3}")
_BRACE = re.compile(r"\\.|[{}]")
_BARE = re.compile(r"[^\s${}]{1,50}?(?=[.,]?(?:[\s$]|\\[)\]]|\Z))")
_EMPTY = re.compile(
    r"(?i)[\s.?…_]*+(?:\\[hv]?phantom.*|\\[lc]?dots|(?:\\text\{)?<?(?:your |final )*answer(?: here)?>?\}?)?"
)
_FIELD = re.compile(
    r"""["'](?i:(?:final[ _]?|correct[ _]?)?answer|choice|(?:final_)?result)["']\s{0,9}:\s{0,9}"""
    r'(?:\{\s{0,9}"(?:value|letter|option)":\s{0,9})?'
    rf"""(?:"((?:[^"\\]|\\.){{0,{MAX_ANSWER}}}+)"|'([^']{{0,{MAX_ANSWER}}}+)'"""
    rf"""|\[([^\[\]]{{0,{MAX_ANSWER}}}+)\]|([-+.\w/]{{1,{MAX_ANSWER}}}+)(?=\s{{0,9}}[,}}]))"""
    r"|<(?i:(?:final_)?answer)>"
    rf"((?:[^<]|<(?!/?(?i:(?:final_)?answer)>)){{0,{MAX_ANSWER}}}+)</"
    rf"|<\|begin_of_box\|>([^|]{{0,{MAX_ANSWER}}}+)<?\|end_of_box"
)
_OBJECT_END = re.compile(r"""["'\]\d]\s{0,9}\}[ \t]{0,9}(?:\n|```|\Z)""")
_CUE = re.compile(
    r"[Aa](?:nswer|NSWER|(?<=\bA)(?:ns\b\.?|NS\b))s?[*_}]{0,3}"
    r"(?: (?:to|for|in|from|among|that|here|option|choice)(?: [^\s.:=,]{1,20}+){0,8}?)??"
    r"(?: \([^()\n]{1,30}\))?[*_]{0,3}"
    r"(?:,?(?: (?:then|therefore|thus|still|indeed),?)? (?:is|IS|are|(?:would|should|must|will|has to) be"
    r"|becomes|remains)\b"
    r"| ?[:=：→]| [-–—] |[ \t]{0,3}(?=\n)| (?=\(?[A-Z]\b))"
)
# Apart from _CUE, because a pattern whose branches all start with a fixed letter is searched faster.
_OTHER_CUE = re.compile(
    r"####(?= ?[-−$\\(*]{0,3}(?:\d[^\s]{0,40}+(?<![.):])(?: [a-z][^\n]{0,30})?|\d[\d,.]{0,40}"
    r"|[A-Z]\)?)[ \t\r]{0,9}(?:\n|<|\Z))"
    r"|A:(?<![^\n]A:)(?![^\n]{0,200}+\nB:)"
    r"|答案[是为:：]|Final [Rr]esult[*]{0,2}:|Result:(?<![^\n]Result:)(?= \*\*)"
    r"|ption(?:(?<=orrect .ption)|(?<=ight .ption)|(?<=est .ption)|(?<=inal .ption))[*]{0,2}(?: is\b|:)"
    r"|hoice(?:(?<=orrect .hoice)|(?<=est .hoice)|(?<=inal .hoice)|(?<=[Mm]y .hoice))[*]{0,2}(?: is\b|:)"
)
CHECKING = r"(?:verif(?:y|ying|ication of)|(?:check|confirm|test|validat)(?:e|ing)?)"
_CHECK_OF = re.compile(rf"(?i)\b{CHECKING} (?:(?:the|our|my|this|that|your) )?\Z")
_NOT_ASSERTED = re.compile(
    r"\b(?:if|whether|unless|suppose|assum(?:e|ing)|might (?:think|say|guess)|not sure|doubt|(?:n't"
    r"|not) think|otherwise"
    r"|(?:(?:each|every|per|a|an)(?: \w+)?|wrong|incorrect|previous|earlier"
    r"|tempting|naive|common|example|sample)(?= $))\b",
    re.IGNORECASE,
)


def boxes(text: str) -> list[AnswerMark]:
    """The outermost boxes that close. One that does not has empty text."""
    found: list[AnswerMark] = []
    for start, opening in deque((match.span() for match in _BOX.finditer(text)), MAX_MARKS):
        if found and found[-1].text and start < found[-1].end:
            continue
        content, end = None, opening
        if text.startswith("{", opening):
            depth = 0
            for brace in _BRACE.finditer(text, opening, opening + MAX_ANSWER):
                depth += {"{": 1, "}": -1}.get(brace[0], 0)
                if depth == 0:
                    content, end = text[opening + 1 : brace.start()], brace.end()
                    break
        elif bare := _BARE.match(text, opening):
            content, end = "" if re.fullmatch(r"[a-z]{2,}|\W*", bare[0]) else bare[0], bare.end()
        else:
            continue
        if content is None or not _EMPTY.fullmatch(content):
            found.append(AnswerMark("box", start, end, (content or "").strip()))
    return found


def find_marks(text: str) -> list[AnswerMark]:
    """The last marks of a text, in order."""
    fields = [_field(match) for match in deque(_FIELD.finditer(text), MAX_MARKS)]
    fields = [field for field in fields if not _EMPTY.fullmatch(field.text)]
    fields = [field for field in fields if not text.startswith("result", field.start + 1)] or fields
    fields = [field for field in fields if text.startswith("final", field.start + 1)] or fields
    others = boxes(text) + [
        AnswerMark("cue", cue.start(), cue.end(), text[cue.end() : cue.end() + MAX_ANSWER])
        for pattern in (_CUE, _OTHER_CUE)
        for cue in deque(pattern.finditer(text), MAX_MARKS)
        if _is_asserted(text, cue)
    ]
    if fields:
        # A JSON answer outranks whatever the explanation beside it says.
        last = fields[-1]
        closing = None if text[last.start] == "<" else _OBJECT_END.search(text, last.end - 1)
        others = [
            mark for mark in others if not last.start <= mark.start < (closing.end() if closing else last.end)
        ]
    return sorted(fields + others, key=lambda mark: mark.start)


def _is_asserted(text: str, cue: re.Match[str]) -> bool:
    if cue[0] == "answer =" and text.count("```", 0, cue.start()) % 2:  # A variable in code.
        return False
    if re.match(r"answers\W*(?:is\b|:|=)", cue[0]):  # "Correct answers: 15" is a count in a story.
        return text[max(0, cue.start() - 6) : cue.start()].lower() == "final "
    # "To verify the answer:" leads to the check, and not to the answer.
    if "is" not in cue[0].split() and _CHECK_OF.search(text, max(0, cue.start() - 30), cue.start()):
        return False
    if not cue[0].startswith("a"):
        return True
    sentence = re.split(
        r"[.!?]\s|\n|\b(?:so|therefore|thus|hence|but)\b", text[max(0, cue.start() - 150) : cue.start()]
    )[-1]
    # "If x is 3, the answer is 9" draws a conclusion. "would be" only imagines one.
    scope = sentence if "would" in cue[0] else sentence.rpartition(", ")[2]
    return not _NOT_ASSERTED.search(scope)


def _field(match: re.Match[str]) -> AnswerMark:
    text = match[match.lastindex or 0]
    if match.lastindex == 1:
        # Models seldom escape LaTeX for JSON, so \frac and \times keep their backslashes.
        text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
        text = re.sub(
            r'\\([\\"/])|\\n(?!(?:e|eq|eg|u|ot|abla|leq|geq|mid|otin)\b)',
            lambda escape: escape[1] or "\n",
            text,
        )
    elif match.lastindex == 3:
        text = text.replace('"', "").replace(",", ", ")
    return AnswerMark("field", match.start(), match.end(), text.strip().rstrip("<"))
