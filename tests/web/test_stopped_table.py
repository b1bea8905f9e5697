import numpy as np
import pytest

import llmeval
from tests.web.serving import responses
from tests.web.test_sessions import desk_for, work


@pytest.mark.parametrize("column", ["label", "quality"])
def test_only_the_column_that_the_page_labeled_is_read_through_its_bets(tmp_path, column):
    table, path = responses(600, (0.3, 0.9)).drop(columns="label", errors="ignore"), tmp_path / "scores.csv"
    cost = 0.3 + 0.2 * (table["model"] == "old") + np.arange(len(table)) % 7 / 100
    table.assign(cost=cost, **{column: np.nan}).to_csv(path, index=False)
    work(desk_for(path, label_column=column, until="verdict", margin=0.3))
    stopped = llmeval.read_scores(path, label_column=column)
    stopped.to_csv(copy := tmp_path / "copy.csv", index=False)
    for source in (stopped, copy):
        found = llmeval.compare(source)
        assert (found.method, found.margin) == ("stopped", 0.3)
    for source in (path, copy):
        found = llmeval.compare(llmeval.read_scores(source, label_column="cost"), "old", "new")
        assert (found.verdict, found.margin, found.method == "stopped") == ("better", 0, False)
