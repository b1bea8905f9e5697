"""The two columns in which a stopped table records how it was drawn.

`stop_rule` is the same JSON on every row of the models that were drawn for: the goal, those models and the
pool before the first draw.
`stop_draw` holds the number of the draw that counted the row, and that draw's figures for the row's model.
The values are the table's own labels, so a label that is corrected later changes the answer as it should.
A run that reached its last item is an ordinary table, whose `stop_rule` keeps only the run's question.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.record import FORMAT, OF_EACH_MODEL, OF_THE_UNIT, DrawArray, Start, blank_draws
from llmeval.errors import InputError
from llmeval.scores.schema import STOP_COLUMNS

RULE, DRAW = STOP_COLUMNS
# In `stop_draw`, a row whose value, or difference, was known without a draw.
KNOWN_WITHOUT_DRAW = "known"
_EXHAUSTED = "exhausted"
SETTLED, UNDRAWN = -1, -2
COMPLETE = "get the remaining values: for a run, repeat it without --until"


def with_draws(
    table: pd.DataFrame,
    units: Ints,
    models: Sequence[str],
    pool: Pool,
    column: str = "label",
    run: bool = False,
    goal: Goal | None = None,
) -> pd.DataFrame:
    """The table with the record of the draws that `pool` has counted, unless those are all.

    `models` are in the pool's order, and `units` holds each of their rows' unit in the pool. The table needs
    the rows of every counted draw. It may have the undrawn ones, and other models' rows. The values
    are those of `column`, and of no other that is read as the label. A `run` keeps its question even if the
    draws are all. The result is read by `goal`, by default the pool's.
    """
    answer = pool.answer
    if answer.ending == "exhausted":
        question = json.dumps({_EXHAUSTED: True, "goal": vars(pool.goal), "models": list(models)})
        return table.assign(**{RULE: question}) if run and _compares(pool.goal, models) else table
    draws, model = pool.draws[: answer.tally.count], pd.Index(models).get_indexer(pd.Index(table["model"]))
    number = np.full(answer.start.units, UNDRAWN)
    number[pool.closed_units], number[draws["unit"]] = SETTLED, np.arange(len(draws))
    ours = model >= 0
    number = np.where(ours, number[units * ours], UNDRAWN)
    rows = np.flatnonzero(number >= 0)
    own = draws[number[rows]]
    of_model = [own[name][np.arange(len(rows)), model[rows]] for name in OF_EACH_MODEL]
    figures = np.column_stack([number[rows], *(own[name] for name in OF_THE_UNIT), *of_model])
    asked = ~np.isnan(of_model[0])
    cells = np.where(number == SETTLED, KNOWN_WITHOUT_DRAW, "").astype(object)
    cells[rows[asked]] = [" ".join(map(repr, row)) for row in figures[asked].tolist()]
    has = np.zeros((answer.start.units, len(models)), dtype=bool)
    has[units[ours & (units >= 0)], model[ours & (units >= 0)]] = True
    rule = {
        "format": FORMAT,
        "goal": vars(goal or pool.goal),
        "start": vars(answer.start),
        "models": list(models),
        "column": column,
        "rows": np.bincount(model[rows[asked]], minlength=len(models)).tolist(),
        "whole_rows": (np.bincount(model[ours], minlength=len(models)) * has.all(axis=0)).tolist(),
        "whole_pool": len(np.unique((units * len(models) + model)[ours])) == answer.start.units * len(models),
    }
    table = table.assign(**{RULE: pd.Series(json.dumps(rule), table.index, "str").where(ours)})
    table[DRAW] = pd.Series(cells, table.index, "str").mask(cells == "")
    return table


def is_stopped(table: pd.DataFrame) -> bool:
    return any(name in table for name in STOP_COLUMNS)


def drawn_for(table: pd.DataFrame) -> Bools:
    """The rows of the models that the draws were made for."""
    ours = table[RULE].notna() & ~_ran_out(table) if RULE in table else table[DRAW].notna()
    return table["model"].isin(table["model"][ours]).to_numpy()


def stopped_early(table: pd.DataFrame) -> bool:
    return is_stopped(table) and bool(drawn_for(table).any())


def _ran_out(table: pd.DataFrame) -> "pd.Series[bool]":
    return table[RULE].astype("str").str.startswith(f'{{"{_EXHAUSTED}"')


def _compares(goal: Goal, models: Sequence[str]) -> bool:
    return goal.until != "best" and len(models) == 2


def question_of(table: pd.DataFrame) -> tuple[str, float] | None:
    """The baseline and the margin, if the table's only models were run or labeled to be compared."""
    try:
        [text] = table[RULE].unique()
        rule = json.loads(text)
        goal, models = Goal(**rule["goal"]), rule["models"]
        asked = _compares(goal, models) and set(models) == set(table["model"].unique())
    except (ValueError, LookupError, TypeError):
        return None
    return (models[0], goal.margin) if asked else None


