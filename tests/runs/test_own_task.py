"""A team's own task: ids, columns, chats, no grader, and what each response took."""

import asyncio
import json
import time

import pandas as pd
import pytest

from llmeval import InputError, Model, load_judge, load_task, read_scores, run
from llmeval.scores.schema import judge_columns
from tests.runs.fixtures import sums, write_sums
from tests.runs.mock_server import answer, completion, error

TICKETS = pd.DataFrame(
    {
        "ticket": ["007", "T-2"],
        "question": ["Where is it?", "Refund {context}?"],
        "context": ["Shipped.", "Paid."],
        "category": ["shipping", "billing"],
        "weight": ["2", "5"],
        "ideal": ["On its way.", "Yes."],
    }
)
TASK = '[columns]\nid = "ticket"\nreference = "ideal"\n[prompt]\ntemplate = "Use: {context}\\n{question}"\n'
CHAT = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Help")]


def load(folder, rows=TICKETS, text=TASK):
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "desk.toml").write_text(text)
    return load_task(folder / "desk.toml", data=folder / "rows.csv")


def echo_judge(folder, prompt, kind="pointwise"):
    (folder / "echo.toml").write_text(f'kind = "{kind}"\nprompt = "{prompt}"\nverdicts = {{yes = 1, no = 0}}')
    return load_judge(folder / "echo.toml", lambda messages: messages[0]["content"] + "\nVerdict: yes")


def test_a_task_with_ids_columns_and_no_grader(serve, tmp_path, caplog):
    server = serve(lambda _: completion("Sorry."))
    table = run(load(tmp_path), Model("m", server.url), out=tmp_path / "run")
    assert table["prompt"].tolist() == ["Use: Shipped.\nWhere is it?", "Use: Paid.\nRefund {context}?"]
    assert table[["item", "category", "task_weight", "reference"]].iloc[0].tolist() == [
        "007",
        "shipping",
        "2",
        "On its way.",
    ]
    assert not {"weight", "answer", "ticket"} & set(table)
    assert table["label"].isna().all()
    assert "wrong" not in caplog.text
    longer = pd.concat([TICKETS.head(1).assign(ticket="T-0", question="New?"), TICKETS])
    run(load(tmp_path, longer), Model("m", server.url), out=tmp_path / "run")
    assert len(server.bodies) == 3


def test_the_question_is_shown_with_its_columns_and_without_the_template(tmp_path):
    table = run(load(tmp_path, text=TASK + 'show = "question"'), lambda _: "Hi", out=tmp_path / "run")
    assert table["question"][0] == "context: Shipped.\n\nWhere is it?"


def test_the_order_of_a_templates_placeholders_does_not_show(tmp_path):
    templates = ("{question} {context} {category}", "{category} {context} {question}")
    tasks = [load(tmp_path, TICKETS, f'[prompt]\ntemplate = "{template}"') for template in templates]
    assert len({task.prompt.bare(task.items[0]) for task in tasks}) == 1


def test_a_template_needs_no_question_column(tmp_path):
    task = load(tmp_path, TICKETS.drop(columns="question"), '[prompt]\ntemplate = "{category}: {Context}"')
    assert task.messages(task.items[1]) == [{"role": "user", "content": "billing: Paid."}]


def test_a_row_may_be_a_chat(serve, tmp_path):
    chats = [[{"role": role, "content": text} for role, text in turns] for turns in (CHAT, CHAT[3:])]
    rows = pd.DataFrame({"messages": map(json.dumps, chats)})
    server = serve(lambda _: completion("Yes"))
    task = load(tmp_path, rows, '[columns]\nquestion = "messages"')
    table = run(task, Model("m", server.url), out=tmp_path / "run")
    assert sorted((body["messages"] for body in server.bodies), key=len) == chats[::-1]
    assert table["prompt"][0] == "[system]\nBe kind.\n\n[user]\nHi\n\n[assistant]\nHello\n\n[user]\nHelp"
    assert table["question_hash"].nunique() == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ticket": "T-1"}, "earlier row has the id 'T-1'"),
        ({"ticket": ["T-1", ""]}, "the id is empty"),
        ({"question": '[{"role": "assistant", "content": "Hi"}]'}, "does not end with the user's turn"),
        ({"question": '[{"role": "critic", "content": "Hi"}]'}, "needs text as its content, and a role"),
        ({"question": '[{"role": "user", '}, "not valid JSON"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, cause):
    with pytest.raises(InputError, match=rf"row \d.*{cause}"):
        load(tmp_path, TICKETS.assign(**change))


