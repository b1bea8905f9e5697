"""The second release showed raters no context, so its stores are the same for a table that has some."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from llmeval import InputError, add_labels, read_scores
from tests.stores.test_v2 import check, convert, copy  # noqa: F401


def with_contexts(name, context="Passage"):
    table = pd.read_csv(name, dtype=str)
    table.assign(context=context and context + table["item"] + table["model"]).to_csv(name, index=False)
    return Path(name)


@pytest.mark.parametrize("other", ["Another", ""])
def test_the_pages_ratings_stay_with_the_contexts_that_they_had(other):
    page = with_contexts("page.csv")
    check(page, "page")
    rerun = with_contexts(shutil.copy(page, "rerun.csv"), other)
    convert(page)
    Path("page.csv.ratings.sqlite").rename("rerun.csv.ratings.sqlite")
    check(page, "page")
    assert not read_scores(rerun, expect_labels=False).filter(["label", "known_label"]).count().any()


def test_the_open_sheet_merges_into_its_own_table_only():
    before = add_labels("rounds.csv", "round2.csv")["label"]
    rounds = with_contexts("rounds.csv")
    check(rounds, "rounds")
    assert add_labels(rounds, "round2.csv")["label"].equals(before)
    rerun = pd.read_csv(rounds).filter(["item", "model", "prompt", "response", "judge"]).assign(context="")
    with pytest.raises(InputError, match="of another run"):
        add_labels(rerun, "round2.csv")
