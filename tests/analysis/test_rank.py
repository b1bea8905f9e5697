import math
from itertools import permutations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from llmeval import InputError, compare, diagnose, estimate, rank
from llmeval.sampling.series import Parts, Rows, Series
from llmeval.stats import simultaneous
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import fit_series
from llmeval.stats.options import Options
from llmeval.stats.simultaneous import critical_value, difference_floors

POINTS = 400 / math.log(10)


def results(random, rates, items=300, labeled=300, tasks=1):
    model, item = np.indices((len(rates), items)).reshape(2, -1)
    label = 1.0 * (random.random(len(item)) < np.array(rates)[model])
    judge = np.where(random.random(len(item)) < 0.15, 1 - label, label)
    label[item >= labeled] = np.nan
    names = {
        "model": np.char.add("m", model.astype(str)),
        "task": np.char.add("t", (item % tasks).astype(str)),
    }
    return pd.DataFrame({"item": item, **names, "label": label, "judge": judge})


def battles(random, ratings, count=3000, labeled=3000, pairs=None):
    """The judge sees most results, and likes m0 too much."""
    pairs = np.array(pairs or list(permutations(range(len(ratings)), 2)))
    a, b = pairs[random.integers(len(pairs), size=count)].T
    chance = expit(np.array(ratings)[a] - np.array(ratings)[b])
    label = (random.random((2, count)) < chance).mean(axis=0)
    judge = np.where(random.random(count) < 0.3, np.where(b == 0, 0, 1), label)
    label[random.permutation(count) >= labeled] = np.nan
    names = {side: np.char.add("m", codes.astype(str)) for side, codes in {"model": a, "opponent": b}.items()}
    return pd.DataFrame({**names, "label": label, "judge": judge})


def assert_rare(events, level=0.05):
    assert np.mean(events) <= level + 3 * math.sqrt(level * (1 - level) / len(events))


@pytest.mark.parametrize("values", ["binary", "normal", "skewed"])
@pytest.mark.parametrize("by_moments", [False, True])
def test_all_pairs_at_once_get_the_intervals_of_one_pair(values, by_moments, monkeypatch):
    if by_moments:
        monkeypatch.setattr(simultaneous, "_MOST_RESIDUALS", 0)
    tolerance = 0.04 if by_moments and values != "binary" else 1e-6
    random = np.random.default_rng(0)
    draws = {"binary": random.random((5, 60)) < [[1], [1], [0.9], [0.5], [0]]}
    draws |= {"normal": random.normal(size=(5, 60)), "skewed": random.lognormal(size=(5, 60))}
    options = Options(bounds=(0, 1) if values == "binary" else None)
    rows = (Rows(np.empty((60, 0)), 1.0 * labels, np.arange(60)) for labels in draws[values])
    joint = Joint([fit_series(Series(own, Parts([]), ()), options) for own in rows], options)
    floors, z = (
        difference_floors(joint, range(5), range(5), options),
        critical_value(joint.covariance, 0.05, 0),
    )
    for a, b in permutations(range(5), 2):
        low, high = joint.difference(a, b).interval(z)
        assert floors[a, b] == pytest.approx(low, abs=tolerance * (high - low))


def test_all_boards_share_one_error_rate_and_the_overall_one_pays_little():
    random = np.random.default_rng(0)
    tables = [results(random, [0.6, 0.6], 400, 400, tasks=10) for _ in range(10)]
    assert_rare([rank(table).differences["separated"].any() for table in tables])
    whole, split = (rank(table).differences.iloc[0] for table in (tables[0].drop(columns="task"), tables[0]))
    assert 1 < (split["high"] - split["low"]) / (whole["high"] - whole["low"]) <= 1.02


def test_ratings_with_all_labels_are_those_of_logistic_regression():
    table = battles(np.random.default_rng(0), [0, 0.5, 1, -1])
    x = pd.get_dummies(table["model"], dtype=float) - pd.get_dummies(table["opponent"], dtype=float)
    weight = np.r_[table["label"], 1 - table["label"]]
    fit = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-10)
    expected = fit.fit(pd.concat([x, x]), np.repeat([1, 0], len(x)), weight).coef_[0]
    found = rank(table).models.sort_values("model")["rating"]
    assert found.tolist() == pytest.approx(1000 + POINTS * (expected - expected.mean()), abs=1e-3)


