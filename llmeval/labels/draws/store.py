"""Draws in the project's folder.

`draws/` has an index with a sketch of each set of draws, and `draws/ID/` has that set's steps. A step either
states all of it or adds one drawn unit, and names the step before it. If two branches went on from one step,
the one that did so first counts, whatever its labels say.
"""

import base64
import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from llmeval.betting.pool.goal import Goal
from llmeval.errors import InputError
from llmeval.guard import holding
from llmeval.labels.draws.fit import TableRows, may_fit, sketch_of
from llmeval.labels.draws.record import Draws, Frame, Purpose
from llmeval.labels.folder import Folder, Kind
from llmeval.labels.rounds import Rounds
from llmeval.labels.views import Hashes

_ID = re.compile("[0-9a-f]{16}")
# These are stored apart from the fields that JSON takes as they are.
_OWN_FORM = ("purpose", "frame", "rounds", "earlier", "drawn", "started")

Step = dict[str, Any]


def new_id(*parts: object) -> str:
    """An id that depends only on `parts`, so two branches that draw alike make the same draws."""
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()


@contextmanager
def serving(folder: Path, id: str) -> Iterator[None]:
    """Keep other commands from adding to these draws. The system frees the lock when its process dies."""
    with ExitStack() as held:
        try:
            held.enter_context(holding(folder.with_name(f".{folder.name}.{id}.lock"), wait=0))
        except TimeoutError:
            raise InputError(
                "These rows are being served already. Use that page, or stop its server."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {folder.parent}: {error.strerror}. Label a copy.") from None
        yield


class DrawStore:
    """One writer's access to the draws of the folder at `path`. Reading creates nothing."""

    def __init__(self, path: Path) -> None:
        self._index, self._steps = Folder(path), Folder(path / "draws")
        self._chains: dict[str, list[Step]] = {}
        self._kept: dict[str, Draws] = {}
        self._states: dict[str, object] = {}

    def sketches(self) -> list[dict[str, Any]]:
        return self._index.read("draws")

    def criteria(self) -> list[str]:
        with self._as_written("draws"):
            return [name for sketch in self._first_sketches for name in sketch["criteria"]]

    def shows(self) -> list[str]:
        with self._as_written("draws"):
            return [sketch["show"] for sketch in self._first_sketches]

    @cached_property
    def _first_sketches(self) -> list[dict[str, Any]]:
        """The index when it was first asked for. A command reads it once."""
        return self.sketches()

    def near(self, table: TableRows, rated: Hashes) -> list[Draws]:
        """The draws that may fit the table. Only those are read whole. The views `rated` have ratings."""
        is_rated = cache(partial(table.has_any, rated))
        with self._as_written("draws"):
            ids = {sketch["id"] for sketch in self._first_sketches if may_fit(sketch, table, is_rated)}
        return [draws for name in sorted(ids) if (draws := self.get(name))]

    def get(self, id: str) -> Draws | None:
        """None if the folder has no first step of them."""
        with self._as_written(f"draws/{id}"):
            if not _ID.fullmatch(id):
                raise ValueError
            self._chains[id] = _chain(self._steps.read(cast(Kind, id)))
            if not self._chains[id]:
                return None
            self._kept[id] = _from_steps(self._chains[id])
        return self._kept[id]

    def keep(self, draws: Draws) -> Draws:
        """Add what is new since `get` or the last call. It is on disk when this returns."""
        if draws.id not in self._chains:
            self.get(draws.id)
        chain, before = self._chains[draws.id], self._kept.get(draws.id)
        changes: list[Step] = []
        if before is None or before.version != draws.version:
            changes.append({"draws": _as_plain(draws)})
            frame = _plain_frame(draws.frame)
            if frame != next((step["frame"] for step in reversed(chain) if "frame" in step), None):
                changes[0]["frame"] = frame
            if before is None or sketch_of(before) != sketch_of(draws):
                self._index.append("draws", [sketch_of(draws)])
        stored = len(before.drawn) if before and not changes else 0
        changes += [{"drawn": entry} for entry in draws.drawn[stored:]]
        steps, last = [], chain[-1]["id"] if chain else None
        for change in changes:
            steps.append(
                {"id": new_id(last, json.dumps(change)), "after": last, "time": time.time(), **change}
            )
            last = steps[-1]["id"]
        self._steps.append(cast(Kind, draws.id), steps)
        chain += steps
        self._kept[draws.id] = replace(draws, started=chain[0]["time"])
        return self._kept[draws.id]

    def restore(self, id: str) -> None:
        """Write again whatever the folder has lost of draws that are in use, as after `git checkout`."""
        if id not in self._kept or self._is_intact(id):
            return
        with self._as_written(f"draws/{id}"):
            present = {step["id"] for step in self._steps.read(cast(Kind, id))}
        self._steps.append(cast(Kind, id), [step for step in self._chains[id] if step["id"] not in present])
        if (sketch := sketch_of(self._kept[id])) not in self.sketches():
            self._index.append("draws", [sketch])
        self.note_files(id)

    def note_files(self, id: str) -> None:
        """Remember the files as they are, so that `restore` need not read them while they stay so."""
        self._states[id] = self._index.states("draws"), self._steps.states(cast(Kind, id))

    def _is_intact(self, id: str) -> bool:
        return self._states.get(id) == (self._index.states("draws"), self._steps.states(cast(Kind, id)))

    @contextmanager
    def _as_written(self, place: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{self._index.path / place} holds a record that llmeval did not write. Restore the files "
                "from git or a copy."
            ) from None


def _chain(steps: Sequence[Step]) -> list[Step]:
    """The steps that count, in order."""
    following: dict[str | None, Step] = {}
    for step in sorted(steps, key=lambda step: (step["time"], step["id"])):
        following.setdefault(step["after"], step)
    chain: list[Step] = []
    while step_found := following.pop(chain[-1]["id"] if chain else None, None):
        chain.append(step_found)
    return chain


def _from_steps(chain: Sequence[Step]) -> Draws:
    last = max(number for number, step in enumerate(chain) if "draws" in step)
    plain = chain[last]["draws"]
    goals = {name: plain["purpose"][name] and Goal(**plain["purpose"][name]) for name in ("goal", "stop")}
    arrays = next(step["frame"] for step in reversed(chain) if "frame" in step)
    frame = Frame(
        **{name: _array(text) for name, text in arrays.items() if name != "scores"},
        scores={name: _array(text) for name, text in arrays["scores"].items()},
    )
    return Draws(
        **{name: value for name, value in plain.items() if name not in _OWN_FORM},
        purpose=Purpose(**plain["purpose"] | goals),
        frame=frame,
        rounds=plain["rounds"] and Rounds(**{name: _array(text) for name, text in plain["rounds"].items()}),
        earlier={int(row): names for row, names in plain["earlier"].items()},
        drawn=[step["drawn"] for step in chain[last + 1 :]],
        started=float(chain[0]["time"]),
    )


def _as_plain(draws: Draws) -> dict[str, Any]:
    plain = {part.name: getattr(draws, part.name) for part in fields(draws) if part.name not in _OWN_FORM}
    rounds = draws.rounds and {name: _text(values) for name, values in vars(draws.rounds).items()}
    return plain | {"purpose": asdict(draws.purpose), "rounds": rounds, "earlier": draws.earlier}


def _plain_frame(frame: Frame) -> Mapping[str, Any]:
    scores = {name: _text(values) for name, values in frame.scores.items()}
    return {name: _text(values) for name, values in frame.arrays().items()} | {"scores": scores}


def _text(values: NDArray[Any]) -> str:
    """The array's type and its compressed bytes, which are the same on any machine."""
    values = values.astype(values.dtype.newbyteorder("<"))
    return f"{values.dtype.str}:{base64.b64encode(zlib.compress(values.tobytes(), 1)).decode()}"


def _array(text: str) -> Any:
    kind, _, packed = text.partition(":")
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), kind).copy()
