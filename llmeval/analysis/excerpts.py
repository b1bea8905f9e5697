"""What to quote of transcripts and contexts, which are too long to read whole, so that a change shows."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from llmeval.labels.show import columns_named, shown_to_any
from llmeval.labels.shown import remembered
from llmeval.labels.views import VIEW_COLUMNS
from llmeval.scores.schema import ROW_KEY
from llmeval.scores.transcripts import MESSAGES, attached_columns, passages, turns
from llmeval.text import counted

# Of two texts that start alike, this many characters are quoted before the first that differs.
_LEAD_IN = 120
_EMPTY = "(empty)"
_QUOTED_ANYWAY = (*ROW_KEY, *VIEW_COLUMNS, "status", "error")
Excerpts = list[tuple[str, str]]


class Parting(NamedTuple):
    """Excerpts with their titles: those that hold for both models, and each model's own."""

    shared: Excerpts
    baseline: Excerpts
    candidate: Excerpts


class _Step(NamedTuple):
    """Something that was said, a call of the tool `called`, or a tool's result."""

    role: str
    heading: str
    text: str
    called: str | None = None

    def __str__(self) -> str:
        return f"{self.heading}: {self.text}"


def further_texts(table: pd.DataFrame) -> list[str]:
    """The further columns that raters are shown. They are compared and quoted like a context."""
    names = columns_named(table, sorted({*remembered(table.attrs), *shown_to_any(table)})).values()
    return [name for name in names if name not in _QUOTED_ANYWAY]


def parting(baseline: Mapping[str, Any], candidate: Mapping[str, Any], shown: Sequence[str] = ()) -> Parting:
    """Where two rows' transcripts, contexts and `further_texts` part.

    >>> parting({"context": '["Oslo is in Norway."]'}, {"context": "[]"})[1:]
    ([('context', 'Oslo is in Norway.')], [('context', '(empty)')])
    """
    found = Parting([], [], [])
    for name in [*attached_columns([*baseline, *candidate]), *shown]:
        old, new = baseline.get(name), candidate.get(name)
        if name == MESSAGES and (_steps(old) or _steps(new)):
            parts = _of_transcripts(_steps(old), _steps(new))
        else:
            parts = _of_contexts(name, passages(old), passages(new))
        for excerpts, more in zip(found, parts, strict=True):
            excerpts += more
    return found


def excerpts_of(row: Mapping[str, Any], shown: Sequence[str] = ()) -> Excerpts:
    """One row's context and `further_texts`, its tool calls, and its transcript without the system prompt."""
    found = []
    for name in [*attached_columns(row), *shown]:
        if name == MESSAGES and (steps := _steps(row[name])):
            told = "\n".join(str(step) for step in steps if step.role != "system")
            found += [*_tools(steps), ("transcript", told)]
        else:
            found.append((name, _numbered(passages(row.get(name)))))
    return found


def _steps(cell: Any) -> list[_Step]:
    steps = []
    for role, text, calls, tool in turns(cell) or ():
        if text or not calls:
            heading = f"Result of {tool or 'a tool'}" if role == "tool" else role.capitalize()
            steps.append(_Step(role, heading, text.strip().replace("\r\n", "\n")))
        for name, given in calls:
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, sort_keys=True)
            steps.append(_Step(role, f"{role.capitalize()} calls {name}", text, name))
    return steps


def _calls(steps: Sequence[_Step]) -> list[_Step]:
    return [step for step in steps if step.called is not None]


def _tools(steps: Sequence[_Step]) -> Excerpts:
    """The tools in the order called, if any were."""
    runs = ((name, len(list(run))) for name, run in groupby(step.called for step in _calls(steps)))
    names = [f"{name} ({count} times)" if count > 1 else str(name) for name, count in runs]
    return [("tool calls", ", ".join(names))] if names else []


def _of_transcripts(old: list[_Step], new: list[_Step]) -> Parting:
    if not old or not new:
        return Parting([], *(_tools(steps) or [("tool calls", "none")] for steps in (old, new)))
    if old == new:
        return Parting([("transcripts", f"the same {counted(len(old), 'step')}"), *_tools(old)], [], [])
    at = _n_equal(old, new)
    found = Parting([("transcripts", f"they part at step {at + 1:,}")], [], [])
    if at and old[at - 1].role != "system":
        found.shared.append((f"step {at:,}", str(old[at - 1])))
    # Wording differs in most runs, so the first call that differs often says more than the first step.
    calls = _calls(old), _calls(new)
    call = _n_equal(*calls)
    is_quoted = len(_calls(old[:at])) == call and all(_calls(steps[at : at + 1]) for steps in (old, new))
    for own, steps, other in ((found.baseline, old, new), (found.candidate, new, old)):
        if any(calls):
            own += _tools(steps) or [("tool calls", "(none)")]
        own.append((f"step {at + 1:,}", _beside(steps, other, at) or "(the transcript has ended)"))
        if calls[0] != calls[1] and not is_quoted and (text := _beside(_calls(steps), _calls(other), call)):
            own.append((f"call {call + 1:,}, the first that differs", text))
        if len(_calls(steps)) > call + 1 and calls[0][-1:] != calls[1][-1:]:
            own.append(("last call", str(_calls(steps)[-1])))
    return found


def _n_equal(old: Sequence[object], new: Sequence[object]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _beside(steps: Sequence[_Step], others: Sequence[_Step], at: int) -> str | None:
    """The step at this place, from shortly before it departs from the other's; None if there is none."""
    if at >= len(steps):
        return None
    return str(steps[at]._replace(text=_departure(steps[at].text, others[at].text if others[at:] else "")))


def _departure(text: str, other: str) -> str:
    skipped = _n_equal(text, other) - _LEAD_IN
    return f"[{skipped:,} equal characters] {text[skipped:]}" if skipped > _LEAD_IN else text


def _of_contexts(name: str, old: list[str], new: list[str]) -> Parting:
    old, new = ([text.strip() for text in texts] for texts in (old, new))
    if old == new:
        return Parting([(name, _numbered(old))] if old else [], [], [])
    if sorted(old) == sorted(new):
        return Parting([(name, f"the same {counted(len(old), 'passage')} in another order")], [], [])
    return Parting([], [(name, _not_in(old, new))], [(name, _not_in(new, old))])


def _not_in(texts: Sequence[str], others: Sequence[str]) -> str:
    """The passages that the others lack, after a count of the rest."""
    if len(texts) == len(others) == 1:
        return _departure(texts[0], others[0])
    known = set(others)
    if not (shared := sum(text in known for text in texts)):
        return _numbered(texts)
    own = [f"[{number}] {text}" for number, text in enumerate(texts, 1) if text not in known]
    return "\n".join([f"{counted(shared, 'passage')} that both have, and{':' if own else ' no other'}", *own])


def _numbered(texts: Sequence[str]) -> str:
    if len(texts) < 2:
        return "".join(texts) or _EMPTY
    return "\n".join(f"[{number}] {text}" for number, text in enumerate(texts, 1))
