import asyncio
import json
import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError, Model
from llmeval.cli.main import main
from llmeval.scores.schema import STOP_COLUMNS
from tests.runs.fixtures import sums, write_sums
from tests.runs.mock_server import answer, error

SIZE = 300
TASK = sums(SIZE)
ITEMS = np.arange(SIZE)
OLD = pd.DataFrame({"item": ITEMS, "model": "old", "label": ITEMS % 2, "cost": 1.0})


def live(server, *names):
    """One request in flight, since otherwise the order of the replies steers the draws."""
    return [
        Model(name, base_url=server.url, concurrency=1, retries=0, input_price=1, output_price=1)
        for name in names
    ]


def stopped_run(server, out, **options):
    return llmeval.run(
        TASK,
        live(server, "new"),
        out=out,
        **{"until": "verdict", "baseline": "old", "history": OLD} | options,
    )


def test_a_run_stops_repeats_for_free_and_completes_without_asking_twice(serve, tmp_path, caplog):
    server = serve()
    caplog.set_level(logging.INFO, "llmeval")
    table = stopped_run(server, tmp_path)
    sent, result = len(server.bodies), llmeval.compare(tmp_path)
    assert (result.baseline, result.verdict, result.method) == ("old", "better", "stopped")
    assert result.n_labeled == sent < SIZE / 2
    assert f"saved {SIZE - sent} calls and about {30 * (SIZE - sent):,} tokens" in caplog.text
    assert json.loads((tmp_path / "run.json").read_text())["stopping"]["verdict"] == "better"

    pd.testing.assert_frame_equal(stopped_run(server, tmp_path), table)
    assert len(server.bodies) == sent
    complete = stopped_run(server, tmp_path, until=None)
    assert (len(server.bodies), server.repeats, len(complete)) == (SIZE, 0, 2 * SIZE)
    assert not set(STOP_COLUMNS) & set(complete)
    whole = llmeval.compare(complete)
    assert result.low <= whole.low < whole.high <= result.high


def test_every_analysis_agrees_with_the_run(serve, tmp_path):
    table = stopped_run(serve(), tmp_path / "run").assign(half=lambda rows: rows["item"].astype(int) % 4 < 2)
    table.to_csv(tmp_path / "copy.csv", index=False)
    result = llmeval.compare(table, by="half")
    assert llmeval.compare(tmp_path / "copy.csv").low == pytest.approx(result.low)
    assert llmeval.compare(table, "new", "old").high == pytest.approx(-result.low)
    assert result.p_value <= 0.05
    assert (result.slices["high"] - result.slices["low"] > result.high - result.low).all()
    checks = [{"metric": "label", "must_be": "better"}, {"metric": "cost", "lower_is_better": True}]
    decision = llmeval.gate(table, "old", "new", checks)
    assert (decision.verdict, decision.checks["low"][0]) == ("pass", result.low)
    old = llmeval.estimate(table).set_index("model").loc["old"]
    assert old["low"] <= old["estimate"] == pytest.approx(0.5)
    assert llmeval.rank(table).models["model"].tolist() == ["new", "old"]
    for suffix in ("md", "html"):
        assert (
            llmeval.write_report(tmp_path / "run", tmp_path / f"report.{suffix}").decision == result.decision
        )

    with pytest.raises(InputError, match="Keep them all"):
        llmeval.compare(table[table["half"]])
    with pytest.raises(InputError, match="have been changed"):
        llmeval.compare(table.assign(stop_draw=table["stop_draw"].str[:9]))


