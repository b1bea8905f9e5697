"""Refuse tables whose ids name different questions."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.scores.digests import comparable, digest
from llmeval.scores.duplicates import first_rows
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text

# Differing prompts are compared word by word in windows, each enough to tell a template from the questions.
_WINDOW = 100
# Beyond this many windows, which take about a second, they are spread evenly over the table.
_MOST_WINDOWS = 50
# A pair is related if it has more words in common than its prompt has with this many other items' prompts.
_NEIGHBOURS = 4
# Two prompts that share more than this fraction of their own words ask the same question.
_SAME_QUESTION = 0.5


def check_questions(table: pd.DataFrame, items: Ints, locate: Callable[[int], str]) -> None:
    """Each item must have one `question_hash`, or else one `question`. `items` numbers each row's item."""
    asked = table["question_hash"] if "question_hash" in table.columns else comparable(table, "question")
    if asked is None:
        return
    first = first_rows(items, asked.notna().to_numpy())
    differing = asked.notna() & (asked != asked.array.take(first))
    clashes = np.flatnonzero(differing.to_numpy(bool, na_value=False))
    if asked.name == "question":
        one, other = (digest(asked.iloc[rows], ignore_space=True).array for rows in (first[clashes], clashes))
        clashes = clashes[np.asarray(one != other, bool)]
    if len(clashes):
        raise InputError(
            f"Item {shown(table['item'].iloc[clashes[0]])} names different questions in "
            f"{locate(int(first[clashes[0]]))} and {locate(int(clashes[0]))}. Give each question one id, or "
            "tell the sets apart in a task column."
        )


def _prompt_digests(source: Source) -> pd.Series:
    if "prompt" not in source.texts:
        return pd.Series(None, source.frame.index, "UInt64")
    known = source.frame.get("prompt_digest")
    return source.converted("prompt", digest) if known is None else known


def check_prompts(sources: Sequence[Source], items: Ints) -> None:
    """Where a table does not state its questions, compare the prompts, whatever their template."""
    starts = np.cumsum([0, *(len(source.frame) for source in sources)])
    prompted = ["prompt" in source.texts for source in sources]
    stated = [
        bool({"question", "question_digest", "question_hash"} & set(source.frame)) for source in sources
    ]
    if sum(prompted) < 2 or all(compress(stated, prompted)):
        return
    digests = pd.concat(map(_prompt_digests, sources))
    known, numbers = digests.notna().to_numpy(), digests.to_numpy(np.uint64, na_value=0)
    first = first_rows(items, known)
    for later in range(1, len(sources)):
        rows = starts[later] + np.flatnonzero(known[starts[later] : starts[later + 1]])
        holders = np.searchsorted(starts, first[rows], "right") - 1
        for earlier in np.unique(holders[holders < later]):
            own = rows[holders == earlier]
            differ = numbers[own] != numbers[first[own]]
            if differ.any() and not (stated[earlier] and stated[later]):
                pairs = first[own].astype(np.int64) - starts[earlier], own - starts[later]
                _compare_words(sources[earlier], sources[later], *pairs, differ)


def _compare_words(one: Source, other: Source, left: Ints, right: Ints, differ: Bools) -> None:
    """Refuse unrelated prompts among the pairs of rows `left` and `right`, of which some `differ`."""
    same_template, differing = 2 * differ.sum() < len(differ), np.flatnonzero(differ)
    count = min(-(-len(differing) // _WINDOW), _MOST_WINDOWS)
    starts = np.linspace(0, max(len(differing) - _WINDOW, 0), count).round().astype(int)
    # Equal prompts show which words are the template's.
    equal = np.flatnonzero(~differ)[: _WINDOW if same_template or len(differing) < _WINDOW else 0]
    windows = np.array([np.append(differing[start : start + _WINDOW], equal) for start in starts])
    theirs, ours = (
        as_text(source.cells("prompt", rows[windows.ravel()])).to_numpy().reshape(windows.shape)
        for source, rows in ((one, left), (other, right))
    )
    for window, these, those in zip(windows, ours, theirs, strict=True):
        if (odd := _unrelated(these.tolist(), those.tolist(), bool(same_template))) is not None:
            raise InputError(
                f"Item {shown(other.frame['item'].iloc[right[window[odd]]])} names different questions in "
                f"{one.name} and {other.name}: the prompts are {shown(those[odd])} and {shown(these[odd])}. "
                "Give each question one id. If the questions are the same, put them in a column named "
                "question."
            )


def _own_words(prompts: Sequence[str]) -> list[set[str]]:
    """Each prompt's words, without the template's."""
    words = [set(re.findall(r"[^\W\u2e80-\ud7ff]+|[\u2e80-\ud7ff]", prompt.casefold())) for prompt in prompts]
    counts = Counter(word for own in words for word in own)
    template = {word for word, count in counts.items() if count > max(1, len(prompts) / 2)}
    return [own - template for own in words]


def _unrelated(left: Sequence[str], right: Sequence[str], same_template: bool) -> int | None:
    """The position of a pair of prompts that shows the two lists to ask different things."""
    ours, theirs = _own_words(left), _own_words(right)

    def overlap(one: int, other: int) -> float:
        fewer = min(len(ours[one]), len(theirs[other]))
        return len(ours[one] & theirs[other]) / fewer if fewer else 1.0

    def stands_out(at: int) -> bool:
        # Examples or retrieved passages may outweigh the question, but it still tips the balance.
        neighbours = {(at + step) % len(left) for step in range(1, _NEIGHBOURS + 1)} - {at}
        return len(neighbours) == _NEIGHBOURS and overlap(at, at) > max(
            overlap(at, other) for other in neighbours
        )

    odd = [
        at
        for at in range(len(left))
        if left[at] != right[at]
        and overlap(at, at) <= _SAME_QUESTION
        and (same_template or not stands_out(at))
    ]
    return odd[0] if odd and (same_template or 2 * len(odd) > len(left)) else None
