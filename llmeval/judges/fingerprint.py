"""The version of a user's function: a hash that changes with its code and its settings."""

import ast
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from textwrap import dedent
from typing import Any

from llmeval.scores.schema import short_hash

# Names and texts that differ between machines, and say nothing of how a function scores.
_OF_A_MACHINE = re.compile(r"(?i)(^|_)(key|token|secret|password|port|host)$")
_PLACE = re.compile(r"(?s).*://|/|[A-Za-z]:\\")
_CHANGING_METHODS = {"append", "add", "extend", "insert", "pop", "remove", "clear", "update"}


def function_version(function: Callable[..., Any], version: str | None) -> str | None:
    """A hash of the version that the user gave, or else of the function's source; None without either.

    With the source go the plain values that it works with: those that a partial binds, its defaults, and
    those of its closure, its object and its module, unless it changes them as it would a counter.
    """
    if version:
        return short_hash(str(version))
    values: dict[str, Any] = {}
    while isinstance(function, partial):
        values = {str(at): value for at, value in enumerate(function.args)} | function.keywords | values
        function = function.func
    function = inspect.unwrap(function)
    if (source := _source(function)) is None:
        return None
    changed = _changed_names(ast.parse(source))
    values = _outer_values(function) | values
    settings = {
        name: _as_setting(value)
        for name, value in values.items()
        if name not in changed and not _OF_A_MACHINE.search(name)
    }
    return short_hash(source, {name: value for name, value in settings.items() if value is not None})


def _outer_values(function: Callable[..., Any]) -> dict[str, Any]:
    owner = getattr(function, "__self__", function)
    values = {} if inspect.isroutine(owner) else dict(getattr(owner, "__dict__", {}))
    with suppress(TypeError, ValueError):
        outer = inspect.getclosurevars(function if inspect.isroutine(function) else type(function).__call__)
        parameters = inspect.signature(function).parameters
        values |= {name: parameter.default for name, parameter in parameters.items()} | dict(outer.nonlocals)
        # By convention a module's constants have capitals. Its other names may be filled as it runs.
        values |= {name: value for name, value in outer.globals.items() if name.isupper()}
    # A dict that is not handed in is more often a cache, or a table that grows with the task.
    return {name: value for name, value in values.items() if not isinstance(value, dict)}


def _changed_names(tree: ast.AST) -> set[str]:
    """The names and attributes that the code changes, other than in setting up an object."""
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Nonlocal(names=own) | ast.Global(names=own):
                names.update(own)
            case ast.AugAssign(target=ast.Attribute(attr=name)):
                names.add(name)
            case ast.Subscript(value=target, ctx=ast.Store()):
                names.add(ast.unparse(target).rpartition(".")[2])
            case ast.Attribute(value=target, attr=method) if method in _CHANGING_METHODS:
                names.add(ast.unparse(target).rpartition(".")[2])
    return names


def _as_setting(value: Any) -> Any:
    """The value as plain JSON that is the same on every machine, or None if it is no such value."""
    match value:
        case str():
            return None if _PLACE.match(value) else value
        case int() | float():
            return value
        case re.Pattern():
            return [str(value.pattern), value.flags]
        case list() | tuple():
            return list(map(_as_setting, value))
        case set() | frozenset():
            return sorted(map(repr, map(_as_setting, value)))
        case dict():
            return {
                str(key): _as_setting(own) for key, own in value.items() if not _OF_A_MACHINE.search(str(key))
            }
    return None


def _source(function: Callable[..., Any]) -> str | None:
    """The code without its comments and layout. For an object that is called, that of its class."""
    with suppress(OSError, TypeError, SyntaxError, AttributeError):
        if getattr(function, "__name__", "") != "<lambda>":
            owner = function if inspect.isroutine(function) else type(function)
            return ast.unparse(ast.parse(dedent(inspect.getsource(owner))))
        # Python gives a lambda's whole line, in which the run's folder may stand too.
        nodes = ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        line = function.__code__.co_firstlineno
        found = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == line]
        return ast.unparse(found[0]) if len(found) == 1 else None
    return None
