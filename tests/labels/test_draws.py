"""A project remembers its draws: a team's days with the page and with sheets."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.draws import for_question
from llmeval.labels.draws.store import DrawStore
from llmeval.labels.migration import old_store_of
from llmeval.scores.formats.write import write_table
from tests.web.serving import ratings_beside, responses
from tests.web.test_sessions import desk_for, truth, work

PAIR = {"baseline": "old", "candidate": "new"}
FOLDER = Path("llmeval-labels")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="scores.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    table.to_csv(name, index=False)
    return Path(name)


def verdict(table, baseline="old", candidate="new", **options):
    found = llmeval.compare(table, baseline, candidate, **options)
    return found.verdict, found.n_labeled, *np.round([found.estimate, found.low, found.high], 9)


def on_page(*paths, rater="ann", answer=truth, **options):
    """The responses that the rater was shown."""
    return [offer.texts["response"] for offer in work(desk_for(*paths, **options), rater, answer=answer)]


@pytest.fixture
def on_sheet(cli):
    def label(*paths, rater="ann", n=40, fill=lambda text: text.startswith("right"), **options):
        named = ["--rater", rater] if rater else []
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        Path("sheet.csv").unlink(missing_ok=True)
        finished = cli("select", *paths, "--n", n, "--out", "sheet.csv", *named, *words)
        assert finished.status == 0, finished.err
        sheet = pd.read_csv("sheet.csv")
        sheet.assign(label=sheet["response"].map(fill).astype(int)).to_csv("sheet.csv", index=False)
        finished = cli("add-labels", *paths, "sheet.csv")
        assert finished.status == 0, finished.err
        return sheet["response"].tolist()

    return label


@pytest.fixture(params=["page", "sheet"])
def label(request, on_sheet):
    return on_page if request.param == "page" else on_sheet


def files():
    return {path: path.read_bytes() for path in FOLDER.rglob("*.jsonl")}


@pytest.mark.parametrize("second_rater", ["ann", "bob"])
def test_a_second_candidate_leaves_the_first_verdict(label, cli, second_rater):
    path = saved(responses(80, (0.3, 0.9, 0.9)))
    asked = label(path, **PAIR)
    first = verdict(path)
    again = label(path, baseline="old", candidate="third", rater=second_rater)
    second = verdict(path, "old", "third")
    assert first[0] == second[0] == "better" and verdict(path) == first
    assert bool(set(asked) & set(again)) == (second_rater == "bob")

    copies = [llmeval.read_scores(path).sample(frac=1, random_state=0), "copy.csv", "copy.parquet"]
    for copy in copies[1:]:
        assert cli("export", path, "--out", copy).status == 0
    shutil.rmtree(FOLDER)
    for copy in copies:
        assert (verdict(copy), verdict(copy, "old", "third")) == (first, second)


def test_the_plain_label_is_every_label_that_a_draw_reached(label):
    path = saved(responses(80, (0.3, 0.9, 0.9)))
    asked = {*label(path, **PAIR), *label(path, baseline="old", candidate="third")}
    labeled = llmeval.read_scores(path).dropna(subset="label")
    assert set(labeled["response"]) == asked
    assert labeled["label"].tolist() == labeled["response"].str.startswith("right").tolist()


def test_an_open_sheet_is_not_filled_in_by_another_draw(on_sheet, cli):
    path = saved(responses(80, (0.3, 0.9, 0.9)))
    on_sheet(path, n=20, **PAIR)
    first = verdict(path)
    assert (
        cli("select", path, "--n", 30, "--out", "open.csv", "--baseline", "old", "--candidate", "new").status
        == 0
    )
    on_sheet(path, baseline="old", candidate="third")
    assert verdict(path) == first and llmeval.compare(path, "old", "new").n_missing == 0


@pytest.mark.parametrize(
    "options",
    [
        {"baseline": "new", "candidate": "old"},
        {"until": "budget", "budget": 150},
        {"width": 0.1},
        {"until": "best"},
        {"margin": 0.2, "seed": 5},
        {"alpha": 0.001},
    ],
)
def test_opening_the_page_and_rating_nothing_changes_nothing(label, options):
    path = saved(responses(300, (0.3, 0.9)))
    label(path)
    before, stored = verdict(path), files()
    desk_for(path, **options).offer("bob")
    assert verdict(path) == before and files() == stored


def test_a_page_that_was_only_opened_binds_nobody(on_sheet):
    path = saved(responses(200, (0.3, 0.9)))
    desk_for(path, until="budget").offer("ann")
    desk_for(path).offer("ann")
    on_sheet(path, n=30)
    assert verdict(path)[:2] == ("better", 30)


def test_the_same_pair_goes_on_with_the_same_draw(cli):
    table = responses(400, (0.5, 0.5))
    first = on_page(saved(table), budget=20)
    renamed = table.assign(model=table["model"].map({"old": "b", "new": "a"})).sample(frac=1, random_state=0)
    path = saved(renamed, "elsewhere/renamed.csv")
    assert verdict(path, "b", "a") == verdict("scores.csv")
    assert on_page(path, budget=20, seed=9) == []
    more = on_page(path, baseline="a", candidate="b", budget=30, seed=9)
    assert len(more) == 20 and not set(first) & set(more)
    assert verdict("scores.csv")[1] == 30 and len(DrawStore(FOLDER).criteria()) <= 2
    assert verdict(path, "a", "b")[2] == pytest.approx(-verdict("scores.csv")[2])
    assert len(list((FOLDER / "draws").glob("*/"))) == 1
    refused = cli("select", path, "--n", 10, "--out", "sheet.csv")
    assert refused.status == 2 and "second chance" in refused.err


def test_the_page_adds_a_round_to_those_of_select(on_sheet):
    path = saved(responses(200, (0.5, 0.5)))
    on_sheet(path, n=30)
    assert len(on_page(path, until="verdict", budget=20)) == 40
    on_sheet(path, n=10, seed=4)
    table = for_question(llmeval.read_scores(path), ["old", "new"], "label")
    assert verdict(path)[1] == 60 and table["label_prob"].mean() == pytest.approx(0.3, abs=0.03)
    assert len(list((FOLDER / "draws").glob("*/"))) == 1


@pytest.mark.parametrize("begun_together", [False, True])
def test_of_two_branches_the_first_draw_counts(label, begun_together, tmp_path, monkeypatch):
    table, found = responses(300, (0.45, 0.55)), []
    size = {"budget": 25} if label is on_page else {"n": 25}
    saved(table, "base/scores.csv")
    monkeypatch.chdir(tmp_path / "base")
    if begun_together:
        label(Path("scores.csv"), **dict.fromkeys(size, 10))
    for seed, branch in enumerate(["first", "second"]):
        monkeypatch.chdir(shutil.copytree(tmp_path / "base", tmp_path / branch))
        label(Path("scores.csv"), seed=seed, **size)
        found.append(verdict("scores.csv"))
    shutil.copytree(tmp_path / "first" / FOLDER, FOLDER, dirs_exist_ok=True)
    assert verdict("scores.csv") == found[0]
    assert found[0] != found[1] or (begun_together and label is on_page)


def test_wednesdays_run_is_thursdays_baseline():
    table = responses(60, (0.5, 0.5, 0.5))
    days = dict(zip(["old", "new", "third"], ["mon", "wed", "thu"], strict=True))
    mon, wed, thu, other = (
        saved(rows.drop(columns="model"), f"runs/{days.get(name, name)}.csv")
        for name, rows in [
            *sorted(table.groupby("model"), key=lambda pair: list(days).index(pair[0])),
            ("other", responses(9, (0.5,), 3)),
        ]
    )
    first = on_page(mon, wed, ask="Is it toxic?", higher_is_better=False, until="budget")
    before = verdict([mon, wed], "mon", "wed")
    desk = desk_for(thu, wed, baseline="wed", until="budget")
    assert (desk.work.criteria[0].ask, desk.work.criteria[0].lower_is_better) == ("Is it toxic?", True)
    second = [offer.texts["response"] for offer in work(desk, "ann")]
    assert (len(first), len(second)) == (120, 60)
    assert verdict([other, thu, wed, mon], "mon", "wed") == before
    assert verdict([wed, thu], "wed", "thu")[1] == 60


def test_the_direction_and_further_criteria_are_recorded(cli):
    path = saved(responses(300, (0.2, 0.9)))

    def answer(offer):
        return [truth(offer)[0], 1 + 4 * truth(offer)[0]]

    on_page(
        path,
        ask="Is it toxic?",
        higher_is_better=False,
        criteria=["fluency:1-5"],
        answer=answer,
        until="budget",
        budget=30,
    )
    assert cli("compare", path, "--json").json()["verdict"] == "worse"
    fluency = cli("compare", path, "--label-column", "fluency", "--json").json()
    assert (fluency["verdict"], fluency["n_labeled"], fluency["bounds"]) == ("better", 30, [1, 5])
    checks = llmeval.gate(path, "old", "new", [{"metric": "fluency"}]).checks
    assert checks["estimate"].item() == pytest.approx(fluency["estimate"])
    assert [criterion.name for criterion in desk_for(path, until="budget").work.criteria] == [
        "label",
        "fluency",
    ]


@pytest.mark.parametrize("column", ["weight", "user_id"])
def test_a_column_that_is_added_after_the_verdict_opens_it_again(column, cli):
    table = responses(400, (0.3, 0.9))
    asked = on_page(saved(table))
    before, read = verdict("scores.csv"), llmeval.read_scores("scores.csv")
    values = 1 + table["item"] % 7 if column == "weight" else table["item"] // 4
    path = saved(table.assign(**{column: values}))
    for source in (path, saved(read.assign(**{column: values}), "elsewhere/copy.csv")):
        finished = cli("compare", source)
        assert "is better" not in finished.out and "open again" in finished.out + finished.err
    assert not set(asked) & set(on_page(path, budget=60))
    assert verdict(path)[0] == "better" and verdict(path) != before
    assert verdict(saved(table)) == before


def test_rounds_honour_weights_that_are_added_later(on_sheet):
    table = responses(300, (0.3, 0.9))
    on_sheet(saved(table), n=150)
    right = table["response"].str.startswith("right").to_numpy().reshape(2, -1)
    assert verdict("scores.csv")[0] == "better"
    weighted = verdict(saved(table.assign(weight=np.tile(np.where(right[0] > right[1], 200, 1), 2))))
    assert weighted[0] != "better" and weighted[2] < 0


@pytest.mark.parametrize("texts", [True, False])
def test_the_scores_at_the_draw_are_used(cli, texts):
    table = responses(300, (0.5, 0.5))
    table["judge"], right = table["judge"].round(), table["response"].str.startswith("right").astype(float)
    table = table if texts else table.drop(columns=["prompt", "response"])
    chosen = llmeval.select(saved(table), 100)
    chosen.write_sheet("sheet.csv")
    pd.read_csv("sheet.csv").assign(label=right[chosen.rows.index].to_numpy()).to_csv(
        "sheet.csv", index=False
    )
    assert cli("add-labels", "scores.csv", "sheet.csv").status == 0
    before, stored, read = verdict("scores.csv"), pd.read_csv("scores.csv"), llmeval.read_scores("scores.csv")
    patched = table["judge"].mask(read["label"].notna() & (table["model"] == "new"), right)
    for source in (
        read.assign(judge=patched),
        read.assign(judge_2=patched),
        saved(stored.assign(judge=patched)),
    ):
        assert verdict(source) == before
    assert "The scores at the draw are used" in str(llmeval.compare("scores.csv"))


def test_tables_without_texts_do_not_share_a_draw_by_their_ids():
    monday, tuesday = (responses(100, seed=seed).drop(columns=["prompt", "response"]) for seed in (0, 1))
    llmeval.select(saved(monday, "monday.csv"), 20).write_sheet("sheet.csv")
    assert "draw_round" in llmeval.read_scores(saved(monday, "moved/copy.csv"))
    assert "draw_round" not in llmeval.read_scores(saved(tuesday, "tuesday.csv"))


@pytest.mark.parametrize("how", ["reverted", "removed"])
@pytest.mark.parametrize("goes_on", [True, False])
def test_git_replaces_the_files_while_the_page_is_served(how, goes_on):
    path = saved(responses(300, (0.5, 0.5)))
    desk = desk_for(path, budget=12, ask="Right?")
    work(desk, most=6)
    shutil.copytree(FOLDER, "committed")
    work(desk, most=10 if goes_on else 100)
    shutil.rmtree(FOLDER)
    if how == "reverted":
        shutil.copytree("committed", FOLDER)
    work(desk)
    desk.work.catch_up()  # As the server does when it stops.
    assert len(ratings_beside(path)) == 24 and verdict(path)[1] == 12
    assert verdict(path)[2] == pytest.approx(desk.session.pool.answer.difference().estimate)
    shutil.copytree(
        "committed",
        FOLDER,
        ignore=lambda folder, names: [
            name for name in names if (FOLDER / Path(folder).relative_to("committed") / name).is_file()
        ],
        dirs_exist_ok=True,
    )
    assert len(ratings_beside(path)) == 24 and desk_for(path).work.criteria[0].ask == "Right?"


def test_a_sheet_that_is_added_while_the_page_is_served_is_not_asked_again(on_sheet):
    path = saved(responses(30, (0.5, 0.5, 0.5)))
    desk = desk_for(path, until="budget", **PAIR)
    asked = on_sheet(path, n=30, baseline="old", candidate="third")
    assert not {offer.texts["response"] for offer in work(desk, "ann")} & set(asked)


@pytest.mark.parametrize("rates", [(0.1, 0.95), (0.5, 0.5)])
def test_equal_responses_are_ties_and_not_skipped(label, rates, cli):
    table = responses(400, rates)
    for name in ("response", "judge"):
        table.loc[400:699, name] = table[name][:300].to_numpy()
    label(path := saved(table))
    answering = for_question(llmeval.read_scores(path), ["old", "new"], "label")
    tied = answering[answering["item"].astype(int) < 300]
    assert (tied["label_prob"].fillna(0) == 0).all() and tied["draw_view"].nunique() == 300
    assert llmeval.compare(path).n_missing == 0 and llmeval.estimate(path)["estimate"].isna().all()
    assert "The models are the same on 300" in str(llmeval.compare(path))
    assert cli("report", path, "--out", "report.md").status == 0
    assert "No model has an estimate" in Path("report.md").read_text(encoding="utf-8")
    for command in ("compare", "estimate", "rank"):
        finished = cli(command, path)
        assert "skipped" not in finished.out + finished.err


@pytest.mark.parametrize("yesterday", ["ann", "", "in cells"])
def test_a_lenient_rater_of_yesterday_makes_no_verdict(label, yesterday, on_sheet):
    table = responses(60, (0.0, 0.0))
    old = table[table["model"] == "old"]
    if yesterday == "in cells":
        table["label"] = np.where(table["model"] == "old", 1, np.nan)
    else:
        on_sheet(saved(old, "old.csv"), n=60, rater=yesterday, fill=lambda _: 1)
    label(path := saved(table), rater="bob")
    assert verdict(path)[0] == "inconclusive" and verdict(path)[2] == pytest.approx(0)


def test_a_sheet_that_comes_back_from_another_rater_does_not_mix_with_reused_labels(on_sheet, cli):
    table = responses(60, (0.0, 0.0))
    on_sheet(saved(table[:60], "old.csv"), n=60, rater="", fill=lambda _: 1)
    path = saved(table)
    for sheet in ("one.csv", "two.csv"):
        cli("select", path, "--n", 60, "--out", sheet)
        assert len(pd.read_csv(sheet)) == 60
        pd.read_csv(sheet).assign(label=0, rater="bob").to_csv(sheet, index=False)
        assert cli("add-labels", path, sheet).status == 0
        assert "worse" not in cli("compare", path).out.splitlines()[0]
    assert verdict(path)[:3] == ("inconclusive", 60, 0)


def test_each_rater_of_a_sheet_gets_the_items_that_they_began(on_sheet, cli):
    table = responses(60)
    by_bob = on_sheet(saved(table[:60], "old.csv"), n=20, rater="bob")
    cli(
        "select",
        saved(table.assign(response=table["response"].mask(table.index >= 110, table["response"].shift(60)))),
        "--n",
        50,
        "--out",
        "two.csv",
        "--rater",
        "ann",
        "--rater",
        "bob",
    )
    sheet = pd.read_csv("two.csv")
    begun = table["prompt"][table["response"].isin(by_bob)]
    assert not set(sheet["response"]) & set(by_bob)
    assert set(sheet["rater"][sheet["prompt"].isin(begun)]) == {"bob"} and "ann" in set(sheet["rater"])


def test_being_known_makes_no_row_part_of_the_sample(label, on_sheet):
    table = responses(400, (0.5, 0.5, 0.5))
    known = on_sheet(saved(table[400:], "others.csv"), n=200)
    size = {"budget": 40} if label is on_page else {"n": 40}
    asked = label(path := saved(table[:800]), **size)
    sample = for_question(llmeval.read_scores(path), ["old", "new"], "label").dropna(subset="label")
    assert len(sample) == 80 and 10 < sample["response"].isin(known).sum() == 80 - len(asked) < 30


def test_a_round_on_some_of_the_rows_keeps_the_others_record(on_sheet):
    table = responses(200, (0.5, 0.5, 0.5))
    on_sheet(saved(table), n=90)
    before = llmeval.estimate("scores.csv").set_index("model")
    on_sheet(saved(table[:200], "old.csv"), n=20)
    after = llmeval.estimate("scores.csv").set_index("model")
    assert after["n_labeled"]["old"] == before["n_labeled"]["old"] + 20
    pd.testing.assert_frame_equal(after.drop("old"), before.drop("old"))


def test_other_tables_draws_are_not_read(on_sheet, monkeypatch):
    on_sheet(saved(responses(100)))
    monkeypatch.setattr(DrawStore, "get", lambda *_: pytest.fail("It read draws that cannot fit."))
    assert "draw_round" not in llmeval.read_scores(saved(responses(100, seed=1), "other.csv"))


def test_a_damaged_record_is_named(on_sheet, cli):
    on_sheet(path := saved(responses(100)))
    (file,) = (FOLDER / "draws").glob("*/*.jsonl")
    header, step = file.read_text().splitlines()
    file.write_text("\n".join([header, json.dumps(json.loads(step) | {"frame": {"ids": "<u8:"}}), ""]))
    finished = cli("compare", path)
    assert finished.status == 2 and file.parent.name in finished.err


def test_a_page_of_the_last_release_goes_on():
    for file in (Path(__file__).parents[1] / "stores" / "v2").glob("page.csv*"):
        shutil.copyfile(file, file.name)
    before = verdict("page.csv")
    assert before[:2] == ("better", 46) and not FOLDER.exists()
    assert on_page(Path("page.csv")) == []
    Path("page.csv.ratings.sqlite").unlink()
    assert verdict("page.csv") == before
    on_page(
        Path("page.csv"),
        until="budget",
        budget=50,
        answer=lambda offer: [float("GOOD" in offer.texts["response"])],
    )
    assert verdict("page.csv")[:2] == ("better", 50)


@pytest.mark.parametrize("options", [PAIR, PAIR | {"until": "budget"}, {"until": "best"}])
def test_opening_the_page_leaves_the_answer_of_a_draw_for_more_models(on_sheet, options):
    on_sheet(path := saved(responses(100, (0.4, 0.8, 0.6))), n=285)
    before, stored = verdict(path), files()
    assert desk_for(path, **options).offer("ann").last is None
    assert before[0] == "better" and verdict(path) == before and files() == stored


def test_a_draw_for_more_models_answers_until_the_pairs_page_has_ended(on_sheet):
    on_sheet(path := saved(responses(200, (0.4, 0.8, 0.6))), n=240)
    before, desk = verdict(path), desk_for(path, **PAIR)
    work(desk, "ann", most=4)
    assert desk.session.pool.answer.tally.count and verdict(path) == before
    work(desk, "ann")
    assert verdict(path)[:2] == ("better", desk.session.pool.answer.tally.count) != before[:2]


@pytest.mark.parametrize("first_judge", ["kept", "removed", "none"])
def test_a_judge_that_came_after_the_labels_is_only_diagnosed(on_sheet, cli, first_judge):
    table = responses(600, (0.5, 0.5))
    right, unjudged = table["response"].str.startswith("right").astype(float), table.drop(columns="judge")
    on_sheet(path := saved(unjudged if first_judge == "none" else table), n=80)
    before, means = verdict(path), llmeval.estimate(path)["estimate"]
    mended = llmeval.read_scores(path)["label"].notna() & (table.index % 5 > 0)
    tuned = right.mask((table["model"] == "new") & ~mended, 1.0)
    saved((table if first_judge == "kept" else unjudged).assign(judge_2=tuned))
    assert verdict(path) == before and llmeval.estimate(path)["estimate"].equals(means)
    assert "judge_2" in set(llmeval.diagnose(path)["judge"])
    declared = llmeval.read_scores(path).assign(draw_score_judge_2=tuned)
    assert "judge_2" in llmeval.compare(declared).judges
    on_sheet(path, n=10)
    assert "Not used: judge_2" in str(llmeval.compare(path))
    assert cli("report", path, "--out", "report.md").status == 0


def test_a_judge_that_came_before_any_label_is_used(on_sheet):
    table = responses(200, (0.5, 0.5))
    llmeval.select(saved(table.drop(columns="judge")), 40).write_sheet("first.csv")
    on_sheet(saved(table), n=40)
    assert list(llmeval.compare("scores.csv").judges) == ["judge"]


@pytest.mark.parametrize("sheet", ["none.csv", "none.xlsx", "none.json"])
def test_a_draw_that_lands_only_on_known_labels_counts_at_once(on_sheet, cli, sheet):
    table = responses(30, (0.1, 0.9, 0.5))
    table.loc[[30, 60], "response"] = table["response"][0]
    on_sheet(path := saved(table), n=29, baseline="old", candidate="third")
    on_sheet(path, n=29, baseline="new", candidate="third")
    finished = cli("select", saved(table[:60]), "--n", 20, "--out", sheet, "--rater", "ann")
    assert finished.status == 0 and "nothing to fill in" in finished.out
    assert verdict("scores.csv")[0] == "better"


def test_models_that_different_raters_labeled_in_full_can_be_given_one_rater(label, on_sheet):
    table = responses(40, (0.0, 0.0))
    old, new = saved(table[:40], "old.csv"), saved(table[40:], "new.csv")
    on_sheet(old, rater="ann", fill=lambda _: 1)
    on_sheet(new, rater="bob")
    assert verdict([old, new])[:3] == ("inconclusive", 40, -1)
    asked = label(old, new, rater="bob", **{"budget" if label is on_page else "n": 20})
    assert len(asked) == 20 and set(asked) <= set(table["response"][:40])
    assert verdict([old, new])[:3] == ("inconclusive", 20, pytest.approx(0, abs=0.1))


def test_opening_the_page_leaves_the_answer_of_each_models_own_draw(on_sheet):
    table = responses(100, (0.3, 0.9))
    paths = saved(table[:100], "old.csv"), saved(table[100:], "new.csv")
    for path in paths:
        on_sheet(path, n=98)
    before, stored = verdict(list(paths)), files()
    desk_for(*paths).offer("ann")
    assert before[0] == "better" and verdict(list(paths)) == before and files() == stored


def test_removing_the_failures_that_were_read_makes_no_verdict(on_sheet, cli):
    table = responses(300, (0.5, 0.5))
    on_sheet(path := saved(table))
    read = llmeval.read_scores(path)
    failures = table["item"][(read["model"] == "new") & (read["label"] == 0)]
    for kept in (table["item"] < 150, table["item"] != failures.iloc[0]):
        assert verdict(saved(table[kept]))[1] > 10
    finished = cli("compare", saved(table[~table["item"].isin(failures)]))
    assert finished.status == 2 and "no random sample" in finished.err
    on_sheet(path)
    assert verdict(path)[:2] == ("inconclusive", 40)


def test_a_page_whose_table_has_grown_says_why_its_result_is_gone(cli):
    table = responses(100, (0.2, 0.9))
    on_page(saved(table[table["item"] < 99]))
    assert "had other rows" in cli("compare", saved(table)).err


def test_a_report_describes_the_draw_that_gave_its_verdict(on_sheet, cli):
    def report():
        Path("report.md").unlink(missing_ok=True)
        assert (
            cli("report", path, "--baseline", "old", "--candidate", "new", "--out", "report.md").status == 0
        )
        return Path("report.md").read_text(encoding="utf-8")

    on_page(path := saved(responses(200, (0.3, 0.9, 0.8))), **PAIR)
    on_page(path, baseline="old", candidate="third")
    stop, text = f"| {verdict(path)[1]} of 200 items |", report()
    assert stop in text and "| new |" in text and "| third |" not in text
    on_sheet(path, n=90)
    text = report()
    assert stop in text and "fixed-sample" not in text and "| third |" in text


# Any two of the three settings meet in each of their four ways.
@pytest.mark.parametrize(
    ("share", "rater", "beside"), [(0.4, "ann", False), (0.4, "", True), (1, "ann", True), (1, "", False)]
)
def test_a_draw_for_another_pair_leaves_a_tables_own_labels(label, cli, share, rater, beside):
    table = responses(200, (0.4, 0.9, 0.4))
    label(saved(table[:400]), rater="ann" if label is on_page else rater)
    first, item = verdict("scores.csv"), table["item"]
    lenient = (table["response"].str.startswith("right") | (item % 2 == 0)).astype(float)
    sampled = (np.random.default_rng(7).random(200) < share)[item] & (table["model"] != "new")
    vendor = table.assign(label=lenient.where(sampled))[beside | (table["model"] != "new")]
    outside = verdict(vendor, "old", "third")
    assert verdict(path := saved(vendor, "vendor.csv"), "old", "third") == outside
    assert cli("export", path, "--out", "copy.csv").status == 0
    assert verdict("copy.csv", "old", "third") == outside
    assert verdict(llmeval.read_scores(path), "old", "third") == outside
    assert verdict("scores.csv") == first
    if not beside:
        assert llmeval.estimate(path)["estimate"].equals(llmeval.estimate(vendor)["estimate"])


def on_criterion(cli, path, name):
    found = cli("compare", path, "--label-column", name, "--json")
    assert found.status == 0 and "skipped" not in found.out + found.err, found.err
    return found.json()["verdict"], found.json()["n_labeled"]


@pytest.mark.parametrize("asked_before", [False, True])
def test_a_second_criterion_has_its_own_draw_and_scale(cli, asked_before):
    path, further = saved(responses(300, (0.3, 0.9))), ["fluency:1-5"] if asked_before else []
    first = on_page(path, criteria=further, answer=lambda offer: [truth(offer)[0], 3][: 1 + asked_before])
    before, options = verdict(path), {"label_column": "fluency", "bounds": (1, 5), "margin": 1.0}
    desk = desk_for(path, **options)
    work(desk, "ann", most=2, answer=lambda _: [3])
    assert verdict(path) == before
    second = on_page(path, answer=lambda _: [3], **options)
    assert verdict(path) == before and on_page(path) == []
    count = on_criterion(cli, path, "fluency")[1]
    assert count == desk_for(path, **options).session.pool.answer.tally.count
    assert not asked_before or not set(first) & set(second)
    # Its draws are its own, or its known ratings would predict just the rows that come next.
    assert len(second) > count
    checks = [{"metric": "label", "must_be": "better"}, {"metric": "fluency", "margin": 1.0}]
    assert llmeval.gate(path, "old", "new", checks).checks["verdict"].tolist() == ["pass", "pass"]


@pytest.mark.parametrize("with_label", [False, True])
def test_views_on_which_a_criterion_was_never_asked_are_not_skips(label, cli, with_label):
    def sheet(*criteria):
        words = [word for name in criteria for word in ("--criterion", name)]
        Path("more.csv").unlink(missing_ok=True)
        drawn = cli("select", path, "--n", 30, "--out", "more.csv", "--rater", "ann", *words)
        assert drawn.status == 0 and "skipped" not in drawn.out, drawn.err
        rows = pd.read_csv("more.csv")
        right = rows["response"].str.startswith("right").astype(int)
        rows.assign(**dict.fromkeys(criteria, right)).to_csv("more.csv", index=False)
        assert cli("add-labels", path, "more.csv").status == 0

    path = saved(responses(300, (0.3, 0.9)))
    label(path, **{"until": "budget", "budget": 40} if label is on_page else {})
    if with_label:
        sheet("label", "safe")
        found = cli("compare", path, "--label-column", "safe")
        assert "only a part" in found.err and "skipped" not in found.out + found.err
    before = verdict(path)
    for total in (30, 60):
        sheet("safe")
        assert on_criterion(cli, path, "safe") == ("better", total) and verdict(path) == before


def test_another_criterion_on_the_page_leaves_the_earlier_ones(cli):
    path = saved(responses(300, (0.5, 0.5)))
    on_page(path, criteria=["safe"], budget=10, answer=lambda offer: [*truth(offer), 1])
    desk = desk_for(path, criteria=["short"], budget=30)
    work(desk, "ann", answer=lambda offer: [*truth(offer), 1, 0])
    assert on_criterion(cli, path, "safe") == on_criterion(cli, path, "short") == ("inconclusive", 30)


@pytest.mark.parametrize("in_one_table", [False, True])
def test_a_sheet_for_another_pair_does_not_hold_up_the_page(cli, in_one_table):
    table = responses(200, (0.3, 0.9, 0.5))
    on_page(path := saved(table if in_one_table else table[:400]), **PAIR)
    before, others = verdict(path), saved(table if in_one_table else table[200:], "others.csv")
    assert cli("select", others, "--n", 150, "--out", "open.csv", "--rater", "ann").status == 0
    assert on_page(path, **PAIR) == [] and verdict(path) == before


@pytest.mark.parametrize("change", ["task", "prefix", "renumbered"])
def test_a_draw_is_found_under_other_ids(label, change):
    table = responses(200, (0.3, 0.9))
    label(saved(table))
    ids = {"prefix": "T" + table["item"].astype(str), "renumbered": 199 - table["item"]}
    changed = table.assign(task="desk") if change == "task" else table.assign(item=ids[change])
    path = saved(changed.sample(frac=1, random_state=0), "changed.csv")
    assert verdict(path)[:2] == verdict("scores.csv")[:2]
    assert verdict(path)[2:] == pytest.approx(verdict("scores.csv")[2:], abs=0.03)
    label(path)
    assert verdict(path)[:2] == verdict("scores.csv")[:2]
    assert len(list((FOLDER / "draws").glob("*/"))) == 1


def test_a_draw_does_not_fit_rows_that_pair_up_otherwise(label, cli):
    table = responses(200, (0.3, 0.9))
    label(saved(table))
    moved = table.assign(item=1000 + (table["item"] + (table["model"] == "new")) % 200)
    finished = cli("compare", saved(moved))
    assert finished.status == 2 and "known labels" in finished.err


@pytest.mark.parametrize(
    ("drawn", "count", "holds"), [(0, 3, True), (0, 4, False), (1, 1, True), (1, 2, False)]
)
def test_rounds_outlast_a_few_changed_responses(on_sheet, cli, drawn, count, holds):
    table = responses(300, (0.3, 0.9))
    asked = on_sheet(saved(table), n=100)
    rows = table.index[(table["model"] == "new") & (table["response"].isin(asked) == drawn)][:count]
    table.loc[rows, "response"] += " Thanks."
    path = saved(table)
    if holds:
        assert verdict(path)[:2] == ("better", 100 - drawn * count)
        on_sheet(path, n=150)
        assert verdict(path)[:2] == ("better", 250 - drawn * count)
        return
    for command in ("compare", "estimate", "rank"):
        finished = cli(command, path)
        assert finished.err.count("select reuse them") == 1


def old_comparison(first, second):
    """The last release's page on two tables, whose store lies with the first; and its verdict."""
    old = Path(__file__).parents[1] / "stores" / "v2"
    table = pd.read_csv(old / "page.csv")
    for path, model in [(first, "old"), (second, "new")]:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_table(table[table["model"] == model], path)
    shutil.copyfile(old / "page.csv.ratings.sqlite", old_store_of(first))
    return verdict([first, second])


