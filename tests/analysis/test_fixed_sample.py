"""estimate, compare, rank and diagnose on tables."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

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
        table = table.iloc[np.argsort(random.permutation(400)[table["item"]])].copy()
        table.loc[random.random(len(table)) < 0.5, "label"] = np.nan
    shuffled = table.sample(frac=1, random_state=seed)[table.columns[::-1]]
    pd.testing.assert_frame_equal(estimate(shuffled), estimate(table), rtol=1e-9)
    assert ends(compare(shuffled, "m0", "m1")) == pytest.approx(ends(compare(table, "m0", "m1")), rel=1e-9)
    pd.testing.assert_frame_equal(rank(shuffled).differences, rank(table).differences, rtol=1e-9)


def test_copies_of_a_response_add_no_precision_and_no_weight(table):
    copies = pd.concat([table, *(table[table["item"] % 2 == 0].assign(sample=number) for number in (1, 2))])
    once, repeated = (estimate(rows, method="linear", interval="wald") for rows in (table, copies))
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
        cluster=lambda rows: rows["item"] // 3
    )
    expected = table.groupby("cluster")["label"].mean().std(ddof=0) / math.sqrt(30)
    assert estimate(table, interval="wald")["se"][0] == pytest.approx(expected)
    with pytest.raises(InputError, match="more than one cluster"):
        estimate(pd.concat([table, table.assign(model="other", cluster=99)]))


def test_macro_weighs_tasks_equally():
    table = scores(np.random.default_rng(3), [0], labeled=400).assign(task=lambda rows: rows["item"] < 50)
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


def test_a_model_without_labels_gets_no_estimate(table):
    table.loc[table["model"] == "m1", "label"] = np.nan
    first, second = estimate(table).to_dict("records")
    assert 0 < first["estimate"] < 1
    assert math.isnan(second["estimate"])
    assert "Label some" in second["note"]
    with pytest.raises(InputError, match="m1: 0 labeled items"):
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
    notes = " ".join(compare(table, failures="ignore").notes)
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
    assert [point["label"] for point in good["curve"]] == pytest.approx(
        known.groupby("judge")["label"].mean().tolist()
    )
    assert abs(good["slope"] - 1) < 2 * good["slope_se"]
    assert (good["labels_saved"] > 40, good["note"]) == (True, "")
    assert "same score" in found.loc["judge_flat", "note"]
    assert "too weakly" in found.loc["judge_noise", "note"]


def designed_tables():
    """Tables whose labels favour some rows, each with the mean that all its labels would give."""
    random = np.random.default_rng(8)

    def case(table, labeled, truth=None):
        return table.assign(label=table["label"].where(labeled)), table[
            "label"
        ].mean() if truth is None else truth

    size = random.integers(1, 9, 600)
    item = np.repeat(np.arange(600), size)
    first, label = np.diff(item, prepend=-1) > 0, 1.0 * (random.random(len(item)) < 1 - size[item] / 9)
    samples = pd.DataFrame({"item": item, "sample": np.arange(len(item)), "label": label})
    yield "one sample an item", *case(samples, first, samples.groupby("item")["label"].mean().mean())
    yield "one item a cluster", *case(pd.DataFrame({"cluster": item, "label": label}), first)

    size = np.geomspace(10, 1000, 57).astype(int)
    task = np.repeat(np.arange(57), size)
    tasks = pd.DataFrame({"task": task, "label": 1.0 * (random.random(len(task)) < task / 57)})
    yield "two labels a task", *case(tasks, tasks.groupby("task").cumcount() < 2)

    task, judge = random.integers(2, size=(2, 8000))
    crossed = pd.DataFrame(
        {"task": task, "judge": judge, "label": 1.0 * (random.random(8000) < 0.2 + 0.6 * (task == judge))}
    )
    yield "by task and score", *case(crossed, random.random(8000) < np.where(task == judge, 0.1, 0.02))

    pair = scores(random, items=6000, labeled=6000)
    pair["judge"] = np.where(random.random(12000) < 0.2, 1 - pair["label"], pair["label"])
    differ = pair.groupby("item")["judge"].transform("nunique") > 1
    pair.loc[differ & (pair["model"] == "m0"), "label"] = 1.0
    chosen = random.random(6000)[pair["item"]] < np.where(differ, 0.3, 0.04)
    yield "where verdicts differ", *case(pair, chosen, pair["label"][:6000].mean())

    score = random.normal(size=6000)
    stale = pd.DataFrame({"judge": np.exp(score), "label": 1.0 * (abs(score) < 1), "label_prob": 0.05})
    chosen = random.random(6000) < np.where(abs(score) < 1, 0.1, 0.02)
    yield (
        "stale label_prob with blanks",
        *case(stale.assign(label_prob=stale["label_prob"].where(chosen)), chosen),
    )


@pytest.mark.parametrize("design", list(designed_tables()), ids=lambda design: design[0])
def test_common_ways_of_choosing_labels_are_corrected(design):
    _, table, truth = design
    for method in ("auto", "labeled-only"):
        corrected = estimate(table, method=method).iloc[0]
        assert abs(corrected["estimate"] - truth) < 3 * corrected["se"]
        assert "unevenly" in corrected["note"]


@pytest.mark.parametrize(("chance", "message"), [(0, "label_prob of 0"), (np.nan, "No row with judge above")])
def test_label_prob_does_not_excuse_a_range_without_labels(chance, message):
    score = np.linspace(0, 1, 2000)
    label = np.where((score < 0.5) & (np.arange(2000) % 10 == 0), score > 0.2, np.nan)
    table = pd.DataFrame({"judge": score, "label": label, "label_prob": np.where(score < 0.5, 0.1, chance)})
    assert message in estimate(table)["note"][0]


def test_a_position_bias_cancels_when_both_orders_are_listed():
    battles = pd.DataFrame({"item": [*range(30)] * 2, "model": ["a"] * 30 + ["b"] * 30, "label": 1})
    assert estimate(battles.assign(opponent=battles["model"][::-1].to_numpy()))[
        "estimate"
    ].tolist() == pytest.approx([0.5] * 2)


def test_few_ratings_get_at_least_students_interval():
    for ratings in ([3, 2], [3, 2, 4, 4, 2.5], list(range(2, 30))):
        result, (low, high) = llmeval.mean(ratings), stats.ttest_1samp(ratings, 0).confidence_interval()
        assert result.low <= low < high <= result.high
    tiny = pd.DataFrame({"item": [1, 2] * 2, "model": list("aabb"), "label": [3, 2, 4, 4]})
    assert compare(tiny).p_value > 0.2


@pytest.mark.parametrize("alike", [0.0, 1.0])
def test_large_clusters_cover_without_needless_width(alike):
    random, misses, widths = np.random.default_rng(9), [], []
    cluster = np.repeat(np.arange(30), 50)
    for _ in range(100):
        luck = np.where(random.random(1500) < alike, random.random(30)[cluster], random.random(1500))
        row = estimate(pd.DataFrame({"cluster": cluster, "label": luck < 0.93})).iloc[0]
        misses.append(not row["low"] <= 0.93 <= row["high"])
        widths.append(row["high"] - row["low"])
    assert_rate_at_most(misses, 0.05)
    one_whole_cluster_unseen = 1.96**2 / (30 + 1.96**2)
    assert alike or np.mean(widths) < one_whole_cluster_unseen / 2


def test_a_model_run_on_few_items_does_not_shrink_the_leaderboard(table):
    ranking = rank(pd.concat([table, table.query("model == 'm0' and item < 20").assign(model="trial")]))
    assert ranking.models["n_labeled"].tolist() == [80, 80]
    assert "trial is not ranked" in ranking.notes[0]


def test_resampling_works_when_one_model_has_no_judge(table):
    table.loc[table["model"] == "m0", "judge"] = np.nan
    assert compare(table, interval="jackknife").verdict == "better"


def test_a_group_column_may_share_a_results_name(table):
    assert estimate(table.assign(method="cot"), by="method")["by_method"].tolist() == ["cot", "cot"]


def test_a_model_is_estimated_when_only_its_shared_items_have_labels(table):
    table = table.assign(judge=table["judge"] + np.random.default_rng(10).random(800))
    both = estimate(table.query("model == 'm0' or item < 120"))
    assert ends(both.iloc[0]) == pytest.approx(ends(estimate(table.query("model == 'm0'")).iloc[0]))


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_the_p_value_tests_a_loss_of_the_margin(table, higher_is_better):
    options = {"baseline": "m1" if higher_is_better else "m0", "higher_is_better": higher_is_better}
    plain = compare(table, **options)
    assert compare(table, margin=max(-plain.low, plain.high), **options).p_value == pytest.approx(0.05)


@pytest.mark.parametrize("skew", [0, 1])
def test_hundreds_of_tasks_do_not_bias_the_estimate(skew):
    random, accuracy = np.random.default_rng(0), np.linspace(0, 1, 300).round()
    share = np.arange(1.0, 301) ** skew / (np.arange(1.0, 301) ** skew).sum()
    errors = []
    for _ in range(60):
        task = random.choice(300, 1500, p=share)
        label = np.where(np.arange(1500) < 150, random.random(1500) < accuracy[task], np.nan)
        [row] = estimate(pd.DataFrame({"task": task + 1000, "label": label}), covariates="task").itertuples()
        errors.append((row.estimate - share @ accuracy) / row.se)
    assert abs(np.mean(errors)) < 0.4 and np.std(errors) < 1.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 1}, "would pass any candidate"),
        ({"margin": 2, "sequential": True}, "would pass any candidate"),
        ({"alpha": 0.95}, "alpha is the error rate"),
        ({"baseline": pd.DataFrame()}, "in one list"),
        ({"covariates": "LENGTH"}, "Write it as 'length'"),
    ],
)
def test_mistaken_options_give_no_verdict(table, options, message):
    with pytest.raises(InputError, match=message):
        compare(table.assign(length=1), **options)


def test_labels_alone_name_no_judge(table):
    assert compare(table, method="labeled-only").judges == ()


def test_small_values_keep_their_digits(table):
    costs, bounds = table.assign(label=table["label"] / 1e5), (0, 1e-5)
    label = costs["label"].dropna()
    for result in (
        compare(costs, bounds=bounds),
        rank(costs, bounds=bounds),
        llmeval.mean(label, bounds=bounds),
    ):
        assert re.search(r"\[\+?0\.0+[1-9]", str(result))


@pytest.mark.parametrize(("low", "high", "judge"), [(0, 100, (1, 5)), (1, 10, (1, 5)), (-1, 1, (0, 1))])
def test_a_judge_on_a_narrower_scale_has_no_bias(table, low, high, judge):
    table["label"] = low + (high - low) * table["label"]
    assert diagnose(table.assign(judge=low + (high - low) * table["judge"]))["bias"].notna().all()
    found = diagnose(table.assign(judge=np.interp(table["judge"], (0, 1), judge)))
    assert found[["bias", "false_reject_rate"]].isna().all(axis=None)


def test_a_pairwise_judge_is_mirrored_on_its_own_scale(table):
    battles = table.assign(opponent=np.where(table["model"] == "m0", "m1", "m0"))
    rated = diagnose(battles.assign(judge=1 + 9 * table["judge"]))
    assert rated["correlation"].tolist() == pytest.approx(diagnose(battles)["correlation"].tolist())
    assert "opponents met" in str(rank(battles))


def test_a_refusal_names_its_remedy(table):
    pilot = table.assign(judge_costly=table["judge"].where(table["label"].notna()))
    assert "or remove its column" in estimate(pilot)["note"][0]
    clustered = table.assign(cluster=table["item"].clip(upper=200) // 2)
    assert "item or cluster of size above 2 has" in estimate(clustered)["note"][0]


def uneven_clusters(random):
    """A few clusters hold most rows, and the judge is harsher on those."""
    size = np.ceil(random.lognormal(1, 1.7, 300)).astype(int).clip(max=3000)
    cluster = np.repeat(np.arange(300), size)
    lift = 0.2 * np.log(size)[cluster]
    quality = 0.7 * random.normal(size=300)[cluster] + random.normal(size=len(cluster))
    judge = quality + random.normal(size=len(cluster))
    return pd.DataFrame({"cluster": cluster, "label": (quality + lift > 0) * 1.0, "judge": judge}), size


def test_a_random_draw_of_very_uneven_clusters_is_accepted_and_covers():
    random, misses = np.random.default_rng(3), []
    for _ in range(150):
        rows, _ = uneven_clusters(random)
        found = estimate(rows.assign(label=rows["label"].where(rows["cluster"] < 30))).iloc[0]
        misses.append(not found["low"] <= rows["label"].mean() <= found["high"])
    assert_rate_at_most(misses, 0.05)


def test_labels_on_small_clusters_only_are_refused():
    rows, size = uneven_clusters(np.random.default_rng(3))
    found = estimate(rows.assign(label=rows["label"].where(size[rows["cluster"]] <= 3))).iloc[0]
    assert "cluster of size above 3" in found["note"] and math.isnan(found["estimate"])
