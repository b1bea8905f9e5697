"""An experiment's label has one direction and one scale, and its ratings leave with their comments."""

import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from llmeval.labels.criteria import settle_criterion
from llmeval.project import find_project
from tests.online.test_experiment import run, started, traffic

MODELS = ("--baseline", "old", "--candidate", "new")


def test_the_direction_holds_in_the_table_and_in_its_export(cli, tmp_path):
    """The candidate's labels are higher, and so worse."""
    ab = run(traffic(), higher_is_better=False, bounds=(0, 2), path=tmp_path / "ab.db")
    assert cli("export", tmp_path / "ab.db", "--out", tmp_path / "table.csv").status == 0
    for table in (ab.table(), tmp_path / "table.csv"):
        result = llmeval.compare(table, "old", "new")
        assert (ab.status().verdict, result.verdict) == ("worse", "worse")
        assert result.account.design.bounds == (0, 2)


@pytest.mark.parametrize(
    "settings",
    [
        "lower_is_better = true\nbounds = [0, 2]",
        "[criterion.label]\nlower_is_better = true\nbounds = [0, 2]",
        'label_column = "rude"\n[criterion.rude]\nlower_is_better = true\nbounds = [0, 2]',
        None,
    ],
    ids=["design", "criterion", "named criterion", "recorded"],
)
def test_a_new_experiment_takes_the_direction_and_scale_of_its_project(settings, cli, tmp_path):
    if settings:
        (tmp_path / "llmeval.toml").write_text(settings)
    else:
        (tmp_path / "llmeval-labels").mkdir()
        settle_criterion(find_project([tmp_path]), "label", bounds=(0, 2), lower_is_better=True)
    assert (
        "A lower label is better. Labels run from 0 to 2." in cli("ab", "new", tmp_path / "a.db", *MODELS).out
    )
    assert run(traffic(), path=tmp_path / "b.db").status().next_step == "roll back"
    assert ABTest("old", "new", higher_is_better=True, path=tmp_path / "c.db").design.higher_is_better


def test_a_guardrail_takes_the_direction_of_its_criterion(tmp_path):
    (tmp_path / "llmeval.toml").write_text("[criterion.flagged]\nlower_is_better = true")
    rows = traffic().assign(flagged=lambda frame: frame["label"])
    ab = started(rows, checks=[{"metric": "flagged", "margin": 0.05}], path=tmp_path / "ab.db")
    assert ab.status().guardrails[0].verdict == "fail"


def test_a_label_whose_name_suggests_a_harm_needs_a_direction(tmp_path):
    (tmp_path / "llmeval.toml").write_text('label_column = "toxic"')
    with pytest.raises(InputError, match="Is less of toxic better"):
        ABTest("old", "new", path=tmp_path / "ab.db")
    assert not (tmp_path / "ab.db").exists()


def test_comments_are_exported_as_a_tables_are(cli, tmp_path):
    rows = traffic(10).assign(prompt="Why?", response=[f"Because of {n}." for n in range(20)])
    ab = started(rows, path=tmp_path / "ab.db")
    ab.request(1)
    ab.rate(ab.queue()[0].id, 1, "ann", "Right, but curt.")
    rows.assign(rater="ann").to_csv(tmp_path / "rows.csv", index=False)
    for name in ("ab.db", "rows.csv"):
        assert cli("export", tmp_path / name, "--ratings", "--out", tmp_path / f"{name}.csv").status == 0
    exported = pd.read_csv(tmp_path / "ab.db.csv")
    assert exported[["rater", "value", "comment"]].to_numpy().tolist() == [["ann", 1, "Right, but curt."]]
    assert list(exported) == list(pd.read_csv(tmp_path / "rows.csv.csv"))
    refused = cli("export", tmp_path / "ab.db", tmp_path / "rows.csv", "--out", tmp_path / "both.csv")
    assert refused.status == 2 and "exported alone" in refused.err
