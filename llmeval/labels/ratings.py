"""A project's ratings, with one line in its folder for each."""

import io
import math
import threading
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import json as arrow_json

from llmeval.errors import InputError
from llmeval.labels.folder import Folder, State, damaged, whole_lines
from llmeval.labels.rating import Rating

# A later rating with the same values in these columns takes the place of an earlier one.
SUBJECT = ["view", "row", "criterion", "rater", "final"]
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("view", "row"), np.uint64),
    **dict.fromkeys(("criterion", "rater", "comment", "show", "origin", "draw"), "str"),
    **dict.fromkeys(("final", "withdrawn", "merged"), bool),
    **dict.fromkeys(("value", "given", "repeated"), float),
}
_LINE = pa.schema(
    (name, {bool: pa.bool_(), float: pa.float64()}.get(_TYPES[name], pa.string())) for name in Rating._fields
)
# The least step in `given`, which a double still tells apart.
_TICK = 1e-6


def as_frame(ratings: Iterable[Rating] = ()) -> pd.DataFrame:
    """The ratings with a column for each field. A skip's value is NaN."""
    ratings = list(ratings)
    return _typed(zip(*ratings, strict=True)) if ratings else _no_ratings().copy(deep=False)


def _typed(columns: Iterable[Any]) -> pd.DataFrame:
    """The frame of these columns, one for each field. `DataFrame.astype` would take several times as long."""
    typed = {
        name: pd.array(cells, "str") if _TYPES[name] == "str" else np.array(cells, _TYPES[name])
        for name, cells in zip(Rating._fields, columns, strict=True)
    }
    return pd.DataFrame(typed, copy=False)


@cache
def _no_ratings() -> pd.DataFrame:
    return _typed([] for _ in Rating._fields)


def as_ratings(frame: pd.DataFrame) -> list[Rating]:
    """The reverse of `as_frame`. Other columns are left out."""
    columns = {name: frame[name].tolist() for name in Rating._fields}
    columns["value"] = [None if math.isnan(value) else value for value in columns["value"]]
    return list(map(Rating._make, zip(*columns.values(), strict=True)))


def with_usual_fields(ratings: pd.DataFrame) -> pd.DataFrame:
    """The ratings with the usual value in each field that they lack."""
    return ratings.assign(
        **{name: usual for name, usual in Rating._field_defaults.items() if name not in ratings}
    )


def last_words(history: pd.DataFrame) -> pd.DataFrame:
    """As `rating.current`, for a frame that is in the order of time."""
    latest = history.drop_duplicates(SUBJECT, keep="last")
    return latest[~latest["withdrawn"]]


def not_withdrawn(history: pd.DataFrame) -> pd.DataFrame:
    """The ratings that no later one took back, with those that were only replaced."""
    if not history["withdrawn"].any():
        return history
    backwards = history[::-1]
    return history[~backwards.groupby(SUBJECT, sort=False)["withdrawn"].cummax()[::-1]]


