"""What a check may say, in a dict or in a TOML file."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from llmeval.definitions import read_toml
from llmeval.errors import InputError, require_choice, require_fraction, require_whole
from llmeval.project import SETTINGS_FILE
from llmeval.rows import Verdict, ask_direction, null_change, verdict_of
from llmeval.scores.directions import FAILURE_RATE, direction_by_name

Requirement = Literal["better", "not worse", "not shown worse"]
# Tells whether more of a metric is better, or gives None if nobody has said.
Directions = Callable[[str], bool | None]
# A value within this share of a limit differs from it by rounding error only.
_ROUNDING = 1e-7


@dataclass(frozen=True, kw_only=True)
class Check:
    """One column and what it must show. `llmeval.gate` describes the fields.

    If `relative`, `margin` is a fraction of the baseline's value: 0.1 for "10%". A check with a `limit` is
    about the candidate's own value, and any other about its change from the baseline.
    """

    metric: str = "label"
    must_be: Requirement = "not worse"
    lower_is_better: bool = False
    margin: float = 0.0
    relative: bool = False
    at_least: float | None = None
    at_most: float | None = None
    quantile: float | None = None
    pass_at: int | None = None
    pass_all: int | None = None
    by: str | None = None
    bounds: tuple[float, float] | None = None
    name: str | None = None

    @classmethod
    def of(cls, written: object, directions: Directions = direction_by_name) -> "Check":
        """Validate a check as a user wrote it.

        >>> check = Check.of({"metric": "latency", "quantile": 0.95, "margin": "20%"})
        >>> check.title, check.requirement
        ('p95 latency', 'rises by under 20%')
        """
        if isinstance(written, Check):
            return written
        if not isinstance(written, Mapping):
            raise InputError(f'A check is a dict such as {{"metric": "label"}}, not {written!r}.')
        given: dict[str, Any] = {key: value for key, value in written.items() if value is not None}
        _require_known(given, [entry.name for entry in fields(cls) if entry.name != "relative"])
        for key in given.keys() & {"metric", "by", "name"}:
            if not isinstance(given[key], str) or not given[key].strip():
                raise InputError(f"{key} must be one name in quotes, not {given[key]!r}.")
            given[key] = given[key].strip()
        for key in given.keys() & {"at_least", "at_most"}:
            given[key] = _number(key, given[key], "0.9, in the metric's own units")
            given.setdefault("lower_is_better", key == "at_most")
        if "lower_is_better" not in given:
            metric = given.get("metric", "label")
            if (higher_is_better := directions(metric)) is None:
                raise ask_direction(metric, "Add lower_is_better = true, or false if more is.")
            given["lower_is_better"] = not higher_is_better
        given["margin"], given["relative"] = _margin(given.get("margin", 0.0))
        if "bounds" in given:
            given["bounds"] = _bounds(given["bounds"])
        return cls(**given)

    def __post_init__(self) -> None:
        require_choice("must_be", self.must_be, get_args(Requirement))
        if self.lower_is_better not in (True, False):
            raise InputError(f"lower_is_better is true or false, unquoted, not {self.lower_is_better!r}.")
        if self.quantile is not None:
            require_fraction("quantile", _number("quantile", self.quantile, "0.95"))
        summaries = [key for key in ("quantile", "pass_at", "pass_all") if getattr(self, key) is not None]
        if len(summaries) > 1:
            raise InputError(f"{' and '.join(summaries)} exclude each other. Write a check for each.")
        if summaries and self.quantile is None:
            require_whole(summaries[0], getattr(self, summaries[0]), 1)
        if self.limit is not None:
            self._require_one_plain_limit()
        if self.must_be == "better" and self.margin:
            raise InputError('A margin is a loss that you accept, so must_be = "better" takes none.')
        if self.relative and self.margin >= 1 and not self.lower_is_better:
            raise InputError(
                f"A fall of {self.margin_text} would pass any candidate. Give a smaller margin, or "
                "lower_is_better = true if a rise is the harm."
            )
        if self.by == self.metric:
            raise InputError(f"{self.by!r} cannot be both the metric and by. Slice by another column.")

    def _require_one_plain_limit(self) -> None:
        key = "at_least" if self.at_most is None else "at_most"
        if self.at_least is not None and self.at_most is not None:
            raise InputError("at_least and at_most exclude each other. Write a check for each.")
        if self.margin or self.must_be == "better":
            other = "A margin" if self.margin else 'must_be = "better"'
            raise InputError(f"{other} is about a baseline, and {key} is not. Write a check for each.")
        if self.lower_is_better != (key == "at_most"):
            raise InputError(f"{key} gives the direction, and lower_is_better contradicts it. Leave one out.")

    @property
    def limit(self) -> float | None:
        """The least or the most that the candidate's own value may be."""
        return self.at_least if self.at_most is None else self.at_most

    @property
    def is_alarm(self) -> bool:
        """Whether the check passes unless harm is shown. Any other passes only once it is shown to hold."""
        return self.must_be == "not shown worse"

    @property
    def null(self) -> float:
        """The limit, or else the change at which the candidate loses exactly the margin."""
        return null_change(self.margin, not self.lower_is_better) if self.limit is None else self.limit

    def verdict_for(self, low: float, high: float) -> Verdict:
        """What an interval shows. A value that is known to equal its limit meets it."""
        if self.limit is None:
            return verdict_of(low, high, self.margin, not self.lower_is_better)
        rounding = _ROUNDING * (abs(self.limit) or _ROUNDING)
        return verdict_of(low - self.limit, high - self.limit, rounding, not self.lower_is_better)

    @property
    def margin_text(self) -> str:
        return f"{100 * self.margin:g}%" if self.relative else f"{self.margin:g}"

    @property
    def title(self) -> str:
        """What is measured."""
        if self.name:
            return self.name
        metric = "failure rate" if self.metric == FAILURE_RATE else self.metric
        if self.quantile is not None:
            return f"p{100 * self.quantile:g} {metric}"
        if self.pass_at or self.pass_all:
            rate = f"pass@{self.pass_at}" if self.pass_at else f"pass^{self.pass_all}"
            return rate if metric == "label" else f"{rate} {metric}"
        return metric

    @property
    def requirement(self) -> str:
        """What must be shown, in words that give the direction."""
        if self.limit is not None:
            within, beyond = ("at most", "over") if self.lower_is_better else ("at least", "under")
            return f"{f'not clearly {beyond}' if self.is_alarm else within} {self.limit:,.10g}"
        good, bad = ("fall", "rise") if self.lower_is_better else ("rise", "fall")
        if self.is_alarm:
            return f"no clear {bad}" + (f" over {self.margin_text}" if self.margin else "")
        return f"{bad}s by under {self.margin_text}" if self.margin else f"{good}s"


