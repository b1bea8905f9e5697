"""Only a sheet's own answers show how far it has been filled in, whatever other draws ask of equal views."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.rounds import Rounds
from tests.labels.test_draws import FOLDER, in_folder, on_page, saved, verdict  # noqa: F401
from tests.web.serving import ratings_beside, responses


def short_answers(name, rate, seed, items=200):
    """A run whose responses are `right` or `wrong`, so that runs share many views."""
    table = responses(items, (rate,), seed).drop(columns="judge")
    return saved(table.assign(model=name, response=table["response"].str[:5]), f"{name}.csv")


def filled(sheet, lines=None):
    rows = pd.read_csv(sheet)
    return rows.assign(label=rows["response"][:lines].str.startswith("right").astype(float))


@pytest.fixture
def select(cli):
    def draw(sheet, *words):
        finished = cli("select", *words, "--out", sheet)
        assert finished.status == 0, finished.err

    return draw


@pytest.fixture
def merge(cli):
    def add(sheet, *words, lines=None):
        finished = cli("add-labels", *words, saved(filled(sheet, lines), "filled.csv"))
        assert finished.status == 0, finished.err

    return add


def estimate(table):
    found = llmeval.estimate(table).iloc[0]
    return found["n_labeled"], round(found["estimate"], 9), round(found["low"], 9), "skip" in found["note"]


def test_labeling_other_runs_leaves_the_verdict_of_a_partly_filled_sheet(select, merge, cli):
    rates = {"mon": 0.3, "wed": 0.8, "thu": 0.5, "fri": 0.7}
    mon, wed, thu, fri = (short_answers(name, rate, seed) for seed, (name, rate) in enumerate(rates.items()))
    select("sheet.csv", mon, wed, "--n", 90, "--rater", "ann")
    merge("sheet.csv", mon, wed, lines=60)
    before = verdict([mon, wed], "mon", "wed")
    assert before[:2] == ("better", 30)
    on_page(wed, thu, until="budget", budget=40)
    on_page(thu, fri, until="budget", budget=60)
    assert verdict([mon, wed], "mon", "wed") == verdict([mon, wed, thu, fri], "mon", "wed") == before
    assert cli("export", mon, wed, "--out", "copy.csv").status == 0
    assert verdict(pd.read_csv("copy.csv"), "mon", "wed") == before

    # The page asks for what is left of the sheet, and then all of it counts.
    assert 0 < len(on_page(mon, wed)) < 120
    assert verdict([mon, wed], "mon", "wed")[1] == 90


@pytest.mark.parametrize("draw_in_table", [False, True])
def test_another_runs_labels_are_no_sample_of_a_sheet(select, merge, draw_in_table):
    mon, wed = short_answers("mon", 0.5, 0), short_answers("wed", 0.97, 1)
    select("mon-sheet.csv", mon, "--n", 100, *(["--table", "drawn.csv"] if draw_in_table else []))
    mon = "drawn.csv" if draw_in_table else mon
    select("wed-sheet.csv", wed, "--n", 190)
    merge("wed-sheet.csv", wed)
    assert llmeval.estimate(mon)["estimate"].isna().all()

    # These answers count as the sheet's, also where they only repeat a rating.
    for lines in (21, 22, 23, 24, 100):
        merge("mon-sheet.csv", mon, lines=lines)
        mean = round(filled("mon-sheet.csv", lines)["label"].mean(), 9)
        assert estimate(mon)[:2] == (lines, mean) and not estimate(mon)[3]
        if draw_in_table:
            assert estimate(pd.read_csv(mon)) == estimate(mon)
    assert not ratings_beside(Path(mon)).duplicated("view").any()


def test_a_dataframe_tells_its_sheets_apart():
    days = {"mon": 0.3, "wed": 0.8, "thu": 0.5, "fri": 0.7}
    table = pd.concat(pd.read_csv(short_answers(*day, seed)) for seed, day in enumerate(days.items()))
    first = llmeval.select(table, 90, baseline="mon", candidate="wed")
    first.write_sheet("first.csv")
    table = llmeval.add_labels(first.table, filled("first.csv", 60))
    before = verdict(table, "mon", "wed")
    second = llmeval.select(table, 50, baseline="thu", candidate="fri")
    second.write_sheet("second.csv")
    table = llmeval.add_labels(second.table, filled("second.csv"))
    assert verdict(table, "mon", "wed") == before and verdict(table, "thu", "fri")[1] == 50
    assert verdict(llmeval.add_labels(table, filled("first.csv")), "mon", "wed")[1] == 90


def test_other_draws_give_no_model_a_rater_of_its_own(select, merge):
    table = responses(60, (0.5, 0.5))
    old, new = (saved(table[table["model"] == name], f"{name}.csv") for name in ("old", "new"))
    select("sheet.csv", old, new, "--n", 20, "--rater", "ann")
    for path, rater in [(old, "lenient"), (new, "harsh")]:
        copy = saved(pd.read_csv(path).assign(model=rater, item=lambda rows: rows["item"] + 100)[1:], "c.csv")
        select(f"{rater}.csv", copy, "--n", 59, "--rater", rater)
        merge(f"{rater}.csv", copy)
    with pytest.raises(llmeval.InputError, match="0 labeled"):
        verdict([old, new])


@pytest.mark.parametrize(
    ("sheet", "ahead"),
    [
        ("oo.o.b.b", [5, 7]),  # The end of the sheet
        ("oobo....", []),  # A skip that another draw has filled in
        ("oooobbbb", []),  # No blank is left.
        ("b.b.bbb.", [0, 2, 4, 5, 6]),
        (20 * "o" + 10 * "b." + 20 * "o", list(range(20, 40, 2))),  # The first of two raters has stopped.
    ],
)
def test_borrowed_labels_count_only_where_the_sheet_has_got_to(sheet, ahead):
    marks, size = np.array(list(sheet)), len(sheet)
    rounds = Rounds(np.ones(size, np.int64), np.zeros(size), np.ones(size), np.arange(1.0, size + 1))
    assert np.flatnonzero(rounds.ahead(marks != ".", marks == "b", np.ones(size, bool))).tolist() == ahead


def test_an_unused_sheet_of_another_branch_yields_to_the_page(select, merge):
    path = saved(responses(300, (0.3, 0.9)))
    select("sheet.csv", path, "--n", 100)
    shutil.move(FOLDER, "branch")
    on_page(path)
    before = verdict(path)
    shutil.copytree("branch", FOLDER, dirs_exist_ok=True)
    assert before[0] == "better" and verdict(path) == before
    assert on_page(path) == []
    merge("sheet.csv", path, "--rater", "ann", lines=20)
    assert verdict(path) == before


@pytest.mark.parametrize("models", [1, 2])
def test_equal_responses_stay_ties_until_a_round_that_covers_them_is_labeled(select, merge, models):
    runs = [short_answers("thu", 0.5, 2), short_answers("fri", 0.8, 3)]
    select("sheet.csv", *runs, "--n", 30)
    merge("sheet.csv", *runs)
    before = verdict(runs, "thu", "fri"), llmeval.estimate(runs)
    assert before[1]["estimate"].isna().all()
    for size in (30, 60):
        select(f"{size}.csv", *runs[:models], "--goal", "estimate", "--n", size)
        assert verdict(runs, "thu", "fri") == before[0]
        pd.testing.assert_frame_equal(llmeval.estimate(runs), before[1])
    merge("60.csv", *runs[:models])
    found = llmeval.estimate(runs[0]).iloc[0]
    assert found["low"] < found["estimate"] < found["high"] < found["low"] + 0.3


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_an_export_has_the_ties_of_every_comparison(select, merge, cli, suffix):
    days = {"mon": 0.3, "wed": 0.8, "thu": 0.5}
    runs = {day: short_answers(day, rate, seed) for seed, (day, rate) in enumerate(days.items())}
    for old, new in pairwise(days):
        select(f"for-{new}.csv", runs[old], runs[new], "--n", 30)
        merge(f"for-{new}.csv", runs[old], runs[new])
    before = [verdict(list(runs.values()), *pair) for pair in pairwise(days)]
    assert cli("export", *runs.values(), "--out", f"copy.{suffix}").status == 0
    shutil.rmtree(FOLDER)
    assert [verdict(Path(f"copy.{suffix}"), *pair) for pair in pairwise(days)] == before


def test_a_sheet_that_repeats_earlier_ratings_dates_from_its_own_return(select, merge):
    path = saved(responses(300, (0.4, 0.6, 0.5)))
    pair = ["--baseline", "old", "--candidate", "new"]
    select("late.csv", path, *pair, "--n", 60, "--rater", "ann")
    shutil.move(FOLDER, "branch")
    select("third.csv", path, "--baseline", "old", "--candidate", "third", "--n", 100, "--rater", "ann")
    merge("third.csv", path)
    on_page(path, baseline="old", candidate="new")
    before = verdict(path)
    shutil.copytree("branch", FOLDER, dirs_exist_ok=True)
    merge("late.csv", path, lines=40)
    assert verdict(path) == before


def test_sheets_that_name_no_draw_answer_only_their_own_tables(select, merge):
    """The last release kept a draw in the table's columns, and its keys end with the view."""
    runs = {"mon": short_answers("mon", 0.5, 0), "wed": short_answers("wed", 0.97, 1)}
    for (day, path), size in zip(runs.items(), (100, 190), strict=True):
        select(f"for-{day}.csv", path, "--n", size, "--table", f"drawn-{day}.csv")
        table, sheet = pd.read_csv(f"drawn-{day}.csv"), pd.read_csv(f"for-{day}.csv")
        saved(table.drop(columns="draw_purpose"), path.name)
        saved(sheet.assign(key=sheet["key"].str[:-16]), f"for-{day}.csv")
    shutil.rmtree(FOLDER, ignore_errors=True)
    merge("for-wed.csv", runs["wed"])
    assert estimate(runs["wed"])[0] == 190 and llmeval.estimate(runs["mon"])["estimate"].isna().all()
    merge("for-mon.csv", runs["mon"], lines=20)
    assert estimate(runs["mon"])[0] == pd.read_csv(runs["mon"])["label"].count() == 20


