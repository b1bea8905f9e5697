"""Judges that ask a model for a verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from textwrap import indent
from typing import Any

from llmeval.grading.extract.thinking import strip_thinking
from llmeval.judges.protocol import Case, Messages, Reply, Response, Score
from llmeval.judges.verdicts import Scale, unused_suffix
from llmeval.scores.transcripts import MESSAGES, chat_messages, readable

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_ALWAYS_GIVEN = ("question", "response", "response_a", "response_b")


@dataclass(frozen=True)
class Pointwise:
    """Asks the model about each response alone."""

    name: str
    model: Any
    prompt: str
    scale: Scale

    @property
    def columns(self) -> list[str]:
        """The columns that the prompt names, beside the question and the responses."""
        return [name for name in dict.fromkeys(PLACEHOLDER.findall(self.prompt)) if name not in _ALWAYS_GIVEN]

    def settings(self) -> dict[str, Any]:
        prompt = f"{self.prompt.strip()}\n\n{self.scale.instruction([])}"
        return {"kind": type(self).__name__.lower(), "prompt": prompt, "verdicts": self.scale.values}

    def requests(self, case: Case) -> list[Messages]:
        return [self._ask(texts) for texts in self._texts(case)]

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        graded = (list(texts.values()) for texts in self._texts(case))
        return [self.scale.read(reply, texts) for reply, texts in zip(replies, graded, strict=True)]

    def about(self, case: Case) -> list[list[tuple[int, str]]]:
        """For each response, the index of each request about it, and a heading for that reply."""
        return [[(index, "")] for index in range(len(case.responses))]

    def _texts(self, case: Case) -> list[dict[str, str]]:
        return [self._context(case, response) | {"response": _shown(response)} for response in case.responses]

    def _context(self, case: Case, response: Response) -> dict[str, str]:
        question = case.question or "See the user's turns in the transcript."
        return {"question": question} | {name: response.columns[name] for name in self.columns}

    def _ask(self, texts: dict[str, str]) -> Messages:
        graded = list(texts.values())

        def fenced(match: re.Match[str]) -> str:
            if match[1] not in texts:
                return match[0]
            tag = match[1] + unused_suffix(f"</{match[1]}", graded)
            return f"<{tag}>\n{texts[match[1]]}\n</{tag}>"

        # One pass, so that a placeholder inside a response stays text.
        prompt = PLACEHOLDER.sub(fenced, self.prompt.strip())
        return [{"role": "user", "content": f"{prompt}\n\n{self.scale.instruction(graded)}"}]


@dataclass(frozen=True)
class Pairwise(Pointwise):
    """Asks, in both orders, whether a response beats that of the model `against`; 1 is a win.

    The opponent's own score is the mean of its results against the others.
    """

    against: str | None = None

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"against": self.against}

    def pairs(self, case: Case) -> list[tuple[int, int]]:
        """Each response's index with its opponent's: the sample of the same number, else the first."""
        opponents = {r.sample: index for index, r in enumerate(case.responses) if r.model == self.against}
        return [
            (index, opponents.get(response.sample, opponents[min(opponents)]))
            for index, response in enumerate(case.responses)
            if opponents and response.model != self.against
        ]

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        verdicts = super().scores(case, replies)
        results: list[list[Score]] = [[] for _ in case.responses]
        for (own, other), first, second in zip(self.pairs(case), verdicts[::2], verdicts[1::2], strict=True):
            # One order alone would carry the judge's bias for a position.
            if first is not None and second is not None:
                results[own] += [first, _reversed(second)]
                results[other] += [_reversed(first), second]
        return [_average(scores) if scores else None for scores in results]

    def about(self, case: Case) -> list[list[tuple[int, str]]]:
        requests: list[list[tuple[int, str]]] = [[] for _ in case.responses]
        orders = [order for pair in self.pairs(case) for order in (pair, pair[::-1])]
        for index, (first, second) in enumerate(orders):
            heading = f"[A is {case.responses[first].model}, and B is {case.responses[second].model}]\n"
            for response in (first, second):
                requests[response].append((index, heading))
        return requests

    def _texts(self, case: Case) -> list[dict[str, str]]:
        return [
            self._sides(case, case.responses[first], case.responses[second])
            for pair in self.pairs(case)
            for first, second in (pair, pair[::-1])
        ]

    def _sides(self, case: Case, a: Response, b: Response) -> dict[str, str]:
        texts = self._context(case, a) | {"response_a": _shown(a), "response_b": _shown(b)}
        # Each of two pipelines retrieves its own context.
        for name in [name for name in self.columns if a.columns[name] != b.columns[name]]:
            texts[name] = (
                f"For A:\n{indent(a.columns[name], '  ')}\n\nFor B:\n{indent(b.columns[name], '  ')}"
            )
        return texts


def _shown(response: Response) -> str:
    """The response without its thinking: the whole transcript if there is one, down to the final text."""
    text = strip_thinking(response.text).strip()
    if not (turns := chat_messages(response.transcript)):
        return text
    said = [turn for turn in turns if turn["role"] == "assistant"]
    for turn in said:
        turn["content"] = strip_thinking(turn["content"]).strip()
    if text and text not in (turn["content"] for turn in said):
        turns.append({"role": "assistant", "content": text})
    return readable(MESSAGES, turns)


def _reversed(score: Score) -> Score:
    return Score(1 - score.stated, None if score.expected is None else 1 - score.expected)


def _average(scores: Sequence[Score]) -> Score:
    expected = [score.expected for score in scores if score.expected is not None]
    stated = fmean(score.stated for score in scores)
    return Score(stated, fmean(expected) if len(expected) == len(scores) else None)
