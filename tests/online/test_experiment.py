import dataclasses
import math

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError


def traffic(n=1500, accuracy=(0.5, 0.8), split=None, seed=0):
    """Rows with their true labels. With `split`, each item is served by one model."""
    rng = np.random.default_rng(seed)
    label = 1.0 * (rng.random((n, 2)) < accuracy).ravel()
    rows = pd.DataFrame(
        {"item": np.arange(n).repeat(2).astype(str), "model": ["old", "new"] * n, "label": label}
    )
    rows["judge"] = abs(label - (rng.random(2 * n) < 0.05))
    return rows if split is None else rows.iloc[2 * np.arange(n) + (rng.random(n) < split)]


def started(rows, **options):
    ab = ABTest("old", "new", **{"items_per_label": 5} | options)
    ab.add(rows.drop(columns="label"))
    return ab


def answers(todo, rows):
    return todo.merge(rows[["item", "model", "label"]])


def run(rows, rounds=6, **options):
    ab = started(rows, **options)
    for _ in range(rounds):
        ab.label(answers(ab.request(50), rows))
    return ab


@pytest.fixture(params=["paired", "split"])
def rows_and_options(request):
    if request.param == "paired":
        return traffic(), {}
    return traffic(3000, split=0.4), {"paired": False}


def test_a_better_candidate_wins_and_the_result_can_be_replayed(rows_and_options, tmp_path):
    rows, options = rows_and_options
    ab = run(rows, **options)
    status = ab.status()
    assert (status.verdict, status.pending, [record.verdict for record in status.history]) == (
        "better",
        0,
        ["better"],
    )
    assert status.low < 0.3 < status.high and status.first_crossing <= status.history[0].n_labeled
    assert status.n_labeled + status.n_unlabeled == rows["item"].nunique()
    run(rows, path=tmp_path / "ab.db", **options).close()
    assert ABTest.open(tmp_path / "ab.db").status() == status == ab.replay().status()
    with pytest.raises(dataclasses.FrozenInstanceError):
        status.pending = 1


def test_the_table_carries_each_rows_chance(rows_and_options):
    rows, options = rows_and_options
    table = run(rows, **options).table(every_row=True)
    assert (
        table[["item", "model", "judge"]].to_numpy().tolist()
        == rows.drop(columns="label").to_numpy().tolist()
    )
    assert table["label_prob"].sum() == pytest.approx(table["label"].count())
    assert llmeval.read_scores(table)["label"].count() == table["label"].count()


def test_an_experiment_without_labels_says_so():
    ab = ABTest("old", "new")
    assert ab.request(3).columns.tolist() == ["item", "model"] and ab.table().empty
    assert ab.label(ab.request(3).assign(label=1.0)) == 0
    for status in (ab.status(), (ab.add(traffic(50)[["item", "model"]]), ab.request(9), ab.status())[-1]):
        assert (status.verdict, status.e_value, status.n_labeled) == ("inconclusive", 1, 0)
        assert math.isnan(status.estimate) and "nan" not in str(status)
    assert (status.pending, status.blocks_ready) == (2, 0)


