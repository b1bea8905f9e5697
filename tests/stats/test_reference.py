"""The estimators against ppi-aipw 0.2.2 and ppi-python 0.2.3, and against the paper's identities."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression

from llmeval import mean
from llmeval.stats.calibration import curves

OUR_NAMES = {
    "aipw": "aipw",
    "aipw_em": "aipw-em",
    "linear_clipped": "linear",
    "linear_unclipped": "prognostic-linear",
    "platt": "platt",
    "isotonic_pava": "isotonic",
    "monotone_spline": "spline",
    "labeled_only": "labeled-only",
    "ppi": "ppi",
    "ppi_plus_plus": "ppi++",
}
seeds = st.integers(0, 10_000)


def sample(seed):
    random = np.random.default_rng(seed)
    labeled, unlabeled = random.integers(20, 80), random.integers(10, 200)
    score = random.normal(size=labeled + unlabeled).round(random.integers(1, 4))
    label = np.exp(score[:labeled] / 2) + random.normal(size=labeled) / 3
    return label, score[:labeled], score[labeled:], unlabeled / len(score)


def wald(label, score, pool, method, **options):
    return mean(label, score, pool, method, interval="wald", **options)


@pytest.mark.parametrize("theirs", OUR_NAMES)
def test_reference_values(theirs):
    reference = json.loads(Path(__file__).with_name("reference-values.json").read_text(encoding="utf-8"))
    [(package, spec)] = [
        (name, methods[theirs]) for name, methods in reference["methods"].items() if theirs in methods
    ]
    for case in reference["cases"].values():
        ours = wald(case["y"], case["score_labeled"], case["score_unlabeled"], OUR_NAMES[theirs])
        expected = case[package][theirs]
        assert (ours.estimate, ours.se) == pytest.approx(
            (expected["estimate"], expected["se"]), abs=spec["atol"]
        )


@given(seeds)
def test_fixed_adjustments(seed):
    label, score, pool, share = sample(seed)
    shift = pool.mean() - score.mean()
    assert wald(label, score, pool, "labeled-only").estimate == pytest.approx(label.mean())
    ppi, aipw = wald(label, score, pool, "ppi"), wald(label, score, pool, "aipw")
    corrected = np.r_[score, pool] + (label - score).mean()
    assert ppi.estimate == pytest.approx(corrected[len(score) :].mean())
    assert aipw.estimate == pytest.approx(corrected.mean())
    assert ppi.estimate - aipw.estimate == pytest.approx((1 - share) * shift)
    moved = wald(label, score + 1e3, pool + 1e3, "aipw")
    assert (moved.estimate, moved.se) == pytest.approx((aipw.estimate, aipw.se))


@given(seeds)
def test_least_squares_fits_leave_no_residual_and_equal_the_plug_in(seed):
    label, score, pool, _ = sample(seed)
    ones = np.ones(len(label))
    fits = {
        "prognostic-linear": curves.line(score, label, ones, clipped=False),
        "isotonic": curves.isotonic(score, label, ones),
        "histogram": curves.histogram(score, label, ones),
    }
    for method, curve in fits.items():
        fitted = curve(score)
        witness = score if method == "prognostic-linear" else np.sin(7 * fitted)
        assert ((label - fitted).mean(), witness @ (label - fitted)) == pytest.approx((0, 0), abs=1e-9)
        assert wald(label, score, pool, method).estimate == pytest.approx(curve(np.r_[score, pool]).mean())


@given(seeds)
def test_isotonic_beats_every_rising_map(seed):
    label, score, _, _ = sample(seed)
    ones = np.ones(len(label))
    least = ((label - curves.isotonic(score, label, ones)(score)) ** 2).sum()
    rivals = [
        np.exp(score / 2),
        curves.spline(score, label, ones)(score),
        curves.isotonic(score, label, ones, 10)(score),
    ]
    assert all(least <= ((label - rival) ** 2).sum() + 1e-9 for rival in rivals)


@given(seeds)
def test_linear_and_efficiency_maximisation(seed):
    label, score, pool, share = sample(seed)
    shift, covariance = pool.mean() - score.mean(), np.cov(label, score, bias=True)[0, 1]
    slope, multiple = covariance / score.var(), covariance / (share * score.var() + (1 - share) * pool.var())
    linear, efficient = wald(label, score, pool, "prognostic-linear"), wald(label, score, pool, "aipw-em")
    assert linear.estimate == pytest.approx(label.mean() + share * slope * shift)
    assert efficient.estimate - linear.estimate == pytest.approx(share * (multiple - slope) * shift)
    balancing = 1 + share * shift * (score - score.mean()) / score.var()
    assert linear.estimate == pytest.approx((balancing * label).mean())
    for result in (linear, efficient):
        assert wald(label, 5 - 3 * score, 5 - 3 * pool, result.method).estimate == pytest.approx(
            result.estimate
        )
    assert all(
        efficient.se <= wald(label, score, pool, method).se + 1e-12
        for method in ("labeled-only", "ppi", "aipw")
    )


@given(seeds)
def test_the_estimating_equation_gives_the_same_estimate_and_the_papers_variance(seed):
    label, score, pool, share = sample(seed)
    plain = wald(label, score, pool, "aipw")
    weighted = wald(label, score, pool, "aipw", label_prob=np.full(len(label), 1 - share))
    excess = (1 - share) * share * (pool.mean() - score.mean()) ** 2 / (len(label) + len(pool))
    assert (weighted.estimate, weighted.se**2) == pytest.approx((plain.estimate, plain.se**2 + excess))


@given(seeds)
def test_sampling_weights_follow_the_ratio_form(seed):
    label, score, pool, share = sample(seed)
    random = np.random.default_rng(seed)
    own, theirs = (
        weight / weight.mean() for weight in (1 + random.random(len(values)) for values in (score, pool))
    )
    residual, guess = label - share * score, share * pool
    result = wald(label, score, pool, "aipw", weights=3 * own, unlabeled_weights=theirs)
    terms = [(own, residual), (theirs, guess)]
    assert result.estimate == pytest.approx(sum((weight * value).mean() for weight, value in terms))
    variance = sum((weight * (value - (weight * value).mean())).var() / len(value) for weight, value in terms)
    assert result.se**2 == pytest.approx(variance)


@pytest.mark.parametrize("count", [10, 13, 40])
def test_fitting_f_raises_the_residuals_variance_by_n_over_n_minus_3(count):
    """A fixed f has the same residuals under both intervals, and a finite population no other variance."""
    random = np.random.default_rng(count)
    score = random.random(200)
    label = np.resize([0.0, 1.0], count)
    given = label, score[:count], score[count:], "aipw"
    plain = (label - score[:count]).var() / count * (1 - count / 200)
    assert wald(*given, population="finite").se ** 2 == pytest.approx(plain)
    assert mean(*given, population="finite").se ** 2 == pytest.approx(plain * count / (count - 3))


@given(seeds, st.booleans())
def test_the_logistic_fit_solves_its_score_equations(seed, separable):
    random = np.random.default_rng(seed)
    score, weight = 10 + random.normal(size=30), random.random(30) + 0.1
    quality = score + (not separable) * random.normal(size=30)
    label = 1.0 * (quality > np.median(quality))
    residual = weight * (label.clip(1e-6, 1 - 1e-6) - curves.platt(score, label, weight)(score))
    assert (residual.sum(), residual @ (score - 10)) == pytest.approx((0, 0), abs=1e-6)


def test_bins_keep_ties_together_and_a_short_last_bin_joins_the_one_before():
    score = np.array([0, 1, 1, 1, 2, 3, 4, 5.0])
    curve = curves.isotonic(score, np.array([0, 0, 0, 1, 0, 1, 1, 1.0]), np.ones(8), min_bin_size=3)
    assert curve(np.array([0.75, 3.5])) == pytest.approx([0.25, 0.75])


def test_venn_abers_shrinks_the_two_isotonic_fits_to_the_anchor():
    score, label = np.arange(6.0), np.array([0, 1, 0, 0, 1, 1.0])
    for at in range(6):
        weight = 1.0 + (score == at)
        low, high = (
            isotonic_regression((label + end * (score == at)) / weight, weights=weight).x[at]
            for end in (0, 1)
        )
        middle = (low + high) / 2
        curve = curves.venn_abers(score, label, np.ones(6), anchor=0.4)
        assert curve(score)[at] == pytest.approx(middle + (high - low) * (0.4 - middle))
