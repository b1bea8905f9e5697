"""Print results to standard output, as text or JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import typer

from llmeval.text import printable

_GATE_STATUS = {"better": 0, "not worse": 0, "worse": 3, "pass": 0, "fail": 3}
_UNDECIDED_STATUS = 4


def show(result: object, as_json: bool) -> None:
    print(json.dumps(_plain(result), indent=2) if as_json else printable(result))


def exit_by_verdict(verdict: str) -> None:
    raise typer.Exit(_GATE_STATUS.get(verdict, _UNDECIDED_STATUS))


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they become null."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "columns"):
        return _plain(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return [_plain(item) for item in value] if isinstance(value, Sequence) else str(value)
