"""What providers really send, and servers that hang or never stop sending."""

import asyncio
import json

import pytest
from aiohttp import web

from llmeval import InputError, Model, load_judge, run
from llmeval.runs import endpoint
from llmeval.tasks.task import Item, Task
from tests.runs.fixtures import sums
from tests.runs.mock_server import answer, completion, error

LIMIT_REACHED = "Could not finish the message because max_tokens or model output limit was reached."


def asks(body, *items):
    return any(f"What is {item} +" in body["messages"][-1]["content"] for item in items)


def behind_openrouter(status, provider_error):
    return error(status, "Provider returned error", metadata={"raw": json.dumps(provider_error)})


def gemini_quota(period):
    violation = {"quotaId": f"GenerateRequests{period}PerProjectPerModel-FreeTier"}
    fields = {"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED"}
    return web.json_response([{"error": fields | {"details": [{"violations": [violation]}]}}], status=429)


async def hang():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (lambda: completion("", "content_filter: PROHIBITED_CONTENT"), "refused"),
        (lambda: {"choices": [{"finish_reason": "content_filter: RECITATION"}]}, "refused"),
        (lambda: {"choices": [{"finish_reason": "PROHIBITED_CONTENT"}]}, "refused"),
        (lambda: error(400, "litellm.ContentPolicyViolationError: AzureException"), "refused"),
        (lambda: behind_openrouter(400, {"error": {"message": "No.", "code": "content_filter"}}), "refused"),
        (lambda: error(400, LIMIT_REACHED), "truncated"),
        (lambda: behind_openrouter(400, {"error": {"message": LIMIT_REACHED}}), "truncated"),
    ],
)
def test_a_filtered_or_cut_off_reply_is_a_wrong_answer(serve, tmp_path, reply, status):
    server = serve(lambda body: reply() if asks(body, 0) else answer(body | {"model": "big"}))
    table = run(sums(4), Model("new", server.url, max_tokens=9), out=tmp_path)
    assert table["status"].tolist() == [status, "ok", "ok", "ok"]
    assert table["label"].mean() == 0.75


def test_reasoning_that_only_the_total_shows_counts_against_the_budget(serve, tmp_path):
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 1020}
    server = serve(lambda _: completion("7") | {"usage": usage})
    table = run(sums(99), Model("new", server.url, concurrency=1), out=tmp_path, token_budget=5000)
    assert table["tokens"].tolist() == [1000] * 5


def test_of_temperature_and_top_p_the_one_that_the_user_set_stays(serve, tmp_path):
    both = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    server = serve(lambda body: error(400, both) if {"temperature", "top_p"} <= body.keys() else answer(body))
    run(sums(2), Model("new", server.url, top_p=0.5), out=tmp_path)
    assert server.bodies[-1].keys() == {"model", "messages", "top_p"}
    with pytest.raises(InputError, match="not both"):
        run(sums(2), Model("new", server.url, top_p=0.5, temperature=0.3), out=tmp_path)


def test_a_quota_for_the_day_stops_the_run_and_one_for_the_minute_does_not(serve, tmp_path):
    server = serve(lambda body: gemini_quota("PerMinute") if len(server.bodies) < 3 else answer(body))
    assert set(run(sums(2), Model("new", server.url), out=tmp_path)["status"]) == {"ok"}
    spent = serve(lambda _: gemini_quota("PerDay"))
    with pytest.raises(InputError, match="day's quota"):
        run(sums(9), Model("new", spent.url, concurrency=1), out=tmp_path)
    assert len(spent.bodies) == 1


@pytest.mark.parametrize(("crashes", "stated"), [(99, True), (1, False)])
def test_logprobs_are_given_up_only_if_they_always_crash_the_server(serve, tmp_path, crashes, stated):
    def reply(body):
        crashed = body.get("logprobs") and len(server.bodies) <= crashes
        return error(500, "Internal Server Error") if crashed else answer(body)

    server = serve(reply)
    judge = load_judge("correctness", Model("judge", server.url, concurrency=1))
    scores = run(sums(6), lambda _: "7", judge, tmp_path)["judge_correctness"]
    assert scores.count() == 6
    assert set(scores.isin([0, 1])) == {stated}
    assert len(server.bodies) == 8


