import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.scores.stopped import with_draws
from tests.analysis.gate.test_gate import failing, table
from tests.analysis.gate.test_limits import alone
from tests.analysis.test_stopped import labeled_in_part
from tests.analysis.test_ties import answers
from tests.betting.test_pool import results


@pytest.fixture
def gated(cli, tmp_path, monkeypatch):
    """Write a table and checks, and give the words of the command that gates them."""
    monkeypatch.chdir(tmp_path)

    def write(rows, *checks):
        rows.to_csv("my scores.csv", index=False)
        lines = (["[[check]]", *(f"{key} = {value!r}" for key, value in own.items())] for own in checks)
        Path("gate.toml").write_text("\n".join(line for own in lines for line in own))
        return "gate", "my scores.csv", "--config", "gate.toml"

    return write


def steps_of(finished):
    return json.loads(finished.out)["next_steps"]


def label_as_told(cli, step, truth, column):
    """Run the step's command, fill in its sheet, and run the command that it prints in turn."""
    words = shlex.split(step["command"])[1:]
    drawn = cli(*words)
    assert drawn.status == 0, drawn.err
    sheet = pd.read_csv(words[-1])
    sheet.assign(**{column: sheet["response"].map(truth)}).to_csv(words[-1], index=False)
    added = cli(*shlex.split(drawn.out.splitlines()[-1])[1:])
    assert added.status == 0, added.err


@pytest.mark.parametrize(
    ("check", "names"),
    [
        ({"at_least": 0.78}, ["--candidate", "new"]),
        ({"metric": "polite", "must_be": "better"}, ["--baseline", "old", "--candidate", "new"]),
    ],
)
def test_the_labels_that_it_asks_for_decide_it(cli, gated, check, names):
    rows, column = (
        table(300, gain=0.15).drop(columns="judge").assign(polite=np.nan),
        check.get("metric", "label"),
    )
    rows["response"] = rows["model"] + rows["item"].astype(str)
    truth = rows.set_index("response")["label"]
    gate = [*gated(rows.assign(label=np.nan), check), *names, "--json"]
    for _ in range(2):  # The first round gives the estimate from which the second is worked out.
        if (finished := cli(*gate)).status == 4:
            label_as_told(cli, steps_of(finished)[0], truth, column)
    assert cli(*gate).status == 0 and Path("llmeval-labels").is_dir()


def test_after_a_comparison_a_limit_asks_for_labels_of_its_own(cli, gated):
    rows, truth = answers(400, changed=0.3, gain=0.4), {"right": 1, "wrong": 0}
    gate = gated(rows.drop(columns="truth"), {"must_be": "better"}, {"at_least": 0.65})
    gate = [*gate, "--baseline", "old", "--candidate", "new", "--json"]
    label_as_told(cli, steps_of(cli(*gate))[0], truth, "label")
    [step] = steps_of(cli(*gate))
    assert "--goal estimate" in step["command"]
    label_as_told(cli, step, truth, "label")
    assert cli(*gate).status == 0


