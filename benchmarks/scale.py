"""Growth with the number of rows, memory at ten million, and a Dask cluster at a hundred million. Linux only.

Usage: python benchmarks/scale.py [growth] [memory] [cluster]
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import synthetic_scores

PAIR = ["--baseline", "m0", "--candidate", "m1"]
CHECKS = """check = [
    { metric = "label", must_be = "better" },
    { metric = "cost", margin = "10%" },
    { metric = "failed", margin = 0.01 },
    { metric = "label", by = "category", must_be = "not shown worse" },
]"""


def command(*arguments):
    """(seconds, peak gigabytes, standard output) of one `llmeval` process."""
    # A child's recorded peak starts from its parent's size, so it reports its own.
    script = (
        "import atexit, sys; from llmeval.cli.main import main\n"
        "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr)); main()"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode not in (0, 3, 4):  # A gate may fail, or be undecided.
        sys.exit(done.stderr)
    return time.perf_counter() - start, peak_gigabytes(done.stderr), done.stdout


def cpu_command(*arguments):
    """(CPU seconds, peak gigabytes) of one `llmeval` process. Other work changes these little."""
    before = os.times()
    peak = command(*arguments)[1]
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, peak


def peak_gigabytes(status):
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def start_of_label(path):
    """CPU seconds until the labeling page's address is printed."""
    arguments = [sys.executable, "-m", "llmeval", "label", path, *PAIR, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        if not server.stdout.readline().startswith("http://"):
            sys.exit("The labeling page did not start.")
        server.terminate()
        used = os.wait4(server.pid, 0)[2]
    return used.ru_utime + used.ru_stime


def as_logged(rows):
    """With the other columns of a real log, and one failed request in a thousand."""
    random, item = np.random.default_rng(0), rows["item"].astype(int)
    failed = random.random(len(rows)) < 0.001
    return rows.assign(
        user_id="user " + (item // 4).astype("str"),
        timestamp=np.datetime_as_string(np.datetime64("2026-01-01T00:00:00") + item.to_numpy()),
        category="kind " + (item % 10).astype("str"),
        cost=random.lognormal(size=len(rows)),
        status=np.where(failed, "failed", "ok"),
        **{name: rows[name].mask(failed) for name in ("label", "judge", "response")},
    )


def write_parquet(path, rows, labels=2000, logged=False):
    """Written a million rows at a time, with each model's rows together, as a log would have them."""
    items, writer = min(rows, 1_000_000) // 2, None
    for first in range(0, rows // 2, items):
        part = synthetic_scores(items, labeled=labels * 2 * items // rows, first_item=first)
        prompt = "Question " + part["item"] + ". What follows? " * 6
        response = part["model"] + " on " + part["item"] + ". An answer. " * 15
        part = part.assign(prompt=prompt, response=response)
        part = pa.Table.from_pandas(as_logged(part) if logged else part)
        writer = writer or pq.ParquetWriter(path, part.schema)
        writer.write_table(part, row_group_size=250_000)
    writer.close()
    return path


def growth(folder):
    seconds = {}
    (checks := folder / "gate.toml").write_text(CHECKS)
    for rows in (200_000, 2_000_000):
        path = write_parquet(folder / f"{rows}.parquet", rows, labels=rows // 200, logged=True)
        sheet = folder / f"drawn{rows}.csv"
        jobs = {
            "estimate": [],
            "compare": PAIR,
            "compare --sequential --failures ignore": PAIR,
            "compare --by category": PAIR,
            "gate": [*PAIR, "--config", checks],
            "diff": PAIR,
            "rank": [],
            "diagnose": [],
            "plan": ["--width", "0.02"],
            "report": ["--out", folder / "report.html"],
            "select": ["--n", "100", "--out", sheet],
            "add-labels": [sheet],
            "agreement": [],
        }
        for name, options in jobs.items():
            if name == "add-labels":
                drawn, random = pd.read_csv(sheet), np.random.default_rng(0)
                rated = [
                    drawn.assign(rater=rater, label=random.integers(2, size=len(drawn))) for rater in "AB"
                ]
                pd.concat(rated).to_csv(sheet, index=False)
            seconds.setdefault(name, []).append(cpu_command(*name.split(), path, *options)[0])
        seconds.setdefault("label, its start", []).append(start_of_label(path))
        seconds.setdefault("compare, with ratings", []).append(cpu_command("compare", path, *PAIR)[0])
    for name, (small, large) in seconds.items():
        print(
            f"{name:38} {small:5.1f} s; ten times the rows {large:5.1f} s: {large / small:4.1f}x; target 12"
        )


def memory(folder):
    path = write_parquet(folder / "ten.parquet", 10_000_000)
    for arguments in (["estimate"], ["compare", *PAIR]):
        seconds, peak = cpu_command(*arguments, path)
        print(f"{arguments[0]}, ten million rows: {seconds:.1f} s, {peak:.2f} GB; target 2.5")


def cluster(folder):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "4GB", "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as local, Client(local) as client:
        remote = ["--json", "--scheduler", local.scheduler_address]
        path = write_parquet(folder / "ten.parquet", 10_000_000)
        alone = json.loads(command("compare", path, *PAIR, "--json")[2])
        seconds, _, whole = command("compare", path, *PAIR, *remote)
        victim = local.workers[0].pid
        threading.Timer(0.7 * seconds, os.kill, (victim, signal.SIGKILL)).start()
        killed = command("compare", path, *PAIR, *remote)[2]
        for name, result in (("two workers", json.loads(whole)), ("one of them killed", json.loads(killed))):
            same = all(
                math.isclose(result[field], alone[field], rel_tol=1e-9)
                for field in ("estimate", "low", "high")
            )
            print(
                f"Ten million rows, {name}: {'equals' if same else 'DIFFERS FROM'} the single-machine result"
            )
        client.wait_for_workers(2)
        path = write_parquet(folder / "hundred.parquet", 100_000_000)
        for arguments in (["estimate"], ["compare", *PAIR]):
            before = client.run(os.getpid)
            seconds, own, _ = command(*arguments, path, *remote)
            peaks = map(peak_gigabytes, client.run(Path("/proc/self/status").read_text).values())
            restarts = "no worker restarted" if client.run(os.getpid) == before else "A WORKER RESTARTED"
            print(
                f"{arguments[0]}, 100 million rows: {seconds:.0f} s, {max(peaks):.2f} GB a worker of 4,",
                f"{own:.2f} GB on the client, {restarts}",
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("growth", "memory", "cluster"):
        with tempfile.TemporaryDirectory() as scratch:
            {"growth": growth, "memory": memory, "cluster": cluster}[part](Path(scratch))
