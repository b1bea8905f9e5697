"""Import Inspect's logs: one JSON document, or an `.eval` zip with a member for each sample."""

import json
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from llmeval.errors import InputError
from llmeval.scores.formats.limits import check_zip, reading
from llmeval.scores.harnesses.log import Log, content_text, metadata_columns
from llmeval.scores.schema import question_hash
from llmeval.scores.transcripts import MESSAGES, Message, chat_messages
from llmeval.scores.values import cell_text

STOPPING_MANAGER = "llmeval"
_VERSION = 2
_ZSTANDARD = 93
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_STATUSES = {"max_tokens": "truncated", "model_length": "truncated", "content_filter": "refused"}
# Options that change how requests are sent, and not what the model answers.
_TRANSPORT = (
    "max_connections",
    "adaptive_connections",
    "max_retries",
    "timeout",
    "attempt_timeout",
    "batch",
    "cache",
    "cache_prompt",
)


def is_log(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("eval"), dict) and "version" in document


def _member(archive: zipfile.ZipFile, file: IO[bytes], name: str) -> Any:
    entry = archive.getinfo(name)
    if entry.compress_type != _ZSTANDARD:
        return json.loads(archive.read(entry))
    # zipfile reads Zstandard only from Python 3.14. The data follow a 30-byte header and two sized fields.
    file.seek(entry.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    return json.loads(pa.decompress(file.read(entry.compress_size), entry.file_size, "zstd", asbytes=True))


def read_archive(path: Path) -> Log:
    with reading(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        check_zip(path, archive, "convert it with `inspect log convert --to json`")
        names = dict.fromkeys(archive.namelist())
        # A run that was killed never wrote its header.
        header = _member(archive, file, "header.json" if "header.json" in names else "_journal/start.json")
        samples = (name for name in names if name.startswith("samples/") and name.endswith(".json"))
        return read_log(path, header, (_member(archive, file, name) for name in samples))


def score_value(value: Any) -> Any:
    """A score as Inspect's `value_to_float` reads it, except that we do not take the unreadable for 0."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
        return _GRADES.get(value, _WORDS.get(value.lower(), value))
    return value


def _scorers_that_call_a_model(sample: dict[str, Any]) -> Iterator[str]:
    scorer_of_span: dict[str | None, str | None] = {}
    step = None
    for event in sample.get("events") or sample.get("transcript", {}).get("events", ()):
        kind, scoring = event.get("event"), event.get("type") == "scorer"
        if kind == "span_begin":
            scorer_of_span[event["id"]] = scorer_of_span.get(event.get("parent_id")) or (
                event["name"] if scoring else None
            )
        elif kind == "step" and scoring:
            step = event["name"] if event["action"] == "begin" else None
        elif kind == "model" and (scorer := scorer_of_span.get(event.get("span_id")) or step):
            yield scorer


def _row(sample: dict[str, Any]) -> dict[str, Any]:
    attachments = sample.get("attachments") or sample.get("transcript", {}).get("content") or {}

    def resolved(content: Any) -> Any:
        if isinstance(content, list):
            return [resolved(part) for part in content]
        if isinstance(content, dict):
            return {name: value if name == "image" else resolved(value) for name, value in content.items()}
        linked = isinstance(content, str) and content.startswith("attachment://")
        return attachments.get(content.removeprefix("attachment://"), content) if linked else content

    given = resolved(sample["input"])
    asked = (
        given
        if isinstance(given, str)
        else [message["content"] for message in given if message["role"] == "user"][-1:]
    )
    question = asked if isinstance(asked, str) else "".join(content_text(part) or "" for part in asked)
    options = [f"{chr(ord('A') + at)}) {choice}" for at, choice in enumerate(sample.get("choices") or ())]
    choice = ((sample.get("output") or {}).get("choices") or [{}])[0]
    failed = sample.get("error") or sample.get("invalidation")
    row = {
        "item": sample["id"],
        "sample": sample.get("epoch", 1),
        "status": "failed" if failed else _STATUSES.get(choice.get("stop_reason"), "ok"),
        "prompt": "\n".join([content_text(given) or "", *options]),
        "response": None if failed else content_text(resolved(choice.get("message", {}).get("content", ""))),
        "reference": cell_text(sample.get("target")),
        "question_hash": question_hash(question),
    }
    messages = chat_messages(resolved(sample.get("messages"))) or []
    if _shows_more_than_a_reply(messages, given):
        row[MESSAGES] = cell_text(messages)
    return row | metadata_columns(sample.get("metadata"))


def _shows_more_than_a_reply(messages: list[Message], given: str | list[Message]) -> bool:
    """Whether the model called a tool or answered more than once.

    Otherwise the prompt and the response say it all, and equal responses to different prompts can tie.
    """
    earlier = 0 if isinstance(given, str) else sum(message["role"] == "assistant" for message in given)
    replies = [message for message in messages if message["role"] == "assistant"]
    return len(replies) > earlier + 1 or any("tool_calls" in reply for reply in replies)


def _unfinished(run: dict[str, Any], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The samples that a run stopped before, as failed: the slow and hard ones are the last to finish."""
    logged = {(str(row["item"]), row["sample"]) for row in rows}
    items = ((run.get("dataset") or {}).get("sample_ids") or ()) if rows else ()
    epochs = range(1, ((run.get("config") or {}).get("epochs") or 1) + 1)
    planned = ((item, epoch) for item in items for epoch in epochs)
    return [
        {"item": item, "sample": epoch, "status": "failed"}
        for item, epoch in planned
        if (str(item), epoch) not in logged
    ]


def read_log(path: Path, header: dict[str, Any], samples: Iterable[dict[str, Any]]) -> Log:
    if header["version"] > _VERSION:
        raise InputError(f"{path} has version {header['version']} of Inspect's format. Upgrade llmeval.")
    stopping = (header.get("results") or {}).get("early_stopping") or {}
    if stopping.get("manager") == STOPPING_MANAGER and stopping["early_stops"]:
        raise InputError(
            f"{path} stopped early, and its samples alone would overstate the evidence. Use the table that "
            f"records its draws in its place: {stopping['metadata']['table']}."
        )
    run = header["eval"]
    started = run["created"][:19].replace(":", "-")
    identity = f"{run['model']} {run['task']} {run.get('task_id') or path}"
    log = Log(path, run["model"], run["task"], run.get("run_id") or started, started, identity)
    log.task_args = run.get("task_args") or {}
    log.settings = {
        name: value
        for name, value in (run.get("model_generate_config") or {}).items()
        if name not in _TRANSPORT
    }
    log.settings |= {name: run[name] for name in ("model_args", "solver", "solver_args") if run.get(name)}
    for position, sample in enumerate(samples):
        log.rows.append(_row(sample))
        if log.rows[-1]["status"] == "failed":
            continue
        calling = set(_scorers_that_call_a_model(sample))
        for scorer, score in (sample.get("scores") or {}).items():
            value = score["value"]
            parts = (
                {f"{scorer}.{key}": part for key, part in value.items()}
                if isinstance(value, dict)
                else {scorer: value}
            )
            for name, part in parts.items():
                log.score(name, position, score_value(part))
            if scorer in calling or "model_graded" in scorer or "grading" in (score.get("metadata") or {}):
                log.model_graded.update(parts)
    status = header.get("status", "started")
    if status != "success":
        log.rows += _unfinished(run, log.rows)
        log.caveats.append(f"the run's status is {status!r}, so slow or hard samples may be missing")
    for result in (header.get("results") or {}).get("scores", ()):
        scorer = result.get("scorer", result["name"])
        name = scorer if scorer == result["name"] else f"{scorer}.{result['name']}"
        for metric in {"accuracy", "mean"} & result["metrics"].keys():
            if name not in log.reported or result.get("reducer") == "mean":
                log.reported[name] = result["metrics"][metric]["value"]
    return log
