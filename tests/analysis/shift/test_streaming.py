import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from llmeval import ConceptShiftTest, InputError, LabelShiftTest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

JUDGE = [[0.8, 0.2], [0.1, 0.9]]
SHARED = ["joint", "paper", "imputed", "lr-y", "ppi", "ppi-two-sided"]
MAKERS = [
    *[lambda m=m: LabelShiftTest(0.5, [[0.7, 0.3, 0], [0, 0.4, 0.6]], m) for m in [*SHARED, "lr-x"]],
    *[lambda m=m: ConceptShiftTest([0.3, 0.3, 0.4], [0.2, 0.5, 0.99], m) for m in [*SHARED, "lr-y-given-x"]],
]


def answers(rng, rows, accuracy, if_wrong=0.2):
    y = rng.random(rows) < accuracy
    return y, rng.random(rows) < np.where(y, 0.9, if_wrong)


def feed(test, accuracy, steps, if_wrong=0.2):
    rng = np.random.default_rng(1)
    for _ in range(steps):
        y, x = answers(rng, 150, accuracy, if_wrong)
        test.update(y[:15], x[:15], x[15:])
    return test


batches = st.tuples(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), max_size=4),
    st.lists(st.integers(0, 2), max_size=6),
)


@given(st.lists(batches, min_size=1, max_size=4))
def test_batches_may_have_any_size(stream):
    for make in MAKERS:
        test = make()
        for labeled, unlabeled in stream:
            test.update([y for y, _ in labeled], [x for _, x in labeled], unlabeled)
        assert np.isfinite(test.path).all()
        assert len(test.path) == len(stream)
        assert test.rejected == (test.p_value <= 0.05)


def test_a_win_and_its_summary():
    test = feed(LabelShiftTest(0.5, JUDGE), 0.6, 20)
    assert (test.verdict, test.n_labeled, test.n_unlabeled) == ("better", 300, 2700)
    assert 0 < test.first_crossing < 300
    assert "Assumes label shift" in repr(test)


def test_unlabeled_rows_alone_can_win_against_a_stated_null():
    test = LabelShiftTest(0.5, JUDGE)
    test.update(x_unlabeled=[1] * 700 + [0] * 300)
    assert test.rejected


def test_a_win_waits_while_the_labels_point_the_other_way():
    test = LabelShiftTest(0.5, JUDGE)
    test.update([0, 0, 0, 0, 1], [1, 1, 0, 0, 1], [1] * 700 + [0] * 300)
    assert test.e_value > 20
    assert (test.verdict, test.p_value, test.first_crossing) == ("inconclusive", 1, None)


def test_a_contradiction_takes_a_win_back_for_good():
    test = LabelShiftTest(0.5, JUDGE)
    test.update(x_unlabeled=[1] * 700 + [0] * 300)
    assert feed(test, 0.5, 20, if_wrong=0.6).contradicted
    feed(test, 0.7, 300)
    assert (test.verdict, test.rejected, test.p_value) == ("assumption contradicted", False, 1)


def test_the_two_sided_bet_never_says_better():
    assert feed(LabelShiftTest(0.5, JUDGE, "ppi-two-sided"), 0.3, 30).verdict == "different"


@pytest.mark.parametrize("method", ["joint", "lr-x"])
def test_wealth_never_overflows(method):
    test = LabelShiftTest(0.5, JUDGE, method)
    for _ in range(3):
        test.update(x_unlabeled=np.arange(100_000) % 10 < 8)
    assert test.path[-1] > 10_000
    assert math.isfinite(test.e_value)


@pytest.mark.parametrize("method", ["joint", "paper"])
def test_a_saved_test_resumes(method):
    test = feed(LabelShiftTest(0.5, JUDGE, method), 0.5, 5)
    saved = pickle.dumps(test)
    assert feed(pickle.loads(saved), 0.6, 5).e_value == feed(test, 0.6, 5).e_value


@pytest.mark.parametrize("method", ["joint", "paper"])
def test_a_procedure_keeps_no_history(method):
    def size(steps):
        return len(pickle.dumps(feed(LabelShiftTest(0.5, JUDGE, method), 0.5, steps)._procedure))

    assert size(100) <= size(5) + 16  # the generator's state varies by a few bytes


