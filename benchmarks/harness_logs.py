"""Run lm-eval, Inspect and promptfoo against a loopback mock, and check our label means against theirs.

    python benchmarks/harness_logs.py [--items 200] [--out DIR] [lm-eval] [inspect] [promptfoo]

`lm-eval` (with its `api` extra), `inspect` (with `openai`) and `promptfoo` must be on PATH.
"""

import argparse
import itertools
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

from llmeval import read_scores

SKILL = {"old": 55, "new": 80, "flaky": 70}

INSPECT_TASKS = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, accuracy, includes, match, mean, model_graded_qa, scorer

GRADER = "openai-api/mock/grader"

@scorer(metrics=[accuracy()])
def tone():
    async def score(state, target):
        reply = await get_model(GRADER).generate("Is this polite? " + state.output.completion)
        return Score(value="GRADE: C" in reply.completion)
    return score

@scorer(metrics={"short": [mean()], "marked": [mean()]})
def form():
    async def score(state, target):
        text = state.output.completion
        return Score(value={"short": len(text) < 14, "marked": "C" if "####" in text else "P"})
    return score

@task
def sums():
    scorers = [match(numeric=True), model_graded_qa(model=GRADER), tone()]
    return Task(dataset=json_dataset("sums.jsonl"), scorer=scorers, epochs=2)

@task
def quiz(half="even"):
    dataset = json_dataset("sums.jsonl").filter(lambda it: it.metadata["odd"] == (half == "odd"))
    return Task(dataset=dataset, scorer=includes())

@task
def forms():
    return Task(dataset=json_dataset("sums.jsonl"), scorer=[includes(), form()])
"""


class Mock(BaseHTTPRequestHandler):
    """A chat endpoint. It is also the tools' proxy, and as such lets nothing out."""

    asked: ClassVar = Counter()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.startswith("/v1/chat/"):
            return self.send_error(403)
        request = json.loads(body)
        model, text = request["model"], json.dumps(request["messages"])
        self.asked[model, text] += 1
        luck = zlib.crc32(f"{model} {text} {self.asked[model, text]}".encode()) % 100
        if model == "flaky" and luck % 7 == 0:
            return self.reply(
                400, {"error": {"message": "The mock failed.", "type": "invalid_request_error"}}
            )
        if model == "grader":
            verdict = json.dumps({"reason": "So it seems.", "pass": luck < 70, "score": int(luck < 70)})
            content = f"GRADE: {'CI'[luck >= 70]}" if "GRADE" in text or "polite?" in text else verdict
        else:
            skill = SKILL[model] - 40 * request.get("temperature", 0)
            total = sum(map(int, re.search(r"(\d+) \+ (\d+)", text).groups())) + (luck >= skill)
            content = f"#### {total}" if luck % 4 else f"It comes to {total}"
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return self.reply(
            200,
            {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": model,
                "choices": [choice],
                "usage": usage,
            },
        )

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Tools:
    def __init__(self, folder, port, items):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}/v1"
        self.items = [
            {
                "input": f"What is {n} + {n * 7 % 31}?",
                "target": str(n + n * 7 % 31),
                "metadata": {"odd": n % 2},
            }
            for n in range(items)
        ]
        (folder / "sums.jsonl").write_text("".join(json.dumps(item) + "\n" for item in self.items))
        quiet = (
            "HF_HUB_OFFLINE HF_DATASETS_OFFLINE HF_HUB_DISABLE_TELEMETRY PROMPTFOO_DISABLE_TELEMETRY "
            "PROMPTFOO_DISABLE_UPDATE PROMPTFOO_DISABLE_SHARING PROMPTFOO_DISABLE_REMOTE_GENERATION"
        )
        # promptfoo reports that telemetry is off; the proxy keeps that, and all else, on this machine.
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], self.url[:-3])
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / ".home"),
            "NO_PROXY": "127.0.0.1",
            "OPENAI_API_KEY": "mock",
            "OPENAI_BASE_URL": self.url,
            "MOCK_API_KEY": "mock",
            "MOCK_BASE_URL": self.url,
            "PROMPTFOO_FAILED_TEST_EXIT_CODE": "0",
            **proxies,
            **dict.fromkeys(quiet.split(), "1"),
        }

    def run(self, command, **variables):
        done = subprocess.run(
            command.split(), cwd=self.folder, env=self.environment | variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def save(self, name, document):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(document))


