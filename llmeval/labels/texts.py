"""Tell whether a sheet shows a row's text, after whatever a spreadsheet has done to it."""

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.scores.values import as_text

# Whole numbers that a spreadsheet turns into neither a date nor another number.
_WHOLE = "0|-?[1-9][0-9]{0,8}"
# What it may rewrite: a formula, a truth value, or a number, date or time with up to a month's name.
_CONVERTIBLE = (
    r"(?is)[=+@-].*|true|false|na|n/a|nan|null|none"
    r"|[^a-z]*[0-9][^a-z]*(?:(?:[etz]|[ap]m|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*)[^a-z]*)*"
    r"|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[^a-z]*[0-9][^a-z]*"
)
_ERROR = r"#[^a-z ]+|Err:[0-9]+"
# A cell that was cut short keeps at least this many letters and digits.
_SHORTEST_CUT = 12


def _tidy(texts: pd.Series) -> pd.Series:
    plain = as_text(texts).fillna("").str.normalize("NFC").str.replace(r"\s+", " ", regex=True)
    return plain.str.strip().reset_index(drop=True)


def differing(shown: pd.Series, held: pd.Series) -> Bools:
    """Which cells of a sheet are surely other texts than the table's.

    A spreadsheet may cut a text, garble all but ASCII, and turn a short one into a number or a date.

    >>> differing(pd.Series(["No", "2-Jan", "caf?", "12"]), pd.Series(["Yes", "1/2", "café", "13"])).tolist()
    [True, False, False, True]
    """
    one, other = _tidy(shown), _tidy(held)
    wrong = (one != other).to_numpy(copy=True)
    # A text that is exactly another row's has not been garbled, in any script.
    moved = one.isin(other)[wrong]
    one, other = one[wrong], other[wrong]
    cut, whole = (texts.str.replace("_x[0-9A-F]{4}_|[^A-Za-z0-9]", "", regex=True) for texts in (one, other))
    begins = np.array(list(map(str.startswith, whole.tolist(), cut.tolist())), bool)
    alike = (cut == whole) | (begins & ((cut.str.len() >= _SHORTEST_CUT) | ~other.str.isascii()))
    # A cell that is empty or shows an error tells nothing; nor does a short one for a convertible text.
    converted = other.str.fullmatch(_CONVERTIBLE) & (
        one.str.fullmatch(_CONVERTIBLE) | (cut.str.len() < _SHORTEST_CUT)
    )
    unknown = (one == "") | one.str.fullmatch(_ERROR) | converted
    numbers = one.str.fullmatch(_WHOLE) & other.str.fullmatch(_WHOLE)
    wrong[wrong] = (numbers | (~unknown & (~alike | moved))).to_numpy(bool)
    return wrong
