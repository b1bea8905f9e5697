"""Kill the conversion of an experiment of format 1 at random moments, and look at what is left.

python benchmarks/killed_migration.py [RUNS]
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

STORED = Path(__file__).parents[1] / "tests" / "stores" / "v1" / "paired.db"
OPEN = """
import sys
from llmeval import ABTest
print(flush=True)
ABTest.open(sys.argv[1]).close()
"""


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def convert(path, kill_after=None):
    """Open the experiment in a process, which is killed that many seconds after a copy of it appears."""
    command = [sys.executable, "-c", OPEN, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        if kill_after is not None:
            while process.poll() is None and not [
                *path.parent.glob("*.format1"),
                *path.parent.glob(".*.tmp"),
            ]:
                time.sleep(0.0001)
            time.sleep(kill_after)
            process.kill()
    return process.returncode


def main(runs=40):
    killed = whole = damaged = reopened = 0
    for delay in np.random.default_rng(0).exponential(0.004, runs):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(shutil.copy(STORED, folder))
            before = dump(path)
            killed += convert(path, delay) != 0
            copies = [dump(copy) == before for copy in Path(folder).glob("*.format1")]
            whole, damaged = whole + any(copies), damaged + (not all(copies))
            reopened += convert(path) == 0
    print(f"Of {runs} conversions, {killed} were killed. Backups: {whole} whole, {damaged} empty or damaged.")
    print(f"The experiment then opened in {reopened}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
