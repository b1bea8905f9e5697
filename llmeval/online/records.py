"""Rows that come as dicts, as from JSON. This needs no pandas, so that one row costs little."""

import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from llmeval.arrays import Floats
from llmeval.errors import InputError
from llmeval.online.ledger import Ledger
from llmeval.online.one_form import in_one_form, is_attached
from llmeval.online.settings import Settings
from llmeval.online.tables import last_id
from llmeval.online.traffic import LARGEST_NUMBER, NOT_RUN, SPLIT, Delivery, judge_names, user_columns
from llmeval.scores.schema import TEXTS, VERSION, folded, is_error_status, is_judge_name, standard_name

_NOT_DETAILS = frozenset(("task", "item", "model", SPLIT, "label", "label_prob"))
_NUMBER: Any = (float, int, Real, np.bool_)  # The plain types come first, being quicker to check.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_ABSENT = object()

notes = logging.getLogger("llmeval")


class _FieldError(InputError):
    def __init__(self, number: int, field: Any, problem: str) -> None:
        super().__init__(f"Row {number + 1}, field {field!r}: {problem} Nothing was added.")
        self.number, self.field, self.problem = number, field, problem


def add_records(ledger: Ledger, rows: Sequence[Mapping[str, Any]]) -> int:
    """Store the rows, whose fields may have the project's names, and count the new ones."""
    columns = ledger.settings.columns
    with ledger.store.writing() as db:
        if not rows:
            return 0
        renamed = [_renamed(row, columns) for row in rows] if columns else rows
        try:
            delivery = delivery_of_records(renamed, ledger.settings, judge_names(db))
        except _FieldError as error:
            name = columns.get(error.field, error.field)
            row = rows[error.number]
            ours = error.field in row and _cell(row, name)[1] is _ABSENT
            raise _FieldError(error.number, error.field if ours else name, error.problem) from None
        if not last_id(db, "rows"):  # Rows may come one at a time, so only the first get the warning.
            for role, name in columns.items():
                if role != "label" and not any(role in row for row in renamed):
                    notes.warning(
                        f"The rows have no field {name!r}, so the project's {role}_column is not used."
                    )
        return ledger.add(delivery)


def _cell(row: Mapping[str, Any], name: str) -> tuple[str, Any]:
    """A field's own spelling and its value, or `_ABSENT`. A name like `meta.org` reaches into objects."""
    if name in row:
        return name, row[name]
    nested: Any = row
    for key in name.split("."):
        nested = nested.get(key, _ABSENT) if isinstance(nested, Mapping) else _ABSENT
    if nested is not _ABSENT:
        return name, nested
    wanted = folded(name)
    return next(((key, value) for key, value in row.items() if folded(key) == wanted), (name, _ABSENT))


