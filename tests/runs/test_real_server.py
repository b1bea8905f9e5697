import json
import os

import pytest

from llmeval import Model, load_judge, run
from llmeval.tasks.task import Item, Task

URL = os.environ.get("LLMEVAL_TEST_BASE_URL")
NAME = os.environ.get("LLMEVAL_TEST_MODEL", "smol")


@pytest.mark.skipif(not URL, reason="LLMEVAL_TEST_BASE_URL does not name a llama.cpp server")
def test_generates_grades_and_judges(tmp_path):
    items = (Item("0", "What is 2 + 2?", "4"), Item("1", "What is 1 + 2?", "3"))
    # A tiny model does not keep to a format by itself.
    verdict = {"grammar": 'root ::= "Yes" | "No"', "top_logprobs": 20}
    number = {"grammar": 'root ::= "The answer is " [0-9] "."'}
    judge = load_judge("correctness", Model(NAME, URL, max_tokens=4, extra_body=verdict))
    models = [Model(NAME, URL, extra_body=number), Model(NAME, URL, alias="cut", max_tokens=1)]
    tables = [run(Task("sums", "test", items, "number"), models, judge, tmp_path) for _ in range(2)]
    table = tables[0]
    assert tables[1].equals(table)
    assert table["label"][table["model"] == NAME].sum() >= 1
    assert set(table["status"][table["model"] == "cut"]) == {"truncated"}
    assert table["judge_correctness"].between(0, 1).all()
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["judges"][0]["scale"] == "expected"
    for model in [*record["models"], record["judges"][0]["model"]]:
        assert model["requested"] == 0 < model["completion_tokens"]
