"""Gives export the length of every slice as a formula.

Where torch cannot prove on which side of the axis a bound falls, it makes up a size that seems to
come from data. Nothing can be decided about such a size, and no program can work it out.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import statically_known_true as is_certain

from tilecast.frontends.pytorch.isolation import by_thread


@contextmanager
def exact_slices() -> Iterator[None]:
    table, op = fake_impls.op_implementations_dict, torch.ops.aten.slice.Tensor
    if (original := table.get(op)) is None:  # this torch takes the example's side, and guards it
        yield
        return
    table[op] = by_thread(_slice, original)
    try:
        yield
    finally:
        table[op] = original


def _slice(
    mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    if step <= 0:
        raise ValueError("the step of a slice must be positive")
    shape, strides = [*x.shape], [*x.stride()]
    first = 0 if start is None else _clamped(start, shape[dim])
    last = (
        shape[dim] if end is None or is_certain(end == sys.maxsize) else _clamped(end, shape[dim])
    )
    offset = x.storage_offset() + first * strides[dim]
    shape[dim] = (_larger(last - first, 0) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def _clamped(bound: Any, extent: Any) -> Any:
    if is_certain(bound >= 0):
        return _smaller(bound, extent)
    if is_certain(bound < 0):
        return _larger(bound + extent, 0)
    is_negative = _smaller(_larger(-bound, 0), 1)  # so that x[-n:] is all of x where n is 0
    return _smaller(_larger(bound + is_negative * extent, 0), extent)


def _smaller(a: Any, b: Any) -> Any:
    return a if is_certain(a <= b) else b if is_certain(b <= a) else torch.sym_min(a, b)


def _larger(a: Any, b: Any) -> Any:
    return a if is_certain(a >= b) else b if is_certain(b >= a) else torch.sym_max(a, b)
