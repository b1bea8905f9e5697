"""Recognise other harnesses' logs, and choose the metric that is the label."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmeval.databases import is_database
from llmeval.errors import InputError
from llmeval.project import LABELS_FOLDER
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import (
    RUN_STORE,
    bare_path,
    first_records,
    format_of,
    from_json,
    open_table,
    parquet_parts,
    read_json,
)
from llmeval.scores.harnesses import inspect_log, lm_eval, promptfoo
from llmeval.scores.harnesses.log import Log
from llmeval.scores.harnesses.naming import keep_apart
from llmeval.scores.schema import KNOWN, is_judge_name, standard_name
from llmeval.scores.source import Source
from llmeval.text import counted

notes = logging.getLogger("llmeval")


@contextmanager
def _importing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{path} looks like another harness's log, but a part is missing or malformed "
            f"({type(error).__name__}: {error}). Use the file as the tool wrote it."
        ) from None


def _recognise(path: Path, document: Any) -> list[Log] | None:
    records = document if isinstance(document, list) else [document]
    with _importing(path):
        if lm_eval.is_samples(document):
            return [lm_eval.read_samples(path, records)]
        if inspect_log.is_log(document):
            return [inspect_log.read_log(path, document, document.get("samples") or ())]
        if promptfoo.is_results(document):
            return promptfoo.read_results(path, document)
        return promptfoo.read_results(path, records) if promptfoo.is_result_lines(document) else None


def _read_archive(path: Path) -> Log:
    with _importing(path):
        return inspect_log.read_archive(path)


def _read_folder(folder: Path) -> list[Log]:
    logs = []
    for path in sorted(folder.rglob("*")):
        hidden = any(
            part.startswith(".") or part in ("_delta_log", "node_modules", LABELS_FOLDER)
            for part in path.relative_to(folder).parts
        )
        suffix = "" if hidden or not path.is_file() else bare_path(path).suffix.lower()
        if suffix not in (".eval", ".json", ".jsonl") or is_database(path):
            continue
        if suffix == ".eval":
            logs.append(_read_archive(path))
        else:
            logs += _recognise(path, read_json(path)[0]) or []
    if not logs and not parquet_parts(folder):
        if (folder / RUN_STORE).exists():
            raise InputError(
                f"The run in {folder} has not written its table. Repeat its command to resume it."
            )
        raise InputError(
            f"{folder} holds no Parquet files, and no samples of lm-eval (--log_samples), Inspect or "
            "promptfoo. Name the files to read."
        )
    return logs


def open_path(path: Path, layout: Layout) -> Source | list[Log]:
    """The logs at a path, or else its plain table."""
    if path.is_dir():
        return _read_folder(path) or open_table(path, (), layout.choose)
    if path.suffix.lower() == ".eval":
        return [_read_archive(path)]
    kind = format_of(path)
    first = first_records(path, 1) if kind == "jsonl" else []
    plain_lines = first and not lm_eval.is_samples(first) and not promptfoo.is_result_lines(first)
    if plain_lines or kind not in ("json", "jsonl"):
        return open_table(path, layout.expected(), layout.choose)
    document, numbers = read_json(path)
    if lm_eval.is_results(document):
        return [
            log for file in lm_eval.samples_files(path) for log in _recognise(file, read_json(file)[0]) or ()
        ]
    logs = _recognise(path, document)
    if logs == []:
        raise InputError(f"{path} holds no results. Run the tool again.")
    return logs or from_json(path, document, numbers)


def _latest(logs: Sequence[Log]) -> list[Log]:
    """Each log once: a retry takes the place of the attempt before it."""
    latest: dict[str, Log] = {}
    for log in logs:
        other = latest.setdefault(log.identity, log)
        if other.path.resolve() != log.path.resolve():
            dropped, latest[log.identity] = sorted(
                [other, log], key=lambda attempt: (attempt.started, len(attempt.rows))
            )
            notes.warning(f"Left out {dropped.path}: {latest[log.identity].path} is a copy or a retry of it.")
    kept = [log for log in latest.values() if log.rows]
    for log in latest.values():
        if not log.rows and not kept:
            raise InputError(f"{log.path} holds no samples. Run the tool again, and let it log them.")
        if not log.rows:
            notes.warning(f"Left out {log.path}, which holds no samples.")
    return kept


def _column_name(log: Log, metric: str) -> str:
    name = metric.removesuffix(",none")
    if metric in log.model_graded:
        return name if is_judge_name(name) else f"judge_{re.sub(r'[^0-9A-Za-z]+', '_', name)}"
    return f"metric_{name}" if standard_name(name) in KNOWN or is_judge_name(standard_name(name)) else name


def _answers_to(log: Log, metric: str, asked: Sequence[str]) -> bool:
    return bool({metric, _column_name(log, metric), *re.split("[,.]", metric)}.intersection(asked))


def _label_metric(log: Log, layout: Layout) -> str | None:
    usable = [name for name, values in log.scores.items() if None not in values.values()]
    if log.scores and not usable:
        raise InputError(f"{log.path} has no metric with a number for each sample: {'; '.join(log.scores)}.")
    exact = [name for name in usable if {name, _column_name(log, name)}.intersection(layout.metrics)]
    judged = [
        name for name in usable if name in log.model_graded or _answers_to(log, name, layout.judges or ())
    ]
    trusted = [name for name in usable if name not in judged]
    choices = exact or [name for name in trusted if _answers_to(log, name, layout.metrics)]
    choices = choices or [name for name in trusted if log.usual_metric in (None, name)]
    if len(choices) > 1:
        listed = "; ".join(name.removesuffix(",none") for name in choices)
        raise InputError(f"{log.path} holds several metrics: {listed}. Choose the label with --metric.")
    return choices[0] if choices else None


def _as_source(log: Log, label: str | None) -> Source:
    frame = pd.DataFrame(log.rows, dtype=object)
    frame["model"], frame["label"] = log.model, np.nan
    if log.task:
        frame["task"] = log.task
    for metric, values in log.scores.items():
        if None not in values.values():
            frame["label" if metric == label else _column_name(log, metric)] = pd.Series(values, dtype=float)
    failed = int((frame["status"] == "failed").sum()) if "status" in frame.columns else 0
    if failed:
        log.caveats.append(f"{counted(failed, 'sample')} of {log.model} ended in an error or never finished")
    reported = log.reported.get(label or "")
    if isinstance(reported, int | float) and not math.isnan(reported):
        mean = frame.groupby("item", sort=False)["label"].mean().mean()
        if not math.isclose(mean, reported, abs_tol=1e-6):
            log.caveats.append(
                f"the tool reported {reported:.4g} for {label}, but its items average {mean:.4g}"
            )
    if log.caveats:
        notes.warning(f"{log.path}: {'; '.join(log.caveats)}.")
    frame.index += 1
    # A model's grades stay a judge's opinion when they are chosen as the label.
    name = label and (_column_name(log, label) if label in log.model_graded else label.removesuffix(",none"))
    return Source(str(log.path), frame, list(frame.columns), metric=name)


def as_sources(logs: Sequence[Log], layout: Layout) -> list[Source]:
    """A table for each log, with the chosen metric as its label and model-graded scores as judges."""
    logs = _latest(logs)
    keep_apart(logs)
    for asked in layout.metrics:
        if not any(_answers_to(log, name, [asked]) for log in logs for name in log.scores):
            offered = dict.fromkeys(name.removesuffix(",none") for log in logs for name in log.scores)
            raise InputError(f"No log holds the metric {asked!r}. Choose from: {'; '.join(offered)}.")
    labels = [_label_metric(log, layout) for log in logs]
    first: dict[str | None, tuple[Log, str]] = {}
    for log, label in zip(logs, labels, strict=True):
        other, its_label = first.setdefault(log.task, (log, label)) if label else (log, label)
        if its_label != label:
            raise InputError(
                f"{other.path} is scored with {its_label}, and {log.path} with {label}. "
                "Score one task in one way, and choose that with --metric."
            )
    if chosen := dict.fromkeys(label.removesuffix(",none") for label in labels if label):
        notes.info(f"Took the labels from the metric {' and '.join(map(repr, chosen))}.")
    return [_as_source(log, label) for log, label in zip(logs, labels, strict=True)]
