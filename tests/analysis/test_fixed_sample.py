"""estimate, compare, rank and diagnose on tables."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmeval
from llmeval import InputError, compare, diagnose, estimate, rank


def scores(random, gains=(0.0, 0.0), items=400, labeled=80, samples=1):
    """Models m0, m1, ... on shared items. With no gain, accuracy is one half."""
    model, item, sample = np.indices((len(gains), items, samples)).reshape(3, -1)
    quality = random.normal(size=items)[item] + random.normal(size=len(item)) / 2 + np.array(gains)[model]
    return pd.DataFrame(
        {
            "item": item,
            "model": np.char.add("m", model.astype(str)),
            "sample": sample,
            "label": np.where(item < labeled, quality > 0, np.nan),
            "judge": 1.0 * (quality + random.normal(size=len(item)) / 3 > -0.2),
        }
    )


def assert_rate_at_most(events, level):
    assert np.mean(events) <= level + 3 * math.sqrt(level * (1 - level) / len(events))


def ends(result):
    return result.estimate, result.low, result.high


@pytest.fixture
def table():
    return scores(np.random.default_rng(0), (0, 0.8))


@pytest.mark.parametrize("method", ["auto", "ppi++", "isotonic"])
def test_estimate_is_mean_for_each_model(table, method):
    for row in estimate(table, method=method).itertuples():
        own = table[table["model"] == row.model]
        known = own["label"].notna()
        assert ends(row) == pytest.approx(
            ends(llmeval.mean(own["label"][known], own["judge"][known], own["judge"][~known], method)),
            rel=1e-9,
        )


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 3), st.booleans())
def test_the_order_of_rows_and_columns_does_not_matter(seed, samples, scattered):
    random = np.random.default_rng(seed)
    table = scores(random, (0, 0.2), labeled=160, samples=samples)
    table = table.assign(
        task=table["item"] % 3, judge_b=(table["judge"] + random.random(len(table))).round(1)
    )
    if scattered:
        table.loc[random.random(len(table)) < 0.5, "label"] = np.nan
    shuffled = table.sample(frac=1, random_state=seed)[table.columns[::-1]]
    pd.testing.assert_frame_equal(estimate(shuffled), estimate(table), rtol=1e-9)
    assert ends(compare(shuffled, "m0", "m1")) == pytest.approx(ends(compare(table, "m0", "m1")), rel=1e-9)
    pd.testing.assert_frame_equal(rank(shuffled).differences, rank(table).differences, rtol=1e-9)


def test_copies_of_a_response_add_no_precision_and_no_weight(table):
    copies = pd.concat([table, *(table[table["item"] % 2 == 0].assign(sample=number) for number in (1, 2))])
    once, repeated = (estimate(it, method="linear", interval="wald") for it in (table, copies))
    assert repeated[["estimate", "se"]].to_numpy() == pytest.approx(once[["estimate", "se"]].to_numpy())


def test_partly_labeled_repeated_samples_are_covered():
    random, misses = np.random.default_rng(1), []
    for _ in range(150):
        table = scores(random, [0], items=60, labeled=60, samples=8)
        row = estimate(table.assign(label=table["label"].where(random.random(480) < 0.3))).iloc[0]
        misses.append(not row["low"] <= 0.5 <= row["high"])
    assert_rate_at_most(misses, 0.05)


def test_clusters_give_the_cluster_robust_standard_error():
    table = scores(np.random.default_rng(2), [0], items=90, labeled=90).assign(
        cluster=lambda it: it["item"] // 3
    )
    expected = table.groupby("cluster")["label"].mean().std(ddof=0) / math.sqrt(30)
    assert estimate(table, interval="wald")["se"][0] == pytest.approx(expected)
    with pytest.raises(InputError, match="more than one cluster"):
        estimate(pd.concat([table, table.assign(model="other", cluster=99)]))


def test_macro_weighs_tasks_equally():
    table = scores(np.random.default_rng(3), [0], labeled=400).assign(task=lambda it: it["item"] < 50)
    table.loc[table["task"], "label"] = 1.0 * (np.arange(50) % 10 > 0)
    tasks = table.groupby("task")["label"]
    row = estimate(table, macro=True, interval="wald").iloc[0]
    assert row["estimate"] == pytest.approx(tasks.mean().mean())
    assert row["se"] == pytest.approx(math.sqrt((tasks.var(ddof=0) / tasks.size()).sum()) / 2)


def test_labels_that_favour_one_task_are_weighted_even_without_a_judge():
    label = [1.0] * 90 + [np.nan] * 410 + [0.0] * 10 + [np.nan] * 490
    row = estimate(pd.DataFrame({"task": ["easy"] * 500 + ["hard"] * 500, "label": label})).iloc[0]
    assert (row["estimate"], row["method"]) == (pytest.approx(0.5), "labeled-only")
    assert "unevenly over task" in row["note"]
    one_task = pd.DataFrame({"task": ["easy"] * 500 + ["hard"] * 500, "label": label[:500] + [np.nan] * 500})
    assert "No row with task 'hard' has a label" in estimate(one_task)["note"][0]


def test_a_model_with_too_few_labels_gets_no_estimate(table):
    table.loc[(table["model"] == "m1") & (table["item"] >= 4), "label"] = np.nan
    first, second = estimate(table).to_dict("records")
    assert 0 < first["estimate"] < 1
    assert math.isnan(second["estimate"])
    assert "Label 6 more" in second["note"]
    with pytest.raises(InputError, match="m1: 4 labeled items"):
        compare(table)
    assert "m1 is not ranked" in rank(table).notes[0]


def test_a_model_without_scores_is_measured_by_labels_alone(table):
    table.loc[table["model"] == "m0", "judge"] = np.nan
    row = estimate(table).iloc[0]
    assert ends(row) == pytest.approx(
        ends(llmeval.mean(table.query("model == 'm0'")["label"].dropna())), rel=1e-9
    )
    assert (row["method"], row["judges"]) == ("labeled-only", [])


def test_failed_requests_are_counted_and_not_scored(table):
    table["status"] = np.where((table["model"] == "m1") & (table["item"] < 5), "failed", "ok")
    assert estimate(table)[["n_failed", "n_labeled"]].to_numpy().tolist() == [[0, 80], [5, 75]]
    notes = " ".join(compare(table).notes)
    assert "5 requests failed" in notes
    assert "5 of m0" in notes


def test_covariates_help(table):
    hidden = table.rename(columns={"judge": "length"})
    assert (estimate(hidden, covariates=["length"])["se"] < 0.85 * estimate(hidden)["se"]).all()


@pytest.mark.parametrize(
    ("baseline", "options", "verdict"),
    [
        ("m0", {}, "better"),
        ("m1", {}, "worse"),
        ("m1", {"margin": 0.6}, "not worse"),
        ("m1", {"margin": 0.28}, "inconclusive"),
        ("m1", {"alternative": "greater"}, "inconclusive"),
        ("m0", {"higher_is_better": False}, "worse"),
        ("m1", {"higher_is_better": False}, "better"),
    ],
)
def test_verdicts(table, baseline, options, verdict):
    assert compare(table, baseline, **options).verdict == verdict


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from(["two-sided", "greater"]), st.integers(12, 100))
def test_the_p_value_is_the_level_at_which_the_interval_touches_zero(seed, alternative, labeled):
    table = scores(np.random.default_rng(seed), (0, 0.3), labeled=labeled)
    p_value = compare(table, alternative=alternative).p_value
    if 1e-12 < p_value < 0.49:
        at_level = compare(table, alternative=alternative, alpha=p_value)
        assert min(abs(at_level.low), abs(at_level.high)) < 1e-6


@pytest.mark.parametrize("design", ["same items", "different items", "unpaired", "judge fails on one"])
def test_equal_models_are_rarely_told_apart(design):
    random, alarms = np.random.default_rng(4), []
    for _ in range(120):
        table = scores(random, labeled=400)
        second = table["model"] == "m1"
        if design == "judge fails on one":
            table.loc[second & (table["label"] == 0) & (random.random(800) < 0.3), "judge"] = np.nan
        if design == "unpaired":
            table = table[second == (table["item"] % 2 == 0)]
        shift = 100 * (table["model"] == "m1") * (design == "different items")
        result = compare(table.assign(label=table["label"].where((table["item"] + shift) % 400 < 80)))
        alarms.append(result.verdict != "inconclusive")
    assert result.paired == (design != "unpaired")
    assert_rate_at_most(alarms, 0.05)


def test_randomised_arms_use_the_variance_of_the_difference_of_influence_values():
    table = scores(np.random.default_rng(5), (0, 0.3), labeled=400)
    treated = np.arange(400) % 4 == 0
    table["label"] = table["label"].where(np.r_[~treated, treated])
    table["label_prob"] = np.repeat([0.75, 0.25], 400)
    influence = []
    for (_, arm), share in zip(table.groupby("model"), (0.75, 0.25), strict=True):
        guess = (arm["judge"] + (arm["label"] - arm["judge"]).mean()).to_numpy()
        influence.append(guess + np.nan_to_num(arm["label"].to_numpy() - guess) / share)
    result, gap = compare(table, method="aipw", interval="wald"), influence[1] - influence[0]
    assert (result.estimate, result.se) == pytest.approx((gap.mean(), gap.std() / 20))


def test_unpaired_models_are_compared_on_the_same_mix_of_tasks():
    def rows(model, task, count, accuracy):
        return pd.DataFrame({"model": model, "task": task, "label": np.arange(count) < accuracy * count})

    parts = [rows("a", "easy", 100, 0.9), rows("a", "hard", 400, 0.2), rows("b", "easy", 400, 0.9)]
    table = pd.concat([*parts, rows("b", "hard", 100, 0.2), rows("b", "extra", 100, 1)])
    result = compare(table, "a", "b")
    assert (result.estimate, result.paired) == (pytest.approx(0, abs=1e-12), False)
    assert "task extra" in result.notes[1]
    assert rank(table).models.query("task == '(overall)'")["best_rank"].tolist() == [1, 1]


def test_win_rates_count_both_sides_and_ties():
    battles = pd.DataFrame(
        {
            "model": ["a"] * 30 + ["b"] * 10,
            "opponent": ["b"] * 30 + ["a"] * 10,
            "label": [1] * 20 + [0.5] * 10 + [0] * 10,
        }
    )
    assert estimate(battles)["estimate"].tolist() == pytest.approx([35 / 40, 5 / 40])
    result = compare(battles, "b", "a", interval="wald")
    assert (result.estimate, result.se) == pytest.approx(
        (0.75, 2 * estimate(battles, interval="wald")["se"][0])
    )


def test_rank_rarely_separates_equal_models_and_does_separate_unequal_ones():
    random = np.random.default_rng(6)
    boards = [rank(scores(random, [0] * 6, items=200, labeled=50)).models for _ in range(40)]
    assert_rate_at_most([(board["best_rank"] > 1).any() for board in boards], 0.05)
    ranking = rank(scores(random, (0, 0, 1.5)), higher_is_better=False)
    assert ranking.models[["best_rank", "worst_rank"]].to_numpy().tolist() == [[1, 2], [1, 2], [3, 3]]
    assert ranking.models["model"].iloc[-1] == "m2"


def test_ids_are_unique_within_a_task_only(table):
    both = pd.concat([table.assign(task="x"), table.assign(task="y", label=1 - table["label"])])
    assert compare(both).n_labeled == 160
    assert rank(both).models.query("rank == 1 and task != '(overall)'")["model"].tolist() == ["m1", "m0"]


def test_diagnostics_count_errors_and_say_why_a_judge_is_useless(table):
    table = table.assign(judge_flat=1.0, judge_noise=np.random.default_rng(7).random(len(table)))
    table.loc[table["item"] % 10 == 0, "judge"] = np.nan
    found = diagnose(table).set_index(["model", "judge"]).loc["m0"]
    known = table.query("model == 'm0'").dropna()
    good = found.loc["judge"]
    assert good["agreement"] == pytest.approx((known["judge"] == known["label"]).mean())
    assert good["false_accept_rate"] == pytest.approx(known.query("label == 0")["judge"].mean())
    assert good["failure_rate"] == pytest.approx(0.1)
    assert [it["label"] for it in good["curve"]] == pytest.approx(
        known.groupby("judge")["label"].mean().tolist()
    )
    assert abs(good["slope"] - 1) < 2 * good["slope_se"]
    assert (good["labels_saved"] > 40, good["note"]) == (True, "")
    assert "same score" in found.loc["judge_flat", "note"]
    assert "too weakly" in found.loc["judge_noise", "note"]
