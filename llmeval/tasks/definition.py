"""What a task's TOML file may say."""

from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from llmeval.definitions import find_definition, read_definition
from llmeval.tasks.task import GraderName


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Origin(_Table):
    hub: str | None = None
    configs: tuple[str, ...] = ()
    revision: str | None = None
    path: str | None = None
    splits: tuple[str, ...] = ()


class Columns(_Table):
    question: str = "question"
    reference: str | None = None
    reference_is: Literal["answer", "solution", "index"] = "answer"
    options: str | tuple[str, ...] | None = None


class PromptTable(_Table):
    template: str = "{question}"
    system: str | None = None


class Example(_Table):
    question: str
    response: str
    options: tuple[str, ...] | None = None


class Definition(_Table):
    grader: GraderName
    source: Origin = Origin()
    columns: Columns = Columns()
    prompt: PromptTable = PromptTable()
    examples: tuple[Example, ...] = ()
    errata: dict[str, tuple[str, ...]] = {}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if "{question}" not in self.prompt.template:
            raise ValueError("prompt.template needs {question}")
        texts = [self.prompt.template, self.prompt.system or ""]
        texts += [text for example in self.examples for text in (example.question, example.response)]
        if any("\b" in text or "\f" in text for text in texts):
            raise ValueError("in double quotes, \\boxed and \\frac lose their backslash. Use single quotes")
        if bool(self.columns.options) != ("{options}" in self.prompt.template):
            raise ValueError("columns.options and {options} in prompt.template go together")
        if self.columns.reference_is == "index" and not self.columns.options:
            raise ValueError('reference_is = "index" needs columns.options')
        if self.source.hub and self.source.path:
            raise ValueError("source takes hub or path, not both")
        return self


def task_grader(name: str | Path) -> str:
    path = find_definition("tasks", name)
    return _grader_in(path.resolve(), path.stat().st_mtime_ns)


@lru_cache
def _grader_in(path: Path, modified: int) -> str:
    return read_definition(path, Definition).grader
