import numpy as np
import pytest

from llmeval.betting.predictor import LabelPredictor


@pytest.fixture
def judged():
    rng = np.random.default_rng(0)
    quality = rng.random(3000)
    return quality[:, None], 1.0 * (rng.random(3000) < quality)


def test_scale_sign_and_wild_scores_hardly_matter(judged):
    scores, labels = judged
    odd = 7 - 1e4 * scores
    odd[:5] = 1e300
    for given in (scores, odd):
        predicted = LabelPredictor(given, labels, (0, 1)).predict(given)
        assert np.abs(predicted - scores[:, 0])[5:].mean() < 0.03


def test_useless_judges_add_almost_no_error(judged):
    labels, noise = judged[1], np.random.default_rng(1).normal(size=(3000, 10))
    assert LabelPredictor(noise[:200], labels[:200], (0, 1)).predict(noise).var() < 0.02 * labels.var()


def test_spread_is_greatest_where_the_judge_is_unsure(judged):
    sure, unsure = LabelPredictor(*judged, (0, 1)).spread(np.array([[0.99], [0.5]]))
    assert sure < 0.3 and unsure == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("scores", [np.empty((9, 0)), np.full((9, 2), np.nan), np.ones((9, 1))])
def test_without_usable_scores_it_predicts_the_mean(scores):
    assert LabelPredictor(scores, np.arange(9) / 8, (0, 1)).predict(scores) == pytest.approx(0.5)
