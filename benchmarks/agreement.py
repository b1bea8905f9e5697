"""Coverage of the interval for Krippendorff's alpha. See docs/figures/labeling.md."""

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error

from llmeval.stats.reliability import krippendorff_alpha

RUNS = 1000


def report(name, truth, samples):
    intervals = np.array([krippendorff_alpha(*sample)[1:] for sample in samples])
    covered = np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))
    error, width = monte_carlo_error(covered, RUNS), np.nanmean(np.diff(intervals))
    print(f"{name}: alpha {truth:.3f}, coverage {covered:.3f} ± {error:.3f}, width {width:.2f}")


def real(random):
    ratings = pd.read_parquet(data_dir() / "teams/wmt_raters.parquet")
    values = ratings["label"].to_numpy()
    units = ratings.groupby(["item", "model"]).ngroup().to_numpy()
    truth = krippendorff_alpha(values, units, units)[0]
    for by, count in (("cluster", 30), ("item", 30), ("item", 104)):
        members = list(ratings.groupby(by).indices.values())

        def sample(members=members, count=count):
            drawn = [members[it] for it in random.integers(len(members), size=count)]
            rows, clusters = np.concatenate(drawn), np.repeat(np.arange(count), list(map(len, drawn)))
            return values[rows], pd.factorize(clusters * len(units) + units[rows])[0], clusters

        report(f"wmt_raters, {count} of {by}", truth, (sample() for _ in range(RUNS)))


def simulated(random):
    for views, rate, slip in ((30, 0.5, 0.1), (100, 0.5, 0.02), (100, 0.9, 0.05), (500, 0.7, 0.1)):
        units, mean = np.arange(2 * views) // 2, rate + slip - 2 * rate * slip
        ratings = (random.random((RUNS, views)) < rate)[:, units] ^ (random.random((RUNS, 2 * views)) < slip)
        truth = 1 - slip * (1 - slip) / (mean * (1 - mean))
        samples = ((it.astype(float), units, units) for it in ratings)
        report(f"{views} views, {rate:.0%} right, {slip:.0%} slips", truth, samples)


if __name__ == "__main__":
    real(np.random.default_rng(0))
    simulated(np.random.default_rng(0))
