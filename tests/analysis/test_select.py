import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.rounds import as_drawn


def responses(size=600, models=("m",), seed=0, samples=1):
    """The judge is sure, and right, above a score of about 1."""
    random = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [models, range(size), range(samples)], names=["model", "item", "sample"]
    )
    table = index.to_frame(index=False)
    table["judge"] = random.normal(2, 1.5, len(table))
    table["truth"] = (random.random(len(table)) < 1 / (1 + np.exp(-3 * table["judge"]))).astype(float)
    return table.assign(label=np.nan)


def filled(chosen, count=None):
    table, rows = chosen.table.copy(), chosen.rows.index[:count]
    table.loc[rows, "label"] = table.loc[rows, "truth"]
    return table


def after_rounds(table, *sizes, **options):
    for n in sizes:
        table = filled(llmeval.select(table, n, **options))
    return table


def keys(rows):
    return set(zip(rows["model"], rows["item"], rows["sample"], strict=True))


def test_the_first_round_is_uniform_and_leaves_its_input_alone():
    table = responses()
    chosen = llmeval.select(table, 60)
    assert len(chosen.rows) == 60 and not chosen.uses_judges and "label_prob" not in table
    assert chosen.table["label_prob"].to_numpy() == pytest.approx(0.1)
    assert str(chosen).startswith("Round 1: 60 responses to estimate m, drawn at random. That leaves 540 ")
    with pytest.raises(AttributeError):
        chosen.n_drawn = 1


def test_a_later_round_favours_unsure_rows_and_updates_the_pilot_too():
    pilot = after_rounds(responses(2000), 100)
    chosen = llmeval.select(pilot, 200)
    chance, unsure = chosen.table["label_prob"], pilot["judge"].abs() < 0.5
    assert chosen.round == 2 and chosen.uses_judges and chosen.rows["label"].isna().all()
    for rows in (pilot["label"].notna(), pilot["label"].isna()):
        assert chance[rows & unsure].mean() > 2 * chance[rows & (pilot["judge"] > 3)].mean()
    assert chance.min() >= 0.49 * chance.mean()


def test_rounds_without_a_judge_add_up_to_one_uniform_draw():
    table = after_rounds(responses().drop(columns="judge"), 30, 90, 60)
    assert table["label"].count() == 180 and table["label_prob"].to_numpy() == pytest.approx(0.3)


@pytest.mark.parametrize("last", [None, 10, 60])
def test_label_prob_is_the_chance_of_a_label_after_a_half_filled_sheet(last):
    table, found = responses(400), []
    unsure = table["judge"] < 1
    for seed in range(25):
        half = filled(llmeval.select(after_rounds(table, 40, seed=seed), 80, seed=seed), 40)
        done = filled(llmeval.select(half, last, seed=seed)) if last else as_drawn(half)[0]
        assert done["label"].count() == 80 + (last or 0)
        weight = done["label"].notna() / done["label_prob"]
        found.append([weight[unsure].mean(), weight[~unsure].mean()])
    assert (abs(np.mean(found, axis=0) - 1) < 3.5 * np.std(found, axis=0) / 5).all()


def test_a_sheet_counts_by_the_share_that_came_back():
    chosen = llmeval.select(after_rounds(responses(), 60), 100)
    full = chosen.table["label_prob"].to_numpy()
    for count in (0, 25, 100):
        expected = 0.1 + count / 100 * (full - 0.1)
        found = as_drawn(filled(chosen, count))[0]["label_prob"]
        assert found.to_numpy() == pytest.approx(expected) and (found.nunique() == 1) == (count == 0)


def test_selecting_twice_asks_for_the_same_rows_whatever_the_seed():
    first = llmeval.select(after_rounds(responses(), 60), 50)
    again = llmeval.select(first.table, 50, seed=7)
    assert keys(again.rows) == keys(first.rows) and again.n_waiting == 50
    pd.testing.assert_frame_equal(again.table, first.table)
    assert (
        keys(llmeval.select(first.table, 20).rows)
        < keys(first.rows)
        < keys(llmeval.select(first.table, 70).rows)
    )


