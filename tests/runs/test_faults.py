import asyncio
import gc
import json
import time

import pandas as pd
import pytest

from llmeval import InputError, Model, load_judge, run
from llmeval.runs.throttle import Throttle
from tests.runs.fixtures import sums
from tests.runs.mock_server import FAULTS, MockServer, answer, answer_or_decline, completion, error, once


def test_a_fifth_of_the_replies_faulty_gives_the_same_table(serve, tmp_path):
    def table(server, folder):
        old, new, judge = (
            Model(name, server.url, timeout=0.5, retries=9) for name in ("old", "new", "judge")
        )
        return run(sums(50), [old, new], load_judge("correctness", judge), tmp_path / folder)

    faulty = serve(answer_or_decline, fault_rate=0.2)
    tables = table(faulty, "faulty"), table(serve(answer_or_decline), "clean")
    # On a busy machine a reply is read after its timeout, and then its limit is the time that it took.
    for timed in tables:
        assert timed["run_latency_limit"].equals(timed["latency"].clip(lower=0.5))
    pd.testing.assert_frame_equal(*(table.drop(columns=["latency", "run_latency_limit"]) for table in tables))
    assert set(faulty.faults) == set(FAULTS)


@pytest.mark.parametrize("status", [400, 500])
def test_a_failed_request_is_no_wrong_answer_and_is_retried_on_resume(serve, tmp_path, caplog, status):
    def partly(body):
        broken = body["messages"][0]["content"].endswith(("1?", "2?", "3?"))
        return error(status, "the context is too long") if broken else answer(body)

    server = serve(partly)
    model = Model("new", server.url, retries=1)
    for _ in range(2):
        table = run(sums(100), model, out=tmp_path)
    failed = table[table["status"] == "failed"]
    assert len(failed) == 30
    assert failed[["label", "response"]].isna().all(axis=None)
    assert set(failed["error"]) == {f"HTTP {status}: the context is too long"}
    assert "30 failed" in caplog.text
    server.reply, sent = answer, len(server.bodies)
    assert set(run(sums(100), model, out=tmp_path)["status"]) == {"ok"}
    assert len(server.bodies) == sent + 30


@pytest.mark.parametrize(
    ("status", "fields", "cause"),
    [
        (401, {"message": "Incorrect API key provided"}, "key was refused"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "key was refused"),
        (404, {"message": "The model `new` does not exist"}, "no such model"),
        (400, {"message": "Invalid model name passed in"}, "no such model"),
        (429, {"message": "Check your plan", "type": "insufficient_quota", "code": None}, "quota is spent"),
        (200, {"message": "Add credits", "code": 402}, "quota is spent"),
        (429, {"message": "Daily limit", "headers": {"Retry-After": "7200"}}, "120 minutes"),
        (307, {"message": "Moved", "headers": {"Location": "/elsewhere"}}, "redirects"),
    ],
)
def test_a_hopeless_run_stops_at_once_with_the_cause(serve, tmp_path, status, fields, cause):
    server = serve(lambda body: error(status, **fields))
    with pytest.raises(InputError, match=cause):
        run(sums(100), Model("new", server.url, concurrency=4), out=tmp_path)
    assert len(server.bodies) <= 4


def test_a_server_that_fails_everything_stops_the_run(serve, tmp_path):
    server = serve(lambda body: error(400, "bad template"))
    for count in (3, 500):
        with pytest.raises(InputError, match="bad template"):
            run(sums(count), Model("new", server.url), out=tmp_path)
    assert len(server.bodies) < 60


def test_a_server_that_is_gone_stops_the_run(tmp_path):
    with MockServer() as server:
        pass
    with pytest.raises(InputError, match="cannot be reached"):
        run(sums(3), Model("new", server.url), out=tmp_path)


def test_replies_in_flight_are_kept_when_another_model_stops_the_run(serve, tmp_path):
    good = serve(latency=0.1)
    bad = serve(lambda body: once(lambda: good.bodies, error(401, "Who are you?")))
    with pytest.raises(InputError, match="key was refused"):
        run(sums(40), [Model("old", good.url), Model("new", bad.url)], out=tmp_path)
    assert good.bodies
    run(sums(40), Model("old", good.url), out=tmp_path)
    assert good.repeats == 0


def test_adapts_to_a_reasoning_model(serve, tmp_path, caplog):
    def strict(body):
        if "logprobs" in body:
            return error(403, "You are not allowed to request logprobs from this model")
        for name in {"max_tokens", "temperature", "top_p", "stop"} & body.keys():
            return error(
                400, f"Unsupported parameter: '{name}' is not supported with this model.", param=name
            )
        return answer(body)

    server = serve(strict)
    model = Model("new", server.url, max_tokens=99, top_p=0.5, stop="\n\n")
    table = run(sums(40), model, load_judge("correctness", Model("judge", server.url)), tmp_path)
    assert table["judge_correctness"].tolist() == table["label"].tolist()
    last = [body for body in server.bodies if body["model"] == "new"][-1]
    assert last["max_completion_tokens"] == 99
    assert json.loads((tmp_path / "run.json").read_text())["models"][0]["dropped"] == [
        "stop",
        "temperature",
        "top_p",
    ]
    assert "does not take logprobs, temperature" in caplog.text


