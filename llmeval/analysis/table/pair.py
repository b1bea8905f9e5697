"""Two models of an opened table, prepared once for every analysis that compares them."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from llmeval.analysis.comparison import Hypothesis
from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.coded import SIDE
from llmeval.analysis.table.groups import Group, differences, linked_groups, task_mix
from llmeval.analysis.table.opening import Table
from llmeval.errors import InputError
from llmeval.sampling.series import Parts, Rows


@dataclass(frozen=True)
class Pair:
    """A baseline and a candidate, and the rows on which they can be compared.

    `relevant` holds all of their rows, failed requests too; for battles, those against one opponent.
    `common` holds the answered ones on common ground: the items that both answered if `paired`, else the
    tasks that both have. `notes` say what was left out on the way.
    """

    hypothesis: Hypothesis
    relevant: Table
    common: Table
    paired: bool
    notes: tuple[str, ...]

    @classmethod
    def of(cls, table: Table) -> "Pair":
        """The pair that the table's options ask about."""
        hypothesis = hypothesis_of(table)
        relevant, opponent_notes = _relevant_rows(table, hypothesis.models)
        answered, failure_notes = relevant.answered()
        present = answered.count("model")
        if silent := [model for model in hypothesis.models if not present[model,]]:
            raise InputError(
                f"Every request of {silent[0]} failed, so there is nothing to compare. Resume the run."
            )
        common, paired, unshared_notes = answered.on_common_ground(hypothesis.models)
        return cls(hypothesis, relevant, common, paired, (*opponent_notes, *failure_notes, *unshared_notes))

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
        rows = self.common.frame.drop(columns=["opponent", SIDE], errors="ignore").reset_index(drop=True)
        return rows.take(self.common.whole.position)

    def series(self, split: bool = True) -> tuple[list[Group], Parts[list[Rows]] | None]:
        """The items' differences if labels come in whole items; else the baseline's rows and the candidate's.

        For `split` and the second value, see `linked_groups`.
        """
        table = self.common
        mix = task_mix(self.options.macro, self.paired or self.options.sequential)
        whole_items = self.paired and self.options.method == "auto"
        if whole_items and (gaps := differences(table, self.models, mix, split)):
            return [gaps], None
        found, rest = linked_groups(table, mix, split)
        step = 1 if found[0].key[0] == self.models[0] else -1
        return found[::step], rest.map(lambda rows: rows[::step])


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