@dataclass(frozen=True)
class DrawRecord:
    """By row of the table, `model` indexes `models`, and `number` indexes `draws` or is SETTLED or UNDRAWN.

    With `whole_pool`, the table also has the rows of every unit that was not drawn. It has those of
    the `whole_models` in any case. `column` names the values that were drawn for.
    """

    goal: Goal
    start: Start
    models: list[str]
    whole_pool: bool
    draws: DrawArray
    model: Ints
    number: Ints
    column: str = "label"
    whole_models: Sequence[str] = ()

    @classmethod
    def of(cls, table: pd.DataFrame) -> "DrawRecord":
        try:
            return cls._read(table)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"The columns {RULE} and {DRAW} record how the items were drawn, and have been "
                f"changed. Use the table as it was written, or {COMPLETE}. A stopped run holds its "
                "baseline's rows, so give it alone."
            ) from None

    @classmethod
    def _read(cls, table: pd.DataFrame) -> "DrawRecord":
        if table[RULE].nunique(dropna=False) > 1:
            raise InputError(
                "Draws that stopped early were made for one question, so they cannot be joined to other "
                f"such draws, or to other rows of the same models. Analyse them alone, or {COMPLETE}."
            )
        rule = json.loads(table[RULE].iloc[0])
        if rule["format"] != FORMAT:
            raise InputError(
                "This table's draws were recorded by a later version. Upgrade llmeval to read it."
            )
        models, cells = rule["models"], table[DRAW].astype("str").fillna("").to_numpy(object)
        model = np.array([models.index(name) for name in table["model"].tolist()])
        rows = np.flatnonzero((cells != "") & (cells != KNOWN_WITHOUT_DRAW))
        figures = np.array([cell.split() for cell in cells[rows]], float).reshape(
            len(rows), -1 if len(rows) else 9
        )
        number = np.where(cells == KNOWN_WITHOUT_DRAW, SETTLED, UNDRAWN)
        number[rows] = figures[:, 0]
        found = np.bincount(model[rows], minlength=len(models))
        for at in np.unique(model):
            if found[at] != rule["rows"][at]:
                raise InputError(
                    f"The draws stopped on {rule['rows'][at]:,} rows of {models[at]}, and the table has "
                    f"{found[at]:,} of them. Keep them all, and use --by for a part; or {COMPLETE}."
                )
        draws = blank_draws(min(number.max(initial=-1), len(rows)) + 1, len(models))
        columns = dict(zip((*OF_THE_UNIT, *OF_EACH_MODEL), figures.T[1:], strict=True))
        for name in OF_THE_UNIT:
            draws[name][number[rows]] = columns[name]
        for name in OF_EACH_MODEL:
            draws[name][number[rows], model[rows]] = columns[name]
        if not (draws["chance"] > 0).all() or not np.isfinite(figures).all():
            raise ValueError
        goal, start = Goal(**rule["goal"]), Start(**rule["start"])
        sizes = np.bincount(model, minlength=len(models))
        whole = [
            name for name, due, size in zip(models, rule["whole_rows"], sizes, strict=True) if 0 < due == size
        ]
        return cls(goal, start, models, rule["whole_pool"], draws, model, number, rule["column"], whole)

    def of_models(self, names: Sequence[str]) -> "DrawRecord":
        """For these models alone, up to the last draw that asked any of them."""
        chosen = [self.models.index(name) for name in names]
        asked = ~np.isnan(self.draws["rest"][:, chosen])
        draws = blank_draws(int(asked.any(axis=1).sum()), len(chosen))
        for name in (*OF_THE_UNIT, *OF_EACH_MODEL):
            values = self.draws[name][: len(draws)]
            draws[name] = values if values.ndim == 1 else values[:, chosen]
        model = pd.Index(chosen).get_indexer(pd.Index(self.model))
        number = np.where(model < 0, UNDRAWN, self.number)
        return replace(
            self,
            start=self.start.of_models(chosen),
            models=list(names),
            draws=draws,
            model=model,
            number=number,
        )


def unit_values(
    cell: Ints, item: Ints, labels: Floats, shape: tuple[int, int], missing: Floats | float
) -> Floats:
    """By unit and model, the mean of the items' mean labels, with `missing` in place of NaN.

    `cell` is each row's flat index in `shape`. A cell without rows is NaN.
    """
    _, group, size = np.unique(
        cell * (item.max(initial=0) + 1) + item, return_inverse=True, return_counts=True
    )
    share, filled = 1 / size[group], np.where(np.isnan(labels), missing, labels)
    totals, counts = (np.bincount(cell, weights, shape[0] * shape[1]) for weights in (share * filled, share))
    means = np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0)
    # Rounding must not take a mean outside the labels' range.
    return np.asarray(means.clip(filled.min(initial=np.inf), filled.max(initial=-np.inf)).reshape(shape))
