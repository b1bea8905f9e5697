"""Find the answer that a response finally commits to.

The last marked answer wins, unless the response takes it back. With no mark, the answer is the value
in the closing sentence. Thinking, and new questions that the model goes on to ask itself, are left out.
"""

import re
from itertools import islice

from llmeval.tasks.equivalence import MAX_ANSWER
from llmeval.tasks.marks import Mark, boxes, find_marks
from llmeval.tasks.prose import HEDGE, SPAN, UNDECIDED, unmarked
from llmeval.tasks.readers import Reader
from llmeval.tasks.thinking import strip_thinking

_TAIL = 2 * MAX_ANSWER
_END_OF_TURN = re.compile(
    r"<(?:\|(?:im_end|im_start|endoftext|end_of_text|eot_id|end|return|user)\||/s|end_of_turn|eos|｜end▁of▁sentence｜)>"
)
_CALCULATOR = re.compile(r"<<[^<>\n]{0,200}+>>")
_NEW_QUESTION = re.compile(
    r"\n[ #*\[]{0,6}+(?P<header>(?:(?:Next|New|Another|Similar|Practice|Follow-up|Bonus) )?"
    r"(?:[Qq]uestion|Q|[Pp]roblem|Exercise|Example|Human|User|USER|Instruction)(?: ?#?\d{1,4})?\*{0,2}(?:[:.\]]|(?=\n)))"
    r"|\n(?=[^\n\d]{0,300}+\d)(?![^\n]{0,600}?\b(?:[Ww]ait|Hmm|[Bb]ut|I|[Ww]e|[Ll]et me|[Aa]ctually)\b)"
    r"[^\n?]{20,600}?\b(?:[Hh]ow (?:many|much|long|old|far)|[Ww]hat (?:is|was|are|will))\b[^\n?]{0,200}+\?[ \r]{0,3}(?=\n|\Z)"
)
_CONCLUSION = re.compile(r"(?i)\b(?:therefore|thus|hence|so|in total|altogether|in all|finally|conclusion)\b")
_RETRACTION = re.compile(
    r"(?i)\b(?:(?:that|this|which|it|answer)(?:'s|’s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|I(?:'ve| have)? (?:made (?:a|an) (?:\w+ )?(?:mistake|error)|forgot|mis(?:read|counted|calculated)|was wrong)"
    r"|correction\b|scratch that|my (?:mistake|bad)|oops|wait,? no\b|no,? wait\b|on second thought"
    r"|actually,? (?:no\b|it(?:'s|’s| is| should be)))"
)
_SUPPOSED = re.compile(
    r"(?i)\b(?:if|whether|unless|case|no|not|think|sure|maybe|might|say|get)\b[^.\n,]*$|\bmight\b[^.\n]*$"
)
_DOUBT = re.compile(
    r"(?i)\b(?:wait|hmm+|alternatively|hold on|but let me|double-check|let me (?:re|check|verify))"
)
_SECOND_GUESS = re.compile(
    rf"(?i)[^\n]{{0,30}}?[.,;]? +(?:or,? (?:{HEDGE} )+|(?:but |although |though )?it (?:could|might|may) also be )"
)
_BETWEEN_BOXES = re.compile(
    rf"(?i)(?:[\s$,;*&.()-]|\\[()\[\],; \\]|\\q?quad|\\text\{{|\}}|\b(?:and|or|{HEDGE})\b|\\?[a-z]+(?:_\{{?\w\}}?)? *&?=|\d[.)] )*+"
)
_SENTENCE_END = re.compile(
    rf"{SPAN}|(?P<end>(?<!\bRs)(?<![ap]\.m)(?<!approx)(?<!\bMr)(?<!\bMrs)[.!?。][*\"]{{0,3}}(?:\s+|\Z)|\n\s*)"
)
_SIDE_NOTE = re.compile(
    r"(?i)\W*(?:(?:let(?:'s| me| us)|we can|to|quick|sanity) )?(?:(?:double[- ])?check|verif|confirm|note\b|explanation|let me know)"
)
_UNFINISHED = re.compile(
    r"(?:[-+/=×÷,:(\[{\\]|\s\*|\b(?:the|an|of|to|by|and|or|is|are|we|so|then|that|with|for|be|as|if|but|me|has|gives?|need))\Z"
)
_NO_CONCLUSION = re.compile(
    r"(?i)\b(?:can(?:not|'t| not)|unable to|impossible to|not possible to) (?:be )?(?:tell|say|determin|answer|solv|decid|know|comput|calculat)"
    r"|\b(?:not sure|unsure|do(?:n't| not) know|(?:not enough|insufficient|need more) information)"
    r"|^\W*(?:next|now|first|then|wait|hmm+)?,? ?(?:let(?: me(?! know)|'s| us)|(?:we|I) (?:still |now )?(?:need|have) to)\b[^=]*$|^\W*(?:wait|hmm+)\W*$"
)


