"""Experiments of older formats open whole. The tests work on copies."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from llmeval import ABTest

STORED = Path(__file__).parents[1] / "stores" / "v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())["users"]


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copyfile(STORED / "users.db", tmp_path / "users.db"))


def edit(path, *statements):
    with closing(sqlite3.connect(path)) as db, db:
        return [db.execute(statement).fetchall() for statement in statements]


def test_it_opens_whole_and_its_open_requests_can_be_answered(path):
    ab = ABTest.open(path)
    assert len(ab.table(every_row=True)) == EXPECTED["rows"] and len(ab.ratings()) == 480
    assert {user: ab.assign(user) for user in EXPECTED["assigned"]} == EXPECTED["assigned"]
    for name in ("b", "c"):
        status = ab.status(name)
        found = {field: getattr(status, field) for field in EXPECTED[name]}
        assert found == pytest.approx(EXPECTED[name], abs=5e-5) and ab.replay().status(name) == status
    assert ab.label(ab.pending().assign(label=1)) == 9 and ab.status("c").pending == 0
    assert ab.label(ab.request(4).assign(label=1)) == 12 and ab.replay().status("c") == ab.status("c")
    assert edit(f"{path}.format2", "PRAGMA user_version") == [[(2,)]]


def test_users_of_format_1_keep_their_models(tmp_path):
    """The initials are those that the last release assigned."""
    ab = ABTest.open(shutil.copyfile(STORED.with_name("v1") / "split.db", tmp_path / "split.db"))
    assigned = "".join(ab.assign(f"user-{number}")[0] for number in range(40))
    assert assigned == "ooonnoooonooonnoonoonnonnnoonoonnoooonno"


def test_its_tables_end_up_like_those_of_a_new_experiment(path, tmp_path):
    ABTest.open(path).close(), ABTest("old", "new", path=tmp_path / "new.db").close()
    columns = (
        """SELECT own.name, info.* FROM sqlite_master own, pragma_table_info(own.name) info ORDER BY 1, 2"""
    )
    indexes = "SELECT name FROM sqlite_master WHERE type = 'index' ORDER BY 1"
    assert edit(path, columns, indexes) == edit(tmp_path / "new.db", columns, indexes)


def test_rows_with_equal_texts_keep_their_own_labels_and_answer_later_draws(path):
    edit(path, "UPDATE rows SET details = json_set(details, '$.prompt', 'Why?', '$.response', 'So.')")
    (before,) = edit(path, "SELECT row, label FROM requests")
    ab = ABTest.open(path)
    assert edit(path, "SELECT row, label FROM requests") == [before] and len(ab.pending()) == 9
    assert ab.request(10).empty and ab.status("c").n_labeled == 340
    assert ab.replay().status("c") == ab.status("c")


def test_an_adjudication_becomes_final_and_a_skip_takes_no_old_rating_back(path):
    [(first,), (second,)], *_ = edit(path, "SELECT row FROM requests WHERE label = 1 LIMIT 2")
    edit(
        path,
        f"""INSERT INTO labels VALUES (NULL, {first}, 0, 'overrule', 'cy', ''),
        (NULL, {first}, 1, 'answer', '/home/dee/sheet.csv', ''),
        (NULL, {second}, NULL, 'skip', '', 'Odd.')""",
        f"UPDATE requests SET label = 0.5 WHERE row = {first}",
    )
    ab = ABTest.open(path)
    ab.rate(second, 0, "eve")
    table = ab.table(every_row=True)
    assert table["label"][[first - 1, second - 1]].tolist() == [0, 0.5]
    assert table["label_comment"].dropna().tolist() == ["Odd."]
