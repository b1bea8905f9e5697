"""Time whole runs against a loopback server with 200 ms latency and 256 requests in flight.

python benchmarks/runner.py [--peers VENV] [--large 100000]

VENV is a virtual environment with `lm-eval[api]`, `inspect-ai` and `openai`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from runner_mock import SteadyServer

LATENCY, IN_FLIGHT, ITEMS = 0.2, 256, 2048
TARGETS = {"lm-eval": 2, "inspect-ai": 8}
LM_EVAL_TASK = """
task: sums
dataset_path: json
dataset_kwargs: {data_files: {test: items.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "{{question}}"
doc_to_target: "{{total}}"
generation_kwargs: {until: [], temperature: 0}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
filter_list:
  - {name: last, filter: [{function: regex, regex_pattern: 'answer is (\\d+)'}, {function: take_first}]}
"""
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import match

@task
def sums():
    items = json_dataset("items.jsonl", FieldSpec(input="question", target="total"))
    return Task(dataset=items, scorer=match(numeric=True))
"""


class Measure(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    arrivals: list[float]

    def rate(self, start=0.0, end=1.0):
        """Requests a second within a stretch of the run."""
        part = self.arrivals[int(start * len(self.arrivals)) : int(end * len(self.arrivals))]
        return (len(part) - IN_FLIGHT) / (part[-1] - part[IN_FLIGHT - 1])

    def __str__(self):
        return f"{self.seconds:6.1f} s, {self.cpu:5.1f} s of CPU, {self.megabytes:5,.0f} MB"


def commands(url, peers):
    ours = [sys.executable, "-m", "llmeval", "run", "gsm8k", "--data", "items.jsonl", "--out", "out"]
    tools = {"llmeval": [*ours, "--model", "mock", "--base-url", url, "--concurrency", str(IN_FLIGHT)]}
    if peers:
        settings = f"model=mock,base_url={url}/chat/completions,num_concurrent={IN_FLIGHT}"
        tools["lm-eval"] = [
            *(peers / "bin/lm_eval", "--model", "local-chat-completions", "--model_args", settings),
            *("--tasks", "sums.yaml", "--apply_chat_template", "--log_samples", "--output_path", "out"),
        ]
        tools["inspect-ai"] = [
            *(peers / "bin/inspect", "eval", "sums.py", "--model", "openai-api/mock/mock"),
            *("--model-base-url", url, "--max-connections", str(IN_FLIGHT), "--display", "none"),
        ]
    return tools


def prepare(scratch, count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with (folder / "items.jsonl").open("w") as file:
        for at in range(count):
            question = (
                f"A grocer has {at} apples and buys {at % 97} more at the market. How many are there now?"
            )
            total = str(at + at % 97)
            file.write(json.dumps({"question": question, "answer": f"#### {total}", "total": total}) + "\n")
    (folder / "sums.yaml").write_text(LM_EVAL_TASK)
    (folder / "sums.py").write_text(INSPECT_TASK)
    return folder


def measure(command, server, folder, requests):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "cache")}
    environment |= {"OPENAI_BASE_URL": server.url, "MOCK_API_KEY": "none", "XDG_DATA_HOME": str(folder)}
    # Every tool runs from compiled bytecode, as after a pip install.
    environment |= {"PYTHONDONTWRITEBYTECODE": ""}
    environment.setdefault("PYTHONPYCACHEPREFIX", str(folder.parent / "bytecode"))
    server.arrivals = []
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status or len(server.arrivals) != requests:
        sys.exit(f"{len(server.arrivals)} requests, status {status}:\n{(folder / 'log').read_text()[-3000:]}")
    return Measure(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, server.arrivals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute())
    parser.add_argument("--large", type=int, default=100_000, help="items in the large run; 0 for none")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    server = SteadyServer(LATENCY)
    tools = commands(server.url, options.peers)
    with tempfile.TemporaryDirectory() as scratch:
        for command in tools.values():
            measure(command, server, prepare(scratch, 8), 8)
        rounds = [
            {
                name: measure(command, server, prepare(scratch, ITEMS), ITEMS)
                for name, command in tools.items()
            }
            for _ in range(options.repeats)
        ]
        best = {name: min(results[name] for results in rounds) for name in tools}
        print(
            f"{ITEMS:,} items, best of {options.repeats}; the ceiling is {IN_FLIGHT / LATENCY:,.0f} a second"
        )
        for name, result in best.items():
            ratio = f"{result.seconds / best['llmeval'].seconds:.1f} times ours (target {TARGETS.get(name)})"
            print(f"{name:11} {result}, {result.rate():5,.0f} a second  {ratio if name in TARGETS else ''}")
        if options.large:
            folder = prepare(scratch, options.large)
            large = measure(tools["llmeval"], server, folder, options.large)
            print(f"{options.large:,} items: {large} (target 1,000 MB), {large.rate():,.0f} a second")
            print(f"  first fifth {large.rate(0, 0.2):,.0f} a second, last fifth {large.rate(0.8, 1):,.0f}")
            print(f"  store {(folder / 'out/run.sqlite').stat().st_size / 2**20:,.0f} MB")
            print(f"  again, from the store: {measure(tools['llmeval'], server, folder, 0)}")


if __name__ == "__main__":
    main()
