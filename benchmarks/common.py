"""What the benchmarks share: the real data, timing, and Monte Carlo error."""

import argparse
import logging
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd


def data_dir():
    if not os.environ.get("LLMEVAL_DATA"):
        sys.exit("Set LLMEVAL_DATA to the folder of real data.")
    return Path(os.environ["LLMEVAL_DATA"])


def run_scaled(parts, usage):
    """Run the parts that the command line names, or all, each with its runs multiplied by --scale."""
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    logging.getLogger("llmeval").setLevel(logging.ERROR)
    for part in arguments.parts:
        parts[part](arguments.scale)


def best_seconds(work, repeats=5):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def monte_carlo_error(rate, runs):
    return math.sqrt(rate * (1 - rate) / runs)


def synthetic_scores(items, models=2, labeled=1000, first_item=0):
    """Models m0, m1, ... on shared items, with a continuous judge and labels on items drawn at random."""
    random = np.random.default_rng(first_item)
    model = np.repeat(np.arange(models), items)
    quality = np.tile(random.normal(size=items), models) + random.normal(size=len(model)) / 2 + 0.02 * model
    return pd.DataFrame(
        {
            "item": np.tile(first_item + np.arange(items), models),
            "model": pd.array([f"m{index}" for index in range(models)], dtype="str").take(model),
            "label": np.where(np.tile(random.permutation(items) < labeled, models), quality > 0, np.nan),
            "judge": 1 / (1 + np.exp(-2 * quality - random.normal(size=len(model)))),
        }
    ).astype({"item": "str"})
