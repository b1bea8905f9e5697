"""Give the table of a run of format 1 or 2 the versions of its judges, which only its run.json records."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from llmeval.scores.schema import short_hash
from llmeval.scores.source import Source
from llmeval.scores.versions import version_column

# What those formats say of a judge's model beside the fields of its requests.
_BESIDE_THE_REQUEST = {
    *("name", "version", "system", "base_url", "input_price", "output_price", "requested", "new_tokens"),
    *("prompt_tokens", "completion_tokens", "longest_prompt", "cut_prompts", "statuses", "served_by"),
    *("stored_fingerprints", "new_fingerprints", "dropped", "last_failure"),
}


def add_recorded_versions(source: Source, folder: Path) -> None:
    """The versions are those that a run gives the same judges now. A function's cannot be known."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        for column, version in _versions(json.loads((folder / "run.json").read_bytes())):
            if column in source.frame and version_column(column) not in source.frame:
                source.frame[version_column(column)] = version


def _versions(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for judge in record["judges"] if record["format_version"] <= 2 else ():
        if "base_url" in (model := judge.get("model", {})):
            settings = {key: judge[key] for key in ("kind", "prompt", "verdicts", "against") if key in judge}
            body = {key: value for key, value in model.items() if key not in _BESIDE_THE_REQUEST}
            behaviour = [model.get("system"), model.get("version"), body]
            yield judge["column"], short_hash(settings, [judge["scale"], behaviour])
