"""What a finite population is: these responses or, with several samples, these items with fresh tries."""

from dataclasses import replace

import numpy as np

from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.rows.account import Finding
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.rows.ties import view_codes
from llmeval.scores.codes import any_of, renumbered
from llmeval.scores.duplicates import first_alike

THESE_RESPONSES = (
    "With one sample of each item, this describes these responses only, and not what another run would give."
)
FRESH_TRIES = (
    "This is about these items with fresh tries. It counts the noise between samples, and cannot see noise "
    "that a whole run shares."
)


def with_population(table: Table) -> Table:
    """The table with its options and a finding that say what a finite population means for its rows."""
    if table.asked.population != "finite":
        return table
    rows, alone = table.count("model").total(), table.count("model", where=_is_only_sample)
    if alone.total() == rows:
        return table.asking(fresh_tries=False).noting(Finding("these responses", rows, THESE_RESPONSES))
    if table.stopped:
        raise InputError(
            "These draws stopped early, and their record cannot count the noise between samples. Leave out "
            "--population finite, or run every item."
        )
    if "opponent" in table.levels:
        return as_items_like_these(table, "Battles do not show the noise between samples apart")
    if _has_unlabeled_ties(table):
        return as_items_like_these(table, "Equal responses without a label hide the noise between samples")
    action = FRESH_TRIES
    if alone:
        action += (
            f" Items with only one sample ({alone.total():,} of all models' together) widen the interval as "
            "much as they do by default."
        )
    return table.asking(fresh_tries=True).noting(Finding("fresh tries", rows, action))


def as_items_like_these(table: Table, reason: str) -> Table:
    """The table with the default interval, which is wider than these items with fresh tries need."""
    action = f"{reason}, so this takes the default interval. It also holds for these items with fresh tries."
    others = tuple(finding for finding in table.findings if finding.rule != "fresh tries")
    table = replace(table, findings=others).asking(population="infinite", fresh_tries=False)
    return table.noting(Finding("fresh tries", table.count("model").total(), action))


def _is_only_sample(part: Coded) -> Bools:
    item = part.own_item
    if "opponent" in part.codes:
        item = renumbered(item * len(part.levels["opponent"]) + part.codes["opponent"])
    return np.asarray(np.bincount(item)[item] == 1)


def _has_unlabeled_ties(table: Table) -> bool:
    """Whether a comparison may take a difference for 0 without labels, though the models tied by luck."""
    if (view := view_codes(table)) is None:
        return False
    part = table.whole
    first, model = first_alike(part.item, view), part.codes["model"]
    return bool((any_of(first, model != model[first])[first] & np.isnan(part.rows.labels)).any())
