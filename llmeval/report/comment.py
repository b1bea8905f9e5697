"""A gate's decision as a pull request's comment, which fits one screen however many checks there are."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from llmeval.analysis.gate.decision import WORST_FIRST, Decision
from llmeval.databases import refuse_database
from llmeval.errors import InputError
from llmeval.report.as_markdown import inline
from llmeval.report.direction import isolated, right_to_left
from llmeval.report.elements import SIGNATURE
from llmeval.report.lettering import shortened
from llmeval.scores.formats.write import replacing
from llmeval.text import counted, listing, printable

_MOST_LINES, _MOST_STEPS, _MOST_NOTES = 10, 3, 5
# In characters. A slice's name comes from the table, and may be a whole text.
_LONGEST_CELL, _LONGEST_SENTENCE = 60, 400
_MARKS = {"fail": "❌", "undecided": "❔", "pass": "✅"}


def write_comment(decision: Decision, path: Path) -> None:
    """It replaces an earlier comment or report, and no other file."""
    if path.suffix.lower() not in (".md", ".markdown") or path.is_dir():
        raise InputError(f"Cannot write a comment to {path}. Name a file that ends in .md.")
    if path.is_file() and path.stat().st_size:
        refuse_database(path)
        if not path.read_bytes().startswith(SIGNATURE.encode()):
            raise InputError(f"{path} exists and is not a comment, so it stays. Choose another name.")
    with replacing(path) as file:
        file.write(as_comment(decision).encode())


def as_comment(decision: Decision) -> str:
    apart = right_to_left([decision.candidate, decision.baseline or ""])

    def text(words: str, longest: int = _LONGEST_SENTENCE) -> str:
        return isolated(apart, inline(shortened(words, longest)))

    def row(cells: Sequence[str]) -> str:
        return "| " + " | ".join(text(cell, _LONGEST_CELL).replace("|", r"\|") for cell in cells) + " |"

    shown, left_out = _worst_lines(decision.lines)
    table = [row([title.capitalize() for title in decision.header]), "|:--|:--|:--|--:|--:|"]
    table += [row([f"{_MARKS[verdict]} {verdict}", *cells]) for verdict, *cells in shown]
    # What a result is about stays in sight, and the other notes are folded.
    scope = [note for note in decision.notes if note.endswith(tuple(decision.account.scope))]
    parts = [f"{SIGNATURE}\n### {text(decision.headline)}", "\n".join(table)]
    parts.append(" ".join(map(text, [*left_out, decision.validity, *scope])))
    if decision.next_steps:
        parts.append(f"**{decision.steps_title}**")
    for step in decision.next_steps[:_MOST_STEPS]:
        parts.append(text(step.text))
        if step.command:  # No line of an indented block of code can end it.
            parts.append("\n".join(f"    {line}" for line in printable(step.command).split("\n")))
    parts += _the_rest(decision.next_steps[_MOST_STEPS:], "step")
    if notes := [note for note in decision.notes if note not in scope]:
        listed = [f"- {text(note)}" for note in notes[:_MOST_NOTES]]
        listed += [f"- {sentence}" for sentence in _the_rest(notes[_MOST_NOTES:], "note")]
        summary = f"<details><summary>{counted(len(notes), 'note')}</summary>"
        parts += [summary, "\n".join(listed), "</details>"]
    return "\n\n".join(parts) + "\n"


def _worst_lines(lines: list[list[str]]) -> tuple[list[list[str]], list[str]]:
    """The lines that fit, and a sentence on any others."""
    if len(lines) <= _MOST_LINES:
        return lines, []
    lines = sorted(lines, key=lambda line: WORST_FIRST.index(line[0]))
    rest = Counter(line[0] for line in lines[_MOST_LINES:])
    tally = listing([f"{count:,} {verdict}" for verdict, count in rest.items()])
    return lines[:_MOST_LINES], [f"`llmeval gate` prints {counted(rest.total(), 'more line')}: {tally}."]


def _the_rest(left_out: Sequence[object], noun: str) -> list[str]:
    return [f"`llmeval gate` prints {counted(len(left_out), f'more {noun}')}."] if left_out else []
