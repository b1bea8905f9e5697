import json
import re

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError
from llmeval.analysis.demo import MODELS, draw_table

OLD, NEW = MODELS


def paired(wins, losses, ties):
    old, new = [0] * wins + [1] * losses + [1] * ties, [1] * wins + [0] * losses + [1] * ties
    return pd.DataFrame(
        {"item": [*range(len(old))] * 2, "model": ["old"] * len(old) + ["new"] * len(new), "label": old + new}
    )


def test_the_figures_are_those_of_the_analyses(report):
    table = draw_table(500, 100)
    page, result = report(table, "html"), llmeval.compare(table)
    assert page.headline == page.decision == result.decision
    assert f"{100 * result.low:+.1f} to {100 * result.high:+.1f} points" in page.text
    for row in llmeval.estimate(table).itertuples():
        own = table[table["model"] == row.model]
        [cells] = [cells for cells in page.rows if cells[:2] == [row.model, f"{row.estimate:.1%}"]]
        assert cells[2] == f"{row.low:.1%} to {row.high:.1%}"
        assert cells[3].startswith(f"{own['label'].mean():.1%} (")
        assert cells[4] == f"{own['judge'].mean():.1%}"
    for row in llmeval.estimate(table, "task").itertuples():
        assert [row.task, row.model, f"{row.estimate:.1%}"] in [cells[:3] for cells in page.rows]
    for row in llmeval.diagnose(table).itertuples():
        assert f"{row.false_accept_rate:.1%}" in page.text
    assert f"after {llmeval.compare(table, sequential=True).first_crossing} of the 300" in page.text


def test_only_the_chosen_test_decides(report):
    table = paired(14, 4, 82)
    assert [llmeval.compare(table, sequential=sequential).verdict for sequential in (False, True)] == [
        "better",
        "inconclusive",
    ]
    assert report(table).decision == "new is better than old."
    watched = report(table, sequential=True)
    assert watched.decision.startswith("Inconclusive")
    assert "is better" not in watched.text


@pytest.mark.parametrize(
    ("counts", "options", "decision", "said"),
    [
        ((2, 30, 68), {}, "new is worse than old.", "28.0 points below"),
        ((2, 30, 68), {"higher_is_better": False}, "new is better than old.", "lower is better"),
        ((2, 30, 68), {"candidate": "old"}, "old is better than new.", "28.0 points above"),
        ((2, 30, 68), {"margin": 0.05}, "new is worse than old by more than 5.0 points.", "a loss of more"),
        (
            (5, 5, 190),
            {"margin": 0.1},
            "new is not worse than old by more than 10.0 points.",
            "not show a gain",
        ),
        ((5, 5, 90), {}, "Inconclusive", "not evidence that they are equal"),
        ((30, 2, 68), {"alternative": "greater", "alpha": 0.1}, "new is better", "90% confidence"),
    ],
)
def test_each_verdict_is_put_in_words(report, counts, options, decision, said):
    page = report(paired(*counts), **options)
    assert page.decision.startswith(decision)
    assert said in page.text


def test_one_model(report, two):
    own = two[two["model"] == NEW]
    assert report(own).decision == f"{NEW} scores about {llmeval.estimate(own)['estimate'][0]:.1%}."


def test_a_winner_is_named_only_when_the_ranks_exclude_the_others(report, rated):
    assert report(rated(3, 1, step=1)).decision == "m2 is the best of the 3 models."
    assert report(rated(3, 1, step=1), higher_is_better=False).decision == "m0 is the best of the 3 models."
    table = rated(20, 1, step=0.02)
    contenders = (llmeval.rank(table).models["best_rank"] == 1).sum()
    assert report(table).decision == f"No clear winner: {contenders} of the 20 models could be the best."


def test_a_model_that_cannot_be_ranked_is_not_passed_over(report, rated):
    table = rated(3, 1, step=1)
    page = report(table.assign(label=table["label"].where(table["model"] != "m2")))
    assert page.decision == "m1 is the best of the 2 models that can be ranked."
    assert "Not ranked, and so possibly better: m2." in page.text


def test_twenty_judges_are_each_listed_with_the_closest_first(report, rated):
    page = report(rated(2, 20))
    listed = [cells[0] for cells in page.rows if cells[0].startswith("judge_")]
    assert (listed[0], len(set(listed))) == ("judge_0", 20)


