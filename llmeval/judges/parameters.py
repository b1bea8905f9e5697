"""Call a user's function with what its parameters name."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

from llmeval.scores.schema import folded

# With a default, these are the function's own settings, as in `judge(question, response, model="big")`.
_ALSO_SETTINGS = ("model", "prompt", "item", "sample", "status")
# Similarity from which a parameter is taken for a column's name, misspelled: one letter in seven.
_LIKELY_TYPO = 0.85
_Parameter = inspect.Parameter


class Parameters:
    """A function's parameters. In each method, `leading` counts those that are filled by position.

    >>> def right_tool(messages, expected_tool, strict=True): ...
    >>> Parameters(right_tool).arguments({"messages": [], "Expected tool": "search", "topic": "tax"})
    {'messages': [], 'expected_tool': 'search'}
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            every = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # Some of Python's own functions have no signature.
            every = [_Parameter("arguments", _Parameter.VAR_POSITIONAL)]
        kinds = {one.kind for one in every}
        self.takes_any_position = _Parameter.VAR_POSITIONAL in kinds
        # With both, it is a wrapper that hands on whatever it gets, to a function that we cannot see.
        self.takes_rest = _Parameter.VAR_KEYWORD in kinds and not self.takes_any_position
        self._bound = set(function.keywords) if isinstance(function, partial) else set()
        self._all = [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self.positional = [one.name for one in self._all if one.kind != one.KEYWORD_ONLY]

    def names(self, leading: int = 0) -> list[str]:
        return [one.name for one in self._open(leading)]

    def required(self, leading: int = 0) -> list[str]:
        return [one.name for one in self._open(leading) if one.default is one.empty]

    def lacking(self, offered: Iterable[str], leading: int = 0) -> list[str]:
        """The parameters without a default for which nothing is offered."""
        known = set(map(folded, offered))
        return [name for name in self.required(leading) if folded(name) not in known]

    def arguments(
        self, cells: Mapping[str, Any], leading: int = 0, rest: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """The cells that the function asks for. A blank one is None, unless the parameter has a default.

        `rest` names the cells that `**kwargs` may have, by default all.
        """
        spelled = {folded(name): name for name in cells}
        given = {}
        for one in self._open(leading):
            column = one.name if one.name in cells else spelled.get(folded(one.name))
            value = None if column is None else cells[column]
            if value is not None or one.default is one.empty:
                given[one.name] = value
        if self.takes_rest:
            taken = {folded(name) for name in (*(one.name for one in self._all), *self._bound)}
            others = cells if rest is None else rest
            given |= {name: cells[name] for name in others if folded(name) not in taken}
        return given

    def call(self, leading: Sequence[Any], arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """The function, ready to be called without arguments."""
        by_position, by_name = list(leading), dict(arguments)
        for one in self._all[len(leading) :]:
            if one.kind == one.POSITIONAL_ONLY:
                by_position.append(by_name.pop(one.name, one.default))
        return partial(self.function, *by_position, **by_name)

    def _open(self, leading: int) -> list[inspect.Parameter]:
        return [
            one
            for one in self._all[min(leading, len(self.positional)) :]
            if one.name not in self._bound
            and not (one.name in _ALSO_SETTINGS and one.default is not one.empty and one.default is not None)
        ]


def misspelled(name: str, offered: Iterable[str]) -> str | None:
    """The offered name that this one seems to be meant for. One with a further word is another name."""
    alike = [other for other in map(folded, offered) if other.count("_") == name.count("_")]
    return next(iter(get_close_matches(name, alike, 1, _LIKELY_TYPO)), None)