def test_an_oversized_first_round_can_be_taken_back():
    smaller = llmeval.select(llmeval.select(responses(), 600).table, 60)
    assert len(smaller.rows) == 60 and smaller.table["label_prob"].to_numpy() == pytest.approx(0.1)


def test_seeds_differ_and_row_order_does_not_matter():
    pilot = after_rounds(responses(models=("a", "b")), 60)
    chosen, shuffled = llmeval.select(pilot, 40), llmeval.select(pilot.sample(frac=1, random_state=1), 40)
    pd.testing.assert_frame_equal(
        *(selection.rows.reset_index(drop=True) for selection in (chosen, shuffled)), check_exact=True
    )
    assert keys(llmeval.select(pilot, 40, seed=1).rows) != keys(chosen.rows)


def test_more_than_is_left_draws_the_rest(caplog):
    chosen = llmeval.select(after_rounds(responses(50), 20), 1000)
    assert len(chosen.rows) == 30 and (chosen.table["label_prob"] == 1).all() and "Only 30" in caplog.text
    with pytest.raises(llmeval.InputError, match="has a label already"):
        llmeval.select(filled(chosen), 1)


def test_failed_requests_are_never_drawn_and_catch_up_once_answered():
    table = responses().assign(status=["failed"] * 100 + ["ok"] * 500)
    table.loc[100:199, "judge"] = np.nan
    done = after_rounds(table, 50, 50)
    assert done["label"][:100].isna().all() and done["label_prob"][:100].isna().all()
    assert (done["label_prob"][100:] > 0).all() and done["label"][100:200].count() > 0
    resumed = llmeval.select(done.assign(status="ok"), 50)
    assert (resumed.table["label_prob"] > 0).all() and (resumed.rows.index < 100).sum() > 15


def test_earlier_labels_count_as_they_seem_to_have_been_drawn():
    table = responses(4000).drop(columns="sample")
    low, random = table["judge"] < 2, np.random.default_rng(1).random(4000)

    def chances(labeled, **columns):
        given = table.assign(label=table["truth"].where(labeled), **columns)
        return llmeval.select(given, 1).table["draw_prob_before"]

    assert chances(table.index < 200).to_numpy() == pytest.approx(0.05)
    uneven = chances(random < np.where(low, 0.2, 0.04))
    assert [uneven[low].median(), uneven[~low].median()] == pytest.approx([0.2, 0.04], rel=0.25)
    one_sided = low & (random < 0.2)
    assert (chances(one_sided) == one_sided).all()
    mended = after_rounds(table.assign(label=table["truth"].where(one_sided)), 100)
    assert (mended["label_prob"][one_sided] == 1).all() and (mended["label_prob"] > 0).all()
    given = np.where(low, 0.2, 0.04)
    assert chances(random < given, label_prob=given).to_numpy() == pytest.approx(given)
    with pytest.raises(llmeval.InputError, match="label_prob is empty for item"):
        chances(random < given, label_prob=np.where(random < given, given, np.nan))


def test_a_label_that_no_round_drew_changes_no_draw_and_is_free_where_one_lands():
    table = after_rounds(responses(), 60)
    volunteered = table.assign(label=table["label"].mask(table["truth"] == 0, 0.0))
    plain, chosen = llmeval.select(table, 100), llmeval.select(volunteered, 100)
    assert chosen.n_known == (plain.rows["truth"] == 0).sum() > 0 and (chosen.rows["truth"] == 1).all()
    pd.testing.assert_frame_equal(llmeval.estimate(filled(chosen)), llmeval.estimate(filled(plain)))


