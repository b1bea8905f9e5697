"""What a plan starts from: a pilot table, or figures that the user assumes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from llmeval.analysis.plan.result import LabelUnit
from llmeval.errors import InputError, require_fraction
from llmeval.rows import Account, Group, Pair, Table, Ties, groups, require_model, view_codes
from llmeval.scores.duplicates import first_alike
from llmeval.stats.estimator import MIN_LABELED, Fit
from llmeval.stats.options import Options
from llmeval.stats.planning import pilot
from llmeval.stats.planning.sizing import Figures
from llmeval.text import counted

# Rows of one unit count as alike once they raise the variance by this factor; less could be noise.
_ALIKE = 1.1
_SCATTERED = (
    "Rows of one item or cluster are alike here. The counts are for labels scattered over all of them, "
    "as `llmeval select` draws them."
)


@dataclass(frozen=True)
class Basis:
    """Labels are counted in `unit`s of `responses` each. The table has `rows` of them.

    They are the `share` of all items whose views differ. Each unit has `views` different things to read.
    """

    figures: Figures
    unit: LabelUnit = "response"
    responses: float = 1.0
    models: tuple[str, ...] = ()
    n_labeled: int = 0
    rows: float = math.inf
    judges: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    share: float = 1.0
    views: float | None = None


def _fit(group: Group, options: Options) -> Fit:
    if group.n_labeled < MIN_LABELED:
        raise InputError(
            f"{group.key[0]}: {counted(group.n_labeled, 'label')}, and a plan needs {MIN_LABELED}; 100 make "
            "a fair pilot. Draw them with `llmeval select`, or leave out the table and plan from assumptions."
        )
    return group.fit(replace(options, population="infinite"))


def _basis(fit: Fit, group: Group, models: tuple[str, ...]) -> Basis:
    figures = pilot.measured(fit)
    return Basis(
        figures,
        notes=(_SCATTERED,) if figures.full > _ALIKE * figures.alone.variance else (),
        models=models,
        n_labeled=len(fit.labeled),
        rows=len(fit.labeled) + fit.n_unlabeled,
        judges=group.judges,
    )


def of_models(table: Table, model: str | None) -> list[Basis]:
    if model is not None:
        require_model(model, table.models)
        table = table.having("model", [model])
    answered, notes = table.answered(), Account(findings=table.findings).notes
    found = groups(answered)
    if not found:
        raise InputError("Every request failed, so there is no pilot. Resume the run.")
    bases = [_basis(_fit(group, table.options), group, group.key) for group in found]
    views = _views_per_row(answered)
    return [replace(basis, notes=(*basis.notes, *notes), views=views) for basis in bases]


def _views_per_row(table: Table) -> float | None:
    """The different views that a labeler reads for each row, or None unless some rows share one."""
    if (view := view_codes(table)) is None:
        return None
    distinct = int(np.count_nonzero(first_alike(table.whole.item, view) == np.arange(len(view))))
    return distinct / len(view) if distinct < len(view) else None


def of_difference(pair: Pair) -> Basis:
    if (ties := Ties.of(pair)) is None:
        return _of_difference(pair)
    if not ties.n_unequal:
        raise InputError("The models are the same on every item, so their difference needs no labels.")
    basis = _of_difference(Pair.of(ties.unequal))
    note = f"The counts leave out the {counted(ties.n_tied, 'item')} on which the models are the same."
    views = basis.responses * (_views_per_row(ties.unequal) or 1)
    return replace(basis, share=ties.share.value, views=views, notes=(note, *basis.notes))


def _of_difference(prepared: Pair) -> Basis:
    table, pair, found = prepared.common, prepared.models, prepared.series()[0]
    notes = (*prepared.notes, *Account(findings=(*table.findings, *prepared.findings)).notes)
    if len(found) == 1:
        basis = _basis(_fit(found[0], table.options.for_differences()), found[0], pair)
        notes += basis.notes
        return replace(basis, unit="item", responses=table.count("model").total() / basis.rows, notes=notes)

    fits = [_fit(group, table.options) for group in found]
    head_to_head = "opponent" in table.levels and bool(table.count("model", "opponent")[pair])
    return Basis(
        pilot.measured_apart(fits),
        unit="battle" if head_to_head else "pair",
        responses=1.0 if head_to_head else 2.0,
        models=pair,
        n_labeled=min(len(fit.labeled) for fit in fits),
        rows=min(len(fit.labeled) + fit.n_unlabeled for fit in fits),
        judges=tuple(sorted({judge for group in found for judge in group.judges})),
        notes=notes,
    )


def assumed(
    gap: float | None,
    accuracy: float | None,
    disagreement: float | None,
    sd: float | None,
    correlation: float | None,
) -> Basis:
    if sum(value is not None for value in (accuracy, disagreement, sd)) != 1:
        raise InputError(
            "Give a pilot table, or one assumed figure: accuracy (of 0/1 labels), disagreement (the share of "
            "items on which two models' labels differ) or sd (of a label, or of an item's difference)."
        )
    if correlation is not None and not -1 < correlation < 1:
        raise InputError(f"correlation must lie strictly between -1 and 1, not {correlation}.")
    strength, notes = abs(correlation or 0.0), list[str]()
    if accuracy is not None:
        require_fraction("accuracy", accuracy)
        if gap is None:
            return Basis(pilot.assumed_accuracy(accuracy, strength))
        other = min((accuracy + gap, accuracy - gap), key=lambda value: abs(value - 0.5))
        if not 0 <= other <= 1:
            raise InputError(
                f"No accuracy lies {gap:g} from {accuracy:g}. Give the gap as a share, such as 0.02."
            )
        disagreement = accuracy + other - 2 * accuracy * other
        notes.append(
            f"This assumes that the models err independently, and so differ on {disagreement:.0%} of the "
            "items. Most differ on fewer, and need fewer labels: give --disagreement, or a labeled table."
        )
    if disagreement is not None:
        require_fraction("disagreement", disagreement)
        if disagreement < (gap or 0):
            raise InputError(f"Models that differ on {disagreement:g} of the items cannot be {gap:g} apart.")
        return Basis(
            pilot.assumed_disagreement(disagreement, gap or 0, strength), "item", 2.0, notes=(*notes,)
        )
    figures = pilot.assumed_sd(positive("sd", sd), strength)
    return Basis(figures) if gap is None else Basis(figures, "item", 2.0)


def positive(name: str, value: float | None) -> float:
    if value is None or not 1e-100 < value < 1e100:
        raise InputError(f"{name} must be a number above 0, not {value}.")
    return value
