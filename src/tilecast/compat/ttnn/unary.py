"""Ops of one tensor, mostly on each of its elements."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.ttnn.activations import FORMULAS, activated
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.types import DataType


def _halves(x: Value, dim: int) -> tuple[Value, Value]:
    return ops.split(x, 2, axis_of(x, dim))


def _gated(activation: Op) -> Op:
    """The first half of `dim`, times the activation of the second."""

    def definition(x: Value, dim: int = -1) -> Value:
        values, gates = _halves(x, dim)
        return values * activation(gates)

    return definition


def _geglu(x: Value, dim: int = -1, *, variant: Any = None) -> Value:
    values, gates = _halves(x, dim)
    return values * FORMULAS["gelu"](gates, variant=variant)


def _plus_one(x: Value, skip_negative_entries: bool = False) -> Value:
    return ops.where(x < 0, x, x + 1) if skip_negative_entries else x + 1


def _rotate90(x: Value) -> Value:
    """Times i, where neighbours are a real and an imaginary part."""
    real, imag = _halves(ops.reshape(x, (*x.shape[:-1], -1, 2)), -1)
    return ops.reshape(ops.concat([-imag, real], -1), x.shape)


def _bitcast(x: Value, dtype: DataType) -> Value:
    return ops.bitcast(x, dtype.value)


def _chain(x: Value, ops_chain: Sequence[Any]) -> Value:
    return activated(x, *ops_chain)


_OTHERS: dict[str, Op] = {
    "glu": _gated(ops.sigmoid),
    "reglu": _gated(ops.relu),
    "swiglu": _gated(ops.silu),
    "geglu": _geglu,
    "alt_complex_rotate90": _rotate90,
    "unary_chain": _chain,
    "polyval": lambda x, coeffs: reduce(lambda total, term: total * x + term, coeffs, 0 * x),
}
_IN_PLACE = {"plus_one": _plus_one, "logical_not_": FORMULAS["logical_not"]}

OPS: dict[str, Op] = {name: named(name, formula) for name, formula in (FORMULAS | _OTHERS).items()}
OPS |= {name: named(name, formula, in_place=True) for name, formula in _IN_PLACE.items()}
OPS["bitcast"] = named("bitcast", _bitcast, stored=["x"])
__all__ = [name for name in OPS if name not in ("abs", "reciprocal")]  # see `complex_numbers`
globals().update(OPS)
