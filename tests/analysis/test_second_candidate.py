import numpy as np
import pandas as pd

import llmeval

SIZE = 600


def rows_of(model, changed):
    """Every response is right, so nothing about the changed items is unusual."""
    responses = [f"{item} {model * int(own)}" for item, own in enumerate(changed)]
    return pd.DataFrame(
        {"item": np.arange(SIZE).astype(str), "model": model, "response": responses, "judge": 0.5}
    )


def labeled_round(*tables):
    chosen = llmeval.select(pd.concat(tables, ignore_index=True), 60)
    table = chosen.table.copy()
    table.loc[chosen.rows.index, "label"] = 1.0
    return [table[table["model"] == own["model"].iloc[0]] for own in tables]


def test_a_second_candidate_leaves_the_first_comparison_as_it_was():
    changes = np.random.default_rng(0).random((3, SIZE)) < [[0], [0.4], [0.4]]
    mon, tue, wed = map(rows_of, ("mon", "tue", "wed"), changes)
    mon, tue = labeled_round(mon, tue)
    first = llmeval.compare([mon, tue], "mon", "tue", margin=0.1)
    mon, wed = labeled_round(mon, wed)
    assert llmeval.compare([mon, tue, wed], "mon", "tue", margin=0.1) == first
    assert llmeval.compare([mon, tue, wed], "mon", "wed", margin=0.1).verdict == first.verdict == "not worse"
