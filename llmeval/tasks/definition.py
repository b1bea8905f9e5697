"""What a task's TOML file may say."""

from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from llmeval.definitions import find_definition, read_definition
from llmeval.errors import InputError
from llmeval.grading.grader import GraderName
from llmeval.tasks.task import PLACEHOLDER, Shown


class _TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Origin(_TomlTable):
    hub: str | None = None
    configs: tuple[str, ...] = ()
    revision: str | None = None
    path: str | None = None
    splits: tuple[str, ...] = ()


class ColumnsSection(_TomlTable):
    id: str | None = None
    question: str = "question"
    reference: str | None = None
    reference_is: Literal["answer", "solution", "index"] = "answer"
    options: str | tuple[str, ...] | None = None
    tools: str | None = None


class PromptSection(_TomlTable):
    template: str = "{question}"
    system: str | None = None
    show: Shown = "question"
    tools: str | None = None


class WorkedExample(_TomlTable):
    question: str
    response: str
    options: tuple[str, ...] | None = None
    columns: dict[str, str] = {}


class TaskFile(_TomlTable):
    grader: GraderName | None = None
    source: Origin = Origin()
    columns: ColumnsSection = ColumnsSection()
    prompt: PromptSection = PromptSection()
    examples: tuple[WorkedExample, ...] = ()
    errata: dict[str, tuple[str, ...]] = {}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        used = set(PLACEHOLDER.findall(self.prompt.template)) - {"options"}
        if not used:
            raise ValueError("prompt.template needs {question}, or another column's name in braces")
        texts = [self.prompt.template, self.prompt.system or ""]
        texts += [text for example in self.examples for text in (example.question, example.response)]
        if any("\b" in text or "\f" in text for text in texts):
            raise ValueError("in double quotes, \\boxed and \\frac lose their backslash. Use single quotes")
        if bool(self.columns.options) != ("{options}" in self.prompt.template):
            raise ValueError("columns.options and {options} in prompt.template go together")
        if self.columns.reference_is == "index" and not self.columns.options:
            raise ValueError('reference_is = "index" needs columns.options')
        if self.columns.tools and self.prompt.tools:
            raise ValueError("give the tools in columns.tools or in prompt.tools, not both")
        if self.source.hub and self.source.path:
            raise ValueError("source takes hub or path, not both")
        return self


def task_grader(name: str | Path) -> GraderName:
    path = find_definition("tasks", name)
    return _grader_in(path.resolve(), path.stat().st_mtime_ns)


@lru_cache
def _grader_in(path: Path, modified: int) -> GraderName:
    grader = read_definition(path, TaskFile).grader
    if grader is None:
        raise InputError(f"{path} has no grader. Add one, or name the grader in its place.")
    return grader
