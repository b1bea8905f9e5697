import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.rounds import as_drawn
from llmeval.sampling.returns import reached_places
from llmeval.scores.schema import SKIPPED


def equal_models(size=1500, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"item": [*range(size)] * 2, "model": np.repeat(["old", "new"], size)})
    return table.assign(truth=(random.random(2 * size) < 0.7) * 1.0, label=np.nan)


def returned(chosen, kept):
    table, rows = chosen.table.copy(), chosen.rows.index[kept]
    table.loc[rows, "label"] = table.loc[rows, "truth"]
    return table


def skipping(chosen, seed=0):
    """A quarter of the candidate's wrong answers are skipped."""
    wrong = chosen.rows.eval("model == 'new' and truth == 0").to_numpy()
    return ~(wrong & (np.random.default_rng(seed).random(len(wrong)) < 0.25))


@pytest.mark.parametrize("order", [True, False])
def test_skipped_wrong_answers_win_nothing(order):
    wins = naive = 0
    for seed in range(10):
        chosen = llmeval.select(equal_models(seed=seed), 600, seed=seed)
        table = returned(chosen, kept := skipping(chosen, seed))
        result = llmeval.compare(table if order else table.drop(columns="draw_order"))
        assert result.n_missing == (~kept).sum()
        wins += result.verdict == "better"
        naive += llmeval.compare(table[["item", "model", "label"]], failures="ignore").verdict == "better"
    assert wins <= 1 and naive >= 3


PLACE = np.arange(400) // 2


@pytest.mark.parametrize(
    "reached", [PLACE < 70, PLACE % 40 < 25, (PLACE < 30) | (PLACE >= 150), PLACE >= 120, PLACE < 0]
)
def test_rows_that_nobody_reached_are_not_drawn(reached):
    chosen = llmeval.select(equal_models(), 200)
    skips = np.isin(np.arange(400), [4, 5, 21, 330, 365])
    drawn = as_drawn(returned(chosen, reached & ~skips))[0]
    marked = drawn.index[drawn[SKIPPED]] if reached.any() else drawn.index[:0]
    assert set(marked) == set(chosen.rows.index[reached & skips])
    assert drawn["label_prob"].fillna(0).to_numpy() == pytest.approx(reached.sum() / 3000)


def test_half_of_a_sorted_sheet_is_no_random_sample():
    chosen = llmeval.select(equal_models().query("model == 'new'"), 300)
    result = llmeval.estimate(returned(chosen, np.argsort(-chosen.rows["truth"].to_numpy())[:150])).iloc[0]
    assert result.low < 0.7 < result.high


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.8])
def test_scattered_skips_are_seldom_taken_for_a_stop(rate):
    random, place = np.random.default_rng(0), np.arange(1, 301)
    stops = [~reached_places(place, np.r_[random.random(299) > rate, True]) for _ in range(500)]
    assert np.any(stops, axis=1).mean() < 0.03


def test_a_later_round_asks_again_for_skipped_rows_and_keeps_them_drawn():
    first = llmeval.select(equal_models(), 200)
    kept = skipping(first)
    second = llmeval.select(returned(first, kept & (PLACE < 150)), 20)
    skipped = set(first.rows.index[~kept & (PLACE < 150)])
    assert set(second.rows.index[: second.n_skipped]) == skipped and second.n_rows == len(skipped) + 40
    still = returned(second, np.arange(second.n_skipped, second.n_rows))
    assert llmeval.compare(still).n_missing == len(skipped)
    assert as_drawn(still)[0]["label_prob"].to_numpy() == pytest.approx(170 / 1500)
    assert llmeval.compare(returned(second, slice(None))).n_missing == 0


def test_a_part_of_a_sheet_without_a_recorded_order_still_counts_by_its_share():
    table = returned(llmeval.select(equal_models(), 200), PLACE < 80)
    assert llmeval.compare(table.drop(columns="draw_order")) == llmeval.compare(table)


def test_known_labels_count_only_as_far_as_the_sheet_was_reached():
    table = equal_models().query("model == 'new'")
    chosen = llmeval.select(table.assign(known_label=table["truth"].where(table["truth"] == 0)), 600)
    assert chosen.n_known > 150 and chosen.table["label"].count() == chosen.n_known
    result = llmeval.estimate(returned(chosen, np.arange(140))).iloc[0]
    assert result.low < 0.7 < result.high and 170 < result.n_labeled < 230


def test_a_rater_who_has_not_started_skipped_nothing(tmp_path):
    chosen = llmeval.select(equal_models().eval("response = model"), 90)
    chosen.write_sheet(tmp_path / "sheet.csv", raters=["a", "b", "c"])
    sheet = pd.read_csv(tmp_path / "sheet.csv")
    sheet["label"] = np.where(sheet["rater"] == "b", np.nan, chosen.rows["truth"])
    result = llmeval.compare(llmeval.add_labels(chosen.table, sheet))
    assert (result.n_labeled, result.n_missing) == (60, 0)
