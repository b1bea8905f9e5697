"""Lay out what a view holds beside its question and response: a context, a transcript, further columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from markupsafe import Markup

from llmeval.labels.views import OPPONENT, VIEW_COLUMNS, other_sides
from llmeval.scores.transcripts import CONTEXT_NAMES, MESSAGES, Turn, passages, turns
from llmeval.web.rendering import LONGEST_TEXT, as_code, as_typed, formatted

_SPEAKERS = ("system", "user", "assistant")
# A block with more characters or lines than this starts folded. What the rater is to judge has more room.
_ROOM = {"system": (400, 6), "tool": (400, 8)}
_USUAL_ROOM = (4000, 60)
_PREVIEW = 200
# Formatting takes time, so a view's texts beyond this many characters are shown as typed.
_MOST_FORMATTED = 100_000


class Block(NamedTuple):
    """A turn, a call of a tool, its result or a passage. One that starts folded has a `preview`."""

    kind: str
    title: str
    text: str
    html: Markup
    is_data: bool
    preview: str | None


class Section(NamedTuple):
    title: str
    blocks: list[Block]
    if_empty: str = "(empty)"


class Side(NamedTuple):
    """A response with its context and transcript. `response` is None if the transcript already shows it."""

    title: str
    sections: list[Section]
    response: str | None


class Panels(NamedTuple):
    """The sections above the response, or above a battle's two."""

    sections: list[Section]
    sides: list[Side]


class _Formatter:
    """Makes the blocks of one view."""

    def __init__(self) -> None:
        self._left = _MOST_FORMATTED

    def prose(self, kind: str, title: str, text: str) -> Block:
        formats = len(text) <= LONGEST_TEXT if kind == "final" else self._can_afford(text)
        html = formatted(text) if formats else as_typed(text)
        return Block(kind, title, text, html, False, _preview(kind, text))

    def data(self, kind: str, title: str, text: str) -> Block:
        """A text that is no Markdown, and is indented if it is JSON."""
        if (indented := _indented(text)) is None:
            return Block(kind, title, text, as_typed(text), kind != "passage", _preview(kind, text))
        html = as_code(indented, "json") if self._can_afford(indented) else as_typed(indented)
        return Block(kind, title, text, html, True, _preview(kind, indented))

    def _can_afford(self, text: str) -> bool:
        if len(text) > min(self._left, LONGEST_TEXT):
            return False
        self._left -= max(len(text), 100)
        return True


def panels_of(texts: Mapping[str, str]) -> Panels:
    """The layout of a view's `shown_texts`.

    >>> chat = '[{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]'
    >>> [side] = panels_of({"messages": chat, "response": "Hello.", "context": ""}).sides
    >>> [(title, [block.title for block in blocks]) for title, blocks, _ in side.sections], side.response
    ([('Context', []), ('Transcript', ['User', 'Final response'])], None)
    """
    formatter = _Formatter()
    further = [
        Section(name.replace("_", " "), [formatter.data("passage", "", text)] if text.strip() else [])
        for name, text in texts.items()
        if name not in VIEW_COLUMNS or name == "answer"
    ]
    if not {OPPONENT + "response", OPPONENT + MESSAGES} & texts.keys():
        return Panels(further, [_side("Final response", "Response", texts, formatter)])
    sided = other_sides([*texts, OPPONENT + "response"])
    shared = {name: text for name, text in texts.items() if name not in sided}
    first = {name: texts[name] for name in texts if name in sided and not name.startswith(OPPONENT)}
    second = {name.removeprefix(OPPONENT): texts[name] for name in texts if name.startswith(OPPONENT)}
    sections = [*further, *_contexts(shared, formatter), *_transcript(shared, None, "", formatter)]
    titled = (("Response A", first), ("Response B", second))
    return Panels(sections, [_side(title, title, own, _Formatter()) for title, own in titled])


def _side(title_within: str, title: str, texts: Mapping[str, str], formatter: _Formatter) -> Side:
    response = texts.get("response", "")
    transcript = _transcript(texts, response, title_within, formatter)
    is_shown = any(block.kind == "final" for section in transcript for block in section.blocks)
    return Side(title, [*_contexts(texts, formatter), *transcript], None if is_shown else response)


def _contexts(texts: Mapping[str, str], formatter: _Formatter) -> Iterator[Section]:
    names = [name for name in texts if name in CONTEXT_NAMES]
    for name in names:
        numbered = enumerate(passages(texts[name]), 1)
        blocks = [formatter.data("passage", f"Passage {number}", text) for number, text in numbered]
        title = name.replace("_", " ") if len(names) > 1 else "Context"
        yield Section(title, blocks, "The context is empty: there are no passages.")


def _transcript(
    texts: Mapping[str, str], response: str | None, title: str, formatter: _Formatter
) -> list[Section]:
    """The transcript, if there is one. The turn that is the `response` stands out under this `title`."""
    if not (text := texts.get(MESSAGES, "")).strip(" []"):
        return []
    if (transcript := turns(text)) is None:
        return [Section(MESSAGES, [formatter.data("passage", "", text)])]
    final = None if response is None else _final_turn(transcript, response)
    blocks = (_blocks(turn, title if at == final else "", formatter) for at, turn in enumerate(transcript))
    return [Section("Transcript", list(chain.from_iterable(blocks)))]


def _final_turn(transcript: Sequence[Turn], response: str) -> int | None:
    """The place of the assistant's last words, if they are the response."""
    said = [place for place, turn in enumerate(transcript) if turn.role == "assistant" and turn.text]
    return said[-1] if said and transcript[said[-1]].text.split() == response.split() else None


def _blocks(turn: Turn, title_if_final: str, formatter: _Formatter) -> Iterator[Block]:
    speaker = turn.role.capitalize()
    if title_if_final:
        yield formatter.prose("final", title_if_final, turn.text)
    elif turn.role == "tool":
        yield formatter.data("tool", f"Result of {turn.tool or 'a tool'}", turn.text)
    elif turn.text or not turn.calls:
        yield formatter.prose(turn.role if turn.role in _SPEAKERS else "other", speaker, turn.text)
    for name, arguments in turn.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        yield formatter.data("call", f"{speaker} calls {name}", text)


def _indented(text: str) -> str | None:
    """The text with a line for each field, if it is a JSON object or list."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            value = json.loads(text, object_pairs_hook=_each_key_once)
            return json.dumps(value, indent=2, ensure_ascii=False)
    return None


def _each_key_once(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(fields)) < len(fields):
        raise ValueError("Indenting would hide all but one value of a repeated key.")
    return found


def _preview(kind: str, text: str) -> str | None:
    characters, lines = _ROOM.get(kind, _USUAL_ROOM)
    if len(text) <= characters and text.count("\n") < lines:
        return None
    return " ".join(text[: 4 * _PREVIEW].split())[:_PREVIEW]
