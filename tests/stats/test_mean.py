import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from llmeval import InputError, mean, quantile
from llmeval.stats.options import INTERVALS, METHODS


def judged(random, labeled=100, unlabeled=1000, noise=0.5):
    """Labels with mean one half, and a score for all rows."""
    quality = random.normal(size=labeled + unlabeled)
    score = quality + noise * random.normal(size=len(quality))
    return (quality[:labeled] > 0).astype(float), score[:labeled], score[labeled:]


def assert_covers(results, truth, level=0.95):
    hits = [result.low <= truth <= result.high for result in results]
    assert np.mean(hits) >= level - 3 * math.sqrt(level * (1 - level) / len(hits))


@given(st.integers(2, 3000), st.floats(0, 1), st.sampled_from([0.01, 0.05, 0.2]))
def test_without_a_judge_it_is_wilsons_interval(count, share, alpha):
    right = round(share * count)
    result = mean([1] * right + [0] * (count - right), alpha=alpha)
    wilson = stats.binomtest(right, count).proportion_ci(1 - alpha, "wilson")
    assert (result.low, result.high) == pytest.approx((wilson.low, wilson.high), abs=1e-8)
    assert result.effective_labels == pytest.approx(count)


@pytest.mark.parametrize(("wins", "losses", "count"), [(9, 3, 40), (5, 0, 30), (0, 0, 50), (1, 1, 20)])
def test_on_differences_it_is_tangos_interval(wins, losses, count):
    result = mean([1] * wins + [-1] * losses + [0] * (count - wins - losses), bounds=(-1, 1))
    for end in (result.low, result.high):
        linear = -wins - losses + (2 * count - wins + losses) * end
        loss_rate = (math.sqrt(linear**2 + 8 * count * losses * end * (1 - end)) - linear) / (4 * count)
        z = (wins - losses - count * end) / math.sqrt(count * (2 * loss_rate + end * (1 - end)))
        assert abs(z) == pytest.approx(stats.norm.ppf(0.975))


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 1000), accuracy=st.sampled_from([0, 0.5, 0.97, 1]), judges=st.integers(1, 2))
def test_the_interval_is_inside_the_range_and_never_a_point(method, seed, accuracy, judges):
    random = np.random.default_rng(seed)
    label = (random.random(60) < accuracy).astype(float)
    score = (label[:, None] + random.normal(size=(60, judges)) * random.choice([0, 1])).round(seed % 2)
    score = score * random.choice([1, -50, 0]) + random.choice([0, 1e6])
    score[random.random(score.shape) < random.choice([0, 0.1])] = np.nan
    result = mean(label[:15], score[:15], score[15:], method)
    assert 0 <= result.low <= result.estimate <= result.high <= 1
    assert result.high - result.low > 0.05


@pytest.mark.parametrize("interval", INTERVALS)
def test_all_intervals_agree_on_a_large_sample(interval):
    data = judged(np.random.default_rng(0), 400, 6000)
    result, plain = mean(*data, "linear", interval=interval), mean(*data, "linear", interval="wald")
    # Twenty groups give the jackknife's standard error a relative error of about a sixth.
    assert result.se == pytest.approx(plain.se, rel=0.5 if interval == "jackknife" else 0.08)
    assert result.high - result.low == pytest.approx(3.92 * result.se, rel=0.08)


def test_one_sided_intervals_spend_all_of_alpha_on_one_end():
    data = judged(np.random.default_rng(1))
    both = mean(*data, alpha=0.1)
    above, below = mean(*data, alternative="greater"), mean(*data, alternative="less")
    assert (above.low, above.high, below.low, below.high) == pytest.approx((both.low, 1, 0, both.high))


@pytest.mark.parametrize("count", [30, 100])
def test_the_default_covers_near_an_accuracy_of_one(count):
    random, results = np.random.default_rng(count), []
    for _ in range(300):
        label = (random.random(1000) < 0.97).astype(float)
        score = np.where(random.random(1000) < 0.02, 1 - label, label)
        results.append(mean(label[:count], score[:count], score[count:]))
    assert_covers(results, 0.97)


def test_the_default_covers_when_the_judge_fails_on_wrong_answers():
    random, results = np.random.default_rng(2), []
    for _ in range(300):
        label = (random.random(1000) < 0.7).astype(float)
        score = np.where(random.random(1000) < 0.4 * (1 - label), np.nan, label + random.normal(size=1000))
        results.append(mean(label[:50], score[:50], score[50:]))
    assert_covers(results, 0.7)


@pytest.mark.parametrize("recorded", [False, True])
def test_the_default_covers_when_low_scores_get_more_labels(recorded):
    random, results, linear = np.random.default_rng(3), [], []
    for _ in range(200):
        score = random.normal(size=3000)
        label = (score + random.normal(size=3000) / 2 > -1).astype(float)
        chance = np.where(score < 0, 0.16, 0.04)
        known = random.random(3000) < chance
        data = label[known], np.exp(score[known]), np.exp(score[~known])
        results.append(mean(*data, label_prob=chance[known] if recorded else None))
        linear.append(mean(*data, "linear").estimate)
    truth = stats.norm.cdf(1 / math.sqrt(1.25))
    assert_covers(results, truth)
    assert abs(np.mean(linear) - truth) > 0.02, "the case must be one that calibration alone gets wrong"