Checks: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any] | Check]


def read_checks(
    source: Checks, directions: Directions = direction_by_name, *, limits: bool = False
) -> tuple[Check, ...]:
    """The checks in a list of dicts, or in a TOML file of [[check]] tables, which must hold one.

    Those with a limit are refused, unless the caller can decide `limits`.
    """
    if not isinstance(source, str | os.PathLike):
        return _validated(source, "Check", directions, limits)
    document = read_toml(Path(source))
    if Path(source).name == SETTINGS_FILE:  # It also holds the design and the criteria.
        document = {"check": document.get("check")}
    if document.keys() != {"check"} or not document["check"]:
        stray = "".join(f" It has no use for {key!r}." for key in document if key != "check")
        raise InputError(f"{source} must hold checks, each under a line [[check]].{stray}")
    return _validated(document["check"], f"{source}, check", directions, limits)


def columns_of(source: Checks) -> list[str]:
    """The columns that a table must be read with. Only the table can tell some metrics' directions."""
    checks = read_checks(source, directions=lambda _: False, limits=True)
    return [name for check in checks for name in (check.metric, check.by) if name]


def _validated(written: object, place: str, directions: Directions, limits: bool) -> tuple[Check, ...]:
    checks = []
    for number, one in enumerate(written if isinstance(written, list | tuple) else [written], 1):
        try:
            checks.append(Check.of(one, directions))
            if checks[-1].limit is not None and not limits:
                raise InputError(
                    "Only `llmeval gate` decides at_least and at_most. Here a check compares the candidate "
                    "with the baseline, so give it a margin."
                )
        except InputError as error:
            raise InputError(f"{place} {number}: {error}") from None
    return tuple(checks)


def _require_known(given: Mapping[str, Any], keys: Sequence[str]) -> None:
    if stray := [key for key in given if key not in keys]:
        near = get_close_matches(str(stray[0]).casefold(), keys, 1)
        remedy = f"Did you mean {near[0]}?" if near else f"The keys are: {', '.join(keys)}."
        raise InputError(f"A check has no key {stray[0]!r}. {remedy}")


def _number(key: str, value: object, example: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{key} must be a number such as {example}, not {value!r}.")
    return float(value)


def _margin(written: object) -> tuple[float, bool]:
    """The margin, and whether it is relative."""
    relative, value = False, written
    if isinstance(written, str) and written.strip().endswith("%"):
        try:
            relative, value = True, float(written.strip()[:-1]) / 100
        except ValueError:
            value = written
    margin = _number("margin", value, '0.02, or a share of the baseline such as "10%"')
    if margin < 0:
        raise InputError(f"margin is the loss that you accept: give 0 or more, not {written}.")
    return margin, relative


def _bounds(written: object) -> tuple[float, float]:
    if isinstance(written, list | tuple) and len(written) == 2:
        low, high = (_number("Each of the bounds", end, "0") for end in written)
        if low < high:
            return low, high
    raise InputError(f"bounds must be two numbers, low then high, such as [0, 10], not {written!r}.")
