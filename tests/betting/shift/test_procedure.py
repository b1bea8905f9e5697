"""Seeded simulations of whole procedures, many runs at once."""

import math

import numpy as np
import pytest

from llmeval.betting.shift.counts import NO_ROWS, Counts
from llmeval.betting.shift.finished import difference_limits
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull
from llmeval.betting.shift.procedure import against_baseline, against_law

RUNS = 300
MOST_FALSE = 0.05 + 3 * math.sqrt(0.05 * 0.95 / RUNS)
JUDGE = np.array([[0.8, 0.2], [0.1, 0.9]])
P_X, ACCURACIES = np.array([0.5, 0.5]), np.array([0.2, 0.85])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def judged(accuracy, judge=JUDGE):
    return judge * np.array([[1 - accuracy], [accuracy]])


def grouped(accuracies, p_x=P_X):
    return np.array([1 - accuracies, accuracies]) * p_x


def draw(rng, law, n_labeled, n_unlabeled):
    labeled = rng.multinomial(n_labeled, law.ravel(), RUNS).reshape(RUNS, *law.shape)
    return Counts(labeled, rng.multinomial(n_unlabeled, law.sum(axis=0), RUNS))


def play(rng, procedure, law, steps, sizes=(15, 135)):
    """[step, run]: whether wealth has reached its goal, and whether the test claims a win."""
    wealth, reached, history = 0, False, []
    for _ in range(steps):
        batch = draw(rng, law, *sizes)
        wealth += procedure.bet.log_factor(batch)
        reached |= wealth >= -math.log(procedure.alpha - procedure.spent)
        procedure.check.observe(batch, reached)
        history.append((reached.copy(), np.broadcast_to(procedure.check.won, RUNS)))
    return np.array(history).transpose(1, 0, 2)


@pytest.mark.parametrize("method", ["joint", "paper"])
@pytest.mark.parametrize("gain", [0, -0.1, 0.1])
def test_only_a_better_model_wins(rng, method, gain):
    for procedure, law in [
        (against_law(LabelShiftNull.stated(0.5, JUDGE), method, 0.05, rng), judged(0.5 + gain)),
        (
            against_law(LabelShiftNull.stated(0.5, JUDGE[::-1]), method, 0.05, rng),
            judged(0.5 + gain, JUDGE[::-1]),
        ),
        (
            against_law(ConceptShiftNull.stated(P_X, ACCURACIES), method, 0.05, rng),
            grouped(ACCURACIES + gain),
        ),
    ]:
        reached, won = play(rng, procedure, law, 40)
        assert won[-1].mean() > 0.9 if gain > 0 else reached[-1].mean() <= MOST_FALSE
        assert procedure.check.contradicted.mean() <= 0.03


@pytest.mark.parametrize("method", ["joint", "paper"])
@pytest.mark.parametrize(("label_shift", "law"), [(True, judged(0.5)), (False, grouped(ACCURACIES))])
def test_a_null_from_500_rows_survives_20_000_labels(rng, method, label_shift, law):
    procedure = against_baseline(draw(rng, law, 500, 0), method, 0.05, rng, label_shift=label_shift)
    assert play(rng, procedure, law, 20, (1000, 200))[0][-1].mean() <= MOST_FALSE


def test_the_joint_test_is_faster_than_the_papers(rng):
    joint, paper = (
        (
            ~play(rng, against_law(LabelShiftNull.stated(0.5, JUDGE), method, 0.05, rng), judged(0.55), 40)[1]
        ).sum(axis=0)
        for method in ("joint", "paper")
    )
    assert 1.25 * np.median(joint) < np.median(paper)


def test_one_group_may_win_while_another_loses(rng):
    procedure = against_law(ConceptShiftNull.stated(P_X, ACCURACIES), "joint", 0.05, rng)
    assert play(rng, procedure, grouped(np.array([0.35, 0.6])), 50)[1][-1].mean() > 0.9


def test_a_lenient_judge_seldom_fools_a_test_built_on_a_baseline(rng):
    procedure = against_baseline(draw(rng, judged(0.6), 500, 5000), "joint", 0.05, rng, label_shift=True)
    reached, won = play(rng, procedure, judged(0.6, np.array([[0.45, 0.55], [0.1, 0.9]])), 100)
    assert reached[-1].all()
    assert won.any(axis=0).mean() <= MOST_FALSE
    assert procedure.check.contradicted.all()


def test_easier_questions_contradict_concept_shift(rng):
    procedure = against_law(ConceptShiftNull.stated(P_X, ACCURACIES), "paper", 0.05, rng)
    reached, won = play(rng, procedure, grouped(ACCURACIES, np.array([0.3, 0.7])), 40)
    assert reached[-1].mean() > 0.9
    assert not won.any()


def test_the_limits_cover_at_all_times(rng):
    old = new = NO_ROWS
    covered = True
    for _ in range(30):
        old, new = old + draw(rng, judged(0.9), 20, 0), new + draw(rng, judged(0.7), 50, 0)
        low, high = difference_limits(old, new, 0.05)
        covered &= (low <= -0.2) & (high >= -0.2)
    assert covered.mean() >= 0.95
    assert np.median(high) < -0.1
