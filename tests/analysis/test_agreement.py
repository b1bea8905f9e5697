from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, agreement, diagnose, read_scores
from llmeval.stats.reliability import krippendorff_alpha


def test_alpha_is_its_definition():
    random = np.random.default_rng(0)
    rows = pd.DataFrame([(item, rater) for item in range(12) for rater in "abcd"], columns=["item", "rater"])
    rows = rows.assign(label=rows["item"] % 3 + random.integers(0, 3, 48)).sample(28, random_state=0)
    units = [list(labels) for _, labels in rows.groupby("item")["label"] if len(labels) > 1]
    pooled = [value for unit in units for value in unit]
    within = sum(sum((a - b) ** 2 for a, b in permutations(unit, 2)) / (len(unit) - 1) for unit in units)
    between = sum((a - b) ** 2 for a, b in permutations(pooled, 2)) / (len(pooled) - 1)
    for table in (rows, read_scores(rows)):
        found = agreement(table)
        assert found.alpha == pytest.approx(1 - within / between) and found.low < found.alpha < found.high
        assert (found.n_views, found.n_ratings) == (len(units), len(pooled))


@pytest.mark.parametrize("slip", [0.02, 0.2])
def test_the_interval_covers(slip):
    """Two raters each miss a fair coin by chance. With 400 runs the Monte Carlo error is 0.011."""
    random, units = np.random.default_rng(0), np.arange(100) // 2
    covered = 0
    for _ in range(400):
        values = (random.random(50) < 0.5)[units] ^ (random.random(100) < slip)
        _, low, high = krippendorff_alpha(values.astype(float), units, units)
        covered += low <= (1 - 2 * slip) ** 2 <= high
    assert covered / 400 > 0.95 - 3 * 0.011


def test_severity_does_not_depend_on_which_items_a_rater_got():
    offsets = {"a": -1.0, "b": 0.25, "c": 0.75}
    rows = [(item, who, item + 2 + offsets[who]) for item in range(9) for who in ("ab" if item < 6 else "bc")]
    found = agreement(pd.DataFrame(rows, columns=["item", "rater", "label"]))
    assert found.raters["severity"].tolist() == pytest.approx(list(offsets.values()))
    assert found.disputed["spread"].tolist() == [1.25] * 6 + [0.5] * 3


def test_a_response_has_the_mean_of_its_raters_unless_adjudicated():
    rows = pd.DataFrame({"item": [1, 1, 2, 2, 2], "rater": [*"ababc"], "label": [1, 0, 1, 0, 0], "judge": 1})
    table = read_scores(rows.assign(adjudicated=[None] * 4 + ["x"], safe=[1, 0, 1, 1, 1], note=[*"vwxyz"]))
    assert table["label"].tolist() == [0.5, 0] and table["safe"].tolist() == [0.5, 1]
    pd.testing.assert_frame_equal(read_scores(table), table)
    with pytest.raises(InputError, match="row 2 and the table, row 3 are both item '2'"):
        read_scores(rows.assign(rater=[*"abaac"]))
    with pytest.raises(InputError, match="conflict"):
        read_scores(rows.assign(response=[*"vwxxx"]))


def test_diagnose_sets_a_judge_beside_the_people(cli, tmp_path):
    """A judge with a person's noise correlates with one rater as another does, and better with the mean."""
    random = np.random.default_rng(0)
    first, second, judge = random.normal(size=300) + random.normal(size=(3, 300))
    rows = pd.DataFrame({"item": [*range(300)] * 2, "rater": np.repeat(["a", "b"], 300)})
    rows = rows.assign(label=[*first, *second], judge=[*judge, *judge])
    found = diagnose(rows).iloc[0]
    assert found["between_raters"] == pytest.approx(np.corrcoef(rows["label"], [*second, *first])[0, 1])
    assert found["with_rater"] == pytest.approx(rows["label"].corr(rows["judge"]))
    assert found["with_rater"] < found["correlation"]
    rows.to_csv(tmp_path / "rated.csv", index=False)
    assert "between raters" in cli("diagnose", tmp_path / "rated.csv").out


def test_one_rater_is_not_enough():
    with pytest.raises(InputError, match="two people"):
        agreement(pd.DataFrame({"item": [1, 2], "rater": "a", "label": [1, 0]}))
