"""Tables that can be read in two ways. benchmarks/second_readings.py measures the error rates."""

import re
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from llmeval import compare, diagnose, estimate, gate, rank
from llmeval.rows import AnalysisOptions, open_table, rater_shift
from llmeval.rows.account import Rule
from tests.analysis.test_ordinary_days import (
    BOTH_TESTS,
    PAIR,
    ends,
    equal_models,
    failing,
    labeled,
    ramp,
    uniform,
)


def rules(result):
    return [finding.rule for finding in result.account.findings]


def wrong_ones_blank(count):
    table = equal_models(1000, np.full(1000, 0.35)).drop(columns="judge")
    blank = table.index[(table["model"] == "new") & (table["label"] == 0)][:count]
    return table.assign(label=table["label"].mask(table.index.isin(blank)))


@BOTH_TESTS
@pytest.mark.parametrize("count", [166, 167, 334, 500])
def test_up_to_half_of_the_labels_blank_win_nothing(count, sequential):
    result = compare(wrong_ones_blank(count), *PAIR, sequential=sequential)
    skipped = compare(wrong_ones_blank(count), *PAIR, sequential=sequential, blanks="skipped")
    assert (result.verdict, result.n_missing, rules(result)) == ("inconclusive", count, ["blank labels"])
    assert result.low <= skipped.low < 0 and rules(skipped) == ["skipped labels"]
    assert "--blanks random" in str(result)
    at_random = compare(wrong_ones_blank(count), *PAIR, sequential=sequential, blanks="random")
    assert (at_random.verdict, rules(at_random)) == ("better", [])


@pytest.mark.parametrize("users", [3, 8, 20])
@pytest.mark.parametrize("in_turn", [False, True])
def test_a_few_large_units_hide_neither_blanks_nor_a_favoured_language(users, in_turn):
    def with_users(table):
        pairs = table["item"] // 2
        return table.assign(user_id=pairs % users if in_turn else pairs * users // (pairs.max() + 1))

    assert "blank labels" in rules(compare(with_users(wrong_ones_blank(200)), *PAIR))
    assert "uneven labels" in rules(compare(with_users(english_favoured()), *PAIR))


def test_beyond_half_the_result_says_what_it_assumes():
    result = compare(wrong_ones_blank(550), *PAIR)
    assert rules(result) == ["labels taken as random"] and "550 blank labels of new" in str(result)


def test_a_second_reading_reaches_estimates_ranks_slices_and_alarms():
    table = wrong_ones_blank(300).assign(topic=lambda rows: rows["item"] % 2)
    found = estimate(table).set_index("model").loc["new"]
    assert found["low"] < 0.35 < 0.45 < found["estimate"] and "--blanks random" in found["note"]
    assert not rank(table).differences["separated"].any() and "blank labels" in rules(rank(table))
    assert set(compare(table, *PAIR, by="topic").slices["verdict"]) == {"inconclusive"}
    # At face value the old model is worse, and a wider interval must not silence that alarm.
    assert gate(table, "new", "old", [{"must_be": "not shown worse"}]).verdict == "undecided"


def english_favoured(elsewhere=0.08, in_english=0.4):
    random, english = np.random.default_rng(0), np.arange(3000).repeat(2) % 2 == 0
    table = equal_models(3000).assign(language=np.where(english, "en", "de"), judge=random.random(6000))
    gain = np.where(english, 0.2, -0.2) * (table["model"] == "new")
    table["label"] = 1.0 * (random.random(6000) < 0.6 + gain)
    return labeled(table, uniform(table) < np.where(english, in_english, elsewhere))


@BOTH_TESTS
@pytest.mark.parametrize(("elsewhere", "rule"), [(0.08, "uneven labels"), (0, "unlabeled group")])
def test_every_column_with_few_values_is_checked(elsewhere, rule, sequential):
    result = compare(english_favoured(elsewhere), *PAIR, sequential=sequential)
    assert result.low < 0 < result.high and rules(result) == [rule] and "language" in result.notes[0]
    assert compare(english_favoured(elsewhere).drop(columns="language"), *PAIR).verdict == "better"


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "scores.jsonl"])
def test_such_a_column_is_read_from_any_file(name, cli, tmp_path):
    table, path = english_favoured(), tmp_path / name
    {".csv": table.to_csv, ".parquet": table.to_parquet}.get(
        path.suffix, lambda path, index: table.to_json(path, orient="records", lines=True)
    )(path, index=False)
    assert cli("compare", path, "--json").json()["low"] == pytest.approx(compare(table, *PAIR).low)


@pytest.mark.parametrize(("elsewhere", "rule"), [(0.2, "uneven labels"), (0, "unlabeled group")])
def test_a_language_that_is_labeled_in_full_is_no_record_of_the_draw(elsewhere, rule):
    result = compare(english_favoured(elsewhere, in_english=1), *PAIR)
    assert result.low < 0 < result.high and rule in rules(result)


