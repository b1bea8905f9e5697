"""What a report is made of. Every string is plain text, which each format escapes in its own way."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from llmeval.text import listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIGNATURE = "<!-- Written by llmeval report. -->"
Tone = Literal["good", "bad", "open"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    aside: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Bars:
    """A range (low, estimate, high) for each row of a table, on a scale whose `ends` are named."""

    ranges: Sequence[tuple[float, float, float]]
    scale: tuple[float, float]
    ends: tuple[str, str]


@dataclass(frozen=True)
class Grid:
    """A table whose first `names` columns say what a row is. With a `folded` title, it opens on a click.

    With `tones`, the column after the names holds each row's verdict. `bars` only illustrate its figures.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    folded: str = ""
    tones: Sequence[Tone] = ()
    bars: Bars | None = None

    @classmethod
    def of(
        cls, columns: dict[str, list[str]], names: int = 1, folded: str = "", bars: Bars | None = None
    ) -> "Grid":
        return cls(list(columns), list(zip(*columns.values(), strict=True)), names, folded, bars=bars)


@dataclass(frozen=True)
class Chart:
    draw: Callable[["Axes"], object]
    description: str
    inches_high: float


@dataclass(frozen=True)
class Charts:
    """Plots, `across` to a row where there is room. A format without pictures shows `instead`."""

    charts: Sequence[Chart]
    caption: str = ""
    across: int = 1
    instead: Grid | None = None


@dataclass(frozen=True)
class NamedValues:
    """Values with their names. `prominent` ones are the page's key figures."""

    pairs: Sequence[tuple[str, str]]
    prominent: bool = False


@dataclass(frozen=True)
class Quotation:
    title: str
    scores: str
    texts: Sequence[tuple[str, str]]


Block = Paragraph | Bullets | Grid | Charts | NamedValues | Quotation


@dataclass(frozen=True)
class Section:
    """A pull request folds the `background` away. A decision has the `tone` of its verdict."""

    title: str
    blocks: Sequence[Block]
    background: bool = False
    tone: Tone = "open"


@dataclass(frozen=True)
class Document:
    """The title of `decision` is the decision. `names` are the models', which sentences may hold."""

    title: str
    date: str
    decision: Section
    sections: Sequence[Section]
    names: Sequence[str] = ()


def each_note_once(sections: Iterable[Section]) -> list[Section]:
    """The sections without the list items that came earlier on the page, alone or after a check's name."""
    said: set[str] = set()

    def fresh(block: Block) -> Block:
        if not isinstance(block, Bullets):
            return block
        items = [item for item in block.items if item not in said]
        said.update(items, (item.partition(": ")[2] for item in items))
        return Bullets(items)

    return [replace(section, blocks=list(map(fresh, section.blocks))) for section in sections]


def remarks(notes: Sequence[tuple[str, str]]) -> list[Block]:
    """A list of (subject, note), with each note said once for all of its subjects."""
    subjects: dict[str, list[str]] = {}
    for subject, note in notes:
        if note:
            subjects.setdefault(note, []).append(subject)
    return [Bullets([f"{listing(names)}: {note}" for note, names in subjects.items()])] if subjects else []
