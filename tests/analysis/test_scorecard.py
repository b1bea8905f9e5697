"""Several metrics in one `estimate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.errors import InputError
from llmeval.rows import OPINION

LOGS = Path(__file__).parents[1] / "scores/logs"
FIGURES = ["model", "estimate", "low", "high"]


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"item": [*range(60)] * 2, "model": np.repeat(["a", "b"], 60)})
    label = random.integers(2, size=120).astype(float)
    return rows.assign(
        label=np.where(rows["item"] % 2, label, np.nan),
        judge_tone=(label + random.random(120)) / 2,
        stars=random.integers(2, 5, size=120),
        latency=random.lognormal(0, 0.3, 120),
    )


def test_each_row_is_that_of_its_metric_alone(table):
    card = llmeval.estimate(table, metric=["label", "judge_tone", "latency"]).set_index("metric")
    for name in ("label", "judge_tone", "latency"):
        alone = llmeval.estimate(llmeval.read_scores(table, label_column=name))
        assert card.loc[name, FIGURES].to_numpy().tolist() == alone[FIGURES].to_numpy().tolist()
    assert card["higher_is_better"].tolist() == [True] * 4 + [False] * 2
    assert card["bounds"].tolist() == [(0, 1)] * 2 + [None] * 4
    assert card["note"].str.contains(OPINION).tolist() == [False, False, True, True, False, False]


def test_one_metric_keeps_the_usual_shape_and_takes_the_bounds(table):
    found = llmeval.estimate(table, metric="stars", bounds=(1, 5))
    usual = llmeval.estimate(table.assign(label=table["stars"]), bounds=(1, 5))
    pd.testing.assert_frame_equal(found, usual)


def test_the_command_takes_bounds_and_direction_from_the_project(cli, table, tmp_path):
    table.to_csv(tmp_path / "scores.csv", index=False)
    check = '[[check]]\nmetric = "stars"\nmargin = 1\nbounds = [1, 5]\nlower_is_better = true\n'
    (tmp_path / "llmeval.toml").write_text(check)
    arguments = ["estimate", tmp_path / "scores.csv", "--metric", "stars", "--metric", "judge_tone"]
    shown = cli(*arguments).out
    assert shown.splitlines()[1].split()[-5:] == ["lower", "1", "to", "5", "60"]
    assert f"judge_tone: {OPINION}" in shown
    assert [row["bounds"] for row in cli(*arguments, "--json").json()] == [[1, 5], [1, 5], None, None]


def test_one_option_chooses_a_logs_label_or_several_of_its_scores(cli):
    def rows(*names):
        options = [word for name in names for word in ("--metric", name)]
        return cli("estimate", LOGS / "lm_eval/old", *options, "--json").json()

    [strict], [flexible] = rows("strict"), rows("flexible")
    assert "metric" not in strict
    assert [row["estimate"] for row in rows("strict", "flexible")] == [
        strict["estimate"],
        flexible["estimate"],
    ]
    assert strict["estimate"] != flexible["estimate"]
    assert "No log holds the metric 'nope'" in cli("estimate", LOGS / "lm_eval/old", "--metric", "nope").err


def test_bad_metrics_are_refused(table):
    with pytest.raises(InputError, match="no column 'speed'"):
        llmeval.estimate(table, metric=["label", "speed"])
    with pytest.raises(InputError, match="99 stands apart"):
        llmeval.estimate(table.assign(right=[0, 1] * 59 + [1, 99]), metric=["label", "right"])
