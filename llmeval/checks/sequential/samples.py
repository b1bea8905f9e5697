"""Turn a pair of models into the samples that a replay bets on, with labels mapped to [0, 1]."""

from dataclasses import dataclass, replace

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting.replay import Sample
from llmeval.errors import InputError
from llmeval.rows import Group, Pair, Table, linked_groups, naming
from llmeval.sampling.chances import Chances, find_chances
from llmeval.sampling.series import Column, Parts, Rows, Series, totals
from llmeval.sampling.unit_chances import labeled_units, partly_labeled_units, unit_chances, varies_within
from llmeval.scores.codes import renumbered

# Where this share of the scarcer model's labels have a partner, the two models were drawn together.
_MOSTLY = 2 / 3


@dataclass(frozen=True)
class Term:
    """One term of the difference. `units` are the table's numbers for the sample's units."""

    group: Group
    rows: Rows
    units: Ints
    chances: Chances
    sample: Sample

    def drawn_with(self, chance: Floats | None, labeled: Bools | None = None) -> "Term":
        """With these chances by unit, and with the labels of the `labeled` units only."""
        labeled = self.sample.labeled if labeled is None else labeled
        values = np.where(labeled[self.sample.unit], self.sample.values, np.nan)
        return replace(self, sample=replace(self.sample, values=values, labeled=labeled, label_prob=chance))


def terms_of(pair: Pair, bounds: Bounds) -> tuple[list[Term], bool]:
    """The paired differences, or else each model's labels; and whether to replay those together."""
    width, table, found = bounds[1] - bounds[0], pair.common, pair.series(split=False)[0]
    if len(found) == 1:
        return [_term(table, found[0], found[0].series.core.labels / width, (-1, 1))], False
    old, new = (
        _term(table, group, sign * (group.series.core.labels - sum(bounds) / 2) / width, (-0.5, 0.5))
        for group, sign in zip(found, (-1, 1), strict=True)
    )
    if not pair.paired:
        return [old, new], False
    old, new = _informed_by(old, new), _informed_by(new, old)
    if old.sample.uniform and new.sample.uniform:
        return [old, new], True
    both = old.sample.labeled & new.sample.labeled
    if both.sum() >= _MOSTLY * min(old.sample.labeled.sum(), new.sample.labeled.sum()):
        chance = unit_chances([(term.rows, term.chances) for term in (old, new)])
        return [term.drawn_with(chance, both) for term in (old, new)], True
    _require_independent_draws(old.sample, new.sample)
    return [old, new], False


def term_beyond(table: Table, limit: float, bounds: Bounds) -> Term:
    """How far the labels of a table's only model lie above a `limit` within the bounds."""
    [group], width = linked_groups(table, split=False)[0], bounds[1] - bounds[0]
    limits = (bounds[0] - limit) / width, (bounds[1] - limit) / width
    return _term(table, group, (group.series.core.labels - limit) / width, limits)


def _term(table: Table, group: Group, values: Floats, limits: Bounds) -> Term:
    series = group.series
    rows = replace(series.core, unit=renumbered(series.core.units))
    with naming(group.key[0]):
        chances = find_chances(series)
        chance = unit_chances([(rows, chances)])
        if (partly_labeled_units(rows) & varies_within(rows, rows.weights)).any() and _splits_items(table):
            raise InputError(
                "Some clusters' items differ in their number of samples and are only partly labeled, which "
                "a sequential comparison cannot weigh. If a sheet stops within an item, finish that item. "
                "If single responses were drawn, compare without --sequential."
            )
    scores = rows.x[:, [column.kind != "category" for column in series.columns]]
    # Rounded, so that units of equal weight are seen to be equal.
    mass = totals(rows.units, rows.weights).round(12)
    share = rows.weights / mass[rows.units]
    sample = Sample(limits, rows.units, share, scores, values, mass, labeled_units(rows), chance)
    return Term(group, rows, np.flatnonzero(np.bincount(series.core.units)), chances, sample)


def _splits_items(table: Table) -> bool:
    """Whether some model has both labeled and unlabeled samples of one item."""
    rows = table.whole
    own_item = renumbered(rows.item * len(table.models) + rows.codes["model"])
    return bool(partly_labeled_units(replace(rows.rows, unit=own_item)).any())


def _informed_by(term: Term, other: Term) -> Term:
    """The term with the other model's labels as one more score, if that model is labeled throughout."""
    if np.isnan(other.sample.values).any() or not np.isnan(term.sample.values).any():
        return term
    labels = totals(other.sample.unit, other.sample.share * other.sample.values)[term.sample.unit]
    return replace(term, sample=replace(term.sample, scores=np.column_stack([term.sample.scores, labels])))


def _require_independent_draws(old: Sample, new: Sample) -> None:
    """Refuse samples that would be replayed apart, if one model's labels predict where the other's are."""
    rows = Rows(
        old.labeled[:, None].astype(float), np.where(new.labeled, 0.0, np.nan), label_prob=new.label_prob
    )
    column = Column("baseline", "category", ("unlabeled", "labeled"))
    if find_chances(Series(rows, Parts([]), (column,))).beyond_doubt:
        raise InputError(
            "The models' labels have unequal chances, and were drawn neither together nor independently. "
            "Label both models on the same items, or compare without --sequential."
        )
