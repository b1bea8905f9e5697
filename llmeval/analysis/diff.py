"""The items on which two models differ, with what a person needs to see why."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.excerpts import further_texts
from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.labels.rating import UNNAMED
from llmeval.labels.views import ATTACHED_COLUMNS, other_sides
from llmeval.read import read_scores
from llmeval.rows import (
    OPINION,
    SIDE,
    AnalysisOptions,
    Declared,
    Table,
    coded_table,
    hypothesis_of,
    sign_test,
    with_own_baseline,
)
from llmeval.sampling.series import Parts, Rows
from llmeval.scores.codes import any_of, group_means, renumbered
from llmeval.scores.digests import attached_digest, digest, digest_codes
from llmeval.scores.duplicates import first_alike, numbered
from llmeval.scores.raters import carried_ratings
from llmeval.scores.schema import COMMENTS, KNOWN_LABEL, VERSION, is_judge_name, judge_columns, standard_name
from llmeval.scores.source import PIECE_ROWS, Tables
from llmeval.scores.stopped import stopped_early
from llmeval.scores.transcripts import MESSAGES, attached_columns
from llmeval.scores.versions import mixed_versions, require_one_version, version_column
from llmeval.stats.calibration.calibrator import Calibrator
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.options import Options
from llmeval.text import counted

SIDES = ("baseline", "candidate")
_OF_THE_ITEM = ("question", "prompt", "reference")
_OF_A_RESPONSE = ("response", "answer", "status", "error")
# Means of the same labels in another order differ by about this much.
_ROUNDING = 1e-12
# The most often that a judge which fails at random may seem to fail on one model.
_BY_CHANCE = 0.005
_STOPPED = (
    "The draws stopped early, and favoured the items on which the models were likely to differ. So these "
    "counts do not scale up to all items: `llmeval compare` gives the difference on those."
)


@dataclass(frozen=True)
class Listing:
    """The `changes`, and what only their display needs.

    `shown` are the further columns that raters see. The `hidden` rows have a change that reading the
    responses would miss, as the `hidden_notes` say.
    """

    changes: "Changes"
    shown: Sequence[str]
    hidden: Bools
    hidden_notes: Sequence[str]


@dataclass(frozen=True)
class Changes:
    """`rows` is what `diff` returns. `n_items` counts the items that both models have, changed or not.

    `metric` is the column that says what is worse.
    """

    baseline: str
    candidate: str
    n_items: int
    rows: pd.DataFrame
    notes: tuple[str, ...]
    metric: str = "label"

    @property
    def summary(self) -> str:
        count = Counter(self.rows["change"].value_counts().to_dict())
        by = "" if self.metric == "label" else f" by {self.metric}"
        return (
            f"From {self.baseline} to {self.candidate}{by}, of {counted(self.n_items, 'item')}: "
            f"{count['worse']:,} worse, {count['better']:,} better, {count['changed']:,} otherwise changed."
        )


def diff(
    table: Tables,
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    label_column: str | None = None,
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
    label_column : str, optional
        The column that says what is worse, if not `label`: a scorer's, such as "right_tool", or a judge's.
    higher_is_better : bool, optional
        False for a label such as cost or an error count. By default as the project has it, or else True.
    bounds : (float, float), optional
        The range that a label can take, which is needed for battles that are not scored from 0 to 1.

    Returns
    -------
    DataFrame
        A row for each `item` that differs. `change` is "worse" or "better" where both models' labels say so,
        and otherwise "changed": the labels are equal or missing, and the responses, transcripts, contexts or
        columns that raters were shown differ, or a judge clearly tells them apart, also by failing on one
        model only. `differs_in` names the texts that differ. `difference` is candidate minus baseline.
        Where `predicted` is True it comes from the judges: in the label's units
        if there are 10 labels to calibrate them on, and else in their own. Then come the item's `question`,
        `prompt` and `reference`, and each model's `label`, `response`, `answer`, `status`, `error`, judges'
        scores and reasoning, `messages`, context and raters' `comments`, as in `candidate_response`, so far
        as the table has them. With several samples, labels are their means, and the texts are those of the
        pair of samples that shows the change best.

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
    changes = changes_in(table, AnalysisOptions.among(locals()), label_column).changes
    for note in changes.notes:
        logging.getLogger("llmeval").warning(note)
    return changes.rows


def changes_in(
    source: Tables, options: AnalysisOptions, label_column: str | None = None, quoted: int | None = None
) -> Listing:
    """Every label is shown, also one that no estimate may count because it was not drawn at random.

    To save memory, only the first `quoted` items get their transcripts and contexts, and as many of the
    `hidden` ones that are neither worse nor better.
    """
    if hasattr(source, "npartitions"):
        raise InputError("diff needs the table on one machine. Pass a file or a DataFrame.")
    scores = read_scores(source, label_column=label_column, bounds=options.bounds, apart=True)
    if "item" not in scores:
        raise InputError("diff matches responses by item. Name the column of ids with --item-column.")
    if KNOWN_LABEL in scores:
        scores = scores.assign(label=scores["label"].fillna(scores[KNOWN_LABEL]))
    declared = Declared.at(scores)
    options = options.under(declared.design_of("label"))
    require_one_version(scores, "label", options.pair, declared.label)
    mixed = [name for name in judge_columns(scores) if mixed_versions(scores, name, options.pair)]
    scores = scores.drop(columns=mixed)
    opened = coded_table(Parts([scores]), scores, with_own_baseline(scores, options))
    opened = replace(opened, metric=declared.label).directed()
    models = hypothesis_of(opened).models
    opened, notes = _shared_items(opened, models)
    notes += [f"Left out {name}, since the models were scored by different versions of it." for name in mixed]
    coded, frame, attached = opened.whole, _own_responses(opened), _Attached(opened)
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
    texts = _text_codes(frame, attached, coded.failed, new)
    judges = []
    for name in judge_columns(frame):
        if _on_both_sides((was_run := _was_run(frame, name)) | coded.failed, new):
            judges.append(name)
        elif was_run.any():
            notes.append(f"Not compared: {name}, which has no score for {models[int(was_run[~new].any())]}.")
    # Without texts, the scores stand in.
    telling = list(texts.values()) or [numbered(frame[name]).astype(np.int64) for name in judges]
    differs = _responses_differ(telling, coded.failed, item, new, size)
    apart = _told_apart([frame[name].to_numpy() for name in judges], gap, size)
    for name in judges:
        unscored = _scored_for_one(
            shares := gap(np.asarray(frame[name].notna(), float)), ~differs, len(judges)
        )
        if unscored.any():
            notes.append(
                f"On {counted(unscored.sum(), 'item')} with the same texts, {name} has no score for "
                f"{models[int(shares[unscored][0] < 0)]}. It may fail on something that the table lacks."
            )
        apart |= unscored
    listed = np.flatnonzero((change != 1) | differs | apart)
    order = listed[np.lexsort([np.where(lost, -np.inf, np.nan_to_num(gain))[listed], change[listed]])]

    # Show the candidate's worst sample beside the baseline's best, and for a gain the other way round.
    quality = sign * np.where(unlabeled[item], values, labels) * np.where(new ^ (gain > 0)[item], 1, -1)
    shown = [_least(item, quality, side)[order] for side in (~new, new)]
    rows = frame.iloc[shown[1]][frame.columns.intersection(["task", "item"])].reset_index(drop=True)
    rows["change"] = pd.Series(np.array(["worse", "changed", "better"])[change[order]], dtype="str")
    rows["difference"] = difference[order]
    rows["predicted"] = (unlabeled & ~np.isnan(difference))[order]
    hidden, hidden_notes = _hidden_changes(texts, attached.names, shown, models[1])
    notes += hidden_notes
    if texts:
        unequal = {name: codes[shown[0]] != codes[shown[1]] for name, codes in texts.items()}
        names = (", ".join(compress(unequal, flags)) for flags in zip(*unequal.values(), strict=True))
        rows["differs_in"] = pd.Series(list(names), dtype="str")
        if alike := (rows["differs_in"] == "").sum():
            notes.append(
                f"On {counted(alike, 'item')} the texts are the same, and only the scores differ. If those "
                "depend on more, such as what was retrieved, add it to the table as `context` or `messages`."
            )
    at = np.union1d(np.arange(len(rows))[:quoted], np.flatnonzero(hidden & (change[order] == 1))[:quoted])
    for name in filter(frame.__contains__, _OF_THE_ITEM):
        old_text, new_text = (frame[name].iloc[places].reset_index(drop=True) for places in shown)
        rows[name] = new_text.where(new_text.notna(), old_text)
    for title, side, places in zip(SIDES, (~new, new), shown, strict=True):
        rows[f"{title}_label"] = group_means(item[side], labels[side], size)[order]
        for name in filter(_is_of_a_response, map(str, frame)):
            rows[f"{title}_{name}"] = frame[name].iloc[places].reset_index(drop=True)
        for name in attached.names:
            rows[f"{title}_{name}"] = attached.cells(name, places[at]).set_axis(at)
    for title, side in zip(SIDES, (~new, new), strict=True):
        if len(comments := _comments(frame, item, side)):
            rows[f"{title}_comments"] = comments.reindex(order).array
    if is_judge_name(standard_name(declared.label)):
        notes.insert(0, OPINION)
    if stopped_early(frame):
        notes.append(_STOPPED)
    if rows["predicted"].any():
        basis = "as the judges predict it" if calibrated else "in the judges' own, uncorrected scores"
        notes.append(
            f"{counted(rows['predicted'].sum(), 'changed item')} without labels for both models: "
            f"ranked by predicted loss, {basis}."
        )
    changes = Changes(*models, int(size), rows, tuple(notes), declared.label)
    return Listing(changes, attached.shown, hidden, hidden_notes)


def sides_of(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The baseline's and the candidate's cells in a row of `diff`, under their names in the table."""
    return [
        {name.removeprefix(f"{side}_"): cell for name, cell in row.items() if name.startswith(f"{side}_")}
        for side in SIDES
    ]


