import re
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.runs.fixtures import serve as serve
from tests.runs.mock_server import completion

SHOP = """
asked = []

def agent(messages, city):
    asked.append(city)
    return {"response": f"In {city}.", "context": [city]}

def cites(response, context):
    return context[0] in response

def yes(messages):
    return "Verdict: yes"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, serve):
    """A working directory with a task and modules, and a mock server as the default address."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("q.csv").write_text("question,reference,city\nWhere?,Oslo,Oslo\nAnd now?,Rome,Bern\n")
    Path("shop.py").write_text(SHOP)
    Path("broken.py").write_text("\nimport no_such_library")
    yield serve(lambda body: completion("Oslo"))
    sys.modules.pop("shop", None)


def test_functions_in_every_part(cli, project):
    command = ["run", "q.csv", "--out", "run", "--model", "new=shop:agent", "--grader", "contains"]
    command += ["--scorer", "shop:cites", "--scorer", "oslo=regex:O=?slo", "--judge", "shop.py:cites@1"]
    finished = cli(*command, "--judge", "contains", "--judge", "grounded", "--judge-model", "shop:yes")
    assert finished.status == 0, finished.err
    expected = {"model": ["new"] * 2, "label": [1, 0], "cites": [1, 1], "oslo": [1, 0]}
    expected |= {"judge_cites": [1, 1], "judge_contains": [1, 0], "judge_grounded": [1, 1]}
    assert pd.read_parquet("run/scores.parquet")[list(expected)].to_dict("list") == expected
    assert re.search(r"oslo.* 0\.5", finished.out)
    command[5] += re.search(r"new has no version.*?(@auto-\w+)", finished.err, re.DOTALL)[1]
    assert cli(*command).status == 0
    assert len(sys.modules["shop"].asked) == 2 and not project.bodies


def test_a_servers_names_with_a_colon_stay_names(cli, project):
    names = ["llama3:8b", "org/model:tag", "mistral:instruct", "json:latest", "broken:latest"]
    models = [word for name in ["shop:agent", *names] for word in ("--model", name)]
    assert cli("run", "q.csv", "--out", "run", *models, "--base-url", project.url).status == 0
    assert {body["model"] for body in project.bodies} == set(names)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "shop:agnet"], "shop.py has no function agnet"),
        (["--model", "broken:agent"], r"No module named 'no_such_library' \(.*broken.py, line 2\)"),
        (["--model", "shop:agent", "--scorer", "shpo:cites"], "Cannot import shpo: there is no such module"),
        (["--model", "shop:agent", "--temperature", "1"], "without a --model on a server"),
    ],
)
def test_one_message_for_what_cannot_be_imported(cli, project, options, cause):
    finished = cli("run", "q.csv", "--out", "run", *options)
    assert finished.status == 2 and re.search(cause, " ".join(finished.err.split()))
    assert "Traceback" not in finished.err and not project.bodies


def test_functions_in_a_run_file(cli, tmp_path, monkeypatch):
    Path("schema.json").write_text("{}")
    Path("run.toml").write_text(
        'task = "q.csv"\nout = "run"\ngrader = "text"\nscorers = ["shop:cites", "json_schema:schema.json"]\n'
        'models = [{function = "shop:agent", version = "1"}]\n'
        'judges = [{name = "grounded", model = {function = "shop:yes"}}, {name = "shop:cites", alias = "c"}]'
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    finished = cli("run", "--config", "../run.toml", "--scorer", "contains")
    assert finished.status == 0, finished.err
    row = pd.read_parquet(tmp_path / "run/scores.parquet").iloc[0]
    names = ["model", "cites", "json_schema", "contains", "judge_grounded", "judge_c"]
    assert row[names].tolist() == ["agent", 1, 0, 1, 1, 1]
