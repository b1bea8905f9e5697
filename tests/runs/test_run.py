import asyncio
import json

import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, Model, load_judge, read_scores, run
from llmeval.tasks.task import Item, Prompt, Task
from tests.runs.fixtures import sums
from tests.runs.mock_server import answer, answer_or_decline, completion, once


def pair(server, **settings):
    return [Model("old", server.url, **settings), Model("new", server.url, **settings)]


def judge(server, name="correctness", **settings):
    return load_judge(name, Model("judge", server.url, **settings))


def test_generates_grades_and_judges(serve, tmp_path):
    server = serve()
    table = run(sums(30), pair(server), [judge(server)], tmp_path)
    right = [
        f"is {2 * int(item) + 7}." in text
        for item, text in zip(table["item"], table["response"], strict=True)
    ]
    assert table["label"].tolist() == right
    assert (table["judge_correctness"] > 0.5).tolist() == right
    assert table["judge_correctness"].nunique() > 30
    assert table["model"].tolist() == ["old", "new"] * 30
    pd.testing.assert_frame_equal(read_scores(tmp_path)[table.columns], table)
    assert server.repeats == 0, "equal responses are judged once"


def test_judging_overlaps_generation_within_the_bound(serve, tmp_path):
    server = serve(lambda body: once(lambda: server.most_in_flight >= 4, answer(body)), latency=0.005)
    run(sums(60), pair(server, concurrency=4), [judge(server)], tmp_path)
    asked = [body["model"] for body in server.bodies]
    assert "new" in asked[asked.index("judge") + 40 :]
    assert server.most_in_flight == 4


def test_only_what_is_new_is_requested(serve, tmp_path):
    server = serve()
    old, new = pair(server)

    def sent(*arguments, **options):
        server.bodies.clear()
        planned = run(*arguments, tmp_path, dry_run=True, **options)["requests"].sum()
        assert not server.bodies
        run(*arguments, tmp_path, **options)
        assert planned == len(server.bodies)
        return planned, {body["model"] for body in server.bodies}

    assert sent(sums(20), [old], [], limit=10) == (10, {"old"})
    assert sent(sums(20), [old], []) == (10, {"old"})
    assert sent(sums(20), [old], [judge(server)]) == (20, {"judge"})
    assert sent(sums(20), [new, old], []) == (20, {"new"})
    assert sent(sums(20), pair(server, concurrency=2, timeout=9, temperature=0), []) == (0, set())
    regraded = Task(
        "sums", "test", tuple(Item(item.id, item.question, "7") for item in sums(20).items), "math"
    )
    assert sent(regraded, [old], [judge(server)], keep_labels=3) == (0, set())


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.5},
        {"top_p": 0.9},
        {"max_tokens": 9},
        {"stop": "x"},
        {"system": "Be brief."},
        {"extra_body": {"top_k": 2}},
        {"version": "2"},
    ],
)
def test_a_changed_setting_reuses_nothing(serve, tmp_path, change):
    server = serve()
    run(sums(3), Model("old", server.url), out=tmp_path)
    run(sums(3), Model("old", server.url, **change), out=tmp_path)
    assert len(server.bodies) == 6


def test_a_changed_prompt_or_server_reuses_nothing(serve, tmp_path):
    first, second = serve(), serve()
    run(sums(3), Model("old", first.url), out=tmp_path)
    run(sums(3), Model("old", second.url), out=tmp_path)
    reworded = Task("sums", "test", sums(3).items, "number", Prompt("Add. {question}"))
    run(reworded, Model("old", first.url), out=tmp_path)
    assert (len(first.bodies), len(second.bodies)) == (6, 3)


def test_samples_and_shots(serve, tmp_path):
    server = serve()
    example = (Item("x", "What is 1 + 1?"), "The answer is 2.")
    task = Task("sums", "test", sums(10).items, "number", Prompt(examples=(example,)))
    model = Model("old", server.url, extra_body={"seed": 5})
    table = run(task, model, "self_consistency", tmp_path, samples=4, shots=1)
    assert {(len(body["messages"]), body["temperature"]) for body in server.bodies} == {(3, 1)}
    assert {body["seed"] for body in server.bodies} == {5, 6, 7, 8}
    assert table["sample"].tolist() == [0, 1, 2, 3] * 10
    equal = table.groupby(["item", "answer"])["answer"].transform("size")
    np.testing.assert_allclose(table["judge_self_consistency"], (equal - 1) / 3)
    run(task, model, out=tmp_path, samples=5, shots=1)
    assert len(server.bodies) == 50


def test_live_reference_model_is_asked_but_not_measured(serve, tmp_path):
    server = serve()
    judges = [load_judge("agreement", Model("big", server.url)), judge(server)]
    table = run(sums(20), pair(server), judges, tmp_path)
    assert set(table["model"]) == {"old", "new"}
    full = run(sums(20), [*pair(server), Model("big", server.url)], "agreement:big", tmp_path)
    assert sum(body["model"] == "big" for body in server.bodies) == 20
    assert full["judge_agreement"].dropna().tolist() == table["judge_agreement"].tolist()
    assert full["judge_agreement"][full["model"] == "big"].isna().all()


