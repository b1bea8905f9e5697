"""Take the reference answer out of a worked solution."""

import re

from llmeval.grading.extract.marks import boxes

_ASKS_FOR_ALL = re.compile(r"(?i)separated\s+by\s+(?:a\s+)?comma|\b(?:find|enter|list)\s+all\b")
_ASKS_FOR_ANY = re.compile(r"(?i)\bnot both\b|\b(?:enter|find|give)\b[^.]{0,40}\b(?:either|one of)\b")


def solution_answers(solution: str, question: str = "") -> list[str]:
    r"""The answers that a solution accepts: what follows `####`, or what is boxed. Empty if neither.

    Several boxes form one list if the question asks for all values, and are each right if it asks for
    any one. Otherwise the last is the answer, and the others are steps.

    >>> solution_answers(r"So $\boxed{-2}$ and $\boxed{1}$.", "Find all solutions.")
    ['-2, 1']
    """
    _, marker, last = solution.rpartition("####")
    if marker and "\n" not in last.strip() and "\\boxed" not in last:
        return [last.strip()] if last.strip() else []
    found = [box.text for box in boxes(solution) if box.text]
    distinct = list(dict.fromkeys(found))
    if len(distinct) > 1 and _ASKS_FOR_ANY.search(question):
        return distinct
    if len(distinct) > 1 and _ASKS_FOR_ALL.search(question):
        return [", ".join(distinct)]
    return found[-1:]
