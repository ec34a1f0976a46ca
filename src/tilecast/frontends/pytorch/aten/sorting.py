"""Sorting, and the largest few."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.pytorch.aten.operands import axis_of
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.scalars import leading
from tilecast.ir.sizes import Size


@translates("topk")
def top(
    out: Sequence[TensorType], x: Value, count: Size, dim: int, largest: bool, _: bool
) -> list[Value]:
    return _leading(x, count, dim, largest)


@translates("sort.default", "sort.stable")
def sort(out: Any, x: Value, dim: int, descending: bool, stable: Any = None) -> list[Value]:
    return _leading(x, x.shape[dim] if x.rank else 1, dim, descending)


@translates("argsort.default", "argsort.stable")
def sorted_places(out: Any, x: Value, dim: int, descending: bool, stable: Any = None) -> Value:
    return sort(out, x, dim, descending)[1]


def _leading(x: Value, count: Size, dim: int, descending: bool) -> list[Value]:
    return leading(ops.with_rank(x, max(x.rank, 1)), count, axis_of(x, dim), descending)
