"""The items on which two models differ, with what a person needs to see why."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.labels.rating import UNNAMED
from llmeval.read import read_scores
from llmeval.rows import SIDE, AnalysisOptions, Declared, Table, coded_table, hypothesis_of, with_own_baseline
from llmeval.sampling.series import Parts, Rows
from llmeval.scores.codes import any_of, group_means, renumbered
from llmeval.scores.digests import digest, digest_codes
from llmeval.scores.duplicates import first_alike, numbered
from llmeval.scores.raters import carried_ratings
from llmeval.scores.schema import COMMENTS, KNOWN_LABEL, is_judge_name, judge_columns
from llmeval.scores.source import Tables
from llmeval.scores.stopped import stopped_early
from llmeval.stats.calibration.calibrator import Calibrator
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.options import Options
from llmeval.text import counted

SIDES = ("baseline", "candidate")
_OF_THE_ITEM = ("question", "prompt", "reference")
_OF_A_RESPONSE = ("response", "answer", "status", "error")
# Means of the same labels in another order differ by about this much.
_ROUNDING = 1e-12
_STOPPED = (
    "The draws stopped early, and favoured the items on which the models were likely to differ. So these "
    "counts do not scale up to all items: `llmeval compare` gives the difference on those."
)


@dataclass(frozen=True)
class Changes:
    """`rows` is what `diff` returns. `n_items` counts the items that both models have, changed or not."""

    baseline: str
    candidate: str
    n_items: int
    rows: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        count = Counter(self.rows["change"].value_counts().to_dict())
        return (
            f"From {self.baseline} to {self.candidate}, of {counted(self.n_items, 'item')}: "
            f"{count['worse']:,} worse, {count['better']:,} better, {count['changed']:,} otherwise changed."
        )


def diff(
    table: Tables,
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    higher_is_better: bool | None = None,
    bounds: Bounds | None = None,
) -> pd.DataFrame:
    """List the items that got worse, got better or changed, with the worst first.

    This is for reading, and proves nothing: `compare` says whether a difference is more than chance.

    Parameters
    ----------
    table : DataFrame, path, or list of those
        The score table, as `read_scores` takes it. It needs `item`.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    higher_is_better : bool, optional
        False for a label such as cost or an error count. By default as the project has it, or else True.
    bounds : (float, float), optional
        The range that a label can take, which is needed for battles that are not scored from 0 to 1.

    Returns
    -------
    DataFrame
        A row for each `item` that differs. `change` is "worse" or "better" where both models' labels say so,
        and otherwise "changed": the responses differ, and the labels are equal or missing. `difference` is
        candidate minus baseline. Where `predicted` is True it comes from the judges: in the label's units if
        there are 10 labels to calibrate them on, and else in their own. Then come the item's `question`,
        `prompt` and `reference`, and each model's `label`, `response`, `answer`, `status`, `error`, judges'
        scores and reasoning, and raters' `comments`, as in `candidate_response`, so far as the table has
        them. With several samples, labels are their means, and the texts are those of the pair of samples
        that shows the change best.

    Raises
    ------
    InputError
        If the table cannot be used, or the models have no item in common.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [1, 2, 3] * 2, "model": [*"aaabbb"], "label": [1, 0, 1, 1, 1, 0]})
    >>> diff(rows, "a", "b")[["item", "change", "baseline_label", "candidate_label"]]
      item  change  baseline_label  candidate_label
    0    3   worse             1.0              0.0
    1    2  better             0.0              1.0
    """
    changes = changes_in(table, AnalysisOptions.among(locals()))
    for note in changes.notes:
        logging.getLogger("llmeval").warning(note)
    return changes.rows


def changes_in(source: Tables, options: AnalysisOptions) -> Changes:
    """Every label is shown, also one that no estimate may count because it was not drawn at random."""
    if hasattr(source, "npartitions"):
        raise InputError("diff needs the table on one machine. Pass a file or a DataFrame.")
    scores = read_scores(source, bounds=options.bounds, apart=True)
    if "item" not in scores:
        raise InputError("diff matches responses by item. Name the column of ids with --item-column.")
    if KNOWN_LABEL in scores:
        scores = scores.assign(label=scores["label"].fillna(scores[KNOWN_LABEL]))
    declared = Declared.at(scores)
    options = options.under(declared.design_of("label"))
    opened = coded_table(Parts([scores]), scores, with_own_baseline(scores, options))
    opened = replace(opened, metric=declared.label).directed()
    models = hypothesis_of(opened).models
    opened, notes = _shared_items(opened, models)
    coded, frame = opened.whole, _own_responses(opened)
    item, new = renumbered(coded.item), coded.having("model", models[1:])
    size, sign = item.max() + 1, 1 if opened.asked.higher_is_better else -1

    def gap(values: Floats) -> Floats:
        return group_means(item[new], values[new], size) - group_means(item[~new], values[~new], size)

    labels = np.where(coded.failed, np.nan, frame["label"].to_numpy(float))
    labeled_gap, (scored, calibrated) = gap(labels), _predictions(opened, labels)
    values = np.where(np.isnan(labels), scored, labels) if calibrated else scored
    unlabeled = np.isnan(labeled_gap)
    difference = np.where(unlabeled, gap(values), labeled_gap)
    gain = sign * difference
    change = np.select([~unlabeled & (gain < -_ROUNDING), ~unlabeled & (gain > _ROUNDING)], [0, 2], 1)
    lost = any_of(item, new & coded.failed) & ~any_of(item, new & ~coded.failed)
    listed = np.flatnonzero((change != 1) | _responses_differ(frame, coded.failed, item, new, size))
    order = listed[np.lexsort([np.where(lost, -np.inf, np.nan_to_num(gain))[listed], change[listed]])]

    # Show the candidate's worst sample beside the baseline's best, and for a gain the other way round.
    quality = sign * np.where(unlabeled[item], values, labels) * np.where(new ^ (gain > 0)[item], 1, -1)
    shown = [_least(item, quality, side)[order] for side in (~new, new)]
    rows = frame.iloc[shown[1]][frame.columns.intersection(["task", "item"])].reset_index(drop=True)
    rows["change"] = pd.Series(np.array(["worse", "changed", "better"])[change[order]], dtype="str")
    rows["difference"] = difference[order]
    rows["predicted"] = (unlabeled & ~np.isnan(difference))[order]
    for name in filter(frame.__contains__, _OF_THE_ITEM):
        old_text, new_text = (frame[name].iloc[places].reset_index(drop=True) for places in shown)
        rows[name] = new_text.where(new_text.notna(), old_text)
    for title, side, places in zip(SIDES, (~new, new), shown, strict=True):
        rows[f"{title}_label"] = group_means(item[side], labels[side], size)[order]
        for name in (name for name in map(str, frame) if name in _OF_A_RESPONSE or is_judge_name(name)):
            rows[f"{title}_{name}"] = frame[name].iloc[places].reset_index(drop=True)
    for title, side in zip(SIDES, (~new, new), strict=True):
        if len(comments := _comments(frame, item, side)):
            rows[f"{title}_comments"] = comments.reindex(order).array
    if stopped_early(frame):
        notes.append(_STOPPED)
    if rows["predicted"].any():
        basis = "as the judges predict it" if calibrated else "in the judges' own, uncorrected scores"
        notes.append(
            f"{counted(rows['predicted'].sum(), 'changed item')} without labels for both models: "
            f"ranked by predicted loss, {basis}."
        )
    return Changes(*models, int(size), rows, tuple(notes))


def _comments(frame: pd.DataFrame, item: Ints, among: Bools) -> pd.Series:
    """By item, what raters wrote about these rows, with a line for each comment."""
    if COMMENTS not in frame:
        return pd.Series()
    commented = np.flatnonzero(among & frame[COMMENTS].notna().to_numpy())
    said = carried_ratings(frame[[COMMENTS]].take(commented))
    lines = said["comment"].mask(said["rater"] != UNNAMED, said["rater"] + ": " + said["comment"])
    return lines.groupby(item[commented[said["at"]]]).agg(lambda own: "\n".join(own.unique()))


def _shared_items(opened: Table, models: tuple[str, str]) -> tuple[Table, list[str]]:
    table = opened.having("model", models)
    if "opponent" in table.levels:
        met = table.count("model", "opponent")
        common = sorted(name for model, name in met if model == models[0] and met[models[1], name])
        table = table.having("opponent", models if met[models] else common[:1])
    coded = table.whole
    new = coded.having("model", models[1:])
    has_old, has_new = any_of(coded.item, ~new), any_of(coded.item, new)
    if not (has_old & has_new).any():
        raise InputError(f"{' and '.join(models)} have no item in common, so there is nothing to list.")
    alone = int((has_old ^ has_new).sum())
    notes = [f"Left out: {counted(alone, 'item')} that only one of the models has."] if alone else []
    return table.where(lambda part: (has_old & has_new)[part.item]), notes


def _own_responses(opened: Table) -> pd.DataFrame:
    """The table's rows. A battle's mirror image shows the opponent's response."""
    assert opened.frame is not None
    frame = opened.frame.take(opened.whole.position).reset_index(drop=True)
    if SIDE in frame and "response" in frame:
        frame["response"] = frame["response"].mask(frame[SIDE] == "mirrored", frame.get("opponent_response"))
    return frame


