"""Grade responses: find the answer that each commits to, and compare it by value."""

import logging
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from llmeval.errors import InputError
from llmeval.grading.equivalence.compare import MAX_ANSWER, Equivalence, members, plain_words
from llmeval.grading.equivalence.latex import normalize
from llmeval.grading.equivalence.symbolic import Worker
from llmeval.grading.extract.answer import final_answer
from llmeval.grading.extract.choices import ChoiceReader, same_option
from llmeval.grading.extract.options import option_letter, option_texts
from llmeval.grading.extract.readers import MathReader, NumberReader, Reader, TextReader, bare_number
from llmeval.grading.extract.references import solution_answers
from llmeval.tasks.task import GRADERS, Item, Task

_READERS: dict[str, Reader] = {"number": NumberReader(), "math": MathReader(), "text": TextReader()}


class Grader:
    """One of the graders `number`, `math`, `choice` and `text`, by its own name or a task's.

    It is safe to share between threads. Expressions are compared in a process that starts when first
    needed and ends with `close`. A comparison that times out is unequal, and counted in `timeouts`.

    >>> grader = Grader("number")
    >>> grader.extract("She pays **$1,250** for the 5 chairs.")
    '1250'
    """

    def __init__(self, name: str | Path) -> None:
        self.name = _grader_name(name)
        self.timeouts = 0
        self._counting = threading.Lock()
        self._worker = Worker()
        self._equivalence = Equivalence(self._worker.equal)

    def extract(
        self, response: str, options: Sequence[str] | None = None, truncated: bool = False
    ) -> str | None:
        """The answer that a response finally commits to. None if it gives none, or hedges."""
        reader = _READERS.get(self.name) or ChoiceReader(options, self._equal)
        try:
            return final_answer(response, reader, truncated)
        except TimeoutError:
            self._count_timeout()
            return None

    def same(self, a: str, b: str, options: Sequence[str] | None = None) -> bool:
        """Whether two extracted answers have one value. The order does not matter."""
        try:
            return self._matches(a, b, options) or self._matches(b, a, options)
        except TimeoutError:
            self._count_timeout()
            return False

    def correct(self, answer: str | None, item: Item) -> bool:
        """Whether an extracted answer is the item's reference. No answer is a wrong answer."""
        if item.reference is None:
            raise InputError(f"Item {item.id} has no reference, so it cannot be graded.")
        references = (item.reference, *item.alternatives)
        try:
            return answer is not None and any(self._matches(answer, one, item.options) for one in references)
        except TimeoutError:
            self._count_timeout()
            return False

    def close(self) -> None:
        self._worker.close()

    def _matches(self, answer: str, reference: str, options: Sequence[str] | None) -> bool:
        if self.name == "choice":
            return same_option(answer, option_letter(reference, options) or reference, option_texts(options))
        if self.name == "text":
            return plain_words(answer) == plain_words(reference)
        if self.name == "number" and max(len(answer), len(reference)) <= MAX_ANSWER:
            answer, reference = (
                ", ".join(map(bare_number, members(normalize(text)))) for text in (answer, reference)
            )
        return self._equal(answer, reference)

    def _equal(self, answer: str, reference: str) -> bool:
        return self._equivalence.equal(answer, reference)

    def _count_timeout(self) -> None:
        with self._counting:
            self.timeouts += 1


def grade(
    task: str | Path | Task, response: str, reference: str | float, options: Sequence[str] | None = None
) -> bool:
    r"""Whether the answer that `response` finally commits to has the value of `reference`.

    `task` is a task, its name or file, or a grader's name. `reference` is an answer, or a solution that
    ends in `#### answer` or holds a box. `options` are those of a multiple-choice question.

    >>> grade("math", r"So we get $\boxed{0.375}$.", r"\frac38")
    True
    >>> grade("gsm8k", "It is 10, 11 or 12.", "12")
    False
    """
    if not isinstance(response, str):
        raise InputError(
            f"response must be text, not {type(response).__name__}. A failed request has no grade."
        )
    if reference is None or reference != reference or not str(reference).strip():
        raise InputError("reference is empty. An item without a reference cannot be graded.")
    grader = _shared_grader(task.grader if isinstance(task, Task) else _grader_name(task))
    answer = (solution_answers(str(reference)) or [str(reference).strip()])[0]
    if grader.name == "choice" and option_letter(answer, options) is None:
        raise InputError(f"reference {answer!r} names no option. Give its letter, or its text with options.")
    before = grader.timeouts
    item = Item("0", "", answer, None if options is None else tuple(options))
    verdict = grader.correct(grader.extract(response, options), item)
    if grader.timeouts > before:
        logging.getLogger("llmeval").warning("A comparison timed out, and its answer counts as wrong.")
    return verdict


_shared_grader = cache(Grader)


def _grader_name(name: str | Path) -> str:
    if name in GRADERS:
        return str(name)
    from llmeval.tasks.definition import task_grader  # pydantic loads only for a task's name

    return task_grader(name)
