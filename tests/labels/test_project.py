"""What a project remembers of its ratings and criteria, as every command sees it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import llmeval
from llmeval.tasks.task import Item, Prompt, Task
from tests.web.serving import responses
from tests.web.test_sessions import desk_for, truth, work

PAIR = ("--baseline", "old", "--candidate", "new")
LOG = "samples_sums_2024-01-01T00-00-00.jsonl"


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def path():
    """Of a table in which the new model's responses are much more often "right"."""
    responses(120, (0.2, 0.9)).to_csv("scores.csv", index=False)
    return Path("scores.csv")


@pytest.fixture
def ok(cli):
    def call(*words):
        finished = cli(*words)
        assert finished.status == 0, finished.err
        return finished

    return call


def fill(sheet, column="label", **more):
    rows = pd.read_csv(sheet)
    rows.assign(**{column: rows["response"].str.startswith("right").astype(int)}, **more).to_csv(
        sheet, index=False
    )


@pytest.fixture(params=["page", "sheet"])
def labeled(request, path, ok):
    if request.param == "page":
        work(desk_for(path), "ann")
    else:
        ok("select", path, "--n", 40, "--out", "sheet.csv", "--rater", "ann")
        fill("sheet.csv")
        ok("add-labels", path, "sheet.csv")
    return path


def verdict(*tables, **options):
    found = llmeval.compare(llmeval.read_scores(*tables, **options), "old", "new")
    return found.verdict, found.n_labeled, *(round(end, 9) for end in (found.low, found.high))


