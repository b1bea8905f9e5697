"""A page as GitHub's Markdown, for a pull request. It has no pictures, which a comment cannot hold."""

import re
from collections.abc import Sequence

from llmeval.report.direction import isolated, right_to_left
from llmeval.report.elements import (
    SIGNATURE,
    Block,
    Bullets,
    Charts,
    Document,
    Grid,
    NamedValues,
    Paragraph,
    Quotation,
)
from llmeval.text import printable

# A longer table would crowd out the rest of a pull request's comment, whose size is limited.
_MOST_ROWS = 100
# Markup, and what GitHub adds to it: formulas, mentions, references, emoji and bare links.
_ACTIVE = re.compile(
    r"[\\`*\[\]>&|~$@#]|<.|(?<![^\W_])_|_(?![^\W_])|(?<!\d):[\w+-]+:|://|www\.|GH-\d", re.IGNORECASE
)
_QUOTED = re.compile(r"^((`{3,})text\n.*?\n\2)$", re.MULTILINE | re.DOTALL)
# Notes name our commands in backticks, which is code already.
_COMMAND_OR_WORD = re.compile(r"(`llmeval [\w -]+`[.,:;]?(?!\S))|(\S+)")
_OPENS_A_BLOCK = re.compile(r"[-+=]+|\d+[.)]")


def as_markdown(page: Document) -> str:
    parts = [SIGNATURE, f"## {inline(page.decision.title)}", *map(_block, page.decision.blocks)]
    for section in page.sections:
        body = "\n\n".join(filter(None, map(_block, section.blocks)))
        parts.append(_folded(section.title, body) if section.background else f"### {section.title}\n\n{body}")
    text = "\n\n".join([*filter(None, parts), f"{inline(page.title)}, {page.date}."]) + "\n"
    return _isolated(text, right_to_left(page.names))


def _isolated(text: str, apart: re.Pattern[str]) -> str:
    """The text with Unicode's isolates around right-to-left names, outside the quoted texts."""
    pieces = _QUOTED.split(text)
    # The split gives prose, a quoted text and its fence, in turn. People copy the quoted texts.
    prose = (isolated(apart, piece) for piece in pieces[::3])
    return "".join(map(str.__add__, prose, [*pieces[1::3], ""]))


def inline(text: str) -> str:
    """One line that shows as written. Words that would act are set as code, since that alone stops a mention.

    >>> inline("my_model beats <b>x</b> for $5, @all")
    'my_model beats `<b>x</b>` for `$5,` `@all`'
    >>> inline("Run `llmeval select --n 5`, not `rm x`")
    'Run `llmeval select --n 5`, not `` `rm `` `` x` ``'
    """
    return " ".join(
        _code(word)
        if _ACTIVE.search(word) or (place == 0 and _OPENS_A_BLOCK.fullmatch(word))
        else command or word
        for place, (command, word) in enumerate(_COMMAND_OR_WORD.findall(printable(text)))
    )


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(word: str) -> str:
    fence = _fence(word, 1)
    pad = " " if "`" in word else ""
    return f"{fence}{pad}{word}{pad}{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details>\n<summary>{title}</summary>\n\n{body}\n\n</details>"


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(inline(cell).replace("|", r"\|") for cell in cells) + " |"


def _grid(grid: Grid) -> str:
    rule = "|" + "".join(":--|" if place < grid.names else "--:|" for place in range(len(grid.header)))
    text = "\n".join([_row(grid.header), rule, *map(_row, grid.rows[:_MOST_ROWS])])
    if len(grid.rows) > _MOST_ROWS:
        text += f"\n\nThe HTML report has the other {len(grid.rows) - _MOST_ROWS:,} rows."
    return _folded(grid.folded, text) if grid.folded else text


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return inline(block.text)
        case Bullets():
            return "\n".join(f"- {inline(item)}" for item in block.items)
        case Grid():
            return _grid(block)
        case Charts():
            return f"{_grid(block.instead)}\n\n{inline(block.caption)}" if block.instead else ""
        case NamedValues(prominent=True):
            names, values = zip(*block.pairs, strict=True)
            return _grid(Grid(names, [values], len(names)))
        case NamedValues():
            return "\n".join(f"- **{name}:** {inline(value)}" for name, value in block.pairs)
        case Quotation():
            texts = ((name, _fence(text, 3), printable(text)) for name, text in block.texts)
            quoted = [f"{name}:\n\n{fence}text\n{text}\n{fence}" for name, fence, text in texts]
            return "\n\n".join([f"#### {inline(block.title)}", f"{inline(block.scores)}.", *quoted])
