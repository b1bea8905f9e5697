"""Give the columns of one table their types, and check their values."""

import logging
from collections.abc import Collection

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats
from llmeval.scores.schema import IDS, KNOWN, ROUND_COLUMNS, TEXTS, is_judge_name
from llmeval.scores.source import Source
from llmeval.scores.values import BLANKS, as_text, natural_type, parse_numbers, read_ids, read_numbers
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def clean_ids(source: Source) -> None:
    """Make the ids text and `sample` whole numbers, where it can be."""
    frame = source.frame
    if "opponent" in frame.columns and frame["opponent"].dtype.kind == "O":
        # R and databases write a word for a missing opponent, which would become a model.
        names = as_text(frame["opponent"])
        frame["opponent"] = names.mask(names.str.lower().isin(BLANKS) & ~names.isin(frame.get("model", ())))
    for name in [name for name in (*IDS, "question_hash") if name in frame.columns]:
        blank = read_ids(source, name).isna().to_numpy()
        if len(blank) and blank.all():
            del frame[name]
        elif name not in ("opponent", "question_hash"):
            source.refuse(blank, name, "the cell is empty. Fill it in, or remove the row.")
    if "sample" in frame.columns and frame["sample"].dtype != np.int64:
        samples = read_ids(source, "sample").fillna("0")
        frame["sample"] = samples.astype("int64") if samples.str.fullmatch("-?[0-9]{1,18}").all() else samples


def clean_status(source: Source) -> Bools:
    """Spell the statuses our way, and return which rows failed."""
    frame = source.frame
    if "status" not in frame.columns:
        return np.zeros(len(frame), bool)
    status = frame["status"] = read_ids(source, "status").str.lower().fillna("ok")
    failed = (status == "failed").to_numpy()
    if failed.any():
        source.refuse(
            status.isin(["pass", "passed", "correct"]).to_numpy(),
            "status",
            "{} is a verdict, but here 'failed' means a request with no response, which is not counted. "
            "Rename the column, or pass it as --label-column.",
        )
    return failed


def type_other_columns(source: Source, judges: Collection[str]) -> None:
    """Text stays text; other columns of a file get the type that their cells have."""
    frame = source.frame
    for name in frame.columns.tolist():
        if name in TEXTS or (is_judge_name(name) and name not in judges):
            frame[name] = as_text(frame[name])
        elif name in ROUND_COLUMNS and frame[name].dtype.kind not in "fiu":
            values, unreadable = parse_numbers(frame[name])
            # What cannot be read is left for the analysis to point at.
            frame[name] = frame[name] if unreadable.any() else values
        elif name not in KNOWN and name not in judges and (source.untyped or frame[name].dtype == object):
            frame[name] = natural_type(frame[name])


def check_bounds(source: Source, bounds: Bounds) -> None:
    labels = source.frame["label"].to_numpy()
    source.refuse(
        (labels < bounds[0]) | (labels > bounds[1]),
        "label",
        f"{{}} lies outside the bounds {bounds[0]:g} to {bounds[1]:g}. Correct it, or widen --bounds.",
    )


def note_stray_label(source: Source) -> None:
    """Point at a value that stands apart from a scale, such as a typing slip, or -1 or 99 for no label."""
    labels = source.frame["label"].to_numpy()
    if not ((labels < 0) | (labels > 1)).any():
        return
    values = np.unique(labels[~np.isnan(labels)])
    for end, rest in ((values[0], values[1:]), (values[-1], values[:-1])):
        if len(rest) > 1 and (end < 0 <= rest[0] or abs(rest - end).min() > np.ptp(rest)):
            problem = (
                f"{end:g} counts as a label, though the others run from {rest[0]:g} to {rest[-1]:g}. If it "
                "means no label, leave the cell empty. If it is on the scale, give --bounds."
            )
            notes.warning(source.describe(labels == end, "label", problem))


def _refuse_status_as_verdict(source: Source, failed: Bools, labels: Floats) -> None:
    """Leaving out failed rows that hold every low label would make any model look perfect."""
    labeled = ~np.isnan(labels)
    of_failed, of_others = labels[labeled & failed], labels[labeled & ~failed]
    if len(of_failed) > 1 and len(of_others) and of_failed.max() < of_others.min():
        source.refuse(
            labeled & failed,
            "status",
            "{} marks the rows with the lowest labels and no others, but here it means a request with no "
            "response, which is not counted. If it is a verdict, rename the column. If the requests failed, "
            "empty their labels.",
        )


def clean_scores(source: Source, judges: Collection[str]) -> None:
    frame = source.frame
    failed = clean_status(source)
    scores = {name: read_numbers(source, name) for name in ("label", *judges)}
    if failed.any():
        _refuse_status_as_verdict(source, failed, scores["label"])
        scored = failed & ~np.logical_and.reduce([np.isnan(values) for values in scores.values()])
        if scored.any():
            notes.warning(
                f"{source.name}: ignored the scores of {counted(scored.sum(), 'row')} with status failed."
            )
            for name, values in scores.items():
                frame[name] = np.where(failed, np.nan, values)
    if "label_prob" in frame.columns:
        chance = read_numbers(source, "label_prob")
        source.refuse(
            (chance < 0) | (chance > 1), "label_prob", "{} is no probability. Write one from 0 to 1."
        )
        source.refuse(
            (chance == 0) & ~np.isnan(scores["label"]) & ~failed,
            "label_prob",
            "the row has a label, but had no chance of being drawn. Correct its probability.",
        )
    if "weight" in frame.columns:
        source.refuse(
            ~(read_numbers(source, "weight") > 0) & ~failed,
            "weight",
            "{} is no sampling weight. Give each row one above 0, or rename the column.",
        )
