"""The closing sections: what the results assume, and where they come from."""

import hashlib
import json
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmeval import __version__
from llmeval.analysis.rank import Ranking
from llmeval.arrays import Bools
from llmeval.checks.comparison import Comparison
from llmeval.databases import refuse_database
from llmeval.report.elements import Bullets, NamedValues, Section
from llmeval.report.findings import Findings
from llmeval.rows import Coded, n_missing
from llmeval.runs.store import FORMAT_VERSION
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.schema import ANALYSED, DIGESTS, judge_columns
from llmeval.scores.values import failed_rows
from llmeval.text import counted, listing

# Addresses and prompts stay in run.json: a report travels further than a run's folder.
_MODEL_SETTINGS = ("model", "version", "temperature", "top_p", "max_tokens", "max_completion_tokens", "seed")
_FAILURES = {
    "unknown": "A failed request may have been good or bad. It can delay a verdict, and cannot cause one.",
    "wrong": "A failed request is as bad as the worst response.",
    "ignore": "Failed requests are left out, as if failing had nothing to do with the item. If hard items "
    "fail more often, the results are too good.",
}


def assumptions(findings: Findings) -> Section:
    options, table = findings.options, findings.table
    judge = findings.account.design.judge
    values = f"scores of the judge “{judge}”" if judge else "labels"
    said = [f"The {values} are taken as the truth. Their own mistakes are not in any range."]
    said += [
        *map(findings.worded, _on_the_draw(findings)),
        _on_the_scope(findings),
        *_on_missing_values(findings),
    ]
    if "task" in table and table["task"].nunique() > 1:
        said.append(
            "Each task counts the same."
            if options.macro
            else "Each item counts the same, so larger tasks count for more."
        )
    if isinstance(findings.ranking, Ranking) and "rating" in findings.ranking.models:
        said.append(
            "A rating gives each model one strength, so it cannot show a model that does unusually well "
            "against one opponent."
        )
    if "opponent" in table:
        said.append("A win rate depends on the opponents that a model met. A tie counts as half of a win.")
    if judge_columns(table):
        which = "Another" if judge else "The"
        said.append(f"{which} judge need not be accurate or fair. A poor one leaves the ranges wide.")
    if findings.live and findings.checks:
        said.append("The guardrails' ranges are approximate, and can be too narrow for rare, extreme values.")
    chosen = "The checks" if findings.gate else "The models, the margin and the test"
    said.append(
        f"{chosen} were chosen before the results were seen."
        if options.sequential or findings.stopped
        else f"{'The checks' if findings.gate else 'The test'} and the number of labels were chosen before "
        "the results were seen. Adding labels until a result appears needs the sequential test."
    )
    return Section("Assumptions", [Bullets(said)], background=True)


def _on_the_draw(findings: Findings) -> list[str]:
    result, opened = findings.comparison, findings.opened
    split = isinstance(result, Comparison) and not result.paired
    if findings.live:
        drawn = "The experiment drew the items to label. Labels and corrections were made blind to the model."
        return [drawn, "Chance alone decided which model served a request or a user."] if split else [drawn]
    said = []
    if split:
        said.append("The models answered different items, assigned by chance and listed in time order.")
    if findings.stopped:
        return ["The items were drawn at random, by chances that the table records."]
    if opened is None or not opened.count("model", where=_not_drawn).total():
        return said
    if "label_prob" in findings.table:
        return ["Rows were drawn for labeling at random, by chances that the table records.", *said]
    drawn = (
        "The labeled items were drawn at random. Rates that differ by task or score are looked for and "
        "corrected. Picking items by whether the response looked right would bias the results, and cannot "
        "be detected."
    )
    return [drawn, *said]


def _not_drawn(part: Coded) -> Bools:
    return np.asarray(np.isnan(part.rows.labels) & ~part.failed & ~part.skipped)


def _on_the_scope(findings: Findings) -> str:
    if findings.live:
        unit = findings.statuses[0].unit
        mean = "the traffic" if unit == "item" else f"the users ({unit})"
        return f"The difference is the average over {mean} so far. Later traffic may differ."
    if findings.stopped:
        return "The results stand for all of the items, and not only for those that were drawn."
    if findings.options.fresh_tries:
        return "The results are about exactly these items, and each sample is an independent try."
    if findings.options.population == "finite":
        return "The results are about exactly these responses, and say nothing of other items or tries."
    unit = findings.opened.unit if findings.opened else "item"
    return f"Each {unit} is an independent draw, and the results are about others like them."


