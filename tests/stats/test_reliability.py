"""The interval of Krippendorff's alpha where few labels fail."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from llmeval import agreement, read_scores
from llmeval.stats.reliability import krippendorff_alpha


@pytest.mark.parametrize("views", [30, 50])
def test_the_interval_covers_with_rare_failures_by_enumeration(views):
    """Two raters fail both, one or neither, so the counts of the first two decide the interval."""
    units = np.arange(2 * views) // 2
    counts = np.array([(both, one, views - both - one) for both in range(16) for one in range(15)][1:])
    samples = (np.repeat([[0.0, 0], [0, 1], [1, 1]], count, axis=0).ravel() for count in counts)
    _, low, high = np.array([krippendorff_alpha(sample, units, units) for sample in samples]).T
    for failing in (0.01, 0.03, 0.05, 0.1):
        for alpha in (0, 0.2, 0.4, 0.6, 0.8, 0.95):
            one = 2 * failing * (1 - failing) * (1 - alpha)
            shares = [failing - one / 2, one, 1 - failing - one / 2]
            chances = stats.multinomial.pmf(counts, views, shares)
            # No interval is given where every label passes. Counts beyond those listed are misses.
            given = 1 - shares[2] ** views
            assert chances @ ((low <= alpha) & (alpha <= high)) / given >= 0.95, (failing, alpha)


@pytest.mark.parametrize(("seen", "bounds"), [((4, 5), None), ((80, 90), None), ((10, 20), (0, 100))])
def test_ratings_at_one_end_of_a_scale_leave_room_for_agreement_at_the_other(seen, bounds):
    units = np.arange(64) // 2
    values = np.array(seen, float)[[0, 0, 0, 1, 1, 0, 1, 1] * 8]
    alpha, low, high = krippendorff_alpha(values, units, units, bounds=bounds)
    assert low < alpha < 0.05
    assert high > 0.85
    assert krippendorff_alpha(values, units, units, bounds=seen)[2] < 0.45


def test_one_cluster_gives_no_interval():
    units = np.arange(6) // 2
    alpha, low, high = krippendorff_alpha(np.array([1.0, 1, 0, 0, 1, 0]), units, 0 * units)
    assert alpha == pytest.approx(4 / 9)
    assert np.isnan([low, high]).all()


@pytest.mark.parametrize(("failing", "n_clusters"), [(0.03, 10), (0.5, 2)])
def test_the_interval_covers_where_a_clusters_views_fail_together(failing, n_clusters):
    """Three raters slip on 1% of the views. The Monte Carlo error is about 0.013."""
    random, units, hits = np.random.default_rng(0), np.arange(15 * n_clusters) // 3, []
    failed = failing * 0.99 + (1 - failing) * 0.01
    truth = 1 - 0.01 * 0.99 / (failed * (1 - failed))
    for _ in range(400):
        values = (random.random(n_clusters) < failing).repeat(15) == (random.random(len(units)) < 0.01)
        if values.any() and not values.all():
            _, low, high = krippendorff_alpha(1.0 * values, units, units // 5)
            hits.append(low <= truth <= high)
    assert np.mean(hits) >= 0.935


def test_agreement_takes_the_scale_from_the_table():
    rows = pd.DataFrame({"item": np.arange(64) // 2, "rater": [*"ab"] * 32})
    rows["label"] = np.array([10.0, 20.0])[[0, 0, 0, 1, 1, 0, 1, 1] * 8]
    assert agreement(read_scores(rows, bounds=(10, 20))).high < 0.45
    assert agreement(read_scores(rows, bounds=(0, 100))).high > 0.85
