"""Grade the recorded responses: agreement with their verdicts, and speed beside math-verify.

Each side runs in a fresh process, one after the other. Its CPU time includes its imports and any
worker process, and leaves out reading the files.
"""

import gzip
import json
import os
import subprocess
import sys
import time
from collections import defaultdict

from common import data_dir

FILES = {
    "gsm8k": ("gsm8k", "gsm8k_test.jsonl"),
    "math_samples": ("math", "math_test.jsonl"),
    "math_level5": ("math", "math_test.jsonl"),
    "aqua_rat": ("aqua_rat", "aqua_rat_test.json"),
}
AGREEMENT = {"gsm8k": 0.999, "math_samples": 0.99}
PUBLISHED = {"gpt-4o-2024-08-06": 0.553, "Qwen2.5-72B-Instruct": 0.602, "o1-mini-2024-09-12": 0.893}
SPEEDUP = 3


def ours(grader_name, rows):
    from llmeval.grading.grader import Grader

    grader = Grader(grader_name)
    answers = [grader.extract(row["response"], row["options"]) for row in rows]
    verdicts = [
        grader.correct(answer, [row["reference"], *row["alternatives"]], row["options"])
        for answer, row in zip(answers, rows, strict=True)
    ]
    grader.close()
    return {"verdicts": verdicts, "answers": answers, "timeouts": grader.timeouts}


def math_verify(grader_name, rows):
    from math_verify import StringExtractionConfig, parse, verify

    if grader_name == "choice":
        letters = [StringExtractionConfig(strings=tuple("ABCDE"))]
        pairs = ((parse(row["reference"], letters), parse(row["response"], letters)) for row in rows)
    else:
        pairs = ((parse(f"$\\boxed{{{row['reference']}}}$"), parse(row["response"])) for row in rows)
    return {"verdicts": [verify(*pair) for pair in pairs]}


def measure(side):
    job = json.load(sys.stdin)
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    result = {"ours": ours, "math_verify": math_verify}[side](*job)
    json.dump(result | {"cpu": sum(os.times()[:4]) - cpu, "wall": time.perf_counter() - wall}, sys.stdout)


def run(side, grader_name, rows):
    job = json.dumps([grader_name, rows])
    done = subprocess.run(
        [sys.executable, __file__, side], input=job, capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout)


def read(name):
    from llmeval import load_task

    task = load_task(FILES[name][0], data=data_dir() / "tasks" / FILES[name][1])
    with gzip.open(data_dir() / "responses" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return task.grader, [row | vars(task.items[row["item"]]) for row in rows]


def report_verdicts(name, rows, result, peer):
    by_model = defaultdict(list)
    for row, *outcome in zip(rows, result["verdicts"], result["answers"], peer["verdicts"], strict=True):
        by_model[row["model"]].append(outcome)
    for model, outcomes in by_model.items():
        verdicts, answers, peers = zip(*outcomes, strict=True)
        published = f", published {PUBLISHED[model]:.1%}" if model in PUBLISHED else ""
        print(
            f"  {model}: {sum(verdicts)} of {len(verdicts)} right ({sum(verdicts) / len(verdicts):.1%}"
            f"{published}), {answers.count(None)} without an answer; math-verify finds {sum(peers)} right"
        )
    if name in AGREEMENT:
        graded = zip(rows, result["verdicts"], result["answers"], strict=True)
        differing = [(row, answer) for row, verdict, answer in graded if verdict != row["recorded_correct"]]
        print(
            f"  agreement with the record {1 - len(differing) / len(rows):.2%} (target {AGREEMENT[name]:.1%})"
        )
        for row, answer in differing:
            print(
                f"    item {row['item']}, sample {row.get('sample')}: answer {answer}, "
                f"reference {row['reference']}, recorded as {row['recorded_correct']}"
            )


def main():
    our_total = peer_total = 0
    for name in FILES:
        grader_name, rows = read(name)
        result, peer = run("ours", grader_name, rows), run("math_verify", grader_name, rows)
        our_total, peer_total = our_total + result["cpu"], peer_total + peer["cpu"]
        print(f"{name}: {len(rows):,} responses, {result['timeouts']} timeouts")
        for clock in ("cpu", "wall"):
            print(
                f"  {clock}: {result[clock]:.2f} s, math-verify {peer[clock]:.2f} s: "
                f"{peer[clock] / result[clock]:.1f} times"
            )
        report_verdicts(name, rows, result, peer)
    print(
        f"All, cpu: {our_total:.2f} s, math-verify {peer_total:.2f} s: "
        f"{peer_total / our_total:.1f} times (target {SPEEDUP})"
    )


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
