"""A day's step of an experiment: add 400 rows, request 10 blocks, label them and read the status.

    python benchmarks/online_day.py [python | cli]

It uses only the manual's interface, so PYTHONPATH may name an earlier release.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import llmeval

rng = np.random.default_rng(0)


def rows_of(day):
    ids = {"item": [f"{day}-{row // 2}" for row in range(400)], "model": ["old", "new"] * 200}
    responses = [f"Answer {day}-{row}. " * 10 for row in range(400)]
    return pd.DataFrame(
        ids | {"judge": rng.random(400), "prompt": "What is it? " * 10, "response": responses}
    )


def clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.process_time() + children.ru_utime + children.ru_stime, time.perf_counter()])


def timed(seconds, work, *arguments):
    start, result = clocks(), work(*arguments)
    seconds.append(clocks() - start)
    return result


def python_day(test, folder, day, seconds):
    timed(seconds, test.add, rows_of(day))
    todo = timed(seconds, test.request, 10)
    timed(seconds, test.label, todo.assign(label=rng.integers(2, size=len(todo))))
    timed(seconds, test.status)


def cli_day(test, folder, day, seconds):
    def ab(action, *arguments):
        command = [sys.executable, "-m", "llmeval", "ab", action, "ab.db", *arguments]
        timed(seconds, lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))

    rows_of(day).to_csv(folder / "rows.csv", index=False)
    ab("add", "rows.csv")
    ab("request", "10", "--out", sheet := folder / f"{day}.csv")
    pd.read_csv(sheet).assign(label=rng.integers(2, size=20)).to_csv(sheet, index=False)
    ab("label", sheet)
    ab("status")


if __name__ == "__main__":
    step, days = (cli_day, 3) if sys.argv[1:] == ["cli"] else (python_day, 40)
    with tempfile.TemporaryDirectory() as name:
        test, seconds = llmeval.ABTest("old", "new", path=Path(name) / "ab.db"), []
        for day in range(days):
            step(test, Path(name), day, seconds)
        test.close()
    medians = 1000 * np.median(np.reshape(seconds, (days, 4, 2)), axis=0)
    for clock, parts in zip(("CPU", "clock"), medians.T, strict=True):
        print(
            f"{clock:5} {parts.sum():.1f} ms: add, request, label and status take {parts.round(1).tolist()}"
        )
