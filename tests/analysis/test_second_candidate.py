import numpy as np
import pandas as pd
import pytest

import llmeval

SIZE = 600


def rows_of(model, changed):
    """Every response is right, so nothing about the changed items is unusual."""
    responses = [f"{item} {model * int(own)}" for item, own in enumerate(changed)]
    return pd.DataFrame(
        {"item": np.arange(SIZE).astype(str), "model": model, "response": responses, "judge": 0.5}
    )


def labeled_round(*tables):
    chosen = llmeval.select(pd.concat(tables, ignore_index=True), 60).table
    chosen["label"] = chosen["label"].mask(chosen["draw_round"] > 0, 1.0)
    return [chosen[chosen["model"] == table["model"].iloc[0]] for table in tables]


def test_rows_that_await_a_round_are_neither_called_failed_nor_dropped(caplog):
    changes = np.random.default_rng(0).random((3, SIZE)) < [[0], [0.4], [0.4]]
    mon, tue, wed = map(rows_of, ("mon", "tue", "wed"), changes)
    mon, tue = labeled_round(mon, tue)
    mon, _ = labeled_round(mon, wed)
    assert "that comparison will need one more round" in caplog.text
    with pytest.raises(llmeval.InputError, match="replaces a model's earlier draw"):
        llmeval.compare([mon, tue])

    waiting = llmeval.compare(llmeval.select([mon, tue], 30).table)
    assert "failed" not in str(waiting)
    assert waiting.high > waiting.n_missing / SIZE / 2 > 0.1
    assert f"mon: {waiting.n_missing} rows awaiting labels." in str(waiting)
    assert llmeval.compare(labeled_round(mon, tue), margin=0.1).verdict == "not worse"
