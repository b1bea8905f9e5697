"""Each factor's mean under its null, by enumerating every batch."""

from copy import deepcopy
from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import binom, multinomial
from sklearn.naive_bayes import CategoricalNB

from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.joint import JointBet
from llmeval.betting.shift.nulls import (
    ConceptShiftNull,
    LabelShiftNull,
    bound_concept_shift,
    bound_label_shift,
)
from llmeval.betting.shift.paper import ImputedBet, Portfolio, PPIBet
from llmeval.betting.shift.procedure import make_bet

JUDGE = np.array([[0.2, 0.1, 0.7], [0.5, 0.4, 0.1]])
P_X, ACCURACIES = np.array([0.2, 0.5, 0.3]), np.array([0.2, 0.5, 0.85])
NULLS = {"label": LabelShiftNull.stated(0.4, JUDGE), "concept": ConceptShiftNull.stated(P_X, ACCURACIES)}
HISTORY = Counts(np.array([[[1, 1, 3], [6, 5, 4]]]), np.array([[20, 15, 5]]))


def law_of(kind, loss=0.0):
    if kind == "label":
        return JUDGE * [[0.6 + loss], [0.4 - loss]]
    accuracies = ACCURACIES - loss * np.array([1, 0, 2])
    return np.array([1 - accuracies, accuracies]) * P_X


def every_batch(law, n_labeled, n_unlabeled):
    """All batches, as the runs of one step, and their probabilities."""
    values = law.shape[1]
    rows = np.array(list(product(*[range(law.size)] * n_labeled, *[range(values)] * n_unlabeled)))
    labeled, unlabeled = rows[:, :n_labeled], rows[:, n_labeled:]
    counts = Counts(
        np.eye(law.size, dtype=int)[labeled].sum(axis=1).reshape(-1, 2, values),
        np.eye(values, dtype=int)[unlabeled].sum(axis=1),
    )
    return counts, law.ravel()[labeled].prod(axis=1) * law.sum(axis=0)[unlabeled].prod(axis=1)


def repeated(counts, runs):
    return Counts(counts.labeled.repeat(runs, axis=0), counts.unlabeled.repeat(runs, axis=0))


def mean_factor(bet, law):
    batches, chances = every_batch(law, 3, 2)
    for _ in range(2):
        bet.log_factor(repeated(HISTORY, batches.runs))
    factors = np.exp(bet.log_factor(batches))
    assert factors.std() > 0.01
    return chances @ factors


@pytest.mark.parametrize(
    ("kind", "method"),
    [*product(NULLS, ["joint", "lr-y"]), ("label", "lr-x"), ("concept", "lr-y-given-x")],
)
def test_likelihood_ratios_have_mean_one_and_less_for_a_worse_model(kind, method):
    assert mean_factor(make_bet(method, NULLS[kind], None), law_of(kind)) == pytest.approx(1, abs=1e-12)
    assert mean_factor(make_bet(method, NULLS[kind], None), law_of(kind, loss=0.1)) < 0.999


def test_a_portfolio_has_mean_one():
    bets = [make_bet(method, NULLS["label"], None) for method in ("lr-y", "lr-x", "joint")]
    assert mean_factor(Portfolio(bets), law_of("label")) == pytest.approx(1, abs=1e-12)


def test_a_portfolio_follows_the_exponentiated_gradient():
    class Fixed:
        def __init__(self, factor):
            self.log_factor = lambda batch: np.log([factor])

    portfolio = Portfolio([Fixed(3.0), Fixed(1.0)])
    weights = np.exp(0.7 * np.array([3, 1]) / 2)
    factors = [np.exp(portfolio.log_factor(HISTORY))[0] for _ in range(2)]
    assert factors == pytest.approx([2, weights @ [3, 1] / weights.sum()])


@pytest.mark.parametrize("kind", NULLS)
def test_bets_on_an_estimated_null_lose_at_the_baselines_law(kind):
    law = law_of(kind)
    baseline = Counts(np.rint(law[None] * 2000).astype(int), np.zeros((1, 3), int))
    if kind == "label":
        null, last = bound_label_shift(baseline, 0.025), "lr-x"
    else:
        null, last = bound_concept_shift(baseline, 0.025, overall=True), "lr-y-given-x"
    for method in "joint", "lr-y", last:
        assert mean_factor(make_bet(method, null, None, estimated=True), law) < 1


def predicted_law(null, law, n_labeled=3, n_unlabeled=2):
    """The exact law of the number of 1s predicted on one data set."""
    batches, chances = every_batch(law, n_labeled, 0)
    chance_of_one = np.minimum(null.predict(batches.labeled) @ law.sum(axis=0), 1)
    return chances @ binom.pmf(np.arange(n_unlabeled + 1), n_unlabeled, chance_of_one[:, None])


@pytest.mark.parametrize(("kind", "loss"), list(product(NULLS, [0, 0.1])))
def test_the_imputed_factor_has_mean_one_and_less_for_a_worse_model(kind, loss):
    real, null = predicted_law(NULLS[kind], law_of(kind, loss)), predicted_law(NULLS[kind], law_of(kind))
    ones = np.array(list(product(range(3), repeat=4)))
    bet = ImputedBet(lambda batch, sets: (ones[:, 0], ones[:, 1:].sum(axis=1)), null_sets=3)
    factors = np.exp(bet.log_factor(Counts(np.array([[[1, 0, 0], [1, 1, 0]]]), np.array([[1, 1, 0]]))))
    scores = ones * np.e + 2 - ones
    assert factors == pytest.approx(4 * scores[:, 0] / scores.sum(axis=1))
    mean = (real[ones[:, 0]] * null[ones[:, 1:]].prod(axis=1)) @ factors
    assert mean < 0.99 if loss else mean == pytest.approx(1, abs=1e-12)
    assert (np.sign(bet.gamma - 1) == np.sign(np.round(factors - 1, 9))).all()