def test_the_seed_fixes_the_result_whatever_the_order_within_a_batch():
    y, x = answers(np.random.default_rng(0), 200, 0.5)
    tests = [LabelShiftTest(0.5, JUDGE, "paper", seed) for seed in (0, 0, 1)]
    for test, order in zip(tests, [np.arange(200), np.argsort(~y), np.arange(200)], strict=True):
        test.update(y[order], x[order], x[order])
    assert tests[0].e_value == tests[1].e_value != tests[2].e_value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LabelShiftTest(1, JUDGE), "accuracy must lie"),
        (lambda: LabelShiftTest(0.5, [0.2, 0.9]), "rows of numbers"),
        (lambda: LabelShiftTest(0.5, [[0.8, 0.1], [0.2, 0.9]]), "sum to 1"),
        (lambda: LabelShiftTest(0.5, [[0.5, 0.5]] * 3), "two rows"),
        (lambda: LabelShiftTest(0.5, JUDGE, "lr-y-given-x"), "Choose one of: joint"),
        (lambda: LabelShiftTest(0.5, JUDGE, "paper", shifts=[0.1]), "joint test"),
        (lambda: LabelShiftTest(0.5, JUDGE, shifts=[-0.1]), "between 0 and 1"),
        (lambda: ConceptShiftTest([0.5, 0.5], [0.5]), "2 groups"),
        (lambda: ConceptShiftTest([1], [0.5], alpha=2), "alpha"),
        (lambda: LabelShiftTest(0.5, JUDGE).update([1, 0.5], [0, 0]), "y holds 0.5 at position 1"),
        (lambda: LabelShiftTest(0.5, JUDGE).update([np.nan], [0]), "y holds nan"),
        (lambda: LabelShiftTest(0.5, JUDGE).update([1], [0], [2]), "x_unlabeled holds 2"),
        (lambda: LabelShiftTest(0.5, JUDGE).update([1], [0, 1]), "y has 1 rows and x has 2"),
        (lambda: LabelShiftTest(0.5, JUDGE).update(["yes"], [0]), "list of numbers"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def baseline_table(rows=2000):
    rng = np.random.default_rng(2)
    y, x = answers(rng, rows, 0.5)
    return pd.DataFrame(
        {"model": "old", "label": y * 1.0, "judge": x * 1.0, "task": rng.choice(["a", "b"], rows)}
    )


@pytest.mark.parametrize("method", ["joint", "paper"])
def test_a_label_shift_test_from_a_file(tmp_path, method):
    baseline_table().to_csv(tmp_path / "old.csv")
    verdicts = [
        feed(LabelShiftTest.from_table(tmp_path / "old.csv", method=method), accuracy, 60, if_wrong).verdict
        for accuracy, if_wrong in [(0.65, 0.2), (0.5, 0.2), (0.4, 0.2), (0.5, 0.6)]
    ]
    assert verdicts == ["better", "inconclusive", "inconclusive", "assumption contradicted"]


def test_scores_are_binned_as_the_baselines_were():
    table = baseline_table()
    table["judge"] += np.random.default_rng(0).random(len(table)) / 2
    tests = [LabelShiftTest.from_table(table, "old", cuts=[0.75]) for _ in range(2)]
    tests[0].update([1, 0], [1.4, np.nan], [0.2, 7, 0.8])
    tests[1].update([1, 0], [1, 0], [0, 1, 1])
    assert tests[0].e_value == tests[1].e_value != 0.5


@pytest.mark.parametrize("method", ["joint", "paper"])
def test_a_concept_shift_test_from_a_table(method):
    test, rng = ConceptShiftTest.from_table(baseline_table(), method=method), np.random.default_rng(0)
    for _ in range(30):
        tasks = rng.choice(["a", "b"], 60)
        test.update(rng.random(30) < np.where(tasks[:30] == "a", 0.8, 0.5), tasks[:30], tasks[30:])
    assert test.verdict == "some group improved"
    with pytest.raises(InputError, match="'c' at position 0"):
        test.update([1], ["c"])


def test_a_perfect_baseline_cannot_be_beaten():
    for kind, x in (LabelShiftTest, 1.0), (ConceptShiftTest, "a"):
        for method in "joint", "paper":
            test = kind.from_table(baseline_table(50).assign(label=1.0, judge=1.0, task="a"), method=method)
            for _ in range(3):
                test.update([1] * 200, [x] * 200, [x] * 200)
            assert test.e_value < 1


def test_the_baseline_must_be_named_among_several():
    table = pd.concat([baseline_table(), baseline_table().assign(model="new")])
    with pytest.raises(InputError, match="model=: new, old"):
        LabelShiftTest.from_table(table)


def features(rows, rng, accuracy=0.5):
    y = rng.random(rows) < accuracy
    return y, rng.normal(size=(rows, 2)) + y[:, None]


class Majority:
    def fit(self, x, y):
        self.cut = 2 - 2 * y.mean()

    def predict(self, x):
        return x.sum(axis=1) > self.cut


@pytest.mark.parametrize("kind", [LabelShiftTest, ConceptShiftTest])
def test_a_learner_of_ones_own_works_on_feature_vectors(kind):
    test, rng = kind.from_sampler(features, LogisticRegression(), 0.5), np.random.default_rng(1)
    y, x = features(20, rng)
    test.update(y[:3], x[:3], x[3:])
    test.update(x_unlabeled=x)
    assert test.path[0] != 0
    assert test.path[1] == pytest.approx(test.path[0])
    with pytest.raises(InputError, match="shape"):
        test.update([1], [[1, 2, 3]])


@pytest.mark.parametrize(
    ("accuracy", "verdict"), [(0.8, "better"), (0.5, "inconclusive"), (0.2, "inconclusive")]
)
def test_the_imputed_statistic_on_feature_vectors(accuracy, verdict):
    test, rng = (
        LabelShiftTest.from_sampler(features, Majority(), 0.5, method="imputed"),
        np.random.default_rng(1),
    )
    for _ in range(20):
        y, x = features(50, rng, accuracy)
        test.update(y[:10], x[:10], x[10:])
    assert test.verdict == verdict


def test_a_sampler_must_agree_with_the_stated_null():
    with pytest.raises(InputError, match="labels average"):
        LabelShiftTest.from_sampler(features, Majority(), 0.4)
    with pytest.raises(InputError, match="Choose one of: paper"):
        LabelShiftTest.from_sampler(features, Majority(), 0.5, method="joint")


@pytest.mark.parametrize("call", [LabelShiftTest, LabelShiftTest.from_table, ConceptShiftTest.from_sampler])
def test_a_misspelt_keyword_names_what_was_called(call):
    with pytest.raises(TypeError, match=f"{call.__name__}.*'alhpa'"):
        call(alhpa=0.1)


@pytest.mark.parametrize("method", ["update", "from_sampler"])
def test_a_misspelt_keyword_names_the_method_and_no_base_class(method):
    test = LabelShiftTest(0.5, [[0.8, 0.2], [0.1, 0.9]])
    with pytest.raises(TypeError, match=rf"^{method}\(\) got an unexpected keyword"):
        getattr(test, method)(labels=[1])
