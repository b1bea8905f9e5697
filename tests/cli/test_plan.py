import numpy as np
import pandas as pd

import llmeval


def test_assumed_figures_need_no_file(cli):
    arguments = ["plan", "--width", 0.1, "--accuracy", 0.8, "--correlation", 0.7]
    expected = llmeval.plan(width=0.1, accuracy=0.8, correlation=0.7)
    assert cli(*arguments).out == f"{expected}\n"
    found = cli(*arguments, "--label-price", 1, "--judge-price", 0.01, "--json").json()
    assert found["labels"] == expected.labels and found["cheapest"]["cost"] < found["cheapest"]["cost_alone"]


def test_a_pilot_with_its_own_column_names(cli, tmp_path):
    random = np.random.default_rng(0)
    score = random.random(2000)
    right = np.where(np.arange(2000) % 1000 < 200, random.random(2000) < score, np.nan)
    table = pd.DataFrame({"item": [*range(1000)] * 2, "model": np.repeat(["a", "b"], 1000), "judge": score})
    table.assign(ok=right).to_csv(tmp_path / "s.csv", index=False)
    arguments = ["plan", tmp_path / "s.csv", "--label-column", "ok", "--gap", 0.1, "--json"]
    found = cli(*arguments).json()
    assert found["labels"] == llmeval.plan(table.assign(label=right), gap=0.1).labels < found["labels_alone"]
    assert cli(*arguments, "--available", "inf").json()["labels"] == found["labels_unlimited"]


def test_a_missing_goal_is_named(cli):
    finished = cli("plan", "--accuracy", 0.8)
    assert finished.status == 2 and "one goal" in finished.err