@pytest.mark.parametrize("kind", NULLS)
def test_null_sets_drawn_at_once_follow_the_exact_law(kind):
    one = predicted_law(NULLS[kind], law_of(kind))
    batch = repeated(Counts(np.array([[[1, 0, 0], [1, 1, 0]]]), np.array([[1, 1, 0]])), 100_000)
    drawn = NULLS[kind].draw_predicted(batch, 2, np.random.default_rng(0))
    assert np.bincount(drawn) / batch.runs == pytest.approx(np.convolve(one, one), abs=3 * 0.5 / 100_000**0.5)


def test_null_sets_that_keep_the_groups_follow_the_exact_law():
    null = ConceptShiftNull(np.array([0.5]), ACCURACIES[None], None)
    expected = 0
    for y in product([0, 1], repeat=3):
        labeled = np.array([[1 - np.array(y), y]])
        expected += binom.pmf(y, 1, ACCURACIES).prod() * null.predict(labeled)[0] @ [2, 0, 1]
    batch = repeated(Counts(labeled, np.array([[2, 0, 1]])), 50_000)
    drawn = null.draw_predicted(batch, 2, np.random.default_rng(0)) / 2
    assert drawn.mean() == pytest.approx(expected, abs=3 * drawn.std() / 50_000**0.5)


def test_the_concept_learner_is_naive_bayes():
    y, x = np.array([0, 0, 1, 1, 1, 0, 1]), np.array([0, 1, 2, 2, 1, 0, 0])
    expected = CategoricalNB().fit(x[:, None], y).predict_proba([[0], [1], [2]])[:, 1]
    assert NULLS["concept"].predict(Counts.of_rows(y, x, x, 3).labeled)[0] == pytest.approx(expected)
    assert NULLS["concept"].predict(Counts.of_rows(y, 0 * x, x, 3).labeled)[0] == pytest.approx([4 / 7] * 3)


class ScriptedChance:
    """Stands in for a generator: predicts 1 at the chosen values of x, and deals in the chosen orders."""

    def __init__(self, predicts, orders):
        self.predicts, self.orders = np.array(predicts), orders

    def binomial(self, rows, chance):
        return rows * self.predicts

    def permuted(self, rows, axis):
        return rows[:, self.orders[rows.shape[1]]]


@pytest.mark.parametrize("n_unlabeled", [0, 1, 3])
@pytest.mark.parametrize(("kind", "two_sided"), list(product(NULLS, [False, True])))
def test_the_ppi_factor_has_mean_one_and_less_for_a_worse_model(kind, two_sided, n_unlabeled):
    trained = PPIBet(NULLS[kind], np.random.default_rng(0), two_sided)
    trained.log_factor(HISTORY)
    means = []
    for loss in 0, 0.1:
        batches, chances = every_batch(law_of(kind, loss), 2, n_unlabeled)
        factors = []
        for first, second in product(permutations(range(2)), permutations(range(n_unlabeled))):
            bet = deepcopy(trained)
            bet._rng = ScriptedChance([1, 1, 0], {2: list(first), n_unlabeled: list(second)})
            factors.append(np.exp(bet.log_factor(batches)))
        means.append(chances @ np.mean(factors, axis=0))
    assert means[0] == pytest.approx(1, abs=1e-12)
    assert means[1] < 0.999


def test_the_joint_wealth_is_the_mean_likelihood_ratio():
    def likelihood(accuracy):
        law = JUDGE * [[1 - accuracy], [accuracy]]
        return (law ** HISTORY.labeled[0]).prod() * (law.sum(axis=0) ** HISTORY.unlabeled[0]).prod()

    wealth = np.exp(JointBet(NULLS["label"], np.array([0.05, 0.2])).log_wealth(HISTORY))
    assert wealth == pytest.approx((likelihood(0.45) + likelihood(0.6)) / 2 / likelihood(0.4))


def test_the_baselines_bounds_fail_within_their_risk():
    """Over every baseline of 12 rows. A bound fails if it is too low, or if it favours the wrong verdict."""
    cells = np.array([(*row, 12 - sum(row)) for row in product(range(13), repeat=3) if sum(row) <= 12])
    baselines = Counts(cells.reshape(-1, 2, 2), np.zeros((len(cells), 2), int))
    label, concept = bound_label_shift(baselines, 0.3), bound_concept_shift(baselines, 0.3, overall=True)
    assert label.favourable.any()
    for accuracy, if_wrong, if_right in product([0.2, 0.5, 0.9], [0.1, 0.45, 0.8], [0.4, 0.9]):
        law = np.array([[1 - if_wrong, if_wrong], [1 - if_right, if_right]]) * [[1 - accuracy], [accuracy]]
        chances = multinomial.pmf(cells, 12, law.ravel())
        against = (np.array([-1, 1]) * (if_right - if_wrong) < 0) | (label.p_x < law.sum(axis=0))
        assert chances @ ((label.accuracy < accuracy) | (against & label.favourable).any(axis=1)) <= 0.3
        too_low = (concept.accuracy_given_x < law[1] / law.sum(axis=0)).any(axis=1)
        assert chances @ (too_low | (concept.accuracy < accuracy)) <= 0.3
