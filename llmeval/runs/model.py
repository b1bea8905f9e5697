"""A model to ask: an OpenAI-compatible endpoint with its settings, or a function."""

import hashlib
import json
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from llmeval.errors import InputError
from llmeval.judges.fingerprint import function_version
from llmeval.judges.parameters import Parameters
from llmeval.judges.protocol import Messages, function_name
from llmeval.runs.address import Address, masked

# Each request in flight takes a socket, and few systems let a process open more.
MAX_CONCURRENCY = 10_000
# The most that every known server allows.
TOP_LOGPROBS = 5
# At the longest pause, so many tries of one request already take most of an hour.
_MAX_RETRIES = 100
# Begins the version that a run makes up for a function that has none.
GENERATED = "auto-"
_OWN_FIELDS = ("model", "messages", "stream", "n")
# Providers quote prices for so many tokens.
_PRICED_TOKENS = 1_000_000


class _DefaultTemperature(float):
    """A temperature that the run chose, and so may give up."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model to ask, or the model behind a judge: an OpenAI-compatible endpoint, or a function.

    Parameters
    ----------
    name : str
        The name that is sent to the server.
    base_url : str, optional
        The server's address, such as ``http://localhost:8000/v1``. By default ``OPENAI_BASE_URL``, or
        else OpenAI's.
    api_key_env : str, optional
        The environment variable that holds the key. Without it, ``OPENAI_API_KEY`` is sent to the default
        address and to no other.
    function : callable, optional
        Called in place of a server. It may be ``async``, and takes the chat messages and any of the
        item's columns by name. It returns text, messages, or a dict with ``response``, ``messages``,
        ``context`` and its own measures. It goes with no URL, key or sampling settings.
    alias : str, optional
        The model's name in the table; by default `name`. Changing it asks nothing again.
    version : str, optional
        Stored replies are reused only under the same version. Change it when new weights serve under an
        old name, or when the function changes. A function without one is called afresh in every run.
    system : str, optional
        A system message, put before every chat.
    temperature : float, optional
        By default 0, or 1 in a run with several samples.
    top_p : float, optional
        The share of probability to sample from, between 0 and 1; by default the server's.
    max_tokens : int, optional
        The most tokens in one reply; by default the server's.
    stop : str or sequence of str, optional
        Text that ends a reply.
    tools : sequence of mapping, optional
        The tools that the model may call, in OpenAI's form. They replace the task's.
    extra_body : mapping, optional
        Further fields of each request. A ``seed`` in it is raised by the sample's number.
    input_price, output_price : float, optional
        The price of a million tokens of prompt, and of reply with its reasoning. Given both, the table
        has each response's ``cost``.
    concurrency : int, optional
        The most requests in flight: by default 16, or 1 for a function that is not ``async``. Models at
        one address share the smallest bound.
    timeout : float, default 600
        Seconds to wait for a server's reply.
    retries : int, default 6
        Further tries after a passing fault; twice as many when the server is overloaded.

    Raises
    ------
    InputError
        If a setting is out of range or cannot be sent as JSON, or the URL is not valid.

    Examples
    --------
    >>> Model("qwen3", base_url="http://localhost:8000/v1", temperature=0.6, extra_body={"top_k": 20})
    Model('qwen3' at http://localhost:8000/v1)
    >>> Model("seven", function=lambda messages: "The answer is 7.", version="1")
    Model('seven' at a function)
    """

    name: str
    base_url: str | None = None
    _: KW_ONLY
    api_key_env: str | None = None
    function: Callable[..., Any] | None = None
    alias: str | None = None
    version: str | None = None
    system: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | str | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    input_price: float | None = None
    output_price: float | None = None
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
        require_range("retries", self.retries, 0, _MAX_RETRIES, whole=True)
        require_range("input_price", self.input_price, 0, math.inf)
        require_range("output_price", self.output_price, 0, math.inf)
        if (self.input_price is None) != (self.output_price is None):
            raise InputError(f"Give {self.label} both input_price and output_price, or neither.")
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
        # As floats, so that a temperature of 1 and one of 1.0 share their stored replies.
        temperature = None if self.temperature is None else float(self.temperature)
        top_p = None if self.top_p is None else float(self.top_p)
        sampling = {"temperature": temperature, "top_p": top_p, "max_tokens": self.max_tokens}
        given = {
            "model": self.name,
            **sampling,
            "stop": self.stop,
            "tools": self.tools or None,
            **self.extra_body,
        }
        return {name: value for name, value in given.items() if value is not None}

    @cached_property
    def parameters(self) -> Parameters:
        assert self.function is not None
        return Parameters(self.function)

    @property
    def leading(self) -> int:
        """1 if the function's first parameter takes the messages, and 0 if a later one names them."""
        return int(
            "messages" not in self.parameters.names(1)
            and (self.parameters.takes_any_position or bool(self.parameters.positional))
        )

    @property
    def chose_temperature(self) -> bool:
        """Whether the user set the temperature."""
        return "temperature" in self.extra_body or not isinstance(self.temperature, _DefaultTemperature)

    def cost(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / _PRICED_TOKENS

    def limits(self, prompt_tokens: int) -> dict[str, float | None]:
        """The most `latency`, `tokens` and `cost` that a reply to such a prompt can have, or None."""
        tokens = self.body.get("max_completion_tokens", self.body.get("max_tokens"))
        if not isinstance(tokens, int) or tokens < 1:  # To some servers, -1 means no limit.
            tokens = None
        timed = self.function is None and self.timeout < math.inf
        return {
            "latency": self.timeout if timed else None,
            "tokens": tokens,
            "cost": tokens and self.cost(prompt_tokens, tokens),
        }

    def for_generating(self, samples: int) -> "Model":
        """A copy with a temperature, since servers' defaults differ: 0, or 1 to draw several samples."""
        if self.function is None and self.temperature is None:
            return replace(self, temperature=_DefaultTemperature(samples > 1))
        return replace(self)

    def for_judging(self) -> "Model":
        model = self.for_generating(samples=1)
        if self.function or not self.extra_body.get("logprobs", True):
            return model
        return replace(model, extra_body={"logprobs": True, "top_logprobs": TOP_LOGPROBS, **self.extra_body})

    def settings(self) -> dict[str, Any]:
        """What decides this model's replies, without any credential."""
        where = {"function": self._generated} if self.function else {"base_url": self.address.public}
        named = {"name": self.label, "version": self.version, "system": self.system}
        prices = {"input_price": self.input_price, "output_price": self.output_price}
        given = {name: value for name, value in (named | prices).items() if value not in (None, "")}
        return given | where | dict(masked(self.body))

    def behaviour(self) -> list[Any]:
        """What decides this model's replies wherever it is served, without any credential."""
        version = None if self._generated else self.version
        if self.function:
            return [self.name, self.system, function_version(self.function, version)]
        return [self.system, version, masked(self.body)]

    def request(
        self,
        messages: Messages,
        item: str | None = None,
        sample: int = 0,
        inputs: Mapping[str, Any] | None = None,
    ) -> "Request":
        """The request for these messages. Two have the same key exactly when one reply answers both."""
        if self.system:
            messages = [{"role": "system", "content": self.system}, *messages]
        key = _key(self._own_identity, item, sample, messages, inputs)
        return Request(key, self, messages, item, sample, inputs or {})

    def identity(self, label: str = "") -> str:
        """What decides the replies, under a label. Models that differ only in it are asked independently."""
        source = self._generated if self.function else self.address.identity
        return json.dumps(
            [label, source, None if self._generated else self.version, self.body], sort_keys=True
        )

    @property
    def _generated(self) -> str:
        """The code in a version that a run made up. It names the function, as a URL names a server."""
        is_generated = self.function and str(self.version).startswith(GENERATED)
        return str(self.version).removeprefix(GENERATED) if is_generated else ""

    @cached_property
    def _own_identity(self) -> str:
        return self.identity(self.label)


class Request(NamedTuple):
    """`inputs` are the item's columns that a function takes, or the tools that go to an endpoint."""

    key: bytes
    model: Model
    messages: Messages
    item: str | None
    sample: int
    inputs: Mapping[str, Any]

    def key_under(self, label: str) -> bytes:
        """The key that this request would have if its model had another label."""
        return _key(self.model.identity(label), self.item, self.sample, self.messages, self.inputs)


def _key(
    identity: str, item: str | None, sample: int, messages: Messages, inputs: Mapping[str, Any] | None
) -> bytes:
    asked = [identity, item, sample, messages]
    if inputs:
        asked.append(json.dumps(inputs, sort_keys=True))
    return hashlib.sha256(json.dumps(asked).encode()).digest()


def as_model(model: object) -> Model:
    if isinstance(model, Model):
        return model
    if callable(model):
        return Model(function_name(model), function=model)
    raise InputError(f"A model is an llmeval.Model(name, base_url=...) or a function, not {model!r}.")


def new_version() -> str:
    """A random version for a function that has none, since nothing shows whether it has changed."""
    return GENERATED + secrets.token_hex(8)


def require_range(name: str, value: object, low: float, high: float, whole: bool = False) -> None:
    if value is None or (isinstance(value, int if whole else int | float) and low <= value <= high):
        return
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    kind = "whole number" if whole else "number"
    raise InputError(f"{name} must be a {kind} {span}, not {value!r}.")
