"""A task: its items, and the prompt that asks each."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from llmeval.errors import InputError
from llmeval.grading.extract.options import option_texts
from llmeval.grading.grader import GraderName
from llmeval.text import Displayed, counted

_PLACEHOLDER = re.compile(r"\{(question|options)\}")


@dataclass(frozen=True)
class Item:
    """One question. `alternatives` are answers that are as right as `reference`."""

    id: str
    question: str
    reference: str | None = None
    options: tuple[str, ...] | None = None
    alternatives: tuple[str, ...] = ()

    @property
    def references(self) -> tuple[str, ...]:
        """Every right answer; none for an unlabeled item."""
        return () if self.reference is None else (self.reference, *self.alternatives)


@dataclass(frozen=True)
class Prompt:
    """The template of the user's turn, and the worked examples: each an item and the reply to it."""

    template: str = "{question}"
    system: str | None = None
    examples: tuple[tuple[Item, str], ...] = ()

    def fill(self, item: Item) -> str:
        options = "\n".join(f"{letter}) {text}" for letter, text in option_texts(item.options).items())
        values = {"question": item.question, "options": options}
        # One pass, so that braces in LaTeX, or a placeholder inside a question, stay text.
        return _PLACEHOLDER.sub(lambda match: values[match[1]], self.template.strip())


@dataclass(frozen=True, repr=False)
class Task(Displayed):
    """The items of one split, with their prompt and the name of their grader. `load_task` makes one.

    Attributes
    ----------
    name : str
        The task file's name without its ending. It fills the ``task`` column of a run's table.
    split : str
        The part of the data set, such as ``"test"``.
    items : tuple of Item
        The questions in order. Each has an ``id``, a ``question``, a ``reference`` (None when it is
        unlabeled), ``options`` (None unless it is multiple-choice) and ``alternatives``, which are
        answers as right as the reference.
    grader : {"number", "math", "choice", "text"}
        How answers are found and compared; see `grade`.
    prompt : Prompt
        The ``template`` of the user's turn, the ``system`` message and the worked ``examples``.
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
    grader: GraderName
    prompt: Prompt = field(default_factory=Prompt)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the questions, options and references in order, whatever file they came from."""
        digest = sha256()
        for item in self.items:
            digest.update(ascii((item.question, item.options, item.reference, item.alternatives)).encode())
        return digest.hexdigest()[:16]

    def messages(self, item: Item, shots: int = 0) -> list[dict[str, str]]:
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
        turns = [("system", self.prompt.system)] if self.prompt.system else []
        for example, reply in examples:
            turns += [("user", self.prompt.fill(example)), ("assistant", reply)]
        turns.append(("user", self.prompt.fill(item)))
        return [{"role": role, "content": content} for role, content in turns]

    def __str__(self) -> str:
        labeled = sum(item.reference is not None for item in self.items)
        return (
            f"Task {self.name} ({self.split}): {counted(len(self.items), 'item')}, "
            f"{labeled:,} with a reference, graded as {self.grader}."
        )
