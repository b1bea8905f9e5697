"""The names of the columns that a run's table has for its own use."""

from llmeval.scores.schema import KNOWN, LIMIT_COLUMNS, is_draw_column, is_judge_name, standard_name
from llmeval.scores.transcripts import MESSAGES

# The label as the run gave it. A `label` that differs from it was put there by someone else.
RUN_LABEL = "run_label"
# Likewise for a `label_prob` that came with the responses.
RUN_CHANCE = "run_label_prob"
# The grader's verdict, kept apart where labels came with the responses.
GRADER_LABEL = "grader_label"
# See origins.py.
ORIGINS = "run_origins"
OWN_COLUMNS = frozenset(
    ("task", "item", "model", "sample", "opponent", "label", "status", "answer", "prompt", "response")
) | {"opponent_response", "error", "question_hash", RUN_LABEL, RUN_CHANCE, ORIGINS}
MEASURED = ("latency", "prompt_tokens", "tokens", "cost")
FIGURES = (*MEASURED, *LIMIT_COLUMNS.values())
_RESERVED = OWN_COLUMNS | KNOWN | {*FIGURES, "reference", "rater", GRADER_LABEL, MESSAGES, "label_version"}


def is_reserved(name: str) -> bool:
    """Whether a user's column of this name, like a parcel's weight, means something else in the table."""
    ours = standard_name(name)
    return ours in _RESERVED or is_judge_name(ours) or is_draw_column(ours)
