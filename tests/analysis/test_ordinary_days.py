"""Tables as teams really make them. benchmarks/ordinary_days.py measures the error rates on real data."""

import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, compare, estimate, gate, mean, plan, rank

PAIR = ("old", "new")
BOTH_TESTS = pytest.mark.parametrize("sequential", [False, True])


def equal_models(items=1500, accuracy=None, seed=0):
    """Both are right on 70% of the items, and tend to fail on the same ones."""
    random = np.random.default_rng(seed)
    accuracy = random.beta(0.7, 0.3, items) if accuracy is None else accuracy
    label = 1.0 * (random.random(2 * items) < np.repeat(accuracy, 2))
    judge = abs(label - (random.random(2 * items) < 0.1))
    return pd.DataFrame(
        {"item": np.arange(items).repeat(2), "model": PAIR * items, "label": label, "judge": judge}
    )


def uniform(table, by="item", seed=1):
    codes = table[by].to_numpy() if by else np.arange(len(table))
    return np.random.default_rng(seed).random(codes.max() + 1)[codes]


def labeled(table, kept):
    return table.assign(label=table["label"].where(kept))


def hard_for_new(table, share=0.4):
    return (table["model"] == "new") & (table["label"] == 0) & (uniform(table, None, 2) < share)


def failing(table, fails):
    blank = {name: table[name].mask(fails) for name in ("label", "judge")}
    return table.assign(status=np.where(fails, "failed", "ok"), **blank)


def ends(result):
    return result.low, result.high


@BOTH_TESTS
def test_each_end_is_that_of_the_table_filled_at_its_worst(sequential):
    table = equal_models()
    fails = hard_for_new(table)
    result = compare(failing(table, fails), *PAIR, sequential=sequential)
    wrong, right = (
        compare(table.assign(label=table["label"].mask(fails, value)), *PAIR, sequential=sequential)
        for value in (0, 1)
    )
    assert ends(result) == pytest.approx((wrong.low, right.high))
    assert (result.verdict, result.n_missing) == ("inconclusive", fails.sum())
    assert result.p_value > 0.05 and "Repeat the run" in result.notes[0] and "wider" in result.notes[1]
    as_wrong = compare(failing(table, fails), *PAIR, sequential=sequential, failures="wrong")
    assert (as_wrong.estimate, *ends(as_wrong)) == pytest.approx((wrong.estimate, *ends(wrong)))
    assert compare(failing(table, fails), *PAIR, sequential=sequential, failures="ignore").verdict == "better"


@BOTH_TESTS
@pytest.mark.parametrize("passed_over", [False, True])
def test_failures_count_when_few_rows_have_labels(sequential, passed_over):
    table = equal_models(6000)
    fails = hard_for_new(table)
    shown = (uniform(table) < 0.3) & ~(passed_over & fails.groupby(table["item"]).transform("any"))
    table = failing(labeled(table, shown), fails)
    assert compare(table, *PAIR, sequential=sequential, failures="ignore").verdict == "better"
    for failures in ("unknown", "wrong"):
        result = compare(table, *PAIR, sequential=sequential, failures=failures)
        assert result.low < 0 < result.high


def test_failures_that_count_as_wrong_take_their_exact_share():
    table = (
        equal_models()
        .query("model == 'new'")
        .drop(columns="judge")
        .assign(judge=np.nan, task=np.arange(1500) % 2)
    )
    fails = hard_for_new(table)
    table = failing(labeled(table, uniform(table) < 0.1 + 0.3 * table["task"]), fails)
    found = estimate(table, by="task", failures="wrong")
    expected = table.groupby("task")["label"].mean() * (1 - fails.groupby(table["task"]).mean())
    assert found["estimate"].tolist() == pytest.approx(expected.tolist())
    unknown = estimate(table, by="task")
    assert (unknown["low"] == found["low"]).all() and (unknown["high"] > found["high"] + 0.05).all()


def test_a_plan_says_that_labels_cannot_make_up_for_failures():
    table = equal_models()
    fails = hard_for_new(table)
    assert f"retry the {fails.sum()} failed requests" in str(plan(failing(table, fails), gap=0.05))
    assert "retry" not in str(plan(failing(table, fails), width=0.1, model="old"))


