"""What is declared once, in llmeval.toml or by a metric's name, holds in every command."""

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError
from tests.analysis.test_ordinary_days import PAIR, ends, equal_models, failing, uniform

NAMES = ("--baseline", "old", "--candidate", "new")


@pytest.fixture
def path(tmp_path):
    table = equal_models(400)
    cheaper = np.random.default_rng(0).uniform(1, 2, 800) - 0.3 * (table["model"] == "new")
    table = table.assign(cost=cheaper, latency_ms=cheaper, team=table["item"] // 8)
    (tmp_path / "runs").mkdir()
    failing(table, uniform(table, None) < 0.02).to_csv(tmp_path / "runs" / "scores.csv", index=False)
    return tmp_path / "runs" / "scores.csv"


def declare(path, text):
    (path.parents[1] / "llmeval.toml").write_text(text)


def test_a_metric_has_one_direction_in_compare_gate_rank_and_the_report(path, cli):
    declare(path, '[[check]]\nmetric = "cost"')
    assert (
        cli("compare", path, *NAMES, "--label-column", "cost", "--gate").status
        == cli("gate", path, *NAMES).status
        == 0
    )
    table = llmeval.read_scores(path, label_column="cost")
    assert llmeval.rank(table).models["model"][0] == "new"
    assert llmeval.write_report(table, path.with_name("r.md")).decision == "new is better than old."
    assert llmeval.gate(table, *PAIR, [{}]).verdict == "pass"
    assert llmeval.compare(table, *PAIR, higher_is_better=True).verdict == "worse"


def test_a_name_that_may_point_either_way_is_asked_about_until_it_is_declared(path, cli):
    asked = cli("compare", path, *NAMES, "--label-column", "latency_ms")
    assert asked.status == 2 and "--lower-is-better" in asked.err
    assert cli("estimate", path, "--label-column", "latency_ms").status == 0
    for text in ('[[check]]\nmetric = "latency_ms"', "[criterion.latency_ms]"):
        declare(path, f"{text}\nlower_is_better = true")
        assert cli("compare", path, *NAMES, "--label-column", "latency_ms", "--gate").status == 0
        assert llmeval.gate(path, *PAIR, [{"metric": "latency_ms"}]).verdict == "pass"


def test_the_design_is_read_from_the_project_and_options_override_it(path, cli):
    plain = llmeval.compare(path, *PAIR)
    expected = llmeval.compare(llmeval.read_scores(path, cluster_column="team"), *PAIR, failures="wrong")
    declare(path, 'cluster_column = "team"\nfailures = "wrong"')
    for source in (path, llmeval.read_scores(path)):
        result = llmeval.compare(source, *PAIR)
        assert ends(result) == ends(expected) != ends(plain)
        assert {name: result.account.design.origins[name] for name in ("unit", "failures", "mean_over")} == {
            "unit": "given",
            "failures": "given",
            "mean_over": "default",
        }
    overridden = cli(
        "compare", path, *NAMES, "--cluster-column", "item", "--failures", "unknown", "--json"
    ).json()
    assert (overridden["low"], overridden["high"]) == pytest.approx(ends(plain))


def test_a_table_need_not_have_the_projects_cluster_column(path, cli):
    declare(path, 'cluster_column = "user_id"')
    finished = cli("compare", path, *NAMES)
    assert finished.status == 0 and "no column 'user_id'" in finished.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('cluster_colum = "team"', "Did you mean cluster_column"),
        ('failures = "Wrong!"', "failures cannot be"),
        ("bounds = [5, 1]", "low then high"),
        ('lower_is_better = "yes"', "true or false"),
        ("[check]\nmargin = 0.1", r"\[\[check\]\]"),
        ("cluster_column = team", "not valid"),
    ],
)
def test_a_slip_in_the_file_is_named(path, text, message):
    declare(path, text)
    with pytest.raises(InputError, match=f"llmeval.toml.*{message}"):
        llmeval.compare(path, *PAIR)


def test_a_gate_without_checks_says_where_to_write_them(path, cli):
    refused = cli("gate", path, *NAMES)
    assert refused.status == 2 and "llmeval.toml" in refused.err


def test_a_direction_outlasts_a_merge_and_belongs_to_its_own_column(cli, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"item": np.arange(300).repeat(2), "model": ["old", "new"] * 300})
    table = table.assign(wer=random.random(600) / 2 + [0, 0.2] * 300, length=random.normal(50, 5, 600))
    table.to_csv(path := tmp_path / "scores.csv", index=False)
    (tmp_path / "llmeval.toml").write_text(
        'label_column = "wer"\nlower_is_better = true\nbounds = [0, 1]\n[[check]]\nmetric = "wer"\n'
    )
    merged = llmeval.read_scores(path).merge(pd.DataFrame({"model": ["old", "new"], "size": [7, 8]}))
    assert llmeval.compare(merged, "old", "new").verdict == "worse"
    for source in (merged, path):
        assert llmeval.gate(source, "old", pd.Series(["new"]).unique()).verdict == "fail"
    assert cli("compare", path, "--label-column", "length", "--json").json()["higher_is_better"]


@pytest.mark.parametrize("name", ["rude", "cost"])
def test_a_direction_outlasts_every_way_of_handing_the_table_on(name, tmp_path):
    """One is declared, and the other follows from its name."""
    (tmp_path / "llmeval.toml").write_text("[criterion.rude]\nlower_is_better = true\n")
    values = [0, 0, 0, 1] * 25 + [0, 1, 1, 1] * 25
    rows = pd.DataFrame({"item": [*range(100)] * 2, "model": ["old"] * 100 + ["new"] * 100, name: values})
    rows.to_csv(tmp_path / "scores.csv", index=False)
    table = llmeval.read_scores(tmp_path / "scores.csv", label_column=name)
    narrow = llmeval.read_scores(tmp_path / "scores.csv", label_column=name, keep=[])
    merged = table.merge(pd.DataFrame({"item": table["item"].unique(), "topic": "sums"}))
    for handed in (table, narrow, merged, llmeval.read_scores(table), llmeval.read_scores(narrow, keep=[])):
        assert llmeval.compare(handed, "old", "new").verdict == "worse"
        assert set(llmeval.diff(handed, "old", "new")["change"]) == {"worse"}
        for metric in ("label", name):
            check = {"metric": metric, "must_be": "better"}
            assert llmeval.gate(handed, "old", "new", [check]).verdict == "fail"
