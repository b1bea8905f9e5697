"""Two models of an opened table, prepared once for every analysis that compares them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.rows.account import Finding
from llmeval.rows.coded import SIDE, Coded
from llmeval.rows.grouping import Group, differences, linked_groups, task_mix
from llmeval.rows.hypothesis import Hypothesis
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.periods import balanced
from llmeval.rows.table import PAIRED_SHARE, Table, answerers, require_model
from llmeval.sampling.series import Parts, Rows
from llmeval.scores.codes import group_means
from llmeval.stats.estimator import MIN_LABELED

# Unshared items that would add less than this share of the information are not worth the loss of pairing.
_WORTHWHILE = 0.05


@dataclass(frozen=True)
class Pair:
    """A baseline and a candidate, and the rows on which they can be compared.

    `relevant` holds all of their rows, failed requests too; for battles, those against one opponent.
    `common` holds the answered ones on common ground: the items that both answered if `all_shared`, else
    also the others, weighted to the same tasks and times. `paired` says that most items are shared, and
    `drifts` that the split of the others changes along the file. `findings` say what was done on the
    way, and `notes` which battles were taken.
    """

    hypothesis: Hypothesis
    relevant: Table
    common: Table
    paired: bool
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    all_shared: bool = True
    drifts: bool = False

    @classmethod
    def of(cls, table: Table) -> "Pair":
        """The pair that the table's options ask about."""
        hypothesis = hypothesis_of(table)
        relevant, opponent_notes = relevant_rows(table, hypothesis.models)
        answered, models = relevant.answered(), hypothesis.models
        require_answers(relevant, models)
        own, shared = answered.item_counts(models)
        # Unshared items are worth this many pairs of independent responses.
        unshared = 2 * np.prod(own - shared, dtype=float) / max((own - shared).sum(), 1)
        shared_weight = _shared_weight(answered, models, own.min(), shared, unshared)
        n_unshared = int((own - shared).sum())
        if shared_weight == math.inf:
            common, left_out = answered.on_shared_items(models, own, shared)
            findings = [Finding("unshared items", n_unshared, note) for note in left_out]
            return cls(hypothesis, relevant, common, True, tuple(findings), tuple(opponent_notes))
        common, left_out = answered.on_shared_tasks(models, shared)
        weighted, drifts = balanced(common, models, shared_weight, table.asked.mean_over == "units")
        findings = [Finding("unshared items", n_unshared, note) for note in left_out]
        if drifts:
            note = "The models' shares change along the file, so both were weighted to the same periods."
            findings.append(Finding("changing split", n_unshared, note))
        # The shift tests take no weights.
        common, paired = common if table.asked.assume else weighted, bool(shared >= unshared)
        return cls(
            hypothesis, relevant, common, paired, tuple(findings), tuple(opponent_notes), False, drifts
        )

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
        # An item's difference would hide how its samples vary.
        whole_items = self.all_shared and self.options.method == "auto" and not self.options.fresh_tries
        if whole_items and (gaps := differences(table, self.models, mix, split)):
            return [gaps], None
        found, rest = linked_groups(table, mix, split)
        step = 1 if found[0].key[0] == self.models[0] else -1
        return found[::step], rest.map(lambda rows: rows[::step])


def rows_of_models(frame: pd.DataFrame, models: tuple[str, str]) -> "pd.Series[bool]":
    """The rows that these models answered or, in a battle, were the opponent in."""
    own = frame["model"].isin(models)
    return own | frame["opponent"].isin(models) if "opponent" in frame else own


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
    labels = [np.count_nonzero(alone & ~np.isnan(values)) for values in (old, new)]
    old, new = old[both], new[both]
    return [both.sum(), old.sum(), new.sum(), old @ old + new @ new, (new - old) @ (new - old), *labels]


def hypothesis_of(table: Table) -> Hypothesis:
    """What the table's options ask, with both models named. Of two, the first is the baseline."""
    asked, models = table.asked, table.models
    names = [None if name is None else str(name) for name in (asked.baseline, asked.candidate)]
    for name in names:
        require_model(name, models)
    if len(models) < 2 and not (names[0] and names[0] == names[1]):
        raise InputError(f"A comparison needs two models, and the table has only {models[0]!r}.")
    if None in names and (len(models) > 2 or (table.frame is None and not asked.names_a_model)):
        raise InputError(f"Name the baseline and the candidate. The models are: {', '.join(models)}.")
    if table.frame is not None and not asked.names_a_model:
        names[0] = table.frame["model"].iloc[0]
    others = (model for model in models if model not in names)
    named = replace(asked, baseline=names[0] or next(others), candidate=names[1] or next(others))
    return Hypothesis(**Hypothesis.fields_of(named))


def require_answers(table: Table, models: tuple[str, str]) -> None:
    rows, answered = table.count("model"), table.count("model", where=lambda part: ~part.failed)
    for model in models:
        if not rows[model,]:
            raise InputError(f"{model} has no rows there. Run both models on the same items.")
        if not answered[model,]:
            raise InputError(
                f"Every request of {model} failed, so there is nothing to compare. Resume the run."
            )


def relevant_rows(table: Table, models: tuple[str, str]) -> tuple[Table, list[str]]:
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
