"""The folder in which a project keeps its ratings and draws, as JSON Lines files that only grow.

Each file has one writer, so the folder can be committed, and two branches merge without a conflict.
"""

import json
import os
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from llmeval.errors import InputError

FORMAT_VERSION = 1
Kind = Literal["ratings", "draws", "criteria"]


class Folder:
    """One writer's access to the folder. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own_files: dict[Kind, tuple[Path, int]] = {}  # Each with the size at which we left it.
        self._lock = threading.Lock()

    def append(self, kind: Kind, records: Iterable[Mapping[str, Any]]) -> None:
        """Add records, which are on disk when this returns."""
        lines = "".join(json.dumps(record, allow_nan=False) + "\n" for record in records)
        if not lines:
            return
        with self._lock:
            file, size = self._own_files.pop(kind, (None, 0))
            # If git has replaced or removed our file, two branches must not both add to it.
            if file is None or not file.is_file() or file.stat().st_size != size:
                file = self.path / kind / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.jsonl"
                lines = json.dumps({"format": FORMAT_VERSION}) + "\n" + lines
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("ab") as stream:
                    stream.write(lines.encode())
                    stream.flush()
                    os.fsync(stream.fileno())
                    self._own_files[kind] = file, stream.tell()
            except OSError as error:
                raise InputError(
                    f"Cannot write to {self.path}: {error.strerror}. Check its permissions and free space."
                ) from None

    def files(self, kind: Kind) -> list[Path]:
        return sorted((self.path / kind).glob("*.jsonl"))

    def read(self, kind: Kind) -> list[dict[str, Any]]:
        """Every writer's records. A last line that a crash cut short was never acknowledged."""
        return [record for file in self.files(kind) for record in _records(file)]


def _records(file: Path) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(file.read_bytes().split(b"\n")[:-1], 1):
        try:
            records.append(json.loads(line))
        except ValueError:
            raise InputError(
                f"{file}, line {number}, is damaged. Restore the file from git or a copy."
            ) from None
    if records and records[0].get("format") != FORMAT_VERSION:
        raise InputError(f"{file} was written by a later version. Upgrade llmeval to read it.")
    return records[1:]
