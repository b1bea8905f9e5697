"""Take up stored draws, to go on with them or to count their labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Floats
from llmeval.labels.draws.record import Draws
from llmeval.labels.rounds import Rounds
from llmeval.labels.sessions.answers import Answers, ratings_for
from llmeval.labels.sessions.session import Session
from llmeval.labels.sessions.shuffled import ShuffledSession
from llmeval.labels.sessions.stopping import StoppingSession, with_both_sides
from llmeval.labels.show import further_columns


def session_of(draws: Draws, ratings: pd.DataFrame, cells: Floats, live: bool = False) -> Session:
    """`ratings` are the project's, and `cells` the table's labels by row of the frame."""
    frame, purpose = draws.frame, draws.purpose
    if further_columns(purpose.show):  # Labels from before these draws were given without those columns.
        cells = np.where(frame.had, np.nan, cells)
    if purpose.goal and purpose.battles:
        frame, cells = with_both_sides(frame), np.r_[cells, 1 - cells]
    answers = Answers(frame, purpose.criteria, ratings_for(draws, ratings), cells, draws.start is None)
    if purpose.goal is None:
        return ShuffledSession(draws, answers)
    return StoppingSession(draws, answers, purpose.goal, live)


def in_rounds(draws: Draws, ratings: pd.DataFrame) -> Draws:
    """The draws with the items that the page has counted in a random order as their last round."""
    if not draws.drawn or draws.purpose.goal:
        return draws
    record = session_of(draws, ratings, np.full(len(draws.frame), np.nan)).record()
    return draws if record is None else replace(draws, rounds=Rounds.of(record[0]), drawn=())
