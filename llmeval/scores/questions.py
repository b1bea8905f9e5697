"""Refuse tables whose ids name different questions."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.duplicates import duplicated
from llmeval.scores.schema import question_hash
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text

# Pairs of prompts compared word by word: enough to tell a template from the questions, and still instant.
_SAMPLE = 200
# A pair is related if it has more words in common than its prompt has with this many other items' prompts.
_RIVALS = 4
# Two prompts that share more than this fraction of their own words ask the same question.
_SAME_QUESTION = 0.5


def check_questions(table: pd.DataFrame, locate: Callable[[int], str]) -> None:
    """Each item must have one `question_hash`, or else one `question`."""
    name = next((name for name in ("question_hash", "question") if name in table.columns), None)
    if name is None:
        return
    key = [column for column in ("task", "item") if column in table.columns]
    asked = table[[*key, name]]
    distinct = asked[~duplicated(asked) & asked[name].notna()]
    if not duplicated(distinct[key]).any():
        return
    if name == "question":
        distinct = distinct.assign(question=distinct[name].map(question_hash)).drop_duplicates()
    clashes = distinct[distinct.duplicated(key)]
    if len(clashes):
        first = distinct.index[(distinct[key] == clashes[key].iloc[0]).all(axis=1)][0]
        raise InputError(
            f"Item {shown(clashes['item'].iloc[0])} names different questions in {locate(first)} and "
            f"{locate(clashes.index[0])}. Give each question one id, or tell the sets apart in a task column."
        )


def check_prompts(sources: Sequence[Source]) -> None:
    """Where a table does not state its questions, compare the first prompts, whatever their template."""
    earlier: list[tuple[Source, dict[tuple[str, ...], str]]] = []
    for source in sources:
        if source.prompts is None or "item" not in source.frame.columns:
            continue
        texts = as_text(source.prompts).dropna()
        rows = source.frame.iloc[: len(source.prompts)][source.prompts.notna().to_numpy()]
        ids = zip(*(rows[name].tolist() for name in ("task", "item") if name in rows.columns), strict=True)
        prompts = dict(zip(ids, texts.tolist(), strict=True))
        other, theirs = next((it for it in earlier if not prompts.keys().isdisjoint(it[1])), (source, {}))
        earlier.append((source, prompts))
        if not theirs or all({"question", "question_hash"} & set(it.frame.columns) for it in (source, other)):
            continue
        shared = [key for key in prompts if key in theirs]
        odd = _unrelated([prompts[key] for key in shared], [theirs[key] for key in shared])
        if odd is not None:
            key = shared[odd]
            raise InputError(
                f"Item {shown(key[-1])} names different questions in {other.name} and {source.name}: the "
                f"prompts are {shown(theirs[key])} and {shown(prompts[key])}. Give each question one id. "
                "If the questions are the same, put them in a column named question."
            )


def _own_words(prompts: Sequence[str]) -> list[set[str]]:
    """Each prompt's words, without the template's."""
    words = [set(re.findall(r"[^\W\u2e80-\ud7ff]+|[\u2e80-\ud7ff]", prompt.casefold())) for prompt in prompts]
    counts = Counter(word for own in words for word in own)
    template = {word for word, count in counts.items() if count > max(1, len(prompts) / 2)}
    return [own - template for own in words]


def _unrelated(left: Sequence[str], right: Sequence[str]) -> int | None:
    """The position of a pair of prompts that shows the two lists to ask different things."""
    differing = [at for at, (one, other) in enumerate(zip(left, right, strict=True)) if one != other]
    same_template = 2 * len(differing) < len(left)
    picked = list(dict.fromkeys([*differing[:_SAMPLE], *range(min(len(left), _SAMPLE))])) if differing else []
    ours, theirs = (_own_words([side[at] for at in picked]) for side in (left, right))

    def overlap(one: int, other: int) -> float:
        fewer = min(len(ours[one]), len(theirs[other]))
        return len(ours[one] & theirs[other]) / fewer if fewer else 1.0

    def stands_out(at: int) -> bool:
        # Examples or retrieved passages may outweigh the question, but it still tips the balance.
        rivals = {(at + step) % len(picked) for step in range(1, _RIVALS + 1)} - {at}
        return len(rivals) == _RIVALS and overlap(at, at) > max(overlap(at, it) for it in rivals)

    odd = [
        at
        for at in range(len(picked))
        if overlap(at, at) <= _SAME_QUESTION and (same_template or not stands_out(at))
    ]
    return picked[odd[0]] if odd and (same_template or 2 * len(odd) > len(picked)) else None
