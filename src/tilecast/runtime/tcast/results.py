"""The structure of a program's result as JSON, and the containers that stand in for the model's."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from operator import itemgetter
from typing import Any, Self

import numpy as np

from tilecast.errors import UnsupportedError, first_line
from tilecast.runtime.module import Assembler
from tilecast.runtime.tcast.values import Malformed, expect, list_of, read_value, write_value
from tilecast.runtime.trees import DEEPEST_NESTING, Path, fold, items_or_fields_of

FIRST_MARK = 1 << 100  # above any integer that a model returns


class Record(dict[str, Any]):
    """Stands in for a dataclass or a `ModelOutput`: read it by attribute, key or position."""

    def __init__(self, items: Iterable[tuple[str, Any]] = (), absent: Iterable[str] = ()) -> None:
        """The fields in `absent` are None as attributes, and have no key or position."""
        super().__init__(items)
        self.__dict__["_absent"] = tuple(absent)

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in self.__dict__.get("_absent", ()):
            raise AttributeError(f"the result has no field {name!r}")
        return self.get(name)

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class NamedTuple(tuple[Any, ...]):
    """Stands in for a named tuple, without the generated code of `collections.namedtuple`."""

    _fields: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Iterable[str], items: Iterable[Any]) -> Self:
        made = cls(items)
        made._fields = tuple(names)
        return made

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(f"the result has no field {name!r}")
        return self[self._fields.index(name)]


def write_result(assemble: Assembler, count: int) -> Any:
    result = marked_result(assemble, count)
    return fold(result, _write_leaf, _write_container, items_or_fields_of, "the result")


def marked_result(assemble: Assembler, count: int) -> Any:
    """Assemble `count` marked arrays, to see where each goes, as itself or through `int`."""
    marks = [np.array(FIRST_MARK + number, object) for number in range(count)]
    try:
        return assemble(marks)
    except Exception as error:
        problem = f"a file cannot hold the model's result: {first_line(error)}"
        raise UnsupportedError(problem, fix="return tuples, lists or dicts") from error


def read_result(data: Any, count: int, depth: int = DEEPEST_NESTING) -> Assembler:
    expect(depth > 0, f"the result is nested over {DEEPEST_NESTING} deep")

    def holding(build: Callable[[Iterable[Any]], Any], items: Sequence[Any]) -> Assembler:
        parts = [read_result(item, count, depth - 1) for item in items]
        return lambda outputs: build(part(outputs) for part in parts)

    match data:
        case ["tensor", int(number)] if 0 <= number < count:
            return itemgetter(number)
        case ["size", int(number)] if 0 <= number < count:
            return lambda outputs: int(outputs[number].reshape(-1).sum())
        case ["plain", value]:
            plain = read_value(value)
            return lambda outputs: plain
        case ["tuple", list(items)]:
            return holding(tuple, items)
        case ["list", list(items)]:
            return holding(list, items)
        case ["dict", list(items), list(keys)] if len(keys) == len(items):
            hashables = read_value(keys)
            return holding(lambda parts: dict(zip(hashables, parts, strict=True)), items)
        case ["named", list(items), names] if len(list_of(names, str)) == len(items):
            return holding(lambda parts: NamedTuple.of(names, parts), items)
        case ["record", list(items), names, absent] if len(list_of(names, str)) == len(items):
            absent = list_of(absent, str)
            return holding(lambda parts: Record(zip(names, parts, strict=True), absent), items)
    raise Malformed(f"{str(data)[:40]} is not part of a result")


def _write_leaf(_: Path, leaf: object) -> list[object]:
    if isinstance(leaf, np.ndarray):
        return ["tensor", int(leaf) - FIRST_MARK]
    if type(leaf) is int and leaf >= FIRST_MARK:
        return ["size", leaf - FIRST_MARK]
    return ["plain", write_value(leaf)]


def _write_container(container: object, parts: dict[Hashable, list[object]]) -> list[object]:
    keys, items = [*parts], [*parts.values()]
    if isinstance(container, Record):
        return ["record", items, keys, [*container._absent]]
    if is_dataclass(container):
        absent = [field.name for field in fields(container) if field.name not in parts]
        return ["record", items, keys, absent]
    if isinstance(container, Mapping):
        return ["dict", items, [*map(write_value, keys)]]
    if isinstance(container, list):
        return ["list", items]
    names = getattr(container, "_fields", None) or getattr(container, "__match_args__", None)
    return ["named", items, [*names]] if names else ["tuple", items]