@pytest.mark.parametrize("sequential", [False, True])
def test_volunteered_labels_change_no_result_until_they_are_complete(sequential):
    def figures(table):
        result = llmeval.compare(table, "old", "new", sequential=sequential)
        return result.estimate, result.low, result.high, result.n_labeled

    table = responses(300, ("old", "new"), samples=2)
    done = after_rounds(table, 40, 40)
    failures = (done["model"] == "old") & (done["truth"] == 0)
    volunteered = done.assign(label=done["label"].mask(failures, 0))
    assert figures(volunteered) == figures(done)
    assert "that no round drew" in llmeval.compare(volunteered, sequential=sequential).notes[0]
    complete = figures(table.assign(label=table["truth"]))
    assert figures(done.assign(label=done["truth"])) == pytest.approx(complete)


@pytest.mark.parametrize("sizes", [(60,), (60, 60)])
def test_a_sequential_comparison_leaves_out_new_rows_until_labels_speak_for_them(sizes):
    def compare(table):
        return llmeval.compare(table, "old", "new", sequential=True)

    table = responses(900, ("old", "new"))
    done = after_rounds(table.query("item < 600"), *sizes)
    grown = pd.concat([done, table.query("item >= 600")], ignore_index=True)
    chosen = llmeval.select(grown, 60)
    for waiting in map(compare, (grown, chosen.table)):
        assert waiting.low == pytest.approx(compare(done).low) and "600 rows" in waiting.notes[0]
    assert compare(filled(chosen)).n_unlabeled == 900 - sum(sizes) - 60


def test_a_sequential_comparison_takes_selects_own_draws_and_counts_a_lopsided_return_as_skips():
    def compare(table):
        return llmeval.compare(table, "old", "new", sequential=True)

    for seed in range(12):
        table = responses(1000, ("old", "new"), seed).eval("judge = 1 / (1 + exp(-4 * judge))")
        pilot = after_rounds(table, 200, goal="estimate")
        done = after_rounds(pilot, 300, goal="estimate")
        assert compare(done).n_labeled > 400
    lopsided = compare(done.assign(label=done["label"].where(done["judge"] > 0.99, pilot["label"])))
    assert lopsided.n_missing > 100


def test_the_remedy_for_unequal_chances_within_an_item_works():
    done = after_rounds(responses(300, ("old", "new"), samples=2), 100, 100, goal="estimate")
    with pytest.raises(llmeval.InputError, match="without --sequential"):
        llmeval.compare(done, sequential=True)
    assert llmeval.compare(done).paired


def test_an_items_rows_lie_together_in_a_selection_and_its_sheet(tmp_path):
    chosen = llmeval.select(responses(100, ("old", "new"), samples=2), 20)
    chosen.write_sheet(tmp_path / "sheet.csv")
    assert pd.read_csv(tmp_path / "sheet.csv")["item"].tolist() == chosen.rows["item"].astype(int).tolist()
    for rows in (chosen.rows, pd.read_csv(tmp_path / "sheet.csv")):
        items = rows["item"].to_numpy(int).reshape(20, 4)
        assert (items == items[:, :1]).all() and (np.diff(items[:, 0]) < 0).any()
        assert rows["model"][::4].nunique() == 2