def item_mean(table, model, column="label", task=None):
    rows = table[(table["model"] == model) & (table["task"] == task if task else True)]
    return rows.groupby("item")[column].mean().mean()


def lm_eval(tools):
    def reader(name, pattern):
        return {
            "name": name,
            "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}],
        }

    def metrics(*names):
        return [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in names]

    data = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}},
        "test_split": "test",
        "doc_to_text": "{{input}}",
    }
    filters = [reader("strict", r"#### (\d+)"), reader("flexible", r"(\d+)")]
    generated = {
        "task": "sums",
        "doc_to_target": "{{target}}",
        "filter_list": filters,
        "metric_list": metrics("exact_match"),
    }
    chosen = {
        "task": "choice",
        "output_type": "multiple_choice",
        "doc_to_choice": ["even", "an odd number"],
        "doc_to_target": "{{metadata.odd}}",
        "metric_list": metrics("acc", "acc_norm"),
    }
    for task in (generated, chosen):
        tools.save(f"tasks/{task['task']}.yaml", data | task)
    common = "lm-eval run --include_path tasks --log_samples --output_path lm_eval"
    for model in ("old", "new", "new"):
        arguments = f"model={model},base_url={tools.url}/chat/completions"
        chat = "--model local-chat-completions --apply_chat_template"
        tools.run(f"{common} --tasks sums {chat} --model_args {arguments}")
    tools.run(f"{common} --tasks choice --model dummy --model_args model=dummy")
    for pair in (["exact_match,strict", "acc,none"], ["exact_match,flexible", "acc_norm,none"]):
        table = read_scores(tools.folder / "lm_eval", metric=pair)
        for path in sorted(tools.folder.glob("lm_eval/*/results_*.json")):
            results = json.loads(path.read_text())
            model = results["model_name"] + (f"@{path.name[8:27]}" if results["model_name"] == "new" else "")
            for task, scores in results["results"].items():
                for metric in scores.keys() & pair:
                    yield f"{model} {task} {metric}", scores[metric], item_mean(table, model)


def inspect(tools):
    (tools.folder / "tasks.py").write_text(INSPECT_TASKS)
    tasks = "tasks.py@sums tasks.py@forms"
    common = f"inspect eval {tasks} --log-dir inspect --display none --no-fail-on-error --model"
    tools.run(f"{common} openai-api/mock/old,openai-api/mock/flaky --log-format eval")
    tools.run(f"{common} openai-api/mock/old --log-format json")
    table = read_scores(tools.folder / "inspect", metric=["match", "includes"])
    columns = {
        "match": "label",
        "includes": "label",
        "model_graded_qa": "judge_model_graded_qa",
        "tone": "judge_tone",
        "short": "form.short",
        "marked": "form.marked",
    }
    names = {"eval": 0, "json": -1}
    for path in sorted(tools.folder.glob("inspect/2*")):
        log = json.loads(tools.run(f"inspect log dump --header-only {path.relative_to(tools.folder)}"))
        runs = sorted({name for name in table["model"] if name.startswith(log["eval"]["model"])})
        model, task = runs[names[path.suffix[1:]]], log["eval"]["task"]
        for score in log["results"]["scores"]:
            theirs = (score["metrics"].get("accuracy") or score["metrics"]["mean"])["value"]
            column = columns[score["name"]]
            yield (
                f"{model.split('/')[-1]} {task} {score['name']} as {column}",
                theirs,
                item_mean(table, model, column, task),
            )
    yield from inspect_settings(tools)


def inspect_settings(tools):
    """One model at two temperatures, each on one task with two arguments."""
    common = "inspect eval tasks.py@quiz --log-dir settings --display none --log-format json"
    for temperature, half in itertools.product((0, 1), ("even", "odd")):
        tools.run(f"{common} --model openai-api/mock/new --temperature {temperature} -T half={half}")
    table = read_scores(tools.folder / "settings")
    for path in sorted(tools.folder.glob("settings/2*")):
        log = json.loads(path.read_text())
        model = f"openai-api/mock/new@temperature={log['eval']['model_generate_config']['temperature']}"
        task = f"quiz(half={log['eval']['task_args']['half']})"
        theirs = log["results"]["scores"][0]["metrics"]["accuracy"]["value"]
        yield f"{model.split('/')[-1]} {task}", theirs, item_mean(table, model, task=task)


