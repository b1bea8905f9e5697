"""What a labeler sees of a row: its question, its reference, and each response with all that is attached.

A label belongs to a view, so rows with equal views have equal labels, in any model or run. Texts are equal
if they differ only in line endings, Unicode composition and the white space around them.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError, require_choice
from llmeval.labels.rating import Show as Show
from llmeval.labels.show import ATTACHED_COLUMNS as ATTACHED_COLUMNS
from llmeval.labels.show import BARE, columns_named, further_columns, main_text
from llmeval.labels.show import OPPONENT as OPPONENT
from llmeval.scores.schema import ROW_KEY
from llmeval.scores.source import BATCH_ROWS
from llmeval.scores.transcripts import CONTEXT_NAMES, MESSAGES, comparable_text
from llmeval.scores.values import as_text

Hashes = NDArray[np.uint64]
# The texts that `views_of` reads, for callers that load only some columns.
VIEW_COLUMNS = (
    "question",
    "prompt",
    "reference",
    "response",
    "opponent_response",
    "answer",
    *ATTACHED_COLUMNS,
)
_ABSENT = np.uint64(0)
# Hashing makes several copies of a batch of texts.
_BATCH_BYTES = 2**24


@dataclass(frozen=True)
class Views:
    """By row: the view's 64-bit hash, whether a battle shows the opponent first, and whether it has texts.

    Sheets and stores of ratings hold these hashes, so the way to compute them must not change. The hash
    of a view that is not `seen` comes from its ids, which an unrelated table may have too.
    """

    hashes: Hashes
    swapped: Bools
    seen: Bools

    def codes(self) -> Ints:
        """The views numbered from 0, in the order in which they first appear."""
        return np.asarray(pd.factorize(self.hashes)[0], np.int64)

    def keys(self) -> list[str]:
        """Each hash as "v" and 16 hexadecimal digits."""
        return [f"v{view:016x}" for view in self.hashes.tolist()]

    def take(self, rows: Ints | Bools) -> "Views":
        return Views(self.hashes[rows], self.swapped[rows], self.seen[rows])

    def oriented(self, labels: Floats) -> Floats:
        """Turn the rows' labels into their views' labels, or back: a swapped battle's win is a loss."""
        return np.where(self.swapped, 1 - labels, labels)


def views_of(table: pd.DataFrame, show: Show = "response") -> Views:
    """Each row's view, in a table from `read_scores`.

    The question is `question`, or else `prompt`, or else known by the row's item. With `show="answer"`, the
    extracted `answer` stands for the response wherever there is one, without its transcript and context. A
    row with neither a response nor a transcript is a view of its own. A battle and its mirror image are one
    view, whose order is random but always the same.

    >>> rows = pd.DataFrame({"prompt": "2 + 2?", "response": ["4", "It is 4.", "4\\n"], "answer": "4"})
    >>> views_of(rows).codes().tolist(), views_of(rows, "answer").codes().tolist()
    ([0, 1, 0], [0, 0, 0])
    """
    texts = shown_texts(table, show)
    question, reference, first, second = (
        _hashed(texts, name) for name in ("question", "reference", "response", "opponent_response")
    )
    if (unasked := question == _ABSENT).any():
        question[unasked] = _by_ids(table, unasked, ("task", "item", "question_hash"))
    asked = mixed(question, reference)
    battle = table["opponent"].notna().to_numpy() if "opponent" in table else np.zeros(len(table), bool)
    transcripts, contexts = _of_each_side(texts, [MESSAGES]), _of_each_side(texts, CONTEXT_NAMES)
    has_second = (second != _ABSENT) | ((transcripts[1] != _ABSENT) & (OPPONENT + MESSAGES in texts))
    first, second = _with(first, transcripts[0]), _with(second, transcripts[1])
    unseen = (first == _ABSENT) | (battle & ~has_second)
    paired = has_second & ~unseen
    first, second = mixed(asked, _with(first, contexts[0])), mixed(asked, _with(second, contexts[1]))
    second = np.where(paired, second, _ABSENT)
    swapped = paired & (second < first)
    hashes = mixed(np.where(swapped, second, first), np.where(swapped, first, second))
    if (alike := paired & (first == second)).any():
        # Otherwise a labeler's taste for the first side would always favor the row's model.
        swapped[alike] = _by_ids(table, alike, ROW_KEY) % 2 == 1
    # An empty cell counts too, since a rater who saw it empty knew more than one who was not shown it.
    own = columns_named(texts, further_columns(show))
    for name in further_columns(show):
        cells = cell_hashes(texts, own.get(name, name))
        hashes = mixed(mixed(hashes, _hashed_batch(pd.Series([name]), _tidy)), cells)
    if unseen.any():
        hashes[unseen] = mixed(hashes[unseen], _by_ids(table, unseen, ROW_KEY))
    return Views(hashes, swapped, ~unseen)


def cell_hashes(table: pd.DataFrame, name: str) -> Hashes:
    """Hashes that are equal where raters would see the same in this further column, and 0 for a blank."""
    return _hashed_attached(table, [name]) if name in ATTACHED_COLUMNS else _hashed(table, name)


def row_hashes(table: pd.DataFrame) -> Hashes:
    """A hash of each row's ids."""
    return _by_ids(table, np.ones(len(table), bool), ROW_KEY)