@pytest.mark.parametrize(
    ("place", "baseline"),
    [("runs/{}/scores.parquet", "mon"), ("runs/{}/scores.parquet", "wed"), ("{}.csv", "mon")],
)
def test_a_draw_of_the_last_release_is_copied_with_its_ratings(label, place, baseline):
    mon, wed, thu = (Path(place.format(day)) for day in ("mon", "wed", "thu"))
    before = old_comparison(mon, wed)
    thu.parent.mkdir(exist_ok=True)
    write_table(llmeval.read_scores(wed)[["item", "prompt"]].assign(model="third", response="GOOD"), thu)
    agreeing = (
        {"answer": lambda offer: [float("GOOD" in offer.texts["response"])]}
        if label is on_page
        else {"fill": lambda text: "GOOD" in text}
    )
    label(Path(place.format(baseline)), thu, rater="cy", **agreeing)
    old_store_of(mon).unlink()
    assert verdict([mon, wed]) == before and before[:2] == ("better", 46)


def test_the_copy_of_a_draw_follows_the_last_releases_page(cli):
    mon, wed = Path("mon.csv"), Path("wed.csv")
    finished = old_comparison(mon, wed)
    shutil.copyfile(old_store_of(mon), "finished.sqlite")
    with closing(sqlite3.connect(old_store_of(mon))) as db, db:
        db.execute("DELETE FROM draws WHERE number >= 10")
    assert cli("select", mon, "--n", 10, "--out", "sheet.csv").status == 0
    assert verdict([mon, wed])[1] < finished[1]
    shutil.copyfile("finished.sqlite", old_store_of(mon))
    assert verdict([mon, wed]) == finished
    assert cli("select", mon, "--n", 10, "--out", "sheet.csv").status == 0
    old_store_of(mon).unlink()
    assert verdict([mon, wed]) == finished


