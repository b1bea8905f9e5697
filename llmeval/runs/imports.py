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
from symtable import symtable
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

    def is_at_hand(self, or_its_module: bool) -> bool:
        """Whether this names code, unlike a server's `mistral:latest`. Nothing is imported to tell.

        With `or_its_module`, a module in the working directory is enough, so that a slip is reported.
        """
        package, dot, _ = self.module.partition(".")
        local = PathFinder.find_spec(package, [str(Path.cwd())])
        spec = local or PathFinder.find_spec(package) or (package not in sys.modules and find_spec(package))
        if not spec or dot:
            return bool(spec)
        # A folder of weights is found too, as a package without a file.
        return bool(
            spec.origin and ((local and or_its_module) or _defines(spec.origin, self.name.split(".")[0]))
        )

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


def _defines(path: str, name: str) -> bool:
    try:
        return symtable(Path(path).read_text(encoding="utf-8"), path, "exec").lookup(name).is_local()
    except SyntaxError:  # Importing it will say where.
        return True
    except (KeyError, OSError, ValueError):
        return False


def import_function(text: str, folder: Path | None = None) -> Callable[..., Any]:
    if (name := FunctionName.parse(text)) is None or name.version:
        raise InputError(f"{text!r} names no function. Write it as package.module:function.")
    return name.load(folder)
