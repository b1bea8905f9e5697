"""Open each table or log, and clean it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.attached import clean_attached, response_digest
from llmeval.scores.clean import clean_scores, type_other_columns
from llmeval.scores.columns import (
    Layout,
    design_columns,
    explain_missing_labels,
    may_be_clue,
    note_wordy_judges,
)
from llmeval.scores.digests import digest
from llmeval.scores.exported import take_settings
from llmeval.scores.formats.files import RUN_TABLE, from_frame
from llmeval.scores.harnesses.log import Log
from llmeval.scores.harnesses.recognise import as_sources, open_path
from llmeval.scores.inputs import default_names, identify_rows, require_rows
from llmeval.scores.nested import add_fields
from llmeval.scores.old_runs import add_recorded_versions
from llmeval.scores.reruns import is_copied_baseline, name_reruns
from llmeval.scores.schema import ANALYSED, REFERENCE_VERSION, RESPONSES, folded, is_draw_column
from llmeval.scores.source import Source
from llmeval.scores.transcripts import ATTACHED, MESSAGES
from llmeval.scores.versions import restore_versions, take_versions


def texts_for_checks(sheets: Sequence[Source]) -> list[str]:
    """The texts by which sheets are checked against tables."""
    checkable = any(sheet.frame.filter(["response_hash", "response"]).count().any() for sheet in sheets)
    return [*RESPONSES, *ATTACHED] if checkable else []


def load_tables(
    inputs: Sequence[Path | pd.DataFrame],
    layout: Layout,
    sheets: Sequence[Source],
    apart: bool = False,
    to_analyse: bool = False,
) -> tuple[list[Source], bool]:
    """Each table, cleaned but not yet checked against the others; and whether any cannot be edited in place.

    Logs and folders of Parquet parts cannot. For `apart`, see `read_scores`. With `to_analyse`, a table is
    left out if a stopped run holds it as its baseline.
    """
    if layout.keep is not None:
        layout = replace(layout, keep=[*layout.keep, *texts_for_checks(sheets)])
    if sheets:
        layout = replace(layout, labels_elsewhere=True)
    tables: list[tuple[Source, str, bool]] = []
    logs: list[Log] = []
    for given, name in zip(inputs, default_names(inputs), strict=True):
        opened = open_path(given, layout) if isinstance(given, Path) else from_frame(given)
        if isinstance(opened, list):
            logs += opened
            continue
        if isinstance(given, Path):
            require_rows(opened)
            opened.is_run = given.name == RUN_TABLE
            if opened.is_run:
                add_recorded_versions(opened, given.parent)
        take_settings(opened)
        fields = add_fields(opened.frame, [*layout.expected(), *(layout.keep or ())])
        opened.header = list(dict.fromkeys([*opened.header, *fields]))
        tables.append((opened, name, isinstance(given, Path)))
    if layout.metrics and not logs:
        raise InputError(
            "--metric chooses among the scores in a harness's log. For a table, use --label-column."
        )
    imported = as_sources(logs, layout) if logs else []
    label = layout.mapped.get("label", "label")
    labeled = [source for source in (*(table[0] for table in tables), *imported) if _has(source, label)]
    for source, name, is_file in (*tables, *((source, "", False) for source in imported)):
        _clean(source, layout, sheets, labeled, name, is_file)
    sources = [source for source, _, _ in tables]
    if to_analyse and len(sources) > 1:
        tables = [table for table in tables if not is_copied_baseline(table[0], sources)]
        sources = [source for source, _, _ in tables]
    if len(sources) > 1:
        name_reruns(sources, [name for _, name, _ in tables], apart and not logs)
    return [*sources, *imported], bool(logs) or any(
        isinstance(given, Path) and given.is_dir() for given in inputs
    )


def _has(source: Source, column: str) -> bool:
    return folded(column) in map(folded, source.header)


def _mapped_in(source: Source, layout: Layout) -> dict[str, str]:
    """The names of this table's columns. A project's tables need not all have those that it declares."""
    mapped = dict(layout.mapped)
    for role in layout.declared:
        rated = role == "label" and folded(mapped[role]) in map(folded, layout.rated)
        if not _has(source, mapped[role]) and not rated:
            name = mapped.pop(role)
            if not _has(source, role):
                logging.getLogger("llmeval").warning(
                    f"{source.name} has no column {name!r}, so the project's {role}_column is not used."
                )
    return mapped


def _with_judge_as_label(source: Source, layout: Layout) -> Layout:
    """Let the label be a named judge under the name that results give it, such as judge_gpt for gpt."""
    label = folded(layout.mapped.get("label", "label"))
    named = [name for name in layout.judges or () if f"judge_{folded(name)}" == label]
    if not named or _has(source, label) or not _has(source, named[0]):
        return layout
    renamed = {name: label for name in source.header if folded(name) == folded(named[0])}
    source.frame, source.header = source.frame.rename(columns=renamed), [*source.header, label]
    return replace(layout, judges=[name for name in layout.judges or () if name not in named])


def _clean(
    source: Source,
    layout: Layout,
    sheets: Sequence[Source],
    labeled: Sequence[Source],
    model: str,
    is_file: bool,
) -> None:
    """Name, choose and type the columns. Only files get hints: each analysis reads a DataFrame anew."""
    layout = _with_judge_as_label(source, layout)
    mapped = _mapped_in(source, layout)
    if (exported := source.settings.get("label")) and "label" in source.frame and not _has(source, exported):
        source.frame, source.header = (
            source.frame.rename(columns={"label": exported}),
            [*source.header, exported],
        )
        mapped.setdefault("label", exported)
    label = mapped.get("label", "label")
    if folded(label) in map(folded, layout.rated) and not _has(source, label):
        source.frame[label], source.header = np.nan, [*source.header, label]
    # The name may be meant for the sheets, or for the other tables. A table's own `label` is another metric.
    elsewhere = any(_has(sheet, label) for sheet in sheets) or (labeled and not _has(source, "label"))
    if elsewhere and not _has(source, label):
        mapped.pop("label", None)
    texts, digested = layout.text_columns(source.header), layout.digested(source.header)
    source.texts = {text: source.frame.get(name, name) for text, name in texts.items()}
    if layout.keep is not None:
        source.keep_columns(replace(layout, mapped=mapped).choose(source.frame))
    versions = take_versions(source)
    unread = [text for text, name in texts.items() if name not in source.frame.columns]
    judges = replace(
        layout, mapped={role: name for role, name in mapped.items() if role not in unread}
    ).apply(source)
    if is_file:
        note_wordy_judges(source, judges)
    if "label" in mapped:
        source.metric = source.written_as.get("label", "label")
    elif "label" not in source.frame.columns:
        has_responses = "response" in source.frame or MESSAGES in source.frame
        if not sheets and (layout.expect_labels or not (judges or has_responses)):
            explain_missing_labels(source, judges, labeled, layout.keep or ())
        source.frame["label"] = np.nan
    if layout.keep is not None:
        wanted = {*ANALYSED, *design_columns(source.frame), *map(folded, (*judges, *layout.keep))}
        source.keep_columns(
            [
                str(name)
                for name, cells in source.frame.items()
                if folded(name) in wanted
                or is_draw_column(name)
                or may_be_clue(cells)
                or str(name).startswith("skipped_")
                or str(name).endswith(REFERENCE_VERSION)
            ]
        )
    restore_versions(source, versions)
    identify_rows(source, model, is_file)
    clean_scores(source, judges)
    type_other_columns(source, judges)
    clean_attached(source)
    for text in digested:
        convert = partial(digest, ignore_space=text == "question")
        digests = response_digest(source) if text == "response" else source.converted(text, convert)
        source.frame[f"{text}_digest"] = digests
