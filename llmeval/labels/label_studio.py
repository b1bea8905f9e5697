"""Label Studio's exports: JSON, which nests annotations in tasks, and the flat JSON-MIN and CSV."""

import json
from contextlib import suppress
from typing import Any

import pandas as pd

from llmeval.scores.schema import KNOWN, is_judge_name, standard_name
from llmeval.scores.source import Source
from llmeval.scores.values import parse_numbers

_SCORE_TYPES = ("choices", "rating", "number")
# In a Pairwise control, a second click on a side leaves neither chosen.
_SIDES = {"left": 1, "right": 0, "none": None}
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
    """The one choice, rating, number or side in a control's value; anything else as it is."""
    if isinstance(value, str) and value.startswith(("[{", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list) and len(value) == 1:
        return _answer(value[0])
    if isinstance(value, dict) and isinstance(side := value.get("selected"), str):
        return _SIDES.get(side, side)
    if isinstance(value, dict):
        return next((_answer(value[kind]) for kind in _SCORE_TYPES if kind in value), value)
    return value


def _about(annotation: dict[str, Any], results: list[dict[str, Any]]) -> dict[str, Any]:
    """Who made an annotation, whether it is final, and what they wrote."""
    if not annotation:
        return {}
    who = annotation.get("completed_by")
    if isinstance(who, dict):
        who = who.get("email") or who.get("id")
    values = [result.get("value") for result in results if result.get("type") == "textarea"]
    texts = [_answer(value.get("text")) for value in values if isinstance(value, dict)]
    comment = "\n".join(map(str, filter(None, texts))) or None
    about = {"rater": who, "adjudicated": annotation.get("ground_truth"), "comment": comment}
    return {name: value for name, value in about.items() if value}


def _unnest(source: Source) -> list[str]:
    """Make a row of each annotation that counts, and return the names of the controls."""
    rows, numbers, controls = [], [], dict[str, None]()
    tasks = source.frame.reindex(columns=["data", "annotations"])
    for number, data, annotations in tasks.itertuples(name=None):
        # The task's own `label`, if it has one, is not what the annotator said.
        data = {name: value for name, value in data.items() if standard_name(name) != "label"}
        listed = annotations if isinstance(annotations, list) else []
        done = [
            annotation
            for annotation in listed
            if isinstance(annotation, dict) and not annotation.get("was_cancelled")
        ]
        for annotation in done or [{}]:
            results = [result for result in annotation.get("result") or () if isinstance(result, dict)]
            answers = {
                result["from_name"]: _answer(result.get("value"))
                for result in results
                if "from_name" in result and result.get("type") != "textarea"
            }
            controls |= dict.fromkeys(answers)
            rows.append(data | _about(annotation, results) | answers)
            numbers.append(number)
    source.frame = pd.DataFrame(rows, pd.Index(numbers), dtype=object)
    if not controls:
        source.frame["label"] = None
    source.header = list(source.frame.columns)
    return list(controls)


def flatten(source: Source) -> list[str] | None:
    """If the source came from Label Studio, flatten it and return the columns that may hold its labels."""
    frame = source.frame
    if "data" in frame.columns and len(frame) and all(isinstance(cell, dict) for cell in frame["data"]):
        return _unnest(source)
    if not {"annotation_id", "annotator"} <= set(frame.columns):
        return None
    controls = []
    for name in frame.columns:
        standard = standard_name(name)
        if standard == "label" or not (standard in KNOWN | _BOOKKEEPING or is_judge_name(standard)):
            frame[name] = frame[name].astype(object).map(_answer, na_action="ignore")
            if standard == "label" or not parse_numbers(frame[name])[1].all(
                where=frame[name].notna().to_numpy()
            ):
                controls.append(name)
    frame["rater"] = frame["annotator"]
    return controls
