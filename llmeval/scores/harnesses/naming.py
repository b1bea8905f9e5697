"""Give different names to logs that share a model's or a task's name, but not its settings or its run."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any

from llmeval.scores.harnesses.log import Log

# A setting is named only if it is a short plain value: others may be a whole prompt, or hold a key.
_PLAIN = re.compile(r"[\w.+/-]{1,24}")

notes = logging.getLogger("llmeval")


def _grouped(logs: Iterable[Log], key: Callable[[Log], Hashable]) -> list[list[Log]]:
    groups = defaultdict(list)
    for log in logs:
        groups[key(log)].append(log)
    return list(groups.values())


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _differences(variants: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each variant's settings, without the entries that all variants share."""
    return [
        {name: value for name, value in own.items() if any(other.get(name) != value for other in variants)}
        for own in variants
    ]


def _spelled(variants: Sequence[dict[str, Any]]) -> list[str] | None:
    """A text that sets each variant apart, such as `temperature=0.5`; None if that cannot be shown."""
    differences = [sorted(differing.items()) for differing in _differences(variants)]
    if not all(_PLAIN.fullmatch(str(value)) for own in differences for _, value in own):
        return None
    return [",".join(f"{name}={value}" for name, value in own) or "default" for own in differences]


def _split_task(logs: Sequence[Log]) -> None:
    """Rename the tasks whose arguments change the questions. Other arguments become a model's settings."""
    variants = _grouped(logs, lambda log: _text(log.task_args))
    variants.sort(key=lambda group: _text(group[0].task_args))
    asked = [{(row["item"], row.get("question_hash")) for log in own for row in log.rows} for own in variants]
    if all(2 * len(one & other) > min(len(one), len(other)) for one, other in combinations(asked, 2)):
        for own in _grouped(logs, lambda log: log.model):
            for log, differing in zip(own, _differences([log.task_args for log in own]), strict=True):
                log.settings |= differing
        return
    names = _spelled([own[0].task_args for own in variants]) or map(str, range(1, len(variants) + 1))
    for name, own in zip(names, variants, strict=True):
        for log in own:
            log.task = f"{log.task}({name})"


def _split_by_settings(logs: Sequence[Log]) -> None:
    variants = _grouped(logs, lambda log: _text(log.settings))
    if len(variants) > 1 and (names := _spelled([own[0].settings for own in variants])):
        _rename(variants, [f"{logs[0].model}@{name}" for name in names], "settings")


def _split_by_run(logs: Sequence[Log]) -> None:
    if len({log.task for log in logs}) == len(logs) and len({_text(log.settings) for log in logs}) == 1:
        return
    turns = Counter[Hashable]()

    def run_of(log: Log) -> Hashable:
        run = log.run, _text(log.settings)
        turns[run, log.task] += 1
        return run, turns[run, log.task]

    runs = _grouped(sorted(logs, key=lambda log: (log.started, log.run, log.identity)), run_of)
    _rename(runs, [f"{logs[0].model}@{run[0].started[:19] or run[0].path}" for run in runs], "runs")


def _rename(groups: Sequence[Sequence[Log]], names: Sequence[str], kind: str) -> None:
    model = groups[0][0].model
    for number, (name, group) in enumerate(zip(names, groups, strict=True), 1):
        for log in group:
            log.model = name if names.count(name) == 1 else f"{name}#{number}"
    notes.info(
        f"The {len(groups)} {kind} of {model} are called {', '.join(group[0].model for group in groups)}."
    )


def keep_apart(logs: Sequence[Log]) -> None:
    """Name a model after its settings if they differ, and after its run if it still ran a task twice."""
    for own in _grouped(logs, lambda log: log.task):
        _split_task(own)
    for split in (_split_by_settings, _split_by_run):
        for own in _grouped(logs, lambda log: log.model):
            split(own)
