"""A task: its items, and the prompt that asks each."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from itertools import islice
from typing import Literal, get_args

from llmeval.errors import InputError
from llmeval.grading.extract.options import option_texts
from llmeval.text import Displayed, counted

GraderName = Literal["number", "math", "choice", "text"]
GRADERS = get_args(GraderName)
_PLACEHOLDER = re.compile(r"\{(question|options)\}")


@dataclass(frozen=True)
class Item:
    """One question. `alternatives` are answers that are as right as `reference`."""

    id: str
    question: str
    reference: str | None = None
    options: tuple[str, ...] | None = None
    alternatives: tuple[str, ...] = ()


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
    """The items of one split, with their prompt and the name of their grader."""

    name: str
    split: str
    items: tuple[Item, ...]
    grader: str
    prompt: Prompt = field(default_factory=Prompt)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the questions, options and references in order, whatever file they came from."""
        digest = sha256()
        for item in self.items:
            digest.update(ascii((item.question, item.options, item.reference, item.alternatives)).encode())
        return digest.hexdigest()[:16]

    def messages(self, item: Item, shots: int = 0) -> list[dict[str, str]]:
        """The chat that asks `item`, after `shots` worked examples, none of which is the item itself."""
        asked = item.question.split()
        others = (example for example in self.prompt.examples if example[0].question.split() != asked)
        examples = list(islice(others, max(shots, 0)))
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
