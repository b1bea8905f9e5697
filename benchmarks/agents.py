"""The labels that `contains` saves, and the time and memory that long transcripts take. Linux only.

Usage: python benchmarks/agents.py [contains] [transcripts] [--scale 1.0]
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import data_dir, run_scaled
from scale import command

import llmeval

LABELS = 200
PAIR = ["--baseline", "old", "--candidate", "new"]


def contains(scale):
    runs, random = round(400 * scale), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        table = llmeval.run(
            responses=data_dir() / "teams/evouna_trivia.parquet", judges="contains", out=folder
        )
    print(f"{LABELS} labels, {runs} runs: times fewer labels by squared width and by squared error; coverage")
    for model, rows in table.filter(["model", "label", "judge_contains"]).groupby("model"):
        truth, results = rows["label"].mean(), []
        for _ in range(runs):
            drawn = rows.iloc[random.integers(len(rows), size=len(rows))].assign(item=range(len(rows)))
            drawn["label"] = drawn["label"].where(random.permutation(len(rows)) < LABELS)
            alone = drawn.drop(columns="judge_contains")
            results.append(
                [llmeval.estimate(own).loc[0, ["low", "estimate", "high"]] for own in (alone, drawn)]
            )
        low, estimate, high = np.array(results, float).transpose(2, 1, 0)
        widths, errors = ((high - low) ** 2).mean(axis=1), ((estimate - truth) ** 2).mean(axis=1)
        covered = ((low[1] <= truth) & (truth <= high[1])).mean()
        print(f"{model:8} {widths[0] / widths[1]:.2f} {errors[0] / errors[1]:.2f} {covered:.3f}")


def transcript(random, real):
    """A chat of 50 kB, made of real tool calls with their results. The emoji makes Python's text larger."""
    messages, size = [{"role": "user", "content": "Please change my booking 🙂"}], 0
    while size < 50_000:
        step, length = real[random.integers(len(real))]
        messages, size = messages + step, size + length
    return [*messages, {"role": "assistant", "content": f"Done, after {len(messages)} steps."}]


def write_transcripts(folder, count):
    """The same table in each format. Half the items have one transcript for both models."""
    chats = llmeval.read_scores(data_dir() / "agents/tau_airline.jsonl.gz")["messages"].map(json.loads)
    steps = [
        chat[at - 1 : at + 1] for chat in chats for at, turn in enumerate(chat) if turn["role"] == "tool"
    ]
    real, random, rows = [(step, len(json.dumps(step))) for step in steps], np.random.default_rng(0), []
    for item in range(count // 2):
        old, is_labeled = transcript(random, real), random.random() < 0.1
        good = random.random() < 0.7
        for model, messages in (("old", old), ("new", old if item % 2 else transcript(random, real))):
            good = good if messages is old else random.random() < 0.7
            row = {
                "item": item,
                "model": model,
                "messages": messages,
                "label": float(good) if is_labeled else None,
            }
            rows.append(row | {"judge": 0.2 + 0.6 * good})
    with (folder / "lists.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    with (folder / "lists.json").open("w", encoding="utf-8") as file:
        json.dump(rows, file, ensure_ascii=False)
    pq.write_table(pa.Table.from_pylist(rows), folder / "lists.parquet")
    table = llmeval.read_scores(folder / "lists.jsonl").drop(columns="response")
    table.to_parquet(folder / "text.parquet")
    table.to_csv(folder / "text.csv", index=False)
    table.assign(label=np.nan).to_parquet(folder / "unlabeled.parquet")


def transcripts(scale):
    sizes, measured = (round(1000 * scale), round(10_000 * scale)), {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_transcripts(folder, size)
            files = ["lists.jsonl", "lists.json", "lists.parquet", "text.parquet", "text.csv"]
            jobs = {f"compare {file}": ["compare", folder / file, *PAIR] for file in files}
            table, sheet = folder / "text.parquet", folder / "sheet.csv"
            jobs["estimate"] = ["estimate", table]
            jobs["diff"] = ["diff", table, *PAIR]
            jobs["report"] = ["report", table, *PAIR, "--out", folder / "report.html"]
            jobs["select"] = ["select", folder / "unlabeled.parquet", *PAIR, "--n", 100, "--out", sheet]
            for job, arguments in jobs.items():
                measured.setdefault(job, []).append(command(*arguments)[:2])
            pd.read_csv(sheet).assign(label=lambda rows: rows.index % 2).to_csv(sheet, index=False)
            for job, arguments in {"add-labels": [sheet], "compare": PAIR}.items():
                taken = command(job, folder / "unlabeled.parquet", *arguments)[:2]
                measured.setdefault(f"then {job}", []).append(taken)
    print(f"Seconds for {sizes[0]:,} and {sizes[1]:,} transcripts, their ratio, and the peak in GB")
    for job, ((few, _), (many, peak)) in measured.items():
        print(f"{job:24} {few:5.1f} {many:5.1f} {many / few:5.1f} {peak:5.2f}")


if __name__ == "__main__":
    run_scaled({"contains": contains, "transcripts": transcripts}, __doc__)