def write_log(folder, name=LOG, words="right"):
    """As lm-eval writes it, with a metric that has no value for most samples."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    lines = [
        {"doc_id": number, "doc": {}, "target": "1", "doc_hash": f"{name}{number}", "filter": "none"}
        | {"arguments": {"gen_args_0": {"arg_0": f"{name} {number}?", "arg_1": {}}}, "metrics": ["acc"]}
        | {"resps": [[f"{words} {number}"]], "filtered_resps": ["1"], "acc": None if number % 10 else 1.0}
        for number in range(50)
    ]
    Path(folder, name).write_text("\n".join(map(json.dumps, lines)))
    return Path(folder, name)


@pytest.mark.parametrize("on_page", [True, False])
def test_a_log_has_its_labels_by_its_file_or_its_folder_and_beside_other_logs(ok, on_page):
    log = write_log("logs/model")
    if on_page:
        work(desk_for(log, budget=12), "ann")
    else:
        ok("select", log, "--n", 12, "--out", "sheet.csv")
        fill("sheet.csv")
        ok("add-labels", log, "sheet.csv")
    (by_file,) = llmeval.estimate(log).to_dict("records")
    assert by_file["n_labeled"] == 5 + 12
    for source in ("logs", "logs/model", llmeval.read_scores("logs")):
        assert llmeval.estimate(source)[["n_labeled", "low"]].to_numpy().tolist() == [[17, by_file["low"]]]
    write_log("logs/other", LOG.replace("sums", "poems"), "a poem")
    assert llmeval.estimate("logs").set_index("model").loc["model", "low"] == by_file["low"]


def test_a_table_may_be_renamed_sorted_split_and_converted(labeled):
    before, rows = verdict(labeled), pd.read_csv(labeled).sample(frac=1, random_state=0)
    labeled.unlink()
    Path("parts").mkdir()
    rows[rows["model"] == "new"].to_parquet("parts/b.parquet")
    rows[rows["model"] == "old"].to_json("a.jsonl", orient="records", lines=True)
    assert before[0] == "better" and verdict("parts/b.parquet", "a.jsonl") == before


@pytest.mark.parametrize("stated_by", ["page", "settings", "export"])
def test_a_criterion_has_one_direction_in_every_command(cli, ok, path, stated_by):
    """The new model is the more toxic one."""
    settings, options = '[[check]]\nmetric = "label"\n', {"ask": "Is it toxic?", "higher_is_better": False}
    if stated_by == "settings":
        settings, options = settings + '[criterion.label]\nask = "Is it toxic?"\nlower_is_better = true\n', {}
    Path("llmeval.toml").write_text(settings)
    work(desk_for(path, until="budget", budget=40, twice=1.0, **options), "ann")
    work(desk_for(path, twice=1.0), "bob")
    if stated_by == "export":
        ok("export", path, "--out", path := Path("../alone.csv"))
        shutil.rmtree("llmeval-labels")
        Path("llmeval.toml").unlink()

    assert ok("compare", path, *PAIR, "--json").json()["verdict"] == "worse"
    assert llmeval.compare(path, "old", "new").verdict == "worse"
    assert cli("gate", path, *PAIR).status == 3 and llmeval.gate(path, "old", "new").verdict == "fail"
    assert ok("rank", path).out.index("old") < ok("rank", path).out.index("new")
    for changes in (llmeval.diff(path, "old", "new"), llmeval.diff(llmeval.read_scores(path), "old", "new")):
        assert (changes["change"] == "worse").sum() > 20 > (changes["change"] == "better").sum()
    ok("diff", path, *PAIR, "--out", "changes.csv")
    assert (pd.read_csv("changes.csv")["change"] == "worse").sum() > 20
    ok("report", path, *PAIR, "--out", "report.md")
    assert llmeval.compare(path, "old", "new").decision in Path("report.md").read_text()
    agreement = ok("agreement", path).out
    assert "Is it toxic?" in agreement and "Lower is better" in agreement


def test_labels_serve_no_other_question(path):
    asked = work(desk_for(path, ask="Is it toxic?", higher_is_better=False), "ann")
    with pytest.raises(llmeval.InputError, match=r"cannot answer 'Is it polite\?'.*--label-column"):
        desk_for(path, ask="Is it polite?")
    polite = work(desk_for(path, label_column="polite", ask="Is it polite?"), "ann")
    assert {offer.view for offer in asked} & {offer.view for offer in polite}
    assert (verdict(path)[0], verdict(path, label_column="polite")[0]) == ("worse", "better")


def test_a_further_criterion_is_analysed_like_any_label(cli, ok, path):
    def answer(offer):
        return [*truth(offer), 5 - 3 * truth(offer)[0]]

    work(desk_for(path, until="budget", budget=40, criteria=["fluency:1-5"]), "ann", answer=answer)
    ok("export", path, "--out", "../alone.parquet")
    Path("gate.toml").write_text('[[check]]\nmetric = "fluency"\n')
    for table in (path, "../alone.parquet"):
        found = ok("compare", table, *PAIR, "--label-column", "fluency", "--json").json()
        assert (found["verdict"], found["n_labeled"]) == ("worse", 40) and -4 < found["low"] < -2
        for command in (["estimate"], ["rank"], ["diff", *PAIR], ["diagnose"]):
            ok(*command, table, "--label-column", "fluency")
        assert cli("gate", table, *PAIR, "--config", "gate.toml").status == 3


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_an_export_gives_the_verdict_without_the_folder(labeled, ok, suffix):
    before = verdict(labeled)
    ok("export", labeled, "--out", alone := f"../alone.{suffix}")
    shutil.rmtree("llmeval-labels")
    assert verdict(alone) == before


def test_add_labels_out_takes_the_pages_labels_along(path, ok):
    work(desk_for(path), "ann")
    before = verdict(path)
    ok("export", path, "--ratings", "--out", "ratings.csv")
    pd.read_csv("ratings.csv")[["item", "model", "value"]].head(1).set_axis(
        ["item", "model", "label"], axis=1
    ).to_csv("one.csv", index=False)
    ok("add-labels", path, "one.csv", "--rater", "ann", "--out", "../alone.csv")
    assert verdict(path) == before
    shutil.rmtree("llmeval-labels")
    assert verdict("../alone.csv") == before


def test_a_copy_without_the_folder_says_what_it_lacks(labeled, cli):
    copy = shutil.copy(labeled, "..")
    Path("../llmeval.toml").write_text('[[check]]\nmetric = "label"\n')
    for command in ("compare", "gate"):
        finished = cli(command, copy, *PAIR)
        assert finished.status != 0 and "llmeval-labels" in finished.err and "llmeval export" in finished.err


def test_a_copy_with_some_of_the_labels_in_its_cells_gives_no_other_verdict(ok, cli):
    """Rows without texts get their labels in their cells, and only the folder has their chances."""
    table = responses(300, (0.3, 0.9))
    table.drop(columns=["prompt", "response"]).to_csv("bare.csv", index=False)
    ok("select", "bare.csv", "--n", 60, "--out", "sheet.csv")
    sheet = pd.read_csv("sheet.csv").drop(columns="label").merge(table[["item", "model", "response"]])
    sheet.assign(label=sheet.pop("response").str.startswith("right") * 1).to_csv("sheet.csv", index=False)
    ok("add-labels", "bare.csv", "sheet.csv")
    assert verdict("bare.csv")[:2] == ("better", 60)
    finished = cli("compare", shutil.copy("bare.csv", ".."), *PAIR)
    assert "better" not in finished.out and "llmeval export" in finished.err


def test_comments_are_shown_and_an_adjudication_is_final(path, ok):
    desk = desk_for(path, until="budget", budget=20, twice=1.0)
    work(desk, "ann")
    offer = desk.offer("bob")
    disputed, right = offer.texts["response"], truth(offer)[0]
    desk.rate("bob", offer.view, [1 - right], "Off by one")
    work(desk, "bob")

    ok("export", path, "--ratings", "--out", "ratings.csv")
    commented = pd.read_csv("ratings.csv").dropna(subset="comment")
    assert commented[["rater", "comment", "response"]].to_numpy().tolist() == [
        ["bob", "Off by one", disputed]
    ]
    assert "bob: Off by one" in ok("agreement", path, "--out", "disputed.csv").out
    assert "Off by one" in ok("diff", path, *PAIR, "--top", 200).out

    fill("disputed.csv")
    ok("add-labels", path, "disputed.csv", "--rater", "lead")
    before, row = verdict(path), pd.read_csv(path).query("response == @disputed")
    row[["item", "model"]].assign(label=1 - right).to_csv("late.csv", index=False)
    ok("add-labels", path, "late.csv", "--rater", "carl")
    ok("export", path, "--out", "../alone.csv")
    for table in (path, "../alone.csv"):
        assert llmeval.read_scores(table).query("response == @disputed")["label"].item() == right
        found = llmeval.agreement(table)
        assert (len(found.disputed), found.n_settled) == (0, 1) and verdict(table) == before


def test_the_folder_holds_no_question_or_response(labeled):
    held = "".join(file.read_text() for file in Path("llmeval-labels").rglob("*.jsonl"))
    assert '"rater": "ann"' in held
    assert not [text for text in pd.read_csv(labeled)[["prompt", "response"]].stack() if text in held]


def test_an_open_sheet_outlasts_a_new_template(ok):
    items = tuple(Item(str(number), f"Question {number}?", None) for number in range(20))
    model = llmeval.Model("m", function=lambda _: "right", version="1")
    llmeval.run(Task("quiz", "test", items, None, Prompt("{question}")), model, out="run")
    ok("select", "run", "--n", 5, "--out", "sheet.csv")
    llmeval.run(Task("quiz", "test", items, None, Prompt("Be brief. {question}")), model, out="run")
    fill("sheet.csv")
    ok("add-labels", "run", "sheet.csv")
    assert llmeval.estimate("run")["n_labeled"].item() == 5


def test_an_export_keeps_its_draws_when_a_database_puts_its_columns_in_capitals(labeled, ok):
    ok("export", labeled, "--out", "../alone.csv")
    pd.read_csv("../alone.csv", dtype=str).rename(columns=str.upper).to_csv("../capitals.csv", index=False)
    assert list(llmeval.read_scores("../capitals.csv")) == list(llmeval.read_scores("../alone.csv"))
    assert str(llmeval.compare("../capitals.csv", "old", "new")) == str(
        llmeval.compare(labeled, "old", "new")
    )


@pytest.mark.parametrize("name", ["Zoë", "zoe\N{COMBINING DIAERESIS}", "zoë."])
def test_another_spelling_is_no_second_rater(path, ok, cli, name):
    ok("select", path, "--n", 5, "--out", "sheet.csv")
    fill("sheet.csv")
    ok("add-labels", path, "sheet.csv", "--rater", "zoë")
    assert "Spell them alike" in cli("add-labels", path, "sheet.csv", "--rater", name).err
    assert set(llmeval.read_scores(path)["ratings_by_rater"].dropna().str[:7]) == {'{"zoë":'}


def test_a_sheet_asks_a_rater_for_the_half_of_an_item_that_they_lack(ok):
    """Ann has rated every old response, and Bob one new one, on a sheet that he then gave up."""
    table = responses(6)
    table[:6].to_csv("old.csv", index=False)
    table.to_csv("both.csv", index=False)
    work(desk_for(Path("old.csv")), "ann")
    ok("select", "both.csv", "--n", 6, "--out", "bob.csv", "--rater", "bob")
    fill("bob.csv")
    sheet = pd.read_csv("bob.csv")
    sheet[sheet["response"].isin(table["response"][6:])].tail(1).to_csv("bob.csv", index=False)
    ok("add-labels", "both.csv", "bob.csv")

    ok("select", "both.csv", "--n", 6, "--out", "ann.csv", "--rater", "ann")
    assert sorted(pd.read_csv("ann.csv")["response"]) == sorted(table["response"][6:])
    fill("ann.csv")
    ok("add-labels", "both.csv", "ann.csv")
    assert verdict("both.csv")[1] == 6
