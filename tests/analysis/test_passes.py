from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError


def table(labels, model="a"):
    labels = np.asarray(labels, float)
    item, sample = np.indices(labels.shape).reshape(2, -1)
    return pd.DataFrame({"item": item, "sample": sample, "model": model, "label": labels.ravel()})


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize(("keyword", "rule"), [("pass_at", max), ("pass_all", min)])
def test_it_is_the_mean_over_every_set_of_k_samples(k, keyword, rule):
    old, new = np.random.default_rng(k).random((2, 30, 5)) < [[[0.4]], [[0.7]]]
    exact = [np.mean([rule(some) for row in side for some in combinations(row, k)]) for side in (old, new)]
    rows = pd.concat([table(old), table(new, "b")])
    assert llmeval.estimate(rows, **{keyword: k})["estimate"].tolist() == pytest.approx(exact)
    assert llmeval.compare(rows, **{keyword: k}).estimate == pytest.approx(exact[1] - exact[0])
    assert llmeval.gate(rows, "a", "b", [{keyword: k}]).checks["estimate"][0] == pytest.approx(
        np.diff(exact)[0]
    )


def test_it_is_unbiased_over_every_outcome():
    outcomes = np.array(list(product([0, 1], repeat=4)))
    rows = table(outcomes)
    rows["weight"] = np.where(outcomes, 0.3, 0.7).prod(axis=1)[rows["item"]]
    assert llmeval.estimate(rows, pass_at=3)["estimate"][0] == pytest.approx(1 - 0.7**3)
    assert llmeval.estimate(rows, pass_all=3)["estimate"][0] == pytest.approx(0.3**3)


def test_it_names_the_items_whose_samples_disagree():
    [row] = llmeval.estimate(table([[1, 1], [0, 1], [0, 0], [1, 0]]), pass_at=2).to_dict("records")
    assert row["disagreeing"] == ["1", "3"] and "disagree on 2 items: 1, 3." in row["note"]


def test_a_failed_sample_counts_at_its_worst_for_each_end():
    rows = table(np.random.default_rng(0).random((60, 4)) < 0.5)
    failed = rows.index % 9 == 0
    ends = [
        llmeval.estimate(rows.assign(label=rows["label"].mask(failed, label)), pass_all=2) for label in (0, 1)
    ]
    rows = rows.assign(label=rows["label"].mask(failed), status=np.where(failed, "failed", "ok"))
    found = llmeval.estimate(rows, pass_all=2)
    assert (found["low"][0], found["high"][0]) == pytest.approx((ends[0]["low"][0], ends[1]["high"][0]))


def test_samples_labeled_for_their_scores_are_refused():
    score = np.random.default_rng(0).random((300, 4))
    rows = table(score > 0.5).assign(judge=score.ravel())
    with pytest.raises(InputError):
        llmeval.estimate(rows.assign(label=rows["label"].where(rows["judge"] > 0.4)), pass_at=2)
    found = llmeval.estimate(rows.assign(label=rows["label"].where(rows["sample"] < 2)), pass_at=2)
    assert found["low"][0] < 0.75 < found["high"][0]


@pytest.mark.parametrize(("labels", "message"), [([[0, 1]] * 3, "one has 2"), ([[0, 0.5, 1]] * 3, "0 or 1")])
def test_what_it_needs(labels, message):
    with pytest.raises(InputError, match=message):
        llmeval.estimate(table(labels), pass_at=3)
