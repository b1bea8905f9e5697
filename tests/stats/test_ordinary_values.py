"""Values that people really have: corrected scores, costs, few labels and equal ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from llmeval import compare, diagnose, estimate, mean
from llmeval.stats.leakage import copies_labels
from llmeval.stats.options import METHODS


def corrected(seed=0, items=2000, labeled=200, fine=False, models=("new",)):
    """Equal models at 0.6, a judge that is lenient to the new one, and labels over the scores of `models`."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"item": np.tile(np.arange(items), 2), "model": np.repeat(["old", "new"], items)})
    label = 1.0 * (random.random(2 * items) < 0.6)
    judge = np.maximum(label, random.random(2 * items) < np.where(table["model"] == "new", 0.5, 0.15))
    if fine:
        judge = 0.6 * judge + 0.4 * random.random(2 * items)
    known = np.tile(random.permutation(items) < labeled, 2)
    judge = np.where(known & table["model"].isin(models), label, judge)
    return table.assign(label=np.where(known, label, np.nan), judge=judge)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fine", [False, True])
def test_labels_written_over_the_scores_do_not_narrow_the_interval(method, fine):
    new = corrected(fine=fine).query("model == 'new'")
    known = new["label"].notna()
    alone = mean(new["label"][known])
    on_arrays = mean(new["label"][known], new["judge"][known], new["judge"][~known], method)
    assert "matches every label" in on_arrays.note
    for result in (on_arrays, estimate(new, method=method).iloc[0]):
        assert result.estimate == pytest.approx(alone.estimate)
        assert result.low <= alone.low + 1e-9
        assert result.high >= alone.high - 1e-9


@pytest.mark.parametrize("models", [("new",), ("old", "new")])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("sequential", [False, True])
def test_labels_written_over_the_scores_win_nothing(models, paired, sequential):
    table = corrected(1, labeled=400, models=models)
    result = compare(table if paired else table.drop(columns="item"), "old", "new", sequential=sequential)
    assert result.low < 0 < result.high
    assert abs(result.estimate) < 0.1
    assert "judge equals labels" in [finding.rule for finding in result.account.findings]


def test_a_perfect_judge_that_chose_the_labels_still_gives_an_interval_that_covers():
    random = np.random.default_rng(0)
    label = 1.0 * (random.random(4000) < 0.8)
    known = random.random(4000) < np.where(label, 0.04, 0.2)
    result = mean(label[known], label[known], label[~known])
    assert result.low < 0.8 < result.high
    assert mean(label[known]).high < 0.7


def test_one_error_or_a_few_labels_clear_a_judge():
    label = np.tile([0.0, 1.0], 200)
    assert copies_labels(10 - 9 * label, label)
    assert copies_labels(label + np.linspace(0, 0.5, 400), label)
    assert not copies_labels(np.append(label[:-1], 0), label)
    assert not copies_labels(label[:20], label[:20])
    assert not copies_labels(np.ones(400), np.ones(400))


def test_diagnose_names_the_scores_that_copy_the_labels():
    found = diagnose(corrected()).set_index("model")
    assert found.loc["new", "labels_saved"] == pytest.approx(0, abs=1e-6)
    assert "matches every label" in found.loc["new", "note"]
    assert found.loc["old", "labels_saved"] > 100


def test_a_continuous_measure_gets_the_same_answer_in_any_unit():
    random = np.random.default_rng(0)
    cost = random.lognormal(-7, 1, 500) * random.lognormal([[0], [0.38]], 0.5, (2, 500))
    cost[:, :5] = 0
    table = pd.DataFrame({"item": np.tile(np.arange(500), 2), "model": np.repeat(["old", "new"], 500)})
    results = {unit: compare(table.assign(label=unit * cost.ravel())) for unit in (1e-3, 1, 1e2, 1e6)}
    for unit, result in results.items():
        assert result.verdict == "better"
        assert (result.low / unit, result.p_value) == pytest.approx((results[1].low, results[1].p_value))


@pytest.mark.parametrize("labels", [[0] * 9, [0.5] * 9, [0.25, 0.75], [1 / 3, 2 / 3], [0.37, 1]])
def test_marks_on_the_unit_scale_keep_its_bounds(labels):
    assert mean(labels) == mean(labels, bounds=(0, 1))


@pytest.mark.parametrize("count", [1, 4, 9])
def test_a_group_with_few_labels_gets_wilsons_interval(count):
    label = np.where(np.arange(100) < count, np.arange(100) % 2, np.nan)
    row = estimate(pd.DataFrame({"label": label, "judge": np.arange(100) % 3 / 2})).iloc[0]
    wilson = stats.binomtest(count // 2, count).proportion_ci(method="wilson")
    assert (row["low"], row["high"]) == pytest.approx((wilson.low, wilson.high))
    assert "labels alone" in row["note"]


@pytest.mark.parametrize("interval", ["wald", "bootstrap", "jackknife"])
def test_equal_labels_get_the_score_interval_and_say_so(interval):
    result = mean([0] * 50, interval=interval)
    assert (result.low, result.high) == pytest.approx((0, mean([0] * 50).high))
    assert "score interval is used" in result.note
    same = pd.DataFrame({"item": [*range(50)] * 2, "model": ["a"] * 50 + ["b"] * 50, "label": [0, 1] * 50})
    for method in ("auto", "labeled-only"):
        assert compare(same, margin=0.01, interval=interval, method=method).verdict == "inconclusive"