def test_failures_cannot_make_a_loss_either():
    table = equal_models()
    table = failing(table, hard_for_new(table))
    assert compare(table, "new", "old").verdict == "inconclusive"
    assert compare(table, *PAIR, higher_is_better=False).verdict == "inconclusive"


def test_a_few_failures_do_not_hide_a_real_gap():
    table = equal_models()
    table.loc[hard_for_new(table, 0.3), ["label", "judge"]] = 1.0
    result = compare(failing(table, uniform(table, None) < 0.003), *PAIR)
    assert result.verdict == "better" and result.p_value < 0.001


@BOTH_TESTS
def test_rows_and_labels_that_were_dropped_in_silence_count_as_missing(sequential):
    table = equal_models()
    fails = hard_for_new(table)
    known = ends(compare(failing(table, fails), *PAIR, sequential=sequential))
    for spoiled in (table[~fails], labeled(table, ~fails)):
        result = compare(spoiled, *PAIR, sequential=sequential)
        at_face_value = compare(spoiled, *PAIR, sequential=sequential, failures="ignore")
        assert ends(result) == pytest.approx((min(known[0], at_face_value.low), known[1]))
        assert result.verdict == "inconclusive" and "new lacks" in " ".join(result.notes)


@pytest.mark.parametrize("share_drawn", [0.4, 1])
def test_a_few_blanks_beside_labels_are_skipped_whatever_the_other_model_did(share_drawn):
    table = equal_models(accuracy=np.full(1500, 0.7)).drop(columns="judge")
    drawn = uniform(table) < share_drawn
    blank = hard_for_new(table) & drawn
    result = compare(labeled(table, drawn & ~blank), *PAIR)
    assert (result.verdict, result.n_missing) == ("inconclusive", blank.sum())
    assert compare(labeled(table, drawn & ~blank), *PAIR, failures="ignore").verdict == "better"
    assert not compare(labeled(table, uniform(table, None) < 0.9), *PAIR).n_missing


def test_a_few_blanks_of_one_model_are_skipped_in_split_traffic():
    table = equal_models(3000).drop(columns="judge").assign(item=range(6000))
    blank = hard_for_new(table)
    result = compare(labeled(table, ~blank), *PAIR)
    assert (result.verdict, result.n_missing) == ("inconclusive", blank.sum())
    for rates in ({"old": 0.9, "new": 0.9}, {"old": 0.2, "new": 0.6}):
        assert not compare(labeled(table, uniform(table) < table["model"].map(rates)), *PAIR).n_missing


