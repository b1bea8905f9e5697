"""What a judge sees and returns. It sends nothing itself: it lists requests and reads the replies."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

Messages = list[dict[str, Any]]
Status = Literal["ok", "truncated", "refused", "failed"]
# A generated token, and the log-probabilities of the likeliest tokens in its place.
Token = tuple[str, dict[str, float]]


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply to one request. When the request failed, `text` is the cause.

    `latency` is in seconds, and `fingerprint` is the server's `system_fingerprint`. `extras` holds what
    came with the text, by column: a transcript in `messages`, a `context`, and a function's own measures.
    """

    text: str
    status: Status = "ok"
    reasoning: str | None = None
    logprobs: Sequence[Token] | None = None
    served_by: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    dropped: Sequence[str] = ()
    latency: float | None = None
    fingerprint: str | None = None
    extras: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Response:
    """One model's response to an item, and the final answer that the grader found in it.

    `columns` holds the other cells that a judge's prompt names, as text, and `cells` all that a judge's
    function may name. `transcript` holds its messages, if it is more than a text.
    """

    model: str
    sample: int
    text: str
    answer: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    cells: Mapping[str, Any] = field(default_factory=dict, hash=False)
    transcript: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """An item's responses. It holds no label, so labeled and unlabeled rows look alike."""

    question: str
    responses: Sequence[Response]
    same: Callable[[str, str], bool]


class Score(NamedTuple):
    """The verdict as stated, and its expected value where the server gave log-probabilities."""

    stated: float
    expected: float | None = None


@runtime_checkable
class Judge(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def model(self) -> Any:
        """Who answers the requests: a `Model`, a function, or None when there are none."""

    def settings(self) -> dict[str, Any]: ...

    def requests(self, case: Case) -> list[Messages]: ...

    def scores(self, case: Case, replies: Sequence[Reply]) -> list[Score | None]:
        """One score per response of the case, None where it is missing."""


def characters(messages: Messages) -> int:
    """The length of a chat, with its tool calls."""
    return sum(len(turn["content"] or "") + len(str(turn.get("tool_calls", ""))) for turn in messages)


def function_name(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