@pytest.mark.parametrize("size", [20, SIZE])
def test_a_run_beside_its_history_is_analysed_as_it_is_alone(serve, tmp_path, cli, size):
    server, mon, tue = serve(), tmp_path / "mon", tmp_path / "tue"
    llmeval.run(sums(size), live(server, "old"), out=mon)
    llmeval.run(
        sums(size), live(server, "new"), out=tue, until="verdict", baseline="old", history=mon, margin=0.05
    )
    assert str(llmeval.compare([mon, tue])) == str(llmeval.compare([tue, mon])) == str(llmeval.compare(tue))
    (checks := tmp_path / "gate.toml").write_text('[[check]]\nmetric = "label"\nmargin = 0.05\n')
    gate = ["gate", "--config", checks, "--baseline", "old", "--candidate", "new"]
    for command, *options in (["compare"], gate, ["diff"]):
        both, alone = cli(command, mon, tue, *options), cli(command, tue, *options)
        assert (both.status, both.out) == (alone.status, alone.out)
        assert "new" in both.out
    if size == SIZE:
        other = llmeval.read_scores(mon).assign(label=1.0)
        with pytest.raises(InputError):
            llmeval.compare([other, tue])


def test_a_baseline_from_the_history_gets_the_figures_of_its_own_table(serve, tmp_path):
    table = stopped_run(serve(), tmp_path)
    figures = ["estimate", "low", "high", "n_labeled"]
    for options in ({}, {"alpha": 0.2}):
        own = llmeval.estimate(OLD, **options).set_index("model").loc["old", figures].tolist()
        for found in (llmeval.estimate(tmp_path, **options), llmeval.rank(tmp_path, **options).models):
            assert found.set_index("model").loc["old", figures].tolist() == own
    llmeval.write_report(tmp_path, tmp_path / "report.md")
    assert f"{100 * llmeval.estimate(OLD)['low'][0]:.1f}" in (tmp_path / "report.md").read_text()
    sliced = llmeval.estimate(table.assign(odd=table["item"].astype(int) % 2), by="odd").query(
        "model == 'old'"
    )
    assert sliced["n_labeled"].tolist() == [SIZE / 2] * 2
    # Rows that were taken out may have been chosen by their values.
    pruned = table[table["stop_draw"].notna() | (table["label"] == 1)]
    assert set(llmeval.estimate(pruned)["method"]) == {"stopped"}


@pytest.mark.parametrize("option", [{"width": 0.1}, {"margin": 0.1}, {"baseline": "new"}, {"history": OLD}])
def test_an_option_of_stopping_is_pointed_out_without_until(serve, caplog, option):
    llmeval.run(TASK, live(serve(), "new"), dry_run=True)
    assert "--until" not in caplog.text
    llmeval.run(TASK, live(serve(), "new"), dry_run=True, **option)
    assert re.search(f"Without --until, every item is asked. .*--{next(iter(option))}", caplog.text)


def test_the_command_and_a_run_file_say_so_too(serve, tmp_path, cli):
    (file := tmp_path / "run.toml").write_text("width = 0.1\n")
    command = ["run", "gsm8k", "--data", write_sums(tmp_path / "sums.jsonl", 3), "--out", tmp_path / "run"]
    command += ["--model", "new", "--base-url", serve().url]
    for given in (["--width", "0.1"], ["--config", file]):
        assert "Without --until, every item is asked. Nothing uses --width." in cli(*command, *given).err


def test_a_changed_model_gets_fresh_draws_and_a_moved_one_the_same(serve, tmp_path):
    def first_drawn(name, **settings):
        model = Model("new", base_url=serve().url, concurrency=1, **settings)
        table = llmeval.run(TASK, model, out=tmp_path / name, until="width", width=0.1, token_budget=120)
        return set(table["item"])

    assert first_drawn("a") == first_drawn("b") != first_drawn("c", system="Mind the carry.")


def test_compare_keeps_the_margin_at_which_the_run_stopped(serve, tmp_path):
    history = OLD.assign(label=ITEMS % 10 > 0)
    stopped_run(serve(), tmp_path, history=history, margin=0.35)
    assert llmeval.compare(tmp_path).decision == "new is not worse than old by more than 0.35."


