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
# Values of `failureReason`.
_FAILED_ASSERTION, _PROVIDER_ERROR = 1, 2
# What the PROMPTFOO_STRIP_* variables leave in place of a text.
_STRIPPED = ("[prompt stripped]", "[output stripped]")
# A longer label is the prompt's own text, and would make an unreadable model name.
_SHORT_LABEL = 40
_NO_ASSERTION = "no assertion checked them, though promptfoo counts them as passed"
_MIXED = (
    "their grading results were stripped, and their pass or fail includes a model's grade. Choose a named "
    "metric with --metric, or export without PROMPTFOO_STRIP_GRADING_RESULT"
)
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
        members = [member for _, member in zip(check.get("componentResults") or (), listed, strict=False)]
        yield from members if any(map(_is_model_graded, members)) else [check]


def _assertions(
    test: dict[str, Any], names: tuple[str, ...] = ()
) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """A test's assertions as they were written, each with the named metrics that it counts towards."""
    for assertion in test.get("assert") or ():
        own = (*names, *filter(None, [assertion.get("metric")]))
        yield from _assertions(assertion, own) if "assert" in assertion else [({"assertion": assertion}, own)]


def _score_without_grading(log: Log, position: int, result: dict[str, Any]) -> str | None:
    """Score a result whose assertions' own outcomes were stripped. Returns what it lacks, if anything."""
    written = list(_assertions(result.get("testCase") or {}))
    graded = [(check, names) for check, names in written if _is_model_graded(check)]
    trusted = {name for _, names in written for name in names} - {
        name for _, names in graded for name in names
    }
    for name, score in (result.get("namedScores") or {}).items():
        log.score(name, position, score)
        if graded and name not in trusted:
            log.model_graded.add(name)
    if not written:
        return _NO_ASSERTION
    if not graded:
        log.score("pass", position, result["success"])
        log.score("score", position, result["score"])
    elif not all(names for _, names in graded):
        name = _type(graded[0][0]) if len(written) == 1 else "overall"
        log.model_graded.add(name)
        log.score(name, position, result["score"])
    return _MIXED if 0 < len(graded) < len(written) else None


def _score(log: Log, position: int, result: dict[str, Any]) -> str | None:
    """Score a result. Returns why it has no label, if that needs saying."""
    if not result.get("gradingResult"):
        return _score_without_grading(log, position, result)
    checks = list(_checks(result))
    if not checks and result["gradingResult"].get("reason") == "No assertions":
        return _NO_ASSERTION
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
    trusted = [check for check in checks if _type(check) == "human"]
    if not trusted and not graded:
        trusted = [{"pass": result["success"], "score": result["score"]}]
    trusted = trusted or [
        check
        for check in checks
        if not _is_model_graded(check) and (check.get("assertion") or {}).get("weight") != 0
    ]
    if trusted:
        log.score("pass", position, all(check["pass"] for check in trusted))
        log.score("score", position, sum(check["score"] for check in trusted) / len(trusted))
    return None


def _model_names(columns: dict[int, list[dict[str, Any]]]) -> dict[int, str]:
    """A model's name for each prompt's number. A model is a provider with a prompt."""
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
    """A test's variables, without those that promptfoo adds at run time."""
    return {name: value for name, value in values.items() if not name.startswith("_") and name != "sessionId"}


def _text(content: Any) -> str | None:
    return None if content in _STRIPPED else content_text(content)


def _identity(result: dict[str, Any], repeats: int) -> tuple[str, str | None]:
    """What tells a test from the others, and the fingerprint of its variables if the log has them."""
    test = result.get("testCase") or {}
    variables = _written(test.get("vars") or result.get("vars") or {})
    asked = variables or _text(result["prompt"].get("raw")) or result["testIdx"] // repeats
    content = json.dumps([asked, test.get("description"), test.get("assert")], sort_keys=True)
    return content, question_hash(json.dumps(variables, sort_keys=True)) if variables else None


def _repeats(document: Any) -> int:
    """The value of --repeat. A test's repeats have consecutive numbers."""
    document = document if isinstance(document, dict) else {}
    options = document.get("runtimeOptions") or (document.get("config") or {}).get("evaluateOptions") or {}
    return int(options.get("repeat") or 1)


def read_results(path: Path, document: Any) -> list[Log]:
    summary = document["results"] if is_results(document) else {"version": _VERSION, "results": document}
    if int(summary["version"]) != _VERSION:
        raise InputError(
            f"{path} has version {summary['version']} of promptfoo's results, and llmeval reads version "
            f"{_VERSION}. Export it again with a current promptfoo."
        )
    columns = defaultdict(list)
    # With --repeat a test comes again under a new testIdx, so it is known by its content.
    items: dict[str, int] = {}
    item_of_test = {}
    for result in sorted(summary["results"], key=lambda result: (result["testIdx"], result["promptIdx"])):
        columns[result["promptIdx"]].append(result)
        if result["testIdx"] not in item_of_test:
            content, question = _identity(result, _repeats(document))
            item_of_test[result["testIdx"]] = items.setdefault(content, len(items)), question
    started = summary.get("timestamp", "")[:19].replace(":", "-")
    run = summary.get("timestamp") or str(path)
    logs = []
    for column, model in _model_names(dict(sorted(columns.items()))).items():
        log = Log(path, model, None, run, started, f"{run} {column}", usual_metric="pass")
        seen = Counter[int]()
        unlabeled = Counter[str | None]()
        for position, result in enumerate(columns[column]):
            item, question = item_of_test[result["testIdx"]]
            response = result.get("response") or {}
            reason = result.get("failureReason")
            failed = reason == _PROVIDER_ERROR or (
                reason != _FAILED_ASSERTION and not result.get("gradingResult") and result.get("error")
            )
            status = "truncated" if response.get("finishReason") == "length" else "ok"
            row = {
                "item": item,
                "sample": seen[item],
                "status": "failed" if failed else status,
                "prompt": _text(result["prompt"].get("raw")),
                "response": None if failed else _text(response.get("output", "")),
                "question_hash": question,
            }
            log.rows.append(row | metadata_columns((result.get("testCase") or {}).get("metadata")))
            seen[item] += 1
            if not failed:
                unlabeled[_score(log, position, result)] += 1
        log.caveats += [
            f"{counted(count, 'response')} of {model} got no label: {why}"
            for why, count in unlabeled.items()
            if why
        ]
        logs.append(log)
    return logs
