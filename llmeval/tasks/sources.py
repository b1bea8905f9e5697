"""Fetch the rows of a task: from the Hugging Face Hub, or from local files.

Local files never go through `datasets`, which would report each load to a download counter, keep a
cached copy and take a second to import.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.formats.files import from_json, open_table, read_json
from llmeval.scores.source import Source
from llmeval.tasks.cells import EXPECTED_CALLS, without_nulls
from llmeval.tasks.definition import Origin

SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".gz")
_SPLIT_NAMES = {"validation": "validation|valid|val|dev", "dev": "validation|valid|val|dev"}


def local_tables(path: Path, origin: Origin, split: str, columns: Collection[str]) -> Iterator[Source]:
    """The table in a file, or a split's tables in a folder.

    The folder may be laid out as on the Hub, or as the data set's authors did.
    """
    if not path.is_dir():
        yield open_table(path, columns)
        return
    in_split = re.compile(rf"(?<![a-z])(?:{_SPLIT_NAMES.get(split, re.escape(split))})(?![a-z])")
    names = (file.relative_to(path) for file in path.rglob("*") if file.suffix.lower() in SUFFIXES)
    found = sorted(
        (name for name in names if in_split.search(name.as_posix()) and name.parts[0][0] != "."),
        key=Path.as_posix,
    )
    by_config = {config: [name for name in found if config in name.parts] for config in origin.configs}
    if any(by_config.values()):
        if missing := [config for config, files in by_config.items() if not files]:
            raise InputError(
                f"{path} has no {split} file for {', '.join(missing)}, so items would get other ids. Add it."
            )
        found = [name for files in by_config.values() for name in files]
    elif len({re.sub(r"\d+", "", name.as_posix()) for name in found}) > 1:
        listed = ", ".join(name.as_posix() for name in found[:5])
        raise InputError(f"{path} has several files for the split {split!r}: {listed}. Name one of them.")
    if not found:
        raise InputError(f"{path} has no file with {split!r} in its path. Name the file, or another split.")
    if all(name.suffix == ".json" and name.stem.isdigit() for name in found):  # One file for each problem.
        table = from_json(path, [read_json(path / name)[0] for name in found])
        table.frame.index = pd.Index([name.as_posix() for name in found])
        yield table
    else:
        yield from (open_table(path / name, columns) for name in found)


def hub_tables(origin: Origin, split: str) -> list[Source]:
    """One table for each config, in the task file's order."""
    import datasets

    tables = []
    counted, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, False
    try:
        for config in origin.configs or (None,):
            rows = datasets.load_dataset(origin.hub, config, split=split, revision=origin.revision)
            name = " ".join(filter(None, (origin.hub, config, split)))
            tables.append(table := from_json(Path(name), rows.to_list()))
            if EXPECTED_CALLS in table.frame:  # The Hub keeps its rows in Parquet.
                table.frame[EXPECTED_CALLS] = table.frame[EXPECTED_CALLS].map(without_nulls)
    except Exception as error:  # datasets, its HTTP client and Arrow share no base class.
        raise InputError(
            f"Cannot load {origin.hub} ({split}) from the Hugging Face Hub: {str(error).rstrip('.')}. "
            "To use a local copy, give its path with --data."
        ) from error
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted
    return tables
