"""The folder in which a project keeps its ratings and draws, as JSON Lines files that only grow.

Each file has one writer, so the folder can be committed, and two branches merge without a conflict.
"""

import codecs
import json
import os
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from llmeval.errors import InputError

FORMAT_VERSION = 1
Kind = Literal["ratings", "draws", "criteria", "shown", "converted"]
# Numbers that change whenever a file does.
State = tuple[int, int, int]
_HEADER = json.dumps({"format": FORMAT_VERSION}).encode() + b"\n"


class Folder:
    """One writer's access to the folder. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own_files: dict[Kind, tuple[Path, State]] = {}  # Each as we left it.
        self._lock = threading.Lock()

    def append(self, kind: Kind, records: Iterable[Mapping[str, Any]]) -> None:
        """Add records, which are on disk when this returns."""
        lines = "".join(json.dumps(record, allow_nan=False) + "\n" for record in records).encode()
        if not lines:
            return
        with self._lock:
            try:
                if not self._continue_file(kind, lines):
                    self._start_file(kind, lines)
            except OSError as error:
                raise InputError(
                    f"Cannot write to {self.path}: {error.strerror}. Check its permissions and free space."
                ) from None

    def last_written(self, kind: Kind) -> dict[Path, State]:
        """This writer's file as it left it, if it has one."""
        with self._lock:
            return dict([self._own_files[kind]]) if kind in self._own_files else {}

    def _continue_file(self, kind: Kind, lines: bytes) -> bool:
        """Whether our file took the lines. Once git has replaced it, two branches must not both add to it."""
        if kind not in self._own_files:
            return False
        file, state = self._own_files.pop(kind)
        with suppress(FileNotFoundError), file.open("r+b") as stream:
            if _state(os.fstat(stream.fileno())) != state:
                return False
            stream.seek(0, os.SEEK_END)
            stream.write(lines)
            stream.flush()
            os.fsync(stream.fileno())
            if (state := _state(os.fstat(stream.fileno()))) == _state(file.stat()):
                self._own_files[kind] = file, state
                return True
        return False

    def _start_file(self, kind: Kind, lines: bytes) -> None:
        file = self.path / kind / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(_HEADER + lines)
            stream.flush()
            os.fsync(stream.fileno())
            self._own_files[kind] = file, _state(os.fstat(stream.fileno()))
        # A new file outlasts a power cut only with its entry in the folder. Windows cannot sync that.
        for folder in (file.parent, self.path, self.path.parent):
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def states(self, kind: Kind) -> dict[Path, State]:
        """The files in the order of their names."""
        folder, found = self.path / kind, {}
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
        for entry in entries:
            # Editors and macOS leave hidden files of their own beside ours.
            if entry.name.endswith(".jsonl") and not entry.name.startswith("."):
                with suppress(FileNotFoundError):
                    found[folder / entry.name] = _state(entry.stat())
        return found

    def files(self, kind: Kind) -> list[Path]:
        return list(self.states(kind))

    def read(self, kind: Kind) -> list[dict[str, Any]]:
        """Every writer's records."""
        return [record for file in self.files(kind) for record in _records(file)]


def _state(status: os.stat_result) -> State:
    return status.st_ino, status.st_size, status.st_mtime_ns


def damaged(file: Path, line: int) -> InputError:
    return InputError(f"{file}, line {line}, is damaged. Restore the file from git or a copy.")


def whole_lines(file: Path) -> bytes:
    """A file's lines after the first, which gives its format. One that a crash cut short is left out."""
    try:
        text = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from None
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    end = text.rfind(b"\n") + 1
    # An editor may have taken the last line's ending, and nothing else.
    text = text + b"\n" if end < len(text) and _record(text[end:]) is not None else text[:end]
    if text.startswith(_HEADER):
        return text[len(_HEADER) :]
    header, _, lines = text.partition(b"\n")
    version = (_record(header) or {}).get("format")
    if text and not isinstance(version, int):
        raise damaged(file, 1)
    if text and version != FORMAT_VERSION:
        raise InputError(f"{file} was written by a later version. Upgrade llmeval to read it.")
    return lines


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _records(file: Path) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(whole_lines(file).split(b"\n"), 2):
        if line.strip():
            if (record := _record(line)) is None:
                raise damaged(file, number)
            records.append(record)
    return records
