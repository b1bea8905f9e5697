"""An experiment follows the design in its project's llmeval.toml, or refuses. The question never changes."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from tests.online.test_experiment import answers, run, started, traffic

MODELS = ("--baseline", "old", "--candidate", "new")


@pytest.fixture
def project(tmp_path):
    """Write the settings, and return a path for an experiment beside them."""

    def write(settings):
        (tmp_path / "llmeval.toml").write_text(settings)
        return tmp_path / "ab.db"

    return write


def heavy_users():
    """Ten users send most requests, and lose by the candidate. The other 190 gain."""
    user = np.random.default_rng(0).permutation(np.arange(200).repeat([150] * 10 + [3] * 190)).repeat(2)
    rows = traffic(len(user) // 2).assign(user_id=user, judge=0.5)
    return rows.assign(label=1.0 * ((rows["model"] == "new") == (user >= 10)))


def test_the_mean_over_items_refuses_users_and_keeps_what_is_stored(project, cli, tmp_path):
    path, rows = project('mean_over = "items"'), heavy_users().drop(columns="label")
    ab = started(traffic(10).assign(item=lambda early: "early" + early["item"]), path=path)
    rows.to_csv(tmp_path / "log.csv", index=False)
    refused = cli("ab", "add", path, tmp_path / "log.csv")
    assert refused.status == 2 and "llmeval.toml" in refused.err and "--mean-over units" in refused.err
    for delivery in (rows, rows.to_dict("records")[:1]):
        with pytest.raises(InputError, match=r"llmeval\.toml.*'user_id' names users"):
            ab.add(delivery)
    assert len(ab.table(every_row=True)) == 20 and len(ab.request(2)) == 4
    # Requests are now drawn one by one, so users no longer change the question.
    assert ab.add(rows) == len(rows) and ab.status().account.design.mean_over == "items"
    assert cli("ab", "new", tmp_path / "b.db", *MODELS, "--mean-over", "units").status == 0
    assert cli("ab", "add", tmp_path / "b.db", tmp_path / "log.csv").status == 0
    assert ABTest.open(tmp_path / "b.db").status().account.design.mean_over == "units"


def test_the_mean_over_items_is_refused_at_once_if_the_file_names_a_cluster(project):
    path = project('mean_over = "items"\ncluster_column = "org"')
    with pytest.raises(InputError, match=r"llmeval\.toml.*'org'.*--mean-over units"):
        ABTest("old", "new", path=path)
    assert not path.exists()
    ab = run(heavy_users(), path=project('mean_over = "items"\ncluster_column = "item"'))
    assert ab.status().verdict == llmeval.compare(ab.table(), "old", "new", mean_over="items").verdict
    assert ab.status().verdict == "worse"


def test_the_mean_over_units_needs_users(project):
    ab, rows = ABTest("old", "new", path=project('mean_over = "units"')), traffic(100).drop(columns="label")
    with pytest.raises(InputError, match=r"llmeval\.toml.*name no users"):
        ab.add(rows)
    ab.add(rows.assign(user_id=None))
    with pytest.raises(InputError, match="Nothing was drawn"):
        ab.request(1)
    ab.add(rows.assign(item="later" + rows["item"], user_id=rows["item"]))
    assert len(ab.request(1)) == 2


def test_an_experiment_that_recorded_no_design_goes_on(project, tmp_path):
    rows = heavy_users()
    started(rows[:2000], path=tmp_path / "ab.db").close()
    with closing(sqlite3.connect(tmp_path / "ab.db")) as db, db:
        db.execute(
            "UPDATE settings SET json = json_remove(json, '$.mean_over', '$.mean_over_file', '$.columns')"
        )
    ab = ABTest.open(project('mean_over = "items"\nfailures = "wrong"'))
    ab.add(rows.drop(columns="label"))
    ab.label(answers(ab.request(100), rows))
    design = ab.status().account.design
    assert (ab.status().verdict, design.mean_over, design.failures) == ("better", "units", "unknown")


def test_a_table_weighted_by_user_says_so_and_is_weighted_once(cli, tmp_path):
    ab = run(heavy_users(), path=tmp_path / "ab.db")
    table = ab.table()
    assert json.loads(table["llmeval_settings"][0])["design"]["mean_over"] == "units"
    assert cli("export", tmp_path / "ab.db", "--out", tmp_path / "table.csv").status == 0
    by_weights = llmeval.compare(table.drop(columns="llmeval_settings"), "old", "new").estimate
    assert by_weights == pytest.approx(0.9, abs=0.05)
    for source in (table, llmeval.read_scores(table), tmp_path / "table.csv"):
        assert "mean_over units (recorded)" in str(llmeval.compare(source, "old", "new").account)
        for asked in (None, "units"):
            assert llmeval.compare(source, "old", "new", mean_over=asked).estimate == pytest.approx(
                by_weights
            )
        with pytest.raises(InputError, match="remove that column"):
            llmeval.compare(source, "old", "new", mean_over="items")
    unweighted = table.drop(columns="weight")
    assert llmeval.compare(unweighted, "old", "new").estimate == pytest.approx(by_weights)
    assert llmeval.compare(unweighted, "old", "new", mean_over="items").estimate < 0
    for asked, status in (("items", 2), ("units", 0)):
        report = cli("report", tmp_path / "ab.db", "--mean-over", asked, "--out", tmp_path / "report.html")
        assert report.status == status, report.err


def test_failures_count_as_the_file_says_unless_an_option_does(project, cli, tmp_path):
    path, rows = project('failures = "wrong"'), traffic()
    failed = (rows["model"] == "new") & (rows["item"].astype(int) % 4 > 0)
    rows = rows.assign(status=np.where(failed, "failed", "ok"), judge=rows["judge"].mask(failed))
    assert run(rows, path=path).status().verdict == "worse"
    assert run(rows, path=tmp_path / "b.db", failures="unknown").status().verdict == "inconclusive"
    assert "Failed requests count as wrong." in cli("ab", "new", tmp_path / "c.db", *MODELS).out
    cli("ab", "new", tmp_path / "d.db", *MODELS, "--failures", "unknown")
    assert [ABTest.open(tmp_path / name).design.failures for name in ("c.db", "d.db")] == ["wrong", "unknown"]


NAMES = {"item": "request", "model": "variant", "prompt": "asked", "response": "said", "cluster": "org"}
COLUMNS = "\n".join(f'{role}_column = "{name}"' for role, name in NAMES.items())


def own_names():
    rows = traffic(300).drop(columns="label")
    rows = rows.assign(prompt="Why " + rows["item"], response=[f"So {n}" for n in range(len(rows))])
    return rows.assign(cluster="org" + (rows["item"].astype(int) % 12).astype(str)).rename(columns=NAMES)


def test_every_way_in_follows_the_column_names(project, cli, tmp_path, tmp_path_factory):
    project(COLUMNS + '\nlabel_column = "good"')
    rows, elsewhere = own_names(), tmp_path_factory.mktemp("elsewhere") / "log.csv"
    for log in (tmp_path / "log.csv", elsewhere):
        rows.to_csv(log, index=False)
    ways = [
        lambda ab, path: cli("ab", "add", path, tmp_path / "log.csv"),
        lambda ab, path: cli("ab", "add", path, elsewhere),
        lambda ab, path: ab.add(elsewhere),
        lambda ab, path: ab.add(rows),
        lambda ab, path: ab.add(rows.to_dict("records")),
        lambda ab, path: ab.add(llmeval.read_scores(tmp_path / "log.csv", expect_labels=False)),
    ]
    tables = []
    for number, add in enumerate(ways):
        ABTest("old", "new", path=(path := tmp_path / f"{number}.db")).close()
        add(ab := ABTest.open(path), path)
        assert (ab.status().unit, ab.status().account.design.mean_over) == ("cluster", "units")
        tables.append(ab.table(every_row=True))
        pd.testing.assert_frame_equal(tables[-1], tables[0], check_like=True)


def test_an_option_overrides_a_recorded_column(project, cli, tmp_path):
    path, rows = project(COLUMNS), own_names().assign(team=lambda own: own["org"].str[-1])
    rows.to_csv(tmp_path / "log.csv", index=False)
    by_command, by_call = ABTest("old", "new", path=path), ABTest("old", "new", path=tmp_path / "b.db")
    assert cli("ab", "add", path, tmp_path / "log.csv", "--cluster-column", "team").status == 0
    by_call.add(llmeval.read_scores(tmp_path / "log.csv", cluster_column="team", expect_labels=False))
    for ab in (by_command, by_call):
        assert ab.table(every_row=True)["cluster"].tolist() == rows["team"].tolist()


def test_dicts_are_told_of_their_own_field_names(project, caplog):
    ab = ABTest("old", "new", path=project('item_column = "request"\ncluster_column = "meta.org"'))
    with pytest.raises(InputError, match="Row 1, field 'request': it is missing"):
        ab.add([{"model": "old"}])
    ab.add([{"Request": 1, "model": "old"}])
    assert "no field 'meta.org'" in caplog.text
    ab.add([{"request": 2, "item": "a shoe", "model": "old", "meta": {"org": "a"}}])
    assert ab.table(every_row=True).loc[1, ["item", "unused_item", "cluster"]].tolist() == [
        "2",
        "a shoe",
        "a",
    ]
    with pytest.raises(InputError, match=r"Earlier rows had a column 'meta\.org'"):
        ab.add([{"request": 3, "model": "old"}])