def _is_of_a_response(name: str) -> bool:
    return name in _OF_A_RESPONSE or (is_judge_name(name) and not name.endswith(VERSION))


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
    """The rows without transcripts and contexts. A battle's mirror image shows the opponent's response."""
    assert opened.frame is not None
    frame = opened.frame.drop(columns=[*ATTACHED_COLUMNS, *further_texts(opened.frame)], errors="ignore")
    frame = frame.take(opened.whole.position).reset_index(drop=True)
    if SIDE in frame and "response" in frame:
        frame["response"] = frame["response"].mask(frame[SIDE] == "mirrored", frame.get("opponent_response"))
    return frame


class _Attached:
    """The rows' transcripts, contexts and `shown` columns. They may be large, so are not copied whole."""

    def __init__(self, opened: Table) -> None:
        assert opened.frame is not None
        self._frame, self._position = opened.frame, opened.whole.position
        self.shown = further_texts(self._frame)
        self.names = [*attached_columns(self._frame.columns), *self.shown]
        self._theirs = {
            name: other for name, other in other_sides(map(str, self._frame)).items() if other in self._frame
        }
        mirrored = (
            self._frame[SIDE] == "mirrored" if SIDE in self._frame else np.zeros(len(self._frame), bool)
        )
        self._mirrored = np.asarray(mirrored)[self._position]

    def codes(self, name: str) -> Ints:
        """A number for each row's cell, which is 0 for an empty one."""
        columns = {name, self._theirs.get(name, name)}
        found = {own: attached_digest(name, self._frame[own]).to_numpy()[self._position] for own in columns}
        return (np.where(self._mirrored, found[self._theirs.get(name, name)], found[name]) >> 1).astype(
            np.int64
        )

    def cells(self, name: str, rows: Ints) -> pd.Series:
        own = self._taken(name, rows)
        return (
            own.mask(self._mirrored[rows], self._taken(self._theirs[name], rows))
            if name in self._theirs
            else own
        )

    def _taken(self, name: str, rows: Ints) -> pd.Series:
        # Cell by cell, since Arrow would first join the column's chunks into a copy of it all.
        cells = self._frame[name].array
        pieces = np.array_split(self._position[rows], 1 + len(rows) // PIECE_ROWS)
        taken = (pd.Series([cells[at] for at in piece.tolist()], dtype=cells.dtype) for piece in pieces)
        return pd.concat(taken, ignore_index=True)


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


def _on_both_sides(present: pd.Series | Bools, new: Bools) -> bool:
    return bool(present[new].any() and present[~new].any())


def _text_codes(frame: pd.DataFrame, attached: _Attached, failed: Bools, new: Bools) -> dict[str, Ints]:
    """By column, a number for each row's text. A side without any texts is no sign of a change."""
    said = [name for name in ("response", "answer") if name in frame]
    said = [name for name in said if _on_both_sides(frame[name].notna() | failed, new)][:1]
    texts = {name: digest_codes(digest(frame[name])) for name in said}
    for name in attached.names:
        codes = attached.codes(name)
        # Beside a response, a context that is always empty is a retrieval that broke.
        if (said and name != MESSAGES) or _on_both_sides((codes != 0) | failed, new):
            texts[name] = codes
    return texts


def _told_apart(judges: Sequence[Floats], gap: Callable[[Floats], Floats], size: int) -> Bools:
    """The items on which a judge's score moves by over half of its range."""
    apart = np.zeros(size, bool)
    for scores in judges:
        if len(known := scores[~np.isnan(scores)]):
            apart |= np.abs(gap(scores)) > np.ptp(known) / 2
    return apart


def _scored_for_one(shares: Floats, among: Bools, n_judges: int) -> Bools:
    """The items that a judge scored for one model only, if it does so far beyond chance `among` these.

    `shares` says by item how much more of the candidate's samples it scored than of the baseline's.
    """
    is_clear = sign_test(shares[among])[0] * n_judges <= _BY_CHANCE
    way = np.sign((shares[among] > _ROUNDING).sum() - (shares[among] < -_ROUNDING).sum())
    return np.asarray(among & is_clear & (shares * way > _ROUNDING))


def _was_run(frame: pd.DataFrame, judge: str) -> pd.Series:
    """A run records a judge's version also where it gave no score."""
    return frame.filter([judge, version_column(judge)]).replace("", None).notna().any(axis=1)


def _hidden_changes(
    texts: Mapping[str, Ints], attached: Sequence[str], shown: Sequence[Ints], candidate: str
) -> tuple[Bools, list[str]]:
    """The listed items with a change that reading the responses would miss, and notes that say what it is."""
    found, notes = np.zeros(len(shown[0]), bool), []
    sides = {name: (codes[shown[0]], codes[shown[1]]) for name, codes in texts.items()}
    said = next((name for name in sides if name not in attached), None)
    same = np.equal(*sides[said]) if said else np.zeros_like(found)
    for name in filter(sides.__contains__, attached):
        old, new = sides[name]
        only, emptied = same & (old != new), (old != 0) & (new == 0) & (name != MESSAGES)
        if only.any():
            notes.append(f"On {counted(only.sum(), 'item')} the response is the same, and {name!r} differs.")
            if empty := (only & emptied).sum():
                notes[-1] += f" For {candidate} it is empty on {empty:,} of those."
        if empty := (emptied & ~same).sum():
            items = counted(empty, "other item" if only.any() else "item")
            notes.append(f"On {items} {name!r} is empty for {candidate} only.")
        found |= only | emptied
    return found, notes


def _responses_differ(telling: Sequence[Ints], failed: Bools, item: Ints, new: Bools, size: int) -> Bools:
    """Whether one model gave a response that the other never did, by the codes of the `telling` columns."""
    response = 2 * item + failed
    for codes in telling:
        response = first_alike(response, codes)
    one_sided = (any_of(response, new) != any_of(response, ~new))[response]
    return np.bincount(item, one_sided, size) > 0


def _least(item: Ints, values: Floats, among: Bools) -> Ints:
    """For each item, the position of its row with the least value; NaN comes last."""
    places = np.flatnonzero(among)
    places = places[np.lexsort([values[places], item[places]])]
    return places[np.flatnonzero(np.diff(item[places], prepend=-1))]
