"""Two models of an opened table, prepared once for every analysis that compares them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.rows.coded import SIDE, Coded
from llmeval.rows.groups import Group, differences, linked_groups, task_mix
from llmeval.rows.hypothesis import Hypothesis
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.periods import balanced
from llmeval.rows.table import PAIRED_SHARE, Table, answerers
from llmeval.sampling.series import Parts, Rows
from llmeval.scores.codes import group_means, renumbered
from llmeval.scores.schema import USER_COLUMNS, folded
from llmeval.stats.estimator import MIN_LABELED

# Unshared items that would add less than this share of the information are not worth the loss of pairing.
_WORTHWHILE = 0.05
# A user with this many times the average number of rows starts to limit a sequential test's stakes.
_HEAVY = 4


@dataclass(frozen=True)
class Pair:
    """A baseline and a candidate, and the rows on which they can be compared.

    `relevant` holds all of their rows, failed requests too; for battles, those against one opponent.
    `common` holds the answered ones on common ground: the items that both answered if `all_shared`, else
    also the others, weighted to the same tasks and times. `paired` says that most items are shared, and
    `drifts` that the split of the others changes along the file. `notes` say what was done on the way.
    """

    hypothesis: Hypothesis
    relevant: Table
    common: Table
    paired: bool
    notes: tuple[str, ...]
    all_shared: bool = True
    drifts: bool = False

    @classmethod
    def of(cls, table: Table) -> "Pair":
        """The pair that the table's options ask about."""
        hypothesis = hypothesis_of(table)
        relevant, opponent_notes = _relevant_rows(table, hypothesis.models)
        answered, failure_notes = relevant.answered()
        present = answered.count("model")
        if silent := [model for model in hypothesis.models if not present[model,]]:
            if not relevant.count("model")[silent[0],]:
                raise InputError(f"{silent[0]} has no rows there. Run both models on the same items.")
            raise InputError(
                f"Every request of {silent[0]} failed, so there is nothing to compare. Resume the run."
            )
        models, notes = hypothesis.models, [*opponent_notes, *failure_notes]
        if by_user := _has_heavy_users(answered):
            answered = replace(answered, parts=answered.parts.map(_units_alike))
            notes.append(
                f"The result is a mean over {table.unit}: each counts the same, however many rows it has."
            )
        own, shared = answered.item_counts(models)
        # Unshared items are worth this many pairs of independent responses.
        unshared = 2 * np.prod(own - shared, dtype=float) / max((own - shared).sum(), 1)
        shared_weight = _shared_weight(answered, models, own.min(), shared, unshared)
        if shared_weight == math.inf:
            common, left_out = answered.on_shared_items(models, own, shared)
            return cls(hypothesis, relevant, common, True, (*notes, *left_out))
        common, left_out = answered.on_shared_tasks(models, shared)
        weighted, drifts = balanced(common, models, shared_weight, by_user)
        notes += left_out
        if drifts:
            notes.append(
                "The models' shares change along the file, so both were weighted to the same periods."
            )
        # The shift tests take no weights.
        common = common if table.asked.assume else weighted
        return cls(hypothesis, relevant, common, bool(shared >= unshared), tuple(notes), False, drifts)

    @property
    def models(self) -> tuple[str, str]:
        return self.hypothesis.models

    @property
    def options(self) -> AnalysisOptions:
        return self.common.options

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows of `common` in their order, indexed by their position in the opened table."""
        if self.common.frame is None:
            raise InputError(
                "A sequential comparison needs the table on one machine. Pass a file or a DataFrame."
            )
        rows = self.common.frame.drop(columns=["opponent", "status", SIDE], errors="ignore")
        coded = self.common.whole
        models = pd.array(self.common.models, dtype="str").take(coded.codes["model"])
        return rows.reset_index(drop=True).take(coded.position).assign(label=coded.rows.labels, model=models)

    def series(self, split: bool = True) -> tuple[list[Group], Parts[list[Rows]] | None]:
        """The items' differences if labels come in whole items; else the baseline's rows and the candidate's.

        For `split` and the second value, see `linked_groups`.
        """
        table = self.common
        mix = task_mix(self.options.macro, paired=True)
        whole_items = self.all_shared and self.options.method == "auto"
        if whole_items and (gaps := differences(table, self.models, mix, split)):
            return [gaps], None
        found, rest = linked_groups(table, mix, split)
        step = 1 if found[0].key[0] == self.models[0] else -1
        return found[::step], rest.map(lambda rows: rows[::step])


def _has_heavy_users(table: Table) -> bool:
    """A sequential test can stake only as much as its heaviest unit allows, so there users count the same."""
    if not table.asked.sequential or folded(table.unit) not in USER_COLUMNS or table.frame is None:
        return False
    sizes = np.bincount(renumbered(table.whole.rows.units))
    return bool(sizes.max() > _HEAVY * sizes.mean())


def _units_alike(part: Coded) -> Coded:
    model, n_models = part.codes["model"], len(part.levels["model"])
    item, unit = (renumbered(codes * n_models + model) for codes in (part.item, part.rows.units))
    items_in_unit = np.bincount(unit, 1 / np.bincount(item)[item])[unit]
    return replace(part, rows=replace(part.rows, weight=part.rows.weights / items_in_unit))


def _shared_weight(
    table: Table, models: tuple[str, str], fewest: int, shared: int, unshared: float
) -> float | None:
    """How many unshared items a shared one is worth: inf to use those alone, None to ignore the pairing."""
    if not shared or not unshared:
        return math.inf if shared else None
    n, first, second, squares, gaps, *labels = np.sum(
        table.parts.collect(partial(_overlap_sums, models)), axis=0
    )
    if n and min(labels) < MIN_LABELED and shared >= PAIRED_SHARE * fewest:
        return math.inf
    if table.asked.sequential:
        return math.inf if shared >= unshared else None
    # The variance of a paired difference over an unpaired one's; few labels cannot move it far from 1.
    apart = squares - (first**2 + second**2) / max(n, 1)
    together = gaps - (second - first) ** 2 / max(n, 1)
    ratio = min(
        (n * (together / apart if apart > 1e-12 * squares else 1) + MIN_LABELED) / (n + MIN_LABELED), 1.0
    )
    return math.inf if unshared * ratio < _WORTHWHILE * shared else float(1 / ratio)


def _overlap_sums(models: tuple[str, str], part: Coded) -> list[Any]:
    """Of items labeled for both: n, Σold, Σnew, Σ(old² + new²), Σ(new - old)²; then unshared labels."""
    size, sides = part.item.max(initial=-1) + 1, [part.having("model", [model]) for model in models]
    old, new = (group_means(part.item[side], part.rows.labels[side], size) for side in sides)
    both = ~np.isnan(old + new)
    alone = answerers(models, part)[1] == 1
    labels = [np.count_nonzero(alone & ~np.isnan(it)) for it in (old, new)]
    old, new = old[both], new[both]
    return [both.sum(), old.sum(), new.sum(), old @ old + new @ new, (new - old) @ (new - old), *labels]


def hypothesis_of(table: Table) -> Hypothesis:
    """What the table's options ask, with both models named. Of two, the first is the baseline."""
    asked, models = table.asked, table.models
    names = [None if name is None else str(name) for name in (asked.baseline, asked.candidate)]
    for name in names:
        table.require_model(name)
    if len(models) < 2:
        raise InputError(f"A comparison needs two models, and the table has only {models[0]!r}.")
    if None in names and (len(models) > 2 or (table.frame is None and not asked.names_a_model)):
        raise InputError(f"Name the baseline and the candidate. The models are: {', '.join(models)}.")
    if table.frame is not None and not asked.names_a_model:
        names[0] = table.frame["model"].iloc[0]
    others = (model for model in models if model not in names)
    named = replace(asked, baseline=names[0] or next(others), candidate=names[1] or next(others))
    return Hypothesis(**Hypothesis.fields_of(named))


def _relevant_rows(table: Table, models: tuple[str, str]) -> tuple[Table, list[str]]:
    """The two models' rows. Pairwise labels are comparable only against the same opponent."""
    if "opponent" not in table.levels:
        return table.having("model", models), []
    (old, new), met = models, table.count("model", "opponent")
    opponents = list(models)
    note = "From their battles with each other: the difference is twice the candidate's win rate, less 1."
    if not met[models]:
        common = [name for model, name in met if model == old and met[new, name]]
        if not common:
            raise InputError(f"{old} and {new} have met neither each other nor a common opponent.")
        opponents = [max(sorted(common), key=lambda name: min(met[model, name] for model in models))]
        note = f"They have not met, so these are their results against {opponents[0]}."
    return table.having("model", models).having("opponent", opponents), [note]
