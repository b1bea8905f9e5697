"""Find the judges whose scores copy a model's labels, on all of its labels, however they are split later."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from llmeval.arrays import Floats
from llmeval.rows.coded import Coded
from llmeval.sampling.series import Parts
from llmeval.stats.leakage import copies_labels, copy_note, nearly_copies_labels


def copied_judges(
    parts: Parts[Coded], judges: Sequence[str], models: Sequence[object]
) -> dict[str, list[str]]:
    """By judge, the models on which it is too good to be true. One that is labeled throughout needs none."""
    if not judges:
        return {}

    def unlabeled(part: Coded) -> Floats:
        return np.bincount(part.codes["model"], np.isnan(part.rows.labels), len(models)).astype(float)

    partly_labeled = np.sum(parts.collect(unlabeled), axis=0) > 0

    def labeled(part: Coded) -> Floats:
        model, rows = part.codes["model"], part.rows
        chosen = np.flatnonzero(~np.isnan(rows.labels) & partly_labeled[model])
        chance = np.ones(len(chosen)) if rows.label_prob is None else rows.label_prob[chosen]
        weight = 1 / np.where(chance > 0, chance, 1)
        return np.vstack([model[chosen], rows.labels[chosen], weight, rows.x[chosen, : len(judges)].T])

    known = np.hstack(parts.collect(labeled))
    known = known[:, np.argsort(known[0], kind="stable")]
    codes, starts = np.unique(known[0].astype(int), return_index=True)
    by_model = dict(zip(codes, np.split(known, starts[1:], axis=1), strict=False))
    found = {}
    for index, judge in enumerate(judges):
        on_all = copies_labels(known[3 + index], known[1])
        if names := [
            str(models[at])
            for at, own in by_model.items()
            if on_all
            or copies_labels(own[3 + index], own[1])
            or nearly_copies_labels(own[3 + index], own[1], own[2], partial(_score_sums, parts, index, at))
        ]:
            found[judge] = names
    return found


def _score_sums(parts: Parts[Coded], judge: int, model: int) -> Floats:
    def sums(part: Coded) -> list[float]:
        scores = part.rows.x[part.codes["model"] == model, judge]
        return [float(np.nansum(scores)), float(np.count_nonzero(~np.isnan(scores)))]

    return np.asarray(np.sum(parts.collect(sums), axis=0))


def copy_notes(copied: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{', '.join(models)}: {copy_note(judge)}" for judge, models in copied.items()]