@pytest.mark.parametrize("earlier_sheet", [False, True])
def test_a_round_for_one_run_keeps_what_the_page_drew_for_its_partner(select, merge, earlier_sheet):
    runs = [short_answers("mon", 0.3, 0), short_answers("fri", 0.7, 3)]
    if earlier_sheet:
        select("first.csv", *runs, "--n", 10, "--rater", "ann")
        merge("first.csv", *runs)
    on_page(*runs, until="budget", budget=25)
    before = verdict(runs, "mon", "fri")
    select("sheet.csv", runs[0], "--n", 30)
    assert verdict(runs, "mon", "fri") == before


def test_a_third_model_of_the_same_draw_takes_no_part_in_a_pair(select, cli):
    table = responses(120, (0.3, 0.8, 0.5))
    runs = [saved(table[table["model"] == name], f"{name}.csv") for name in ("old", "new", "third")]
    select("sheet.csv", *runs, "--n", 240)
    lines = filled("sheet.csv")
    # Ann rates every line, and Bob, who is lenient, half of them.
    for rater, part in [("ann", lines), ("bob", lines.sample(frac=0.5, random_state=0).assign(label=1))]:
        assert cli("add-labels", *runs, saved(part, f"{rater}.csv"), "--rater", rater).status == 0
    assert verdict(runs) == verdict(runs[:2])


def test_an_unfilled_sheet_leaves_the_result_of_other_draws(select, merge):
    runs = [short_answers("mon", 0.3, 0), short_answers("fri", 0.7, 3)]
    for path in runs:
        select(f"for-{path.name}", path, "--n", 40)
        merge(f"for-{path.name}", path)
    before = verdict(runs, "mon", "fri")
    select("sheet.csv", *runs, "--n", 30)
    assert verdict(runs, "mon", "fri") == before
    merge("sheet.csv", *runs)
    assert verdict(runs, "mon", "fri")[1] == 30


def test_an_unfilled_round_on_a_pairs_draw_leaves_a_models_own_estimate(select, merge):
    runs = [short_answers("mon", 0.3, 0), short_answers("fri", 0.7, 3)]
    select("pair.csv", *runs, "--n", 20)
    shutil.move(FOLDER, "branch")
    select("own.csv", runs[0], "--n", 50)
    shutil.copytree("branch", FOLDER, dirs_exist_ok=True)
    merge("pair.csv", *runs)
    merge("own.csv", runs[0])
    before = estimate(runs[0])
    select("sheet.csv", *runs, "--goal", "estimate", "--n", 30)
    assert before[0] == 50 and estimate(runs[0]) == before