def test_a_comparison_draws_whole_items_with_one_chance_in_each_cluster():
    table = responses(300, ("old", "new"), samples=2)
    done = after_rounds(table.assign(cluster=table["item"] // 3), 40, 40)
    assert done.groupby("item")["label"].count().value_counts().to_dict() == {0: 220, 4: 80}
    assert (done.groupby("cluster")["label_prob"].agg(np.ptp) < 1e-12).all() and np.ptp(
        done["label_prob"]
    ) > 0.05
    assert llmeval.compare(done).effective_labels is not None
    assert llmeval.compare(done, sequential=True).paired


def test_a_model_without_labels_gets_a_floor_beside_one_with_many():
    table = responses(1000, ("old", "new"))
    table["label"] = table["truth"].where((table["model"] == "old") & (table["item"] < 500))
    chance = after_rounds(table, 40, 40).query("model == 'new'")["label_prob"]
    assert chance.min() >= 0.49 * chance.mean()


def test_a_named_pair_spares_other_models_and_gives_unshared_items_the_floor():
    table = responses(300, ("a", "b", "c")).drop(index=range(30))
    table["label"] = table["truth"].where((table["model"] == "c") & (table["item"] < 30))
    done = after_rounds(table, 60, baseline="a", candidate="b")
    chance = done.groupby(["model", done["item"].astype(int) < 30])["label_prob"].mean()
    assert chance["b", True] == pytest.approx(0.1) and chance["a", False] == pytest.approx(chance["b", False])
    assert np.isnan(chance["c", False]) and done["label"][done["model"] == "c"].count() == 30
    assert llmeval.estimate(done)["estimate"].notna().all()


@pytest.mark.parametrize("goal", ["estimate", "compare"])
def test_models_on_different_items_share_the_labels_equally(goal):
    table = responses(600, ("a", "b")).query("(model == 'a') == (item < 200)")
    chosen = llmeval.select(table, 80, goal=goal)
    assert chosen.rows["model"].value_counts().to_dict() == {"a": 40, "b": 40}


def test_battles_between_the_pair_get_most_labels():
    table = responses(900).assign(model=[*"abc"] * 300, opponent=[*"bca"] * 300)
    chosen = llmeval.select(table, 90, baseline="b", candidate="a")
    chance = chosen.table.groupby("model")["label_prob"].mean()
    assert chance.tolist() == pytest.approx([0.2, 0.05, 0.05])
    assert np.isfinite(llmeval.compare(after_rounds(filled(chosen), 60), "a", "b").estimate)


@pytest.mark.parametrize("truth", [1.0, 4.0, "ratings"])
def test_any_kind_of_label_gets_a_second_round(truth):
    table = responses()
    table["truth"] = table["judge"].round().clip(1, 5) if truth == "ratings" else truth
    chance = after_rounds(table, 60, 60)["label_prob"]
    assert chance.mean() == pytest.approx(0.2, abs=0.01) and chance.max() < 2 * chance.min()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows, {"n": 0}, "whole number"),
        (lambda rows: rows, {"n": 2.5}, "whole number"),
        (lambda rows: rows, {"goal": "rank"}, "goal cannot be"),
        (lambda rows: rows, {"goal": "compare"}, "needs two models"),
        (lambda rows: rows, {"baseline": "x"}, "no model 'x'"),
        (lambda rows: rows.drop(columns="item"), {}, "the table has none"),
        (lambda rows: rows.assign(status="failed", judge=np.nan), {}, "every request failed"),
        (lambda rows: rows.assign(draw_prob=0.5), {}, "but not 'draw_round'"),
        (lambda rows: llmeval.select(rows, 5).table.assign(draw_prob="high"), {}, "did not write"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(llmeval.InputError, match=message):
        llmeval.select(change(responses(20)), **{"n": 5} | options)


def test_select_narrows_the_interval_on_a_reward_model(data_dir):
    rows = pd.read_parquet(data_dir / "judged/math_reward_model.parquet")
    variances = []
    for seed in range(12):
        table = (
            rows.sample(2000, replace=True, random_state=seed).reset_index(drop=True).assign(item=range(2000))
        )
        table = table.assign(truth=table["label"], label=np.nan)
        variances.append(
            [llmeval.estimate(after_rounds(table, *sizes))["se"][0] ** 2 for sizes in ([300], [100, 200])]
        )
    uniform, active = np.mean(variances, axis=0)
    assert uniform / active > 1.3


def test_rows_added_since_the_last_round_change_no_estimate(caplog):
    done = after_rounds(responses(300), 60)
    later = responses(100, seed=1).eval("item = item + 300").eval("judge = judge - 3")
    pd.testing.assert_frame_equal(llmeval.estimate(pd.concat([done, later])), llmeval.estimate(done))
    assert "Left out: 100 rows" in caplog.text


def test_a_report_says_once_which_labels_it_does_not_count(tmp_path, caplog):
    done = after_rounds(responses(300, ("old", "new")), 60)
    done.loc[done.index[done["label"].isna()][0], "label"] = 0.0
    page = llmeval.write_report(done, tmp_path / "report.md").path.read_text()
    assert page.count("that no round drew") == 1 and "no round drew" not in caplog.text
