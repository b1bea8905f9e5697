"""Time against the fastest peer, through Python and as whole processes. Needs benchmarks/requirements.txt.

Usage: python benchmarks/speed.py [mean] [commands] [large]
"""

import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import best_seconds, synthetic_scores

import llmeval

# Each script does what the command does: read the CSV, then an interval per model or for the paired gap.
PEER_INTERVALS = {
    "ppi-python": "from ppi_py import ppi_mean_ci\n"
    "def interval(y, s): k = y == y; return ppi_mean_ci(y[k], s[k], s[~k], alpha=0.05)",
    "ppi-aipw": "from ppi_aipw import mean_inference\n"
    "def interval(y, s): k = y == y; return mean_inference(y[k], s[k], s[~k], alpha=0.05).ci",
    "glide-py": "from glide.estimators import PPIMeanEstimator\ninterval = PPIMeanEstimator().estimate",
    "cje-eval": "from cje import calibrated_mean_ci\ndef interval(y, s): return calibrated_mean_ci(s, y).ci",
}
PEER_JOBS = {
    "estimate": "for _, it in table.groupby('model'): print(interval(it.label.values, it.judge.values))",
    "compare": "wide = table.pivot(index='item', columns='model', values=['label', 'judge'])\n"
    "print(interval(*((1 + wide[it].m1 - wide[it].m0).values / 2 for it in ('label', 'judge'))))",
}


def report(name, own, rivals, target):
    peer = min(rivals, key=rivals.get)
    ratio = rivals[peer] / own
    outcome = "met" if ratio >= target else "MISSED"
    print(
        f"{name:26} {own * 1e3:9.2f} ms  {peer:10} {rivals[peer] * 1e3:9.2f} ms",
        f"{ratio:7.1f}x  target {target} {outcome}",
    )


def arrays(labeled, unlabeled):
    random = np.random.default_rng(0)
    score = random.beta(2, 2, labeled + unlabeled)
    label = (random.random(labeled) < score[:labeled] ** 2).astype(float)
    return (label, score[:labeled], score[labeled:]), (np.r_[label, np.full(unlabeled, np.nan)], score)


def mean():
    from cje import calibrated_mean_ci
    from glide.estimators import ClassicalMeanEstimator, PPIMeanEstimator
    from ppi_aipw import mean_inference
    from ppi_py import classical_mean_ci, ppi_mean_ci

    data, padded = arrays(1000, 1_000_000)
    aipw, glide = partial(mean_inference, *data), partial(PPIMeanEstimator().estimate, *padded)
    rivals = {
        "labeled-only": {"ppi-python": partial(ppi_mean_ci, *data, lam=0)},
        "labels, no scores": {
            "ppi-python": partial(classical_mean_ci, data[0]),
            "glide-py": partial(ClassicalMeanEstimator().estimate, data[0]),
        },
        "ppi": {
            "ppi-python": partial(ppi_mean_ci, *data, lam=1),
            "glide-py": partial(glide, power_tuning=False),
        },
        "ppi++": {"ppi-python": partial(ppi_mean_ci, *data), "glide-py": glide},
        "aipw-em": {"ppi-aipw": partial(aipw, method="aipw", efficiency_maximization=True)},
        **{
            ours: {"ppi-aipw": partial(aipw, method=theirs)}
            for ours, theirs in {
                "aipw": "aipw",
                "linear": "linear",
                "prognostic-linear": "prognostic_linear",
                "platt": "sigmoid",
                "spline": "monotone_spline",
            }.items()
        },
        "isotonic": {
            "ppi-aipw": partial(aipw, method="isotonic"),
            "ppi-aipw*": partial(aipw, method="isotonic", isocal_backend="sklearn"),
        },
    }
    print("1,000 labels and a million scores, with the Wald interval that the peers give")
    for method, calls in rivals.items():
        given = data[:1] if method == "labels, no scores" else (*data, method)
        own = best_seconds(partial(llmeval.mean, *given, interval="wald"), 20)
        report(method, own, {peer: best_seconds(call) for peer, call in calls.items()}, 2)
    theirs = {"ppi-aipw": best_seconds(partial(aipw, method="auto"), 2)}
    report("auto (the default)", best_seconds(partial(llmeval.mean, *data)), theirs, 15)
    theirs = {"ppi-aipw": best_seconds(partial(aipw, method="linear", inference="bootstrap"), 1)}
    report(
        "linear, bootstrap",
        best_seconds(partial(llmeval.mean, *data, "linear", interval="bootstrap"), 2),
        theirs,
        10,
    )
    data, padded = arrays(100, 3000)
    theirs = {"cje-eval": best_seconds(partial(calibrated_mean_ci, *padded[::-1]))}
    report("default, 100 and 3,000", best_seconds(partial(llmeval.mean, *data)), theirs, 2)


def process_seconds(programs, repeats=5):
    """The least CPU time of each Python process. They take turns, so that other work weighs on all alike."""

    def once(arguments):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    rounds = [{name: once(arguments) for name, arguments in programs.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in programs}


def commands():
    print("Whole processes, on a CSV of two models, 2,000 items and 200 labels each")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scores.csv"
        synthetic_scores(2000, labeled=200).to_csv(path, index=False)
        for command, job in PEER_JOBS.items():
            scripts = {
                peer: f"import sys, pandas\n{interval}\ntable = pandas.read_csv(sys.argv[1])\n{job}"
                for peer, interval in PEER_INTERVALS.items()
            }
            programs = {peer: ["-c", script, path] for peer, script in scripts.items()}
            seconds = process_seconds(programs | {"llmeval": ["-m", "llmeval", command, path]})
            report(f"llmeval {command}", seconds.pop("llmeval"), seconds, 1)


def large():
    table = synthetic_scores(1_000_000, labeled=100_000)
    print(
        "Sequential comparison, 100,000 labels:",
        f"{best_seconds(partial(llmeval.compare, table, sequential=True), 1):.1f} s",
    )
    for labeled in (300, 10_000):
        table = synthetic_scores(10_000, models=50, labeled=labeled)
        print(
            f"rank, 50 models x 10,000 items, {labeled:,} labeled:",
            f"{best_seconds(partial(llmeval.rank, table), 1):.1f} s",
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("mean", "commands", "large"):
        {"mean": mean, "commands": commands, "large": large}[part]()
