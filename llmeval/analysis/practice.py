"""Made-up word problems and worked answers, for practising how to label, read changes and gate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

# The gap is wide, so that a person reaches a verdict in a few minutes.
_ACCURACY = {"old": 0.5, "new": 0.9}
# The judge's mean score for a wrong and a right answer, and its spread: it passes many wrong ones.
_JUDGE_MEANS, _JUDGE_SPREAD = (0.45, 0.85), 0.15
_SECONDS, _PRICE = {"old": 1.2, "new": 1.25}, {"old": 0.00040, "new": 0.00042}
# The two answers to a problem end differently, in random order, so that the wording gives no model away.
_ENDINGS = ("The answer is {}.", "So the answer is **{}**.")

GATE = """\
# The new model ships only if every check passes.
[[check]]
metric = "label"
must_be = "better"

[[check]]
metric = "cost"
margin = "10%"

[[check]]
metric = "latency"
quantile = 0.95
margin = "20%"
"""


class _Problem(NamedTuple):
    """Multiply `a` by `b`, and then add or subtract `c`."""

    question: str
    first_step: str
    second_step: str
    sign: int


_PROBLEMS = {
    "shopping": _Problem(
        "A notebook costs {b} euros. What do {a} notebooks cost, with a delivery fee of {c} euros?",
        "The notebooks cost {} euros.",
        "With the delivery fee, that is {} euros.",
        1,
    ),
    "baking": _Problem(
        "A bakery fills {a} trays with {b} rolls each, and sells {c} of the rolls. How many are left?",
        "The trays hold {} rolls.",
        "After the sale, there are {} rolls.",
        -1,
    ),
    "travel": _Problem(
        "A cyclist rides {a} km a day for {b} days, and then {c} km more. How far is that in all?",
        "The full days come to {} km.",
        "With the last stretch, that is {} km.",
        1,
    ),
}
# The ways in which a worked answer goes wrong: each changes the product or the sign of the second step.
_SLIPS: list[Callable[[int, int, int], tuple[int, int]]] = [
    lambda a, b, sign: (a * b + 10, sign),
    lambda a, b, sign: (a * (b - 1), sign),
    lambda a, b, sign: (a * b, -sign),
]


def practice_table(n_items: int = 400, seed: int = 0) -> pd.DataFrame:
    """Make up two models' answers to word problems, with every true label.

    No model wrote or judged these texts. They come from templates, and the scores, costs and latencies are
    random numbers. `llmeval demo` saves the table without its labels.

    Parameters
    ----------
    n_items : int, default 400
        The number of different problems. The models "old" and "new" answer all of them.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    DataFrame
        The columns `item`, `model`, `topic`, `prompt`, `reference`, `response`, `judge`, `cost`, `latency`
        and `label`.

    Examples
    --------
    >>> practice_table().groupby("model")["label"].mean().round(1).to_dict()
    {'new': 0.9, 'old': 0.5}
    """
    rng, rows = np.random.default_rng(seed), []
    # One number stands for the topic and the three figures, so that no problem comes twice.
    shape = (len(_PROBLEMS), 80, 7, max(20, n_items // 1000))
    chosen = np.unravel_index(rng.choice(np.prod(shape), n_items, replace=False), shape)
    for item, (kind, a, b, c) in enumerate((np.transpose(chosen) + np.array([0, 12, 3, 2])).tolist()):
        topic, problem = list(_PROBLEMS.items())[kind]
        size = rng.lognormal(0, 0.3)
        for (model, accuracy), ending in zip(_ACCURACY.items(), rng.permutation(_ENDINGS), strict=True):
            right = bool(rng.random() < accuracy)
            slip = _SLIPS[rng.integers(len(_SLIPS))]
            product, sign = (a * b, problem.sign) if right else slip(a, b, problem.sign)
            answer = product + sign * c
            steps = [
                "1. " + problem.first_step.format(f"{a} \N{MULTIPLICATION SIGN} {b} = {product}"),
                "2. " + problem.second_step.format(f"{product} {'+' if sign > 0 else '-'} {c} = {answer}"),
            ]
            rows.append(
                {
                    "item": item,
                    "model": model,
                    "topic": topic,
                    "prompt": problem.question.format(a=a, b=b, c=c),
                    "reference": str(a * b + problem.sign * c),
                    "response": "\n".join([*steps, "", ending.format(answer)]),
                    "judge": round(min(max(rng.normal(_JUDGE_MEANS[right], _JUDGE_SPREAD), 0), 1), 2),
                    "cost": round(_PRICE[model] * size * rng.lognormal(0, 0.1), 6),
                    "latency": round(_SECONDS[model] * size * rng.lognormal(0, 0.1), 2),
                    "label": float(right),
                }
            )
    return pd.DataFrame(rows)
