"""The options of `llmeval run` that describe its models and judges, and when it stops."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from llmeval.errors import InputError
from llmeval.runs.imports import FunctionName
from llmeval.runs.model import Model
from llmeval.stats.options import Until

if TYPE_CHECKING:
    from llmeval.runs.runfile import JudgeEntry


def _models(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Live models")


def _judges(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Judges")


def _stopping(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Stopping early")


@dataclass(frozen=True)
class Stopping:
    until: Annotated[
        Until | None, _stopping("Stop once the verdict, the best model or a width is known.")
    ] = None
    baseline: Annotated[str | None, _stopping("The model in use, from the run or the history.", "NAME")] = (
        None
    )
    history: Annotated[
        list[Path] | None, _stopping("Earlier runs, tables or logs of this task; repeatable.", "FILE")
    ] = None
    margin: Annotated[float | None, _stopping("The loss that you accept: 0.02 is two points.")] = None
    width: Annotated[float | None, _stopping("For --until width: 0.04 is two points either way.")] = None
    alpha: Annotated[float | None, _stopping("The error rate; by default 0.05.")] = None


@dataclass(frozen=True)
class Endpoints:
    model: Annotated[
        list[str] | None,
        _models("A server's model, or package.module:function; repeatable.", metavar="[ALIAS=]NAME"),
    ] = None
    base_url: Annotated[list[str] | None, _models("One for all models, or one each.", metavar="URL")] = None
    api_key_env: Annotated[
        list[str] | None, _models("The variable that holds the key: one, or one each.", metavar="NAME")
    ] = None
    temperature: Annotated[float | None, _models("By default 0, or 1 with several samples.")] = None
    max_tokens: Annotated[int | None, _models("The most tokens in one response.")] = None
    extra_body: Annotated[str | None, _models("Further fields of each request.", metavar="JSON")] = None
    price: Annotated[
        list[str] | None,
        _models(
            "Of a million prompt and reply tokens, for the cost column: one, or one each.", metavar="IN,OUT"
        ),
    ] = None
    concurrency: Annotated[int | None, _models("Requests in flight to each server; by default 16.")] = None
    timeout: Annotated[float | None, _models("Seconds to wait for a reply; by default 600.")] = None
    retries: Annotated[int | None, _models("Further tries of a faulty request; by default 6.")] = None
    judge: Annotated[
        list[str] | None,
        _judges(
            "correctness, rubric, grounded, pairwise, self_consistency, agreement:MODEL, contains, a TOML "
            "file or module:function; repeatable.",
            metavar="NAME",
        ),
    ] = None
    judge_model: Annotated[
        str | None, _judges("The model that judges, or module:function.", metavar="NAME")
    ] = None
    judge_base_url: Annotated[str | None, _judges("By default, that of the models.", metavar="URL")] = None
    judge_api_key_env: Annotated[str | None, _judges("The variable that holds its key.", metavar="NAME")] = (
        None
    )
    judge_max_tokens: Annotated[int | None, _judges("The most tokens in one judgment.")] = None
    judge_extra_body: Annotated[str | None, _judges("Further fields of its requests.", metavar="JSON")] = None

    @property
    def traffic(self) -> dict[str, Any]:
        """The settings that change no reply, and so apply to every model."""
        given = {"concurrency": self.concurrency, "timeout": self.timeout, "retries": self.retries}
        return {name: value for name, value in given.items() if value is not None}

    def models(self) -> list[Model]:
        names = [name.rpartition("=") for name in self.model or ()]
        functions = [_as_function(name, alias, bool(self.base_url)) for alias, _, name in names]
        served = [parts for parts, function in zip(names, functions, strict=True) if not function]
        endpoints = iter(self._endpoints(served))
        return [function or next(endpoints) for function in functions]

    def _endpoints(self, names: list[tuple[str, str, str]]) -> list[Model]:
        if not names:
            wanted = "a --model on a server" if self.model else "--model"
            self._refuse("temperature", "max_tokens", "extra_body", "price", without=wanted)
            if not self.judge:
                self._refuse("base_url", "api_key_env", without=f"{wanted} or --judge")
            return []
        sampling: dict[str, Any] = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        sampling["extra_body"] = _json_object(self.extra_body, "--extra-body")
        urls = _each(self.base_url, "--base-url", len(names))
        keys = _each(self.api_key_env, "--api-key-env", len(names))
        if len(set(urls)) > 1 and len(self.api_key_env or ()) == 1:
            raise InputError(
                "The models have different URLs, so give --api-key-env for each ('' for no key)."
            )
        prices = _each(self.price, "--price", len(names))
        return [
            Model(name, url, api_key_env=key or None, alias=alias or None, **sampling, **_prices(price))
            for (alias, _, name), url, key, price in zip(names, urls, keys, prices, strict=True)
        ]

    def judges(self, live: list[Model]) -> list["JudgeEntry"]:
        from llmeval.judges.load import read_judge
        from llmeval.judges.scorers import BUILT_IN
        from llmeval.runs.runfile import JudgeEntry, function_named

        entries, served = [], [model for model in live if not model.function]
        for name in self.judge or ():
            if function_named(name) or name.partition(":")[0] in BUILT_IN:
                entries.append(JudgeEntry(name=name))
                continue
            _, file, against = read_judge(name)
            asked = self.judge_model if file.kind != "self_consistency" else None
            if file.kind == "agreement" and against:
                # Without a sign that requests are meant, a misspelled name must not be sent anywhere.
                wanted = served or self.base_url or self.judge_base_url or against == self.judge_model
                asked = against if wanted and against not in [model.label for model in live] else None
            entries.append(JudgeEntry(name=name, model=self._judge_model(asked, served) if asked else None))
        if not any(entry.model for entry in entries):
            options = ("model", "base_url", "api_key_env", "max_tokens", "extra_body")
            self._refuse(*(f"judge_{name}" for name in options), without="a --judge that asks a model")
        return entries

    def _judge_model(self, name: str, live: list[Model]) -> Model:
        has_url = bool(self.judge_base_url or self.base_url or live)
        if name == self.judge_model and (function := _as_function(name, "", has_url)):
            options = ("base_url", "api_key_env", "max_tokens", "extra_body")
            self._refuse(*(f"judge_{option}" for option in options), without="a --judge-model on a server")
            return function
        keys = {model.base_url: model.api_key_env for model in reversed(live)}
        if self.base_url or self.api_key_env or not live:
            urls: list[str | None] = [*self.base_url] if self.base_url else [None]
            keys = dict.fromkeys(urls, self.api_key_env[0] if self.api_key_env else None)
        url, key = self.judge_base_url, self.judge_api_key_env
        if url is None:
            if len(keys) > 1:
                raise InputError("The models have different URLs, so give the judge's: --judge-base-url.")
            (url,) = keys
        # A key follows its URL, and goes to no other.
        if key is None and list(keys) == [url]:
            key = keys[url]
        extra = _json_object(self.judge_extra_body, "--judge-extra-body")
        return Model(name, url, api_key_env=key or None, max_tokens=self.judge_max_tokens, extra_body=extra)

    def _refuse(self, *names: str, without: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise InputError(f"--{given[0].replace('_', '-')} does nothing without {without}. Remove it.")


def _as_function(name: str, alias: str, has_url: bool) -> Model | None:
    """The model for `module:function`, or None for the name of a server's model, such as `mistral:latest`.

    OpenAI has no names of that form, so without a server's address it can only be a function.
    """
    function = FunctionName.parse(name)
    has_server = has_url or os.environ.get("OPENAI_BASE_URL")
    if not function or (has_server and not function.is_at_hand(or_its_module=not has_url)):
        return None
    return Model(function.short, function=function.load(), alias=alias or None, version=function.version)


def _each(values: list[str] | None, option: str, count: int) -> list[str | None]:
    given: list[str | None] = [*values] if values else [None]
    if len(given) not in (1, count):
        raise InputError(f"Give {option} once, or once for each --model: {count}, not {len(given)}.")
    return given * (count // len(given))


def _prices(text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    try:
        return dict(zip(("input_price", "output_price"), map(float, text.split(",")), strict=True))
    except ValueError:
        raise InputError(
            "--price takes the prices of a million prompt and reply tokens, such as 0.15,0.60."
        ) from None


def _json_object(text: str | None, option: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InputError(f"""{option} must be a JSON object, such as '{{"top_k": 20}}'.""")
    return value
