import sqlite3

import pytest

from llmeval import InputError, Model, run
from llmeval.runs import store
from tests.runs.fixtures import sums


def seven(messages):
    return "7"


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PRAGMA user_version = 4", "Upgrade llmeval"), ("PRAGMA user_version = 0", "not the store")],
)
def test_refuses_a_newer_or_foreign_store(tmp_path, change, cause):
    run(sums(1), seven, out=tmp_path)
    connection = sqlite3.connect(tmp_path / "run.sqlite")
    connection.execute(change)
    connection.close()
    with pytest.raises(InputError, match=cause):
        run(sums(1), seven, out=tmp_path)


def test_names_a_damaged_store(tmp_path):
    (tmp_path / "run.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="is damaged"):
        run(sums(1), seven, out=tmp_path)


def test_a_full_disk_stops_the_run_and_repeats_only_what_was_in_flight(serve, tmp_path, monkeypatch):
    server, prepare = serve(), store._prepare
    model = Model("new", server.url, concurrency=4)

    def small(connection, path):
        prepare(connection, path)
        connection.execute("PRAGMA max_page_count = 11")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="disk is full"):
        patch.setattr(store, "_prepare", small)
        run(sums(300), model, out=tmp_path)
    assert 20 < len(server.bodies) < 300
    resumed, clean = (run(sums(300), model, out=out) for out in (tmp_path, tmp_path / "clean"))
    assert resumed.drop(columns="latency").equals(clean.drop(columns="latency"))
    assert server.repeats - 300 <= 4