def test_ratings_correct_the_judge_and_the_schedule():
    random, truth = np.random.default_rng(1), {"m0": 0, "m1": 0, "m2": -1.5, "m3": 1.5}
    pairs, missed = [(0, 2), (2, 0), (1, 3), (3, 1), (2, 3), (3, 2)], []
    for _ in range(20):
        ranking = rank(battles(random, list(truth.values()), labeled=600, pairs=pairs))
        found = ranking.differences
        gap = POINTS * (found["model"].map(truth) - found["other"].map(truth))
        missed.append(not gap.between(found["low"], found["high"]).all())
    assert_rare(missed)
    own = ranking.models.set_index("model")
    assert own.loc["m0", "low"] > own.loc["m1", "high"], "their win rates must differ"
    assert own.loc[["m3", "m2"], "rank"].tolist() == [1, 4]


def test_a_model_that_never_lost_has_a_finite_rating_and_unlinked_ones_have_none():
    table = battles(np.random.default_rng(0), [30, 0, 0], 600, 600)
    apart = pd.DataFrame({"model": ["x"], "opponent": ["y"], "label": [1.0]})
    ranking = rank(pd.concat([table, apart]))
    assert ranking.models["worst_rank"].tolist() == [1, 3, 3]
    assert np.isfinite(ranking.differences[["estimate", "low", "high"]]).all(axis=None)
    assert "x is not ranked: no chain" in ranking.notes[0]
    assert not rank(table.query("model == 'm0'").head(3)).differences["separated"].any()


@pytest.mark.parametrize("labeled", [1000, 400])
@pytest.mark.parametrize("kind", ["items", "battles"])
def test_failed_requests_count_at_their_worst(kind, labeled):
    random = np.random.default_rng(1)
    table = results(random, [0.5] * 3, 1000, 1000) if kind == "items" else battles(random, [0] * 3)
    assert not rank(table).differences["separated"].any()
    failed = (table["model"] == "m0") & (table["label"] == 0) & (random.random(3000) < 0.8)
    known = ~failed & np.tile(random.permutation(1000) < labeled, 3)
    table = table.assign(status=np.where(failed, "failed", "ok"), label=table["label"].where(known))
    table.loc[failed, "judge"] = np.nan
    assert "requests failed" in " ".join(rank(table).notes)
    for failures in ("unknown", "wrong"):
        assert not rank(table, failures=failures).differences["separated"].any()
    if kind == "battles":
        assert rank(table, failures="ignore").differences["separated"].any()


def test_a_few_failures_leave_a_gap_visible():
    table = results(np.random.default_rng(0), [0.7, 0.5, 0.5], 600, 600)
    failed = table.index % 200 == 0
    ranking = rank(table.assign(status=np.where(failed, "failed", "ok"), label=table["label"].mask(failed)))
    assert ranking.models["worst_rank"].tolist() == [1, 3, 3]


@pytest.mark.parametrize("models", [2, 3])
def test_split_traffic_that_drifts_separates_nobody(models):
    random, time = np.random.default_rng(0), np.linspace(0, 1, 6000)
    model = np.where(random.random(6000) < 0.05 + 0.6 * time, 0, random.integers(1, models, 6000))
    label = 1.0 * (random.random(6000) < 0.4 + 0.5 * time)
    table = pd.DataFrame({"model": np.char.add("m", model.astype(str)), "label": label})
    ranking = rank(table)
    assert not ranking.differences["separated"].any()
    assert rank(table.sort_values("model", kind="stable")).differences["separated"].any()
    if models == 2:
        pair = ranking.differences.iloc[0]
        result = compare(table, pair["other"], pair["model"])
        assert (pair["low"], pair["high"]) == pytest.approx((result.low, result.high))


