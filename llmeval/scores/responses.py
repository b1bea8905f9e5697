"""Read files of models' responses."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.scores.attached import clean_attached
from llmeval.scores.clean import clean_status, type_other_columns
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import open_table
from llmeval.scores.inputs import default_names, distinct_inputs, identify_rows, require_rows
from llmeval.scores.nested import add_fields
from llmeval.scores.source import Source, Tables
from llmeval.scores.values import read_numbers
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def read_responses(
    *sources: Tables, prompt_column: str | None = None, response_column: str | None = None
) -> pd.DataFrame:
    """Read response files or DataFrames as one table, with `model` and `response`.

    A null response is a failed request, and "" is an empty answer. CSV, TSV and xlsx cannot tell the two
    apart: there an empty cell is an empty answer, unless the row's `status` is `failed`.

    >>> read_responses(pd.DataFrame({"item": [0, 1], "response": ["4", None]}))["response"].isna().tolist()
    [False, True]
    """
    inputs = distinct_inputs(sources)
    layout = Layout.from_options(prompt_column=prompt_column, response_column=response_column)
    tables = []
    for given, model in zip(inputs, default_names(inputs), strict=True):
        source = open_table(given, layout.expected(), layout.choose)
        require_rows(source)
        add_fields(source.frame, layout.expected())
        judges = layout.apply(source)
        if "response" in source.frame.columns:
            _refuse_lists(source)
        clean_attached(source)
        if "response" not in source.frame.columns:
            raise source.lacks(
                "response",
                "Name the column of the model's answers with --response-column, or give whole transcripts "
                "in a column named messages.",
            )
        identify_rows(source, model, isinstance(given, Path))
        for name in source.frame.columns.intersection(["label", "label_prob", "weight", *judges]):
            read_numbers(source, name)
        type_other_columns(source, judges)
        _mark_failures(source)
        source.texts = {"question": source.frame["question"]} if "question" in source.frame.columns else {}
        tables.append(source)
    return combine(tables)


def _refuse_lists(source: Source) -> None:
    responses = source.frame["response"]
    if responses.dtype == object:
        source.refuse(
            np.array([isinstance(cell, list | tuple | np.ndarray) for cell in responses]),
            "response",
            "the cell holds a list. Give each response's text a row of its own, and number an item's "
            "responses in a column named sample. A transcript goes in a column named messages.",
        )


def _mark_failures(source: Source) -> None:
    frame = source.frame
    failed = clean_status(source)
    if source.untyped:
        blank = int(frame["response"].isna().sum())
        if blank and "status" not in frame.columns:
            notes.warning(
                f"{source.name}: took {counted(blank, 'empty response')} for wrong answers. "
                "Mark a failed request with 'failed' in a column named status."
            )
        frame["response"] = frame["response"].fillna("")
    frame["response"] = frame["response"].mask(failed)
    if "status" in frame.columns:
        frame["status"] = frame["status"].mask(frame["response"].isna(), "failed")
