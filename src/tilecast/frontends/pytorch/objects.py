"""The Python objects in which a module keeps its data, and those that its code refers to."""

import argparse
import sys
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch

_LIBRARIES = {*sys.stdlib_module_names, "torch", "tilecast", "numpy"}
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})


def is_users(definition: object) -> bool:
    """Whether a class or a function belongs to the model, rather than to what it runs on."""
    return str(getattr(definition, "__module__", "builtins")).partition(".")[0] not in _LIBRARIES


def is_record(item: object) -> bool:
    """Whether an object is nothing more than its attributes, as a module or a config is."""
    kind = type(item)
    if issubclass(kind, torch.nn.Module):
        return not issubclass(kind, torch.jit.ScriptModule)
    if kind in (SimpleNamespace, argparse.Namespace):
        return True
    is_plain = kind.__new__ is object.__new__ and kind.__dictoffset__ != 0
    is_special = hasattr(kind, "__del__") or bool(getattr(kind, "__slots__", None))
    return is_plain and is_users(kind) and not is_special


def entries(item: Any) -> dict[Any, Any]:
    """A snapshot of what an object holds directly, by key, position or name."""
    kind = type(item)
    if issubclass(kind, dict):
        return dict(list(dict.items(item)))  # a subclass may compute its items as they are read
    if issubclass(kind, list | tuple | deque | set):
        return dict(enumerate(list(item)))
    if kind is CellType:
        with suppress(ValueError):  # not yet assigned
            return {0: item.cell_contents}
    if kind is MethodType:
        return {0: item.__self__, 1: item.__func__}
    if kind is partial:
        return {0: item.func, 1: item.args, 2: item.keywords}
    if kind is FunctionType and is_users(item):
        return dict(enumerate([*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]))
    return vars(item).copy() if is_record(item) else {}


def reachable(roots: Iterable[Any], beyond: Container[int] = ()) -> Iterator[Any]:
    """The roots and all that they hold, less scalars and the objects whose ids are in `beyond`."""
    seen, pending = set(), list(roots)
    while pending:
        item = pending.pop()
        if type(item) not in _SCALARS and id(item) not in seen and id(item) not in beyond:
            seen.add(id(item))
            yield item
            pending += entries(item).values()


class Surroundings:
    """What the code of some objects can name without going through `self`."""

    def __init__(self, roots: Iterable[Any], beyond: Container[int] = ()) -> None:
        self.scopes: dict[int, Any] = {}  # classes, and the globals of functions
        self.named: dict[int, Any] = {}  # the values of those variables, and of closures
        self._code: list[Any] = []
        for item in reachable(roots, beyond):
            self._code += [item] if type(item) is FunctionType else type(item).__mro__
        seen = set()
        while self._code:
            definition = self._code.pop()
            if id(definition) not in seen and is_users(definition):
                seen.add(id(definition))
                (self._class if isinstance(definition, type) else self._function)(definition)

    def _class(self, kind: type) -> None:
        self.scopes[id(kind)] = kind
        for value in [*vars(kind).values()]:
            self._name(value, kind)

    def _function(self, function: FunctionType) -> None:
        scope = self.scopes[id(function.__globals__)] = function.__globals__
        values = [scope[name] for name in _names_in(function.__code__) if name in scope]
        for part in entries(function).values():
            self.named[id(part)] = part
            values += entries(part).values()
        for value in values:
            self._name(value, function)

    def _name(self, value: Any, user: Any) -> None:
        """Code is followed within the user's own package, and into what a decorator wraps."""
        if type(value) in (staticmethod, classmethod, property):
            value = value.fget if type(value) is property else value.__func__
        self.named[id(value)] = value
        if type(value) is FunctionType or issubclass(type(value), type):
            wrapped = getattr(value, "__wrapped__", None)
            self._code += [wrapped] if type(wrapped) is FunctionType else []
            self._code += [value] if _package(value) == _package(user) else []


def _package(definition: object) -> str:
    return str(definition.__module__).rpartition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