class ProjectRatings:
    """The ratings of every writer of a folder. Threads may share it, and reading creates nothing.

    Each call looks at the folder again, and reads only the lines that are new.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._files: dict[Path, tuple[State, bytes]] = {}  # Each one's state and lines.
        self._parts: list[pd.DataFrame] = []
        # The files as `add` left them, and the latest time in them.
        self._after_adding: tuple[dict[Path, State], float] = {}, 0.0

    def add(self, ratings: Iterable[Rating]) -> list[Rating]:
        """Keep ratings, which are on disk when this returns. To undo one, add it again as `withdrawn`.

        Returns them with their `given` times. Each is later than all that the folder has for its view,
        even if another writer's clock was ahead.
        """
        ratings = list(ratings)
        if not ratings:
            return []
        with self._lock:
            now, latest = round(time.time(), 6), dict[int, float]()
            states, (expected, newest) = self.folder.states("ratings"), self._after_adding
            # A rater's next answer need not wait for their last one to be read back.
            if states != expected or newest > now - _TICK:
                for part in self._refreshed():
                    views, times = part["view"].to_numpy(), part["given"].to_numpy()
                    ahead, newest = times > now - _TICK, times.max(initial=newest)
                    for view, given in zip(views[ahead].tolist(), times[ahead].tolist(), strict=True):
                        latest[view] = max(given, latest.get(view, given))
            stamped = []
            for rating in ratings:
                now = round(now + _TICK, 6)
                latest[rating.view] = max(now, round(latest.get(rating.view, 0.0) + _TICK, 6))
                stamped.append(rating._replace(given=latest[rating.view]))
            self.add_as_given(stamped)
            self._after_adding = states | self.folder.last_written("ratings"), max(newest, *latest.values())
        return stamped

    def add_as_given(self, ratings: Iterable[Rating]) -> None:
        """Keep ratings that have their times already. Equal ones count once, however often they are added."""
        with self._lock:
            self.folder.append("ratings", [_as_record(rating) for rating in ratings])

    def frame(self) -> pd.DataFrame:
        """Every rating as in `as_frame`, oldest first. Replaced and withdrawn ones are included."""
        with self._lock:
            parts = self._refreshed()
            if not parts:
                return as_frame()
            self._parts = [pd.concat(parts, ignore_index=True)]
            return in_order(self._parts[0])

    def read(self, views: NDArray[np.uint64] | None = None) -> list[Rating]:
        """The ratings of these views, or all, oldest first. `current` picks those that still hold."""
        frame = self.frame()
        return as_ratings(frame if views is None else frame[frame["view"].isin(views)])

    def _refreshed(self) -> list[pd.DataFrame]:
        """The lines of all files as they are now, in a few frames."""
        before, files = self._files, {}
        for file, state in self.folder.states("ratings").items():
            unchanged = file in before and before[file][0] == state
            files[file] = before[file] if unchanged else (state, whole_lines(file))
        parts = self._parts
        # Files only grow, unless git has put another branch's in their place.
        if not all(file in files and files[file][1].startswith(old) for file, (_, old) in before.items()):
            before, parts = {}, []
        new = [lines[len(before[file][1]) if file in before else 0 :] for file, (_, lines) in files.items()]
        if text := b"".join(new):
            try:
                parts = [*parts, _parsed(text)]
            except ValueError:
                raise _first_fault({file: lines for file, (_, lines) in files.items()}) from None
        if len(parts) > 8:
            parts = [parts[0], pd.concat(parts[1:], ignore_index=True)]
        self._files, self._parts = files, parts
        return parts


def _as_record(rating: Rating) -> dict[str, Any]:
    """A rating's line, without the fields that have their usual values."""
    if rating.value is not None and not math.isfinite(rating.value):
        raise InputError("A rating must be a finite number, or a skip.")
    usual = Rating._field_defaults
    record = {
        name: cell for name, cell in rating._asdict().items() if name not in usual or cell != usual[name]
    }
    for name in record.keys() & {"view", "row"}:
        record[name] = f"{record[name]:016x}"
    for name in record.keys() & {"criterion", "rater", "comment"}:
        # Half of a surrogate pair, which a browser can send, is no valid JSON for the reader.
        record[name] = record[name].encode(errors="replace").decode()
    return record | {"value": None if rating.value is None else float(rating.value)}


def _parsed(text: bytes) -> pd.DataFrame:
    """The ratings on these lines. Raises ValueError if one is no rating."""
    table = arrow_json.read_json(
        io.BytesIO(text),
        arrow_json.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**30)),
        arrow_json.ParseOptions(explicit_schema=_LINE, unexpected_field_behavior="ignore"),
    )
    table.validate(full=True)
    if table["view"].null_count or table["criterion"].null_count:
        raise ValueError("A rating lacks its view or its criterion.")
    frame = _typed(_cells(name, table[name]) for name in Rating._fields)
    if not frame["show"].str.fullmatch("(response|answer)(,.+)?").all() or np.isinf(frame["value"]).any():
        raise ValueError("A rating has a value that llmeval never writes.")
    return frame


def _cells(name: str, column: Any) -> Any:
    """A field's values, with the usual one where a line has none."""
    if name in ("view", "row"):
        return _hashes(column)
    usual = Rating._field_defaults.get(name)
    return column.fill_null(usual) if column.null_count and usual is not None else column


def _hashes(cells: Any) -> NDArray[np.uint64]:
    """The numbers that cells of 16 hexadecimal digits stand for, and 0 for an empty cell."""
    digits = pc.cast(cells.fill_null("0" * 16), pa.binary(16)).combine_chunks()
    text = digits.buffers()[1].to_pybytes()[: 16 * len(digits)] if len(digits) else b""
    return np.frombuffer(bytes.fromhex(text.decode()), ">u8").astype(np.uint64)


def _first_fault(files: dict[Path, bytes]) -> InputError:
    """The error that names the first line which holds no rating."""

    def is_sound(lines: list[bytes]) -> bool:
        try:
            _parsed(b"\n".join([*lines, b""]) or b"\n")
        except ValueError:
            return False
        return True

    file, lines = next(
        (file, lines) for file, text in files.items() if not is_sound(lines := text.split(b"\n"))
    )
    sound, unsound = 0, len(lines)
    while unsound - sound > 1:
        middle = (sound + unsound) // 2
        sound, unsound = (middle, unsound) if is_sound(lines[:middle]) else (sound, middle)
    return damaged(file, unsound + 1)


def in_order(frame: pd.DataFrame) -> pd.DataFrame:
    """The ratings by time, each once. Two branches that convert one old store write the same lines."""
    frame = frame.sort_values("given", kind="stable", ignore_index=True)
    tied = frame["given"].duplicated(keep=False)
    if not tied.any():
        return frame
    # The order must not depend on the files' names, nor on which were read first.
    settled = frame[tied].drop_duplicates().sort_values(list(Rating._fields))
    return pd.concat([frame[~tied], settled]).sort_values("given", kind="stable", ignore_index=True)
