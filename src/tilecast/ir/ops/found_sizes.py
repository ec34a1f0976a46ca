"""Sizes that come from data, as the count of a mask's true elements does."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from tilecast.errors import InputError, UnsupportedError
from tilecast.ir.dtypes import BOOL, I64, Array
from tilecast.ir.graph import Op, TensorType, Value, require
from tilecast.ir.ops.checks import Assert
from tilecast.ir.ops.pointwise import cast
from tilecast.ir.ops.views import reshape
from tilecast.ir.sizes import Expr, Size, Symbol, as_symbol, minimum, symbol, symbols_in

_effects: ContextVar[list[Value] | None] = ContextVar("effects", default=None)


@dataclass(frozen=True)
class FindSize(Op):
    """Gives the symbol `size` the value of its operand. The call fails if that is out of bounds."""

    size: Size

    @property
    def defines(self) -> frozenset[Symbol]:
        return symbols_in(self.size)

    def infer(self, *operands: TensorType) -> TensorType:
        fits = operands == (TensorType(I64, ()),) and as_symbol(self.size) is not None
        require(fits, f"the size {self.size} must be a symbol, and come from one int64")
        return operands[0]

    def reference(self, x: Array) -> Array:
        if any(x < size.low for size in self.defines):
            raise InputError(f"the size {self.size} cannot be {x}")
        return x


@dataclass(frozen=True)
class RequireSize(Op):
    """The call fails if `margin` is negative. It states what a model assumes of found sizes."""

    margin: Size
    requirement: str

    def infer(self, *operands: TensorType) -> TensorType:
        require(not operands, "a requirement takes no operands")
        return TensorType(BOOL, ())

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        return (self.margin,)

    def reference(self) -> Array:
        return np.asarray(True)


@contextmanager
def collecting_effects(effects: list[Value] | None) -> Iterator[None]:
    """Sizes that are found in the block are noted in `effects`. With None, they are refused."""
    token = _effects.set(effects)
    try:
        yield
    finally:
        _effects.reset(token)


def found_size(x: Value, least: int = 0) -> Expr:
    """The one integer in x, as a size."""
    if (effects := _effects.get()) is None:
        problem = "a size cannot come from data inside a loop or a branch"
        raise UnsupportedError(problem, fix="keep the shape there, with torch.where")
    size = symbol(f"u{len(effects)}", least)
    effects.append(FindSize(size)(cast(reshape(x, ()), I64)))
    return size


def require_true(condition: Value, problem: str) -> None:
    """The call fails with that problem unless every element is true."""
    keep_in_turn(Assert(problem)(cast(cast(condition, BOOL), I64)))


def keep_in_turn(value: Value) -> None:
    """Make it an effect: it is computed even if nothing reads it, and after the earlier ones."""
    if (effects := _effects.get()) is None:
        raise UnsupportedError(f"{value.op.name} cannot be inside a loop or a branch")
    effects.append(value)


def require_size(found: Size, expected: Size) -> None:
    """The call fails unless a size that was just found is as expected."""
    effects = _effects.get()
    assert effects is not None
    margin = minimum(found - expected, expected - found)
    effects.append(RequireSize(margin, f"{found} to be {expected}")())