def _renamed(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """The row with our names for the project's, as `Layout.apply` gives them to a table."""
    own, ours = dict(row), {}
    for role, name in columns.items():
        key, value = _cell(row, name)
        if value is _ABSENT:
            continue
        ours[role] = value
        if key == role or (role not in ("task", "cluster") and standard_name(key) not in TEXTS):
            own.pop(key, None)
        else:
            own[key] = value
    return {f"unused_{key}" if key in ours else key: value for key, value in own.items()} | ours


def _ids(rows: Sequence[Mapping[str, Any]], field: str, required: bool = True) -> list[str]:
    ids = []
    for number, row in enumerate(rows):
        value = row.get(field)
        if not isinstance(value, str | None) and (isinstance(value, bool) or not isinstance(value, Integral)):
            raise _FieldError(number, field, "give text or a whole number.")
        ids.append("" if value is None else str(value).strip())
        if required and not ids[-1]:
            raise _FieldError(number, field, "it is missing or empty. Give it on every row.")
        if not ids[-1].isprintable():
            raise _FieldError(number, field, "it holds a control character. Remove that.")
    return ids


def _numbers(rows: Sequence[Mapping[str, Any]], field: str, absent: float = math.nan) -> list[float]:
    values = [math.nan if (value := row.get(field, absent)) is None else value for row in rows]
    for number, value in enumerate(values):
        if not isinstance(value, _NUMBER) or abs(value) > LARGEST_NUMBER:
            raise _FieldError(number, field, "give a finite number, or null if there is none.")
    return list(map(float, values))


def _details(number: int, row: Mapping[str, Any], others: Collection[str]) -> str:
    kept = {name: value for name, value in row.items() if name in others}
    try:
        text = _encode(kept)
        text.encode()
    except (TypeError, ValueError, RecursionError):
        for name in kept if len(kept) > 1 else ():
            _details(number, row, [name])
        raise _FieldError(
            number, next(iter(kept)), "give valid text, a finite number or other JSON."
        ) from None
    return text


def _in_one_form(number: int, row: Mapping[str, Any], failed: bool) -> dict[str, Any]:
    try:
        return in_one_form(row, failed)
    except (TypeError, ValueError, RecursionError):
        raise _FieldError(
            number, next(filter(is_attached, row)), "give text, or a list that is JSON."
        ) from None


def _failed(rows: Sequence[Mapping[str, Any]], scores: Floats) -> list[bool]:
    """By row, whether its request failed. As in a table, an error that a judge has scored is an answer."""
    statuses = [status.lower() for status in _ids(rows, "status", required=False)]
    errors, unscored = set(filter(is_error_status, set(statuses))), np.asarray(np.isnan(scores).all(axis=1))
    return [
        status == "failed" or (status in errors and bool(unscored[row]))
        for row, status in enumerate(statuses)
    ]


def _refuse_field(rows: Sequence[Mapping[str, Any]], name: str) -> None:
    """Raise for the first row that has this field. A label of None is no label."""
    for number, row in enumerate(rows):
        if name in row and (name, row[name]) != ("label", None):
            raise _FieldError(number, name, "an experiment's rows take no such field. Remove or rename it.")


def delivery_of_records(
    rows: Sequence[Mapping[str, Any]], settings: Settings, known_judges: Collection[str]
) -> Delivery:
    """The rows, if each field has its type. Names and values are taken exactly as given."""
    fields = dict.fromkeys(name for row in rows for name in row)
    for name in fields:
        if name in ("label", "weight") or not isinstance(name, str) or not name.isprintable():
            _refuse_field(rows, name)
    arms, models = {name: arm for arm, name in enumerate(settings.arms)}, _ids(rows, "model")
    if stray := [number for number, name in enumerate(models) if name not in arms]:
        raise _FieldError(stray[0], "model", f"give one of {', '.join(settings.arms)}.")
    # A judge's explanation is text under a name like a judge's.
    judges = [
        name
        for name in filter(is_judge_name, fields)
        if name in ("judge", *known_judges)
        or (not name.endswith(VERSION) and any(isinstance(row.get(name), _NUMBER) for row in rows))
    ]
    shares = _numbers(rows, SPLIT) if SPLIT in fields else None
    scores = np.array([_numbers(rows, name, NOT_RUN) for name in judges]).reshape(len(judges), len(rows)).T
    failed = _failed(rows, scores) if "status" in fields else None
    if any(map(is_attached, fields)):
        rows = [_in_one_form(number, row, bool(failed and failed[number])) for number, row in enumerate(rows)]
        fields = dict.fromkeys(name for row in rows for name in row)
    others = fields.keys() - _NOT_DETAILS - set(judges)
    return Delivery(
        item=_ids(rows, "item"),
        model=np.array([arms[name] for name in models]),
        judges=judges,
        scores=scores,
        task=_ids(rows, "task") if any(row.get("task") is not None for row in rows) else None,
        split=["" if math.isnan(share) else str(share) for share in shares] if shares else None,
        details=[_details(number, row, others) for number, row in enumerate(rows)] if others else None,
        columns=[name for name in fields if name in others],
        users={name: _ids(rows, name, required=False) for name in user_columns(fields)},
        failed=failed,
        numbered=True,
    )
