"""Which traffic and which labels a live verdict is about."""

import numpy as np
import pandas as pd
import pytest

from llmeval import ABTest
from tests.online.test_experiment import answers, run, started, traffic


def test_a_sorted_delivery_is_sampled_throughout():
    rows = traffic(4000, np.where(np.arange(4000)[:, None] < 1000, [0.4, 0.9], [0.8, 0.5]))
    ab = started(rows)
    todo = ab.request(200)
    ab.label(answers(todo, rows))
    assert (todo["item"].astype(int) < 1000).mean() == pytest.approx(0.25, abs=0.1)
    assert ab.status().low < -0.1 < ab.status().high and ab.status().verdict != "better"


def test_traffic_that_labelers_fell_behind_on_counts_in_full():
    early, late = (
        traffic(1000, (0.4, 0.9)),
        traffic(9000, (0.8, 0.6), seed=1).assign(item=lambda frame: "late" + frame["item"]),
    )
    ab = run(early, rounds=4)
    ab.add(late.drop(columns="label"))
    assert ab.status().verdict == "better" and "Not counted yet: 9,000 items" in str(ab.status())
    ab.label(answers(ab.request(60), late))
    status = ab.status()
    assert status.verdict == "inconclusive" and status.low < -0.13 < status.high and status.estimate < 0
    assert status.p_value > 0.05 and ab.replay().status() == status


@pytest.mark.parametrize("n_missing", [0, 25])
def test_the_verdict_is_that_of_all_labels_in_hand(n_missing):
    early, late = (
        traffic(500, (0.3, 0.8)),
        traffic(1000, (0.8, 0.5), seed=1).assign(item=lambda frame: "late" + frame["item"]),
    )
    ab = run(early, rounds=2)
    ab.add(late.drop(columns="label"))
    ab.label(answers(ab.request(200), late)[2 * n_missing :])
    status = ab.status()
    assert [record.verdict for record in status.history] == ["better", "inconclusive"]
    assert (status.verdict, status.p_value > 0.05) == ("inconclusive", True)
    assert status.next_step != "ship" and status.low < -0.033 < status.high and status.estimate < 0.1


@pytest.mark.parametrize("declared_in", ["column", "design"])
def test_a_sample_ratio_mismatch_withholds_the_verdict(declared_in):
    rows = traffic(6000, (0.6, 0.6), split=0.5)
    rows = rows.assign(candidate_share=0.5) if declared_in == "column" else rows
    lost = (rows["model"] == "new") & (rows["label"] == 0) & (np.arange(6000) % 3 > 0)
    options = {"candidate_share": 0.5} if declared_in == "design" else {}
    ab = run(rows[~lost], paired=False, **options)
    status = ab.status()
    assert (status.verdict, status.sample_ratio_mismatch, status.history) == ("inconclusive", True, ())
    assert "sample-ratio mismatch" in status.decision and status.labels_needed is None
    ab.add(rows[lost].drop(columns="label").sample(frac=1, random_state=0))
    assert (
        ab.status().sample_ratio_mismatch
        and not run(rows, paired=False, **options).status().sample_ratio_mismatch
    )
    assert run(rows[~lost], paired=False, failures="ignore", **options).status().verdict == "better"


def test_pairs_that_never_complete_count_at_their_worst():
    rows = traffic(3000, (0.6, 0.6))
    arrived = rows[(rows["model"] == "old") | (rows["label"] == 1) | (np.arange(6000) % 3 == 0)]
    status = run(arrived).status()
    assert status.verdict == "inconclusive" and status.low < 0 and "count at their worst" in str(status)
    assert run(arrived, failures="ignore").status().verdict == "better"


@pytest.mark.parametrize("split", [None, 0.5])
def test_failed_requests_count_at_their_worst_until_they_are_answered(split):
    rows = traffic(4000, (0.6, 0.6), split)
    failed = (rows["model"] == "new") & (rows["label"] == 0) & (np.arange(len(rows)) % 3 > 0)
    logged = rows.assign(status=np.where(failed, "failed", "ok"), judge=rows["judge"].mask(failed))
    ab = run(logged, paired=not split)
    status = ab.status()
    assert status.verdict == "inconclusive" and status.low < 0 and status.n_missing > 40
    assert status.pending == 0 and "failed requests" in str(status)
    assert run(logged, paired=not split, failures="ignore").status().verdict == "better"
    assert abs(run(logged, paired=not split, failures="wrong").status().estimate) < 0.1
    assert [ab.add(rows[failed].drop(columns="label")) for _ in range(2)] == [failed.sum(), 0]
    assert 40 < ab.label(answers(ab.pending(), rows)) < status.n_missing and ab.status().n_missing == 0
    assert ab.status().high < status.high - 0.1 and ab.replay().status() == ab.status()
    assert ab.table(every_row=True)["judge"].notna().all()


def test_a_one_sided_test_that_is_far_behind_stops_asking(caplog):
    ab = run(traffic(accuracy=(0.8, 0.3)), alternative="greater")
    status = ab.status()
    assert (status.verdict, status.next_step, status.labels_needed) == ("inconclusive", "roll back", None)
    assert "far behind" in status.decision and status.n_labeled <= 100 and "Drew nothing" in caplog.text


