"""How much longer a command takes with 100,000 ratings in the project's folder. Linux only.

Usage: python benchmarks/folder.py [REPEATS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import synthetic_scores

from llmeval import read_scores
from llmeval.labels.folder import Folder
from llmeval.labels.rating import Rating
from llmeval.labels.ratings import ProjectRatings
from llmeval.labels.views import views_of
from llmeval.project import LABELS_FOLDER

RATINGS = 100_000
PAIR = ["--baseline", "m0", "--candidate", "m1"]
COMMANDS = {"compare": PAIR, "estimate": [], "diff": PAIR}


def write_table(path, rows):
    """Prompts of about 100 characters and responses of about 200, with 200 labeled items."""
    table = synthetic_scores(rows // 2, labeled=200)
    prompt = "Question " + table["item"] + ". What follows? " * 6
    response = table["model"] + " on " + table["item"] + ". An answer. " * 15
    path.parent.mkdir(parents=True)
    table.assign(prompt=prompt, response=response).to_parquet(path)
    return path


def write_ratings(table, files, own):
    """Ratings by five raters, of which `own` are of the table's views and the others of other tables'."""
    random, rows = np.random.default_rng(0), read_scores(table)
    views = random.integers(2**64, size=RATINGS, dtype=np.uint64)
    views[:own] = views_of(rows).hashes[:own]
    values = random.integers(2, size=RATINGS).astype(float)
    values[:own] = rows["label"].fillna(1.0)[:own]
    for part in np.array_split(random.permutation(RATINGS), files):
        ProjectRatings(Folder(table.parent / LABELS_FOLDER)).add_as_given(
            Rating(int(views[at]), "label", f"rater {at % 5}", values[at], given=1.8e9 + at / 7)
            for at in part
        )


def cpu_seconds(arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = subprocess.Popen([sys.executable, "-m", "llmeval", *arguments], **quiet)
    _, status, used = os.wait4(command.pid, 0)
    command.returncode = status
    if status:
        sys.exit(f"{arguments} failed.")
    return used.ru_utime + used.ru_stime


def main(repeats):
    print("| Rows | Ratings of its views | Files |", " | ".join(f"`{name}`" for name in COMMANDS), "|")
    for rows, own, files in [
        (4000, 400, 1),
        (4000, 400, 1000),
        (100_000, 400, 1000),
        (100_000, 100_000, 1000),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            bare, rated = (
                write_table(Path(folder, name, "scores.parquet"), rows) for name in ("bare", "rated")
            )
            write_ratings(rated, files, own)
            cells = []
            for name, options in COMMANDS.items():
                turns = [
                    [cpu_seconds([name, table, *options]) for table in (bare, rated)] for _ in range(repeats)
                ]
                without, with_folder = np.min(turns, axis=0)
                cells.append(f"{without:.2f} s + {with_folder - without:.2f} s")
            print(f"| {rows:,} | {own:,} | {files:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
