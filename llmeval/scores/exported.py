"""What an exported table says of itself, in a column that has the same JSON object on every row.

Any format can hold that, and it outlasts sorting and filtering. The key `criteria` gives each column's
question, scale and direction; `label` names the criterion that is in the column `label`; and `design` is that
of the project's `llmeval.toml`. An experiment adds `weighted_by_user` to the design if its column `weight`
already makes users count alike.
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.schema import SETTINGS, folded
from llmeval.scores.source import Source
from llmeval.scores.values import as_text

_KINDS = {"criteria": dict, "label": str, "design": dict}


def with_settings(table: pd.DataFrame, settings: dict[str, Any]) -> pd.DataFrame:
    stated = {key: value for key, value in settings.items() if value}
    table = table.drop(columns=SETTINGS, errors="ignore")
    if not stated:
        return table
    text = json.dumps(stated, ensure_ascii=False, default=str)
    return table.assign(
        **{SETTINGS: pd.Categorical.from_codes(np.zeros(len(table), np.int8), pd.Index([text]))}
    )


def take_settings(source: Source) -> None:
    """Move the column, if the table has it, to `source.settings`."""
    column = next((name for name in source.frame.columns if folded(name) == SETTINGS), None)
    if column is None:
        return
    cells = source.frame[column]
    distinct = cells if cells.dtype == object else cells.drop_duplicates()
    texts = as_text(distinct).str.strip().replace("", None).dropna().unique().tolist()
    if len(texts) > 1:
        source.refuse(
            (as_text(cells).str.strip() == texts[1]).to_numpy(),
            column,
            "the rows come from exports of different criteria. Export them together, or remove the column.",
        )
    try:
        settings = json.loads(texts[0]) if texts else {}
    except ValueError:
        settings = None
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(key, kind()), kind) for key, kind in _KINDS.items()
    ):
        raise InputError(f"{source.name}: cannot read the column {SETTINGS!r}. Export the table again.")
    source.settings = settings
    del source.frame[column]
