"""The logs here came from benchmarks/harness_logs.py with four items, less their bulkier fields."""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from llmeval import InputError, read_scores
from llmeval.scores.schema import judge_columns

LOGS = Path(__file__).parent / "logs"


def load(name):
    return json.loads(next(LOGS.glob(name)).read_text())


def item_mean(table, column="label"):
    return table.groupby("item")[column].mean().mean()


@pytest.mark.parametrize(
    ("model", "asked", "metric"),
    [
        ("old", "strict", "exact_match,strict"),
        ("old", "exact_match,flexible", "exact_match,flexible"),
        ("dummy", "acc", "acc,none"),
        ("dummy", "acc_norm", "acc_norm,none"),
    ],
)
def test_lm_eval_matches_its_results(model, asked, metric):
    ((task, reported),) = load(f"lm_eval/{model}/results*")["results"].items()
    folder = LOGS / "lm_eval" / model
    for path in (folder, *folder.iterdir()):
        table = read_scores(path, metric=asked)
        assert table[["model", "task", "item"]].to_numpy().tolist() == [[model, task, n] for n in "0123"]
        assert table["label"].mean() == reported[metric]


def test_lm_eval_texts():
    assert set(read_scores(LOGS / "lm_eval/dummy", metric="acc")["response"]) <= {" even", " an odd number"}
    assert read_scores(LOGS / "lm_eval/old", metric="strict")["prompt"][1] == "user: What is 1 + 7?"


@pytest.mark.parametrize("metric", [None, "exact_match", "bleu"])
def test_an_unclear_metric_lists_the_choices(metric):
    with pytest.raises(InputError, match=r"exact_match,strict; exact_match,flexible"):
        read_scores(LOGS / "lm_eval/old", metric=metric)


def rerun(tmp_path, edit=lambda text: text):
    shutil.copytree(LOGS / "lm_eval/old", tmp_path / "old")
    for path in list((tmp_path / "old").iterdir()):
        path.with_name(path.name.replace("_20", "_21")).write_text(edit(path.read_text()))
    return tmp_path


def test_two_runs_stay_apart(tmp_path):
    counts = read_scores(rerun(tmp_path), metric="strict")["model"].value_counts()
    assert counts.tolist() == [4, 4] and all(name.startswith("old@2") for name in counts.index)


def test_runs_of_different_questions_are_refused(tmp_path):
    with pytest.raises(InputError, match="different questions"):
        read_scores(rerun(tmp_path, lambda text: text.replace("1 + 7", "2 + 6")), metric="strict", keep=())


def test_filters_are_never_mixed(tmp_path):
    with pytest.raises(InputError, match="Score one task in one way"):
        read_scores(rerun(tmp_path, lambda text: text.replace("strict", "other")), metric=["strict", "other"])


def test_older_samples_name_no_filter(tmp_path):
    shutil.copytree(LOGS / "lm_eval/old", tmp_path / "old")
    path = next(tmp_path.glob("old/samples*"))
    records = pd.read_json(path, lines=True).drop(columns=["filter", "metrics"])
    records.to_json(path, orient="records", lines=True)
    assert_frame_equal(
        read_scores(path, metric="flexible"), read_scores(LOGS / "lm_eval/old", metric="flexible")
    )


def test_inspect_matches_its_results(caplog):
    log, table = load("inspect.json"), read_scores(LOGS / "inspect.json")
    assert judge_columns(table) == ["judge_model_graded_qa", "judge_tone"]
    assert set(table["sample"]) == {1, 2} and table["item"].nunique() == 4
    assert table["label"].isna().tolist() == ["error" in sample for sample in log["samples"]]
    assert table["label"].isna().any()
    for score, column in zip(log["results"]["scores"], ["label", *judge_columns(table)], strict=True):
        assert item_mean(table, column) == score["metrics"]["accuracy"]["value"]
    assert "tool reported" not in caplog.text


def test_an_archive_of_a_killed_run(tmp_path, caplog):
    log = load("inspect.json")
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": log["eval"]}))
        for sample in log["samples"]:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    assert_frame_equal(read_scores(tmp_path), read_scores(LOGS / "inspect.json"))
    assert "status is 'started'" in caplog.text


def test_a_retry_replaces_its_attempt(saved):
    log = load("inspect.json")
    log["eval"] |= {"created": "2001-01-01T00:00:00", "run_id": "first"}
    attempt = saved(json.dumps(log | {"status": "error", "samples": log["samples"][:2]}), "attempt.json")
    assert_frame_equal(read_scores(LOGS / "inspect.json", attempt), read_scores(LOGS / "inspect.json"))


def test_a_metric_can_be_a_judge_beside_a_sheet(cli, saved, tmp_path):
    first = read_scores(LOGS / "inspect.json").query("status == 'ok'").iloc[0]
    sheet = saved(f"item,sample,label\n{first['item']},{first['sample']},0.5\n")
    log = shutil.copy(LOGS / "inspect.json", tmp_path)
    arguments = ["add-labels", log, sheet, "--judge-column", "match"]
    assert "--out" in cli(*arguments).err
    assert cli(*arguments, "--out", tmp_path / "t.parquet").status == 0
    table = read_scores(tmp_path / "t.parquet")
    assert table["label"].dropna().tolist() == [0.5] and judge_columns(table) == ["judge_match"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "Upgrade"), ({"samples": []}, "no samples"), ({"samples": [{}]}, "malformed")],
)
def test_unusable_inspect_logs(saved, change, message):
    with pytest.raises(InputError, match=message):
        read_scores(saved(json.dumps(load("inspect.json") | change), "log.json"))


