"""How a table carries any number of draws in its columns.

Each model has one of its draws in the plain columns, such as `draw_round` or `stop_draw`. Its second has the
same columns with `draws_2_` before their names, and so on. `draw_purpose` tells which rows belong together.
A record without that column was written by a run or an earlier version, and counts as one more set of draws.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.labels.draws.record import Kind
from llmeval.labels.rounds import Rounds
from llmeval.labels.show import OUTRANKED, SHOWN
from llmeval.labels.views import Hashes
from llmeval.scores.schema import DRAW_VIEW, ROUND_COLUMNS, STOP_COLUMNS, is_draw_column
from llmeval.scores.stopped import DRAW, KNOWN_WITHOUT_DRAW, RULE
from llmeval.scores.values import as_text, parse_numbers

PURPOSE = "draw_purpose"
# Before a judge's name, its score when the row could first be drawn.
SCORE = "draw_score_"
# 1 where the row had a label before these draws.
HAD = "draw_had"
# Before a criterion's name, the label that a drawn row has in the table's own cells, apart from any draw.
OWN = "draw_own_"
# A JSON list of those who had rated the row before a round drew it.
EARLIER = "draw_earlier"
# The label that the page counted, where that is not the row's `label`; or WITHHELD if it counted none.
COUNTED, WITHHELD = "draw_label", "withheld"
# The unit that the page drew the row with.
UNIT = "draw_unit"
# For a battle, the `stop_draw` of its other side.
MIRROR = "draw_mirror"
# Before a criterion's name, a JSON list of the ids of the draws that asked for a label on an open sheet.
# It belongs to no single record, and so stays in a table that is unpacked.
ASKED_BY = "draws_0_draw_asked_"
# The id of a record that came without a purpose.
IN_TABLE = "table"

Role = Literal["led", "asked", "partly"]

_RECORD = (*ROUND_COLUMNS, *STOP_COLUMNS)
_TEXTS = (PURPOSE, EARLIER, COUNTED, MIRROR, *STOP_COLUMNS)
# The chances that the user gave for the table's own labels, while `label_prob` holds those of a draw.
_OWN_CHANCE = "draws_0_label_prob"
_LATER = re.compile(rf"draws_([0-9]+)_{PURPOSE}")


@dataclass(frozen=True, kw_only=True)
class Heading:
    """What all rows of one set of draws share, mostly as in `Draws`.

    `size` counts its models, and `counted` is the criterion that the column `draw_label` is for. A page
    is `unfinished` until it reaches its goal or its budget. Draws are `picked_over` if the table has lost
    many of the rows that they drew, and hardly any others. `unasked` are the further criteria that the page
    did not ask about every view that it counted. `first_answer` is the time at which a sheet of theirs first
    came back, or 0. `shown` are the further columns that their raters see, who may see `answers_only` in
    place of responses. A page's draws are `untied` if views that they passed over as equal differ now.
    """

    id: str
    kind: Kind = "estimate"
    size: int = 0
    criteria: Sequence[str] = ()
    unasked: Sequence[str] = ()
    counted: str = ""
    on_page: bool = False
    unfinished: bool = False
    picked_over: bool = False
    version: int = 0
    started: float = 0.0
    first_answer: float = 0.0
    replaces: Sequence[str] = ()
    unit_columns: Mapping[str, int] = field(default_factory=dict)
    shown: Sequence[str] = ()
    answers_only: bool = False
    untied: bool = False

    @property
    def draws_id(self) -> str:
        """Draws that fit two equal models are carried twice, with a number after their id."""
        return self.id.partition("-")[0]


@dataclass(frozen=True, eq=False)
class Carried:
    """One set of draws on the table's `rows`. `model` and `cells` go with those, as in `Frame` and above.

    `role` is what a question's criterion is to them: the one that "led" them, a further one that was "asked"
    about all that they drew, or one that was asked only "partly".
    """

    heading: Heading
    rows: Ints
    model: Ints
    cells: pd.DataFrame
    role: Role = "led"

    def numbers(self, name: str) -> Floats:
        return parse_numbers(self.cells[name])[0] if name in self.cells else np.full(len(self.rows), np.nan)

    @property
    def judges(self) -> list[str]:
        """Those that had scored any of the rows at the draw."""
        names = (str(name) for name in self.cells if str(name).startswith(SCORE))
        return [name.removeprefix(SCORE) for name in names if self.cells[name].notna().any()]

    def scores(self, judge: str) -> Floats:
        return self.numbers(SCORE + judge)

    @property
    def stopped(self) -> bool:
        """Whether the draws stopped when the answer was known, and are not in rounds."""
        return DRAW in self.cells

    @property
    def recorded(self) -> bool:
        """False for a page that has been opened, and has nothing to count yet."""
        return any(name in self.cells for name in _RECORD)

    @cached_property
    def drawn(self) -> Bools:
        drawn = self.numbers("draw_round") > 0
        if self.stopped:
            drawn |= (self.cells[DRAW].notna() & (self.cells[DRAW] != KNOWN_WITHOUT_DRAW)).to_numpy()
        return np.asarray(drawn)

    @cached_property
    def listed(self) -> Bools:
        """The drawn rows that an open sheet asks for, or one whose order was not recorded."""
        return np.asarray((self.numbers("draw_round") > 0) & ~(self.numbers("draw_order") <= 0))

    def passes_over(self, table: pd.DataFrame) -> bool:
        """Whether some rows have had no chance, since both models' views of them are equal."""
        if ((self.numbers("draw_round") < 0) & (self.numbers("draw_prob") == 0)).any():
            return True
        covered = self.numbers("draw_prob_before") < 0
        if not covered.any() or not (asked := covered & self.listed).any():
            return False
        return bool(table["label"].take(self.rows[asked]).isna().all())

    def models(self, table: pd.DataFrame) -> set[str]:
        sides = table.filter(["model", "opponent"]).take(self.rows)
        return {name for side in sides for name in sides[side].dropna().unique()}

    def take(self, kept: Bools) -> "Carried":
        cells = self.cells[kept].reset_index(drop=True)
        return replace(self, rows=self.rows[kept], model=self.model[kept], cells=cells)