def promptfoo(tools):
    def provider(name):
        return {"id": f"openai:chat:{name}", "label": name, "config": {"apiBaseUrl": tools.url}}

    right = {"type": "contains", "value": " {{target}}", "metric": "right"}
    rubric = {
        "type": "llm-rubric",
        "value": "Is helpful",
        "provider": provider("grader"),
        "metric": "helpful",
    }
    marked = {"type": "assert-set", "assert": [{"type": "starts-with", "value": "####"}]}
    parts = ["GRADING_RESULT", "TEST_VARS", "PROMPT_TEXT", "RESPONSE_OUTPUT", "METADATA"]
    strips = {"whole": [], "no-grading": parts[:1], "no-vars": parts[1:2], "all-stripped": parts}
    suites = {"checked": [right, marked], "judged": [right, rubric]}
    for (suite, checks), (form, stripped) in itertools.product(suites.items(), strips.items()):
        name = f"{suite}-{form}"
        config = {
            "prompts": ["{{input}}", "Think first. {{input}}"],
            "providers": [provider("new"), provider("flaky")],
            "defaultTest": {"assert": checks},
            "tests": [{"vars": {"input": item["input"], "target": item["target"]}} for item in tools.items],
        }
        tools.save(f"{name}.config.json", config)
        out = f"promptfoo/{name}.json"
        variables = {f"PROMPTFOO_STRIP_{part}": "true" for part in stripped}
        tools.run(
            f"promptfoo eval -c {name}.config.json -o {out} --repeat 2 --no-cache --no-table", **variables
        )
        table = read_scores(tools.folder / out)
        if suite == "judged" and "GRADING_RESULT" in stripped:
            # The test's own pass or fail includes the rubric, and must not become the label.
            assert table["label"].isna().all()
            table = read_scores(tools.folder / out, metric="right")
        assert table["item"].nunique() == len(tools.items) and set(table["sample"]) == {0, 1}
        for column in json.loads((tools.folder / out).read_text())["results"]["prompts"]:
            model = f"{column['provider']}/prompt{config['prompts'].index(column['label']) + 1}"
            rows, counts = table[table["model"] == model], column["metrics"]
            answered = counts["testPassCount"] + counts["testFailCount"]
            yield f"{model} {name} errors", counts["testErrorCount"], (rows["status"] == "failed").sum()
            if suite == "checked":
                yield f"{model} {name} pass rate", counts["testPassCount"] / answered, rows["label"].mean()
            else:
                for metric, ours in {"right": "label", "helpful": "judge_helpful"}.items():
                    yield (
                        f"{model} {name} {metric} as {ours}",
                        counts["namedScores"][metric] / answered,
                        rows[ours].mean(),
                    )


def main():
    checks = {"lm-eval": lm_eval, "inspect": inspect, "promptfoo": promptfoo}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", default=list(checks))
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the logs")
    options = parser.parse_args()
    if missing := [name for name in options.tools if name not in checks or not shutil.which(name)]:
        sys.exit(f"Not on PATH, or not one of {', '.join(checks)}: {', '.join(missing)}.")
    logging.getLogger("llmeval").setLevel(logging.ERROR)
    gaps = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        folder = (options.out or Path(scratch, "logs")).absolute()
        folder.mkdir(parents=True)
        tools = Tools(folder, server.server_port, options.items)
        for name in options.tools:
            for what, theirs, ours in checks[name](tools):
                gaps.append(abs(theirs - ours))
                print(f"{name:10} {what:72} reported {theirs:9.6f}  ours {ours:9.6f}")
        server.shutdown()
    equal = sum(gap < 1e-9 for gap in gaps)
    print(f"{equal} of {len(gaps)} figures are equal (target: all); the largest gap is {max(gaps):.1g}.")
    sys.exit(int(equal < len(gaps)))


if __name__ == "__main__":
    main()
