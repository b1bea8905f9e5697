import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError, LabelShiftTest, read_scores
from llmeval.rows.hypothesis import Hypothesis

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

QUESTION = Hypothesis(baseline="old", candidate="new")


def scores(old, new, if_wrong=0.2, rows=6000, labeled=1500):
    """Each accuracy is one number, or one for each of two tasks."""
    rng, task = np.random.default_rng(0), np.arange(rows) % 2
    parts = []
    for model, accuracy, lenience in ("old", old, 0.2), ("new", new, if_wrong):
        y = rng.random(rows) < np.broadcast_to(accuracy, 2)[task]
        columns = {"model": model, "item": np.arange(rows), "task": np.array(["a", "b"])[task]}
        columns["label"] = np.where(np.arange(rows) < labeled, y, np.nan)
        parts.append(
            pd.DataFrame({**columns, "judge": 1.0 * (rng.random(rows) < np.where(y, 0.9, lenience))})
        )
    return pd.concat(parts, ignore_index=True)


def compare(table, assume="label-shift", seed=0, **options):
    return llmeval.compare(table, **vars(QUESTION) | options, sequential=True, assume=assume, seed=seed)


@pytest.mark.parametrize(
    ("new", "options", "verdict"),
    [
        (0.6, {}, "better"),
        (0.5, {}, "inconclusive"),
        (0.4, {}, "worse"),
        (0.4, {"alternative": "greater"}, "inconclusive"),
        (0.6, {"alternative": "less"}, "inconclusive"),
        (0.4, {"higher_is_better": False}, "better"),
        (0.6, {"higher_is_better": False}, "worse"),
    ],
)
def test_label_shift_verdicts(new, options, verdict):
    result = compare(scores(0.5, new), **options)
    assert result.verdict == verdict
    assert result.low < new - 0.5 < result.high
    assert result.estimate == pytest.approx(new - 0.5, abs=0.04)
    decided = verdict != "inconclusive"
    assert (result.p_value <= 0.05, result.e_value >= 20, result.first_crossing is not None) == (decided,) * 3
    assert (result.n_labeled, result.n_unlabeled, result.judges) == (1500, 4500, ("judge",))
    assert "Assumes label shift" in str(result)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [(0.7, "some group improved"), ([0.7, 0.1], "some group improved"), (0.3, "some group got worse")],
)
def test_concept_shift_never_says_better(new, verdict):
    assert compare(scores(0.5, new), "concept-shift").verdict == verdict


def test_a_contradiction_replaces_the_win():
    lenient = compare(scores(0.5, 0.5, if_wrong=0.5))
    assert lenient.e_value > 20
    assert (lenient.verdict, lenient.p_value, lenient.first_crossing) == ("assumption contradicted", 1, None)
    assert compare(with_an_easier_mix(), "concept-shift").verdict == "assumption contradicted"


def with_an_easier_mix():
    table = scores([0.8, 0.4], [0.8, 0.4])
    return table.query("model == 'old' or task == 'a' or item % 8 == 1").drop(columns="item")


def test_easier_questions_are_no_win():
    unfinished = scores([0.8, 0.4], [0.8, 0.4]).query("model == 'old' or task == 'a'")
    for dropped in ([], "task", "item"):
        result = compare(unfinished.drop(columns=dropped))
        assert result.verdict == "inconclusive" and "left out" in str(result).lower()
    with pytest.raises(InputError, match="different proportions"):
        compare(with_an_easier_mix())


def test_a_judge_alone_cannot_win():
    result = compare(scores(0.5, 0.5, if_wrong=0.4, rows=20_000, labeled=60))
    assert result.e_value > 20
    assert result.verdict == "inconclusive"
    assert "labels do not back" in str(result)


@pytest.mark.parametrize("assume", ["label-shift", "concept-shift"])
def test_row_order_changes_nothing_and_the_seed_only_the_path(assume):
    table = scores(0.5, 0.6)
    first, shuffled = compare(table, assume), compare(table.sample(frac=1, random_state=1), assume)
    assert first == shuffled
    assert first.path.equals(shuffled.path)
    reseeded = compare(table, assume, seed=1)
    assert reseeded.e_value == first.e_value
    assert not reseeded.path.equals(first.path)


