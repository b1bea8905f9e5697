"""Open each table or log, and clean it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.clean import clean_scores, type_other_columns
from llmeval.scores.columns import Layout, explain_missing_labels, note_wordy_judges
from llmeval.scores.formats.files import from_frame
from llmeval.scores.harnesses.log import Log
from llmeval.scores.harnesses.recognise import as_sources, open_path
from llmeval.scores.inputs import default_names, identify_rows, require_rows
from llmeval.scores.schema import ANALYSED, RESPONSES, folded
from llmeval.scores.source import Source


def texts_for_checks(tables: int, sheets: Sequence[Source]) -> list[str]:
    """The texts by which tables are checked against each other, and sheets against tables."""
    checkable = any(sheet.frame.filter(["response_hash", "response"]).count().any() for sheet in sheets)
    return [*["question"] * (tables > 1), *RESPONSES * checkable]


def load_tables(
    inputs: Sequence[Path | pd.DataFrame], layout: Layout, sheets: Sequence[Source]
) -> tuple[list[Source], bool]:
    """Each table, cleaned but not yet checked against the others; and whether any came from a log."""
    if layout.keep is not None:
        layout = replace(layout, keep=[*layout.keep, *texts_for_checks(len(inputs), sheets)])
    if sheets:
        layout = replace(layout, labels_elsewhere=True)
    sources: list[Source] = []
    logs: list[Log] = []
    for given, model in zip(inputs, default_names(inputs), strict=True):
        opened = open_path(given, layout) if isinstance(given, Path) else from_frame(given)
        if isinstance(opened, list):
            logs += opened
            continue
        if isinstance(given, Path):
            require_rows(opened)
        if len(inputs) > 1:
            opened.prompts = opened.first_cells("prompt")
        sources.append(_clean(opened, layout, sheets, model, isinstance(given, Path)))
    if logs:
        sources += [_clean(source, layout, sheets, "", False) for source in as_sources(logs, layout)]
    elif layout.metrics:
        raise InputError(
            "--metric chooses among the scores in a harness's log. For a table, use --label-column."
        )
    return sources, bool(logs)


def _clean(source: Source, layout: Layout, sheets: Sequence[Source], model: str, is_file: bool) -> Source:
    """Name, choose and type the columns. Only files get hints: each analysis reads a DataFrame anew."""
    label = folded(layout.mapped.get("label", ""))
    holders = [it for it in (source, *sheets) if label in map(folded, it.header)]
    if holders and holders[0] is not source:
        # The name of the labels' column was meant for the sheets.
        layout = replace(layout, mapped={role: it for role, it in layout.mapped.items() if role != "label"})
    if layout.keep is not None:
        source.keep_columns(layout.choose(source.frame))
    judges = layout.apply(source)
    if is_file:
        note_wordy_judges(source, judges)
    if "label" not in source.frame.columns:
        if not sheets:
            explain_missing_labels(source, judges)
        source.frame["label"] = np.nan
    if layout.keep is not None:
        wanted = {*ANALYSED, *map(folded, (*judges, *layout.keep))}
        source.keep_columns([name for name in source.frame.columns.tolist() if folded(name) in wanted])
    identify_rows(source, model, is_file)
    clean_scores(source, judges)
    type_other_columns(source, judges)
    return source
