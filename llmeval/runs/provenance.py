"""Say what a run did: its provenance in run.json, and notes on whatever went wrong."""

import hashlib
import json
import logging
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from llmeval import __version__
from llmeval.databases import refuse_database
from llmeval.errors import InputError
from llmeval.runs.calls import Usage
from llmeval.runs.job import Job, Row
from llmeval.runs.model import GENERATED, Model
from llmeval.runs.score_table import one_scale, scorer_columns
from llmeval.runs.store import FORMAT_VERSION
from llmeval.scores.formats.write import replacing
from llmeval.text import counted, printable

RECORD = "run.json"
_LIBRARIES = ("openai", "datasets", "math-verify", "pandas", "numpy")
# Characters of an exception's message that a note shows.
_LONGEST_CAUSE = 300

notes = logging.getLogger("llmeval")
Record = dict[str, Any]


def describe_run(
    job: Job, rows: Sequence[Row], usage: Mapping[Model, Usage], settings: Record, timeouts: int
) -> Record:
    def asked(model: Model) -> Record:
        counts = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in vars(usage[model]).items()
        }
        return model.settings() | {name: value for name, value in counts.items() if value is not None}

    by_model: dict[str, list[Row]] = {name: [] for name in job.names}
    for row in rows:
        by_model[row.model].append(row)

    def outcome(own: list[Row]) -> Record:
        unread = sum(row.status == "ok" and row.answer is None and row.label is not None for row in own)
        return {
            "statuses": Counter(row.status for row in own),
            "no_answer": 0 if job.grader else job.task and unread,
        }

    live = {model.label: asked(model) for model in job.models}
    task, first = job.task, next(iter(job.items.values()))
    judges = []
    for column in job.judges:
        against = getattr(column.judge, "against", None) if column.model is None else None
        scores = [row.scores[column.name] for row in rows if row.status != "failed" and row.model != against]
        values, scale = one_scale(scores)
        judges.append(
            {"name": column.judge.name, "column": column.name, **column.judge.settings()}
            | {
                "version": column.version(scale),
                "scale": scale,
                "missing": int(np.isnan(values).sum()),
                "rows": len(scores),
            }
            | ({"model": asked(column.model)} if column.model else {})
        )
    return {
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "task": task
        and {"name": task.name, "split": task.split, "grader": task.grader, "fingerprint": task.fingerprint},
        "responses": job.recorded and {"source": job.recorded.name, "fingerprint": _fingerprint(job)},
        "settings": settings,
        "items": {"planned": len(job.items), "done": len({row.position for row in rows})},
        "first_prompt": task.messages(first, job.shots) if task and job.asked else None,
        "prompt_template": task and task.prompt.template,
        "models": [live.get(name, {"name": name}) | outcome(own) for name, own in by_model.items()],
        "reference_models": [asked(model) for model in job.references],
        "judges": judges,
        "grader": job.grader and {"name": job.grader.name, "version": job.grader.fingerprint},
        "scorers": [
            {"name": scorer.name, "version": scorer.fingerprint, "columns": scorer_columns(scorer, rows)}
            for scorer in job.scorers
        ],
        "missing_values": _missing_values(job, rows),
        "grader_timeouts": timeouts,
        "versions": {"llmeval": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
    }


def _missing_values(job: Job, rows: Sequence[Row]) -> list[Record]:
    """For the grader, each scorer and each judge's function that left values missing: how many, and why."""
    sources = {"label": f"Grader {job.grader.name if job.grader else job.task and job.task.grader}"}
    sources |= {scorer.name: f"Scorer {scorer.name}" for scorer in job.scorers}
    sources |= {column.name: f"Judge {column.judge.name}" for column in job.judges}
    found, answered = [], sum(row.status != "failed" for row in rows)
    for column, source in sources.items():
        if lacking := [row for row in rows if column in row.problems]:
            first = lacking[0]
            where = {
                "item": job.items[first.position].id,
                "model": first.model,
                "cause": first.problems[column],
            }
            found.append(
                {"of": source, "column": column, "count": len(lacking), "rows": answered, "first": where}
            )
    return found


def read_record(path: Path) -> Record:
    """The record that a run would replace, which must be an earlier run's. Empty if there is none."""
    if not path.exists():
        return {}
    refuse_database(path)
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        last: Record = json.loads(path.read_bytes())
        if last["format_version"] and last["versions"]["llmeval"] and isinstance(last["settings"], dict):
            return last
    raise InputError(
        f"{path} is not a file that a run wrote, and would be lost. Move it, or use another folder."
    )


def first_items_limit(last: Record) -> int | None:
    """The limit of a folder that release 0.1.0 began, where it meant the first items."""
    limit: int | None = last.get("settings", {}).get("limit")
    return limit if last.get("first_items", last.get("format_version") == 1) else None


def write_record(record: Record, path: Path, last: Record) -> None:
    record["earlier_versions"] = _earlier_versions(last)
    with replacing(path) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")


def _earlier_versions(last: Record) -> dict[str, str]:
    """The versions made up for functions in earlier runs, with their names, oldest first.

    Without its version, a function's earlier responses and the labels on them could not be brought back.
    """
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        functions = ((name, model.get("function")) for name, model in _named_models(last))
        made_up = {GENERATED + code: name for name, code in functions if code}
        return dict(last.get("earlier_versions", {})) | made_up
    return {}


def _named_models(record: Record) -> list[tuple[str, Record]]:
    models = [(model["name"], model) for model in record["models"] + record["reference_models"]]
    judges = [(f"Judge {judge['name']}", judge["model"]) for judge in record["judges"] if "model" in judge]
    return models + judges


def tell_user(record: Record) -> None:
    functions = {f"Judge {judge['name']}" for judge in record["judges"] if judge["kind"] == "function"}
    for name, model in _named_models(record):
        _tell_about_model(name, model, tell_failures=name not in functions)
    for missing in record["missing_values"]:
        first = missing["first"]
        size = f"{missing['count']:,} of {missing['rows']:,} rows"
        counts = "" if missing["of"] in functions else " They count at their worst."
        notes.warning(
            f"{missing['of']}: {size} unscored.{counts} The first is "
            + printable(f"item {first['item']} of {first['model']}: {first['cause'][:_LONGEST_CAUSE]}")
        )
    for judge in record["judges"]:
        if judge["missing"] and judge["kind"] != "function":
            cause = "no reply, or no readable verdict" if "model" in judge else "no answer to compare with"
            notes.warning(
                f"Judge {judge['name']}: {judge['missing']:,} of {judge['rows']:,} rows unscored ({cause})."
            )
    served: dict[str, list[str]] = {}
    for model in record["models"]:
        if len(model.get("served_by", ())) == 1:
            (name,) = model["served_by"]
            served.setdefault(f"{name!r} at {model['base_url']}", []).append(model["model"])
    for server, names in served.items():
        if len(set(names)) > 1:
            notes.warning(
                f"{' and '.join(names)} were answered by one model, {server}. Check their names and URLs."
            )
    if timeouts := record["grader_timeouts"]:
        notes.warning(f"{counted(timeouts, 'comparison')} timed out, and counted as unequal.")


def _tell_about_model(name: str, model: Record, tell_failures: bool) -> None:
    statuses = Counter[str](model["statuses"])
    if "requested" in model:
        notes.info(
            f"{name}: {counted(model['requested'], 'new request')}, {model['new_tokens']:,} tokens; "
            f"{statuses.total() - min(model['requested'], statuses.total()):,} replies reused."
        )
    if faults := [
        status for status in ("truncated", "refused", "failed") if statuses[status] and tell_failures
    ]:
        counts = ", ".join(f"{statuses[status]:,} {status}" for status in faults)
        note = f"{name}: {counts}, of {statuses.total():,}."
        if "last_failure" in model:
            note += f" The same command retries the failures. The last: {model['last_failure']}"
        notes.warning(note)
    if model.get("no_answer"):
        notes.warning(
            f"{name}: the grader found no answer in {model['no_answer']:,} of "
            f"{counted(statuses['ok'], 'complete response')}. No answer is a wrong answer."
        )
    if model.get("dropped"):
        notes.warning(f"{name}: the server does not take {', '.join(model['dropped'])}, which was left out.")
    if len(model.get("served_by", ())) > 1:
        notes.warning(
            f"{name}: the replies come from different models: {', '.join(model['served_by'])}. "
            "To ask them all again, set a new version on the model, or use a new folder."
        )
    stored, new = model.get("stored_fingerprints", []), model.get("new_fingerprints", [])
    if stored and (changed := [fingerprint for fingerprint in new if fingerprint not in stored]):
        notes.warning(
            f"{name}: the server's system_fingerprint was {', '.join(stored)} for the stored replies, and is "
            f"now {', '.join(changed)}. If the model has changed, give it a new version or a new folder."
        )
    if model.get("cut_prompts"):
        notes.warning(
            f"{name}: the server seems to have cut {counted(model['cut_prompts'], 'prompt')} short. "
            "Raise its context length, and set a new version on the model."
        )


def _fingerprint(job: Job) -> str:
    digest = hashlib.sha256()
    for position, item in job.items.items():
        outputs = sorted((row.model, row.sample, row.status, row.text) for row in job.given.get(position, ()))
        for row in job.given.get(position, ()):
            own_context = job.cells.context(row) if job.cells.context_name else None
            digest.update(f"{job.cells.transcript(row) or ''}{own_context or ''}".encode())
        digest.update(json.dumps([item.id, item.question, outputs]).encode())
    return digest.hexdigest()[:16]