def final_answer(response: str, reader: Reader, truncated: bool = False) -> str | None:
    """The answer as `reader` gives it, or None. A truncated response needs a marked, settled answer."""
    text = strip_thinking(response)
    if turn := _END_OF_TURN.search(text, 1):
        text, truncated = text[: turn.start()].rstrip(), False
    text = (
        _CALCULATOR.sub("", text)
        .replace("\r\n", "\n")
        .replace("\u00a0", " ")
        .replace("\u202f", " ")
        .replace("\u2009", " ")
    )
    for question in islice(_NEW_QUESTION.finditer(text), 4):
        before = text[: question.start()].rstrip()
        if _marked(before, reader, False) or _ends_a_solution(before, text, question):
            text, truncated = before, False
            break
    if marked := _marked(text, reader, truncated):
        answer, end = marked
        rest = text[end:]
        if truncated and _DOUBT.search(rest):
            return None
        if (retracted := _retraction(rest)) is not None:
            answer = None if truncated else _unmarked(rest[retracted:], reader, alone=False)
    else:
        answer = None if truncated else _unmarked(text, reader, alone=True)
    return answer or None


def _ends_a_solution(before: str, text: str, question: re.Match[str]) -> bool:
    """Whether a new question follows an unmarked answer, and is not the first question said again."""
    last_line = before[-300:].rpartition("\n")[2]
    return bool(
        question["header"]
        and re.search(r"\d", text[question.end() : question.end() + 300].lstrip(" *\n").partition("\n")[0])
        and re.search(r"\d", last_line)
        and not re.match(r"\s*(?:[-*#•]|Let)|.*(?:steps?\.|:)$", last_line)
    )


def _marked(text: str, reader: Reader, truncated: bool) -> tuple[str | None, int] | None:
    """The last marked answer, and where its mark ends."""
    marks = find_marks(text)
    loose = None
    for index in reversed(range(len(marks))):
        mark = marks[index]
        if mark.kind == "box":
            if not mark.text:
                return loose or (UNDECIDED, mark.end)
            answer = _boxed(text, marks[: index + 1], reader)
        elif mark.kind == "field":
            answer = _field(mark.text, reader)
        else:
            line = re.split(r"(?<=\S)[ *]*\n\s*\n", mark.text.lstrip(" *:"), maxsplit=1)[0]
            sentence = next(iter(_sentences(line)), "")
            reaches_end = mark.end + len(mark.text) == len(text)
            if truncated and reaches_end and not re.search(r"\w[^\n]*(?:\n|\. |(?<!\d)\.$)", mark.text):
                return UNDECIDED, mark.end
            if re.search(r"\\(?:boxed|fbox)", sentence) and any(
                other.kind == "box" for other in marks[index:]
            ):
                continue
            answer = reader.opening(line)
            if answer is not None and re.match(r"[\s:*]*(?:approx|about|roughly|≈)", line):
                loose, answer = loose or (reader.settle([answer]), mark.end), None
            elif answer is None and loose is None:
                # A cue may head a whole solution ("A: She has 3 ..."), whose answer is at its end.
                heads_solution = len(_sentences(mark.text)) > 1 and (
                    mark.start < 3 or "=" in mark.text.replace(sentence, "", 1)
                )
                found = (
                    None
                    if heads_solution and "**" not in sentence[2:]
                    else reader.sentence(sentence, cued=True)
                )
                loose = None if found is None else (found and reader.settle([found]), mark.end)
            elif (
                answer
                and (guess := _SECOND_GUESS.match(line))
                and (rival := reader.opening(line[guess.end() :]))
            ):
                return reader.settle([answer, rival]), mark.end
            answer = answer and reader.settle([answer])
        if answer is not None:
            # A cue that only talks about the answer yields to a plain one before it, if that stands.
            if loose and (
                not answer
                or _retraction(text[mark.end : loose[1]]) is not None
                or re.search(
                    r"(?i)(?:final|correct(?:ed)?) answer", text[max(mark.end, loose[1] - 25) : loose[1]]
                )
                and mark.kind == "cue"
            ):
                return loose
            if (
                answer == UNDECIDED
                and mark.kind != "field"
                and (later := _named_later(text[mark.end :], reader))
            ):
                return later, len(text)
            return answer, mark.end
    return loose


