"""Give the columns of one table their types, and check their values."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Bounds, Floats
from llmeval.scores.schema import (
    IDS,
    KNOWN,
    ROUND_COLUMNS,
    TEXTS,
    is_draw_column,
    is_error_status,
    is_judge_name,
)
from llmeval.scores.source import Source
from llmeval.scores.values import BLANKS, as_text, natural_type, parse_numbers, read_ids, read_numbers
from llmeval.text import counted

# Codes for no label, such as -1, 9 or 98 and 99: how many there may be on each side, and the lowest above.
_MOST_CODES = 2
_LOWEST_CODE = 9
# People rate on scales up to this. Beyond it a far value is a measurement, such as a slow request.
_LONGEST_SCALE = 10
# From "much worse" to "much better". With -1 to 1, nothing would tell the scale from a code.
_FIVE_POINTS = range(-2, 3)

notes = logging.getLogger("llmeval")


def clean_ids(source: Source) -> None:
    """Make the ids text and `sample` whole numbers, where it can be."""
    frame = source.frame
    if "opponent" in frame.columns and frame["opponent"].dtype.kind == "O":
        # R and databases write a word for a missing opponent, which would become a model.
        names = as_text(frame["opponent"])
        models = frame["model"].unique() if "model" in frame.columns else ()
        blanks = [
            name for name in names.dropna().unique() if name.lower() in BLANKS and name not in list(models)
        ]
        frame["opponent"] = names.mask(names.isin(blanks)) if blanks else names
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
            "{} is a verdict, but here 'failed' means a request with no response. "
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


def stray_labels(values: Floats) -> Floats:
    """Those of the sorted, distinct `values` that look like a code for no label or a slip, beside a scale."""
    negative, scale = values[values < 0], values[values >= 0]
    if len(negative) > _MOST_CODES or (negative % 1).any() or np.array_equal(values, _FIVE_POINTS):
        return values[:0]
    for count in range(min(_MOST_CODES, len(scale) - 2), 0, -1):
        rest, high = scale[:-count], scale[-count:]
        short = rest[-1] <= 1 or (rest[-1] <= _LONGEST_SCALE and not (rest % 0.5).any())
        coded = not (high % 1).any() and high[0] >= (_LOWEST_CODE if count == 1 else _LONGEST_SCALE + 1)
        if short and coded and high[0] - rest[-1] > np.ptp(rest):
            return np.append(negative, high)
    return negative if len(scale) > 1 else values[:0]


def refuse_stray_labels(sources: Sequence[Source]) -> None:
    """Without bounds, nothing says whether -1 or 99 beside 0 and 1 is a label."""
    columns = [source.frame["label"].to_numpy() for source in sources]
    if not any(((labels < 0) | (labels > 1)).any() for labels in columns):
        return
    values = np.unique(np.concatenate([labels[~np.isnan(labels)] for labels in columns]))
    stray = stray_labels(values)
    rest = np.setdiff1d(values, stray)
    for source, labels in zip(sources, columns, strict=True):
        source.refuse(
            np.isin(labels, stray),
            "label",
            f"{{}} stands apart from the other labels, which run from {rest[0]:g} to {rest[-1]:g}. If it "
            "means no label, leave the cell empty. If it is on the scale, give its ends with --bounds.",
        )


def _refuse_status_as_verdict(source: Source, failed: Bools, labels: Floats) -> None:
    """Refuse failed rows that hold every low label, since without them any model would look perfect."""
    labeled = ~np.isnan(labels)
    of_failed, of_others = labels[labeled & failed], labels[labeled & ~failed]
    if len(of_failed) > 1 and len(of_others) and of_failed.max() < of_others.min():
        source.refuse(
            labeled & failed,
            "status",
            "{} marks the rows with the lowest labels and no others, but here it means a request with no "
            "response. If it is a verdict, rename the column. If the requests failed, "
            "empty their labels.",
        )


def _are_errors(status: "pd.Series[str]") -> Bools:
    return status.isin([*filter(is_error_status, status.unique())]).to_numpy()


def clean_scores(source: Source, judges: Collection[str]) -> None:
    frame = source.frame
    failed = clean_status(source)
    scores = {name: read_numbers(source, name) for name in ("label", *judges)}
    if "status" in frame.columns and (errors := _are_errors(frame["status"])).any():
        # An error that somebody scored is theirs to count.
        errors = errors & np.logical_and.reduce([np.isnan(values) for values in scores.values()])
        frame["status"], failed = frame["status"].mask(errors, "failed"), failed | errors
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
        # With several draws side by side, a label may have come from another than the one with this chance.
        purposes = frame[
            [name for name in frame.columns if is_draw_column(name) and name.endswith("draw_purpose")]
        ]
        in_several = purposes.notna().any(axis=1).to_numpy()
        source.refuse(
            (chance == 0) & ~np.isnan(scores["label"]) & ~failed & ~in_several,
            "label_prob",
            "the row has a label, but had no chance of being drawn. Correct its probability.",
        )
    if "weight" in frame.columns:
        source.refuse(
            ~(read_numbers(source, "weight") > 0) & ~failed,
            "weight",
            "{} is no sampling weight. Give each row one above 0, or rename the column.",
        )