@pytest.mark.parametrize("size", [20, SIZE])
def test_compare_keeps_the_runs_baseline_and_margin_also_if_it_went_through_every_item(serve, tmp_path, size):
    goal = {"until": "verdict", "baseline": "old", "margin": 0.5}
    table = llmeval.run(sums(size), live(serve(), "new", "old"), out=tmp_path, **goal)
    result = llmeval.compare(tmp_path)
    assert (result.baseline, result.margin, result.method == "stopped") == ("old", 0.5, size > 20)
    assert llmeval.compare(tmp_path, "new").baseline == "new"
    assert llmeval.diff(tmp_path).equals(llmeval.diff(tmp_path, "old", "new"))
    assert llmeval.write_report(tmp_path, tmp_path / "report.md").decision.startswith("new is")
    if size == 20:
        plain, check = table.drop(columns="stop_rule"), [{"metric": "label", "margin": 0.01}]
        assert str(llmeval.gate(table, "old", "new", check)) == str(llmeval.gate(plain, "old", "new", check))
        assert len(llmeval.estimate([table[:30], table.assign(model=table["model"] + "2")])) == 4


def test_another_column_read_as_the_label_is_not_taken_for_the_one_that_was_bet_on(serve, tmp_path):
    stopped_run(serve(), tmp_path, history=OLD.assign(cost=0.2 + ITEMS / 3000), margin=0.1)
    table = llmeval.read_scores(tmp_path, label_column="cost")
    result = llmeval.compare(table)
    assert (result.verdict, result.margin, result.higher_is_better) == ("better", 0, False)
    assert result.estimate == pytest.approx(-0.25, abs=0.02)


def test_a_folder_without_its_table_says_to_resume_the_run(serve, tmp_path):
    with pytest.raises(InputError, match="Bad request"):
        stopped_run(serve(lambda body: error(400, "Bad request")), tmp_path)
    with pytest.raises(InputError, match="Repeat its command"):
        llmeval.compare(tmp_path)


def test_a_run_cut_short_is_valid_and_resumes_with_its_draws(serve, tmp_path):
    server = serve()
    first = stopped_run(server, tmp_path, token_budget=30 * 10)
    assert llmeval.compare(first).verdict == "inconclusive"
    resumed = stopped_run(server, tmp_path)
    assert set(first["stop_draw"].dropna()) < set(resumed["stop_draw"])
    assert (llmeval.compare(resumed).verdict, server.repeats) == ("better", 0)


@pytest.fixture
def no_threads(monkeypatch):
    """Grade on the event loop, so that no thread's timing changes the order of the results."""

    async def at_once(loop, threads, function, *arguments):
        return function(*arguments)

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", at_once)


def in_turns(turns, reply):
    """Four requests in flight. Each takes so many turns of the event loop, which fixes their order."""
    asked = []

    async def function(messages):
        first, second = map(int, re.search(r"What is (\d+) \+ (\d+)", messages[-1]["content"]).groups())
        asked.append(first)
        for _ in range(turns(first)):
            await asyncio.sleep(0)
        return reply(first, first + second)

    return Model("new", function=function, version="1", concurrency=4, retries=0), asked


def test_few_requests_go_past_the_stop_and_none_is_repeated_to_complete_the_run(no_threads, tmp_path):
    model, asked = in_turns(lambda item: 10 + item % 7, lambda item, total: f"#### {total}")
    options = {"out": tmp_path, "baseline": "old", "history": OLD}
    result = llmeval.compare(llmeval.run(TASK, model, until="verdict", **options))
    assert result.verdict == "better"
    assert result.n_labeled < len(asked) <= result.n_labeled + 2 * 4 < SIZE / 2
    llmeval.run(TASK, model, **options)
    assert len(asked) == len(set(asked)) == SIZE


def test_slow_or_failed_wrong_answers_make_no_winner(no_threads, tmp_path):
    def reply(item, total):
        if item % 4 == 2:
            raise RuntimeError("No reply.")
        return f"#### {total if item % 2 else -1}"

    model, _ = in_turns(lambda item: 0 if item % 2 else 200, reply)
    table = llmeval.run(sums(80), model, out=tmp_path, until="verdict", baseline="old", history=OLD)
    assert set(table["status"]) == {"ok", "failed"}
    assert llmeval.compare(table).verdict == "inconclusive"