def test_single_samples_that_were_dropped_or_left_blank_count_as_missing():
    table = equal_models(1200, np.random.default_rng(3).beta(0.7, 0.3, 300).repeat(4)).drop(columns="judge")
    table = table.assign(item=table["item"] // 4, sample=table["item"] % 4)
    fails = hard_for_new(table)
    known = ends(compare(failing(table.assign(judge=np.nan), fails), *PAIR))
    for spoiled in (table[~fails], labeled(table, ~fails)):
        assert ends(compare(spoiled, *PAIR)) == pytest.approx(known, abs=0.002)
    assert not compare(table[uniform(table, None) < 0.9], *PAIR).n_missing
    assert not compare(labeled(table, table["sample"] == 0), *PAIR).n_missing


def test_scores_written_over_are_found_after_a_label_was_corrected():
    table = equal_models()
    drawn = uniform(table) < 0.2
    lenient = table["label"].mask(hard_for_new(table, 0.6), 1.0)
    table = labeled(table.assign(judge=lenient.mask(drawn, table["label"])), drawn)
    table.loc[table.index[drawn][:2], "label"] = 1 - table["label"]
    result = compare(table, *PAIR)
    assert result.verdict == "inconclusive" and "judge match the labels of new" in " ".join(result.notes)


def test_two_tables_of_one_name_are_compared_whatever_their_items(tmp_path):
    for name, rows in equal_models(200).groupby("model"):
        rows.assign(model="m", item=rows.index).to_csv(tmp_path / f"{name}.csv", index=False)
    assert not compare([tmp_path / "old.csv", tmp_path / "new.csv"], *PAIR).paired


def test_a_shorter_run_or_a_random_subset_is_compared_on_its_items():
    table = equal_models(accuracy=np.linspace(1, 0.2, 1500))
    for absent in (table["item"] > 1100, uniform(table) < 0.3):
        result = compare(table[~absent | (table["model"] == "old")], *PAIR)
        assert ends(result) == pytest.approx(ends(compare(table[~absent], *PAIR)))


def ramp():
    table = equal_models(8000, np.linspace(0.5, 0.9, 8000))
    return table.iloc[2 * np.arange(8000) + (uniform(table)[::2] < np.linspace(0.1, 0.5, 8000))]


def test_a_ramp_on_drifting_traffic_is_no_win():
    result = compare(ramp(), *PAIR)
    assert result.low < 0 < result.high and "same periods" in " ".join(result.notes)
    shuffled = ramp().sample(frac=1, random_state=0)
    assert compare(shuffled, *PAIR).verdict == "inconclusive"
    assert compare(shuffled.assign(item=range(len(shuffled))), *PAIR).verdict == "better"
    with pytest.raises(InputError, match="shares of the traffic change"):
        compare(ramp(), *PAIR, sequential=True, assume="label-shift")


@pytest.mark.parametrize(
    ("column", "unit"),
    [
        ("prompt", "question"),
        ("question_id", "question_id"),
        ("user_id", "user_id"),
        ("Session ID", "Session ID"),
    ],
)
def test_rows_of_one_question_or_user_are_one_unit(column, unit):
    table = equal_models(800, np.random.default_rng(3).beta(0.3, 0.3, 100).repeat(8))
    shared = table.assign(**{column: "value " + (table["item"] // 8).astype(str)})
    clustered = table.assign(cluster=table["item"] // 8)
    found = estimate(shared)
    pd.testing.assert_frame_equal(found.drop(columns="unit"), estimate(clustered).drop(columns="unit"))
    assert found["unit"][0] == unit and (found["se"] > 1.8 * estimate(table)["se"]).all()
    assert f"same {unit} count as one draw" in str(compare(shared, *PAIR))


def test_a_common_greeting_a_template_and_a_run_id_are_no_units():
    table = equal_models()
    greeting = table.assign(prompt=table["item"].astype(str).mask(uniform(table) < 0.05, "Hello"))
    by_task = table.assign(task=table["item"] % 2)
    assert compare(by_task.assign(question_id=table["item"] // 2), *PAIR) == compare(by_task, *PAIR)
    for rows in (greeting, table.assign(prompt=table["item"] % 3), table.assign(session_id=table["model"])):
        assert compare(rows, *PAIR) == compare(table, *PAIR)


def test_a_heavy_user_slows_the_sequential_test_unless_users_count_alike():
    table = equal_models(3000).assign(user_id=lambda rows: (rows["item"] // 5).clip(upper=400))
    by_item, by_user = (compare(table, *PAIR, sequential=True, mean_over=over) for over in (None, "units"))
    assert "--mean-over units" in by_item.notes[-1] and np.ptp(ends(by_user)) < 0.2
    users = table.groupby(["model", "user_id"])["label"].mean().groupby("model").mean()
    assert compare(table, *PAIR, mean_over="units").estimate == pytest.approx(users["new"] - users["old"])


@BOTH_TESTS
def test_labels_in_one_stretch_do_not_speak_for_a_judge_that_changed(sequential):
    table = equal_models(3000)
    early = table["item"] < 1000
    table = labeled(table, early & (uniform(table) < 0.3))
    result = compare(table, *PAIR, sequential=sequential)
    early_rows = compare(table[table["item"] <= table.dropna()["item"].max()], *PAIR, sequential=sequential)
    assert result.n_labeled + result.n_unlabeled == 3000 and "must also hold without them" in result.notes[0]
    assert result.low <= early_rows.low + 0.01 and result.high >= early_rows.high - 0.01
    with pytest.raises(InputError, match="part of the file"):
        compare(
            table.assign(judge=table["judge"].where(early | (uniform(table, None) < 0.5), 1)),
            *PAIR,
            sequential=sequential,
        )


def test_labels_sorted_to_the_top_of_the_file_or_of_each_task_are_a_sample_as_before():
    table = equal_models(3000).assign(task=lambda rows: rows["item"] // 1000)
    table = labeled(table, uniform(table) < 0.1)
    for order in (["label"], ["task", "label"], ["model", "judge"]):
        assert ends(compare(table.sort_values(order), *PAIR)) == pytest.approx(ends(compare(table, *PAIR)))


def test_the_interval_changes_smoothly_with_the_overlap():
    table, widths = equal_models(4000), []
    for shared in (0, 180, 220, 1000, 1800, 2000):
        own = np.where(
            table["model"] == "old", table["item"] < 2000, table["item"].between(2000 - shared, 3999 - shared)
        )
        widths.append(np.ptp(ends(compare(table[own], *PAIR))))
    assert (np.diff(widths) < 0.002).all() and widths[-1] < 0.8 * widths[0]


def test_the_verdict_says_what_is_settled():
    table = equal_models()
    table.loc[hard_for_new(table, 0.3), "label"] = 1.0
    gap = compare(table, *PAIR).estimate
    assert compare(table, "new", "old", margin=gap).decision.startswith("old is worse than new. Whether")
    assert "far behind" in compare(table, "new", "old", alternative="greater").decision
    assert "do not settle" in compare(equal_models(), *PAIR, alternative="greater").decision


def test_a_gate_needs_to_know_the_candidate(cli, tmp_path):
    equal_models().to_csv(tmp_path / "scores.csv", index=False)
    refused = cli("compare", tmp_path / "scores.csv", "--gate")
    assert refused.status == 2 and "--candidate" in refused.err
    assert cli("compare", tmp_path / "scores.csv", "--gate", "--candidate", "new").status == 4


def test_labels_alone_allow_for_an_unevenness_that_falls_just_short_of_proof():
    judge = 1.0 * (np.arange(4000) % 4 > 0)
    rank = pd.Series(judge).groupby(judge).cumcount()
    table = pd.DataFrame({"judge": judge, "label": judge - judge * (rank % 10 == 0)})
    table = labeled(table, rank < np.where(judge, 209, 91)).sample(frac=1, random_state=0)
    both = pd.concat([table.assign(model=model) for model in PAIR], ignore_index=True)
    found, plain = estimate(both, method="labeled-only").iloc[0], mean(table["label"].dropna())
    assert (found["estimate"], found["low"], found["note"]) == (
        pytest.approx(plain.estimate),
        pytest.approx(plain.low),
        "",
    )
    assert found["high"] > plain.high + 0.04


@BOTH_TESTS
@pytest.mark.parametrize("clock", ["Timestamp", "date"])
def test_times_restore_the_order_of_a_log_that_was_sorted_by_model(sequential, clock):
    log = ramp()
    times = pd.Timestamp("2027-01-01") + pd.to_timedelta(log["item"], unit="h") / 10
    log = log.assign(**{clock: times.dt.strftime("%Y-%m-%d" if clock == "date" else "%Y-%m-%dT%H:%M:%SZ")})
    by_model = log.sort_values("model", kind="stable")
    result = compare(by_model, *PAIR, sequential=sequential)
    assert result.low < 0 < result.high and "same periods" in " ".join(result.notes)
    without_order = by_model.drop(columns=clock).assign(item=range(len(log)))
    assert compare(without_order, *PAIR, sequential=sequential).verdict == "better"
    assert gate(by_model, *PAIR, [{"must_be": "better"}], sequential=sequential).verdict == "undecided"
    assert not rank(by_model).differences["separated"].any()


@pytest.mark.parametrize("by", ["item", "user_id"])
def test_failures_within_users_count_as_often_as_other_rows_in_a_sequential_test(by):
    table = equal_models(12_000).assign(user_id=lambda rows: rows["item"] // 10)
    fails = hard_for_new(table, 0.2)
    table = labeled(table, uniform(table, by) < 0.15)
    as_wrong = compare(failing(table, fails), *PAIR, sequential=True, failures="wrong")
    known = compare(table, *PAIR, sequential=True)
    assert ends(as_wrong) == pytest.approx(ends(known), abs=0.025) and "unevenly" not in str(as_wrong)
