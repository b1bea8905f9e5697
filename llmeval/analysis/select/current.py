"""Which of a table's draws a new round belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.analysis.select.round_goal import GoalName
from llmeval.errors import InputError
from llmeval.labels.draws.carried import IN_TABLE, Carried, unpack
from llmeval.labels.draws.counted import with_draws
from llmeval.labels.draws.judges import with_scores_at_draw
from llmeval.labels.draws.outgrown import showing_less, usable_draws
from llmeval.labels.draws.question import covering_draws
from llmeval.labels.draws.roles import led_draws, of_criterion
from llmeval.labels.rating import Show
from llmeval.labels.show import covers, rated_without, with_columns, without_labels
from llmeval.rows import AnalysisOptions


@dataclass(frozen=True)
class Current:
    """The `draws` to go on with, if any, and the `table` as if no others had been made.

    `unused` has the ids of pages that were opened for these models and have no labels, and of draws that
    showed less. There are so many `others`, and the `latest` of all started then. `show` includes the further
    columns that the draws have shown so far.
    """

    draws: Carried | None
    table: pd.DataFrame
    unused: Sequence[str]
    others: int
    latest: float
    show: Show

    @classmethod
    def of(
        cls, table: pd.DataFrame, goal: GoalName | None, options: AnalysisOptions, label: str, show: Show
    ) -> "Current":
        bare, carried = unpack(table)
        if not carried:
            return cls(None, _labeled_with(table, show, None), [], 0, 0.0, show)
        latest = max(draws.heading.started for draws in carried)
        carried = of_criterion(bare, carried, label)
        usable = led_draws(usable_draws(bare, carried)[0])
        pair = [name for name in (options.baseline, options.candidate) if name is not None]
        models = set(pair if len(pair) == 2 and "opponent" not in bare else bare["model"].unique())
        replaced = showing_less(bare, usable, models, show)
        usable = [draws for draws in usable if covers(draws.heading.shown, show)]
        compares = goal == "compare" or (goal is None and len(models) == 2)
        covering = covering_draws(bare, usable, models)
        same = [draws for draws in covering if draws.heading.id != IN_TABLE and draws.models(bare) == models]
        if compares and same and same[0] is covering[0] and same[0].stopped:
            raise InputError(
                f"{' and '.join(sorted(models))} have been labeled on the page, and a second draw would give "
                "their verdict a second chance. Go on with llmeval label; or, for each model's own score, "
                "select with --goal estimate."
            )
        if not compares:  # A new model joins the rounds that the others have had.
            sharing = [draws for draws in usable if draws.models(bare) & models]
            covering += [draws for draws in sharing if draws.heading.kind == "estimate"]
        found = [draws for draws in covering if "draw_round" in draws.cells and not draws.stopped][:1]
        unused = [draws.heading.draws_id for draws in same if not draws.recorded]
        working = with_draws(bare, carried, found, models, compares)
        # Mended scores would hide from the next round where the judge errs.
        working, _ = with_scores_at_draw(working, found, every_judge=True)
        draws = found[0] if found else None
        show = with_columns(show, draws.heading.shown if draws else ())
        working = _labeled_with(working, show, draws)
        return cls(draws, working, [*unused, *replaced], len(carried) - len(found), latest, show)


def _labeled_with(table: pd.DataFrame, show: Show, draws: Carried | None) -> pd.DataFrame:
    """The table with only the labels whose raters saw the further columns of `show`, as the `draws`' did."""
    own = np.isin(np.arange(len(table)), draws.rows if draws else ())
    return without_labels(table, rated_without(table, show, own))
