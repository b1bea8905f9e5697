"""Arrange two models' rows as the samples that a replay bets on. Labels here lie in [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from llmeval.analysis.sequential.labeling import check_labeling, recorded_chances, unit_chances
from llmeval.analysis.table.coded import any_of, group_means, renumbered
from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.predictor import pair_scores
from llmeval.betting.replay import Sample
from llmeval.errors import InputError
from llmeval.sampling.periods import weights_of_log

# Where this share of the scarcer model's labels have a partner, the rest would mostly add noise.
_MOSTLY = 2 / 3
_HALF = (-0.5, 0.5)


@dataclass(frozen=True)
class Arm:
    """One model's rows. Items and units are numbered from 0, alike for both models if they are paired."""

    name: str
    item: Ints
    unit: Ints
    task: Ints
    position: Floats  # in the file
    scores: Floats
    labels: Floats
    label_prob: Floats | None

    @property
    def task_of_unit(self) -> Ints:
        return _of_groups(self.unit, self.task)

    def only(self, rows: Bools) -> "Arm":
        kept: dict[str, Any] = {
            name: it[rows] for name, it in vars(self).items() if isinstance(it, np.ndarray)
        }
        kept.update(item=renumbered(kept["item"]), unit=renumbered(kept["unit"]))
        return replace(self, **kept)


def _means(group: Ints, values: Floats) -> Floats:
    size = int(group.max()) + 1
    if size == len(group) and (np.diff(group) == 1).all():
        return values
    if values.ndim == 1:
        return group_means(group, values, size)
    return np.array([group_means(group, column, size) for column in values.T]).reshape(-1, size).T


def _of_groups(group: Ints, values: Ints) -> Ints:
    found = np.empty(group.max() + 1, int)
    found[group] = values
    return found


def _has_label(unit: Ints, values: Floats) -> Bools:
    return any_of(unit, ~np.isnan(values))


def _mostly_shared(first: Bools, second: Bools) -> bool:
    return bool((first & second).sum() >= _MOSTLY * min(first.sum(), second.sum()))


def _sample_of(arm: Arm, sign: int, scores: Floats, item_mass: Floats | None = None) -> Sample:
    """Each item weighs the same, unless it has an `item_mass`, however many samples it has."""
    n_samples = np.bincount(arm.item)[arm.item]
    unit_of_item = _of_groups(arm.item, arm.unit)
    share = 1 / (n_samples * np.bincount(unit_of_item)[arm.unit])
    uneven = any_of(arm.unit, share != 1 / np.bincount(arm.unit)[arm.unit])
    if (uneven[arm.unit] & np.isnan(arm.labels) & _has_label(arm.item, arm.labels)[arm.item]).any():
        raise InputError(
            f"{arm.name} has clusters whose items differ in their number of samples and are only partly "
            "labeled, which a sequential comparison cannot weigh. If a sheet stops within an item, "
            "finish that item. If single responses were drawn, compare without --sequential."
        )
    mass = np.bincount(unit_of_item, item_mass).astype(float)
    return Sample(
        _HALF, arm.unit, share, scores, sign * (arm.labels - 0.5), mass, _has_label(arm.unit, arm.labels)
    )


def _restricted(sample: Sample, labeled: Bools, chance: Floats | None) -> Sample:
    values = np.where(labeled[sample.unit], sample.values, np.nan)
    return replace(sample, values=values, labeled=labeled, label_prob=chance)


