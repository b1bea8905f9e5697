"""Bring a table's transcripts and contexts into their one form; see transcripts.py."""

from functools import partial

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.scores.digests import attached_digest, digest, joined_digest
from llmeval.scores.source import Source
from llmeval.scores.transcripts import MESSAGES, attached_columns, final_text
from llmeval.scores.values import as_text, attached_text, failed_rows, natural_type


def clean_attached(source: Source) -> None:
    """Make them text, and take each response that is not given from its transcript."""
    frame = source.frame
    for name in attached_columns(frame.columns):
        # A count of messages, or the size of a context, stays a number.
        if frame[name].dtype == object and (cells := natural_type(frame[name])).dtype.kind in "fiub":
            frame[name] = cells
        elif frame[name].dtype.kind not in "fiub":
            frame[name] = as_text(frame[name], attached_text)
    is_unread = "response" not in frame and ("response" in source.texts or "response_digest" in frame)
    if MESSAGES not in frame or is_unread:
        return
    given = as_text(frame["response"]) if "response" in frame else pd.Series(None, frame.index, "str")
    lacking = given.isna().to_numpy() & ~failed_rows(frame)
    if lacking.any() and (said := _final_texts(frame[MESSAGES], lacking)).notna().any():
        frame["response"] = given.mask(lacking, said.array)


def response_digest(source: Source) -> pd.Series:
    """The digest of each response with its transcript and context, whether or not those columns were read."""
    digests = pd.Series(None, source.frame.index, "UInt64")
    if "response" in source.texts:
        digests = source.converted("response", digest)
    if MESSAGES in source.texts and digests.hasnans:
        said = source.converted(
            MESSAGES, lambda cells: digest(_final_texts(cells, np.ones(len(cells), bool)))
        )
        digests = digests.mask(digests.isna().to_numpy(), said.array)
    attached = [
        source.converted(name, partial(attached_digest, name)) for name in attached_columns(source.texts)
    ]
    return joined_digest(digests, attached) if attached else digests


def _final_texts(transcripts: pd.Series, wanted: Bools) -> pd.Series:
    texts = [
        final_text(cell) if is_wanted else None for cell, is_wanted in zip(transcripts, wanted, strict=True)
    ]
    return as_text(pd.Series(texts, transcripts.index, object))