def test_a_reply_to_a_prompt_that_the_server_cut_is_a_failure_until_the_window_grows(serve, tmp_path):
    def reply(body):
        tokens = len(body["messages"][0]["content"]) // 4
        text = "Verdict: yes" if body["model"] == "judge" else "7"
        return completion(text) | {"usage": {"prompt_tokens": min(tokens, window[body["model"]])}}

    server, window = serve(reply), {"new": 4096, "judge": 2048}
    items = tuple(Item(str(words), "word " * words, "7") for words in (9, 1800, 3000, 3400, 4000))
    task, judge = Task("long", "test", items, "number"), load_judge("correctness", Model("judge", server.url))
    table = run(task, Model("new", server.url), judge, tmp_path)
    assert table["status"].tolist() == ["ok"] * 3 + ["failed"] * 2
    assert (table["label"].count(), table["judge_correctness"].count()) == (3, 1)
    assert "cut the prompt to 4,096 tokens" in table["error"][4]
    window = {"new": 9000, "judge": 9000}
    assert run(task, Model("new", server.url), judge, tmp_path)["judge_correctness"].count() == 5


def test_one_prompt_of_a_round_length_is_not_taken_for_cut(serve, tmp_path):
    server = serve(lambda _: completion("7") | {"usage": {"prompt_tokens": 4096}})
    task = Task("long", "test", (Item("0", "word " * 3500, "7"),), "number")
    assert run(task, Model("new", server.url), out=tmp_path)["label"].tolist() == [1]


@pytest.mark.parametrize("message", ["<html>Access denied</html>", "Your input was flagged by the firewall"])
def test_a_403_on_one_prompt_fails_that_request_alone(serve, tmp_path, message):
    server = serve(lambda body: error(403, message) if asks(body, 3) else answer(body))
    for _ in range(2):
        table = run(sums(9), Model("new", server.url), out=tmp_path)
        assert table["status"].value_counts().to_dict() == {"ok": 8, "failed": 1}


@pytest.mark.parametrize("answered", [0, 30])
def test_a_server_that_hangs_stops_the_run_within_a_few_timeouts(serve, tmp_path, answered):
    server = serve()
    run(sums(1), Model("new", server.url), out=tmp_path / "warm")
    server.reply = lambda body: answer(body) if len(server.bodies) <= answered else hang()
    for _ in range(2):
        sent = len(server.bodies)
        with pytest.raises(InputError, match="no reply"):
            run(sums(500), Model("new", server.url, timeout=0.2, concurrency=16), out=tmp_path)
        assert len(server.bodies) - sent <= answered + 3 * 16


def test_prompts_that_hang_do_not_cost_the_run_its_table(serve, tmp_path):
    server = serve(lambda body: hang() if asks(body, 1, 2, 3, 4, 5) else answer(body))
    for _ in range(2):
        table = run(sums(30), Model("new", server.url, timeout=1), out=tmp_path)
        assert table["status"].value_counts().to_dict() == {"ok": 25, "failed": 5}


def test_an_endless_reply_is_given_up(serve, tmp_path):
    async def endless():
        while True:
            yield b" " * 2**18

    server = serve(lambda body: web.Response(body=endless()) if asks(body, 0) else answer(body))
    table = run(sums(3), Model("new", server.url), out=tmp_path)
    assert table["error"][0] == f"the reply did not end within {endpoint._MOST_BYTES // 2**20} MB"
    assert table["label"].count() == 2


@pytest.mark.parametrize("field", ["model", "system_fingerprint"])
def test_a_change_between_stored_and_new_replies_is_reported_by_model(serve, tmp_path, caplog, field):
    server = serve(lambda body: answer(body) | ({field: build} if body["model"] == "new" else {}))
    models, build = [Model(name, server.url) for name in ("old", "new")], "may"
    for count in (2, 3):
        run(sums(count), models, out=tmp_path)
    assert "may" not in caplog.text
    build = "june"
    run(sums(4), models, out=tmp_path)
    (note,) = (message for message in caplog.messages if "june" in message)
    assert note.startswith("new: ") and "may" in note
