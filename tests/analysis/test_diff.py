import json

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.cli.main import main


def table(old, new, **columns):
    items = [str(item) for item in range(len(old))]
    models = ["old"] * len(old) + ["new"] * len(new)
    return pd.DataFrame({"item": items * 2, "model": models, "label": [*old, *new], **columns})


def test_each_kind_of_change_in_any_row_order():
    rows = table([1, 0, 1, 1, 1], [0, 1, 1, 1, 0.5], response=[*"abcde", *"vwcyz"], reference=[*"ABCDE"] * 2)
    found = llmeval.diff(rows.sample(frac=1, random_state=0), "old", "new")
    assert found[
        ["item", "change", "reference", "baseline_response", "candidate_response"]
    ].values.tolist() == [
        ["0", "worse", "A", "a", "v"],
        ["4", "worse", "E", "e", "z"],
        ["3", "changed", "D", "d", "y"],
        ["1", "better", "B", "b", "w"],
    ]
    assert llmeval.diff(rows, "old", "new", higher_is_better=False)["item"].tolist() == ["1", "3", "4", "0"]


@pytest.mark.parametrize(("labeled", "direction"), [(0, 1), (60, 1), (60, -1)])
def test_without_labels_it_ranks_by_predicted_loss_and_says_so(labeled, direction, caplog):
    score = np.random.default_rng(0).random(200)
    label = np.where(np.arange(200) < labeled, score > 0.5, np.nan)
    found = llmeval.diff(table(label[:100], label[100:], judge=direction * score), "old", "new")
    assert found["predicted"].all() and set(found["change"]) == {"changed"}
    truth = (score[100:] - score[:100])[found["item"].astype(int)]
    assert np.corrcoef(np.arange(100), truth)[0, 1] > 0.85
    assert "ranked by predicted loss" in caplog.text


def test_samples_show_the_pair_that_differs_and_failures_come_first():
    rows = pd.DataFrame(
        {
            "item": [*"aabb"] * 2,
            "sample": [0, 1] * 4,
            "model": ["old"] * 4 + ["new"] * 4,
            "label": [1, 1, 1, 1, 1, 0, None, None],
            "response": [*"pqrstu", None, None],
            "status": ["ok"] * 6 + ["failed"] * 2,
        }
    )
    worse, failed = llmeval.diff(rows).to_dict("records")
    assert (worse["difference"], worse["candidate_response"]) == (-0.5, "u")
    assert (failed["change"], failed["candidate_status"]) == ("changed", "failed")


def test_a_battle_shows_both_responses():
    rows = pd.DataFrame({"item": [1], "model": "new", "opponent": "old", "label": 0, "response": "n"})
    [row] = llmeval.diff(rows.assign(opponent_response="o"), "old", "new").to_dict("records")
    assert (row["change"], row["baseline_response"], row["candidate_response"]) == ("worse", "o", "n")


def test_the_command_counts_quotes_and_never_overwrites(tmp_path, capsys):
    texts = {"response": ["a", "b", "c\x1b[2J\nWorse: item 9", "b"], "judge_reasoning": [*"wxyz"]}
    table([1, 1], [0, 1], **texts).to_csv(path := tmp_path / "t.csv", index=False)

    def run(*more):
        with pytest.raises(SystemExit) as stop:
            main(["diff", str(path), *more])
        return stop.value.code, capsys.readouterr().out

    _, text = run()
    assert "of 2 items: 1 worse, 0 better, 0 otherwise changed" in text and "judge_reasoning: y" in text
    assert "\x1b" not in text and "\nWorse: item 9" not in text
    assert json.loads(run("--json")[1])["rows"][0]["item"] == "0"
    assert run("--out", str(path))[0] == 2
