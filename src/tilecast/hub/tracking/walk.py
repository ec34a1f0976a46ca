"""Describes a model: its modules, their hooks, attributes and classes, and all that they refer to.

The user's own functions are followed into their closures and globals. A library's are not followed
into their globals, which hold caches and lead everywhere.
"""

import dis
import logging
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache, partial
from gc import get_referents
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any
from weakref import ReferenceType

import numpy as np
import torch
from torch.nn.modules import module as torch_module
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tilecast.errors import InputError, UnsupportedError
from tilecast.frontends.pytorch.mapped import weight_of
from tilecast.hub.tracking.libraries import home_of, is_installed, version_of
from tilecast.hub.tracking.places import WatchedPlaces
from tilecast.runtime.tensors import to_numpy
from tilecast.runtime.weights.watch import checksum

FORWARD_HOOKS = "_forward_pre_hooks", "_forward_hooks"

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device)
# Of torch's own attributes, only these bear on a forward pass, besides the forward hooks.
_NOT_TRACED = {*vars(torch.nn.Module()), "_output_capturing_hooks_installed"}
_NOT_TRACED -= {"training", "_parameters", "_buffers", "_modules"}
# What is set on the outermost module under these names runs in Python, around the programs.
_AROUND_PROGRAMS = {"forward", "generation_config", *vars(GenerationMixin)}


class Walk:
    """Describes objects. One that was described before is given by its number."""

    def __init__(
        self, parts: dict[str, torch.nn.Module], weights: Mapping[str, torch.Tensor]
    ) -> None:
        self.places, self.is_portable = WatchedPlaces(), True
        self.other_tensors: list[torch.Tensor] = []  # than the weights
        self._seen: dict[int, Any] = {}
        self._alive: list[object] = []  # or an id in `_seen` could be used again
        self._is_in_hook = False
        for name, part in reversed(parts.items()):
            self._seen[id(vars(part))] = name
        for name, it in weights.items():
            self._seen.setdefault(id(it), (name, it.dtype, it.shape))

    def root(self, model: torch.nn.Module, model_class: type) -> list[object]:
        for hooks in (getattr(torch_module, f"_global{it}") for it in FORWARD_HOOKS):
            self.places.dicts.append(hooks)
            if hooks:
                problem = "a compiled model cannot run the hooks that are set for all modules"
                raise UnsupportedError(problem, fix="remove them, or hook single modules")
        attributes = self._attributes(model, _untraced(model) | _AROUND_PROGRAMS)
        return self._describe([model_class, torch.nn.functional, *attributes])

    def module(self, module: torch.nn.Module) -> list[object]:
        self.places.instances.append(module)
        return self._describe([type(module), *self._attributes(module, _untraced(module))])

    def hooks_of(self, module: torch.nn.Module) -> list[object]:
        self._is_in_hook = True
        found: list[object] = []
        for kind in FORWARD_HOOKS:
            hooks = vars(module)[kind]
            self.places.dicts.append(hooks)
            for key, hook in hooks.items():
                # transformers adds its recorders when they are first needed, and leaves them idle.
                if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
                    found += kind, hook, key in vars(module)[f"{kind}_with_kwargs"]
        description = self._describe(found)
        self._is_in_hook = False
        return description

    def _describe(self, objects: Iterable[object]) -> list[object]:
        description: list[object] = []
        pending = deque(objects)
        while pending:
            if type(item := pending.popleft()) in _PLAIN:
                description.append(item)
                continue
            key = id(vars(item) if isinstance(item, torch.nn.Module) else item)
            if key in self._seen:
                description.append((self._seen[key],))
                continue
            if not isinstance(item, tuple):  # whether equal ones are shared is an accident
                self._seen[key] = len(self._seen)
                self._alive.append(item)
            kind, *parts = self._parts_of(item)
            description.append((kind, len(parts)))
            pending += parts
        return description

    def _parts_of(self, item: Any) -> Iterable[object]:
        """A label, then all that the object holds."""
        match item:
            case Enum() | np.generic() | np.dtype() | slice():
                return [repr(item)]
            case logging.Logger():
                return ["logger"]
            case torch.Tensor() if has_values(item):
                self.other_tensors.append(item)
                identity = id(item) if self._is_in_hook else 0  # to see that a hook stored it anew
                return [f"{item.dtype}", *item.shape, checksum(to_numpy(item, "")), identity]
            case np.ndarray() if not item.dtype.hasobject:
                self.places.arrays.append(item)
                return [f"{item.dtype}", *item.shape, checksum(item)]
            case type():
                return self._class(item)
            case ModuleType():
                return self._python_module(item)
            case FunctionType():
                return self._function(item)
            case BuiltinFunctionType() if isinstance(item.__self__, ModuleType | None):
                return ["builtin", item.__module__, item.__qualname__]
            case BuiltinFunctionType():
                return ["builtin", item.__name__, item.__self__]
            case MethodType():
                return ["method", item.__func__, item.__self__]
            case partial():
                return ["partial", item.func, item.args, item.keywords]
            case property():
                return ["property", item.fget]
            case staticmethod() | classmethod():
                return [type(item).__name__, item.__func__]
            case ReferenceType():
                return ["reference", item()]
            case MappingProxyType():
                return ["proxy", *get_referents(item)]
            case ContextVar():
                return ["context", self.places.read(partial(item.get, None))]
            case threading.local():
                return ["local", self.places.read(partial(vars, item))]
            case CellType():
                self.places.holders.append(item)
                return ["cell", *get_referents(item)]
        return self._instance(item)

    def _instance(self, item: Any) -> Iterator[object]:
        kind = type(item)
        yield "instance"
        yield kind
        if isinstance(item, dict):
            self.places.dicts.append(item)
            yield from chain.from_iterable(dict.items(item))
        elif isinstance(item, list | deque | tuple | set | frozenset):
            if not isinstance(item, tuple | frozenset):
                self.places.collections.append(item)
            yield from sorted(item, key=repr) if isinstance(item, set | frozenset) else item
        elif not kind.__dictoffset__ or isinstance(item, torch.Tensor):
            yield self._address(item)
        if isinstance(item, torch.nn.Module):  # outside the model's tree, as in a hook
            yield from self._attributes(item, _NOT_TRACED - {*FORWARD_HOOKS})
        elif kind.__dictoffset__ and not isinstance(item, torch.Tensor):
            yield from self._attributes(item, ())
        if any(vars(base).get("__slots__") for base in kind.__mro__):
            self.places.holders.append(item)
            members = (it for base in kind.__mro__ for it in vars(base).values())
            slots = (it.__name__ for it in members if isinstance(it, MemberDescriptorType))
            yield from (getattr(item, name, None) for name in slots)
        if isinstance(item, PreTrainedConfig):
            for table in ALL_ATTENTION_FUNCTIONS, ALL_MASK_ATTENTION_FUNCTIONS:
                for functions in table._local_mapping, table._global_mapping:
                    yield self.places.entry(functions, item._attn_implementation)

    def _attributes(self, item: Any, ignored: Collection[str]) -> Iterator[object]:
        attributes = vars(item)
        self.places.dicts.append(attributes)
        for name in sorted(attributes.keys() - ignored, key=str):
            yield from (name, attributes[name])

    def _class(self, kind: type) -> Iterator[object]:
        yield f"{kind.__module__}.{kind.__qualname__}"
        is_library = self._is_library(kind.__module__)
        yield version_of(kind.__module__) if is_library else self._address(kind)
        # Tracing or loading any model patches these two bases for a while.
        is_base = kind in (torch.nn.Module, PreTrainedModel)
        if is_base or (is_library and not issubclass(kind, torch.nn.Module)):
            return
        yield from kind.__bases__
        yield from self._namespace(get_referents(vars(kind))[0], is_library)  # behind the proxy
        if is_library:
            yield sys.modules.get(kind.__module__)

    def _python_module(self, module: ModuleType) -> Iterator[object]:
        yield module.__name__
        # Patches of a model replace functions in the files that define its layers.
        if module.__name__.startswith(("torch.nn.functional", "transformers.", "peft.")):
            yield from self._namespace(vars(module), is_library=True)

    def _namespace(self, namespace: dict[str, Any], is_library: bool) -> Iterator[object]:
        """Of a library's, only the settings and the names of the functions, unless patched."""
        self.places.dicts.append(namespace)
        for name, item in namespace.items():
            is_special = name.startswith("__") or name == "_abc_impl"
            if isinstance(item, FunctionType) and name not in ("__init__", "__setstate__"):
                while is_installed(home_of(item)) and hasattr(item, "__wrapped__"):
                    item = item.__wrapped__
                is_named = isinstance(item, FunctionType) and self._is_library(home_of(item))
                yield from (name, f"{home_of(item)}.{item.__qualname__}" if is_named else item)
            elif not is_special and (not is_library or _is_setting(name, item)):
                yield from (name, item)

    def _function(self, function: FunctionType) -> Iterator[object]:
        self.places.holders.append(function)
        home = home_of(function)
        yield f"{home}.{function.__code__.co_qualname}"
        yield from (function.__defaults__, function.__kwdefaults__, function.__closure__)
        if self._is_library(home):
            yield from (version_of(home), function.__code__.co_firstlineno)
            return
        yield from (self._address(function.__code__), vars(function))
        global_names, attribute_names = _names_in(function.__code__)
        pending, files = [(function.__globals__, it) for it in global_names], set()
        for namespace, name in pending:
            yield (item := self.places.entry(namespace, name))
            if (
                isinstance(item, ModuleType)
                and not is_installed(item.__name__)
                and item not in files
            ):
                files.add(item)  # `settings.scale` reads a global of another file
                pending += ((vars(item), it) for it in attribute_names)

    def _is_library(self, module: str) -> bool:
        self.is_portable &= version_of(module) is not None
        return is_installed(module)

    def _address(self, item: object) -> int:
        self.is_portable = False
        self.places.kept.append(item)
        return id(item)