def test_max_labels_ends_the_requests_and_narrows_the_last_interval():
    rows = traffic(accuracy=(0.6, 0.6))
    planned, open_ended = run(rows, max_labels=200).status(), run(rows, rounds=4).status()
    assert (planned.n_labeled, planned.next_step, open_ended.next_step) == (200, "roll back", "label more")
    assert planned.high - planned.low < 0.92 * (open_ended.high - open_ended.low)


def arms(accuracy, split, n=4500):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"item": np.arange(n).repeat(3).astype(str), "model": ["old", "b", "c"] * n})
    rows["label"] = 1.0 * (rng.random((n, 3)) < accuracy).ravel()
    rows["judge"] = abs(rows["label"] - (rng.random(3 * n) < 0.05))
    return rows.iloc[3 * np.arange(n) + rng.integers(3, size=n)] if split else rows


@pytest.mark.parametrize("split", [False, True])
def test_candidates_share_the_baseline_and_a_worse_one_is_dropped(split):
    rows, ab = arms((0.6, 0.85, 0.1), split), ABTest("old", ["b", "c"], paired=not split, items_per_label=5)
    first, later = np.array_split(np.arange(len(rows)), 2)
    ab.add(rows.iloc[first].drop(columns="label"))
    todo = ab.request(80)
    assert todo["model"].value_counts().between(75, 80).all()
    ab.label(answers(todo, rows))
    ab.add(rows.iloc[later].query("model != 'c'").drop(columns="label"))
    for _ in range(2):
        todo = ab.request(80)
        assert set(todo["model"]) == {"old", "b"}
        ab.label(answers(todo, rows))
    good, bad = ab.status(candidate="b"), ab.status(candidate="c")
    assert (good.verdict, good.next_step, bad.verdict, bad.next_step) == (
        "better",
        "ship",
        "worse",
        "roll back",
    )
    assert good.low < 0.25 < good.high and ab.replay().status("b") == good
    assert set(ab.table()["model"]) == {"old", "b", "c"}
    with pytest.raises(ValueError, match="b, c"):
        ab.status()


def test_several_candidates_divide_alpha():
    rows = arms((0.6, 0.7, 0.7), False, 200).drop(columns="judge")
    together = ABTest("old", ["b", "c"], items_per_label=1)
    alone = ABTest("old", "b", items_per_label=1, alpha=0.025)
    for ab, own in ((together, rows), (alone, rows.query("model != 'c'"))):
        ab.add(own.drop(columns="label"))
        ab.label(answers(ab.request(200), own))
    assert together.status("b").low == pytest.approx(alone.status().low)
    assert together.status("b").e_value == pytest.approx(alone.status().e_value / 2)


def test_traffic_goes_on_without_a_candidate_that_is_no_longer_served():
    rows, ab = arms((0.6, 0.6, 0.0), False, 600), ABTest("old", ["b", "c"], items_per_label=5)
    ab.add(rows[:900].drop(columns="label"))
    ab.label(answers(ab.request(10**30), rows))
    ab.add(rows[900:].query("model != 'c'").drop(columns="label"))
    assert len(ab.request(60)) == 120 and ab.replay().status("b") == ab.status("b")


@pytest.mark.parametrize(
    ("after", "mismatch"),
    [((0.8, 0.2, 0), False), ((0.6, 0.4, 0), False), ((0.75, 0.25, 0), False), ((0.85, 0.15, 0), True)],
)
def test_a_dropped_candidates_traffic_may_go_to_the_others(after, mismatch):
    ab, rng = ABTest("old", ["b", "c"], paired=False, candidate_share=0.4), np.random.default_rng(0)

    def serve(day, n, shares):
        models = rng.choice(ab.design.arms, n, p=shares).tolist()
        ab.add([{"item": f"{day}-{item}", "model": model} for item, model in enumerate(models)])

    serve(0, 3000, (0.6, 0.2, 0.2))
    todo = ab.request(50)
    ab.label(todo.assign(label=todo["model"] != "c"))
    ab.request(0)
    serve(1, 10_000, after)
    status = ab.status("b")
    assert status.sample_ratio_mismatch == mismatch == ("Next: find out why rows are missing" in str(status))


@pytest.mark.parametrize(
    ("share", "n", "note"),
    [(None, 400, "No split was declared"), (0.5, 400, "cannot yet rule out"), (0.5, 8000, None)],
)
def test_a_verdict_on_split_traffic_says_whether_lost_rows_could_explain_it(share, n, note):
    ab = ABTest("old", "new", paired=False, items_per_label=1, candidate_share=share)
    ab.add([{"item": item, "model": ("old", "new")[item % 2]} for item in range(n)])
    todo = ab.request(200)
    ab.label(todo.assign(label=(todo["model"] == "new") & (np.arange(len(todo)) // 2 % 8 == 0)))
    about_loss = [text for text in ab.status().notes if "lost" in text]
    assert ab.status().verdict == "better" and [note in text for text in about_loss] == (
        [True] if note else []
    )
