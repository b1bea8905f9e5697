from dataclasses import replace

import numpy as np
import pytest

from llmeval.sampling.clues import Clues, Shape, _z_scores, telling_clues
from llmeval.sampling.series import Parts

SHAPE = Shape(groups=2, strata=3, levels={"language": 5})


def random_clues(random, rows=600, cluster=1, rate=0.2):
    """Whole clusters answer alike and share their clues, none of which predicts anything."""
    unit = np.arange(rows) // cluster

    def by_unit(values):
        return values[unit]

    return Clues(
        answer=by_unit(random.random(rows) < rate),
        group=by_unit(random.integers(2, size=rows)),
        stratum=by_unit(random.integers(3, size=rows)),
        unit=unit,
        numbers={"score": by_unit(random.lognormal(size=rows))},
        categories={"language": by_unit(random.choice(5, rows, p=[0.7, 0.2, 0.05, 0.04, 0.01]))},
    )


def take(clues, rows):
    arrays = {name: getattr(clues, name)[rows] for name in ("answer", "group", "stratum", "unit")}
    named = {
        kind: {name: own[rows] for name, own in getattr(clues, kind).items()}
        for kind in ("numbers", "categories")
    }
    return Clues(**arrays, **named)


def test_the_statistic_is_the_one_written_out_and_the_same_in_parts():
    clues = random_clues(np.random.default_rng(0), cluster=3)
    found = _z_scores(Parts([take(clues, clues.unit % 2 == side) for side in (0, 1)]), SHAPE, "language")
    for group, level in np.ndindex(found.shape):
        own = take(clues, clues.group == group)
        chance = np.array([own.answer[own.stratum == stratum].mean() for stratum in own.stratum])
        surprise, clue = own.answer - chance, own.categories["language"] == level
        centred = clue - clue.mean()
        design_effect = (np.bincount(own.unit, surprise) ** 2).sum() / (surprise**2).sum()
        terms = np.bincount(own.unit, surprise * centred)[np.unique(own.unit)]
        by_chance = max(design_effect, 1) * (chance * (1 - chance)) @ centred**2
        variance = max(len(terms) * terms.var(ddof=1), by_chance)
        assert found[group, level] == pytest.approx(surprise @ centred / np.sqrt(variance) if variance else 0)


@pytest.mark.parametrize(("cluster", "rate"), [(1, 0.05), (1, 0.5), (10, 0.3)])
def test_chance_alone_finds_a_clue_at_most_as_often_as_stated(cluster, rate):
    random, runs, level = np.random.default_rng(1), 400, 0.05
    tables = (Parts([random_clues(random, 1000, cluster, rate)]) for _ in range(runs))
    found = np.mean([bool(telling_clues(parts, SHAPE, ["score", "language"], level)) for parts in tables])
    assert found <= level + 3 * np.sqrt(level * (1 - level) / runs)


def test_a_clue_is_found_in_its_own_group_but_not_where_strata_or_chances_explain_it():
    random = np.random.default_rng(2)
    clues = random_clues(random, 4000)
    favoured = (clues.categories["language"] == 1) & (clues.group == 1)
    chance = np.where(favoured, 0.5, 0.1)
    clues = replace(clues, answer=random.random(4000) < chance)
    found = telling_clues(Parts([clues]), SHAPE, ["score", "language"])
    assert {(clue.group, clue.name) for clue in found} == {(1, "language")}
    assert (1, "language", 1, True) in found
    for explained in (replace(clues, stratum=favoured.astype(int)), replace(clues, chance=chance)):
        assert not telling_clues(Parts([explained]), SHAPE, ["score", "language"])
