"""`llmeval diff`"""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from llmeval.cli import options
from llmeval.cli.output import show
from llmeval.scores.transcripts import ATTACHED, attached_columns
from llmeval.text import counted

if TYPE_CHECKING:
    from llmeval.analysis.diff import Listing

# Of a longer text, the start says what it is about and the end holds the answer.
_MOST_CHARACTERS = 600


@options.reads_table
def command(
    source: options.TableSource,
    baseline: options.Baseline = None,
    candidate: options.Candidate = None,
    higher_is_better: options.DirectionIfGiven = None,
    bounds: options.LabelBounds = None,
    top: Annotated[int, Option(min=0, metavar="N", help="The most items to print, worst first.")] = 10,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every changed item, uncut, to this new table.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the items that got worse, got better or changed."""
    from llmeval.analysis.diff import changes_in
    from llmeval.guard import require_replaceable
    from llmeval.rows import AnalysisOptions
    from llmeval.scores.formats.write import write_table

    if out:
        require_replaceable(out, "exists. Remove it, or choose another name.")
    asked, quoted = AnalysisOptions.among(locals()), None if out or as_json else top
    found = changes_in(source.read(bounds, apart=True), asked, quoted=quoted)
    if out:
        write_table(found.changes.rows, out)
    show(found.changes if as_json else "\n\n".join(_paragraphs(found, top, out)), as_json)


def _paragraphs(found: "Listing", top: int, out: Path | None) -> Iterator[str]:
    changes, rows = found.changes, found.changes.rows
    yield "\n".join([changes.summary, *changes.notes])
    for row in rows.head(top).to_dict("records"):
        known = {str(name): value for name, value in row.items() if value is not None and value == value}
        yield "\n".join(_lines(known, found))
    if out:
        yield f"Wrote {counted(len(rows), 'item')} to {out}."
    elif len(rows) > top:
        yield f"{len(rows) - top:,} more. Raise --top, or write them all to a table with --out."


def _lines(row: Mapping[str, Any], found: "Listing") -> Iterator[str]:
    from llmeval.analysis.diff import sides_of
    from llmeval.analysis.excerpts import parting

    predicted = f" (predicted {row['difference']:+.2g})" if row["predicted"] else ""
    yield f"{row['change'].capitalize()}{predicted}: item {row['item']}" + (
        f" of {row['task']}" if "task" in row else ""
    )
    if row.get("differs_in") and not {"response", "answer"} & set(row["differs_in"].split(", ")):
        yield f"  differs only in: {row['differs_in']}"
    for name in ("question" if "question" in row else "prompt", "reference"):
        if name in row:
            yield _field(name, row[name], 2)
    changes, (old, new) = found.changes, sides_of(row)
    shared, *excerpts = parting(old, new, found.shown)
    for name in found.shown:
        old.pop(name, None)
        new.pop(name, None)
    if found.shown or attached_columns([*old, *new]):
        if "response" in old and old["response"] == new.get("response"):
            yield _field("response of both", old.pop("response"), 2)
            del new["response"]
        yield from (_field(name, text, 2) for name, text in shared)
    for model, own, quoted in zip((changes.baseline, changes.candidate), (old, new), excerpts, strict=True):
        scores = {
            name: value
            for name, value in own.items()
            if isinstance(value, float) and name.startswith(("label", "judge"))
        }
        state = []
        if own.pop("status", None) == "failed":
            state.append("failed")
        elif "label" not in own:
            state.append(f"no {changes.metric}")
        state += [
            f"{changes.metric if name == 'label' else name} {value:.3g}" for name, value in scores.items()
        ]
        yield f"  {model}: {', '.join(state)}"
        yield from (_field(name, text, 4) for name, text in quoted)
        if "response" in own:
            own = {"response": own.pop("response")} | own
            own.pop("answer", None)
        yield from (_field(name, text, 4) for name, text in own.items() if name not in (*scores, *ATTACHED))


def _field(name: str, value: object, depth: int) -> str:
    """Every line of a text is indented, so that none can pass for one of ours."""
    text, half = str(value).strip(), _MOST_CHARACTERS // 2
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:half]} [{len(text) - 2 * half:,} characters left out] {text[-half:]}"
    return f"{' ' * depth}{name}: {textwrap.indent(text, ' ' * (depth + 4)).lstrip()}".rstrip()
