import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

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
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format version 2"):
        ABTest.open(tmp_path / "ab.db")


def test_users_text_comes_back_as_it_went_in():
    texts = ["'); DROP TABLE rows; --", 'line\n"two"\u2028\\', "=1+1 😀", "007"]
    rows = pd.DataFrame({"item": texts, "model": "old", "response": texts[::-1], "judge": 0.1})
    ab = ABTest("old", "new")
    assert (ab.add(rows), ab.add(rows)) == (4, 0)
    pd.testing.assert_frame_equal(ab.table(every_row=True)[rows.columns], rows)
