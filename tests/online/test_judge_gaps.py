"""A judge that gives no score to one model's rows, where raters see no difference."""

import pandas as pd
import pytest

from llmeval import ABTest

ITEMS = range(60)


def rows_of(model, judged):
    return [{"item": n, "model": model, "prompt": f"Q{n}", "response": "Yes."} | judged(n) for n in ITEMS]


@pytest.mark.parametrize("form", [list, pd.DataFrame])
@pytest.mark.parametrize(
    ("old", "new", "lacking"),
    [
        (lambda n: {"judge_g": 1}, lambda n: {"judge_g": None}, "candidate"),
        (lambda n: {"judge_g": None}, lambda n: {"judge_g": 1}, "baseline"),
        (lambda n: {"judge_g": 1}, lambda n: {"judge_g": 1} if n % 2 else {}, "candidate"),
        (lambda n: {"judge_g": n % 2 or None}, lambda n: {"judge_g": 1 - n % 2 or None}, None),
        (lambda n: {"judge_g": 1}, lambda n: {}, None),
    ],
    ids=["fails on new", "fails on old", "fails on half", "fails on both", "never run"],
)
def test_scores_that_one_model_lacks_hold_back_a_pass(form, old, new, lacking):
    ab = ABTest("old", "new", items_per_label=1, margin=0.3)
    ab.add(form(rows_of("old", old)))
    ab.add(form(rows_of("new", new)))
    ab.label(ab.request(len(ITEMS)).assign(label=1))
    status = ab.status()
    assert (status.next_step == "ship") == (lacking is None)
    assert (f"judge_g has no score for the {lacking}" in str(status)) == (lacking is not None)
