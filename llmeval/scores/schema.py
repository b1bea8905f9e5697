"""The columns of a score table."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from llmeval.scores.transcripts import ATTACHED

if TYPE_CHECKING:  # `ab status` does without pandas, which is slow to load.
    import pandas as pd

IDS = ("task", "item", "model", "opponent", "cluster")
ROW_KEY = ("task", "item", "model", "sample", "opponent")
TEXTS = ("prompt", "question", "response")
RESPONSES = ("response", "opponent_response")
# What stands for a text that is only compared; see digests.py.
DIGESTS = ("question_digest", "prompt_digest", "response_digest", "opponent_response_digest")
ROUND_COLUMNS = ("draw_round", "draw_prob_before", "draw_prob", "draw_order")
# Where a comparison passed over equal views, their fingerprints. A labeler may have seen only the answers.
DRAW_VIEW = "draw_view"
# Rows that share a value in one of these are not independent. Of the questions' columns, the first counts.
_USER_NAMES = (
    *("user", "user_id", "customer_id", "account_id", "tenant_id", "visitor_id", "end_user_id"),
    *("session", "session_id", "conversation_id", "thread_id", "chat_id", "dialogue_id"),
)
USER_COLUMNS = (*_USER_NAMES, *(name.replace("_", "") for name in _USER_NAMES if "_" in name))  # As userId.
# Other tools' names for the prompt.
INPUT_COLUMNS = ("input", "query")
PROMPT_COLUMNS = ("prompt", "prompt_digest", *INPUT_COLUMNS)
QUESTION_COLUMNS = ("question_hash", "question", "question_digest", *PROMPT_COLUMNS)
QUESTION_IDS = ("question_id", "prompt_id", "query_id", "problem_id")
UNIT_IDS = (*USER_COLUMNS, *QUESTION_IDS)
# When a request was served. "time" is not among them, since it often holds a duration.
TIME_COLUMNS = ("timestamp", "created_at", "datetime", "event_time", "start_time", "date")
# Periods of a log. They may also be what a question is about, so they give only a second reading.
PERIOD_COLUMNS = ("hour", "day", "week", "month")
UNIT_COLUMNS = (*UNIT_IDS, *QUESTION_COLUMNS)
ANALYSED = frozenset(
    (*IDS, *DIGESTS, *ROUND_COLUMNS, "sample", "label", "label_prob", "weight", "status", "question_hash")
)
# Where a table says who gave a label. Only the first also makes several rows one response's ratings.
RATER_NAMES = (
    *(
        person + ending
        for person in ("rater", "annotator", "labeler", "labeller", "reviewer")
        for ending in ("", "_id", "id", "_name")
    ),
    *("rated_by", "annotated_by", "labeled_by", "labelled_by", "reviewed_by", "worker_id", "workerid"),
)
# A JSON object of each rater's rating, beside the label that is their mean.
RATINGS = "ratings_by_rater"
# Likewise for the rating that settled a dispute, and for what raters wrote.
FINAL, COMMENTS = "final_by_rater", "comments_by_rater"
RATER_COLUMNS = (RATINGS, FINAL, COMMENTS)
# Marks the cells of labels whose draw is only in the project's folder.
IN_FOLDER = "drawn_in_folder"
# In an exported table, a JSON object of what its project says of it; see exported.py.
SETTINGS = "llmeval_settings"
# The key in `attrs` under which the table that a run returns names its folder, for the commands of advice.
RUN_FOLDER = "run_folder"
# Marks the rows that were drawn and that a rater passed over.
SKIPPED = "skipped_label"
KNOWN_LABEL = "known_label"
ANALYSED |= {"rater", "adjudicated", *RATER_COLUMNS, IN_FOLDER, SETTINGS, KNOWN_LABEL, DRAW_VIEW, SKIPPED}
# Ends the name of the column that says which judge, grader or scorer filled another; see versions.py.
VERSION = "_version"
# Likewise for the right answers against which it was scored, which differ from item to item.
REFERENCE_VERSION = f"_reference{VERSION}"
# How a table whose draws stopped early was drawn; see stopped.py.
STOP_COLUMNS = ("stop_rule", "stop_draw")
ANALYSED |= set(STOP_COLUMNS)
# By a run's figure, the column with the most that its settings allowed it to be.
LIMIT_COLUMNS = {name: f"run_{name}_limit" for name in ("latency", "tokens", "cost")}
ANALYSED |= set(LIMIT_COLUMNS.values())
_OTHER_DRAW_COLUMNS = re.compile(
    r"draw_(view|purpose|had|earlier|label|unit|mirror|score_judge.*|own_.+)"
    r"|draws_[0-9]+_(draw_|stop_|label_prob).*"
)
KNOWN = ANALYSED | frozenset(TEXTS)
# What people call the rows that they add below a table.
SUMMARY = (
    r"(?i)\s*(?:(?:grand |sub)?totals?|sum|average|avg|mean|median|overall|std|std\.? ?dev|min|max|count)"
    r"(?: score| accuracy)?[.:]?\s*"
)


def is_error_status(status: str) -> bool:
    """Whether this lower-case status is another tool's word for a failed request. A bare "fail" is a verdict.

    >>> [is_error_status(text) for text in ("error: 500", "apitimeouterror", "no error", "fail")]
    [True, True, False, False]
    """
    words = r"error|exception|failure|time[d _-]*out|rate.?limit"
    return bool(re.search(words, status)) and not re.match("no[ _-]?err", status)


def criterion_in(attrs: Mapping[Any, Any]) -> str:
    """The name under which a table's labels are rated. A log's go by `label`, whatever its metric is called.

    >>> criterion_in({"metric": "Toxic"}), criterion_in({"metric": "acc", "criterion": "label"})
    ('toxic', 'label')
    """
    return folded(attrs.get("criterion", attrs.get("metric", "label")))


def is_draw_column(name: object) -> bool:
    """Whether the column belongs to a record of draws; see labels/draws/carried.py."""
    return name in (*ROUND_COLUMNS, *STOP_COLUMNS) or bool(_OTHER_DRAW_COLUMNS.fullmatch(str(name)))


def skipped_column(name: str) -> str:
    """The column that marks the rows on which the grader or a scorer gave no value, and should have."""
    return f"skipped_{name}"


def is_judge_name(name: object) -> bool:
    return isinstance(name, str) and (name == "judge" or name.startswith("judge_"))


def judge_columns(table: "pd.DataFrame") -> list[str]:
    """The sorted names of the score columns in a table from `read_scores`.

    >>> import pandas as pd
    >>> judge_columns(pd.DataFrame({"judge_b": [0.5], "judge": [1.0], "judge_reasoning": ["Fine."]}))
    ['judge', 'judge_b']
    """
    return sorted(
        name for name in table.columns.tolist() if is_judge_name(name) and table[name].dtype == float
    )


def question_hash(text: str) -> str:
    """A short fingerprint of a question, whatever its white space.

    >>> question_hash("What is 2 + 2?") == question_hash(" What is 2+2?")
    True
    """
    bare = "".join(unicodedata.normalize("NFC", text).split())
    # The letter keeps a spreadsheet from taking the fingerprint for a number.
    return "q" + hashlib.blake2b(bare.encode(errors="replace"), digest_size=6).hexdigest()


def short_hash(*parts: Any) -> str:
    """The version of whatever `parts` describe. The letter keeps a spreadsheet from reading a number."""
    return "v" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def folded(name: object) -> str:
    """A column's name without regard to letter case or spacing."""
    return _folded(str(name))


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def standard_name(name: object) -> str:
    """Our spelling of a column that we know, such as `label` for "Label "; other names stay."""
    text = str(name).strip()
    if text in KNOWN or is_judge_name(text) or is_draw_column(text):
        return text
    plain = folded(text)
    is_ours = plain in KNOWN or is_draw_column(plain) or plain.endswith((*RATER_COLUMNS, IN_FOLDER))
    return plain if is_ours or is_judge_name(plain) or plain in ATTACHED else text


def column_for(kind: str, criterion: str) -> str:
    """The name of IN_FOLDER, or of one of the RATER_COLUMNS, for a criterion.

    >>> column_for(RATINGS, "label"), column_for(RATINGS, "Fluency")
    ('ratings_by_rater', 'fluency_ratings_by_rater')
    """
    return kind if criterion == "label" else f"{folded(criterion)}_{kind}"