def test_a_comparison_agrees_with_the_test_fed_by_hand():
    table = scores(0.5, 0.56)
    test, new = LabelShiftTest.from_table(table, "old"), table.query("model == 'new'")
    for part in (new.iloc[start::7] for start in range(7)):
        labeled = part.dropna()
        test.update(labeled["label"], labeled["judge"], part["judge"][part["label"].isna()])
    assert test.e_value == pytest.approx(compare(table, alternative="greater").e_value)


def test_a_continuous_judge_is_binned_and_the_result_says_how():
    table = scores(0.5, 0.62)
    table["judge"] += np.random.default_rng(1).normal(0, 0.3, len(table))
    table.loc[::50, "judge"] = np.nan
    result = compare(table)
    assert result.verdict == "better"
    assert "binned at" in str(result)
    assert "failed scores count as the lowest" in str(result)


def test_a_reversed_judge_helps_as_much():
    table = scores(0.5, 0.6)
    assert compare(table.assign(judge=1 - table["judge"])).e_value == pytest.approx(compare(table).e_value)


def test_without_a_judge_labels_alone_are_used():
    result = compare(scores(0.5, 0.7).drop(columns=["judge", "item"]))
    assert (result.verdict, result.judges) == ("better", ())


@pytest.mark.parametrize("assume", ["label-shift", "concept-shift"])
def test_with_every_row_labeled_the_estimate_is_the_difference_of_means(assume):
    table = scores(0.5, 0.6, rows=80)
    means = table.groupby("model")["label"].mean()
    assert compare(table, assume).estimate == pytest.approx(means["new"] - means["old"])


def test_failed_requests_are_left_out():
    table = scores(0.5, 0.6).assign(status="ok")
    failed = table.tail(2000).assign(item=np.arange(2000) + 10**6, judge=np.nan, status="failed")
    result = llmeval.compare(pd.concat([table, failed]), sequential=True, assume="label-shift")
    assert result.e_value == compare(table).e_value and "2,000 requests failed" in str(result)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(label=t["label"] / 2), {}, "labels of 0 or 1"),
        (lambda t: t.assign(label_prob=0.2 + t["judge"] / 10), {}, "label_prob"),
        (lambda t: t.assign(weight=1 + t["judge"]), {}, "weight"),
        (lambda t: pd.concat([t.assign(sample=0), t.assign(sample=1)]), {}, "repeated samples"),
        (lambda t: t.assign(cluster=t["item"] // 2), {}, "cluster"),
        (lambda t: t.assign(label=t["label"].where(t["judge"] == 1)), {}, "No row with judge below 1"),
        (
            lambda t: t.assign(label=t["label"].where((t["judge"] == 1) | (t["item"] % 5 == 0))),
            {},
            "not a uniform",
        ),
        (lambda t: t.assign(label=t["label"].where(t["task"] == "a")), {}, "No row with task 'b'"),
        (lambda t: t.assign(label=t["label"].where(t["model"] == "old")), {}, "'new' has no labels"),
        (lambda t: t, {"margin": 0.01}, "margin"),
        (lambda t: t, {"bounds": (0, 5)}, "bounds"),
        (lambda t: t, {"assume": "nothing"}, "label-shift, concept-shift"),
        (lambda t: t.drop(columns="task"), {"assume": "concept-shift"}, "no column 'task'"),
    ],
)
def test_what_cannot_be_tested_validly_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        compare(change(scores(0.5, 0.5, rows=600, labeled=200)), **options)


def test_math_r1_contradicts_label_shift_and_shows_a_better_group(data_dir):
    table = read_scores(data_dir / "judged" / "math_r1.parquet")
    question = Hypothesis(baseline="r1-llama-8b", candidate="r1-qwen-7b")
    assert (
        llmeval.compare(table, **vars(question), sequential=True, assume="label-shift").verdict
        == "assumption contradicted"
    )
    assert (
        llmeval.compare(table, **vars(question), sequential=True, assume="concept-shift").verdict
        == "some group improved"
    )
