"""A function of a row, which can be a run's grader, one of its scorers, or a judge."""

import inspect
import json
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llmeval.judges import scorers
from llmeval.judges.fingerprint import function_version
from llmeval.judges.parameters import Parameters, misspelled
from llmeval.judges.protocol import Case, Messages, Reply, Response, Score, is_async
from llmeval.scores.schema import folded, short_hash
from llmeval.scores.source import shown
from llmeval.scores.transcripts import ATTACHED

# What a row offers under the same name in every run.
ROW_NAMES = (
    *("question", "prompt", "response", "answer", "reference", "references", *ATTACHED),
    *("cost", "latency", "tokens", "prompt_tokens", "label"),
)
# Other names for the two parameters of `judge(question, response)`, which a column may have too.
_FOR_QUESTION = ("question", "prompt", "query", "input", "message")
_FOR_RESPONSE = ("response", "answer", "output", "reply", "completion", "text", "content", "message")
# The role of the message that carries a judge's named arguments, so that they are part of its request's key.
_ARGUMENTS = "arguments"


class Unreadable(Exception):
    """What a function returned is no score."""


@dataclass(frozen=True)
class RowFunction:
    """Scores each response with a function whose parameters name cells of the row.

    As a judge, it is asked like a model, so that its scores are stored. A built-in one costs nothing.
    """

    name: str
    function: Callable[..., Any]
    version: str | None = None

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)

    @property
    def is_built_in(self) -> bool:
        return getattr(getattr(self.function, "func", self.function), "__module__", None) == scorers.__name__

    @cached_property
    def fingerprint(self) -> str | None:
        """A hash that changes with the function, as far as that can be told."""
        if self.is_built_in and not self.version:
            name = getattr(self.function, "func", self.function).__name__
            return short_hash(name, repr(getattr(self.function, "keywords", {})))
        return function_version(self.function, self.version)

    @property
    def model(self) -> Callable[[Messages], Any] | None:
        def call(messages: Messages) -> Any:
            texts = [message["content"] for message in messages]
            arguments = json.loads(texts.pop()) if messages[-1]["role"] == _ARGUMENTS else {}
            return self.parameters.call(texts, arguments)()

        async def stored(value: Any) -> str:
            value = await value if inspect.isawaitable(value) else value
            return json.dumps(None if value is None else as_score(value))

        def score(messages: Messages) -> Any:
            return stored(call(messages))

        async def score_async(messages: Messages) -> str:
            return await stored(call(messages))

        return None if self.is_built_in else score_async if is_async(self.function) else score

    def settings(self) -> dict[str, Any]:
        return {"kind": "function"}

    def leading(self, offered: Collection[str]) -> int:
        """2 for a judge that takes the question and the response by position, under any names; else 0."""
        parameters, known = self.parameters, {*map(folded, offered), *ROW_NAMES}
        names = [folded(name) for name in parameters.positional[:2]]
        if len(names) < 2:
            return 2 if parameters.takes_any_position and set(names) <= {*_FOR_QUESTION} else 0
        first, second = names
        others = [
            name for name, usual in ((first, _FOR_QUESTION), (second, _FOR_RESPONSE)) if name not in usual
        ]
        distinct = set(ROW_NAMES) - {*_FOR_QUESTION, *_FOR_RESPONSE}
        if any(name in ROW_NAMES or misspelled(name, distinct) for name in others):
            return 0
        if others and {first, second} <= known:
            return 0
        is_released_form = not parameters.required(2)
        return 2 if is_released_form or (first, second) == ("question", "response") else 0

    def requests(self, case: Case) -> list[Messages]:
        return [self._request(case, response) for response in case.responses]

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        values = (json.loads(reply.text) if reply.status == "ok" else None for reply in replies)
        return [Score(value) if value is not None and math.isfinite(value) else None for value in values]

    def _request(self, case: Case, response: Response) -> Messages:
        leading = self.leading(response.cells)
        pair = [{"role": "user", "content": case.question}, {"role": "assistant", "content": response.text}]
        arguments = self.parameters.arguments(response.cells, leading)
        named = [{"role": _ARGUMENTS, "content": json.dumps(arguments)}] if arguments or not leading else []
        return [*pair[:leading], *named]


def as_score(value: Any) -> float:
    """The finite number that a function returned, with True as 1."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    raise Unreadable(f"it returned {shown(value)}, which is not a number")
