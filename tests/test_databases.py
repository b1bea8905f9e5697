"""No call may cancel this process's locks on a database, and no kill may leave half a backup."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from llmeval.databases import is_database
from llmeval.runs.store import open_store
from llmeval.scores.formats.write import write_table

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="These are POSIX locks and signals")
STORES = Path(__file__).parent / "stores"
TABLE = pd.DataFrame({"item": [1, 1, 2, 2], "model": ["old", "new"] * 2, "label": [0, 1, 1, 1]})
# Prints each file that this process could lock whole, which it cannot while another holds any part.
UNLOCKED = """
import fcntl, sys
for name in sys.argv[1:]:
    with open(name, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            print(name)
        except OSError:
            pass
"""
WRITER = """
import os, subprocess, sys, llmeval
ab = llmeval.ABTest("old", "new", path="ab.db")
def add(start):
    ab.add([{"item": n, "model": model} for n in range(start, start + 100) for model in ("old", "new")])
add(0)
llmeval.write_report("ab.db", "report.md")
subprocess.run([sys.executable, "-m", "llmeval", "ab", "status", "ab.db"], check=True)
add(100), add(200)
os.kill(os.getpid(), 9)
"""
# Opens an old store, and is killed as the given SQL statement or backup begins.
KILLED = """
import os, sqlite3, sys
from pathlib import Path
kind, path, moment = sys.argv[1:]
def watch(statement):
    if statement.strip().startswith(moment):
        os.kill(os.getpid(), 9)
class Watched(sqlite3.Connection):
    def backup(self, target):
        watch("before the copy")
        super().backup(target, pages=2, progress=lambda *_: watch("within the copy"))
def connect(*arguments, connect=sqlite3.connect, **keywords):
    db = connect(*arguments, **keywords, factory=Watched)
    db.set_trace_callback(watch)
    return db
sqlite3.connect = connect
if kind == "experiment":
    from llmeval.online.store import ExperimentStore
    ExperimentStore.open(Path(path))
else:
    from llmeval.runs.store import open_store
    open_store(Path(path).parent).__enter__()
"""


def python(program, *arguments, **keywords):
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, **keywords)


def unlocked(path):
    probe = python(UNLOCKED, path, f"{path}-shm", text=True, check=True)
    return probe.stdout.split()


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def test_rows_outlast_a_report_and_another_process_looking(tmp_path):
    finished = python(WRITER, cwd=tmp_path)
    assert finished.returncode == -signal.SIGKILL, finished.stderr
    assert len(ABTest.open(tmp_path / "ab.db").table(every_row=True)) == 600


def test_the_probe_sees_a_plain_open(tmp_path):
    with closing(ABTest("old", "new", path=tmp_path / "ab.db")):
        assert unlocked(tmp_path / "ab.db") == []
        (tmp_path / "ab.db").read_bytes()
        assert unlocked(tmp_path / "ab.db") == [str(tmp_path / "ab.db")]


def misuses(path, experiment, cli):
    """Calls that are given a database, or the folder that holds it, where another file belongs."""
    table = path.parent.parent / "table.csv"
    TABLE.to_csv(table, index=False)
    return {
        "report of it": lambda: llmeval.write_report(path, table.with_suffix(".md")),
        "report over it": lambda: llmeval.write_report(TABLE, path),
        "table": lambda: llmeval.read_scores(path),
        "folder": lambda: llmeval.read_scores(path.parent),
        "labels": lambda: llmeval.read_scores(table, labels=path),
        "rows": lambda: experiment.add(path),
        "sheet": lambda: experiment.label(path),
        "lost sheet": lambda: experiment.write_off(path),
        "checks": lambda: ABTest("old", "new", checks=path),
        "task": lambda: llmeval.load_task(path),
        "table over it": lambda: write_table(TABLE, path),
        "--config": lambda: cli("gate", table, "--baseline", "old", "--candidate", "new", "--config", path),
        "rank --out": lambda: cli("rank", table, "--out", path),
        "select --out": lambda: cli("select", table, "--budget", "1", "--out", path),
        "add-labels": lambda: cli("add-labels", table, path),
    }


@pytest.mark.parametrize(
    "name",
    [
        *("ab.db", "ab.db-shm", "ab.csv", "ab.json", "ab.jsonl.gz", "ab.parquet", "ab.xlsx"),
        *("ab.eval", "ab.md", "ab.toml", "run.json", "scores.parquet"),
    ],
)
def test_no_call_cancels_the_locks_on_an_experiment(tmp_path, name, cli):
    database = tmp_path / "logs" / name.removesuffix("-shm")
    with closing(ABTest("old", "new", path=database)) as experiment:
        experiment.add(TABLE.drop(columns="label"))
        for call in misuses(database.with_name(name), experiment, cli).values():
            with suppress(InputError):
                call()
        assert unlocked(database) == [] and is_database(database)


def test_no_call_cancels_the_locks_on_a_run(tmp_path, cli):
    with open_store(tmp_path / "run"):
        for call in misuses(tmp_path / "run" / "run.sqlite", ABTest("old", "new"), cli).values():
            with suppress(InputError):
                call()
        assert unlocked(tmp_path / "run" / "run.sqlite") == []


def test_a_folder_of_logs_is_read_without_the_experiment_in_it(tmp_path):
    TABLE.to_parquet(tmp_path / "part.parquet")
    with closing(ABTest("old", "new", path=tmp_path / "ab.json")):
        assert len(llmeval.read_scores(tmp_path)) == 4
        with pytest.raises(InputError, match="json is a database"):
            llmeval.read_scores(tmp_path / "ab.json")


@pytest.mark.parametrize("content", [b"", b"x", b"item,label\n", b"item,label\n" * 5000])
def test_other_files_are_not_taken_for_databases(tmp_path, content):
    (tmp_path / "a ?#%.csv").write_bytes(content)
    assert not is_database(tmp_path / "a ?#%.csv") and not is_database(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("moment", ["before the copy", "within the copy", "ALTER", "DROP"])
def test_a_killed_migration_of_an_experiment_leaves_only_whole_backups(tmp_path, moment):
    path = Path(shutil.copy(STORES / "v1" / "paired.db", tmp_path))
    before = dump(path)
    assert python(KILLED, "experiment", path, moment).returncode == -signal.SIGKILL
    assert all(dump(file) == before for file in [path, *tmp_path.glob("*.format1*")])
    with closing(ABTest.open(path)) as experiment:
        assert experiment.status().verdict == "better"
    assert dump(f"{path}.format1") == before and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("moment", ["CREATE TABLE models", "COMMIT"])
def test_a_killed_migration_of_a_run_changes_nothing(tmp_path, moment):
    path = Path(shutil.copy(STORES / "v1" / "run" / "run.sqlite", tmp_path))
    before = dump(path)
    assert python(KILLED, "run", path, moment).returncode == -signal.SIGKILL
    assert dump(path) == before
    assert {file.name for file in tmp_path.iterdir()} <= {"run.sqlite", "run.lock"}