@pytest.mark.parametrize("kind", ["shared", "partly shared", "apart", "battles"])
def test_a_model_has_one_estimate_and_a_judge_one_bias(kind):
    random = np.random.default_rng(0)
    table = results(random, [0.7, 0.5, 0.5], 600, 150, tasks=2)
    table = table.assign(judge_fine=table["judge"] + random.normal(size=1800))
    tables = {
        "shared": table,
        "partly shared": table.sample(frac=0.85, random_state=0),
        "apart": table.drop(columns="item").sample(frac=0.8, random_state=0),
        "battles": battles(random, [0, 0.5, 1], labeled=400),
    }
    own, figures = estimate(tables[kind]).set_index("model"), ["estimate", "low", "high", "n_labeled"]
    board = rank(tables[kind]).models.query("task == '(overall)'").set_index("model").sort_index()
    pd.testing.assert_frame_equal(board[figures], own[figures], rtol=1e-9)
    found = diagnose(tables[kind]).query("judge == 'judge'").set_index("model")
    assert (found["judge_mean"] - found["bias"]).tolist() == pytest.approx(own["estimate"].tolist())


def test_true_bounds_keep_a_clear_winner_on_ratings():
    model, item = np.indices((11, 27)).reshape(2, -1)
    label = np.random.default_rng(0).normal(np.where(model, 2.7, 3.9), 0.5).clip(1, 5)
    table = pd.DataFrame({"item": item, "model": model.astype(str), "label": (3 * label).round() / 3})
    assert rank(table, bounds=(1, 5)).models["worst_rank"][0] == 1


def test_the_terminal_shows_who_is_ahead_of_whom_and_the_unit():
    table = results(np.random.default_rng(0), [0.9, 0.55, 0.5, 0.1])
    lines = str(rank(table.assign(user_id=table["item"] // 3))).splitlines()
    assert [line.split()[-5] for line in lines[1:5]] == ["2-4", "4", "4", "-"]
    assert "Separated pairs: 5 of 6" in lines[6]
    assert "unit: user_id" in lines[7]


@pytest.mark.parametrize("kind", ["items", "battles"])
def test_dask_gives_the_same_leaderboard(kind):
    random = np.random.default_rng(0)
    table = results(random, [0.7, 0.5, 0.5], 400, 100)
    if kind == "battles":
        table = battles(random, [0, 0.5, 1], 1200, 300).assign(item=np.arange(1200))
    failed = table.index % 97 == 0
    table = table.assign(status=np.where(failed, "failed", "ok"), label=table["label"].mask(failed))
    spread, local = rank(dd.from_pandas(table, npartitions=3)), rank(table)
    pd.testing.assert_frame_equal(spread.models, local.models, rtol=1e-7)
    pd.testing.assert_frame_equal(spread.differences, local.differences, rtol=1e-7)


def test_diagnose_shows_near_ties_as_ties_and_limits_the_judges():
    random = np.random.default_rng(0)
    table = results(random, [0.6, 0.5], 2000, 2000).drop(columns="judge")
    noise = {"judge_a": 0.3, "judge_b": 0.31, "judge_weak": 0.8, "judge_useless": 50}
    table = table.assign(
        **{name: table["label"] + sd * random.normal(size=4000) for name, sd in noise.items()}
    )
    table["label"] = table["label"].where(table["item"] < 200)
    standings = diagnose(table).groupby("judge")["standing"].first()[list(noise)]
    assert standings.tolist() == ["tied for best", "tied for best", "helps", "adds little"]
    assert diagnose(table.drop(columns="judge_b"))["standing"][0] == "best"
    with pytest.raises(InputError, match="limit is 300"):
        diagnose(pd.DataFrame({"label": [0, 1], **{f"judge_{at}": [0, 1] for at in range(301)}}))


def test_battles_name_only_the_model_that_failed_and_ask_for_labels_if_they_have_none():
    table = pd.DataFrame({"model": ["a", "b"] * 20, "opponent": ["b", "a"] * 20, "label": [1, 1, 0, 0] * 10})
    notes = rank(table.assign(status=["failed"] + ["ok"] * 39)).notes
    assert [note.split(":")[0] for note in notes if "failed" in note] == ["a"]
    with pytest.raises(InputError, match="No battle has a label"):
        rank(table.assign(judge=table["label"], label=np.nan))