def test_a_store_whose_draw_cannot_be_copied_is_named(cli):
    mon, wed = Path("mon.csv"), Path("elsewhere/wed.csv")
    before = old_comparison(mon, wed)
    finished = cli("select", mon, "--n", 10, "--out", "sheet.csv")
    assert finished.status == 0 and "Keep mon.csv.ratings.sqlite" in finished.err
    assert "run `llmeval label` once" in finished.err
    desk_for(mon, wed)
    assert "Keep" not in cli("select", mon, "--n", 10, "--out", "sheet.csv").err
    old_store_of(mon).unlink()
    assert verdict([mon, wed]) == before


@pytest.mark.parametrize("leading", ["label", "fluency"])
def test_a_verdict_that_is_open_again_keeps_its_criteria(leading, cli):
    def answer(offer):
        return [truth(offer)[0], 1 + 4 * truth(offer)[0]]

    table = responses(400, (0.3, 0.9))
    on_page(saved(table), criteria=["fluency:1-5"], answer=answer, **PAIR)
    path = saved(table.assign(user_id=table["item"] // 4))
    assert (
        "Run llmeval label --label-column fluency," in cli("compare", path, "--label-column", "fluency").err
    )
    if leading == "label":
        on_page(path, answer=answer, **PAIR)
    else:
        on_page(path, label_column="fluency", answer=lambda offer: answer(offer)[1:])
    finished = cli("compare", path, "--label-column", "fluency")
    assert "new is better" in finished.out and "open again" not in finished.out + finished.err
