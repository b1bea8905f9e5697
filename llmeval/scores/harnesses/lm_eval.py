"""Import what `lm-eval --log_samples` writes: a samples file for each task, and the run's results file."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from llmeval.errors import InputError
from llmeval.scores.formats.files import bare_path, read_json
from llmeval.scores.harnesses.log import Log, content_text
from llmeval.scores.schema import question_hash
from llmeval.scores.values import cell_text

_STAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES_NAME = re.compile(rf"samples_(.+)_({_STAMP})\.jsonl")
_JUDGE_NAME = re.compile(r"judge|grader|model_graded|(^|_)llm(_|$)")
_FIELDS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}


def is_samples(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and {"doc_id", "filtered_resps"} <= first.keys()


def is_results(document: Any) -> bool:
    return isinstance(document, dict) and {"results", "configs", "n-shot"} <= document.keys()


def samples_files(results: Path) -> list[Path]:
    stamp = re.search(_STAMP, results.name)
    files = sorted(results.parent.glob(f"samples_*_{stamp[0]}.jsonl*")) if stamp else []
    if not files:
        raise InputError(
            f"{results} holds only lm-eval's averages, and has no samples files beside it. "
            "Run lm-eval with --log_samples."
        )
    return files


def _results_beside(path: Path, stamp: str) -> dict[str, Any]:
    documents = (read_json(file)[0] for file in sorted(path.parent.glob(f"*_{stamp}.json")))
    return next(filter(is_results, documents), {})


def _row(record: dict[str, Any]) -> dict[str, Any]:
    arguments = record.get("arguments") or [[None]]
    requests = (
        [list(request.values()) for request in arguments.values()]
        if isinstance(arguments, dict)
        else arguments
    )
    prompt, answers = requests[0][0], record.get("resps") or record["filtered_resps"]
    if isinstance(prompt, list) and len(prompt) == 1 and str(prompt[0]).startswith('[{"'):
        prompt = json.loads(prompt[0])
    answer = answers[0][0] if isinstance(answers[0], list) else answers[0]
    if not isinstance(answer, str):
        # A multiple-choice task scores continuations, and the likeliest is the answer.
        likelihoods = [float(answer[0][0]) for answer in answers] if len(requests) > 1 else []
        # Winogrande and its like score one continuation after several contexts.
        chosen = int(len({str(request[1:2]) for request in requests}) > 1)
        answer = requests[likelihoods.index(max(likelihoods))][chosen] if likelihoods else None
    doc = record.get("doc") or {}
    question = doc.get("question") or doc.get("problem")
    return {
        "item": record["doc_id"],
        "prompt": content_text(prompt),
        "response": cell_text(answer),
        "reference": cell_text(record.get("target")),
        "question_hash": question_hash(
            question if isinstance(question, str) else json.dumps(doc, sort_keys=True)
        ),
    }


def read_samples(path: Path, records: list[dict[str, Any]]) -> Log:
    named = _SAMPLES_NAME.fullmatch(bare_path(path).name)
    task, stamp = named.groups() if named else (None, "")
    results = _results_beside(path, stamp) if named else {}
    # lm-eval names the folder after the model.
    fallback = path.absolute().parent.name if named else bare_path(path).stem
    model = results.get("model_name") or fallback
    settings = {"model_args": [results.get("config", {}).get("model_args")]}
    log = Log(path, model, task, stamp or str(path), stamp, f"{model} {task} {stamp or path}", settings)
    config = results.get("configs", {}).get(task, {})
    # Perplexity, BLEU, F1 and the like are no mean of the samples' values.
    unfit = {"bypass", "perplexity"} | {
        entry.get("metric")
        for entry in config.get("metric_list", ())
        if entry.get("aggregation", "mean") not in ("mean", "nanmean")
        and not str(entry["aggregation"]).startswith(("def ", "<function"))
    }
    filters = [entry["name"] for entry in config.get("filter_list", ())] or ["none"]
    positions: dict[Any, int] = {}
    seen = Counter[Any]()
    for record in records:
        item = record["doc_id"]
        if item not in positions:
            positions[item] = len(log.rows)
            log.rows.append(_row(record))
        # Before the filter was recorded, each one's rows came in turn.
        turn = seen[item]
        seen[item] += 1
        used = record.get("filter") or (filters[turn] if turn < len(filters) else f"filter{turn + 1}")
        metrics = record.get("metrics") or [
            key for key in record if key not in _FIELDS and not key.endswith("_hash")
        ]
        for metric in metrics:
            name = f"{metric},{used}"
            if positions[item] in log.scores.get(name, ()):
                raise InputError(f"{path} scores doc_id {item} twice with {name}. Keep one run in a file.")
            log.score(name, positions[item], "unfit" if metric in unfit else record[metric])
            if _JUDGE_NAME.search(metric.lower()):
                log.model_graded.add(name)
    expected = results.get("n-samples", {}).get(task, {}).get("effective", len(log.rows))
    if expected > len(log.rows):
        log.caveats.append(f"it holds {len(log.rows):,} of the run's {expected:,} samples")
    else:
        log.reported = results.get("results", {}).get(task, {})
    return log
