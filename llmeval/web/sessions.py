"""Start or resume the labeling of a table or a run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from llmeval.analysis.compare import compare
from llmeval.analysis.estimate import estimate
from llmeval.analysis.rank import rank
from llmeval.arrays import Bools, Bounds, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.errors import InputError
from llmeval.labels.criteria import Criterion
from llmeval.labels.join import join, label_name
from llmeval.labels.sessions.record import ROW_FIELDS, SessionRecord, SessionStore, Settings
from llmeval.labels.sessions.resume import refitted, session_of
from llmeval.labels.sessions.session import Session
from llmeval.labels.sheets import open_sheet
from llmeval.labels.views import Show, Views, row_hashes, views_of
from llmeval.rows import find_unit
from llmeval.sampling.series import Parts
from llmeval.scores.codes import item_codes, unit_codes
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import table_path
from llmeval.scores.load import load_tables
from llmeval.scores.schema import KNOWN, KNOWN_LABEL, folded, is_judge_name
from llmeval.scores.stopped import stopped_early
from llmeval.scores.values import failed_rows, numbers_in
from llmeval.stats.options import Alternative, Until
from llmeval.text import counted, decimal_style, figure, listing, span

notes = logging.getLogger("llmeval")

# These options adjust the last session. Any other describes a session afresh.
_ADJUSTING = {"budget", "margin", "alpha", "alternative", "ask", "twice"}
# These say how the column is rated, so they hold for as long as its ratings do.
_LASTING = {"ask", "bounds", "higher_is_better", "twice"}


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The options of `llmeval label` that decide what is drawn and asked."""

    until: Until | Literal["budget"] | None = None
    budget: int | None = None
    width: float | None = None
    baseline: str | None = None
    candidate: str | None = None
    margin: float = 0.0
    alpha: float = 0.05
    alternative: Alternative = "two-sided"
    higher_is_better: bool = True
    bounds: Bounds = (0.0, 1.0)
    criteria: Sequence[str] = ()
    show: Show = "response"
    seed: int = 0
    ask: str | None = None
    twice: float = 0.0


def open_session(
    paths: Sequence[Path], layout: Layout, options: Mapping[str, Any], labels: Path | None = None
) -> Session:
    """Go on with the last session if its draws still fit."""
    store = SessionStore(paths[0])
    sheets = [] if labels is None else [open_sheet(table_path(labels), layout.mapped)]
    sources, _ = load_tables(paths, replace(layout, rated=[layout.mapped.get("label", "label")]), sheets)
    table, label = combine(sources), label_name(sources)
    last = store.last(label)
    stored = refitted(last, table) if last else None
    if last:
        options = _carried_over(last.settings.options, options, fits=stored is not None)
    asked = Asked(**options)
    _require_responses(table, asked.show)
    views = stored[1] if stored and stored[0].settings.show == asked.show else views_of(table, asked.show)
    joined = join(table, sheets, paths, label, views={asked.show: views}).table
    selected = (numbers_in(table, "draw_round") > 0) & joined["label"].isna().to_numpy() & ~failed_rows(table)
    was_selected = stored is not None and stored[0].settings.selected
    settings = _settings(table, asked, label, bool(selected.any()) or was_selected, options)
    _require_scales(joined, settings)
    if stored and _kind(stored[0].settings) == _kind(settings):
        record = stored[0]
        if settings.goal and record.settings.goal:
            settings = replace(settings, goal=replace(settings.goal, budget=record.settings.goal.budget))
        record = replace(record, settings=replace(settings, seed=record.settings.seed))
    else:
        if last:
            notes.info("Starting new draws. Views that have been rated are not asked for again.")
        record = _new_record(joined, views, settings, selected)
    return session_of(table, views, replace(record, number=store.keep(record)), store)


def _carried_over(earlier: Mapping[str, Any], given: Mapping[str, Any], fits: bool) -> dict[str, Any]:
    if (before := earlier.get("ask")) and given.get("ask", before) != before:
        notes.warning(
            f"The ratings so far answer {before!r}, and they still count. If the new question asks for "
            "something else, stop now, and give it a column of its own with --label-column."
        )
    kept = earlier.keys() if fits and given.keys() <= _ADJUSTING else earlier.keys() & _LASTING
    return {**{name: earlier[name] for name in kept}, **given}


