import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import llmeval
from llmeval.rows import on_dask as cluster_module


def traffic(items=1500, samples=2, seed=0):
    random = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [range(items), ["old", "new"], range(samples)], names=["item", "model", "sample"]
    )
    table = index.to_frame(index=False)
    quality = (
        random.normal(size=items)[table["item"]]
        + random.normal(size=len(table))
        + 0.3 * (table["model"] == "new")
    )
    score = quality + random.normal(size=len(table)) / 2
    return table.assign(
        task=np.array(["a", "b", "c"])[table["item"] % 3],
        label=(quality > 0).where(table["item"] % 7 == 0).astype(float),
        judge=score.where(random.random(len(table)) > 0.05),
        response="Some text that no analysis reads.",
    ).sample(frac=1, random_state=1)


def assert_same(spread, local):
    if isinstance(local, pd.DataFrame):
        pd.testing.assert_frame_equal(spread, local, rtol=1e-9)
        return
    for name, value in vars(local).items():
        assert getattr(spread, name) == (
            pytest.approx(value, rel=1e-7) if isinstance(value, float) else value
        )


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.assign(cluster=table["item"] // 4),
        lambda table: table.assign(label=table["label"].where(table["sample"] == 0)),
        lambda table: table[table["sample"] == 0].drop(columns=["item", "sample"]),
        lambda table: pd.concat([table, table.head(50)]),
        lambda table: table.assign(status=np.where(table["judge"] < -2.5, "failed", "ok")),
        lambda table: table.assign(prompt=(table["item"] // 4).astype(str).where(table["item"] > 90)),
        lambda table: table.assign(user_id=table["item"] % 200),
        lambda table: table[
            (table["model"] == "old") | ~(table.groupby("item")["judge"].transform("mean") < -1.5)
        ],
        lambda table: table.sort_values("item").eval("label = label.where(item < 700)"),
        lambda table: table.sort_values("item").query("(model == 'new') == (item % 10 < item / 200)"),
        lambda table: table.query("(model == 'new' and item < 1000) or (model == 'old' and item > 400)"),
        lambda table: table.assign(rater=np.where(table.eval("model == 'new' or item < 500"), "a", "b")),
    ],
    ids=[
        *(
            "plain",
            "clusters",
            "partly labeled items",
            "no items",
            "duplicates",
            "failures",
            "repeated prompts",
        ),
        *("users", "lost rows", "grown", "ramp", "overlap", "raters"),
    ],
)
def test_partitions_give_the_single_machine_result(change):
    table = change(traffic()).reset_index(drop=True)
    spread = dd.from_pandas(table, npartitions=4)
    assert_same(llmeval.estimate(spread, by="task"), llmeval.estimate(table, by="task"))
    assert_same(
        llmeval.compare(spread, "old", "new", macro=True), llmeval.compare(table, "old", "new", macro=True)
    )


def test_battles_give_the_single_machine_result():
    table = traffic(samples=1).query("model == 'new'").assign(opponent="old").reset_index(drop=True)
    assert_same(llmeval.estimate(dd.from_pandas(table, npartitions=4)), llmeval.estimate(table))


def test_a_half_filled_round_counts_as_on_one_machine():
    table = traffic(samples=1).assign(label=np.nan).drop(columns="response")
    table = llmeval.select(table, 200).table.reset_index(drop=True)
    table["label"] = (table["judge"] > 0).where((table["draw_round"] > 0) & (table.index % 2 == 0)) * 1.0
    table.loc[table.index[table["draw_round"] == 0][:30], "label"] = 0.0
    spread = dd.from_pandas(table.astype({"label": float}), npartitions=4)
    assert_same(llmeval.estimate(spread), llmeval.estimate(table))


def test_conflicting_rows_in_different_partitions_are_refused():
    table = traffic(300).reset_index(drop=True)
    table = pd.concat([table, table.head(1).assign(judge=99.0)], ignore_index=True)
    with pytest.raises(llmeval.InputError, match="conflict"):
        llmeval.estimate(dd.from_pandas(table, npartitions=3))


def test_the_command_reads_parquet_on_a_cluster(client, cli, tmp_path):
    for model, rows in traffic().rename(columns={"label": "ok"}).groupby("model"):
        rows.drop(columns="model").to_parquet(tmp_path / f"{model}.parquet", index=False)
    command = ["compare", *tmp_path.glob("*.parquet"), "--label-column", "ok", "--baseline", "old", "--json"]
    local, spread = cli(*command).json(), cli(*command, "--scheduler", client.scheduler.address).json()
    assert spread == {
        name: pytest.approx(value) if isinstance(value, float) else value for name, value in local.items()
    }


def test_rank_reads_parquet_on_a_cluster(client, cli, tmp_path):
    traffic(300).drop(columns="task").to_parquet(path := tmp_path / "scores.parquet", index=False)
    assert cli("rank", path, "--scheduler", client.scheduler.address).out == cli("rank", path).out != ""


def test_a_killed_worker_does_not_change_the_result(client, monkeypatch):
    table, collect, calls = traffic().reset_index(drop=True), cluster_module._DaskParts.collect, []

    def collect_and_kill(parts, work):
        calls.append(work)
        if len(calls) == 8:  # the labeled rows have yet to be fitted, and the parts are on the workers
            nanny = client.cluster.workers[0]
            os.kill(nanny.pid, signal.SIGKILL)
        return collect(parts, work)

    monkeypatch.setattr(cluster_module._DaskParts, "collect", collect_and_kill)
    with dask.config.set(scheduler=client):
        spread = llmeval.compare(dd.from_pandas(table, npartitions=4), "old", "new")
    assert len(calls) > 8
    assert_same(spread, llmeval.compare(table, "old", "new"))


def test_a_gates_columns_are_found_in_any_letter_case():
    table = traffic(samples=1).assign(
        cost=lambda rows: 1 + rows["item"] % 5, kind=lambda rows: rows["item"] % 2
    )
    checks = [{"metric": "cost", "margin": "10%", "by": "kind"}]
    shouted = table.rename(columns=str.upper).reset_index(drop=True)
    for source in (shouted, dd.from_pandas(shouted, npartitions=3)):
        assert_same(*(llmeval.gate(rows, "old", "new", checks).checks for rows in (source, table)))