def _predictions(opened: Table, labels: Floats) -> tuple[Floats, bool]:
    """Each row's label as the judges predict it, NaN without a score; and whether labels calibrated them.

    One line serves both models, since a new model often has no labels yet.
    """
    judges = [column for column in opened.columns if column.kind == "judge"]
    x = opened.whole.rows.x[:, : len(judges)]
    scored = ~np.isnan(x).all(axis=1) & ~opened.whole.failed
    known, values = scored & ~np.isnan(labels), np.full(len(x), np.nan)
    if not np.isnan(labels[scored]).any():
        return values, True
    if known.sum() >= MIN_LABELED and np.ptp(labels[known]):
        rows = Rows(x[known], labels[known])
        weighted = replace(rows, weight=np.full(len(rows), 1 / len(rows)))
        values[scored] = Calibrator(weighted, judges, None, Options()).line("linear").predict(x[scored])
        return values, True
    # Without labels nothing says which judge to trust, so each counts the same whatever its scale.
    scores = pd.DataFrame(x[scored])
    if len(judges) > 1:
        scores = (scores - scores.mean()) / scores.std().replace(0, 1).fillna(1)
    values[scored] = scores.mean(axis=1)
    return values, False


def _responses_differ(frame: pd.DataFrame, failed: Bools, item: Ints, new: Bools, size: int) -> Bools:
    """Whether one model gave a response that the other never did. Without texts, the scores stand in."""
    # A baseline that comes from a table of results may have no texts, which is no sign of a change.
    shared = [
        name
        for name in ("response", "answer", *judge_columns(frame))
        if name in frame and all((frame[name].notna() | failed)[side].any() for side in (new, ~new))
    ]
    telling = [name for name in shared if not is_judge_name(name)][:1] or shared
    response = 2 * item + failed
    for name in telling:
        values = numbered(frame[name]) if is_judge_name(name) else digest_codes(digest(frame[name]))
        response = first_alike(response, values.astype(np.int64))
    one_sided = (any_of(response, new) != any_of(response, ~new))[response]
    return np.bincount(item, one_sided, size) > 0


def _least(item: Ints, values: Floats, among: Bools) -> Ints:
    """For each item, the position of its row with the least value; NaN comes last."""
    places = np.flatnonzero(among)
    places = places[np.lexsort([values[places], item[places]])]
    return places[np.flatnonzero(np.diff(item[places], prepend=-1))]
