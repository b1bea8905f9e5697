"""The tables and ratings that the second release stored open whole. The tests work on copies."""

import json
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from llmeval import InputError, agreement, compare, read_scores
from llmeval.labels.labeled import read_labeled
from llmeval.labels.stored import StoredLabels
from llmeval.scores.columns import Layout

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "v2" / "expected.json").read_text())
# The address is part of each stored reply's key.
PORT = 18731
COMMAND = (
    f"run sums.toml --model old --model new --base-url http://127.0.0.1:{PORT}/v1 --until verdict "
    "--baseline old --concurrency 1 --out stopped"
)


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "v2", tmp_path / "v2"))


def check(table, name):
    found = compare(table, "old", "new")
    assert (found.verdict, found.n_labeled) == (EXPECTED[name]["verdict"], EXPECTED[name]["n_labeled"])
    assert found.estimate == pytest.approx(EXPECTED[name]["estimate"], abs=0.01)


def convert(table):
    read_labeled([table], Layout({})).draws.convert()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("table", ["page.csv", "rounds.csv", "stopped"])
def test_reading_gives_the_verdict_and_changes_nothing(table):
    before = files()
    check(table, Path(table).stem)
    assert files() == before


@pytest.mark.parametrize("table", ["page.csv", "rounds.csv", "stopped"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_export_gives_the_verdict_elsewhere(cli, tmp_path, table, suffix):
    out = tmp_path / "far" / f"copy.{suffix}"
    assert cli("export", table, "--out", out).status == 0
    check(out, Path(table).stem)


def test_every_rating_and_the_comment_survive(cli):
    assert cli("export", "page.csv", "--ratings", "--out", "ratings.csv").status == 0
    ratings = pd.read_csv("ratings.csv")
    assert len(ratings) == EXPECTED["page"]["ratings"] and set(ratings["rater"]) == {"first", "second"}
    assert ratings["comment"].dropna().tolist() == ["A comment that must survive."]
    assert agreement("page.csv").n_views > 0


def test_the_open_sheet_merges_and_the_first_is_not_doubled(cli):
    check(read_scores("rounds.csv", labels="round2.csv"), "rounds_with_round2")
    for _ in range(2):
        assert cli("add-labels", "rounds.csv", "round2.csv").status == 0
        check("rounds.csv", "rounds_with_round2")
    history = StoredLabels([Path("rounds.csv")]).history
    assert history["view"].is_unique and set(history["rater"]) == {""}


@pytest.mark.parametrize("table", ["page.csv", "rounds.csv"])
def test_converting_twice_or_on_two_branches_doubles_nothing(tmp_path, table):
    before = StoredLabels([Path(table)]).history
    branch = shutil.copytree(Path(), tmp_path / "branch")
    convert(branch / table)
    convert(Path(table))
    converted = files()
    convert(Path(table))
    assert files() == converted
    shutil.copytree(branch / "llmeval-labels", "llmeval-labels", dirs_exist_ok=True)
    for _ in range(2):
        pd.testing.assert_frame_equal(StoredLabels([Path(table)]).history, before)
        check(table, Path(table).stem)
        Path(f"{table}.ratings.sqlite").unlink(missing_ok=True)


def test_sheets_that_rated_the_same_views_stay_two_raters():
    with closing(sqlite3.connect("rounds.csv.ratings.sqlite")) as db, db:
        db.execute(
            "INSERT INTO ratings SELECT NULL, view, criterion, 'bo.xlsx', 1 - value, comment, show, 0, row, "
            "1, given - 100, 0 FROM ratings LIMIT 5"
        )
    assert [*agreement("rounds.csv").raters["rater"]] == ["bo.xlsx", "round1.csv"]


def test_a_newer_or_damaged_store_is_refused():
    with closing(sqlite3.connect("page.csv.ratings.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="Upgrade"):
        read_scores("page.csv")
    Path("page.csv.ratings.sqlite").write_text("Not a database. " * 20)
    with pytest.raises(InputError, match="restore it"):
        read_scores("page.csv")


def test_repeating_the_stopped_run_sends_nothing(cli):
    try:
        listener = socket.create_server(("127.0.0.1", PORT))
    except OSError:
        pytest.skip(f"Another program has port {PORT}")
    with listener, pytest.MonkeyPatch.context() as patch:
        assert listener.getsockname() == ("127.0.0.1", PORT)
        # Every request needs an Endpoint, so none can leave.
        patch.setattr("llmeval.runs.endpoint.Endpoint", lambda model: pytest.fail(f"{model} was asked"))
        finished = cli(*COMMAND.split())
    assert finished.status == 0, finished.err
    assert len(read_scores("stopped")) == EXPECTED["stopped"]["rows"]
    check("stopped", "stopped")
