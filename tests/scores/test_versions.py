import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError


def scored(versions, column="judge_x", labels=30):
    """The same 100 responses from each model, which a version named "harsh" scores 0.2 lower."""
    random = np.random.default_rng(0)
    right, noise = random.random(100) < 0.7, random.random(100) / 10
    rows = pd.DataFrame({"item": range(100), "label": np.where(np.arange(100) < labels, right, np.nan)})
    tables = [
        rows.assign(model=model, **{column: 0.2 + 0.6 * right + noise - 0.2 * (version == "harsh")}).assign(
            **{f"{column}_version": version}
        )
        for model, version in versions.items()
    ]
    return pd.concat(tables, ignore_index=True)


TWO = {"old": "mild", "new": "harsh"}


@pytest.mark.parametrize("column", ["judge_x", "right_tool"])
@pytest.mark.parametrize(
    "command",
    [
        "compare --baseline old --candidate new",
        "compare --baseline old --candidate new --sequential",
        "gate --baseline old --candidate new",
        "diff --baseline old --candidate new",
        "estimate",
        "rank",
    ],
)
def test_two_versions_are_never_measured_as_one(cli, tmp_path, command, column):
    scored(TWO, column).to_csv(tmp_path / "scores.csv", index=False)
    (tmp_path / "llmeval.toml").write_text("[[check]]\nmargin = 0.05")
    finished = cli(*command.split(), tmp_path / "scores.csv", "--label-column", column)
    assert finished.status not in (0, 3, 4)
    assert f"The scores in {column} cannot be compared" in finished.err
    assert "'mild' for old; 'harsh' for new" in finished.err


@pytest.mark.parametrize("options", [{}, {"judge_columns": ["judge_x"]}, {"keep": []}])
def test_a_check_of_the_judge_is_refused_only_for_the_models_that_differ(options):
    table = llmeval.read_scores(scored(TWO | {"same": "mild"}), **options)
    checks = [{"metric": "judge_x", "margin": 0.05}]
    assert llmeval.gate(table, "old", "same", checks).verdict == "pass"
    with pytest.raises(InputError, match="different versions of the judge"):
        llmeval.gate(table, "old", "new", checks)


def test_labels_correct_each_version():
    result = llmeval.compare(scored(TWO), "old", "new")
    assert result.low < 0 < result.high
    assert "versions of a judge" in [finding.rule for finding in result.account.findings]
    assert llmeval.diff(scored(TWO), "old", "new").empty
    with pytest.raises(InputError, match="different versions of the judge"):
        llmeval.compare(scored(TWO), "old", "new", sequential=True, assume="label-shift")


def test_each_task_may_have_its_own_judge_and_labels_their_own_guidelines():
    tasks = [scored({"old": name, "new": name}, labels=100).assign(task=name) for name in ("mild", "harsh")]
    table = pd.concat(tasks).assign(label_version=lambda rows: rows["item"] // 50)
    checks = [{"metric": name, "margin": 0.05} for name in ("label", "judge_x")]
    assert llmeval.gate(table, "old", "new", checks).verdict == "pass"


def test_on_dask():
    dask = pytest.importorskip("dask.dataframe")
    with pytest.raises(InputError, match="different versions of the judge"):
        llmeval.gate(dask.from_pandas(scored(TWO), 2), "old", "new", [{"metric": "judge_x"}])
    graded = scored(TWO, labels=100).filter(["item", "model", "label"]).assign(label_reference_version="a")
    assert llmeval.compare(dask.from_pandas(graded, 2), "old", "new").estimate == 0
    graded.loc[0, "label_reference_version"] = "b"
    with pytest.raises(InputError, match="the right answer of 1 item changed"):
        llmeval.compare(dask.from_pandas(graded, 2), "old", "new")


@pytest.mark.parametrize("grader", ["contains", "number"])
def test_corrected_references_make_no_model_better(tmp_path, grader):
    def run(name, out, references, **options):
        rows = pd.DataFrame({"question": [f"Sum {n}?" for n in range(30)], "reference": references})
        rows.assign(expected_tool=out).to_csv(task := tmp_path / "sums.csv", index=False)
        model = [] if "responses" in options else llmeval.Model(name, function=lambda _: "7", version="1")
        return llmeval.run(task, model, out=tmp_path / out, grader=grader, **options)

    monday, tuesday = run("old", "mon", [7, 8] * 15), run("new", "tue", 7)
    with pytest.raises(InputError, match="the right answer of 15 items changed"):
        llmeval.compare([monday, tuesday], "old", "new")
    with pytest.raises(InputError, match="another reference for item 1"):
        run("new", "stopped", 7, history=monday, baseline="old", until="verdict")
    run("old", "again", 7, responses=tmp_path / "mon")
    assert llmeval.compare([tmp_path / "again", tmp_path / "tue"], "old", "new").estimate == 0


def test_a_run_marks_the_rows_on_which_a_judge_failed(tmp_path):
    rows = pd.DataFrame({"prompt": list(map(str, range(90))), "response": ["yes", "", ""] * 30})
    llmeval.run(
        responses=rows, judges=llmeval.load_judge(lambda response: response[0] == "y", name="x"), out=tmp_path
    )
    assert (
        llmeval.estimate(llmeval.read_scores(tmp_path, label_column="judge_x"), bounds=(0, 1))["low"][0] < 0.4
    )
