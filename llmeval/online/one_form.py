"""Give a live row's transcript and context the form that `read_scores` gives a table's, without pandas."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from llmeval.scores.schema import folded
from llmeval.scores.transcripts import ATTACHED, MESSAGES, as_json, final_text


@lru_cache(4096)
def is_attached(name: Any) -> bool:
    return folded(name) in ATTACHED


def in_one_form(row: Mapping[str, Any], failed: bool = False) -> dict[str, Any]:
    """The row with its transcript and context as text, and a response from the transcript if it has none.

    >>> in_one_form({"Contexts": ["A passage."]})
    {'contexts': '["A passage."]'}
    >>> in_one_form({"messages": [{"role": "assistant", "content": "Hello."}]})["response"]
    'Hello.'
    """
    own = {}
    for name, cell in row.items():
        if is_attached(name):
            name = name if folded(name) in row else folded(name)
            if isinstance(cell, list | tuple | dict | np.ndarray):
                cell = json.dumps(cell, ensure_ascii=False, default=as_json)
        own[name] = cell
    if not failed and own.get("response") is None and (said := final_text(own.get(MESSAGES))) is not None:
        own["response"] = said
    return own