def test_a_judge_sees_the_columns_that_it_names_and_its_reasoning_is_kept(tmp_path):
    judge = echo_judge(tmp_path, "{response} {category} {reference}")
    run(load(tmp_path), lambda _: "Hi", judge, tmp_path / "run")
    table = read_scores(tmp_path / "run")
    assert judge_columns(table) == ["judge_echo"]
    assert "<category>\nbilling\n</category> <reference>\nYes.\n" in table["judge_echo_reasoning"][1]
    with pytest.raises(InputError, match="item T-2 has none"):
        run(load(tmp_path, TICKETS.assign(ideal=["Soon.", ""])), lambda _: "Hi", judge, tmp_path / "run")
    with pytest.raises(InputError, match=r"\{qeustion\}, and there is no such column"):
        run(load(tmp_path), lambda _: "Hi", echo_judge(tmp_path, "{response} {qeustion}"), tmp_path / "run")


def test_reasoning_that_is_only_a_number_is_no_judge(tmp_path):
    run(sums(3), lambda _: "7", load_judge("rubric", lambda _: "4"), tmp_path)
    assert judge_columns(read_scores(tmp_path)) == ["judge_rubric"]


def test_a_judge_sees_each_recorded_responses_own_cell(tmp_path):
    rows = pd.DataFrame({"prompt": "Hi", "model": ["a", "b"], "response": "Yes", "found": ["one", "two"]})
    table = run(responses=rows, judges=echo_judge(tmp_path, "{response} {found}"), out=tmp_path / "run")
    assert table["judge_echo_reasoning"].str.extract(r"<found>\n(\w+)")[0].tolist() == ["one", "two"]
    pairwise = echo_judge(tmp_path, "{response_a} {response_b} {found}", "pairwise")
    with pytest.raises(InputError, match="differs between the responses"):
        run(responses=rows, judges=pairwise, out=tmp_path / "run")
    table = run(responses=rows.assign(found="one"), judges=pairwise, out=tmp_path / "run")
    assert table["judge_echo_reasoning"][0].count("[A is ") == 2


def test_latency_leaves_out_queueing_and_retries_and_is_kept(serve, tmp_path):
    arrivals = []

    async def reply(body):
        arrivals.append(time.monotonic())
        await asyncio.sleep(0.03)
        return error(429, "Wait", {"Retry-After": "0.6"}) if len(server.bodies) == 1 else answer(body)

    server = serve(reply)
    first = run(sums(4), Model("m", server.url, concurrency=1), out=tmp_path)
    assert first["latency"].min() >= 0.03
    # One request at a time: their own times cannot add up to more than what passed outside the wait.
    assert first["latency"].sum() <= time.monotonic() - arrivals[0] - 0.6
    assert "cost" not in first
    priced = run(sums(4), Model("m", server.url, input_price=2, output_price=10), out=tmp_path)
    assert priced["latency"].equals(first["latency"])
    assert priced[["prompt_tokens", "tokens", "cost"]].iloc[0].tolist() == [20, 10, 140 / 1e6]


def test_the_table_records_the_most_that_a_response_could_take(serve, tmp_path):
    url, prices = serve().url, {"input_price": 2, "output_price": 10}
    models = [
        Model("capped", url, max_tokens=100, timeout=30, **prices),
        Model("overrun", url, extra_body={"max_completion_tokens": 4}, **prices),
        Model("open", url, **prices),
        Model("function", function=lambda messages: "7"),
    ]
    table = read_scores(run(sums(1), models, out=tmp_path)).set_index("model")
    limits = table[["run_latency_limit", "run_tokens_limit", "run_cost_limit"]].fillna(-1)
    assert limits.T.to_dict("list") == {
        "capped": [30, 100, 1040 / 1e6],
        "overrun": [600, 10, 140 / 1e6],
        "open": [600, -1, -1],
        "function": [-1, -1, -1],
    }


def test_prices_on_the_command_line(serve, tmp_path, cli):
    data = write_sums(tmp_path / "sums.jsonl", 3)
    command = f"run gsm8k --data {data} --model a --model b --base-url {serve().url} --out {tmp_path}".split()
    assert cli(*command, "--price", "1,2", "--price", "0,1").status == 0
    assert pd.read_parquet(tmp_path / "scores.parquet")["cost"].tolist() == [4e-5, 1e-5] * 3
    assert "such as 0.15,0.60" in cli(*command, "--price", "3").err