def test_blocks_are_consecutive_arrivals_however_rows_are_delivered():
    rows = traffic(103)
    whole, pieces = started(rows), ABTest("old", "new", items_per_label=5)
    for part in (rows[::2], rows[:41], rows[30:], rows):
        pieces.add(part.drop(columns="label"))
    todo = whole.request(99)
    assert todo.equals(pieces.request(99))
    assert sorted(todo["item"].astype(int) // 5) == np.arange(20).repeat(2).tolist()


def test_the_order_in_which_labels_return_changes_nothing():
    rows = traffic(300)
    first, second = started(rows), started(rows)
    first.label(answers(first.request(60), rows))
    shuffled = answers(second.request(60), rows).sample(frac=1, random_state=0)
    for start in range(0, 120, 40):
        second.label(shuffled[start : start + 50])
    assert first.status() == second.status()


def test_withholding_the_candidates_wrong_answers_wins_it_nothing():
    rows = traffic(accuracy=(0.5, 0.5))
    ab = started(rows)
    labels = answers(ab.request(300), rows)
    ab.label(labels.query("model == 'old' or label == 1"))
    status = ab.status()
    assert status.verdict == "inconclusive" and status.low < 0
    assert status.pending == len(labels.query("model == 'new' and label == 0")) == len(ab.pending())


def test_status_names_the_labels_that_hold_a_verdict_back():
    rows = traffic(accuracy=(0.2, 0.9))
    ab = started(rows)
    labels = answers(ab.request(40), rows)
    ab.label(labels[36:])
    missing = pd.DataFrame(ab.status().holding_back)
    assert ab.status().verdict == "inconclusive" and 0 < len(missing) <= 36
    ab.label(answers(missing[["item", "model"]], rows))
    assert (ab.status().verdict, ab.status().holding_back) == ("better", ())


def test_requests_still_out_do_not_undo_a_verdict():
    ab = run(traffic(), rounds=3)
    before = ab.status()
    ab.request(100)
    after = ab.status()
    assert (after.verdict, after.low, after.high, after.pending) == ("better", before.low, before.high, 100)


def test_unrequested_labels_are_kept_and_never_count():
    rows = traffic(300, (0.5, 0.5))
    flattering = rows.assign(label=rows["model"] == "new")
    ab = ABTest("old", "new", items_per_label=5)
    ab.add(flattering)
    assert ab.label(flattering) == 0
    ab.label(answers(ab.request(50), rows))
    assert ab.add(flattering) == 0
    assert dataclasses.replace(ab.status(), unrequested_labels=0) == run(rows, rounds=1).status()
    assert ab.status().unrequested_labels == ab.table(every_row=True)["unrequested_label"].count() == 600


def test_a_correction_recomputes_the_verdict_and_the_record_stays():
    rows = traffic(accuracy=(0, 1))
    ab = started(rows)
    todo = ab.request(30)
    ab.label(answers(todo, rows))
    assert ab.label(todo.assign(label=1)) == 30
    status = ab.status()
    assert (
        [record.verdict for record in status.history]
        == ["better", status.verdict]
        == ["better", "inconclusive"]
    )
    assert (status.corrections_for_baseline, status.corrections_for_candidate) == (30, 0)
    assert ab.replay().status() == status


def test_an_old_sheet_undoes_no_correction_unless_asked_to(caplog):
    rows = traffic(accuracy=(0, 1))
    ab = started(rows)
    sheet = answers(ab.request(30), rows)
    ab.label(sheet)
    first = ab.status()
    ab.label(sheet.assign(label=1))
    corrected = ab.status()
    assert ab.label(sheet) == 0 and ab.status() == corrected and "Passed over 30 labels" in caplog.text
    assert ab.label(sheet, revert=True) == 30
    assert ab.label(sheet.assign(label=1)) == 0
    assert ab.status() == first == ab.replay().status()


def test_old_unrequested_labels_are_not_stored_again():
    rows = traffic(20)
    ab = ABTest("old", "new")
    for delivery in (rows, rows.assign(label=1 - rows["label"])) * 2:
        ab.add(delivery)
    assert ab.status().unrequested_labels == 80


def test_estimates_ignore_the_backlog_and_labels_that_returned_selectively():
    rows = traffic(8000, (0.6, 0.6)).assign(judge=0.5)
    ab = run(rows)
    late = answers(ab.request(500), rows)
    ab.label(late[(late["label"] == 1) | (late["model"] == "old")])
    ab.label(rows.tail(100).assign(label=1))
    found = llmeval.estimate(ab.table())
    assert found["n_labeled"].between(300, 320).all()
    assert ((found["low"] < 0.6) & (found["high"] > 0.6)).all()


def test_estimates_of_a_ramp_are_on_the_same_traffic():
    time = np.linspace(0, 1, 8000)
    rows = traffic(8000, (0.2 + 0.6 * time)[:, None], 0.1 + 0.8 * time)
    found = llmeval.estimate(run(rows, 15, paired=False).table())
    assert np.ptp(found["estimate"]) < 3 * math.hypot(*found["se"]) < 0.07


def test_split_traffic_that_is_not_comparable_is_refused():
    task = np.random.default_rng(1).integers(2, size=2000)
    share = np.where(task, 0.7, 0.3)
    rows = traffic(2000, split=share).assign(task=task).drop(columns="label")
    ab = ABTest("old", "new", paired=False)
    with pytest.raises(InputError, match="share of task"):
        ab.add(rows)
    declared = rows.assign(candidate_share=share)
    with pytest.raises(InputError, match="sorted by 'judge'"):
        ab.add(declared.sort_values("judge"))
    assert (ab.add(declared), ab.add(declared.sort_values("judge"))) == (2000, 0)


def test_random_split_traffic_may_be_sorted_by_model_and_task():
    rows = traffic(20_000, split=0.5).drop(columns="label")
    by_model = rows.groupby("model").cumcount()
    rows = rows.assign(task=by_model < np.where(rows["model"] == "old", 4900, 5100))
    assert ABTest("old", "new", paired=False).add(rows.sort_values(["model", "task"])) == 20_000


def test_margin_direction_and_bounds():
    rows = traffic(accuracy=(0.6, 0.6))
    assert run(rows, margin=0.2).status().verdict == "not worse"
    rows = traffic().eval("label = 1 + 4 * label")
    status = run(rows, bounds=(1, 5), higher_is_better=False).status()
    assert status.verdict == "worse" and status.low < 1.2 < status.high


def test_the_forecast_of_labels_is_of_the_right_size():
    rows = traffic(6000, (0.5, 0.56), seed=3)
    early = run(rows, rounds=2, items_per_label=10).status()
    needed = run(rows, rounds=12, items_per_label=10).status().first_crossing
    assert early.verdict == "inconclusive" and 1 / 3 < (100 + early.labels_needed) / needed < 3


def test_a_ramp_up_on_drifting_traffic_is_no_win():
    time = np.linspace(0, 1, 6000)
    rows = traffic(6000, 0.1 + 0.8 * time[:, None], split=np.where(time < 0.1, 0, time))
    status = run(rows, rounds=12, paired=False).status()
    assert status.verdict == "inconclusive" and abs(status.estimate) < 0.08
    assert "never served side by side" in str(status)


def test_split_traffic_that_was_sorted_by_model_still_fills_blocks():
    rows = traffic(1000, split=0.5).sort_values("model", kind="stable")
    assert len(started(rows, paired=False).request(100)) == 200


def test_a_judge_may_join_later_and_failed_requests_may_be_retried():
    rows = traffic(200).drop(columns="label")
    ab = ABTest("old", "new", items_per_label=5)
    assert ab.add(rows[:100].drop(columns="judge").assign(status=["failed"] + ["ok"] * 99)) == 100
    ab.label(ab.request(20).assign(label=1))
    assert ab.add(rows[:1]) + ab.add(rows[100:].assign(judge_b=2.0)) == 301
    assert len(ab.request(99)) == 60 and ab.status().judges == ("judge", "judge_b")
    assert ab.replay().status() == ab.status()


def test_a_log_may_come_again_after_its_judges_have_caught_up(caplog):
    rows = traffic(40).drop(columns="label")
    ab = ABTest("old", "new")
    ab.add(rows[:40].assign(judge=rows["judge"][:30]))
    assert ab.add(rows) == 40 and "new scores of 10 rows" in caplog.text
    assert ab.add(rows.drop(columns="judge")) == 0
    assert ab.table(every_row=True)["judge"].isna().sum() == 10


def test_status_explains_settings_that_can_never_give_a_win():
    assert "--unpaired" in str(started(traffic(50, split=0.5)).status())
    assert "only be found worse" in str(ABTest("a", "b", alternative="less").status())
    with pytest.raises(InputError, match="name is empty"):
        ABTest("", "new")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(judge=0.5), "conflicts in 'judge'"),
        (lambda rows: rows.assign(response="another"), "conflicts in 'response'"),
        (
            lambda rows: pd.concat([rows[20:].assign(sample=0), rows[20:].assign(sample=1)]),
            "several samples",
        ),
        (lambda rows: rows.replace("new", "newer"), "'newer'"),
        (lambda rows: rows.drop(columns="item"), "no column 'item'"),
        (lambda rows: rows.assign(task="a"), "'task'"),
        (lambda rows: rows.assign(weight=2), "'weight'"),
        (lambda rows: rows.assign(label=2), "bounds"),
    ],
)
def test_a_bad_delivery_is_refused_whole(spoil, message):
    rows = traffic(20).assign(response="text")
    ab = started(rows[:20])
    with pytest.raises(InputError, match=message):
        ab.add(spoil(rows.drop(columns="label")))
    assert len(ab.table(every_row=True)) == 20