def fingerprints(views: Hashes) -> Floats:
    """The views for the column `draw_view`. A spreadsheet keeps twelve digits, which tell an item's apart."""
    return (views % np.uint64(10**12)).astype(float)


def drawn_rows(table: pd.DataFrame) -> Bools:
    """The rows that any of the table's draws drew. Only there is a rating part of a sample."""
    drawn = np.zeros(len(table), bool)
    for name in table.columns:
        if is_draw_column(name) and name.endswith("draw_round"):
            drawn |= parse_numbers(table[name])[0] > 0
    return drawn


def unpack(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Carried]]:
    """The table without any record of draws, and the draws that it carried."""
    names = [
        name
        for name in table.columns
        if is_draw_column(name) and not name.startswith((ASKED_BY, SHOWN, OUTRANKED))
    ]
    if not names:
        return table, []
    Rounds.of(table.head(0))  # It refuses a record that lacks some of its columns.
    later = [match[1] for name in names if (match := _LATER.fullmatch(name))]
    plain = table.filter([name for name in names if not name.startswith("draws_")] + ["label_prob"])
    layers = [plain.assign(**{PURPOSE: _purposes(table, plain)})]
    for prefix in (f"draws_{number}_" for number in later):
        own = {name: name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        layers.append(table[list(own)].rename(columns=own))

    parts: dict[str, list[Carried]] = {}
    for layer in layers:
        codes, texts = as_text(layer[PURPOSE]).replace("", None).factorize()
        for code, text in enumerate(texts):
            heading, model = _read_purpose(text)
            rows = np.flatnonzero(codes == code)
            cells = layer.drop(columns=PURPOSE).take(rows)
            parts.setdefault(heading.id, []).append(Carried(heading, rows, np.full(len(rows), model), cells))

    bare = table.drop(columns=[*names, "label_prob"], errors="ignore")
    chance = table.get("label_prob", pd.Series(np.nan, table.index)).mask(layers[0][PURPOSE].notna())
    if _OWN_CHANCE in table:
        chance = chance.fillna(pd.Series(parse_numbers(table[_OWN_CHANCE])[0], table.index))
    if chance.notna().any():
        bare["label_prob"] = chance
    return bare, [_joined(found) for found in parts.values()]


def _purposes(table: pd.DataFrame, plain: pd.DataFrame) -> pd.Series:
    """The column `draw_purpose`, filled in for the models whose record has none."""
    purposes = as_text(plain.get(PURPOSE, pd.Series(None, plain.index, "str"))).replace("", None)
    record = plain.filter(_RECORD)
    # Select writes zeros for the models that it leaves alone.
    has_record = (record.notna() & (record != 0) & (record != "")).any(axis=1) & purposes.isna()
    unnamed = table["model"].isin(table["model"][has_record]) & purposes.isna()
    return purposes.mask(unnamed, _purpose_text(Heading(id=IN_TABLE), 0))


def _purpose_text(heading: Heading, model: int) -> str:
    facts = {name: value for name, value in asdict(heading).items() if value}
    return json.dumps(facts | {"model": model}, separators=(",", ":"))


def _read_purpose(text: str) -> tuple[Heading, int]:
    try:
        facts = json.loads(text)
        model = int(facts.pop("model"))
        return Heading(**facts), model
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"Column {PURPOSE!r} holds {text[:60]!r}, which llmeval did not write. Restore the table as it "
            "was written, or rename your own column."
        ) from None


