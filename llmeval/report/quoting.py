"""The texts of an example, under names that say whose they are."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from llmeval.analysis.excerpts import Excerpts, excerpts_of, parting
from llmeval.scores.columns import REASONING
from llmeval.scores.schema import TEXTS, VERSION, is_judge_name

QUOTED = (*TEXTS, "opponent_response", "reference", "answer", REASONING)
# A longer text is abridged, for a short page.
_LONGEST_TEXT = 900
Texts = list[tuple[str, str]]


def present(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row.items() if pd.isna(value) is not True}


def item_texts(row: Mapping[str, Any]) -> Texts:
    """What was asked and what is right, from the `present` values of a row."""
    asked = "question" if "question" in row else "prompt"
    return _named(row, {asked: asked.capitalize(), "reference": "Reference answer"})


def response_texts(row: Mapping[str, Any], whose: str, shown: Sequence[str]) -> Texts:
    """A response with its context and transcript, the answer read from it, and any judge's reasoning."""
    return _titled(excerpts_of(row, shown), f"{whose}'s ") + _own_texts(row, whose)


def pair_texts(baseline: Mapping[str, Any], candidate: Mapping[str, Any], shown: Sequence[str]) -> Texts:
    """Two models' responses to one item, with the places where their transcripts and contexts part."""
    shared, old, new = parting(baseline, candidate, shown)
    return [
        *_titled(shared, "Both models' "),
        *_titled(old, "Baseline's "),
        *_own_texts(baseline, "Baseline"),
        *_titled(new, "Candidate's "),
        *_own_texts(candidate, "Candidate"),
    ]


def _titled(excerpts: Excerpts, whose: str) -> Texts:
    return [(whose + title.replace("_", " "), _abridged(text)) for title, text in excerpts]


def _own_texts(row: Mapping[str, Any], whose: str) -> Texts:
    titles = {
        "response": f"{whose}'s response",
        "answer": f"{whose}'s answer",
        "opponent_response": "Opponent's response",
    }
    reasons = [name for name, cell in row.items() if is_judge_name(name) and isinstance(cell, str)]
    reasons = [name for name in reasons if not name.endswith(VERSION)]
    return _named(row, titles | dict.fromkeys(reasons, f"Judge on the {whose.lower()}"))


def _named(row: Mapping[str, Any], titles: Mapping[str, str]) -> Texts:
    return [(title, _abridged(str(row[name]))) for name, title in titles.items() if name in row]


def _abridged(text: str) -> str:
    """The text, cut in the middle if it is long. Both ends stay, since a final answer comes last."""
    if len(text) <= _LONGEST_TEXT:
        return text.strip().replace("\r\n", "\n") or "(empty)"
    end = _LONGEST_TEXT // 2 - 50
    return _abridged(f"{text[:end]}\n[… {len(text) - 2 * end:,} characters left out …]\n{text[-end:]}")
