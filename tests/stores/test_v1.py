"""What release 0.1.0 stored opens whole. The tests work on copies, and the files here never change."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from llmeval import ABTest, Model, read_scores, run
from tests.runs.fixtures import sums

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "v1" / "expected.json").read_text())
# The address is part of each stored reply's key. Nothing connects to it.
COMMAND = (
    "run sums.toml --model m --base-url http://127.0.0.1:18731/v1 --judge correctness --judge-model big "
    "--out run"
)


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "v1", tmp_path / "v1"))


def counts(table):
    return {"rows": len(table), "labels": table["label"].count(), "label_sum": table["label"].sum()}


def test_the_run_opens_whole():
    assert counts(read_scores("run")) == EXPECTED["run"]


def test_repeating_the_run_sends_nothing_and_keeps_every_label(cli, monkeypatch):
    def refuse(model):
        raise AssertionError(f"{model} was about to be asked")

    # Every request needs an Endpoint, so none can leave.
    monkeypatch.setattr("llmeval.runs.endpoint.Endpoint", refuse)
    before, versions = pd.read_parquet("run/scores.parquet"), read_scores("run")["judge_correctness_version"]
    for _ in range(2):
        finished = cli(*COMMAND.split())
        assert finished.status == 0, finished.err
        after = pd.read_parquet("run/scores.parquet")
        assert counts(after) == EXPECTED["run"]
        pd.testing.assert_frame_equal(after[before.columns], before)
        assert set(after["judge_correctness_version"]) == set(versions)
    with pytest.raises(AssertionError, match="about to be asked"):
        cli(*COMMAND.split(), "--temperature", "0.5")


@pytest.mark.parametrize("name", ["paired", "split"])
def test_an_experiment_opens_whole(name):
    experiment = ABTest.open(f"{name}.db")
    status, rows = experiment.status(), len(experiment.table(every_row=True))
    experiment.close()
    found = {field: rows if field == "rows" else getattr(status, field) for field in EXPECTED[name]}
    assert found == pytest.approx(EXPECTED[name], abs=5e-5)


def test_the_replies_of_a_function_and_their_labels_come_back_under_its_recorded_version(tmp_path, caplog):
    folder, task = shutil.copytree(HERE / "v1_function", tmp_path / "function"), sums(3, labeled=0)
    code = json.loads((folder / "run.json").read_text())["models"][0]["function"]

    def mine(messages):
        return "Something else."

    for _ in range(2):
        assert run(task, mine, out=folder)["label"].isna().all()
    assert "earlier_versions in run.json" in caplog.text
    version, _ = json.loads((folder / "run.json").read_text())["earlier_versions"]
    assert version == f"auto-{code}"
    table = run(task, Model("mine", function=mine, version=version), out=folder)
    assert set(table["response"]) == {"As first written."}
    assert table["label"].tolist() == [1, 0, 1]