def _joined(parts: Sequence[Carried]) -> Carried:
    """The parts of one set of draws as one, without the columns that only other draws use."""
    cells = pd.concat([part.cells for part in parts], ignore_index=True)
    for name in cells.columns.intersection(list(_TEXTS)):
        cells[name] = as_text(cells[name]).replace("", None)
    # A file may give one record's views as text in the plain column, and as numbers in a later one.
    if DRAW_VIEW in cells and not (views := parse_numbers(cells[DRAW_VIEW]))[1].any():
        cells[DRAW_VIEW] = views[0]
    used = [name for name in cells if cells[name].notna().any()]
    return Carried(
        max((part.heading for part in parts), key=lambda heading: heading.version),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.model for part in parts]),
        cells[used],
    )


def pack(bare: pd.DataFrame, carried: Sequence[Carried]) -> pd.DataFrame:
    """The reverse of `unpack`. A model's first draws go into the plain columns."""
    model = bare["model"].factorize()[0]
    used = np.zeros(model.max(initial=0) + 1, np.int64)
    layers: dict[int, list[pd.DataFrame]] = {}
    for draws in carried:
        cells = draws.cells.set_axis(pd.Index(draws.rows))
        if draws.heading.id != IN_TABLE or used[model[draws.rows]].any():
            slots, index = np.unique(draws.model, return_inverse=True)
            texts = pd.array([_purpose_text(draws.heading, slot) for slot in slots.tolist()], "str")
            cells[PURPOSE] = texts.take(index)
        used[np.unique(model[draws.rows])] += 1
        for number, part in cells.groupby(used[model[draws.rows]]):
            layers.setdefault(int(str(number)), []).append(part)
    table = with_cells(bare, layers.pop(1, []))
    if carried and "label_prob" in bare and not table["label_prob"].equals(bare["label_prob"]):
        table[_OWN_CHANCE] = bare["label_prob"]
    for number, parts in sorted(layers.items()):
        table = with_cells(table, [part.add_prefix(f"draws_{number}_") for part in parts])
    return table


def with_cells(table: pd.DataFrame, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The table with the columns of `parts`, which are indexed by the positions of different rows."""
    table = table.copy(deep=False)
    if not parts:
        return table
    cells = pd.concat(parts)
    covered = np.zeros(len(table), bool)
    covered[cells.index] = True
    cells = cells.reindex(range(len(table))).set_axis(table.index)
    if "label_prob" in table and not cells.columns.str.startswith("draws_").any():
        cells["label_prob"] = table["label_prob"].mask(covered, cells.get("label_prob", np.nan))
    if "draw_round" in cells:  # As select has always written them for the rows that it left alone.
        for name in cells.columns.intersection(list(ROUND_COLUMNS)):
            cells[name] = cells[name].where(covered, 0)
        if cells["draw_round"].dtype.kind == "f" and cells["draw_round"].notna().all():
            cells["draw_round"] = cells["draw_round"].astype(np.int64)
    for name in cells.columns:
        table[name] = cells[name]
    return table


def single_record(draws: Carried) -> pd.DataFrame:
    """Those of the cells that a table with one set of draws has, indexed by the rows' positions."""
    return draws.cells.filter(["label_prob", *_RECORD, DRAW_VIEW, MIRROR]).set_axis(pd.Index(draws.rows))


def with_current_names(cells: pd.DataFrame, model: Ints, names: pd.Series) -> pd.DataFrame:
    """The cells with the rows' model `names` in their `stop_rule`, in place of those at the time."""
    if RULE not in cells or DRAW not in cells or MIRROR in cells:
        return cells
    now = dict(zip(model.tolist(), names.tolist(), strict=True))
    try:
        rule = json.loads(cells[RULE].iloc[0])
        # A model that the table lacks must not keep a name that another has now.
        rule["models"] = [
            now.get(slot, f"{name} (earlier)" if name in now.values() else name)
            for slot, name in enumerate(rule["models"])
        ]
    except (ValueError, LookupError, TypeError):
        return cells  # Whoever reads the rule says what is wrong with it.
    return cells.assign(**{RULE: pd.Series(json.dumps(rule), cells.index, "str")})