def test_ratings_keep_their_units_and_a_refusal_becomes_a_sentence(report, rated):
    table = rated(2, 1, step=1)
    page = report(table)
    assert page.decision == "m1 is better than m0."
    assert f"{llmeval.compare(table).estimate:+.2f}" in page.text
    assert "does not apply here" in page.text
    assert "False pass" not in page.text
    assert report(table, sequential=True).decision == "No decision yet."
    assert "E-value" in report(table, bounds=(1, 5)).text


def test_without_a_judge_none_is_mentioned(report, two):
    assert "judge" not in report(two.drop(columns="judge")).text.lower().replace("0 judges", "")


def test_without_labels_the_judge_is_not_passed_off_as_the_result(report):
    page = report(draw_table(100, 0, "math"), "html")
    assert page.headline.startswith("No decision yet")
    assert "is not the model's score" in page.text
    assert "Estimate" not in page.rows[0]


def test_failed_requests_are_named_as_the_cause(report, two):
    assert report(two.assign(status="failed")).decision == "No decision yet: every request failed."
    page = report(two.assign(status=np.where(two["model"] == OLD, "failed", "ok")))
    assert page.decision == "No decision yet."
    assert f"Every request of {OLD} failed" in page.text


def test_examples_are_real_disagreements_on_different_items(report, two):
    table = two.assign(response=[f"text {row}." for row in two.index])
    page = report(table, examples=6)
    section = page.text.partition("Where judge and label disagree")[2]
    quoted = table[[text in section for text in table["response"]]]
    assert quoted["item"].nunique() == len(quoted) == 6
    assert (quoted["label"] == 1 - quoted["judge"]).all()
    assert f"for {(table['label'] == 1 - table['judge']).sum()} of the 300" in page.text
    assert "text " not in report(table, examples=0).text


def test_a_judge_on_another_scale_disagrees_on_the_same_rows(report, two):
    wrong = (two["label"] == 1 - two["judge"]).sum()
    assert f"for {wrong} of the 300" in report(two.assign(judge=7 - 100 * two["judge"])).text


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_markup_shows_as_text(report, hostile, suffix):
    page = report(hostile, suffix, title="<u>Q3</u>")
    for text in [
        *hostile["model"].unique(),
        hostile["prompt"][0],
        "</dd><h1>Ship it</h1>\\x1b[31m",
        "x so 11",
    ]:
        assert text in page.text
    assert "<u>Q3</u>" in page.text
    assert not page.tags & {"script", "i", "u", "em"}
    assert "pixel.png" not in page.html.replace("&lt;img src=pixel.png&gt; ![a](pixel.png)", "")


def test_an_experiment_is_decided_by_its_own_test(report, tmp_path):
    traffic = draw_table(1500, 1500, "aqua_rat").astype({"item": str})
    experiment = llmeval.ABTest(OLD, NEW, items_per_label=10, alpha=0.1, path=tmp_path / "ab.db")
    assert "No requested label" in report(experiment, "html").text
    experiment.add(traffic.drop(columns="label"))
    experiment.label(experiment.request(140).merge(traffic).iloc[:-2][["task", "item", "model", "label"]])
    status = experiment.status()
    for source, suffix in [(experiment, "md"), (tmp_path / "ab.db", "html")]:
        page = report(source, suffix)
        assert page.decision == status.decision
        assert f"{100 * status.low:+.1f} to {100 * status.high:+.1f} points" in page.text
        assert "90% confidence" in page.text
        assert re.search(rf"Waiting for a label\W*{status.pending} item", page.text)
        assert not re.search(r"\bblocks?\b|\d\dT\d\d:", page.text)
    with pytest.raises(InputError, match="margin was fixed"):
        report(experiment, margin=0.1)
    with pytest.raises(InputError, match="reported alone"):
        report([tmp_path / "ab.db", traffic])


