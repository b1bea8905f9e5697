"""Grade responses: find the answer that each commits to, and compare it by value."""

import threading
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from llmeval.errors import require_choice
from llmeval.grading.equivalence.equality import MAX_ANSWER, Equivalence, members, plain_words
from llmeval.grading.equivalence.latex import normalize
from llmeval.grading.equivalence.symbolic import Worker
from llmeval.grading.extract.answer import final_answer
from llmeval.grading.extract.choices import ChoiceReader, same_option
from llmeval.grading.extract.letters import option_letter, option_texts
from llmeval.grading.extract.readers import MathReader, NumberReader, Reader, TextReader, bare_number

GraderName = Literal["number", "math", "choice", "text"]
GRADERS = get_args(GraderName)
_READERS: dict[str, Reader] = {"number": NumberReader(), "math": MathReader(), "text": TextReader()}


class Grader:
    """One of the graders `number`, `math`, `choice` and `text`.

    It is safe to share between threads. Expressions are compared in a process that starts when first
    needed and ends with `close`. A comparison that times out is unequal, and counted in `timeouts`.

    >>> grader = Grader("number")
    >>> grader.extract("She pays **$1,250** for the 5 chairs.")
    '1250'
    """

    def __init__(self, name: GraderName) -> None:
        require_choice("grader", name, GRADERS)
        self.name = name
        self.timeouts = 0
        self._counting = threading.Lock()
        self._worker = Worker()
        self._equivalence = Equivalence(self._worker.equal)

    def extract(
        self, response: str, options: Sequence[str] | None = None, truncated: bool = False
    ) -> str | None:
        """The answer that a response finally commits to. None if it gives none, or hedges."""
        reader = _READERS.get(self.name) or ChoiceReader(options, self._equivalence.equal)
        try:
            return final_answer(response, reader, truncated)
        except TimeoutError:
            self._count_timeout()
            return None

    def same(self, a: str, b: str, options: Sequence[str] | None = None) -> bool:
        """Whether two extracted answers have one value. The order does not matter."""
        return self._any_match([(a, b), (b, a)], options)

    def correct(
        self, answer: str | None, references: Sequence[str], options: Sequence[str] | None = None
    ) -> bool:
        """Whether an extracted answer has the value of any reference. No answer is a wrong answer."""
        return answer is not None and self._any_match([(answer, one) for one in references], options)

    def close(self) -> None:
        self._worker.close()

    def _any_match(self, pairs: Iterable[tuple[str, str]], options: Sequence[str] | None) -> bool:
        try:
            return any(self._matches(answer, reference, options) for answer, reference in pairs)
        except TimeoutError:
            self._count_timeout()
            return False

    def _matches(self, answer: str, reference: str, options: Sequence[str] | None) -> bool:
        if self.name == "choice":
            return same_option(answer, option_letter(reference, options) or reference, option_texts(options))
        if self.name == "text":
            return plain_words(answer) == plain_words(reference)
        if self.name == "number" and max(len(answer), len(reference)) <= MAX_ANSWER:
            answer, reference = (
                ", ".join(map(bare_number, members(normalize(text)))) for text in (answer, reference)
            )
        return self._equivalence.equal(answer, reference)

    def _count_timeout(self) -> None:
        with self._counting:
            self.timeouts += 1
