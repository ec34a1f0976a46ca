"""A private copy of a module, so that tracing and trial runs never touch the user's own.

`copy.deepcopy` would duplicate the weights, fail on locks and files, and leave hooks and closures
pointing at the original.
"""

import copy
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import WRAPPER_ASSIGNMENTS, partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from tilecast.frontends.pytorch.mapped import MappedParameter, twin_of
from tilecast.frontends.pytorch.objects import Surroundings, entries, is_record

_DICTS = dict, OrderedDict, defaultdict, Counter


@contextmanager
def for_inference(module: torch.nn.Module) -> Iterator[None]:
    """No gradients, and no KV cache: export cannot return transformers' cache objects."""
    with ExitStack() as restore, torch.no_grad():
        for part in module.modules():
            config: Any = getattr(part, "config", None)
            if getattr(config, "use_cache", False) is True:
                config.use_cache = False
                restore.callback(setattr, config, "use_cache", True)
        yield


class Replica:
    """Its modules, containers and tensor objects are its own. The tensors' memory is shared."""

    def __init__(self, original: torch.nn.Module) -> None:
        self.surroundings = Surroundings([original])
        self.tensors: list[torch.Tensor] = []
        self._copies: dict[int, tuple[Any, Any]] = {}  # with the original, so that its id is kept
        self.module: torch.nn.Module = self._copy(original)
        for part in self.module.modules():
            if is_record(config := vars(part).get("config")):  # even a global one, for `use_cache`
                vars(part)["config"] = self._record(config)

    @property
    def copied(self) -> Container[int]:
        """The ids of what was copied, and of the copies."""
        return self._copies.keys()

    def _copy(self, item: Any) -> Any:
        kind = type(item)
        if id(item) in self._copies:
            return self._copies[id(item)][1]
        if kind in (torch.Tensor, torch.nn.Parameter, MappedParameter):
            return self._tensor(item)
        if kind is FunctionType:
            return self._function(item)
        if kind is MethodType:
            return MethodType(self._copy(item.__func__), self._copy(item.__self__))
        if kind is partial:
            bound = partial(*self._copy((item.func, *item.args)), **self._copy(item.keywords))
            vars(bound).update(vars(item))
            return bound
        if kind is weakref.ref and isinstance(target := item(), torch.Tensor | torch.nn.Module):
            return weakref.ref(self._copy(target))
        # Code may reach this one by name too, and count on finding the same object both ways.
        if id(item) in self.surroundings.named and not issubclass(kind, torch.nn.Module):
            return item
        return self._record(item) if is_record(item) else self._container(item)

    def _remember(self, item: Any, twin: Any) -> Any:
        self._copies[id(item)] = item, twin
        self._copies[id(twin)] = twin, twin
        return twin

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            return tensor
        twin = twin_of(tensor) if type(tensor) is MappedParameter else tensor.data
        if type(tensor) is not torch.Tensor:
            twin = torch.nn.Parameter(twin, tensor.requires_grad)
        vars(twin).update(vars(tensor))
        self.tensors.append(twin)
        return self._remember(tensor, twin)

    def _record(self, record: Any) -> Any:
        if id(record) in self._copies:
            return self._copies[id(record)][1]
        kind = type(record)
        twin = self._remember(record, kind() if kind is SimpleNamespace else object.__new__(kind))
        vars(twin).update({name: self._copy(it) for name, it in entries(record).items()})
        return twin

    def _container(self, item: Any) -> Any:
        kind = type(item)
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", tuple)([self._copy(it) for it in item])
        if kind not in (*_DICTS, list, deque, set, np.ndarray):
            return item
        twin = self._remember(item, copy.copy(item))
        if kind in _DICTS and item:
            twin.clear()
            for key, value in entries(item).items():
                twin[self._key(key)] = self._copy(value)
        elif kind is set:
            twin.clear()
            twin.update(map(self._key, [*item]))
        elif kind in (list, deque):
            twin.clear()
            twin.extend(map(self._copy, [*item]))
        return twin

    def _key(self, key: Any) -> Any:
        """Other objects would be hashed before their copies have attributes."""
        return self._copy(key) if isinstance(key, torch.nn.Module | torch.Tensor) else key

    def _function(self, function: FunctionType) -> FunctionType:
        """With new variables for the modules and tensors that it closes over."""
        closure = function.__closure__ or ()
        if not (own := [cell for cell in closure if _holds_model(cell)]):
            return function
        fresh = [cell for cell in own if id(cell) not in self._copies]
        for cell in fresh:
            self._remember(cell, CellType())
        cells = tuple(map(self._copy, closure))
        twin = FunctionType(function.__code__, function.__globals__, closure=cells)
        for name in (*WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__"):
            setattr(twin, name, getattr(function, name))
        self._remember(function, twin)
        for cell in fresh:
            self._copy(cell).cell_contents = self._copy(cell.cell_contents)
        return twin


def _holds_model(cell: CellType) -> bool:
    """Whether it leads to a module or a tensor through nothing but functions."""
    pending: list[Any] = [cell]
    seen = set()
    while pending:
        item = pending.pop()
        if issubclass(type(item), torch.nn.Module | torch.Tensor):
            return True
        if type(item) in (CellType, FunctionType, MethodType, partial) and id(item) not in seen:
            seen.add(id(item))
            pending += entries(item).values()
            pending += item.args if type(item) is partial else ()
    return False