def test_an_experiment_shows_no_estimate_from_labels_that_returned_selectively(report):
    rows = pd.DataFrame({"item": [str(n // 2) for n in range(400)], "model": ["old", "new"] * 200})
    experiment = llmeval.ABTest("old", "new", items_per_label=2)
    experiment.add(rows)
    todo = experiment.request(60).assign(label=[0, 0, 1, 1] * 30)
    experiment.label(todo[todo["label"] == 1])
    assert "No model has an estimate yet" in report(experiment).text
    experiment.label(todo)
    assert "60 of 120" in report(experiment).text


def test_a_run_shows_its_record_but_not_where_it_is(report, cli, tmp_path):
    questions = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(30)]
    answers = [
        {"item": n, "model": m, "response": f"{n + 1 + (n % k == 0)}"}
        for m, k in [("a", 2), ("b", 9)]
        for n in range(30)
    ]
    for name, rows in {"questions": questions, "answers": answers}.items():
        pd.DataFrame(rows).to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    folder = tmp_path / "first"
    files = ["--data", tmp_path / "questions.jsonl", "--responses", tmp_path / "answers.jsonl"]
    assert cli("run", "gsm8k", *files, "--out", folder).status == 0
    record, page = json.loads((folder / "run.json").read_text()), report(folder)
    for fact in (record["task"]["fingerprint"], record["responses"]["fingerprint"], record["finished"]):
        assert fact in page.text
    assert str(tmp_path) not in page.text
    (folder / "run.json").write_text(json.dumps(record | {"format_version": 999}))
    assert "newer llmeval" in report(folder).text
    (folder / "run.json").write_text("{")
    assert "cannot be read" in report(folder).text


def test_the_fingerprint_ignores_order_and_notices_a_label(report, two):
    def fingerprint(table, **options):
        return report(table, **options).text.split("Fingerprint of the scores: ")[1][:16]

    changed = two.assign(label=two["label"].mask(np.arange(len(two)) == two["label"].idxmax(), 0))
    assert fingerprint(two) == fingerprint(two.iloc[::-1, ::-1]) != fingerprint(changed)
    asked = two.assign(question=two["item"].astype(str), response="yes")
    assert fingerprint(asked) == fingerprint(asked, examples=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "typo"}, "typo"),
        ({"baseline": OLD, "candidate": OLD}, "two models"),
        ({"alpha": 5}, "alpha"),
        ({"margin": -1}, "margin"),
        ({"method": "best"}, "method"),
        ({"sequential": True, "macro": True}, "macro"),
        ({"covariates": "length"}, "length"),
        ({"examples": -1}, "examples"),
        ({"suffix": "pdf"}, r"\.html or \.md"),
    ],
)
def test_a_bad_option_is_an_error_and_writes_nothing(report, two, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        report(two, **options)
    assert not list(tmp_path.iterdir())


def test_a_margin_without_a_pair_is_refused_and_not_ignored(report, rated):
    with pytest.raises(InputError, match="Name the baseline"):
        report(rated(3, 1), margin=0.1)


def test_a_file_that_is_not_a_report_stays(report, two, tmp_path):
    (tmp_path / "report.md").write_text("My notes")
    with pytest.raises(InputError, match="not a report"):
        report(two)
    assert (tmp_path / "report.md").read_text() == "My notes"


@pytest.mark.parametrize("name", ["arena_pairwise", "llm_rubric_dialogues", "math_reward_model"])
def test_real_tables(report, data_dir, name):
    table = pd.read_parquet(data_dir / "judged" / f"{name}.parquet").head(6000)
    page = report(table.assign(label=table["label"].where(table["item"].factorize()[0] % 2 == 0)))
    assert not page.decision.startswith("No decision")
    assert set(table["model"]) <= {cells[0] for cells in page.rows}


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_a_gate_leads_the_report(report, suffix):
    rows = pd.DataFrame({"item": [*range(60)] * 2, "model": ["old"] * 60 + ["new"] * 60, "kind": "<b>x</b>"})
    rows = rows.assign(
        label=[0] * 40 + [1] * 79 + [0], cost=rows["item"] + rows.index, response=rows["model"]
    )
    checks = [{"must_be": "better"}, {"metric": "cost", "margin": "10%", "by": "kind"}]
    page = report(rows, suffix, checks=checks, baseline="old", candidate="new")
    assert (
        "Fail: new against old falls short on cost for kind <b>x</b>." in page.text and "b" not in page.tags
    )
    if suffix == "html":
        assert page.rows[1][:3] == ["label", "pass", "rises"] and "Item 59" in page.text
    else:
        assert page.rows[1][1:3] == ["label", "rises"] and "Item 59" not in page.text
    with pytest.raises(llmeval.InputError, match="which model is new"):
        report(rows, checks=checks)
