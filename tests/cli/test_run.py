import json

import pandas as pd
import pytest

import llmeval
from tests.runs.fixtures import serve as serve
from tests.runs.fixtures import write_sums
from tests.runs.mock_server import answer, error


@pytest.fixture
def task(tmp_path):
    return ["run", "gsm8k", "--data", write_sums(tmp_path / "sums.jsonl", 80), "--out", tmp_path / "run"]


def test_from_endpoints_to_a_verdict(cli, serve, task):
    _, server = serve(), serve()
    command = [*task, "--model", "old", "--model", "new", "--base-url", server.url]
    command += ["--judge", "correctness", "--judge-model", "big"]
    planned = cli(*command, "--dry-run")
    assert "What is 0 + 7?" in planned.out
    assert "320 requests to send" in planned.out
    assert not server.bodies
    finished = cli(*command)
    assert "better" in finished.out
    assert "0 failed" in finished.err
    assert "tokens" in finished.err
    assert {row["model"] for row in cli(*command, "--json").json()} == {"old", "new"}
    assert server.repeats == 0


def test_recorded_responses(cli, task, tmp_path):
    rows = [
        {"item": at, "model": model, "response": f"{2 * at + 7 + (at % 3 == 0)}"}
        for at in range(80)
        for model in "ab"
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "responses.csv", index=False)
    command = [*task, "--responses", tmp_path / "responses.csv", "--limit", 60, "--keep-labels", 40]
    results = cli(*command, "--judge", "agreement:b", "--json").json()
    assert [row["n_labeled"] for row in results] == [40, 40]
    assert results[0]["low"] < 2 / 3 < results[0]["high"]
    assert "not among the run's: a, b" in cli(*command, "--judge", "agreement:c").err


def test_judging_without_a_task(cli, serve, tmp_path):
    (tmp_path / "mine.csv").write_text("prompt,response\nWhat is 1 + 2?,It is 3.\nWhat is 2 + 2?,It is 5.\n")
    judge = ["--judge", "correctness", "--judge-model", "big", "--base-url", serve().url]
    finished = cli("run", "--responses", tmp_path / "mine.csv", *judge, "--out", tmp_path / "run")
    assert finished.status == 0
    assert "llmeval select" in finished.out
    assert pd.read_parquet(tmp_path / "run/scores.parquet")["judge_correctness"].round().tolist() == [1, 0]


def test_a_key_follows_its_url(cli, serve, task, monkeypatch):
    _, first, second = serve(), serve(), serve()
    monkeypatch.setenv("FIRST_KEY", "first")
    command = [*task, "--limit", 1, "--model", "x=new", "--base-url", first.url, "--api-key-env", "FIRST_KEY"]
    cli(*command, "--judge", "correctness", "--judge-model", "big", "--judge-base-url", second.url)
    cli(*command, "--judge", "agreement:big")
    assert [headers["Authorization"] for headers in first.headers] == ["Bearer first"] * 2
    assert [headers.get("Authorization") for headers in second.headers] == [None]
    assert "for each" in cli(*command, "--model", "y=new", "--base-url", second.url).err


def test_failures_are_shown_with_the_results(cli, serve, task):
    server = serve(lambda body: error(400, "Too long") if "3?" in str(body) else answer(body))
    finished = cli(*task, "--model", "new", "--base-url", server.url)
    assert "8 failed" in finished.err
    assert "failed" in finished.out