def test_a_race_stops_asking_the_losers(serve, tmp_path):
    server = serve()
    models = live(server, "old", "new", "big")
    table = llmeval.run(TASK, models, out=tmp_path, until="best", margin=0.01)
    asked, ranking = table["model"].value_counts(), llmeval.rank(tmp_path)
    assert asked["old"] < asked["new"] < SIZE
    assert ranking.models["model"].tolist() == ["big", "new", "old"]
    assert ranking.models["estimate"].is_monotonic_decreasing
    assert "big won the race: it is within 0.01 of the best" in str(ranking)
    assert llmeval.write_report(table, tmp_path / "race.md").decision.startswith("big is within 1.0 points")
    pair = llmeval.compare(table[table["model"] != "new"], "old", "big")
    assert pair.low < 0.45 < pair.high == llmeval.compare(table, "old", "big").high


def test_at_a_concurrency_of_one_the_draws_do_not_depend_on_timing(serve, tmp_path):
    async def slow_on_some(body):
        await asyncio.sleep(
            0.02 * (int(re.search(r"What is (\d+)", body["messages"][-1]["content"])[1]) % 5 == 0)
        )
        return answer(body)

    quick, slow = (
        llmeval.run(TASK, live(server, "old", "big"), out=tmp_path / name, until="best")
        for name, server in {"quick": serve(), "slow": serve(slow_on_some)}.items()
    )
    pd.testing.assert_frame_equal(quick[["item", *STOP_COLUMNS]], slow[["item", *STOP_COLUMNS]])


def test_items_are_drawn_in_the_units_that_compare_finds(serve, tmp_path):
    items = [replace(item, columns={"problem_id": str(at // 3)}) for at, item in enumerate(TASK.items)]
    task = replace(TASK, items=tuple(items))
    table = llmeval.run(
        task, live(serve(), "new"), out=tmp_path, until="verdict", baseline="old", history=OLD
    )
    assert (table.query("model == 'new'").dropna(subset="stop_draw")["problem_id"].value_counts() == 3).all()
    assert "of 100 independent units" in str(llmeval.compare(table))


def test_diff_says_that_the_draws_were_uneven_and_takes_no_missing_text_for_a_change(serve, tmp_path, caplog):
    changes = llmeval.diff(stopped_run(serve(), tmp_path))
    assert set(changes["change"]) <= {"better", "worse"}
    assert "do not scale up" in caplog.text


def test_the_command_prints_what_estimate_gives_for_a_width(serve, tmp_path, capsys):
    data, out = write_sums(tmp_path / "sums.jsonl", SIZE), str(tmp_path / "run")
    options = ["--model", "new", "--base-url", serve().url, "--concurrency", "1", "--samples", "2"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            [
                "run",
                "gsm8k",
                "--data",
                str(data),
                "--out",
                out,
                "--until",
                "width",
                "--width",
                "0.2",
                *options,
            ]
        )
    printed, found = capsys.readouterr(), llmeval.estimate(out).iloc[0]
    assert found["high"] - found["low"] <= 0.2
    assert f"[{found['low']:.4f}, {found['high']:.4f}]" in printed.out
    assert f"[{found['low']:.3f}, {found['high']:.3f}]" in printed.err


def test_a_history_with_questions_is_matched_by_them(serve, tmp_path):
    questions = [item.question for item in TASK.items]
    history = OLD.assign(item=ITEMS[::-1], question=questions, task="their name")
    table = stopped_run(serve(), tmp_path, history=history).query("model == 'old'")
    assert (table["label"] == table["item"].astype(int) % 2).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": None}, "needs --baseline"),
        ({"history": ()}, "not among the run's models"),
        ({"history": OLD[:100]}, "no label of the baseline 'old' for 200 items"),
        ({"history": OLD.assign(task="other")}, "neither in the run nor in the history"),
        ({"history": OLD.assign(question=ITEMS.astype(str))}, "another question"),
        ({"history": [OLD, OLD.assign(label=1)]}, "several files"),
        ({"until": "width"}, "go together"),
        ({"baseline": "new"}, "a name of its own"),
        ({"keep_labels": 10}, "takes no --keep-labels"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused_before_any_request(serve, tmp_path, options, message):
    server = serve()
    with pytest.raises(InputError, match=message):
        stopped_run(server, tmp_path, **options)
    assert not server.bodies
