"""Fingerprint a function, so that editing it, or a value that it reads, never reuses its old replies."""

import dataclasses
import dis
import hashlib
import inspect
import sysconfig
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

_CONSTANT = (str, bytes, int, float, complex, type(None), PurePath, Enum)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ASSIGNS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MUTATORS = ("append", "add", "extend", "update", "setdefault", "pop")
# Attributes by which clients and pipelines say which model they hold.
_MODEL_NAMES = ("model", "model_name", "model_id", "name_or_path", "base_url")


def function_fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the code, its defaults, and the data and user's functions that it refers to.

    What the function writes to, such as a counter or a log of calls, is state and is left out.
    """
    return hashlib.sha256(repr(_Reader().describe(function)).encode()).hexdigest()[:16]


class _Reader:
    def __init__(self) -> None:
        self._open: set[int] = set()
        self._attributes: set[str] = set(_MODEL_NAMES)
        self._state: set[str] = set()

    def describe(self, value: Any) -> Any:
        if isinstance(value, _CONSTANT):
            return repr(value)
        if id(value) in self._open or inspect.ismodule(value):
            return None
        self._open.add(id(value))
        try:
            return self._parts(value)
        finally:
            self._open.discard(id(value))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, dict):
            return self.describe(list(value.items()))
        if isinstance(value, CodeType):
            return self.describe([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, FunctionType):
            return self._function(value)
        if inspect.isclass(value) or inspect.isbuiltin(value):
            return value.__qualname__
        return self._instance(value)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        if code.co_filename.startswith(_LIBRARIES):
            # A library's decorator or wrapper: only what it wraps is the user's.
            cells = inspect.getclosurevars(function).nonlocals.values()
            return [function.__qualname__, self.describe([cell for cell in cells if callable(cell)])]
        steps = [step for block in _blocks(code) for step in dis.get_instructions(block)]
        self._attributes |= {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        self._state |= _written(steps)
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
        values = {name: function.__globals__[name] for name in sorted(read)}
        values |= inspect.getclosurevars(function).nonlocals
        return self.describe([code, function.__defaults__, function.__kwdefaults__]), self._settings(values)

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        own = vars(value) if hasattr(value, "__dict__") else {}
        if dataclasses.is_dataclass(value):
            own = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        call = inspect.getattr_static(kind, "__call__", None)
        called = self.describe([call if isinstance(call, FunctionType) else None, own.get("__wrapped__")])
        members = {
            name: member
            for name in sorted(self._attributes)
            if isinstance(member := inspect.getattr_static(kind, name, None), (FunctionType, *_CONSTANT))
            and member
        }
        methods = self._settings(members)
        return (
            kind.__qualname__,
            called,
            methods,
            self._settings({n: own[n] for n in own if n in self._attributes}),
        )

    def _settings(self, values: dict[str, Any]) -> Any:
        # Functions come first, since they tell which of the other values are state.
        ordered = sorted(values, key=lambda name: (not callable(values[name]), name))
        return [(name, self.describe(values[name])) for name in ordered if name not in self._state]


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _written(steps: list[dis.Instruction]) -> set[str]:
    """The names that are assigned, indexed into or appended to."""
    names = {step.argval for step in steps if step.opname in _ASSIGNS}
    for index, step in enumerate(steps):
        if step.opname == "STORE_SUBSCR" or (
            step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS
        ):
            names |= _target(steps[:index], step)
    return names


def _target(earlier: list[dis.Instruction], write: dis.Instruction) -> set[str]:
    """The name that a write goes to: the last one of the dotted name with which its expression starts."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    loads = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
    return {
        step.argval for step in [s for s in earlier if s.opname in loads and start(s) == start(write)][-1:]
    }
