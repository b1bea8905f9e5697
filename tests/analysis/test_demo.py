import numpy as np
import pandas as pd
import pytest

from llmeval import InputError
from llmeval.analysis.demo import COUNTS, MODELS, beside_the_truth, draw_table, true_accuracy


def outcome_counts(table):
    wide = table.pivot(index=["task", "item"], columns="model", values=["label", "judge"])
    digits = wide[[(column, model) for column in ("label", "judge") for model in MODELS]]
    outcome = (digits @ [8, 4, 2, 1]).astype(int)
    return {task: tuple(np.bincount(own, minlength=16)) for task, own in outcome.groupby("task")}


def test_the_counts_and_the_truth_are_those_of_the_real_table(data_dir):
    real = pd.read_parquet(data_dir / "judged" / "math_r1.parquet")
    assert outcome_counts(real) == COUNTS
    pd.testing.assert_frame_equal(true_accuracy(), real.pivot_table("label", "task", "model"))


def test_draws_follow_the_joint_frequencies():
    size = 20_000
    for task, drawn in outcome_counts(draw_table(size, size)).items():
        share = np.divide(COUNTS[task], sum(COUNTS[task]))
        assert (abs(drawn - size * share) <= 4 * np.sqrt(size * share * (1 - share))).all()


def test_hiding_labels_changes_nothing_else():
    scarce, whole = draw_table(300, 40), draw_table(300, 300)
    pd.testing.assert_frame_equal(scarce, whole.assign(label=whole["label"].where(scarce["label"].notna())))
    labels_an_item = scarce.groupby(["task", "item"])["label"].count()
    assert labels_an_item.value_counts().to_dict() == {0: 3 * 260, 2: 3 * 40}
    assert not scarce.equals(draw_table(300, 40, seed=1))


def test_each_figure_stands_beside_its_own_task_and_model():
    table = draw_table(400, 100)
    for row in beside_the_truth(table).itertuples():
        own = table[(table["task"] == row.task) & (table["model"] == row.model)]
        assert row.truth == true_accuracy().loc[row.task, row.model]
        assert (row.judge_mean, row.alone_estimate) == pytest.approx(tuple(own[["judge", "label"]].mean()))


@pytest.mark.parametrize("options", [{"n_items": 5, "n_labeled": 6}, {"tasks": "mmlu"}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=r"n_labeled|mmlu"):
        draw_table(**options)


def test_a_split_made_with_the_same_seed_is_unrelated_to_the_labels():
    labels = draw_table(4000, 4000, "gsm8k", seed=0)["label"].to_numpy()[::2]
    assert abs(np.corrcoef(labels, np.random.default_rng(0).random(4000))[0, 1]) < 4 / np.sqrt(4000)
