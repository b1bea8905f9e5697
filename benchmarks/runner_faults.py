"""Disturb `llmeval run` in every way that it should survive, and compare its table with a calm run's."""

import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.runs.fixtures import write_sums
from tests.runs.mock_server import FAULTS, MockServer, answer_or_decline

ITEMS, IN_FLIGHT, KILLS = 1000, 16, 20


def start(server, folder, **options):
    command = [sys.executable, "-m", "llmeval", "run", "gsm8k", "--data", folder.parent / "items.jsonl"]
    command += ["--model", "old", "--model", "new", "--base-url", server.url, "--judge", "correctness"]
    command += ["--judge-model", "judge", "--concurrency", str(IN_FLIGHT), "--timeout", "2", "--out", folder]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def finish(process, status):
    told = process.communicate()[1]
    if process.returncode != status or "Traceback" in told:
        sys.exit(f"Status {process.returncode}, not {status}:\n{told}")
    return told.strip().rpartition("\n")[2]


def under_way(server, folder, **options):
    process, sent = start(server, folder, **options), len(server.bodies)
    while len(server.bodies) == sent and process.poll() is None:
        time.sleep(0.005)
    return process


def faults(server, folder):
    server.fault_rate = 0.2
    finish(start(server, folder), 0)
    kinds = f"{len(set(server.faults))} of {len(FAULTS)} kinds"
    return len(server.faults), f"{len(server.faults):,} of {len(server.bodies):,} replies faulty, {kinds}"


def kills(server, folder):
    moments = random.Random(0)
    for _ in range(KILLS):
        process = under_way(server, folder)
        time.sleep(moments.uniform(0, 0.4))
        process.kill()
        finish(process, -signal.SIGKILL)
    return KILLS * IN_FLIGHT, f"{KILLS} kills"


def interrupt(server, folder):
    process = under_way(server, folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    return IN_FLIGHT, finish(process, 130)


def full_disk(server, folder):
    """The system refuses to let any file grow past a megabyte."""
    process = start(
        server, folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    )
    return IN_FLIGHT, finish(process, 2)


def second_process(server, folder):
    server.latency = 0.2
    first = under_way(server, folder)
    told = finish(start(server, folder), 2)
    server.latency = 0
    finish(first, 0)
    return 0, told


def calm(server, folder):
    return 0, "the table to match"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_sums(Path(scratch, "items.jsonl"), ITEMS)
        tables = []
        for disturb in (calm, faults, kills, interrupt, full_disk, second_process):
            folder = Path(scratch, disturb.__name__)
            with MockServer(answer_or_decline, latency=0.05 * (disturb is not faults)) as server:
                allowed, told = disturb(server, folder)
                if disturb is not faults:
                    finish(start(server, folder), 0)
            tables.append(pd.read_parquet(folder / "scores.parquet").drop(columns="latency"))
            print(f"{disturb.__name__}: {told}")
            print(
                f"  same table: {tables[-1].equals(tables[0])}; {server.repeats} repeats (at most {allowed})"
            )


if __name__ == "__main__":
    main()
