"""Plain values and sizes as JSON. What JSON lacks is an object whose one key says its kind."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import BY_NAME
from tilecast.ir.sizes import Atom, Expr, Nonlinear, Size, Symbol, from_atom, product
from tilecast.runtime.trees import DEEPEST_NESTING

T = TypeVar("T")

_MOST_TERMS = 256  # of a size, and also the most factors of a term


class Malformed(Exception):
    """The description breaks the format."""


def expect(condition: bool, problem: str) -> None:
    if not condition:
        raise Malformed(problem)


def typed(value: Any, kind: type[T]) -> T:
    expect(type(value) is kind, f"expected {kind.__name__}, and found {type(value).__name__}")
    return value


def list_of(values: Any, kind: type[T]) -> list[T]:
    return [typed(value, kind) for value in typed(values, list)]


def write_value(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, Expr):
        return {"size": [[factor, *map(_write_atom, atoms)] for atoms, factor in value.terms]}
    if isinstance(value, tuple):
        return [*map(write_value, value)]
    raise UnsupportedError(f"a file cannot hold a {type(value).__name__}")


def read_value(
    data: Any, symbols: Mapping[str, Symbol] | None = None, depth: int = DEEPEST_NESTING
) -> Any:
    """`symbols` are those that a size may mention, by name."""
    expect(depth > 0, f"a value is nested over {DEEPEST_NESTING} deep")
    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return tuple(read_value(item, symbols, depth - 1) for item in data)
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"dtype": str(name)} if name in BY_NAME:
            return BY_NAME[name]
        case {"size": list(terms)} if symbols is not None:
            expect(max(map(len, [terms, *terms])) <= _MOST_TERMS, "a size is too long")
            return sum(
                typed(factor, int)
                * product(from_atom(_read_atom(it, symbols, depth - 1)) for it in atoms)
                for factor, *atoms in terms
            )
    raise Malformed(f"{str(data)[:40]} is not a value")


def read_size(data: Any, symbols: Mapping[str, Symbol], depth: int = DEEPEST_NESTING) -> Size:
    size = read_value(data, symbols, depth)
    return size if isinstance(size, Expr) else typed(size, int)


def _write_atom(atom: Atom) -> Any:
    if isinstance(atom, Symbol):
        return atom.name
    return [atom.function, write_value(atom.left), write_value(atom.right)]


def _read_atom(data: Any, symbols: Mapping[str, Symbol], depth: int) -> Atom:
    match data:
        case str() if data in symbols:
            return symbols[data]
        case ["floordiv" | "min" | "max" as function, left, right]:
            return Nonlinear(
                function, read_size(left, symbols, depth), read_size(right, symbols, depth)
            )
    raise Malformed(f"{str(data)[:40]} is not a size of an input")
