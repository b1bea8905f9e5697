"""Labels keep the question, scale and direction under which they were given."""

import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.views import views_of
from llmeval.online.ledger import Ledger
from llmeval.online.question import settle_question
from llmeval.online.store import ExperimentStore
from tests.labels.test_project import PAIR, fill, in_project, ok, path, verdict  # noqa: F401
from tests.web.serving import responses
from tests.web.test_sessions import desk_for, work

# ruff: noqa: F811
TOXIC = {"ask": "Is it toxic?", "higher_is_better": False}
OLD = Path(__file__).parents[1] / "stores" / "v2"


def with_accuracy(table):
    """The table with labels of another kind, on which the new model is far worse."""
    chances = np.where(table["model"] == "old", 0.9, 0.3)
    return table.assign(label=(np.random.default_rng(0).random(len(table)) < chances).astype(float))


@pytest.mark.parametrize("blanks", [0, 20])
@pytest.mark.parametrize("same_candidate", [True, False])
def test_a_tables_own_labels_do_not_take_the_direction_of_its_responses_ratings(path, same_candidate, blanks):
    work(desk_for(path, **TOXIC), "ann")
    table = with_accuracy(pd.read_csv(path))
    if not same_candidate:
        table.loc[table["model"] == "new", "response"] += " again"
    table.loc[table.sample(blanks, random_state=0).index, "label"] = np.nan
    table.to_csv("accuracy.csv", index=False)
    with pytest.raises(llmeval.InputError, match=r"Is it toxic.*own cells.*--label-column"):
        verdict("accuracy.csv")
    table.rename(columns={"label": "accuracy"}).to_csv("renamed.csv", index=False)
    assert verdict("renamed.csv", label_column="accuracy")[0] == "worse"
    Path("llmeval.toml").write_text("[criterion.label]\n")
    assert llmeval.read_scores("accuracy.csv").attrs["criteria"]["label"]["lower_is_better"]


def test_a_runs_grades_keep_their_own_direction(path, cli):
    work(desk_for(path, **TOXIC), "ann")
    table = with_accuracy(pd.read_csv(path))
    table.assign(run_label=table["label"]).to_csv("graded.csv", index=False)
    assert verdict("graded.csv") == verdict(table) and verdict(table)[0] == "worse"
    Path("gate.toml").write_text('[[check]]\nmetric = "label"\n')
    assert cli("gate", "graded.csv", *PAIR, "--config", "gate.toml").status == 3
    with pytest.raises(llmeval.InputError, match="--label-column polite"):
        desk_for(Path("graded.csv"))


def test_corrections_and_labels_that_the_page_found_belong_to_the_criterion(path):
    table = pd.read_csv(path)
    toxic = table["response"].str.startswith("right").astype(float)
    table.assign(label=toxic.where(table["item"].isin(table["item"].sample(20, random_state=0)))).to_csv(
        path, index=False
    )
    work(desk_for(path, until="budget", budget=60, **TOXIC), "ann")
    table = pd.read_csv(path)
    typed = table.index[table["label"].isna() & llmeval.read_scores(path)["label"].notna()][:3]
    table.loc[typed, "label"] = 1 - toxic[typed]
    table.to_csv(path, index=False)
    assert verdict(path)[0] == "worse"


def test_select_names_the_question_that_its_sheet_will_answer(path, ok):
    work(desk_for(path, **TOXIC), "ann")
    out = ok("select", path, "--goal", "estimate", "--n", 60, "--out", "sheet.csv", "--rater", "ann").out
    assert "label answers 'Is it toxic?' and is better if lower" in out
    assert "have a label already" in out and "equal responses" not in out


@pytest.mark.parametrize("options", [TOXIC, {"higher_is_better": False}, {"bounds": (1, 5)}])
def test_an_old_releases_sheet_keeps_its_meaning_when_another_table_is_rated(path, options):
    for file in OLD.glob("rounds.csv*"):
        shutil.copy(file, ".")
    before = verdict("rounds.csv")
    work(desk_for(path, until="budget", budget=2, **options), "ann", answer=lambda _: [1])
    assert verdict("rounds.csv") == before


def test_select_finds_the_old_store_of_a_neighbouring_run(ok):
    table = responses(30)
    for day, model in [("mon", "old"), ("wed", "new"), ("other", "old")]:
        Path("runs", day).mkdir(parents=True)
        table[table["model"] == model].to_parquet(f"runs/{day}/scores.parquet")
    rated = {"mon": views_of(table[table["model"] == "new"]).hashes.tolist(), "other": range(1, 31)}
    for day, views in rated.items():
        store = shutil.copy(OLD / "rounds.csv.ratings.sqlite", f"runs/{day}/ratings.sqlite")
        with closing(sqlite3.connect(store)) as db, db:
            db.execute("DELETE FROM ratings WHERE id > 30")
            db.executemany(
                "UPDATE ratings SET view = ?, row = '0', merged = 0, rater = ? WHERE id = ?",
                [(f"{view:016x}", day, number) for number, view in enumerate(views, 1)],
            )
    assert (
        "30 of the drawn responses have a label" in ok("select", "runs/wed", "--n", 30, "--out", "s.csv").out
    )
    assert "other" not in "".join(file.read_text() for file in Path("llmeval-labels/ratings").iterdir())


def test_the_command_that_select_prints_works_for_a_workbook_without_responses(path, ok):
    table = pd.read_csv(path)
    table.drop(columns="response").to_excel("book.xlsx", index=False)
    printed = ok("select", "book.xlsx", "--n", 40, "--out", "sheet.csv", *PAIR).out
    sheet = pd.read_csv("sheet.csv").drop(columns="label").merge(table[["item", "model", "response"]])
    sheet.assign(label=sheet.pop("response").str.startswith("right") * 1).to_csv("sheet.csv", index=False)
    ok(*shlex.split(next(line for line in printed.splitlines() if "add-labels" in line))[1:])
    assert verdict("book-labeled.csv")[:2] == ("better", 40)


def test_add_labels_accounts_for_every_label_when_a_response_has_changed(path, ok):
    ok("select", path, "--n", 40, "--out", "sheet.csv", *PAIR)
    fill("sheet.csv")
    table = pd.read_csv(path)
    undrawn = (table["model"] == "new") & ~table["response"].isin(pd.read_csv("sheet.csv")["response"])
    table.loc[undrawn, "response"] += " Thanks."
    table.to_csv(path, index=False)
    out = ok("add-labels", path, "sheet.csv").out
    assert "Added 40 labels" in out and "Kept but not counted: 40 labels" in out


def test_an_experiment_keeps_its_question(path, ok):
    def settled(ask):
        with closing(ExperimentStore.open(Path("test.db"))) as store:
            return settle_question(Ledger(store), Path("test.db"), ask)

    ok("ab", "new", "test.db", *PAIR)
    ok("ab", "add", "test.db", path)
    assert [settled("Is it rude?"), settled("Is it toxic?")] == ["Is it rude?", "Is it toxic?"]
    ok("ab", "request", "test.db", 3, "--out", "sheet.csv")
    fill("sheet.csv")
    ok("ab", "label", "test.db", "sheet.csv")
    with pytest.raises(llmeval.InputError, match=r"answer 'Is it toxic\?'.*another experiment"):
        settled("Is it polite?")
    assert settled(None) == "Is it toxic?"
    Path("llmeval.toml").write_text('[criterion.label]\nask = "Toxic?"\nsame_as = ["Is it toxic?"]\n')
    assert settled("Toxic?") == settled(None) == "Toxic?"