@dataclass(frozen=True)
class Arranger:
    """Knows the names that messages use."""

    baseline: Arm
    candidate: Arm
    judges: Sequence[str]
    tasks: Sequence[object]
    drawn_by_select: bool

    def _check(self, subject: str, arm: Arm, sample: Sample, names: Sequence[str], **more: Floats) -> None:
        traits = dict(zip(names, _means(sample.unit, sample.scores).T, strict=True)) | more
        traits["the number of rows"] = np.bincount(arm.unit).astype(float)
        task = arm.task_of_unit
        traits["the size of the task"] = np.bincount(task).astype(float)[task]
        # Select's chances follow from the traits above, but for slight shifts that tell labeled rows apart.
        if arm.label_prob is not None and sample.label_prob is not None and not self.drawn_by_select:
            # Near 1, a few unfilled cells would look like another draw.
            traits["label_prob"] = np.minimum(sample.label_prob, 0.5)
        check_labeling(subject, sample, traits, task, self.tasks, names)

    def _pair_names(self, first: Arm, second: Arm) -> list[str]:
        owners = (first.name, second.name, f"{second.name} minus {first.name}")
        return [f"{judge} of {owner}" for owner in owners for judge in self.judges]

    def paired(self) -> tuple[list[Sample], bool]:
        """The samples, and whether to replay them together."""
        arms = (self.baseline, self.candidate)
        scores = [_means(arm.item, arm.scores) for arm in arms]
        samples = [
            _sample_of(arm, sign, pair_scores(other[arm.item], arm.scores))
            for arm, sign, other in zip(arms, (-1, 1), scores[::-1], strict=True)
        ]
        probs = [arm.label_prob for arm in arms]
        labeled_items = [_has_label(arm.item, arm.labels) for arm in arms]
        whole_items = all(
            (known[arm.item] != np.isnan(arm.labels)).all()
            for known, arm in zip(labeled_items, arms, strict=True)
        )
        if whole_items and _mostly_shared(*labeled_items):
            return [self._differences(samples, scores)], False

        both, task = samples[0].labeled & samples[1].labeled, self.baseline.task_of_unit
        apart = [
            replace(it, label_prob=unit_chances([it], [prob], task))
            for it, prob in zip(samples, probs, strict=True)
        ]
        together = all(sample.uniform for sample in apart)
        if not together and _mostly_shared(samples[0].labeled, samples[1].labeled):
            chance, together = unit_chances(samples, probs, task), True
            apart = [_restricted(sample, both, chance) for sample in samples]
        for arm, other, sample, others in zip(arms, arms[::-1], apart, apart[::-1], strict=True):
            # Samples that are replayed apart must have been drawn independently.
            more = {} if together else {f"the number of labels of {other.name}": others.labeled.astype(float)}
            self._check(arm.name, arm, sample, self._pair_names(other, arm), **more)
        return apart, together

    def _differences(self, samples: Sequence[Sample], scores: Sequence[Floats]) -> Sample:
        arms = (self.baseline, self.candidate)
        labels = [_means(arm.item, arm.labels) for arm in arms]
        gaps, features, names = labels[1] - labels[0], pair_scores(*scores), self._pair_names(*arms)
        for arm, own in zip(arms, labels, strict=True):
            if np.isnan(gaps).any() and not np.isnan(own).any():
                # A model that is labeled throughout predicts the difference like a judge.
                features, names = np.column_stack([features, own]), [*names, f"the label of {arm.name}"]
        unit, mass = _of_groups(self.baseline.item, self.baseline.unit), samples[0].mass
        sample = Sample((-1, 1), unit, 1 / mass[unit], features, gaps, mass, _has_label(unit, gaps))
        probs = [
            None if arm.label_prob is None else recorded_chances(arm.item, arm.label_prob) for arm in arms
        ]
        sample = replace(sample, label_prob=unit_chances([sample, sample], probs, self.baseline.task_of_unit))
        more = {
            f"the size of the gap in {judge}": _means(unit, abs(gap))
            for judge, gap in zip(self.judges, (scores[1] - scores[0]).T, strict=True)
        }
        if np.allclose((labels[0] + labels[1])[~np.isnan(gaps)], 1):
            # These are battles, whose labels may favour the model that is listed first.
            first, second = (_means(arm.item, arm.position) for arm in arms)
            more[f"the share of battles that list {self.candidate.name} first"] = _means(
                unit, (second < first).astype(float)
            )
        self._check("the two models", self.baseline, sample, names, **more)
        return sample

    def unpaired(self) -> tuple[list[Sample], list[Arm]]:
        """The samples, and the rows that they kept."""
        arms, samples, kept = (self.baseline, self.candidate), [], []
        for arm, sign, weight in zip(arms, (-1, 1), self._item_weights(), strict=True):
            rows = weight[arm.item] > 0
            if np.isnan(arm.labels[rows]).all():
                raise InputError(
                    f"{arm.name} has no labels where both models served. Label some of those rows."
                )
            arm = arm.only(rows)
            sample = _sample_of(arm, sign, arm.scores, weight[weight > 0])
            sample = replace(sample, label_prob=unit_chances([sample], [arm.label_prob], arm.task_of_unit))
            self._check(
                arm.name, arm, sample, self.judges, **{"the other model's share of traffic": sample.mass}
            )
            samples.append(sample)
            kept.append(arm)
        return samples, kept

    def _item_weights(self) -> list[Floats]:
        """Weights that put both models on the same mix of tasks and of periods of the file."""
        arms = (self.baseline, self.candidate)
        task = np.concatenate([arm.task_of_unit for arm in arms])
        facts = np.concatenate(
            [_means(arm.unit, np.column_stack([arm.position, arm.labels, arm.scores])) for arm in arms]
        )
        model = (np.arange(len(task)) > self.baseline.unit.max()).astype(int)
        units = [_of_groups(arm.item, arm.unit) for arm in arms]
        unit = np.concatenate([units[0], units[1] + self.baseline.unit.max() + 1])
        return np.split(weights_of_log(model, task, facts[:, 0], facts[:, 1:], unit), [len(units[0])])
