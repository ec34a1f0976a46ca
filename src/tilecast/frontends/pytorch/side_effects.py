"""What a traced call does besides giving its result."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from types import CellType
from typing import Any, NamedTuple

import numpy as np
import torch

from tilecast.frontends.pytorch.internals import FakeTensor
from tilecast.frontends.pytorch.objects import Surroundings, entries, is_record, reachable
from tilecast.frontends.pytorch.replica import Replica

_STANDARD = frozenset(vars(torch.nn.Module()))
_MEMOISED = type(cache(abs))


class Attribute(NamedTuple):
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")


@dataclass
class SideEffects:
    assigned: list[Attribute] = field(default_factory=list)  # that it changes
    outside: list[str] = field(default_factory=list)  # other variables that it leaves tensors in
    recorded: list[str] = field(default_factory=list)  # modules whose hooks keep tensors


@contextmanager
def side_effects_noted(replica: Replica) -> Iterator[SideEffects]:
    """Of a trace inside the block, which then leaves no fake tensor behind.

    Export puts most attributes back before it returns, so they are read from inside the call.
    """
    module, parts = replica.module, dict(replica.module.named_modules())
    before: dict[Attribute, Any] = {}
    effects = SideEffects()

    def start(*_: object) -> None:
        before.update(_attributes(parts))

    def finish(*_: object) -> None:
        after = _attributes(parts)
        effects.assigned = [it for it in before | after if before.get(it) != after.get(it)]
        beyond = set(map(id, parts.values()))
        effects.recorded = [name for name, it in parts.items() if _has_recording_hook(it, beyond)]

    with (
        leaks_removed(replica, _is_tracer) as effects.outside,
        module.register_forward_pre_hook(start, prepend=True),
        module.register_forward_hook(finish),
    ):
        yield effects


def _has_recording_hook(part: torch.nn.Module, beyond: set[int]) -> bool:
    hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
    roots = [*hooks, *Surroundings(hooks, beyond).named.values()] if hooks else []
    return any(map(_is_tracer, reachable(roots, beyond)))


def _is_tracer(item: object) -> bool:
    return issubclass(type(item), FakeTensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def _attributes(parts: dict[str, torch.nn.Module]) -> dict[Attribute, Any]:
    """The contents of each, short of other parts of the model."""
    beyond = set(map(id, parts.values()))
    found = {}
    for path, part in parts.items():
        values = {**vars(part), **part._parameters, **part._buffers}
        for name, value in values.items():
            if name not in _STANDARD:
                held = (entries(it).values() for it in reachable([[value]], beyond))
                found[Attribute(path, name)] = [*map(_Identity, chain.from_iterable(held))]
    return found


class _Identity:
    """Equal to another that has the same object, or the same plain value."""

    def __init__(self, item: object) -> None:
        self._item = item  # or its id could be given to another
        if type(item) in (bool, int, float, str):
            self._key: str | int | None = repr(item)
        elif type(item) is np.ndarray:
            self._key = hash(item.tobytes())
        elif isinstance(item, torch.nn.Parameter | weakref.ref | list | tuple):
            self._key = None  # recurrent layers list their parameters anew after export's swap
        else:
            self._key = id(item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._key == other._key


@contextmanager
def leaks_removed(replica: Replica, is_ours: Callable[[Any], bool]) -> Iterator[list[str]]:
    """Takes our tensors out of the globals, classes and closures that calls leave them in.

    Gives a list that gets a name for each place. Nothing else is undone, since another thread may
    have written it.
    """
    surroundings, beyond = replica.surroundings, replica.copied
    holders = [*reachable(surroundings.named.values(), beyond), *surroundings.scopes.values()]
    before = [(it, _held(it)) for it in holders if _is_mutable(it)]
    memos = [(it, it.cache_info().misses) for it in holders if type(it) is _MEMOISED]
    places: list[str] = []
    try:
        yield places
    finally:
        for holder, old in before:
            for key, value in reversed(_held(holder).items()):
                if value is not old.get(key) and any(map(is_ours, reachable([value], beyond))):
                    _restore(holder, key, old)
                    places.append(key if isinstance(key, str) else "a variable outside it")
        for function, misses in memos:
            if function.cache_info().misses != misses:
                function.cache_clear()


def _is_mutable(item: Any) -> bool:
    return issubclass(type(item), dict | list | deque | CellType | type) or is_record(item)


def _held(holder: Any) -> dict[Any, Any]:
    return dict(vars(holder)) if issubclass(type(holder), type) else entries(holder)


def _restore(holder: Any, key: Any, old: dict[Any, Any]) -> None:
    if type(holder) is CellType:
        holder.cell_contents = old.get(key)
    elif issubclass(type(holder), type):
        setattr(holder, key, old[key]) if key in old else delattr(holder, key)
    else:
        table = vars(holder) if is_record(holder) else holder
        if key in old:
            table[key] = old[key]
        else:
            del table[key]