def _named_later(rest: str, reader: Reader) -> str | None:
    """After a value that fits no option, a closing sentence may still pick one."""
    last = _sentences(rest[-_TAIL:])[1:][-1:]
    return (
        reader.sentence(last[0], cued=False)
        if last and re.search(r"(?i)closest|nearest|matches|corresponds", last[0])
        else None
    )


def _field(content: str, reader: Reader) -> str | None:
    if (boxes(content) or re.search(r"(?i)answer", content)) and (
        marked := _marked(content.replace("<", " < "), reader, False)
    ):
        return marked[0]
    answer = _unmarked(content, reader, alone=True) if "\n" in content else reader.whole(content)
    return answer and reader.settle([answer])


def _boxed(text: str, marks: list[Mark], reader: Reader) -> str | None:
    """The last box, with those beside it: one for each root, or rivals."""
    group = [marks[-1]]
    for mark in reversed([mark for mark in marks[:-1] if mark.kind == "box"]):
        if not _BETWEEN_BOXES.fullmatch(text, mark.end, group[0].start):
            break
        group.insert(0, mark)
    contents = [mark.text for mark in group]
    after = text[group[-1].end : group[-1].end + 100]
    if scale := re.match(r"(?:\$|\\\))? (?:thousand|[mb]illion)\b", after):
        contents[-1] += scale[0].lstrip("$\\)")
    answers = [reader.whole(content) for content in contents]
    if (guess := re.match(rf"(?:\$|\\\))?[ ,(]+or (?:{HEDGE} )*", after)) and (
        rival := reader.opening(after[guess.end() :].replace(")", " )", after.count(")") > after.count("(")))
    ):
        if not re.search(r"[a-z%]$", rival) or re.search(HEDGE, guess[0]):
            answers.append(rival)
    if answers[-1] is None:
        return None
    return UNDECIDED if UNDECIDED in answers else reader.settle([answer for answer in answers if answer])


def _retraction(rest: str) -> int | None:
    """Where the text after an answer takes it back."""
    for match in islice(_RETRACTION.finditer(rest), 16):
        if not _SUPPOSED.search(rest[max(0, match.start() - 80) : match.start()]) or re.search(
            r"(?i)\bno\W*$", rest[max(0, match.start() - 6) : match.start()]
        ):
            return match.end()
    return None


def _sentences(text: str) -> list[str]:
    ends = [match.end() for match in _SENTENCE_END.finditer(text) if match["end"]]
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if re.search(r"[^\W_]|[π∞]", piece)]


def _unmarked(text: str, reader: Reader, alone: bool) -> str | None:
    """The answer of a text that marks none; `alone` if it is all of the response."""
    first_line, _, explanation = text[:MAX_ANSWER].partition("\n")
    is_bare = len(first_line) < 40 and not re.search(
        r"=|:|^\W*\d+[.)] |[a-z]{2} .* [a-z]|[a-z]{2} +\W*\d", first_line
    )
    if (
        alone
        and is_bare
        and explanation
        and _retraction(text) is None
        and not re.match(r"\s*\W*(?:\d+\W*(?:\n|$)|[A-Z][).])", explanation)
    ):
        if (
            answer := reader.opening(text[:MAX_ANSWER])
            if re.match(r"\W*(?:\d|[A-Z]\b)", first_line)
            else None
        ):
            return reader.settle([answer])
    sentences = _sentences(text[-_TAIL:])[len(text) > _TAIL :]
    if not sentences or _UNFINISHED.search(text[-12:].rstrip()):
        return None
    if (
        alone
        and len(sentences) == 1
        and not re.search(r"[A-Za-z]{2} |\n", text)
        and (answer := reader.whole(unmarked(text).strip()))
    ):
        return (
            reader.settle([answer])
            if not re.fullmatch(r"[A-Za-z]{2,}\W*", text) or reader.sentence(text, True)
            else None
        )
    notes = [index for index, sentence in enumerate(sentences) if index and _SIDE_NOTE.match(sentence)]
    if (
        notes
        and not _CONCLUSION.match(sentences[-1].lstrip("* "))
        and re.search(r"\d", " ".join(sentences[: notes[0]]))
    ):
        sentences = sentences[: notes[0]]
    for sentence in reversed(sentences[-4:]):
        if _NO_CONCLUSION.search(sentence):
            return None
        if sentence.endswith("?") and not re.search(r"\d", sentence):
            continue
        answer = reader.sentence(
            re.sub(r"^(?:[-*•]|\d+[.)]) ", "", sentence), cued=alone and len(sentences) == 1
        )
        if answer is not None:
            return answer and not sentence.endswith("?") and reader.settle([answer]) or UNDECIDED
    return None