def shown_texts(table: pd.DataFrame, show: Show = "response") -> pd.DataFrame:
    """The cells that a labeler sees, as text and unswapped.

    They are those of `question`, `reference`, `response` and `opponent_response` that the table has, and then
    its transcripts, its contexts and the further columns of `show`, under their own names.
    """
    main = main_text(show)
    if main != BARE:
        require_choice("show", main, ("response", "answer"))
    if main == "answer" and ("answer" not in table or "opponent_response" in table):
        raise InputError(
            "--show answer needs single responses with a column named answer, as a graded run writes it. "
            "Add that column, or show the responses."
        )
    choices = {
        "question": ["question", "prompt"],
        "reference": ["reference"],
        "response": ["answer", "response"] if main == "answer" else ["response"],
        "opponent_response": ["opponent_response"],
    }
    texts = {}
    for name, columns in choices.items():
        match [_as_typed(table[column]) for column in columns if column in table]:
            case [only]:
                texts[name] = only
            case [best, other]:
                texts[name] = best.where(best.str.len() > 0, other)
    others = attached_in(table) if main == "response" else []
    others += columns_named(table, further_columns(show)).values()
    return pd.DataFrame(texts | {name: _as_typed(table[name]) for name in others}, table.index, copy=False)


def attached_in(table: pd.DataFrame) -> list[str]:
    """The columns of transcripts and contexts. One of numbers holds something else, such as their sizes."""
    present = [name for name in ATTACHED_COLUMNS if name in table]
    return [name for name in present if table[name].dtype.kind not in "fiub" or not table[name].count()]


def with_sides_swapped(texts: pd.DataFrame, swapped: Bools) -> pd.DataFrame:
    """Shown texts in which the two sides of these battles have changed places."""
    if not swapped.any():
        return texts
    turned = texts.rename(columns=other_sides(texts.columns))
    names = list(dict.fromkeys([*texts.columns, *turned.columns]))
    own, other = (side.reindex(columns=names).astype("str") for side in (texts, turned))
    return pd.DataFrame({name: own[name].mask(swapped, other[name].array) for name in names})


def other_sides(names: Iterable[str]) -> dict[str, str]:
    """The names under which these shown texts stand in a swapped battle. What both sides share stays.

    >>> other_sides(["question", "response", "opponent_response", "context"])
    {'response': 'opponent_response', 'opponent_response': 'response'}
    """
    present, sided = list(names), list[str]()
    for kind in (["response"], [MESSAGES], CONTEXT_NAMES):
        if any(OPPONENT + name in present for name in kind):
            sided += [name for name in present if name.removeprefix(OPPONENT) in kind]
    return {
        name: name.removeprefix(OPPONENT) if name.startswith(OPPONENT) else OPPONENT + name for name in sided
    }


def _of_each_side(texts: pd.DataFrame, names: Sequence[str]) -> tuple[Hashes, Hashes]:
    """A hash of what these columns hold for each side. An opponent without its own shares them."""
    own = [name for name in names if name in texts]
    theirs = [OPPONENT + name for name in names if OPPONENT + name in texts]
    first = _hashed_attached(texts, own)
    return first, _hashed_attached(texts, theirs) if theirs else first


def _hashed_attached(texts: pd.DataFrame, names: Iterable[str]) -> Hashes:
    hashes = np.full(len(texts), _ABSENT)
    for name in names:
        hashes = _with(hashes, _hashed(texts, name, partial(comparable_text, name.removeprefix(OPPONENT))))
    return hashes


def _with(hashes: Hashes, further: Hashes) -> Hashes:
    """The hashes with `further` mixed in. Where that is absent, they stay as they are."""
    return np.where(further == _ABSENT, hashes, mixed(hashes, further))


def _as_typed(column: pd.Series) -> pd.Series:
    """The cells as text. Whole numbers lose the ".0" that a blank in their column gave them."""
    return as_text(column).str.removesuffix(".0") if column.dtype.kind == "f" else as_text(column)


def _tidy(text: str) -> str:
    return normalize("NFC", text).strip().replace("\r\n", "\n")


def _hashed(table: pd.DataFrame, name: str, comparable: Callable[[str], str] = _tidy) -> Hashes:
    if name not in table or table.empty:
        return np.full(len(table), _ABSENT)
    texts = as_text(table[name])
    size = min(BATCH_ROWS, 1 + _BATCH_BYTES * len(texts) // (1 + texts.array.nbytes))
    batches = (texts.iloc[start : start + size] for start in range(0, len(texts), size))
    return np.concatenate([_hashed_batch(batch, comparable) for batch in batches])


def _hashed_batch(cells: pd.Series, comparable: Callable[[str], str]) -> Hashes:
    codes, distinct = cells.factorize()
    texts = map(comparable, np.asarray(distinct))
    digests = b"".join([hashlib.sha256(text.encode()).digest()[:8] for text in texts])
    hashes = np.append(np.frombuffer(digests, "<u8"), _ABSENT)
    # CSV cannot tell an empty text from none, and a view must outlast a change of format.
    hashes[hashes == np.frombuffer(hashlib.sha256().digest(), "<u8")[0]] = _ABSENT
    return np.asarray(hashes[codes])


def _by_ids(table: pd.DataFrame, rows: Bools, names: tuple[str, ...]) -> Hashes:
    """A hash of these rows' ids, or of their positions in a table without items."""
    ids = table.filter(names)[rows]
    if "sample" in ids:
        ids["sample"] = as_text(ids["sample"]).replace("0", None)
    hashes = np.zeros(len(ids), np.uint64) if "item" in ids else np.flatnonzero(rows).astype(np.uint64)
    for name in names:
        hashes = mixed(hashes, _hashed(ids, name))
    return hashes


def mixed(one: Hashes, other: Hashes) -> Hashes:
    """One hash of an ordered pair, by the output function of SplitMix64."""
    mixed = one * np.uint64(0x9E3779B97F4A7C15) + other + np.uint64(1)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
