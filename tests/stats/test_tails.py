"""Skewed values without bounds: the interval covers, asks for bounds, and leaves ordinary values alone."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from llmeval import InputError, compare, gate, mean
from llmeval.stats import tails
from llmeval.stats.mean import estimate_series, series_from_arrays
from llmeval.stats.options import Options

LAWS = {
    "sigma 1": (math.exp(0.5), lambda random, count: random.lognormal(0, 1, count)),
    "sigma 2": (math.exp(2), lambda random, count: random.lognormal(0, 2, count)),
    "sigma 3, negated": (-math.exp(4.5), lambda random, count: -random.lognormal(0, 3, count)),
    "Pareto": (2, lambda random, count: 1 + random.pareto(2, count)),
    "half zeros": (
        math.exp(2) / 2,
        lambda random, count: random.lognormal(0, 2, count) * (random.random(count) < 0.5),
    ),
}


def quantiles(law, count):
    return law.ppf((np.arange(count) + 0.5) / count)


def within(limits, values):
    return estimate_series(series_from_arrays(values, None, None), Options(run_limits=limits))


@pytest.mark.parametrize(
    ("law", "count"),
    [
        ("sigma 1", 10),
        ("sigma 2", 10),
        ("sigma 2", 30),
        ("sigma 3, negated", 100),
        ("Pareto", 30),
        ("half zeros", 30),
    ],
)
def test_the_intervals_that_are_given_cover(law, count):
    """With 400 runs the Monte Carlo error is 0.011."""
    (truth, draw), random, hits = LAWS[law], np.random.default_rng(0), []
    for _ in range(400):
        try:
            result = mean(draw(random, count))
        except InputError:
            continue
        hits.append(result.low <= truth <= result.high)
    assert len(hits) > 360
    assert np.mean(hits) >= 0.95 - 2 * 0.011


@pytest.mark.parametrize("count", [10, 30, 300])
@pytest.mark.parametrize("law", [stats.norm(0, 1), stats.norm(3, 1), stats.uniform(0, 100)])
def test_values_without_skew_get_students_interval(law, count):
    values = quantiles(law, count)
    result, student = mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert result.high - result.low == pytest.approx(student.high - student.low, rel=0.02)
    assert not result.note


@pytest.mark.parametrize(
    "ratings", [[1, 1, 1, 2, 2, 3, 1, 1, 5, 1], [0, 1, 2, 3, 10], [10, 10, 20, 10, 90, 10]]
)
def test_ratings_reach_one_step_beyond_those_seen(ratings):
    step = np.ptp(ratings) / (len(set(ratings)) - 1)
    assert tails.plausible_range(np.array(ratings, float)) == (min(ratings) - step, max(ratings) + step)
    assert not tails.lognormal_reach(np.array(ratings, float), np.arange(len(ratings))).any()


def test_rounding_errors_in_place_of_zeros_change_nothing():
    values = np.r_[quantiles(stats.lognorm(1.5), 30), np.zeros(10)]
    blurred = np.r_[values[:30], np.linspace(-1e-16, 1e-16, 10)]
    assert mean(blurred).high == pytest.approx(mean(values).high, rel=0.01)


def test_an_interval_that_is_mostly_room_for_unseen_values_asks_for_bounds():
    values = quantiles(stats.lognorm(3), 20)
    assert "give --bounds" in mean(values).note
    assert not mean(values, bounds=(0, 1000)).note
    assert not mean(values, population="finite").note
    assert not mean(quantiles(stats.lognorm(1), 100)).note


def in_clusters(values, units):
    series = series_from_arrays(values, None, None)
    return estimate_series(replace(series, core=replace(series.core, unit=units)), Options())


def without_the_lognormal_law(monkeypatch, work):
    with monkeypatch.context() as patch:
        patch.setattr(tails, "lognormal_reach", lambda *_: np.zeros(2))
        return work()


def test_clusters_of_unrelated_values_do_not_multiply_the_lognormal_room():
    values = np.random.default_rng(0).permutation(quantiles(stats.gamma(0.7), 120))
    assert in_clusters(values, np.arange(120) // 4).high < 1.2 * mean(values).high


def test_clusters_of_like_values_count_as_one_value_each():
    """The Monte Carlo error is 0.011."""
    random, units, hits = np.random.default_rng(0), np.arange(120) // 4, []
    for _ in range(400):
        with suppress(InputError):
            result = in_clusters(random.lognormal(0, 2, 30)[units] * random.uniform(0.9, 1.1, 120), units)
            hits.append(result.low <= math.exp(2) <= result.high)
    assert len(hits) > 360
    assert np.mean(hits) >= 0.935


@pytest.mark.parametrize("size", [1, 3])
def test_an_interval_that_the_lognormal_law_widens_by_a_tenth_says_so(monkeypatch, size):
    random, ratios = np.random.default_rng(0), []
    for _ in range(60):
        work = partial(in_clusters, random.lognormal(0, 1, 45), np.arange(45) // size)
        result, plain = work(), without_the_lognormal_law(monkeypatch, work)
        ratios.append((result.high - result.low) / (plain.high - plain.low))
        if ratios[-1] > 1.1:
            assert "give --bounds" in result.note
        if ratios[-1] < 1.02:
            assert result.note == plain.note
    assert min(ratios) < 1.02 < 1.1 < max(ratios)


def test_values_too_skewed_for_any_interval_need_bounds_unless_they_meet_a_ceiling():
    values = quantiles(stats.lognorm(5), 200)
    with pytest.raises(InputError, match=r"too skewed.*--bounds"):
        mean(values)
    assert mean(values, bounds=(0, 1e9)).high > values.mean()
    timed_out = np.r_[np.linspace(1, 2, 190), np.full(10, 600)]
    assert mean(timed_out).high < 2 * timed_out.mean()


def test_a_cluster_of_runaways_is_no_reason_to_refuse():
    values = np.r_[quantiles(stats.lognorm(0.5), 980), 50 * quantiles(stats.lognorm(0.5), 20)]
    assert mean(values).high < 2 * values.mean()


def test_the_limits_of_a_run_leave_ordinary_values_alone():
    values = quantiles(stats.lognorm(0.5), 100)
    assert within((0, 600), values) == mean(values)


def test_the_limits_of_a_run_end_the_tail():
    values = quantiles(stats.lognorm(3), 20)
    assert within((0, 600), values).high == pytest.approx(mean(values, bounds=(0, 600)).high, rel=0.1)
    assert within((0, 600), values).high < mean(values).high / 10


@pytest.mark.parametrize("values", [np.full(50, 7.0), quantiles(stats.lognorm(5), 200)])
def test_the_limits_of_a_run_stand_in_for_bounds_that_would_be_asked_for(values):
    assert within((0, 1e8), values).high == pytest.approx(mean(values, bounds=(0, 1e8)).high)


def test_a_run_without_a_limit_is_not_refused_for_skew():
    values = quantiles(stats.lognorm(5), 200)
    assert values.mean() < within((0, math.inf), values).high < math.inf


def two_models(old, new, column="label", **more):
    ids = {"item": np.tile(np.arange(len(old)), 2), "model": np.repeat(["old", "new"], len(old))}
    return pd.DataFrame({**ids, "label": 1.0, column: np.r_[old, new], **more})


def test_one_models_spread_does_not_hide_the_others_tail_in_a_paired_difference():
    """The means are equal. The differences alone cover in 0.80, and the Monte Carlo error is 0.015."""
    random, hits = np.random.default_rng(0), []
    for _ in range(200):
        with suppress(InputError):
            result = compare(two_models(random.lognormal(1.5, 1, 30), random.lognormal(0, 2, 30)))
            hits.append(result.low <= 0 <= result.high)
    assert len(hits) > 190
    assert np.mean(hits) >= 0.95 - 2 * 0.015


def test_a_tail_that_both_models_share_leaves_their_difference_narrow():
    old, gap = (
        quantiles(stats.lognorm(1), 30),
        np.random.default_rng(0).permutation(quantiles(stats.norm(), 30)),
    )
    result = compare(two_models(old + 1, old + 1 + gap / 10))
    assert result.high - result.low == pytest.approx(
        np.ptp([mean(gap / 10).low, mean(gap / 10).high]), rel=0.1
    )


def checked(table, margin=0.5, **options):
    return gate(table, "old", "new", [{"metric": "latency", "margin": margin}], **options).checks.iloc[0]


@pytest.mark.parametrize("margin", [0.5, "20%"])
def test_a_gate_takes_the_limit_from_the_table_and_only_for_a_long_tail(margin):
    order = np.random.default_rng(0).permutation(20)
    for sigma, limit, narrowed in ((0.2, 600, False), (1.2, 12, True)):
        values = quantiles(stats.lognorm(sigma), 20) + 0.1
        table = two_models(values, values[order], "latency")
        limited, unlimited = checked(table.assign(run_latency_limit=limit), margin), checked(table, margin)
        assert limited["high"] < unlimited["high"] if narrowed else limited["high"] == unlimited["high"]


def test_a_limit_holds_only_if_all_of_the_pairs_rows_have_one():
    values = quantiles(stats.lognorm(3), 20)
    table = two_models(values, values[::-1], "latency", run_latency_limit=600.0)
    third = table[:20].assign(model="third", run_latency_limit=np.nan)
    assert checked(pd.concat([table, third]))["high"] == checked(table)["high"]
    partly = table.assign(run_latency_limit=[600] * 20 + [None] * 20)
    assert checked(partly)["high"] == checked(table.drop(columns="run_latency_limit"))["high"]


def test_a_gate_on_a_run_needs_no_bounds():
    values = quantiles(stats.lognorm(5), 200)
    table = two_models(values, 2 * values, "latency")
    with pytest.raises(InputError, match="too skewed"):
        compare(two_models(values, 2 * values))
    assert checked(table)["high"] > values.mean()
    with pytest.raises(InputError, match="no known range"):
        checked(table, sequential=True)
    assert checked(table.assign(run_latency_limit=1e7), sequential=True)["high"] <= 1e7


def test_one_runaway_within_bounds_puts_the_lower_end_where_poissons_count_of_1_does():
    values = np.r_[np.linspace(0, 1e-6, 999), 1000]
    assert mean(values, bounds=(0, 1000)).low == pytest.approx(0.05, abs=0.002)
