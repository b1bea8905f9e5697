"""A model to ask: an OpenAI-compatible endpoint with its settings, or a function."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from llmeval.errors import InputError
from llmeval.judges.protocol import Messages, function_name
from llmeval.runs.address import Address, masked
from llmeval.runs.fingerprint import function_fingerprint

MAX_CONCURRENCY = 10_000
# The most that every known server allows.
TOP_LOGPROBS = 5
_OWN_FIELDS = ("model", "messages", "stream", "n")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model, or the model behind a judge.

    `name` is sent to the server at `base_url`, which defaults as in the `openai` client. The key is read
    from the variable `api_key_env`; `OPENAI_API_KEY` is used for the default endpoint and for no other.
    With `function`, that is called instead, with the chat messages, and returns the reply's text.
    `alias` names the model in the table. Change `version` when new weights serve under an old name.
    `concurrency` bounds the requests in flight to the server: by default 16, or 1 for a plain function.

    >>> Model("qwen3", base_url="http://localhost:8000/v1", temperature=0.6, extra_body={"top_k": 20})
    Model('qwen3' at http://localhost:8000/v1)
    """

    name: str
    base_url: str | None = None
    _: KW_ONLY
    api_key_env: str | None = None
    function: Callable[[Messages], Any] | None = None
    alias: str | None = None
    version: str | None = None
    system: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | str | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int | None = None
    timeout: float = 600.0
    retries: int = 6

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError("A model needs a name, as in Model('new', base_url=...) or function=....")
        if not str(self.label).isprintable():
            raise InputError(f"The model's name {self.label!r} holds an unprintable character. Retype it.")
        require_range("temperature", self.temperature, 0, math.inf)
        require_range("top_p", self.top_p, 0, 1)
        require_range("timeout", self.timeout, 0.001, math.inf)
        require_range("max_tokens", self.max_tokens, 1, math.inf, whole=True)
        require_range("concurrency", self.concurrency, 1, MAX_CONCURRENCY, whole=True)
        require_range("retries", self.retries, 0, 100, whole=True)
        if own := [name for name in _OWN_FIELDS if name in self.extra_body]:
            raise InputError(f"The run sets {own[0]!r} itself, so remove it from extra_body.")
        try:
            json.dumps(self.body, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"The settings of {self.name} cannot be sent as JSON: {error}.") from None
        if self.function is None:
            Address(self.base_url)
        elif self.base_url or self.api_key_env or len(self.body) > 1:
            raise InputError(f"{self.name} is a function, so it takes no URL, key or sampling settings.")

    def __repr__(self) -> str:
        return f"Model({self.label!r} at {'a function' if self.function else self.address.public})"

    @property
    def label(self) -> str:
        return self.alias or self.name

    @cached_property
    def address(self) -> Address:
        return Address(self.base_url)

    @property
    def body(self) -> dict[str, Any]:
        """A request's fields, without the messages."""
        sampling = {name: getattr(self, name) for name in ("temperature", "top_p", "max_tokens", "stop")}
        sampling |= {
            name: float(sampling[name]) for name in ("temperature", "top_p") if sampling[name] is not None
        }
        given = {"model": self.name, **sampling, **self.extra_body}
        return {name: value for name, value in given.items() if value is not None}

    def for_generating(self, samples: int) -> "Model":
        """With an explicit temperature, since servers' defaults differ: 0, or 1 to draw several samples."""
        if self.function or self.temperature is not None:
            return replace(self)
        return replace(self, temperature=float(samples > 1))

    def for_judging(self) -> "Model":
        model = self.for_generating(samples=1)
        if self.function or not self.extra_body.get("logprobs", True):
            return model
        return replace(model, extra_body={"logprobs": True, "top_logprobs": TOP_LOGPROBS, **self.extra_body})

    def settings(self) -> dict[str, Any]:
        """What decides this model's replies, without any credential."""
        where = {"function": self._source} if self.function else {"base_url": self.address.public}
        named = {"name": self.label, "version": self.version, "system": self.system}
        return {name: value for name, value in named.items() if value} | where | dict(masked(self.body))

    def request(self, messages: Messages, item: str | None = None, sample: int = 0) -> "Request":
        """Two requests have one key exactly when a reply to one is a reply to the other."""
        if self.system:
            messages = [{"role": "system", "content": self.system}, *messages]
        text = json.dumps([self._identity, item, sample, messages])
        return Request(hashlib.sha256(text.encode()).digest(), self, messages, item, sample)

    @cached_property
    def _source(self) -> str:
        if self.function is None:
            return self.address.identity
        return "" if self.version else function_fingerprint(self.function)

    @cached_property
    def _identity(self) -> str:
        return json.dumps([self.label, self._source, self.version, self.body], sort_keys=True)


class Request(NamedTuple):
    key: bytes
    model: Model
    messages: Messages
    item: str | None
    sample: int


def as_model(model: object, name: str | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if callable(model):
        return Model(name or function_name(model), function=model)
    raise InputError(f"A model is an llmeval.Model(name, base_url=...) or a function, not {model!r}.")


def require_range(name: str, value: object, low: float, high: float, whole: bool = False) -> None:
    if value is None or (isinstance(value, int if whole else int | float) and low <= value <= high):
        return
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    raise InputError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}.")