def test_a_judge_gets_the_same_inputs_with_and_without_references(serve, tmp_path):
    with_references, without = serve(), serve()
    for server, labeled in ((with_references, 10), (without, 0)):
        table = run(sums(10, labeled), pair(server), [judge(server)], tmp_path / str(labeled))
        assert table["label"].count() == 2 * labeled
    assert sorted(map(str, with_references.bodies)) == sorted(map(str, without.bodies))


def test_truncations_and_refusals_are_wrong_answers_and_are_shown(serve, tmp_path, caplog):
    table = run(sums(80), Model("new", serve(answer_or_decline).url), out=tmp_path)
    counts = table["status"].value_counts()
    assert f"{counts['truncated']} truncated, {counts['refused']} refused" in caplog.text
    assert not table["label"][table["status"] != "ok"].any(skipna=False)
    assert "0" not in set(table["answer"]), "thinking is not graded"


@pytest.mark.parametrize(("every", "scale"), [(2, "stated"), (40, "expected")])
def test_scores_are_on_one_scale_when_logprobs_come_and_go(serve, tmp_path, every, scale):
    def patchy(body):
        lacking = int(body["messages"][0]["content"].split("What is ")[1].split()[0]) % every == 0
        return answer(body | {"logprobs": None} if lacking else body)

    server = serve(patchy)
    scores = run(sums(40), Model("new", server.url), judge(server), tmp_path)["judge_correctness"]
    assert scores.isin([0, 1]).sum() == (40 if scale == "stated" else 0)
    assert scores.isna().sum() == (0 if scale == "stated" else 1)
    assert json.loads((tmp_path / "run.json").read_text())["judges"][0]["scale"] == scale


def test_the_token_budget_stops_cleanly_on_a_fair_sample(serve, tmp_path, caplog):
    server = serve()
    table = run(sums(200), pair(server, concurrency=2), out=tmp_path, token_budget=30 * 60)
    assert 60 <= len(server.bodies) <= 61
    assert "token budget" in caplog.text
    assert set(table.groupby("item").size()) == {2}
    assert set(table["status"]) == {"ok"}
    assert 60 < table["item"].astype(int).mean() < 140
    assert len(run(sums(200), pair(server), out=tmp_path)) == len(server.bodies) == 400


def test_records_provenance_and_notices_one_model_behind_two_names(serve, tmp_path, caplog):
    server = serve(lambda body: completion("7", model="smol"))
    run(sums(2), pair(server, max_tokens=50), judge(server), tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["task"]["fingerprint"] == sums(2).fingerprint
    assert record["first_prompt"] == [{"role": "user", "content": "What is 0 + 7?"}]
    assert record["models"][0].items() >= {"max_tokens": 50, "served_by": {"smol": 2}}.items()
    assert "{response}" in record["judges"][0]["prompt"]
    assert record["judges"][0]["missing"] == 4
    assert record["versions"].keys() >= {"llmeval", "openai"}
    assert "old and new were answered by one model" in caplog.text


def test_notices_a_prompt_that_the_server_cut(serve, tmp_path, caplog):
    server = serve(lambda body: completion("7") | {"usage": {"prompt_tokens": 2000}})
    run(Task("long", "test", (Item("0", "word " * 5000),), "number"), Model("new", server.url), out=tmp_path)
    assert "cut 1 prompt short" in caplog.text


def test_runs_inside_a_running_event_loop(serve, tmp_path):
    server = serve()

    async def cell():
        return run(sums(5), pair(server), judge(server), tmp_path)

    assert asyncio.run(cell())["judge_correctness"].count() == 10


def test_a_dry_run_writes_nothing(serve, tmp_path):
    server = serve()
    plan = run(sums(5), pair(server), judge(server, "pairwise"), tmp_path / "run", samples=2, dry_run=True)
    assert plan["requests"].tolist() == [10, 10, 20]
    assert not server.bodies
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"models": []}, "nothing to run"),
        ({"models": ["gpt"]}, "llmeval.Model"),
        ({"judges": ["agreement:typo"]}, "not among the run's: old, new"),
        ({"judges": ["self_consistency"]}, "--samples"),
        ({"judges": ["correctness"]}, "--judge-model"),
        ({"judges": ["agreement:old"] * 3}, "Two judges"),
        ({"limit": 0}, "limit must be"),
        ({"samples": 10**6}, "samples must be"),
        ({"shots": 2}, "worked example"),
        ({"task": None}, "Name the task"),
        ({"out": None}, "--out"),
    ],
)
def test_bad_input_is_refused_before_any_request(serve, tmp_path, options, cause):
    server = serve()
    with pytest.raises(InputError, match=cause):
        run(**{"task": sums(3), "models": pair(server), "out": tmp_path} | options)
    assert not server.bodies
