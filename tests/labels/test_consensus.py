"""The rule on whole tables is the rule of `consensus`."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from llmeval import read_scores
from llmeval.labels.label_column import labels_of, own_pairs
from llmeval.labels.match import CleanedTable
from llmeval.labels.rating import Rating, consensus, current
from llmeval.labels.ratings import as_frame, as_ratings, last_words, not_withdrawn

TABLE = CleanedTable(pd.DataFrame({"item": [*"123"], "model": "m", "prompt": "?", "response": [*"abc"]}))
VIEWS = TABLE.views("response").hashes.tolist()
RATINGS = st.builds(
    Rating,
    **{
        name: st.just(Rating._field_defaults[name]) for name in ("comment", "show", "row", "merged", "origin")
    },
    view=st.sampled_from(VIEWS),
    criterion=st.just("label"),
    rater=st.sampled_from(["", "ann", "bo"]),
    value=st.sampled_from([None, 0.0, 0.5, 1.0]),
    final=st.booleans(),
    withdrawn=st.sampled_from([False, False, False, True]),
    repeated=st.floats(0, 2e9),
)


@given(st.lists(RATINGS, max_size=20))
def test_stored_ratings(ratings):
    ratings = [rating._replace(given=float(time)) for time, rating in enumerate(ratings)]
    history = as_frame(ratings)
    assert as_ratings(last_words(history)) == current(ratings)
    expected = [consensus(rating for rating in ratings if rating.view == view) for view in VIEWS]
    np.testing.assert_allclose(labels_of(own_pairs(TABLE, not_withdrawn(history)), 3), expected)


@given(
    st.lists(RATINGS.filter(lambda rating: rating.rater and not rating.withdrawn), min_size=1, max_size=20)
)
def test_a_table_with_a_row_for_each_rating(ratings):
    ratings = current(rating._replace(given=float(time)) for time, rating in enumerate(ratings))
    rows = as_frame(ratings).rename(columns={"value": "label", "final": "adjudicated"})
    rows["item"] = [str(VIEWS.index(rating.view)) for rating in ratings]
    table = read_scores(rows[["item", "rater", "label", "adjudicated"]])
    expected = [
        consensus(rating for rating in ratings if rating.view == VIEWS[int(item)]) for item in table["item"]
    ]
    np.testing.assert_allclose(table["label"], expected)
