"""How often labels are called uneven, or refused: when they are uniform, and when they are not.

python benchmarks/sampling.py [RUNS]
"""

import sys

import numpy as np
from common import monte_carlo_error
from scenarios import resampled

import llmeval

ITEMS = 2000


def outcome(analysis, table):
    """Whether the result has a note about uneven labels, and whether the table was refused."""
    try:
        result = analysis(table)
    except llmeval.InputError:
        return False, True
    if isinstance(result, llmeval.Comparison):
        return "unevenly" in " ".join(result.notes), False
    return result["note"].str.contains("unevenly").any(), result["estimate"].isna().any()


def comparing(**options):
    return lambda table: llmeval.compare(table, *sorted(table["model"].unique())[:2], **options)


PATHS = {
    "estimate": llmeval.estimate,
    "compare": comparing(),
    "sequential": comparing(sequential=True),
    "label-shift": comparing(sequential=True, assume="label-shift"),
}


def measure(title, name, paths, chance_of, runs):
    random, found = np.random.default_rng(0), []
    for _ in range(runs):
        table = resampled(name, random, ITEMS)
        table["label"] = table["label"].where(chance_of(table, random))
        found.append([outcome(PATHS[path], table) for path in paths])
    for path, (noted, refused) in zip(paths, np.mean(found, axis=0), strict=True):
        print(f"{title:28} {name:22} {path:12} noted {noted:.3f}, refused {refused:.4f}", flush=True)


def by_item(labels):
    return lambda table, random: (random.random(ITEMS) < labels / ITEMS)[table["item"]]


def low_scores_favoured(table, random):
    low = (table["judge"] == 0) & (table["model"] == table["model"].min())
    return random.random(len(table)) < 0.14 * (1 + 0.5 * low)


def main(runs=400):
    print(
        f"Targets for uniform labels: noted 0.05 (error {monte_carlo_error(0.05, runs):.3f}), refused 0.002."
    )
    measure("uniform, 300 items", "math_r1", list(PATHS), by_item(300), runs)
    measure("uniform, 50 items", "math_r1", ["estimate", "compare"], by_item(50), runs)
    for name in ("llmbar_pairwise", "math_reward_model", "llm_rubric_dialogues"):
        measure("uniform, 300 items", name, ["estimate"], by_item(300), runs)
    measure("uniform, 300 items", "hanna_stories", ["compare"], by_item(300), runs // 2)
    measure("low scores 1.5 times likelier", "math_r1", list(PATHS), low_scores_favoured, runs // 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
