"""Print results to standard output, as text or JSON."""

import json

import typer

from llmeval.text import plain, printable

_GATE_STATUS = {"better": 0, "not worse": 0, "worse": 3, "pass": 0, "fail": 3}
_UNDECIDED_STATUS = 4


def show(result: object, as_json: bool) -> None:
    print(json.dumps(plain(result), indent=2) if as_json else printable(result))


def exit_by_verdict(verdict: str) -> None:
    raise typer.Exit(_GATE_STATUS.get(verdict, _UNDECIDED_STATUS))