def _on_missing_values(findings: Findings) -> list[str]:
    opened, table, said = findings.opened, findings.table, []
    if failed_rows(table).any() or (opened and opened.count("model", where=attrgetter("failed")).total()):
        said.append(_FAILURES[findings.options.failures])
    if opened and n_missing(opened) and opened.options.bounds is None:
        said.append("A missing value is no more extreme than the most extreme one in the table.")
    return said


def provenance(findings: Findings, paths: Sequence[Path]) -> Section:
    table, options = findings.table, findings.options
    sizes = [counted(len(table), "response"), counted(len(findings.models), "model")]
    value, judge = ("score", "other judge") if findings.account.design.judge else ("label", "judge")
    sizes += [counted(table["label"].count(), value), counted(len(judge_columns(table)), judge)]
    methods = () if isinstance(findings.estimates, str) else findings.estimates["method"]
    statuses = table["status"].value_counts().to_dict() if "status" in table else {}
    facts = {
        "Source": ", ".join(map(_name, paths)) or ("An experiment" if findings.live else "A table in memory"),
        "Contents": listing(sizes),
        "Incomplete responses": _faults(statuses),
        "Fingerprint of the scores": _fingerprint(table),
        "Estimators": ", ".join(sorted(set(methods) - {"none"})),
        "Test": _test(findings),
        "Options": _settings({"alpha": options.alpha, "seed": options.seed} | options.chosen()),
        "Written by": f"llmeval {__version__}",
    }
    runs = [NamedValues(_run_facts(path.parent)) for path in paths if path.name == RUN_TABLE]
    known = NamedValues([(name, fact) for name, fact in facts.items() if fact])
    return Section("Provenance", [known, *runs], background=True)


def _test(findings: Findings) -> str:
    result = findings.comparison
    if not isinstance(result, Comparison):
        return ""
    kind = "sequential" if findings.options.sequential or findings.stopped else "fixed-sample"
    design = f"{kind}, {'paired' if result.paired else 'unpaired'}"
    return design if findings.live else f"{design}, {result.method}"


def _name(path: Path) -> str:
    """The file's name, without the folders above it, which may name a person."""
    path = path.resolve()
    return f"{path.parent.name}/{path.name}" if path.name == RUN_TABLE else path.name


def _fingerprint(table: pd.DataFrame) -> str:
    """A hash of the table's ids, labels and scores, which does not depend on the order of its rows."""
    names = sorted(ANALYSED.intersection(table.columns) - {*DIGESTS}) + judge_columns(table)
    rows = np.sort(pd.util.hash_pandas_object(table[names], index=False).to_numpy())
    return hashlib.sha256(rows.tobytes()).hexdigest()[:16]


def _faults(statuses: dict[Any, Any]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in statuses.items() if status != "ok" and count)


def _settings(values: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        return type(value).__name__ if hasattr(value, "fit") else str(value)

    return ", ".join(f"{name}={shown(value)}" for name, value in values.items() if value is not None)


def _run_facts(folder: Path) -> list[tuple[str, str]]:
    name = folder.resolve().name
    try:
        refuse_database(folder / "run.json")
        record = json.loads((folder / "run.json").read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            return [("Run", f"{name}: its run.json comes from a newer llmeval. Upgrade to show it.")]
        items, task, responses = record["items"], record["task"], record["responses"]
        ended = f"{name}, ended {record['finished']}, with {items['done']:,} of {items['planned']:,} items"
        facts = [("Run", ended)]
        if task:
            facts.append(("Task", _settings(task)))
        if responses:
            source = Path(responses["source"]).name
            facts.append(("Recorded responses", _settings(responses | {"source": source})))
        facts.append(("Models", " · ".join(map(_model, record["models"]))))
        facts += [("Reference model", _model(model)) for model in record["reference_models"]]
        for judge in record["judges"]:
            asked = f"; asked of {_model(judge['model'])}" if "model" in judge else ""
            unscored = f"{judge['missing']:,} of {judge['rows']:,} rows unscored"
            facts.append(("Judge", f"{judge['name']}, in the column “{judge['column']}”; {unscored}{asked}"))
        if record["grader_timeouts"]:
            facts.append(("Grader", f"{counted(record['grader_timeouts'], 'comparison')} timed out"))
        facts.append(("Run settings", _settings(record["settings"])))
        return [*facts, ("Versions", _settings(record["versions"]))]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return [("Run", f"{name}: its run.json cannot be read.")]


def _model(model: dict[str, Any]) -> str:
    served = f"served by {', '.join(model['served_by'])}" if model.get("served_by") else ""
    settings = _settings({name: model.get(name) for name in _MODEL_SETTINGS})
    return "; ".join(filter(None, [model["name"], settings, served, _faults(model.get("statuses", {}))]))