@pytest.mark.parametrize("name", ["reference", "answer", "prompt", "input", "status"])
def test_a_column_with_few_values_is_checked_whatever_its_name(name, tmp_path):
    table = english_favoured().rename(columns={"language": name})
    table.to_csv(tmp_path / "scores.csv", index=False)
    for source in (table, tmp_path / "scores.csv"):
        assert estimate(source)["note"].str.contains(f"unevenly over {name}").all()


def test_columns_that_only_follow_the_labels_change_nothing():
    table = equal_models()
    table = labeled(table, uniform(table) < 0.2)
    done = table["label"].notna()
    marks = {
        "reviewed": done,
        "split": np.where(done, "gold", "rest"),
        "annotator": table["item"].where(done) % 3,
        "picked": done | (table["item"] < 20),
        "state": np.where(done, "done", np.where(table["item"] < 50, "assigned", "open")),
    }
    assert compare(table.assign(**marks), *PAIR) == compare(table, *PAIR)


def rated(lenient_share, items=600):
    """The lenient rater adds a point, and reads this share of new's rows and the rest of old's."""
    random = np.random.default_rng(0)
    table = equal_models(items).drop(columns="judge")
    lenient = random.random(2 * items) < np.tile([1 - lenient_share, lenient_share], items)
    label = random.normal(size=items).repeat(2) + random.normal(size=2 * items) / 2 + lenient
    return table.assign(label=label, rater=np.where(lenient, "lenient", "strict"))


@pytest.mark.parametrize("share", [0.7, 0.98, 1])
def test_no_verdict_that_the_mix_of_raters_could_explain(share):
    result = compare(rated(share), *PAIR)
    assert result.low < 0 < result.high and rules(result) == ["mix of raters"]
    assert not rank(rated(share)).differences["separated"].any()
    assert compare(rated(share).drop(columns="rater"), *PAIR).verdict == "better"


@pytest.mark.parametrize("name", ["rater", "Reviewer", "labeled_by", "WorkerId"])
def test_a_large_pool_of_raters_for_each_model_may_share_a_leniency(name):
    table = rated(1)
    table[name] = table.pop("rater") + (table["item"] % 100).astype(str)
    result = compare(table, *PAIR)
    assert result.low < 0 < result.high and rules(result) == ["mix of raters"]


@pytest.mark.parametrize(("gain", "verdict"), [(0, "inconclusive"), (0.5, "better")])
def test_a_lenient_rater_of_more_of_the_candidates_rows_neither_makes_nor_undoes_a_verdict(gain, verdict):
    table = rated(0.5, items=2000).assign(label=np.random.default_rng(1).normal(size=4000))
    is_new, by_both = table["model"] == "new", uniform(table) < 0.1
    table["label"] += gain * is_new + ~by_both
    table = labeled(table.assign(rater=np.where(by_both, "strict", "lenient")), by_both | is_new)
    result = compare(table, *PAIR)
    assert result.verdict == verdict and result.low < gain < result.high and "mix of raters" in rules(result)


def test_the_raters_of_items_that_are_left_out_do_not_count():
    table = rated(0.5).assign(rater="strict")
    extra = table[table["model"] == "new"].assign(item=lambda rows: rows["item"] + 600, rater="lenient")
    assert ends(compare(pd.concat([table, extra]), *PAIR)) == pytest.approx(ends(compare(table, *PAIR)))


def test_raters_and_failures_together_cost_more_than_either():
    table = rated(0.7)
    failed = (table["model"] == "new") & (table["item"] % 20 == 0)
    table = table.assign(status=np.where(failed, "failed", "ok"), rater=table["rater"].mask(failed))
    both, raters = (compare(table, *PAIR, failures=failures).low for failures in ("unknown", "ignore"))
    assert both < raters - 0.1 and both < compare(table.drop(columns="rater"), *PAIR).low - 0.1


def test_a_gain_that_raters_cannot_explain_stands_and_an_even_mix_costs_nothing():
    table = rated(0.7)
    table.loc[table["model"] == "new", "label"] += 0.3
    assert compare(table, *PAIR).verdict == "better"
    by_item = table.assign(rater=table["item"] % 3)
    assert compare(by_item, *PAIR) == compare(table.drop(columns="rater"), *PAIR)


def test_with_many_labels_the_raters_shift_is_that_of_least_squares():
    table = rated(0.8, items=5000)
    old, new = (table[table["model"] == model].set_index("item") for model in PAIR)
    gap, mix = new["label"] - old["label"], 1.0 * (new["rater"] == "lenient") - (old["rater"] == "lenient")
    shift = rater_shift(open_table(table, AnalysisOptions()), PAIR)
    assert shift.size == pytest.approx(np.polyfit(mix, gap, 1)[1] - gap.mean(), abs=1e-3)