def _untraced(module: torch.nn.Module) -> set[str]:
    """Python works out positions on several axes, and programs take them as an input."""
    has_own_positions = hasattr(type(module), "compute_3d_position_ids")
    return _NOT_TRACED | {"rope_deltas"} if has_own_positions else _NOT_TRACED


def has_values(tensor: Any) -> bool:
    """Not so a sparse or lazy one, or a fake one that a hook has kept."""
    with suppress(InputError, RuntimeError, TypeError, ValueError):
        return isinstance(tensor, torch.Tensor) and weight_of(tensor, "") is not None
    return False


def _is_setting(name: str, item: Any) -> bool:
    """In a library's namespace: what a user may have put there, as opposed to its own caches."""
    is_patch = isinstance(
        item, partial | MethodType | BuiltinFunctionType | property | staticmethod
    )
    is_users = callable(item) and not is_installed(type(item).__module__)
    return is_patch or is_users or (type(item) in _PLAIN and not name.startswith("_"))


@lru_cache(1024)
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """Of the globals that it reads, and of all that may be attributes."""
    read = {it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_GLOBAL"}
    nested = [_names_in(it) for it in code.co_consts if isinstance(it, CodeType)]
    return (
        sorted(read.union(*(it[0] for it in nested))),
        sorted(set(code.co_names).union(*(it[1] for it in nested))),
    )