@pytest.mark.parametrize(
    ("last", "message"),
    [({"label": 7}, "bounds"), ({"item": "x"}, "matches no row"), ({"label": 0}, "conflict")],
)
def test_a_bad_sheet_is_refused_whole(last, message):
    ab = started(traffic(20))
    labels = ab.request(4).assign(label=1)
    with pytest.raises(InputError, match=message):
        ab.label(pd.concat([labels, labels[:1].assign(**last)], ignore_index=True))
    assert ab.status().pending == 4


@pytest.mark.parametrize(
    "options",
    [{"items_per_label": 0}, {"items_per_label": 2.5}, {"seed": -1}, {"bounds": (1, 1)}, {"margin": 2}],
)
def test_bad_settings_leave_no_file(options, tmp_path):
    with pytest.raises(InputError):
        ABTest("old", "new", path=tmp_path / "ab.db", **options)
    assert not list(tmp_path.iterdir())


def test_a_declared_change_of_split_is_never_spanned():
    # Traffic is hard while the candidate serves a fifth of it, and easy while it serves four fifths.
    rows = pd.DataFrame(
        {"item": np.arange(2000).astype(str), "candidate_share": np.tile([0.2, 0.8], 200).repeat(5)}
    )
    rows["model"] = np.where(np.random.default_rng(0).random(2000) < rows["candidate_share"], "new", "old")
    rows["label"] = rows["candidate_share"] > 0.5
    assert run(rows, paired=False).status().verdict == "inconclusive"
    assert run(rows.drop(columns="candidate_share"), paired=False).status().verdict == "better"