def test_a_run_file(cli, serve, tmp_path):
    first, second = serve(), serve()
    write_sums(tmp_path / "sums.jsonl", 9)
    text = f"""
        task = "gsm8k"
        data = "sums.jsonl"
        out = "run"
        limit = 5
        [[models]]
        name = "old"
        base_url = "{first.url}"
        temperature = 0.5
        extra_body = {{ top_k = 3 }}
        [[judges]]
        name = "correctness"
        alias = "check"
        model = {{ name = "big", base_url = "{second.url}", max_tokens = 77 }}
    """
    (tmp_path / "run.toml").write_text(text)
    assert cli("run", "--config", tmp_path / "run.toml", "--limit", 2).status == 0
    assert [(body["temperature"], body["top_k"]) for body in first.bodies] == [(0.5, 3)] * 2
    assert [body["max_tokens"] for body in second.bodies] == [77] * 2
    assert json.loads((tmp_path / "run/run.json").read_text())["judges"][0]["column"] == "judge_check"
    for wrong, cause in (("temprature = 0.5", "temprature"), ("temperature = -1", "at least 0")):
        (tmp_path / "run.toml").write_text(text.replace("temperature = 0.5", wrong))
        refused = cli("run", "--config", tmp_path / "run.toml")
        assert (refused.status, cause in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "a", "--model", "a"], "ALIAS=NAME"),
        (["--model", "a", "--judge-model", "big"], "--judge-model does nothing"),
        (["--model", "a", "--extra-body", "top_k=3"], "JSON object"),
        (["--model", "a", "--extra-body", '{"stream": true}'], "'stream'"),
        (["--model", "a", "--concurrency", 0], "concurrency must be"),
        (["--temperature", 1], "without --model"),
    ],
)
def test_bad_options(cli, serve, task, options, cause):
    server = serve()
    refused = cli(*task, *options)
    assert (refused.status, server.bodies) == (2, [])
    assert cause in refused.err


def test_labels_from_people_survive_a_wider_run(cli, serve, tmp_path):
    prompts = [f"What is {at} + 1?" for at in range(120)]
    rows = pd.DataFrame({"prompt": prompts, "response": [f"It is {at + at % 2}." for at in range(120)]})
    rows.to_csv(tmp_path / "mine.csv", index=False)
    folder, sheet = tmp_path / "run", tmp_path / "sheet.csv"
    command = ["run", "--responses", tmp_path / "mine.csv", "--out", folder]
    command += ["--judge", "correctness", "--judge-model", "big", "--base-url", serve().url]
    cli(*command, "--limit", 100)
    assert cli("select", folder, "--n", 40, "--out", sheet).status == 0
    drawn = pd.read_csv(sheet)
    drawn.assign(label=drawn["prompt"].map(prompts.index) % 2).to_csv(sheet, index=False)
    assert cli("add-labels", folder, sheet).status == 0
    before = llmeval.read_scores(folder)
    assert before["label"].count() == len(drawn)
    assert cli(*command, "--limit", 100).status == 0
    pd.testing.assert_frame_equal(llmeval.read_scores(folder), before, check_like=True)
    (result,) = cli(*command, "--json").json()
    after = llmeval.read_scores(folder)
    kept = after[after["item"].isin(before["item"])].reset_index()
    assert kept[["label", "label_prob"]].equals(before[["label", "label_prob"]])
    assert result["n_labeled"] == len(drawn)
    assert result["low"] < 0.5 < result["high"]


def test_a_judge_goes_to_the_server_of_a_run_files_models(cli, serve, task, tmp_path, monkeypatch):
    default, own = serve(), serve()
    monkeypatch.setenv("OWN_KEY", "own")
    model = '[[models]]\nname = "{}"\nbase_url = "{}"\napi_key_env = "OWN_KEY"\n'
    (config := tmp_path / "run.toml").write_text(model.format("new", own.url))
    command = [*task, "--limit", 1, "--config", config, "--judge", "correctness", "--judge-model", "big"]
    assert cli(*command).status == 0
    assert [headers["Authorization"] for headers in own.headers] == ["Bearer own"] * 2
    config.write_text(model.format("new", own.url) + model.format("old", serve().url))
    assert "--judge-base-url" in cli(*command).err
    assert not default.bodies


def test_a_judges_url_without_a_judge_is_refused(cli, serve, task):
    url = serve().url
    assert "does nothing" in cli(*task, "--model", "new", "--base-url", url, "--judge-base-url", url).err
