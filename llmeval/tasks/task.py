"""A task: its items, and the prompt that asks each."""

import json
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

from llmeval.errors import InputError
from llmeval.grading.extract.letters import option_texts
from llmeval.grading.grader import GraderName
from llmeval.scores.transcripts import MESSAGES, Message, readable
from llmeval.text import Displayed, counted

# Braces after a command, as in \boxed{answer}, are LaTeX.
PLACEHOLDER = re.compile(r"(?:(?<![\w}^])|(?=\{(?:question|options)\}))\{([^\W\d][\w .-]*)\}")
Shown = Literal["prompt", "question"]


@dataclass(frozen=True)
class Item:
    """One question. `alternatives` are answers that are as right as `reference`.

    `columns` are the other cells of its row as text, and `values` all cells as functions receive them. In a
    chat, `history` holds the role and the text of each turn before the question. A chat that uses tools is
    kept whole in `chat` instead, and `tools` are those that the model may call.
    """

    id: str
    question: str
    reference: str | None = None
    options: tuple[str, ...] | None = None
    alternatives: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    history: tuple[tuple[str, str], ...] = ()
    values: Mapping[str, Any] = field(default_factory=dict, compare=False)
    chat: tuple[Message, ...] = field(default=(), hash=False)
    tools: tuple[dict[str, Any], ...] = field(default=(), hash=False)

    def turns(self, last_turn: str) -> list[Message]:
        """The item's chat, with this text as the user's last turn."""
        if not self.chat:
            return [{"role": role, "content": text} for role, text in (*self.history, ("user", last_turn))]
        turns = deepcopy(list(self.chat))
        next(turn for turn in reversed(turns) if turn["role"] == "user")["content"] = last_turn
        return turns

    def after_history(self, last_turn: str) -> str:
        """The whole chat as one text; without a history, only the last turn."""
        if self.chat:
            return readable(MESSAGES, self.turns(last_turn))
        turns = (*self.history, ("user", last_turn))
        return "\n\n".join(f"[{role}]\n{text}" for role, text in turns) if self.history else last_turn

    @property
    def reference_text(self) -> str | None:
        """The right answers as people and judges are shown them."""
        return " or ".join(self.references) or None

    @property
    def references(self) -> tuple[str, ...]:
        """Every right answer; none for an unlabeled item."""
        return () if self.reference is None else (self.reference, *self.alternatives)


@dataclass(frozen=True)
class Prompt:
    """The template of the user's turn, and the worked examples: each an item and the reply to it.

    `show` says what raters read: the question without the template, so that they cannot tell two runs apart
    by it, or the whole prompt, if the template changes what is asked.
    """

    template: str = "{question}"
    system: str | None = None
    examples: tuple[tuple[Item, str], ...] = ()
    show: Shown = "question"

    def fill(self, item: Item) -> str:
        values = _values(item)
        # One pass, so that braces in LaTeX, or a placeholder inside a question, stay text.
        return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), self.template.strip())

    def bare(self, item: Item) -> str:
        """All that the template takes from an item, without the template's own words."""
        values = _values(item)
        # The order is fixed, or moving a placeholder would tell raters which run they read.
        in_template = PLACEHOLDER.findall(self.template)
        used = [
            name
            for name in dict.fromkeys([*sorted(item.columns), "question", "options"])
            if name in in_template
        ]
        parts = (f"{name}: {values[name]}" if name in item.columns else values[name] for name in used)
        return item.after_history("\n\n".join(parts))


def _values(item: Item) -> dict[str, str]:
    options = "\n".join(f"{letter}) {text}" for letter, text in option_texts(item.options).items())
    return {**item.columns, "question": item.question, "options": options}


@dataclass(frozen=True, repr=False)
class Task(Displayed):
    """The items of one split, with their prompt and the name of their grader. `load_task` makes one.

    Attributes
    ----------
    name : str
        The file's name without its ending. It fills the ``task`` column of a run's table.
    split : str
        The part of the data set, such as ``"test"``.
    items : tuple of Item
        The questions in order. Each has an ``id``, a ``question``, a ``reference`` (None when it is
        unlabeled), ``options`` (None unless it is multiple-choice) and ``alternatives``, which are
        answers as right as the reference. ``columns`` holds the other cells of its row, ``history``
        the earlier turns of a chat, and ``tools`` those that are sent with it.
    grader : {"number", "math", "choice", "text"} or None
        How answers are found and compared; see `grade`. Without one, people and judges score the responses.
    prompt : Prompt
        The ``template`` of the user's turn, the ``system`` message and the worked ``examples``.
    id_column : str or None
        The column from which the items have their ids.
    fingerprint : str
        A hash of the items. Two copies of a task with one fingerprint have the same ids.

    Examples
    --------
    >>> task = Task("sums", "test", (Item("0", "What is 2 + 3?", "5"),), "number")
    >>> task
    Task sums (test): 1 item, 1 with a reference, graded as number.
    >>> task.messages(task.items[0])
    [{'role': 'user', 'content': 'What is 2 + 3?'}]
    """

    name: str
    split: str
    items: tuple[Item, ...]
    grader: GraderName | None = None
    prompt: Prompt = field(default_factory=Prompt)
    id_column: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the questions, options and references in order, whatever file they came from."""
        digest = sha256()
        for item in self.items:
            digest.update(ascii((item.question, item.options, item.reference, item.alternatives)).encode())
            digest.update("".join(map(ascii, item.history)).encode())
            if item.chat:
                digest.update(json.dumps(item.chat).encode())
        return digest.hexdigest()[:16]

    def messages(self, item: Item, shots: int = 0) -> list[Message]:
        """Build the chat that asks an item.

        Parameters
        ----------
        item : Item
            One of `items`.
        shots : int, default 0
            How many worked examples come first. An item is never its own example.

        Returns
        -------
        list of dict
            The turns, each with a ``role`` and its ``content``.
        """
        asked = item.question.split()
        examples = [pair for pair in self.prompt.examples if pair[0].question.split() != asked][:shots]
        if len(examples) != shots:
            raise InputError(
                f"shots cannot be {shots}: task {self.name} has "
                f"{counted(len(self.prompt.examples), 'worked example')}, and an item is never its own. "
                "Ask for fewer, or add [[examples]] to a copy of the task file."
            )
        own, system = item.turns(self.prompt.fill(item)), [self.prompt.system] if self.prompt.system else []
        # Many chat templates take one system message only, and only at the start.
        if own[0]["role"] == "system":
            system.append(own.pop(0)["content"])
        turns = [("system", "\n\n".join(system))] if system else []
        for example, reply in examples:
            turns += [("user", self.prompt.fill(example)), ("assistant", reply)]
        return [*({"role": role, "content": content} for role, content in turns), *own]

    def __str__(self) -> str:
        labeled = sum(item.reference is not None for item in self.items)
        graded = f"graded as {self.grader}" if self.grader else "with no grader"
        return (
            f"Task {self.name} ({self.split}): {counted(len(self.items), 'item')}, "
            f"{labeled:,} with a reference, {graded}."
        )
