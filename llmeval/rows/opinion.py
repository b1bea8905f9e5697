"""Results that measure a judge's opinion, since its scores stand where trusted labels would."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from llmeval.errors import InputError
from llmeval.rows.account import OPINION, Finding
from llmeval.rows.design import Design
from llmeval.rows.table import Table
from llmeval.scores.schema import is_judge_name, standard_name


def noting_opinion(table: Table) -> Table:
    """The table with the fact and the finding that it measures a judge's column, if it does."""
    # Logs of several tasks may each have a metric of their own.
    if not any(is_judge_name(standard_name(name)) for name in table.metric.split(", ")):
        return table
    design = table.asked.design.filled_from(Design(judge=table.metric), "recorded")
    finding = Finding("opinion of a judge", table.count("model").total(), OPINION)
    return replace(table.asking(design=design), findings=(finding, *table.findings))


def judge_offer(table: Table) -> str:
    """For a table with a judge's scores and no label, the way to an answer without labels; else ""."""
    if len(table.labels_seen) or not table.judges or table.asked.design.judge:
        return ""
    return f"To measure a judge's opinion instead, without labels, pass --label-column {table.judges[0]}."


@contextmanager
def offering_a_judge(table: Table) -> Iterator[None]:
    """Add the `judge_offer` to a refusal, and word that for what the table measures."""
    try:
        yield
    except InputError as error:
        error.args = (f"{table.asked.design.worded(str(error))} {judge_offer(table)}".strip(),)
        raise