def test_a_perfect_judge_that_chose_the_labels_wins_nothing_sequentially():
    table = equal_models(3000).assign(judge=lambda rows: rows["label"])
    favoured = (table["model"] == "old") & (table["label"] == 0)
    result = compare(
        labeled(table, uniform(table, None) < np.where(favoured, 0.4, 0.08)), *PAIR, sequential=True
    )
    assert result.low < 0 < result.high and "judge equals labels" in rules(result)


def test_an_honest_judge_without_an_error_is_used_and_ranked_on_its_merits():
    table = equal_models(400).query("model == 'new'")
    table = labeled(table.assign(judge_weak=table["judge"], judge=table["label"]), uniform(table) < 0.1)
    found = diagnose(table)
    assert found.loc[found["labels_saved"].idxmax(), "judge"] == "judge"
    [finding] = found.attrs["account"].findings
    assert (finding.rule, finding.second_reading) == ("judge equals labels", True) and finding.width > 0
    assert "judge" in estimate(table)["judges"][0]


def test_labels_drawn_within_each_week_count_for_all_rows():
    table = equal_models(3000).assign(week=lambda rows: rows["item"] // 250)
    result = compare(labeled(table, table["item"] % 250 < 25), *PAIR)
    assert (result.n_labeled + result.n_unlabeled, rules(result)) == (3000, [])


def test_repeats_in_input_are_one_question(tmp_path):
    table = equal_models(800).assign(text=lambda rows: "Question " + (rows["item"] // 8).astype(str))
    expected = compare(table.rename(columns={"text": "question"}), *PAIR)
    table.rename(columns={"text": "Input"}).to_csv(tmp_path / "scores.csv", index=False)
    assert expected.unit == "question" and ends(compare(tmp_path / "scores.csv", *PAIR)) == pytest.approx(
        ends(expected)
    )


@BOTH_TESTS
@pytest.mark.parametrize("prefix", ["", "req-"])
def test_the_order_of_ids_is_a_second_reading(prefix, sequential):
    log = ramp().sort_values("model", kind="stable")
    log = log.assign(item=prefix + log["item"].astype(str))
    result = compare(log, *PAIR, sequential=sequential)
    assert result.low < 0 < result.high and "order of ids" in rules(result)
    assert not rank(log).differences["separated"].any()


@pytest.mark.parametrize(
    "columns",
    [
        lambda times: {"timestamp": times.mask(times.index == 5)},
        lambda times: {"timestamp": times.dt.strftime("%Y-%m-%d %H:%M:%S UTC")},
        lambda times: {"Date": times.dt.strftime("%m/%d/%Y")},
        lambda times: {"date": times.dt.strftime("%d.%m.%Y %H:%M")},
        lambda times: {"week": times.dt.strftime("%G-W%V")},
        lambda times: {"day": times.dt.day_of_year},
        lambda times: {"createdAt": times},
        lambda times: {"ts": (times - pd.Timestamp(0)) // pd.Timedelta("1ms")},
    ],
    ids=["one blank", "UTC", "month first", "day first", "weeks", "days", "any name", "since 1970"],
)
def test_times_that_are_not_plain_are_a_second_reading(columns, tmp_path):
    log = ramp().reset_index(drop=True)
    times = pd.Series(pd.date_range("2026-01-05", periods=len(log), freq="20min"))
    log = log.assign(item=[f"{hash((row,)):x}" for row in log.index]).sort_values("model", kind="stable")
    assert compare(log, *PAIR).verdict == "better"
    log.assign(**columns(times)).to_csv(tmp_path / "log.csv", index=False)
    result = compare(tmp_path / "log.csv", *PAIR)
    assert result.low < 0 < result.high and "order of times" in rules(result)


@pytest.mark.parametrize("beside", [{"prompt": "You are helpful. " * 20}, {"question": None}])
def test_a_constant_column_hides_no_repeated_questions(beside, tmp_path):
    table = equal_models(800).assign(input=lambda rows: "Question " + (rows["item"] // 8).astype(str))
    table.assign(**beside).to_csv(tmp_path / "scores.csv", index=False)
    for source in (table.assign(**beside), tmp_path / "scores.csv"):
        assert ends(compare(source, *PAIR)) == pytest.approx(ends(compare(table, *PAIR)))


@pytest.mark.parametrize("placeholder", ["", "<noinput>"])
def test_a_placeholder_on_most_rows_is_no_question(placeholder):
    table = equal_models()
    inputs = table["item"].astype(str).mask(table["item"] % 5 < 3, placeholder)
    assert compare(table.assign(input=inputs), *PAIR) == compare(table, *PAIR)


def test_samples_that_one_model_lacks_may_have_failed():
    random = np.random.default_rng(0)
    table = pd.concat([equal_models(500).drop(columns="judge").assign(sample=n) for n in range(4)])
    table["label"] = 1.0 * (random.random(len(table)) < 0.4)
    dropped = (table["model"] == "new") & (table["label"] == 0) & (random.random(len(table)) < 0.2)
    result = compare(table[~dropped], *PAIR)
    assert result.low < 0 < result.high and rules(result) == ["absent rows"]


def test_a_crowd_of_raters_and_any_column_of_labels_are_checked_too():
    table = rated(1)
    crowd = table.assign(annotator=table["rater"] + (table["item"] % 150).astype(str)).drop(columns="rater")
    assert rules(compare(crowd, *PAIR)) == ["mix of raters"]
    decision = gate(table.assign(helpful=table["label"]), *PAIR, [{"metric": "helpful", "must_be": "better"}])
    assert decision.verdict == "undecided"


def test_what_cancels_out_over_slices_is_found_within_them():
    one, other = rated(1).assign(task="a"), rated(0).assign(task="b")
    result = compare(pd.concat([one, other]), *PAIR, by="task")
    assert set(result.slices["verdict"]) == {"inconclusive"} and "In task a and b" in str(result)
    one = english_favoured().assign(task="a")
    other = one.assign(task="b", language=one["language"].map({"en": "de", "de": "en"}))
    result = compare(pd.concat([one, other]), *PAIR)
    assert result.low < 0 < result.high and "language within tasks" in str(result)


def test_a_leaderboard_says_when_a_long_tail_widened_it():
    table = equal_models(30).drop(columns="judge").assign(label=np.random.default_rng(0).lognormal(0, 2, 60))
    assert "--bounds" in str(rank(table)) and "--bounds" not in str(rank(table, bounds=(0, 1000)))


def test_a_pairs_unit_does_not_depend_on_a_third_model():
    table = equal_models().assign(account_id=lambda rows: rows["item"] % 3)
    third = table[table["model"] == "new"].assign(model="third")
    assert compare(pd.concat([table, third]), *PAIR) == compare(table, *PAIR)
    assert compare(table, *PAIR).account.unit == "account_id"


@pytest.mark.parametrize("third_first", [False, True])
def test_a_third_models_columns_hide_none_of_the_pairs(third_first, tmp_path):
    log = ramp().reset_index(drop=True)
    log = log.assign(created_at=log.index, item=[f"{hash((row,)):x}" for row in log.index])
    third = pd.DataFrame({"item": range(10_000, 10_900), "model": "third", "label": 1.0})
    repeats = equal_models(800).assign(input=lambda rows: "Question " + (rows["item"] // 4).astype(str))
    for pair, own_columns in (
        (log.sort_values("model", kind="stable"), {"timestamp": third.index}),
        (english_favoured(), {"language": third.index % 150}),
        (repeats, {"prompt": "Question " + third["item"].astype(str)}),
    ):
        parts = [pair, third.assign(**own_columns)]
        pd.concat(parts[::-1] if third_first else parts).to_csv(tmp_path / "scores.csv", index=False)
        alone, together = compare(pair, *PAIR), compare(tmp_path / "scores.csv", *PAIR)
        assert rules(alone) and rules(together) == rules(alone)
        assert ends(together) == pytest.approx(ends(alone))


@BOTH_TESTS
def test_a_perfect_judge_beside_a_failed_request_in_labeled_split_traffic(sequential):
    table = equal_models(200).assign(judge=lambda rows: rows["label"], item=range(400))
    table = failing(table, table["item"] == 7)
    results = (compare(rows, *PAIR, sequential=sequential) for rows in (table, table.drop(columns="judge")))
    assert next(results).verdict == next(results).verdict == "inconclusive"


def test_diagnose_prints_each_rule_with_its_rows_and_its_width(cli, tmp_path):
    table = wrong_ones_blank(200).assign(user_id=lambda rows: rows["item"] // 50)
    table.to_csv(tmp_path / "scores.csv", index=False)
    printed = cli("diagnose", tmp_path / "scores.csv").out
    cost = np.ptp(ends(compare(table, *PAIR))) - np.ptp(ends(compare(table, *PAIR, blanks="random")))
    assert "each user_id" in printed and re.search(r"\nunit +2,000 +-?0\.\d+", printed)
    assert re.search(rf"\nblank labels +200 +{cost:.3g}\n", printed)


def test_the_manual_lists_every_rule():
    manual = (Path(__file__).parents[2] / "docs" / "which-rows-count.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z ]+)` \|", manual.split("## Every automatic rule")[1], re.M)) == set(
        get_args(Rule)
    )