def _require_responses(table: pd.DataFrame, show: Show) -> None:
    if "response" not in table and show == "response":
        raise InputError("The table has no column 'response' to show. Name it with --response-column.")
    if _holds_battles(table) and "opponent_response" not in table:
        raise InputError("The table holds battles, but no column 'opponent_response' to show. Add it.")
    if stopped_early(table):
        raise InputError(
            "This run stopped early, so its items are no fair sample to label. Complete it by repeating it "
            "without --until."
        )


def _kind(settings: Settings) -> tuple[object, ...]:
    """What draws depend on. They serve any margin, error rate or budget."""
    goal = settings.goal
    aim = goal and (goal.until, goal.higher_is_better)
    return list(settings.models), settings.criteria[0], settings.show, settings.selected, aim


def _settings(
    table: pd.DataFrame, asked: Asked, label: str, selected: bool, options: Mapping[str, Any]
) -> Settings:
    if not asked.bounds[0] < asked.bounds[1]:
        raise InputError("--bounds takes the lowest label and then the highest, as in --bounds 1 5.")
    criteria = [
        Criterion(label, *asked.bounds),
        *(Criterion.parse(it, asked.bounds) for it in asked.criteria),
    ]
    names = [folded(it.name) for it in criteria]
    if taken := [it for it in names[1:] if names.count(it) > 1 or it in KNOWN or is_judge_name(it)]:
        raise InputError(f"--criterion {taken[0]} names a column that has another use. Choose another name.")
    until, battles = asked.until or ("width" if asked.width is not None else None), _holds_battles(table)
    names = pd.concat([table[it] for it in ("model", "opponent")[: 1 + battles]]).dropna().unique().tolist()
    models = _named(names, asked)
    obstacle = _obstacle(table if battles else table[table["model"].isin(models)], len(models))
    if until is None and len(models) == 2 and not selected and not battles:
        until = "budget" if obstacle else "verdict"
        if obstacle:
            notes.info(f"The page will not stop at a verdict, since {obstacle}.")
    common: dict[str, Any] = {"criteria": criteria, "budget": asked.budget, "show": asked.show}
    common |= {"models": models, "seed": asked.seed, "options": options}
    if until == "budget" and asked.width is not None:
        raise InputError("--until budget does not stop at a width. Remove one of the two; --budget can stay.")
    if until is None or until == "budget":
        return Settings(**common, selected=selected and until is None)
    if obstacle:
        raise InputError(f"--until {until} cannot be used, since {obstacle}. Use --until budget --budget N.")
    shared = ("margin", "width", "budget", "alpha", "alternative", "higher_is_better", "bounds")
    goal = Goal(until=until, **{name: getattr(asked, name) for name in shared})
    goal.require_models(len(models))
    return Settings(**common, goal=goal)


def _holds_battles(table: pd.DataFrame) -> bool:
    return "opponent" in table and bool(table["opponent"].notna().any())


def _named(models: list[str], asked: Asked) -> list[str]:
    """All models, or the baseline and the candidate if either is named."""
    if (named := [asked.baseline, asked.candidate]) == [None, None]:
        return models
    if unknown := [it for it in named if it is not None and it not in models]:
        raise InputError(f"The table has no model {unknown[0]!r}. Its models are {listing(models, 20)}.")
    others = [it for it in models if it not in named]
    if named[0] == named[1] or (None in named and len(others) != 1):
        raise InputError(f"Name the baseline and the candidate. The models are {listing(models, 20)}.")
    return [others[0] if it is None else it for it in named]


