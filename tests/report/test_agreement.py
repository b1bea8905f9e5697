"""A page says what the commands say, and says it alike in all of its parts."""

import re

import numpy as np
import pandas as pd
import pytest

import llmeval
from tests.runs.fixtures import sums

ARABIC = ["النموذج الكبير v2 الإصدار 3", "نموذج تجريبي 70"]


def tickets(rates, size=400):
    """Answers with texts, a lenient judge and a latency that grows by a quarter from model to model."""
    rng = np.random.default_rng(0)
    models = pd.DataFrame(
        {"model": list(rates), "rate": rates.values(), "slow": 1 + np.arange(len(rates)) / 4}
    )
    rows = pd.DataFrame({"item": [f"t{number}" for number in range(size)]}).merge(models, "cross")
    label = (rng.random(len(rows)) < rows.pop("rate")) * 1.0
    return rows.assign(
        label=label,
        judge=np.where(rng.random(len(rows)) < 0.15, 1, label),
        latency=rows.pop("slow") * rng.lognormal(0, 0.1, len(rows)),
        reference="right on " + rows["item"] + ".",
        answer="said by " + rows["model"] + ".",
    )


@pytest.fixture
def untidy():
    """Three models on different items, with users, failed requests and half of the labels."""
    rows = tickets({"a": 0.4, "b": 0.7, "c": 0.72})
    number = rows["item"].str[1:].astype(int)
    failed = (rows["model"] == "b") & (number % 40 == 0)
    rows = rows.assign(user_id=number // 2, status=np.where(failed, "failed", "ok"))
    rows = rows.assign(label=rows["label"].where((number // 2 % 2 == 0) & ~failed))
    return rows[(rows["model"] != "c") | (number < 300)].rename(columns={"label": "correct"})


def cells_under(page, title, key):
    """The cells in the columns with this title, of all rows that `key` names."""
    found, header = [], []
    for cells in page.rows:
        if cells[0] in ("Model", "Judge", "Check", "Candidate"):
            header = cells
        elif title in header and cells[0] == key:
            found.append(cells[header.index(title)])
    return found


@pytest.mark.parametrize("suffix", ["md", "html"])
@pytest.mark.parametrize("pair", [{}, {"baseline": "a", "candidate": "b", "margin": 0.02}])
def test_a_model_has_one_estimate_and_a_judge_one_bias(report, untidy, suffix, pair):
    page = report(untidy, suffix, label_column="correct", **pair)
    table = llmeval.read_scores(untidy, label_column="correct")
    ranked, judged = llmeval.rank(table).models.set_index("model"), llmeval.diagnose(table).set_index("model")
    for row in llmeval.estimate(table).itertuples():
        shown = cells_under(page, "Estimate", row.model) + cells_under(page, "Score", row.model)
        assert shown == [f"{row.estimate:.1%}", f"{ranked['estimate'][row.model]:.1%}"] == [shown[0]] * 2
        bias = judged["bias"][row.model]
        assert bias == pytest.approx(judged["judge_mean"][row.model] - row.estimate)
        assert cells_under(page, "Bias", row.model) == [f"{100 * bias:+.1f} points"]
        assert cells_under(page, "Raw judge mean", row.model) == [f"{row.estimate + bias:.1%}"]
    assert f"an estimated {100 * judged['bias'].max():.1f} points too high" in page.text


def test_the_rows_are_accounted_for_as_in_compare(report, untidy):
    page = report(untidy, label_column="correct", baseline="a", candidate="b", margin=0.025)
    result = llmeval.compare(llmeval.read_scores(untidy, label_column="correct"), "a", "b", margin=0.025)
    assert any("wider" in note for note in result.notes)
    assert [page.text.count(note) for note in result.notes] == [1] * len(result.notes)
    assert f"{100 * result.low:+.1f} to {100 * result.high:+.1f} points" in page.text
    assert cells_under(page, "Failed", "b") == [str(result.n_missing)]
    assert page.rows[0][2] == "Accepted loss" and page.rows[1][2] == "2.5 points"
    for said in ("The column “correct”", "Each user_id is an independent draw", "cannot cause one"):
        assert said in page.text
    assert "the results are too good" in report(untidy, label_column="correct", failures="ignore").text


def test_what_got_worse_is_what_diff_lists_and_examples_are_of_the_pair(report):
    table = tickets({"a": 0.6, "b": 0.7, "c": 0.5})
    table["judge_reasoning"] = "The response to " + table["item"] + " follows the reference closely enough."
    page, changes = report(table, baseline="a", candidate="b", examples=5), llmeval.diff(table, "a", "b")
    count = changes["change"].value_counts()
    assert f"worse on {count['worse']} items and better on {count['better']}." in page.text
    assert re.findall(r"Item (t\d+)", page.text) == changes["item"].head(5).tolist()
    assert f"Reference answer:\nright on {changes['item'][0]}." in page.text
    assert "Candidate's answer:\nsaid by b." in page.text and "Model's answer:\nsaid by a." in page.text
    assert f"Judge on the candidate:\nThe response to {changes['item'][0]} " in page.text
    assert "said by c" not in page.text


@pytest.mark.parametrize("examples", [0, 4])
def test_equal_responses_count_as_in_compare_whether_or_not_they_are_quoted(report, tmp_path, examples):
    table = tickets({"a": 0.8, "b": 0.85})
    table["response"] = table["item"] + table["label"].astype(str)
    table.assign(label=table["label"].where(table.index % 8 < 2)).to_csv(tmp_path / "t.csv", index=False)
    page, result = report(tmp_path / "t.csv", examples=examples), llmeval.compare(tmp_path / "t.csv")
    assert any("are the same on" in note and note in page.text for note in result.notes)
    assert page.rows[1][0] == f"{100 * result.estimate:+.1f} points".replace("-", "−")


def test_the_separated_pairs_are_those_of_rank(report):
    table = tickets({"a": 0.4, "b": 0.7, "c": 0.71})
    page, pairs = report(table), llmeval.rank(table).differences.query("separated")
    shown = [cells[:2] for cells in page.rows if cells[1].startswith("beats")]
    assert shown == [[row.model, f"beats {row.other}"] for row in pairs.itertuples()] and len(shown) == 2
    assert cells_under(page, "Ahead of", "b") == ["3"]


def test_battles_show_their_ratings(report):
    rng = np.random.default_rng(0)
    sides = np.array([rng.permutation(3)[:2] for _ in range(600)])
    won = rng.random(600) < 1 / (1 + np.exp(sides[:, 1] - sides[:, 0]))
    table = pd.DataFrame(np.array([*"abc"])[sides], columns=["model", "opponent"]).assign(label=won * 1.0)
    page = report(table, "html")
    for row in llmeval.rank(table).models.itertuples():
        assert cells_under(page, "Rating", row.model) == [f"{row.rating:,.0f}"]
    assert "c ranks first, with a rating of" in page.text


def test_many_models_get_bars_that_can_run_over_several_pages(report, rated):
    page = report(rated(12, 0), "html")
    assert "img" not in page.tags and page.html.count("--dot:") == 12


def test_a_stopped_run_shows_its_own_verdict_and_margin(report, tmp_path):
    def adder(messages):
        return str(sum(map(int, re.findall(r"\d+", messages[-1]["content"])[:2])))

    old = pd.DataFrame({"item": range(300), "model": "old", "label": np.arange(300) % 2})
    run = tmp_path / "run"
    llmeval.run(sums(300), [adder], out=run, history=old, baseline="old", until="verdict", margin=0.02)
    page, result = report(run), llmeval.compare(run)
    assert page.decision == result.decision == "adder is better than old."
    assert page.rows[1][2:] == ["2.0 points", f"{result.n_labeled} of 300 items"]
    for row in llmeval.estimate(run).itertuples():
        assert cells_under(page, "Estimate", row.model) == [f"{row.estimate:.1%}"]
    assert "needs the sequential test" not in page.text


def test_an_experiment_shows_every_candidate_and_guardrail(report):
    traffic = tickets({"old": 0.3, "quick": 0.8, "slow": 0.9}, 1000)
    checks = [{"metric": "latency", "lower_is_better": True, "margin": "40%"}]
    experiment = llmeval.ABTest("old", ["slow", "quick"], items_per_label=10, checks=checks)
    experiment.add(traffic.drop(columns="label"))
    experiment.label(experiment.request(100)[["item", "model"]].merge(traffic)[["item", "model", "label"]])
    page = report(experiment)
    assert page.decision == "quick is better than old."
    assert "Next: ship it. Every guardrail holds. Of the other candidates: 1 to roll back." in page.text
    assert cells_under(page, "Verdict", "slow") == ["breaches a guardrail", "breached"]
    assert cells_under(page, "Verdict", "quick") == ["better", "holds"]
    assert "Leaderboard" not in page.text, "ranks hold for one look only"


def test_right_to_left_names_are_set_apart_but_quoted_texts_are_not_touched(report):
    old, new = ARABIC
    table = tickets({old: 0.4, new: 0.7}).drop(columns="judge")
    assert f"<bdi>{new}</bdi> is better than <bdi>{old}</bdi>.</h1>" in report(table, "html").html
    page = report(table)
    assert page.decision == f"{new} is better than {old}."
    assert f"\u2068{new}\u2069 is better than \u2068{old}\u2069." in page.text
    assert f"said by {new}." in page.text


def test_labels_saved_below_zero_are_explained(report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"model": np.repeat([*"abcdefgh"], 300), "judge": rng.random(2400)})
    table["label"] = np.where(np.arange(2400) % 3, np.nan, rng.random(2400) < 0.5)
    assert llmeval.diagnose(table)["labels_saved"].min() < -0.5
    assert "Read it as none saved." in report(table).text
