import math
import os
import shlex
import shutil
import subprocess
import sys
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from llmeval.cli.output import show
from llmeval.databases import is_database
from llmeval.errors import InputError
from llmeval.text import aligned

if TYPE_CHECKING:
    import pandas as pd

# For each task: one item in twenty is labeled, so that the judge has room to help.
_ITEMS, _LABELED = 4000, 200


def command(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for its files.")] = Path("llmeval-demo"),
) -> None:
    """See it work, offline, on a table whose truth is known, and get data to practise on."""
    from llmeval.analysis.demo import draw_table
    from llmeval.analysis.practice import GATE, practice_table

    # A name that starts with a dash would be read as an option.
    folder = out.absolute() if str(out).startswith("-") else out.expanduser()
    table = draw_table(_ITEMS, _LABELED)
    scores = _save(_as_csv(table), folder / "scores.csv")
    practice = _save(_as_csv(practice_table().assign(label=math.nan)), folder / "practice.csv")
    gate = _save(GATE, folder / "gate.toml")
    opening = (
        f"Two models answer {_ITEMS:,} questions of each of three tasks. A cheap judge scores every answer,\n"
        f"but only {_LABELED} questions a task have trusted labels. The table is drawn at random from the\n"
        "frequencies of real labels and verdicts (the data of arXiv 2605.28533), so the truth is known."
    )
    parts = [opening, _accuracies(table), _comparisons(table), _things_to_try(scores, practice, gate)]
    show("\n\n".join(parts), as_json=False)


def _as_csv(table: "pd.DataFrame") -> str:
    return table.to_csv(index=False, float_format="%g", lineterminator="\n")


def _save(text: str, wanted: Path) -> Path:
    """Write the text under the first name that is free, or that already holds it, and return that path."""
    content, folder = text.encode(), wanted.parent
    names = chain([wanted], (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(2)))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(path := next(names)):
            alike = path.is_file() and path.stat().st_size == len(content) and not is_database(path)
            if alike and path.read_bytes() == content:
                return path
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Name another folder with --out."
        ) from None
    return path


def _accuracies(table: "pd.DataFrame") -> str:
    from llmeval.analysis.demo import beside_the_truth

    found = beside_the_truth(table)
    lines = [
        [row["task"], row["model"], f"{100 * row['truth']:.1f}", f"{100 * row['judge_mean']:.1f}"]
        + [
            "{:.1f} [{:.1f}, {:.1f}]".format(*(100 * row[kind + end] for end in ("estimate", "low", "high")))
            for kind in ("alone_", "")
        ]
        for row in found.to_dict("records")
    ]
    header = ["task", "model", "truth", "raw judge", "labels alone", "labels + judge"]
    bias = 100 * (found["judge_mean"] - found["truth"]).abs().max()
    misses = 100 * (found["truth"].clip(found["low"], found["high"]) - found["truth"]).abs()
    missed = f", and none misses by over {math.ceil(10 * misses.max()) / 10:.1f}" if misses.any() else ""
    gain = found["effective_labels"].sum() / found["n_labeled"].sum()
    return (
        f"How accurate is each model? (percent, with 95% intervals)\n\n{aligned(header, lines, names=2)}\n\n"
        f"The raw judge is off by up to {bias:.1f} points. "
        f"Corrected, it is as good as {gain:.1f} times the labels.\n"
        "Intervals are built to hold the truth 19 times in 20. "
        f"Here {(misses == 0).sum()} of {len(found)} do{missed}."
    )


def _comparisons(table: "pd.DataFrame") -> str:
    from llmeval.analysis.compare import compare
    from llmeval.analysis.demo import MODELS, true_accuracy

    old, new = MODELS
    once, watched = compare(table, old, new), compare(table, old, new, sequential=True)
    truth = (true_accuracy()[new] - true_accuracy()[old]).mean()
    stop = (
        f"has not stopped after {watched.n_labeled} labeled questions"
        if watched.first_crossing is None
        else f"stops after {watched.first_crossing} of the {watched.n_labeled} labeled questions"
    )
    return (
        f"Which model is better?\n\n{once.decision} The gap is {100 * once.estimate:+.1f} points "
        f"[{100 * once.low:+.1f}, {100 * once.high:+.1f}]; the truth is {100 * truth:+.1f}.\n"
        f"The sequential test, safe to check after every label, {stop}."
    )


def _things_to_try(scores: Path, practice: Path, gate: Path) -> str:
    pair = ["--baseline", "old", "--candidate", "new"]
    return "\n\n".join(
        [
            "The table is saved. Try:",
            _commands(
                ["estimate", scores, "--by", "task"],
                ["compare", scores, "--sequential"],
                ["report", scores, "--out", scores.with_name("report.html")],
            ),
            f"Then be the labeler. {practice.name} has made-up answers of two models to word problems,\n"
            "and no labels yet. Label in your browser until the page stops asking, read what got worse, and\n"
            "decide whether the new model ships:",
            _commands(
                ["label", practice, *pair, "--ask", "Is it right?"],
                ["diff", practice, *pair],
                ["gate", practice, *pair, "--config", gate],
            ),
        ]
    )


def _commands(*commands: list[str | Path]) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "\n".join(f"  {join([*_program(), *map(str, words)])}" for words in commands)


def _program() -> list[str]:
    """The words that start llmeval again. An environment that was never activated is not on the PATH."""
    started = Path(sys.argv[0])
    if shutil.which("llmeval"):
        return ["llmeval"]
    return [sys.argv[0]] if started.stem == "llmeval" else [sys.executable, "-m", "llmeval"]
