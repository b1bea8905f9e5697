"""Fingerprint a function, so that editing it, or a value that it reads, never reuses its old replies."""

import argparse
import dataclasses
import dis
import inspect
import re
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

_CONSTANT = (str, bytes, int, float, complex, type(None), PurePath, Enum, np.generic)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_ASSIGNS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MUTATORS = ("append", "add", "extend", "update", "setdefault", "pop")
# Attributes by which libraries' objects say which model they hold, and how they prompt and sample it.
_SETTINGS = (
    *("model", "model_name", "model_id", "name_or_path", "base_url", "generation_config", "template"),
    *("temperature", "top_p", "top_k", "min_p", "do_sample", "num_beams", "repetition_penalty"),
    *("max_tokens", "max_new_tokens", "max_completion_tokens", "max_output_tokens", "reasoning_effort"),
)


def function_fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the code, its defaults, and the data and user's functions that it refers to.

    What the function writes to, such as a counter or a log of calls, is state and is left out.
    """
    return sha256(repr(_Reader().describe(function)).encode()).hexdigest()[:16]


class _Reader:
    def __init__(self) -> None:
        self._open: set[int] = set()
        self._attributes: set[str] = set(_SETTINGS)
        # Variables by their names, and attributes by theirs after a dot.
        self._state: set[str] = set()
        self._handed_on: set[str] = set()

    def describe(self, value: Any) -> Any:
        if isinstance(value, _CONSTANT):
            return repr(value)
        if id(value) in self._open or (inspect.ismodule(value) and _is_library(value)):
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
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            cells = np.asarray(value)
            return (
                self.describe(cells.tolist()) if cells.dtype == object else sha256(cells.tobytes()).digest()
            )
        if inspect.isbuiltin(value):
            return value.__qualname__
        if inspect.isclass(value):
            return value.__qualname__, self.describe(vars(value).get("__init__")), self._members(value)
        return self._instance(value)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        if code.co_filename.startswith(_LIBRARIES):
            # A library's decorator or wrapper: only what it wraps is the user's.
            cells = _closure(function).values()
            return [function.__qualname__, self.describe([cell for cell in cells if callable(cell)])]
        steps = [step for block in _blocks(code) for step in dis.get_instructions(block)]
        self._attributes |= {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        self._handed_on |= {
            _name(step)
            for step, then in pairwise(steps)
            if step.opname in _LOADS and not then.opname.endswith(("_ATTR", "_METHOD"))
        }
        if code.co_name != "__init__":
            # What the function shares only with its own inner blocks is nobody else's variable.
            self._state |= _written(steps) - set(code.co_cellvars)
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
        values = {name: function.__globals__[name] for name in sorted(read)}
        values |= _closure(function)
        return self.describe([code, function.__defaults__, function.__kwdefaults__]), self._settings(values)

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        own = _fields(value) or (vars(value) if hasattr(value, "__dict__") else {})
        call = inspect.getattr_static(kind, "__call__", None)
        called = self.describe([call if isinstance(call, FunctionType) else None, own.get("__wrapped__")])
        methods = self._members(kind)
        read: dict[str, Any] = {}
        if "model_dump" in self._attributes and isinstance(value, BaseModel):
            self._attributes.update(own)
        for name in self._attributes:
            declared = inspect.getattr_static(kind, name, None)
            if name == "base_url" and isinstance(declared, property):
                with suppress(AttributeError):
                    read[name] = str(value.base_url)
            elif inspect.ismemberdescriptor(declared):
                read[name] = getattr(value, name, None)
            # A cached property, such as a client's `chat`, appears only once it has been used.
            elif name in own and not isinstance(declared, cached_property):
                read[name] = own[name]
        return kind.__qualname__, called, methods, self._settings(read, ".")

    def _members(self, kind: type) -> Any:
        """The methods and constants of a class that the code uses."""
        done: set[str] = set()
        parts = []
        # Each method may name further ones.
        while names := self._attributes - done:
            done |= names
            found = {name: inspect.getattr_static(kind, name, None) for name in names}
            found |= {name: it.fget for name, it in found.items() if isinstance(it, property)}
            found |= {name: it.func for name, it in found.items() if isinstance(it, cached_property)}
            used = {
                name: it for name, it in found.items() if it is not None and not inspect.isdatadescriptor(it)
            }
            parts += self._settings({name: getattr(it, "__func__", it) for name, it in used.items()}, ".")
        return parts

    def _settings(self, values: dict[str, Any], prefix: str = "") -> Any:
        # Settings that are handed on whole may be read by code that is not seen here.
        for name in values:
            if prefix + name in self._handed_on and not callable(values[name]):
                self._attributes.update(_fields(values[name]))
        # Functions come first, since they tell which of the other values are state.
        ordered = sorted(values, key=lambda name: (not callable(values[name]), name))
        return [(name, self.describe(values[name])) for name in ordered if prefix + name not in self._state]


def _fields(value: Any) -> dict[str, Any]:
    """What a dataclass, a pydantic model or a namespace holds."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, BaseModel | SimpleNamespace | argparse.Namespace) else {}


def _is_library(module: object) -> bool:
    file = vars(module).get("__file__")
    return not file or file.startswith(_LIBRARIES)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has no value yet.
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _name(step: dis.Instruction) -> str:
    return f".{step.argval}" if step.opname.endswith("_ATTR") else str(step.argval)


def _written(steps: list[dis.Instruction]) -> set[str]:
    """The names that are assigned, indexed into or appended to."""
    names = {_name(step) for step in steps if step.opname in _ASSIGNS}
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

    return {
        _name(step) for step in [s for s in earlier if s.opname in _LOADS and start(s) == start(write)][-1:]
    }
