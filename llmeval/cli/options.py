"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llmeval.stats import options as choices

if TYPE_CHECKING:
    import pandas as pd

Json = Annotated[bool, Option("--json", help="Print the result's fields as JSON.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seed of every random choice.")]
Alpha = Annotated[float, Option(help="Error rate: 0.05 gives 95% intervals.")]
LabelBounds = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The range that a label can take.")
]
Baseline = Annotated[str | None, Option(help="The model in use.")]
Candidate = Annotated[str | None, Option(help="The new model.")]
Margin = Annotated[float, Option(help="The loss that you accept: 0.02 is two points of accuracy.")]
MarginIfGiven = Annotated[
    float | None,
    Option(
        help="The loss that you accept: 0.02 is two points of accuracy. By default 0, or a stopped run's."
    ),
]
Alternative = Annotated[
    choices.Alternative,
    Option(help="greater or less looks for a change in that direction only, and needs fewer labels."),
]
# A panel of its own: beside other options, its two names are cut short at 80 columns.
DirectionIfGiven = Annotated[
    bool | None,
    Option(
        "--higher-is-better/--lower-is-better",
        help="By default, as declared.",
        show_default=False,
        rich_help_panel="Which way the label points",
    ),
]
Gate = Annotated[bool, Option("--gate", help="Exit with 0 if better or not worse, 3 if worse, else 4.")]


def _reading(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Reading the table")


@dataclass(frozen=True)
class TableSource:
    """The files of a score table, and `read_scores`' options for them."""

    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help="Score tables, run folders or other harnesses' logs."),
    ] = None
    label_column: Annotated[str | None, _reading("The column of trusted labels.")] = None
    judge_columns: Annotated[
        list[str] | None, _reading("A judge's column; repeatable.", "--judge-column")
    ] = None
    item_column: Annotated[str | None, _reading("The column of question ids.")] = None
    model_column: Annotated[str | None, _reading("The column of model names.")] = None
    task_column: Annotated[str | None, _reading("The column of benchmark names.")] = None
    cluster_column: Annotated[
        str | None, _reading("The column that groups related items, such as a dialogue's id.")
    ] = None
    prompt_column: Annotated[str | None, _reading("The column of prompts.")] = None
    response_column: Annotated[str | None, _reading("The column of responses.")] = None
    timestamp_column: Annotated[str | None, _reading("The column of times.")] = None
    metric: Annotated[
        list[str] | None,
        _reading(
            "The score in a harness's log that is the label. `estimate` takes any columns too; repeatable."
        ),
    ] = None
    labels: Annotated[Path | None, _reading("A sheet or Label Studio export of labels to join.")] = None

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "files"}

    def read(
        self,
        bounds: tuple[float, float] | None = None,
        keep: Collection[str] | None = None,
        apart: bool = False,
    ) -> "pd.DataFrame":
        """The table; with `keep`, only the columns that analyses use and those named."""
        from llmeval.read import read_scores

        return read_scores(*self.files or (), bounds=bounds, keep=keep, apart=apart, **self.options())


def option_group(name: str, group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show a dataclass's fields as a command's options, and hand it the instance as parameter `name`."""
    members = inspect.signature(group).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(**given: Any) -> None:
            instance = group(**{member: given.pop(member) for member in members})
            command(**{name: instance}, **given)

        parameters = [
            member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for member in (members.values() if own.name == name else [own])
        ]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathered

    return decorate


reads_table = option_group("source", TableSource)
