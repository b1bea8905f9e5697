import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock, Timeout

from llmeval import ABTest, InputError

# Writers overlap: each delivers the same batches, from its own starting point, until it is killed.
WRITER = """
import itertools, sys, time, pandas as pd, llmeval
ab = llmeval.ABTest.open(sys.argv[1])
for batch in itertools.count(int(sys.argv[2])):
    items = [f"{batch}-{row // 2}" for row in range(200)]
    ab.add(pd.DataFrame({"item": items, "model": ["old", "new"] * 100, "judge": 0.5}))
    print(batch, flush=True)
    ab.label(ab.request(2).assign(label=1))
    time.sleep(0.1)
"""


def test_killed_writers_lose_no_acknowledged_row_and_count_none_twice(tmp_path):
    path = tmp_path / "ab.db"
    ABTest("old", "new", path=path).close()
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, path, str(3 * start)], stdout=subprocess.PIPE, text=True
        )
        for start in range(4)
    ]
    try:
        acknowledged = [writer.stdout.readline() for writer in writers for _ in range(4)]
    finally:
        for writer in writers:
            writer.kill()
    acknowledged += [line for writer in writers for line in writer.communicate()[0].split()]
    ab = ABTest.open(path)
    table, status = ab.table(every_row=True), ab.status()
    sizes = table["item"].str.split("-").str[0].astype(int).value_counts()
    assert set(map(int, acknowledged)) <= set(sizes.index) and (sizes == 200).all()
    assert status.n_labeled + status.n_unlabeled == len(table) / 2
    assert ab.replay().status() == status


def test_no_file_is_overwritten_or_mistaken_for_an_experiment(tmp_path):
    notes, other = tmp_path / "notes.csv", tmp_path / "other.db"
    notes.write_text("item,label\n" * 50)
    with closing(sqlite3.connect(other)) as db:
        db.execute("CREATE TABLE t (a)")
    for path in (notes, other):
        before = path.read_bytes()
        with pytest.raises(InputError, match="already exists"):
            ABTest("old", "new", path=path)
        with pytest.raises(InputError, match="an experiment"):
            ABTest.open(path)
        assert path.read_bytes() == before
    with pytest.raises(InputError, match="no experiment"):
        ABTest.open(tmp_path / "absent.db")


def test_a_newer_format_is_refused(tmp_path):
    ABTest("old", "new", path=tmp_path / "ab.db").close()
    with closing(sqlite3.connect(tmp_path / "ab.db")) as db:
        db.execute("PRAGMA user_version = 4")
    with pytest.raises(InputError, match="format version 4"):
        ABTest.open(tmp_path / "ab.db")


def test_users_text_comes_back_as_it_went_in():
    texts = ["'); DROP TABLE rows; --", 'line\n"two"\u2028\\', "=1+1 😀", "007"]
    rows = pd.DataFrame({"item": texts, "model": "old", "response": texts[::-1], "judge": 0.1})
    ab = ABTest("old", "new")
    assert (ab.add(rows), ab.add(rows)) == (4, 0)
    pd.testing.assert_frame_equal(ab.table(every_row=True)[rows.columns], rows)


@pytest.fixture(params=["paired.db", "split.db"])
def format_1(request, tmp_path):
    return Path(shutil.copy(Path(__file__).parents[1] / "stores" / "v1" / request.param, tmp_path))


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump()), db.execute(
            "SELECT * FROM pragma_user_version, pragma_journal_mode"
        ).fetchone()


def test_format_1_is_converted_beside_a_copy_and_can_go_on(format_1):
    before = dump(format_1)
    ab = ABTest.open(format_1)
    status = ab.status()
    assert dump(f"{format_1}.format1") == before and dump(format_1)[1] == (3, "wal")
    assert [record.verdict for record in status.history] == ["better"] and ab.replay().status() == status
    assert ab.label(ab.pending().assign(label=1)) == 6
    more = (
        ab.table(every_row=True)
        .drop(columns=["label", "label_prob"])
        .assign(item=lambda frame: "more" + frame["item"])
    )
    assert ab.add(more) == 3000 and ab.label(ab.request(5).assign(label=1)) == 10
    assert ab.status().pending == 0 and ab.replay().status() == ab.status() == ABTest.open(format_1).status()
    assert len(list(format_1.parent.glob("*.format1*"))) == 1


