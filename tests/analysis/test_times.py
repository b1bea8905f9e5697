import numpy as np
import pandas as pd
import pytest

import llmeval


def ramp(n=4000):
    """A log in which the candidate's share grows while the traffic gets easier."""
    random, late = np.random.default_rng(0), np.linspace(0, 1, n)
    return pd.DataFrame(
        {
            "item": np.arange(n),
            "model": np.where(random.random(n) < 0.1 + 0.8 * late, "new", "old"),
            "label": (random.random(n) < 0.3 + 0.5 * late) * 1.0,
            "timestamp": pd.date_range("2026-01-01", periods=n, freq="min").astype("str"),
        }
    )


def test_compare_and_gate_follow_the_times_in_a_shuffled_log():
    expected = llmeval.compare(ramp().drop(columns="timestamp"), "old", "new").estimate
    shuffled = ramp().sample(frac=1, random_state=0)
    assert llmeval.compare(shuffled.drop(columns="timestamp"), "old", "new").estimate > expected + 0.08
    assert llmeval.compare(shuffled, "old", "new").estimate == pytest.approx(expected)
    checked = llmeval.gate(shuffled, "old", "new", [{"metric": "label", "must_be": "better"}])
    assert checked.checks["estimate"][0] == pytest.approx(expected)


def test_times_of_shared_items_are_not_parsed(monkeypatch):
    rows = pd.concat([ramp(100).assign(model=model) for model in ("old", "new")])
    monkeypatch.delattr(pd, "to_datetime")
    assert llmeval.compare(rows, "old", "new").estimate == 0
