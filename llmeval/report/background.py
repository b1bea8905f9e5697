"""The closing sections: what the results assume, and where they come from."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmeval import __version__
from llmeval.analysis.comparison import Comparison
from llmeval.report.blocks import Bullets, Facts, Section
from llmeval.report.findings import Findings
from llmeval.runs.store import FORMAT_VERSION
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.schema import ANALYSED, judge_columns
from llmeval.scores.stopped import is_stopped
from llmeval.text import counted, listing

# Addresses and prompts stay in run.json: a report travels further than a run's folder.
_MODEL_SETTINGS = ("model", "version", "temperature", "top_p", "max_tokens", "max_completion_tokens", "seed")


def assumptions(findings: Findings) -> Section:
    options, table = findings.options, findings.table
    said = ["The labels are taken as the truth. Their own mistakes are not in any range."]
    if findings.live:
        said.append(
            "The experiment drew the items to label. Labels and corrections were made blind to the model."
        )
        if isinstance(findings.comparison, Comparison) and not findings.comparison.paired:
            said.append("Each request went to one of the two models at random.")
    elif is_stopped(table):
        said.append("The items were drawn at random, by chances that the table records.")
    elif "label_prob" in table:
        said.append("Each row was drawn for labeling with the probability in its label_prob column.")
        said += findings.left_out
    else:
        said.append(
            "The labeled items were drawn at random. Picking them by whether the response looked right would "
            "bias the results, and cannot be detected."
        )
    if findings.live:
        said.append("The difference is the average over the traffic so far. Later traffic may differ.")
    elif options.population == "finite":
        said.append("The results are about exactly these items, and say nothing of others.")
    else:
        unit = "Clusters" if "cluster" in table else "Items"
        said.append(f"{unit} are independent draws, and the results are about items like them.")
    if "task" in table and table["task"].nunique() > 1:
        said.append(
            "Each task counts the same."
            if options.macro
            else "Each item counts the same, so larger tasks count for more."
        )
    if "opponent" in table:
        said.append("A win rate depends on the opponents that a model met. A tie counts as half of a win.")
    if judge_columns(table):
        said.append("The judge need not be accurate or fair. A poor one leaves the ranges wide.")
    said.append(
        "The models, the margin and the test were chosen before the results were seen."
        if options.sequential or is_stopped(table)
        else "The test and the number of labels were chosen before the results were seen. Adding labels "
        "until a result appears needs the sequential test."
    )
    return Section("Assumptions", [Bullets(said)], background=True)


def provenance(findings: Findings, paths: Sequence[Path]) -> Section:
    table, options = findings.table, findings.options
    sizes = [counted(len(table), "response"), counted(len(findings.models), "model")]
    sizes += [counted(table["label"].count(), "label"), counted(len(judge_columns(table)), "judge")]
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
    runs = [Facts(_run_facts(path.parent)) for path in paths if path.name == RUN_TABLE]
    known = Facts([(name, fact) for name, fact in facts.items() if fact])
    return Section("Provenance", [known, *runs], background=True)


def _test(findings: Findings) -> str:
    result = findings.comparison
    if not isinstance(result, Comparison):
        return ""
    kind = "sequential" if findings.options.sequential or is_stopped(findings.table) else "fixed-sample"
    return f"{kind}, {'paired' if result.paired else 'unpaired'}, {result.method}"


def _name(path: Path) -> str:
    """Without the folders above it, which may name a person."""
    path = path.resolve()
    return f"{path.parent.name}/{path.name}" if path.name == RUN_TABLE else path.name


def _fingerprint(table: pd.DataFrame) -> str:
    """The same for the same ids, labels and scores, in any order."""
    names = sorted(ANALYSED.intersection(table.columns)) + judge_columns(table)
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
