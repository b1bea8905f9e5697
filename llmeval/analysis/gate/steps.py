"""What to do about a gate that does not pass, in words and commands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llmeval.analysis.gate.commands import Commands
from llmeval.analysis.gate.needs import Action, Need
from llmeval.text import counted, listing

# For a second reading's rule: what the user may know, and the option that says so.
_AT_RANDOM = "chance alone chose which rows have labels", {"blanks": "random"}
_DECLARATIONS = {
    **dict.fromkeys(("blank labels", "unlabeled group", "uneven labels", "labeled part"), _AT_RANDOM),
    "absent rows": ("the absent rows were left out on purpose", {"failures": "ignore"}),
}
_TOO_NEAR = "that no likely amount of data decides it."
_NEVER = "No sample shows that there is never an exception."
_OUT_OF_REACH = {
    "limit": f"The estimate lies so near the limit {_TOO_NEAR} Improve the candidate, or move the limit.",
    "margin": f"The change lies so near the margin {_TOO_NEAR} Improve the candidate, or widen the margin.",
    "better": f"The models are so close {_TOO_NEAR} Improve the candidate, or ask only that it is not worse.",
    "no margin": f"The models are so close {_TOO_NEAR} Give the check a margin: the loss that you accept.",
    "perfect": f"{_NEVER} Leave room in the limit.",
    "perfect, or these": f"{_NEVER} Leave room in the limit, or ask about these responses only:",
}


@dataclass(frozen=True)
class Step:
    """One thing to do about a gate that does not pass.

    Parameters
    ----------
    action : str
        "label", "add items", "add samples", "retry", "fill in", "finish", "declare", "correct", "reconsider"
        or "read".
    checks : tuple of str
        The checks and slices that it is for.
    advice : str
        What to do, in sentences.
    command : str
        The command that does it, or "" if that is not known.
    amount : int or None
        About how many labels or items to add, or samples to have, if the estimates stay as they are.
    """

    action: Action
    checks: tuple[str, ...]
    advice: str
    command: str = ""
    amount: int | None = None

    @property
    def text(self) -> str:
        return f"{listing(self.checks)}: {self.advice}"


def steps_for(
    needs: Sequence[tuple[str, Need]], commands: Commands, baseline: str | None, candidate: str
) -> tuple[Step, ...]:
    """A step for each kind of need, with the most that any of its checks needs."""
    alike: dict[tuple[str, str], tuple[dict[str, None], int, Action]] = {}
    pair = {"baseline": baseline, "candidate": candidate}
    amounts: dict[Need, int] = {}
    for _, need in needs:
        kind = need._replace(amount=0)
        amounts[kind] = max(amounts.get(kind, 0), need.amount)
    for subject, need in needs:
        amount = _rounded_up(amounts[need._replace(amount=0)])
        words = _in_words(need._replace(amount=amount), commands, pair)
        alike.setdefault(words, ({}, amount, need.action))[0][subject] = None
    return tuple(
        Step(action, tuple(subjects), advice, command, amount or None)
        for (advice, command), (subjects, amount, action) in alike.items()
    )


def _rounded_up(amount: int) -> int:
    """To two digits, since it is only a forecast.

    >>> _rounded_up(7), _rounded_up(1234)
    (7, 1300)
    """
    step = int(10 ** max(len(str(amount)) - 2, 0))
    return step * math.ceil(amount / step)


def _in_words(need: Need, commands: Commands, pair: dict[str, str | None]) -> tuple[str, str]:
    """The advice and its command."""
    tables = commands.files or ["the table"]
    run = f"the {'runs' if len(tables) > 1 else 'run'} that made {listing(tables)}"
    match need.action:
        case "label" if need.reason:
            advice = (
                f"{need.reason}. If the label cannot depend on what the judge saw, remove that judge's "
                "column. Otherwise put what it saw into the table, and show raters that column:"
            )
            aim: dict[str, str | None] = pair if need.kind == "compare" else {"goal": "estimate"}
            return advice, commands.select(need.detail, n=need.amount, **aim, show="COLUMN")
        case "label" if need.kind == "compare":
            advice = f"Label both responses to about {counted(need.amount, 'more item')}:"
            return advice, commands.select(need.detail, n=need.amount, **pair)
        case "label" if need.kind == "page":
            advice = f"The labeling stopped early. Go on to about {counted(need.amount, 'item')}:"
            return advice, commands.label(need.detail, **pair, until="budget", budget=need.amount)
        case "label":
            advice = f"Label about {counted(need.amount, 'more response')}:"
            return advice, commands.select(need.detail, n=need.amount, goal="estimate")
        case "add items":
            more = counted(need.amount, "item")
            return f"Add about {more} to the task, or to its --limit, and repeat {run}.", ""
        case "add samples":
            return f"Repeat {run}, with --samples {need.amount}.", ""
        case "retry":
            advice = f"Failed requests leave it open. To retry them, repeat {run}."
            if need.kind == "or wrong":
                return f"{advice} Or count them as wrong:", commands.gate_with(failures="wrong")
            return advice, ""
        case "fill in":
            return f"Missing values of {need.detail} leave it open. Fill them in, or repeat {run}.", ""
        case "finish":
            return f"The draws stopped early. Repeat {run}, without --until.", ""
        case "declare" if need.kind in _DECLARATIONS:
            fact, option = _DECLARATIONS[need.kind]
            return f"The rows can be read in two ways. If {fact}, say so:", commands.gate_with(**option)
        case "reconsider":
            offered = need.kind == "perfect, or these"
            return _OUT_OF_REACH[need.kind], commands.gate_with(population="finite") if offered else ""
        case "read":
            return "Read what got worse:", commands.diff(**pair)
    return need.detail, ""