def _obstacle(rows: pd.DataFrame, n_models: int) -> str | None:
    """Why the pool's loop cannot take these rows."""
    if "weight" in rows:
        return "the rows have weights"
    if _holds_battles(rows):
        two = len({*rows["model"], *rows["opponent"]}) == 2 and (rows["model"] != rows["opponent"]).all()
        return None if two else "the rows are not all battles of the same two models"
    item = item_codes(rows)
    answered = np.bincount(np.unique(item * n_models + rows["model"].factorize()[0]) // n_models)
    lacking = int(np.count_nonzero(answered < n_models))
    return f"some model has no row for {counted(lacking, 'item')}" if lacking else None


def _require_scales(table: pd.DataFrame, settings: Settings) -> None:
    for column, it in zip(
        ["label", *(it.name for it in settings.criteria[1:])], settings.criteria, strict=True
    ):
        if "opponent_response" in table and (it.low, it.high) != (0, 1):
            raise InputError(
                f"A battle is won, lost or tied, so {it.name} can have no other scale. Remove it."
            )
        if "opponent_response" in table and not settings.options.get("higher_is_better", True):
            raise InputError("In a battle, the better response gets the 1. Remove --lower-is-better.")
        values = np.r_[numbers_in(table, column), numbers_in(table, f"known_{column}")]
        if (outside := values[(values < it.low) | (values > it.high)]).size:
            raise InputError(
                f"The table has a {it.name} of {outside[0]:g}, and the page would ask for {it.low:g} to "
                f"{it.high:g}. Give the scale, as in --bounds 1 5."
            )


def _new_record(table: pd.DataFrame, views: Views, settings: Settings, selected: Bools) -> SessionRecord:
    """`table` has its stored ratings joined."""
    # A changed model must not meet yesterday's draws again: it may have been fitted to their labels.
    seed = int(np.random.SeedSequence([settings.seed, int(views.hashes.sum())]).generate_state(1)[0])
    rows, failed = np.zeros(len(table), ROW_FIELDS), failed_rows(table)
    rows["row"], rows["view"] = row_hashes(table), views.hashes
    rows["round"] = np.nan_to_num(numbers_in(table, "draw_round"))
    known = np.where(table["label"].isna(), numbers_in(table, KNOWN_LABEL), table["label"])
    usable = pd.Series(views.oriented(known)).mask(failed)
    of_view = views.oriented(usable.groupby(views.hashes).transform("mean").to_numpy())
    rows["known"] = np.where(np.isnan(known) & ~failed, of_view, known)
    if settings.selected:
        rows["known"], taking_part = table["label"], selected
    else:
        # Battles with other models tell of these too, through the ratings.
        taking_part = table["model"].isin(settings.models).to_numpy() | _holds_battles(table)
    if not (np.isnan(rows["known"]) & taking_part & ~failed).any() and table["label"][~failed].notna().all():
        raise InputError(
            "Every response has a label already. To rate something else, name a new column for it, as in "
            "--label-column helpful."
        )
    rows["unit"] = -1
    rows["unit"][taking_part] = _units(table[taking_part], settings, seed)
    return SessionRecord(replace(settings, seed=seed), rows)


def _units(rows: pd.DataFrame, settings: Settings, seed: int) -> Ints:
    """With a goal, the independent units. Otherwise the items, numbered in the order in which to ask them."""
    rows = rows.reset_index(drop=True)
    item = item_codes(rows)
    if settings.goal:
        unit = find_unit(Parts([rows]), rows.columns.tolist())
        codes = np.asarray(pd.factorize(unit_codes(unit.assign(rows), item))[0])
        if codes.max() < item.max():
            notes.info(f"Rows with the same {unit.name} are drawn together, and count once in the budget.")
        return codes
    order = np.random.default_rng(seed).permutation(int(item.max()) + 1)[item]
    if settings.selected:  # As on the sheet, so that what is left over is a tail and not a choice.
        order += np.abs(np.nan_to_num(numbers_in(rows, "draw_order"))).astype(np.int64) * len(rows)
    return np.asarray(np.unique(order, return_inverse=True)[1])


def results_of(settings: Settings, table: pd.DataFrame) -> list[object]:
    """What `compare`, `estimate` or `rank` says of the session's `labeled` table."""
    asked, models = Asked(**settings.options), settings.models
    common: dict[str, Any] = {"alpha": asked.alpha, "bounds": tuple(asked.bounds)}
    if len(models) > 2 or asked.until == "best":
        return [rank(table, higher_is_better=asked.higher_is_better, **common)]
    common["alternative"] = asked.alternative
    if len(models) == 2:
        return [
            compare(
                table,
                models[0],
                models[1],
                margin=asked.margin,
                higher_is_better=asked.higher_is_better,
                **common,
            )
        ]
    (found,) = estimate(table, **common).to_dict("records")
    style = decimal_style(found["high"] - found["low"])
    return [
        f"{found['model']}: {figure(found['estimate'], style)}, {100 * (1 - asked.alpha):g}% interval "
        f"{span(found['low'], found['high'], style)}, from {counted(found['n_labeled'], 'label')}. "
        f"{found['note']}"
    ]
