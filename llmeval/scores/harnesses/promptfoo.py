"""Import promptfoo's results (`promptfoo eval --output results.json`, version 3)."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmeval.errors import InputError
from llmeval.scores.harnesses.log import Log, content_text, metadata_columns
from llmeval.scores.schema import question_hash
from llmeval.text import counted

_VERSION = 3
_PROVIDER_ERROR = 2
# A longer label is the prompt's own text, and would make an unreadable model name.
_SHORT_LABEL = 40
# Assertions that a language model, an embedding or a classifier decides.
_MODEL_GRADED = (
    "agent-rubric",
    "answer-relevance",
    "classifier",
    "context-",
    "conversation-relevance",
    "factuality",
    "g-eval",
    "llm-rubric",
    "model-graded-",
    "moderation",
    "pi",
    "promptfoo:redteam:",
    "search-rubric",
    "select-best",
    "similar",
    "trajectory:goal-success",
)


def is_results(document: Any) -> bool:
    summary = document.get("results") if isinstance(document, dict) else None
    return isinstance(summary, dict) and {"version", "results", "stats"} <= summary.keys()


def is_result_lines(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and {"promptIdx", "testIdx", "provider"} <= first.keys()


def _type(check: dict[str, Any]) -> str:
    return str((check.get("assertion") or {}).get("type", ""))


def _is_model_graded(check: dict[str, Any]) -> bool:
    return _type(check).removeprefix("not-").startswith(_MODEL_GRADED)


def _checks(result: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A result's assertions. A set stands for its members, which follow it, unless a model grades one."""
    listed = iter((result.get("gradingResult") or {}).get("componentResults") or ())
    for check in filter(None, listed):
        members = [it for _, it in zip(check.get("componentResults") or (), listed, strict=False)]
        yield from members if any(map(_is_model_graded, members)) else [check]


def _score(log: Log, position: int, result: dict[str, Any]) -> None:
    checks = list(_checks(result))
    graded = defaultdict(list)
    for check in filter(_is_model_graded, checks):
        broken = (check.get("metadata") or {}).get("graderError")
        graded[check["assertion"].get("metric") or _type(check)].append(
            float("nan") if broken else check["score"]
        )
    for name, scores in graded.items():
        log.model_graded.add(name)
        log.score(name, position, sum(scores) / len(scores))
    for name, score in (result.get("namedScores") or {}).items():
        if name not in graded:
            log.score(name, position, score)
    # A person's rating in the viewer overrides the assertions.
    trusted = [it for it in checks if _type(it) == "human"]
    if not trusted and not graded:
        trusted = [{"pass": result["success"], "score": result["score"]}]
    trusted = trusted or [
        it for it in checks if not _is_model_graded(it) and (it.get("assertion") or {}).get("weight") != 0
    ]
    if trusted:
        log.score("pass", position, all(it["pass"] for it in trusted))
        log.score("score", position, sum(it["score"] for it in trusted) / len(trusted))


def _model_names(columns: dict[int, list[dict[str, Any]]]) -> dict[int, str]:
    """A model is a provider with a prompt."""
    prompts = list(dict.fromkeys(results[0]["prompt"].get("label") for results in columns.values()))
    names = {}
    for column, results in columns.items():
        provider, label = results[0]["provider"], results[0]["prompt"].get("label")
        names[column] = provider.get("label") or provider["id"]
        if len(prompts) > 1:
            short = label and len(label) <= _SHORT_LABEL and "{{" not in label and "\n" not in label
            names[column] += f"/{label}" if short else f"/prompt{prompts.index(label) + 1}"
    counts = Counter(names.values())
    return {column: name if counts[name] == 1 else f"{name}#{column + 1}" for column, name in names.items()}


def _written(values: dict[str, Any]) -> dict[str, Any]:
    """Variables without those that promptfoo adds at run time."""
    return {name: it for name, it in values.items() if not name.startswith("_") and name != "sessionId"}


def read_results(path: Path, document: Any) -> list[Log]:
    summary = document["results"] if is_results(document) else {"version": _VERSION, "results": document}
    if summary["version"] != _VERSION:
        raise InputError(
            f"{path} has version {summary['version']} of promptfoo's results, and llmeval reads version "
            f"{_VERSION}. Export it again with a current promptfoo."
        )
    columns = defaultdict(list)
    # With --repeat a test comes again under a new testIdx, so it is known by its content.
    items: dict[str, int] = {}
    item_of_test = {}
    for result in sorted(summary["results"], key=lambda it: it["testIdx"]):
        columns[result["promptIdx"]].append(result)
        if result["testIdx"] not in item_of_test:
            test = result.get("testCase") or {}
            variables = json.dumps(_written(test.get("vars") or result.get("vars") or {}), sort_keys=True)
            content = json.dumps([variables, test.get("description"), test.get("assert")], sort_keys=True)
            item_of_test[result["testIdx"]] = items.setdefault(content, len(items)), question_hash(variables)
    started = summary.get("timestamp", "")[:19].replace(":", "-")
    run = summary.get("timestamp") or str(path)
    logs = []
    for column, model in _model_names(dict(sorted(columns.items()))).items():
        log = Log(path, model, None, run, started, f"{run} {column}", usual_metric="pass")
        seen = Counter[int]()
        unchecked = 0
        for position, result in enumerate(columns[column]):
            item, question = item_of_test[result["testIdx"]]
            response = result.get("response") or {}
            failed = result.get("failureReason") == _PROVIDER_ERROR or (
                not result.get("gradingResult") and result.get("error")
            )
            status = "truncated" if response.get("finishReason") == "length" else "ok"
            row = {
                "item": item,
                "sample": seen[item],
                "status": "failed" if failed else status,
                "prompt": content_text(result["prompt"].get("raw")),
                "response": None if failed else content_text(response.get("output", "")),
                "question_hash": question,
            }
            log.rows.append(row | metadata_columns((result.get("testCase") or {}).get("metadata")))
            seen[item] += 1
            if not failed:
                _score(log, position, result)
                unchecked += (result.get("gradingResult") or {}).get("reason") == "No assertions"
        if unchecked:
            log.caveats.append(
                f"promptfoo passed {counted(unchecked, 'response')} of {model} with no assertion"
            )
        logs.append(log)
    return logs