@pytest.mark.parametrize(
    ("unlabeled", "named"),
    [(lambda s: s > 0.5, "score above 0.4"), (lambda s: abs(s - 0.5) < 0.2, "above 0.2.* and below 0.7")],
)
def test_a_range_of_scores_without_labels_is_refused_by_name(unlabeled, named):
    score = np.random.default_rng(4).random(3000)
    known = ~unlabeled(score) & (np.arange(3000) < 300)
    with pytest.raises(InputError, match=named):
        mean(score[known] > 0.25, score[known], score[~known])


def test_failures_without_labels_are_refused():
    label, score, pool = judged(np.random.default_rng(5))
    pool[:300] = np.nan
    with pytest.raises(InputError, match="no score"):
        mean(label, score, pool)


@pytest.mark.parametrize("judges", [1, 20])
def test_useless_judges_cost_almost_nothing(judges):
    random, errors = np.random.default_rng(judges), []
    for _ in range(150):
        label, score = (random.random(100) < 0.5).astype(float), random.normal(size=(600, judges))
        errors.append(
            [(mean(label, score[:100], score[100:]).estimate - 0.5) ** 2, (label.mean() - 0.5) ** 2]
        )
    excess = np.array(errors) @ [1, -1.05]
    assert excess.mean() <= 3 * stats.sem(excess)


def test_a_good_judge_is_found_among_poor_ones_reversed_or_with_wild_values():
    random = np.random.default_rng(6)
    label, score, pool = judged(random, noise=0.3)
    crowd = np.column_stack([random.normal(size=(1100, 19)), np.r_[score, pool]])
    wild = np.where(np.arange(100) == 0, 1e9, score)
    for data in [(score, pool), (-1e6 * score, -1e6 * pool), (crowd[:100], crowd[100:]), (wild, pool)]:
        assert mean(label, *data).effective_labels > 170


def test_auto_takes_a_curve_when_the_judge_needs_one():
    random = np.random.default_rng(7)
    score = random.normal(size=5000)
    label = (random.random(800) < 1 / (1 + np.exp(-8 * score[:800]))).astype(float)
    chosen, linear = (mean(label, score[:800], score[800:], method) for method in ("auto", "linear"))
    assert chosen.method in ("isotonic", "spline")
    assert chosen.se < 0.9 * linear.se


def test_a_users_calibrator_is_cross_fitted():
    random = np.random.default_rng(8)
    label, score, pool = judged(random, noise=100)
    memoriser = mean(label, score, pool, KNeighborsRegressor(n_neighbors=1), interval="wald")
    assert memoriser.method == "KNeighborsRegressor"
    assert memoriser.effective_labels < 110
    useful = judged(random)
    assert mean(*useful, LogisticRegression()).se == pytest.approx(mean(*useful, "platt").se, rel=0.1)


@pytest.mark.parametrize("interval", ["score", "jackknife"])
def test_the_order_of_rows_does_not_matter(interval):
    random = np.random.default_rng(9)
    label, score, pool = judged(random)
    order = random.permutation(100)
    results = (
        mean(label, score, pool, interval=interval),
        mean(label[order], score[order], pool[::-1], interval=interval),
    )
    assert (results[0].low, results[0].high) == pytest.approx((results[1].low, results[1].high), rel=1e-12)


def test_the_finite_population_interval_covers_these_rows_and_closes_on_them():
    random = np.random.default_rng(10)
    label, score, _ = judged(random, 300, 0)
    orders = (random.permutation(300) for _ in range(300))
    results = [
        mean(label[order[:200]], score[order[:200]], score[order[200:]], population="finite")
        for order in orders
    ]
    assert_covers(results, label.mean())
    assert results[0].se < 0.6 * mean(label[:200], score[:200], score[200:]).se
    whole = mean(label, score, [], population="finite")
    assert whole.low == whole.high == pytest.approx(label.mean())


def test_quantiles_cover_and_gain_from_the_judge():
    random, results, alone = np.random.default_rng(11), [], []
    for _ in range(60):
        label = random.normal(size=1100)
        score = label + random.normal(size=1100) / 4
        results.append(quantile(label[:100], score[:100], score[100:], q=0.7))
        alone.append(quantile(label[:100], q=0.7))
    assert_covers(results, stats.norm.ppf(0.7))
    assert sum(result.high - result.low for result in results) < 0.8 * sum(
        result.high - result.low for result in alone
    )
    assert quantile(np.arange(20), q=0.99).high == math.inf


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([3] * 20,), {}, "Give the bounds"),
        (([3],), {}, "needs 2. Label 1 more"),
        (([],), {}, "0 labeled items"),
        (([1, 0, 7],), {"bounds": (0, 5)}, "7 is outside"),
        (([1, None],), {}, "one finite number per row"),
        ((["yes", "no"],), {}, "numbers only"),
        (([1, 0], [1], [1]), {}, "2 labels but 1 rows"),
        (([1, 0], [[1, 1], [0, 0]], [1]), {}, "2 columns"),
        (([1, 0], [1, math.inf], [1]), {}, "finite numbers"),
        (([1, 0],), {"label_prob": [0.5, 0]}, "above 0"),
        (([1, 0],), {"method": "best"}, "Choose one of: auto"),
        (([1, 0],), {"alpha": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(InputError, match=message):
        mean(*arguments, **options)
