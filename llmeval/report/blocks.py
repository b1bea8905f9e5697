"""What a report is made of. Every string is plain text, which each format escapes in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from llmeval.text import listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIGNATURE = "<!-- Written by llmeval report. -->"


@dataclass(frozen=True)
class Paragraph:
    text: str
    aside: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Grid:
    """A table whose first `names` columns say what a row is. With a `folded` title, it opens on a click."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    folded: str = ""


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
class Facts:
    """Values with their names. `prominent` ones are the page's key figures."""

    pairs: Sequence[tuple[str, str]]
    prominent: bool = False


@dataclass(frozen=True)
class Quotation:
    title: str
    scores: str
    texts: Sequence[tuple[str, str]]


Block = Paragraph | Bullets | Grid | Charts | Facts | Quotation


@dataclass(frozen=True)
class Section:
    """A pull request folds the `background` away."""

    title: str
    blocks: Sequence[Block]
    background: bool = False


@dataclass(frozen=True)
class Page:
    """The title of `decision` is the decision."""

    title: str
    date: str
    decision: Section
    sections: Sequence[Section]


def remarks(notes: Sequence[tuple[str, str]]) -> list[Block]:
    """A list of (subject, note), with each note said once for all of its subjects."""
    subjects: dict[str, list[str]] = {}
    for subject, note in notes:
        if note:
            subjects.setdefault(note, []).append(subject)
    return [Bullets([f"{listing(names)}: {note}" for note, names in subjects.items()])] if subjects else []
