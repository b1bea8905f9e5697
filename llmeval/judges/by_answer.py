"""Judges that compare final answers, and so send no request of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llmeval.judges.protocol import Case, Messages, Reply, Response, Score


@dataclass(frozen=True)
class AnswerAgreement:
    """1 when the answer equals that of the reference model's first sample (arXiv 2605.28533).

    A response with no answer scores 0. The score is missing where the reference model has no answer,
    and on the reference model's own rows, where it would always be 1.
    """

    name: str
    against: str
    model: Any = None

    def settings(self) -> dict[str, Any]:
        return {"kind": "agreement", "against": self.against}

    def requests(self, case: Case) -> list[Messages]:
        return []

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        references = [response for response in case.responses if response.model == self.against]
        reference = min(references, key=lambda response: response.sample).answer if references else None
        return [
            None
            if reference is None or response.model == self.against
            else Score(float(response.answer is not None and case.same(response.answer, reference)))
            for response in case.responses
        ]


@dataclass(frozen=True)
class SelfConsistency:
    """The share of the same model's other samples that give the same answer; 0 with no answer."""

    name: str
    model: None = None

    def settings(self) -> dict[str, Any]:
        return {"kind": "self_consistency"}

    def requests(self, case: Case) -> list[Messages]:
        return []

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        answers: dict[str, Counter[str | None]] = {}
        for response in case.responses:
            answers.setdefault(response.model, Counter())[response.answer] += 1

        def score(response: Response) -> Score | None:
            counts, own = answers[response.model], response.answer
            others = counts.total() - 1
            if not others or own is None:
                return Score(0.0) if others else None
            equal = [
                answer
                for answer in counts
                if answer is not None and (answer == own or case.same(own, answer))
            ]
            return Score((sum(counts[answer] for answer in equal) - 1) / others)

        return [score(response) for response in case.responses]
