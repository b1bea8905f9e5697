"""Label Studio's exports: JSON, which nests annotations in tasks, and the flat JSON-MIN and CSV."""

import json
from contextlib import suppress
from typing import Any

import pandas as pd

from llmeval.scores.schema import KNOWN, is_judge_name, standard_name
from llmeval.scores.source import Source
from llmeval.scores.values import parse_numbers

_SCORE_TYPES = ("choices", "rating", "number")
_BOOKKEEPING = {
    "id",
    "key",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
}


def _answer(value: Any) -> Any:
    """The one choice, rating or number in a control's value; anything else as it is."""
    if isinstance(value, str) and value.startswith(("[{", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list) and len(value) == 1:
        return _answer(value[0])
    if isinstance(value, dict):
        return next((_answer(value[kind]) for kind in _SCORE_TYPES if kind in value), value)
    return value


def _unnest(source: Source) -> list[str]:
    """Make a row of each annotation that counts, and return the names of the controls."""
    rows, numbers, controls = [], [], dict[str, None]()
    tasks = source.frame.reindex(columns=["data", "annotations"])
    for number, data, annotations in tasks.itertuples(name=None):
        # The task's own `label`, if it has one, is not what the annotator said.
        data = {name: value for name, value in data.items() if standard_name(name) != "label"}
        listed = annotations if isinstance(annotations, list) else []
        done = [it for it in listed if isinstance(it, dict) and not it.get("was_cancelled")]
        for annotation in [it for it in done if it.get("ground_truth")] or done or [{}]:
            answers = {
                result["from_name"]: _answer(result.get("value"))
                for result in annotation.get("result") or ()
                if isinstance(result, dict) and "from_name" in result and result.get("type") != "textarea"
            }
            controls |= dict.fromkeys(answers)
            rows.append(data | answers)
            numbers.append(number)
    source.frame = pd.DataFrame(rows, pd.Index(numbers), dtype=object)
    if not controls:
        source.frame["label"] = None
    source.header = list(source.frame.columns)
    return list(controls)


def flatten(source: Source) -> list[str]:
    """If the source came from Label Studio, flatten it and return the columns that may hold its labels."""
    frame = source.frame
    if "data" in frame.columns and len(frame) and all(isinstance(it, dict) for it in frame["data"]):
        return _unnest(source)
    if not {"annotation_id", "annotator"} <= set(frame.columns):
        return []
    controls = []
    for name in frame.columns:
        standard = standard_name(name)
        if standard == "label" or not (standard in KNOWN | _BOOKKEEPING or is_judge_name(standard)):
            frame[name] = frame[name].astype(object).map(_answer, na_action="ignore")
            if standard == "label" or not parse_numbers(frame[name])[1].all(
                where=frame[name].notna().to_numpy()
            ):
                controls.append(name)
    return controls
