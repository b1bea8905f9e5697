"""What the benchmarks share: the real data, timing, and Monte Carlo error."""

import math
import os
import sys
import time
from pathlib import Path


def data_dir():
    if not os.environ.get("LLMEVAL_DATA"):
        sys.exit("Set LLMEVAL_DATA to the folder of real data.")
    return Path(os.environ["LLMEVAL_DATA"])


def best_seconds(work, repeats=5):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def monte_carlo_error(rate, runs):
    return math.sqrt(rate * (1 - rate) / runs)