def test_a_conversion_that_fails_changes_nothing(format_1, monkeypatch):
    before = dump(format_1)[0]
    monkeypatch.setattr("llmeval.online.migration._copy_format_1", lambda db: db.execute("SELECT no_room"))
    with pytest.raises(InputError):
        ABTest.open(format_1)
    assert dump(format_1)[0] == before
    monkeypatch.undo()
    assert ABTest.open(format_1).status().verdict == "better"


@pytest.mark.parametrize("converted", [False, True])
def test_a_read_only_folder_can_be_read_and_is_left_alone(format_1, converted, monkeypatch):
    if converted:
        ABTest.open(format_1).close()
    before = {file: file.read_bytes() for file in format_1.parent.iterdir()}
    monkeypatch.setattr("os.access", lambda *_: False)  # Permissions do not bind root.
    ab = ABTest.open(format_1)
    assert ab.status().verdict == "better"
    with pytest.raises(InputError, match="read-only"):
        ab.request(1)
    assert {file: file.read_bytes() for file in format_1.parent.iterdir()} == before


def test_a_read_only_reader_sees_later_writes(tmp_path, monkeypatch):
    ABTest("old", "new", path=tmp_path / "ab.db").close()
    with monkeypatch.context() as patched:
        patched.setattr("os.access", lambda *_: False)
        reader = ABTest.open(tmp_path / "ab.db")
    assert reader.status().n_unlabeled == 0
    writer = ABTest.open(tmp_path / "ab.db")
    writer.add([{"item": 1, "model": "old"}, {"item": 1, "model": "new"}])
    assert reader.status().n_unlabeled == 1


def test_no_other_writer_gets_in_before_a_commit_has_returned(tmp_path):
    ab, held = ABTest("old", "new", path=tmp_path / "ab.db"), []

    def try_the_lock(statement):
        if statement == "COMMIT":
            try:
                with FileLock(tmp_path / ".ab.db.lock", timeout=0):
                    held.append(False)
            except Timeout:
                held.append(True)

    with ab._ledger.store.reading() as db:
        db.set_trace_callback(try_the_lock)
    ab.add([{"item": 1, "model": "old"}])
    assert held == [False, True]  # Readers take no lock.


def test_nothing_is_remembered_from_a_transaction_that_failed():
    ab = ABTest("old", "new", items_per_label=1)
    ab.add([{"item": 1, "model": "old"}, {"item": 1, "model": "new"}])
    todo = ab.request(1)
    with pytest.raises(KeyboardInterrupt), ab._ledger.store.writing():
        ab.label(todo.assign(label=[0, 1]))
        raise KeyboardInterrupt
    ab.label(todo.assign(label=[1, 0]))
    assert ab.status().estimate == -1


def test_format_1_rows_get_their_users(format_1):
    with closing(sqlite3.connect(format_1)) as db, db:
        user = "(id - 1) / 2 % 7 * iif(id > 99, 1.0, 1)"  # A blank cell made later deliveries' ids floats.
        db.execute(f"UPDATE rows SET details = json_set(details, '$.user_id', {user})")
    ab = ABTest.open(format_1)
    with ab._ledger.store.reading() as db:
        assert [user for (user,) in db.execute("SELECT DISTINCT unit FROM rows ORDER BY 1")] == list(
            "0123456"
        )
    assert ab.status().unit == "user_id" and "mean over requests" in str(ab.status())
    assert ab.label(ab.request(5).assign(label=1)) == 10 and ab.replay().status() == ab.status()
