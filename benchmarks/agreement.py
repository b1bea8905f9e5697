"""Coverage of the interval for Krippendorff's alpha. See docs/figures/labeling.md."""

from itertools import product

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error

from llmeval.stats.reliability import krippendorff_alpha

RUNS, RARE_RUNS = 1000, 600


def report(name, truth, samples):
    intervals = np.array([krippendorff_alpha(*sample)[1:] for sample in samples])
    # Where all ratings are equal, no interval is printed.
    intervals = intervals[~np.isnan(intervals[:, 0])]
    covered = np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))
    error, width = monte_carlo_error(covered, len(intervals)), np.mean(np.diff(intervals))
    print(f"{name}: alpha {truth:.3f}, coverage {covered:.3f} ± {error:.3f}, width {width:.2f}")


def real(random):
    ratings = pd.read_parquet(data_dir() / "teams/wmt_raters.parquet")
    values = ratings["label"].to_numpy()
    units = ratings.groupby(["item", "model"]).ngroup().to_numpy()
    truth = krippendorff_alpha(values, units, units)[0]
    for by, count in (("cluster", 30), ("item", 30), ("item", 104)):
        members = list(ratings.groupby(by).indices.values())

        def sample(members=members, count=count):
            drawn = [members[index] for index in random.integers(len(members), size=count)]
            rows, clusters = np.concatenate(drawn), np.repeat(np.arange(count), list(map(len, drawn)))
            return values[rows], pd.factorize(clusters * len(units) + units[rows])[0], clusters

        report(f"wmt_raters, {count} of {by}", truth, (sample() for _ in range(RUNS)))


def simulated(random):
    for views, rate, slip in ((30, 0.5, 0.1), (100, 0.5, 0.02), (100, 0.9, 0.05), (500, 0.7, 0.1)):
        units, mean = np.arange(2 * views) // 2, rate + slip - 2 * rate * slip
        ratings = (random.random((RUNS, views)) < rate)[:, units] ^ (random.random((RUNS, 2 * views)) < slip)
        truth = 1 - slip * (1 - slip) / (mean * (1 - mean))
        samples = ((sample.astype(float), units, units) for sample in ratings)
        report(f"{views} views, {rate:.0%} right, {slip:.0%} slips", truth, samples)


def slipping(random, failed, raters, slip):
    """Each rater turns the true 0/1 label round by chance."""
    return 1.0 * (failed[:, None] == (random.random((len(failed), raters)) < slip))


def overlooking(random, failed, raters, slip):
    """Raters overlook failures ten times as often as they slip, and fail nothing that is right."""
    return 1.0 - failed[:, None] * (random.random((len(failed), raters)) > 10 * slip)


def on_five_points(random, failed, raters, slip):
    """A pass gets 4 or 5, on which raters agree a little, and a failure 1 or 2."""
    liked = random.random((len(failed), 1)) + random.random((len(failed), raters)) > 1
    return 1 + 3 * slipping(random, failed, raters, slip) + liked


def on_a_slider(random, failed, raters, slip):
    """From 0 to 100: a pass gets about 85, and a failure about 15."""
    noise = random.normal(0, 4, (len(failed), 1)) + random.normal(0, 4, (len(failed), raters))
    return (15 + 70 * slipping(random, failed, raters, slip) + noise).clip(0, 100)


def rare_failures(random):
    """The lowest coverage over the shares that fail, the raters and their slips. No bounds are given."""
    kinds = [(rate, 1) for rate in (slipping, overlooking, on_five_points, on_a_slider)]
    # The last kind has clusters of five views, which fail together.
    for (rate, together), views in product([*kinds, (slipping, 5)], (10, 30, 50, 200)):
        cells = []
        for failing, raters, slip in product((0.03, 0.1, 0.5), (2, 3, 5), (0.002, 0.02, 0.06)):
            many = rate(random, (random.random(200_000 // together) < failing).repeat(together), raters, slip)
            truth = 1 - many.var(axis=1, ddof=1).mean() / many.var()
            units = np.arange(views * raters) // raters
            samples = random.choice(many.reshape(-1, together * raters), (RARE_RUNS, views // together))
            ends = np.array(
                [krippendorff_alpha(sample.ravel(), units, units // together) for sample in samples]
            )
            _, low, high = ends[~np.isnan(ends[:, 0])].T
            cells.append((np.mean((low <= truth) & (truth <= high)), failing, raters, slip))
        lowest = "{:.3f} ({:.0%} fail, {} raters, {:.1%} slips)".format(*min(cells))
        print(f"{rate.__name__}, {views} views in clusters of {together}: lowest {lowest}", flush=True)


if __name__ == "__main__":
    real(np.random.default_rng(0))
    simulated(np.random.default_rng(0))
    rare_failures(np.random.default_rng(0))
