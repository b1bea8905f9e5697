"""Find the function that `package.module:function` names, in an option or a run file."""

import importlib
import re
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from llmeval.errors import InputError
from llmeval.runs.address import ambient_redactor

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_FUNCTION = re.compile(
    rf"(?P<module>{_DOTTED}|[\w/]+(?=\.py:))(?:\.py)?:(?P<name>{_DOTTED})(?:@(?P<version>.+))?"
)


class FunctionName(NamedTuple):
    module: str
    name: str
    version: str | None

    @classmethod
    def parse(cls, text: str) -> "FunctionName | None":
        """The parts of `module:function` or `module:function@VERSION`; None for any other text.

        >>> FunctionName.parse("shop/agent.py:answer@2"), FunctionName.parse("llama3:8b")
        (FunctionName(module='shop.agent', name='answer', version='2'), None)
        """
        if not (found := _FUNCTION.fullmatch(text)):
            return None
        return cls(found["module"].removesuffix(".py").replace("/", "."), found["name"], found["version"])

    @property
    def short(self) -> str:
        """The name in a table."""
        return self.name.replace(".", "_")

    @property
    def is_at_hand(self) -> bool:
        """Whether the module is the user's own, and not just a word like the `mistral` of `mistral:latest`.

        Nothing is imported to tell.
        """
        package, dot, _ = self.module.partition(".")
        local = PathFinder.find_spec(package, [str(Path.cwd())])
        # A folder of weights is found too, as a package without a file.
        return bool(local or find_spec(package)) if dot else bool(local and local.origin)

    def load(self, folder: Path | None = None) -> Callable[..., Any]:
        """Import the function, with the working directory and the run file's `folder` on the path."""
        for place in filter(None, (Path.cwd(), folder)):
            if str(place.absolute()) not in sys.path:
                sys.path.insert(0, str(place.absolute()))
        try:
            module = importlib.import_module(self.module)
        except (Exception, SystemExit) as error:
            raise InputError(f"Cannot import {self.module}: {self._explained(error)}") from None
        try:
            function: Any = reduce(getattr, self.name.split("."), module)
        except AttributeError:
            function = None
        if not callable(function):
            raise InputError(f"{module.__file__ or self.module} has no function {self.name}. Check the name.")
        loaded: Callable[..., Any] = function
        return loaded

    def _explained(self, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and f"{self.module}.".startswith(f"{error.name}."):
            return "there is no such module. Run the command in the folder that holds it, or install it."
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)[1:]
            if "importlib" not in frame.filename
        ]
        where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        return f"{ambient_redactor().error(f'{type(error).__name__}: {error}')}{where}. Correct that."


def import_function(text: str, folder: Path | None = None) -> Callable[..., Any]:
    if (name := FunctionName.parse(text)) is None or name.version:
        raise InputError(f"{text!r} names no function. Write it as package.module:function.")
    return name.load(folder)