def test_promptfoo_matches_its_results():
    table = read_scores(LOGS / "promptfoo.json")
    assert table["item"].nunique() == 4 and set(table["sample"]) == {0, 1}
    assert judge_columns(table) == ["judge_helpful"]
    for number, column in enumerate(load("promptfoo.json")["results"]["prompts"], 1):
        rows, reported = table[table["model"] == f"flaky/prompt{number}"], column["metrics"]
        assert (
            rows["label"].isna().sum() == (rows["status"] == "failed").sum() == reported["testErrorCount"] > 0
        )
        assert rows["label"].sum() == reported["namedScores"]["right"]
        assert rows["judge_helpful"].sum() == reported["namedScores"]["helpful"]


def test_a_rubric_alone_gives_no_labels_and_a_broken_grader_no_score(saved):
    log = load("promptfoo.json")
    graded = [result for result in log["results"]["results"] if result.get("gradingResult")]
    for result in graded:
        del result["gradingResult"]["componentResults"][0], result["namedScores"]["right"]
    graded[0]["gradingResult"]["componentResults"][0]["metadata"] = {"graderError": True}
    table = read_scores(saved(json.dumps(log), "results.json"))
    assert table["label"].isna().all() and table["judge_helpful"].count() == len(graded) - 1


@pytest.mark.parametrize(
    ("name", "rows", "mean"),
    [
        ("inspect/2025-09-23*", 100, 0.63),
        ("inspect/2025-05-12*", 3, 2 / 3),
        ("inspect/log_streaming.eval", 4, 0.75),
        ("inspect/data_arc_qwen.json", 3, 1 / 3),
        ("inspect/zstd*", 1, float("nan")),
        ("lm_eval/mmlu_pro_plus", 18, 0.5),
        ("promptfoo/*", 8, float("nan")),
    ],
)
def test_real_logs(data_dir, name, rows, mean):
    table = read_scores(next((data_dir / "logs").glob(name)))
    assert (len(table), table["label"].mean()) == (rows, pytest.approx(mean, nan_ok=True))


@pytest.mark.parametrize("name", ["control", "strip_grading", "strip_vars"])
def test_stripped_promptfoo_exports(name):
    table = read_scores(LOGS / f"promptfoo_{name}.json")
    assert (table["item"].nunique(), table["label"].count(), table["label"].sum()) == (40, 40, 24)


def test_a_stripped_rubric_is_no_label(saved, caplog):
    log, whole = load("promptfoo.json"), read_scores(LOGS / "promptfoo.json")
    for result in log["results"]["results"]:
        result["gradingResult"] = None
    path = saved(json.dumps(log), "results.json")
    assert read_scores(path)["label"].isna().all() and "--metric" in caplog.text
    columns = ["item", "sample", "status", "label", "judge_helpful"]
    assert_frame_equal(read_scores(path, metric="right")[columns], whole[columns])


def test_a_test_without_assertions_has_no_label(saved, caplog):
    log = load("promptfoo_control.json")
    for result in log["results"]["results"]:
        result |= {"success": True, "gradingResult": {"pass": True, "score": 1, "reason": "No assertions"}}
    assert read_scores(saved(json.dumps(log), "results.json"))["label"].isna().all()
    assert "40 responses of m got no label: no assertion" in caplog.text


def test_inspect_settings_are_models():
    table = read_scores(LOGS / "inspect_two_efforts")
    means = table.groupby("model")["label"].mean().to_dict()
    assert means == {"openai/m@reasoning_effort=high": 0.9, "openai/m@reasoning_effort=low": 0.4}


def test_inspect_task_arguments_make_tasks_if_the_questions_differ(saved):
    table = read_scores(LOGS / "inspect_task_args")
    assert set(table["model"]) == {"openai/m"}
    assert set(table["task"]) == {"quiz(subject=law)", "quiz(subject=physics)"}
    log = load("inspect_task_args/law.json")
    log["eval"] |= {"task_id": "c3", "task_args": {"subject": "law", "think": True}}
    table = read_scores(LOGS / "inspect_task_args/law.json", saved(json.dumps(log), "think.json"))
    assert set(table["task"]) == {"quiz"} and set(table["model"]) == {
        "openai/m@default",
        "openai/m@think=True",
    }


def test_samples_that_a_run_never_finished_are_failed(saved):
    log = load("inspect_task_args/law.json")
    ids = [sample["id"] for sample in log["samples"]]
    log["eval"]["dataset"] = {"sample_ids": ids}
    table = read_scores(
        saved(json.dumps(log | {"status": "cancelled", "samples": log["samples"][:3]}), "a.json")
    )
    assert table["status"].tolist() == ["ok"] * 3 + ["failed"] * (len(ids) - 3)


def test_the_preferred_context_is_the_response():
    table = read_scores(LOGS / "lm_winogrande")
    assert table["response"][0] == "0: because the cup" and table.attrs["metric"] == "acc"