@pytest.mark.parametrize(("hits", "n", "limit"), [(19, 20, 0.9), (20, 20, 0.99), (85, 100, 0.9)])
def test_the_items_that_it_asks_for_decide_it_and_a_third_as_many_do_not(hits, n, limit):
    def decided(size):
        return llmeval.gate(alone(round(size * hits / n), size), checks=[{"at_least": limit}])

    [step] = decided(n).next_steps
    assert step.action == "add items"
    assert decided(n + step.amount).verdict != "undecided" == decided((n + step.amount) // 3).verdict


def test_the_samples_that_it_asks_for_decide_it_on_these_items():
    def decided(samples):
        rows = pd.DataFrame({"item": np.arange(40).repeat(samples), "sample": [*range(samples)] * 40})
        rows = rows.assign(model="new", label=1.0 * ((rows["item"] < 28) | (rows["sample"] % 2 == 0)))
        return llmeval.gate(rows, checks=[{"at_least": 0.8}], population="finite")

    [step] = decided(2).next_steps
    assert step.action == "add samples" and decided(step.amount).verdict == "pass"


def test_the_option_that_it_names_settles_two_readings(cli, gated):
    rows = table().query("model == 'new'").rename(columns={"label": "grade"})
    rows = rows.assign(grade=rows["grade"].where(rows["item"] % 4 < 3))
    gate = [*gated(rows, {"at_least": 0.7}), "--label-column", "grade", "--bounds", "0", "1"]
    [step] = steps_of(cli(*gate, "--json"))
    assert step["command"].endswith("--blanks random") and step["command"] in cli(*gate).out
    assert cli(*shlex.split(step["command"])[1:]).status == 0


def test_counting_failures_as_wrong_is_offered_where_it_decides(cli, gated):
    rows = failing(alone(95, 100), np.arange(100) < 30)
    [step] = steps_of(cli(*gated(rows, {"at_least": 0.8}), "--json"))
    assert step["action"] == "retry" and cli(*shlex.split(step["command"])[1:]).status == 3


def test_after_labeling_stopped_early_it_asks_for_labels_and_after_a_run_for_the_rest():
    pool, page = labeled_in_part(Goal(until="verdict"), results([0.5, 0.7]))
    drawn = page.dropna(subset="label")[["item", "model", "label"]].reset_index(drop=True)
    run = with_draws(drawn, drawn["item"].to_numpy(), ["old", "new"], pool)
    for rows, action in ((page, "label"), (run, "finish")):
        [step] = llmeval.gate(rows, None, "new", [{"at_least": 0.7}]).next_steps
        assert step.action == action


def test_a_limit_of_perfection_is_for_these_items_only(cli, gated):
    [step] = steps_of(cli(*gated(alone(50, 50), {"at_least": 1}), "--json"))
    assert cli(*shlex.split(step["command"])[1:]).status == 0


@pytest.mark.parametrize(
    ("rows", "check", "actions"),
    [
        (failing(table(), table().index % 6 == 0), {"must_be": "better"}, ["retry"]),
        (failing(table(), table().index >= 400), {"at_least": 0.5}, ["retry"]),
        (failing(table(), table().index == 401), {"at_least": 0.86}, ["add items"]),
        (table().eval("judge = judge.where(item > 150)"), {"metric": "judge", "at_least": 0.6}, ["fill in"]),
        (table(30), {"metric": "latency", "quantile": 0.95, "at_most": 9}, ["add items"]),
        (table(gain=0).eval("label = item % 2"), {}, ["reconsider"]),
        (table(gain=-0.3), {}, ["read"]),
        (table(), {}, []),
    ],
)
def test_it_names_the_cause_and_no_other(rows, check, actions):
    assert [step.action for step in llmeval.gate(rows, "old", "new", [check]).next_steps] == actions


def test_a_table_in_memory_gets_a_call_in_python():
    [step] = llmeval.gate(table().assign(label=np.nan), "old", "new", [{}]).next_steps
    assert step.command == "llmeval.select(table, n=100, baseline='old', candidate='new')"


@pytest.mark.parametrize(
    ("check", "options"), [({"metric": "judge_tone"}, []), ({}, ["--label-column", "judge_tone"])]
)
def test_every_output_says_that_it_is_a_judges_opinion(cli, gated, check, options):
    rows = table().eval("judge_tone = label").drop(columns=["label", "judge"])
    gate = [
        *gated(rows, check, check | {"at_least": 0.5}),
        *options,
        "--baseline",
        "old",
        "--candidate",
        "new",
    ]
    printed = cli(*gate, "--comment", "comment.md").out
    for text in (printed, Path("comment.md").read_text(encoding="utf-8").partition("<details>")[0]):
        assert "judge's opinion, which no labels" in text and "labeled" not in text and "judge_tone" in text
    for row in json.loads(cli(*gate, "--json").out)["checks"]:
        assert (row["name"], row["judge"], row["n_labeled"], row["n_judged"]) == ("judge_tone", True, 0, 400)