@pytest.mark.parametrize(
    "message", ["invalid temperature: only 1 is allowed", "`temperature` is deprecated for this model."]
)
def test_adapts_to_a_fixed_temperature(serve, tmp_path, message):
    server = serve(lambda body: error(400, message) if "temperature" in body else answer(body))
    assert run(sums(1), Model("new", server.url), out=tmp_path)["status"].tolist() == ["ok"]


def test_a_reply_that_the_server_broke_off_is_asked_again(serve, tmp_path):
    replies = iter([completion("It is 1", "insufficient_system_resource"), completion("7")])
    server = serve(lambda _: next(replies))
    assert run(sums(1), Model("new", server.url), out=tmp_path)["label"].tolist() == [1]


def test_one_bad_request_does_not_cost_the_others_their_probabilities(serve, tmp_path):
    def picky(body):
        if "What is 3 " in str(body):
            return error(422, f"Too long: {list(body)}")
        return error(400, "top_logprobs must be at most 5") if body["top_logprobs"] > 5 else answer(body)

    model = Model("judge", serve(picky).url, concurrency=1, extra_body={"top_logprobs": 20})
    scores = run(sums(10), lambda _: "7", load_judge("correctness", model), tmp_path)["judge_correctness"]
    assert scores.between(0, 1, inclusive="neither").sum() == 9


def test_a_limit_that_is_too_large_is_not_dropped(serve, tmp_path):
    server = serve(lambda body: error(400, "'max_tokens' or 'max_completion_tokens' is too large: 99"))
    with pytest.raises(InputError, match="too large"):
        run(sums(1), Model("new", server.url, max_tokens=99), out=tmp_path)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("reply", "status", "response"),
    [
        (completion([{"type": "thinking"}, {"type": "text", "text": "7"}]), "ok", "7"),
        (completion("7 \ud83d\x00"), "ok", "7 ?\x00"),
        (completion("7", logprobs={"content": [None]}) | {"usage": None}, "ok", "7"),
        (completion(""), "ok", ""),
        (completion("3 + 4 = 7", "model_length"), "truncated", "3 + 4 = 7"),
        (completion("7", "MAX_TOKENS"), "truncated", "7"),
        (completion("7", None), "ok", "7"),
        ({"choices": [{"message": None, "finish_reason": "content_filter"}]}, "refused", ""),
        (
            {"error": {"message": "The prompt was filtered", "type": "content_filter", "code": 400}},
            "refused",
            "",
        ),
    ],
)
def test_odd_replies(serve, tmp_path, reply, status, response):
    table = run(sums(1), Model("new", serve(lambda body: reply).url), out=tmp_path)
    assert table[["status", "response"]].to_numpy().tolist() == [[status, response]]


def test_backs_off_under_429s(serve, tmp_path):
    async def slowly(body):
        await asyncio.sleep(0.02)
        return answer(body)

    server = serve(lambda body: error(429, "Slow down") if server.in_flight > 8 else slowly(body))
    table = run(sums(300), Model("new", server.url, concurrency=64), out=tmp_path)
    assert set(table["status"]) == {"ok"}
    assert server.repeats < 200


def test_waits_as_long_as_the_server_asks(serve, tmp_path):
    times = []

    def refuse_first(body):
        times.append(time.monotonic())
        return error(429, "Wait", {"Retry-After": "0.3"}) if len(times) == 1 else answer(body)

    run(sums(3), Model("new", serve(refuse_first).url, concurrency=1), out=tmp_path)
    assert times[1] - times[0] >= 0.29


def test_the_throttle_halves_once_per_burst_and_recovers():
    throttle = Throttle(64)
    for _ in range(10):
        throttle.slow_down(ticket=0)
    assert throttle.limit == 32
    for _ in range(400):
        throttle.speed_up()
    assert throttle.limit == 64


def test_a_flagged_account_is_no_refusal_of_the_model(serve, tmp_path):
    server = serve(lambda _: error(403, "Your account has been flagged for unusual activity."))
    with pytest.raises(InputError, match=r"Every request .* has been flagged"):
        run(sums(2), Model("new", server.url), out=tmp_path)


@pytest.mark.parametrize("count", [1e999, 10**30, -5, "many"])
def test_a_reply_with_impossible_usage_is_kept(serve, tmp_path, count):
    server = serve(lambda _: completion("7") | {"usage": {"prompt_tokens": count, "completion_tokens": 1}})
    assert run(sums(1), Model("new", server.url), out=tmp_path)["label"].tolist() == [1]
    assert json.loads((tmp_path / "run.json").read_text())["models"][0]["prompt_tokens"] > 0


def test_an_error_in_every_worker_leaves_none_to_be_logged_later(tmp_path, monkeypatch, asyncio_errors):
    async def broken(self, requests):
        raise RuntimeError("in every worker")

    monkeypatch.setattr("llmeval.runs.calls.Calls.ask_all", broken)
    with pytest.raises(RuntimeError, match="in every worker"):
        run(sums(50), Model("new", function=lambda messages: "1", version="1"), out=tmp_path)
    gc.collect()
    assert asyncio_errors == []
