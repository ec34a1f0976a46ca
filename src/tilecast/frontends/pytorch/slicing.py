"""Gives export the length of every slice as a formula.

Where torch cannot prove on which side of the axis a bound falls, it makes up a size that seems to
come from data. Nothing can be decided about such a size, and no program can work it out.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch

from tilecast.frontends.pytorch.internals import fake_impls
from tilecast.frontends.pytorch.internals import statically_known_true as is_certain
from tilecast.frontends.pytorch.isolation import by_thread

_Size: TypeAlias = int | torch.SymInt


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
    mode: object,
    op: object,
    x: torch.Tensor,
    dim: int = 0,
    start: _Size | None = None,
    end: _Size | None = None,
    step: _Size = 1,
) -> torch.Tensor:
    if step <= 0:
        raise ValueError("the step of a slice must be positive")
    shape, strides = [*x.shape], [*x.stride()]
    start = 0 if start is None else start
    end = None if end is None or is_certain(end == sys.maxsize) else end
    offset = x.storage_offset() + _clamped(start, shape[dim]) * strides[dim]
    span = _span(start, end, shape[dim])
    is_single = step != 1 and is_certain(
        span <= step
    )  # torch broadcasts min(n, 1), and no quotient
    shape[dim] = _smaller(span, 1) if is_single else (span + step - 1) // step
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def _span(start: _Size, end: _Size | None, extent: _Size) -> _Size:
    """Names the extent once where it can. Else the formula triples with each slice of a slice."""
    ends_from_back = end is None or is_certain(end < 0)
    if is_certain(start >= 0) and ends_from_back:
        return _shortened(extent, start if end is None else start - end)
    if end is not None and is_certain(start >= 0) and is_certain(end >= 0):
        return _shortened(_smaller(extent, end), start)
    if is_certain(start < 0) and ends_from_back:
        return _shortened(_smaller(extent, -start), 0 if end is None else -end)
    last = extent if end is None else _clamped(end, extent)
    return _larger(last - _clamped(start, extent), 0)


def _shortened(length: _Size, by: _Size) -> _Size:
    """For by >= 0, max(max(n, 0) - by, 0) is max(n - by, 0), so a chain of slices stays flat."""
    if not isinstance(length, int):
        node, formula = length.node, length.node.expr
        if type(formula).__name__ == "Max" and formula.args[:-1] == (0,) and node.hint:
            length = node.shape_env.create_symintnode(formula.args[-1], hint=node.hint)
    return _larger(length - by, 0)


def _clamped(bound: _Size, extent: _Size) -> _Size:
    if is_certain(bound >= 0):
        return _smaller(bound, extent)
    if is_certain(bound < 0):
        return _larger(bound + extent, 0)
    is_negative = _smaller(_larger(-bound, 0), 1)  # so that x[-n:] is all of x where n is 0
    return _smaller(_larger(bound + is_negative * extent, 0), extent)


def _smaller(a: _Size, b: _Size) -> _Size:
    return a if is_certain(a <= b) else b if is_certain(b <= a) else torch.sym_min(a, b)


def _larger(a: _Size, b: _Size) -> _Size:
    return a if is_certain(a >= b) else b if is_certain(b >= a) else torch.sym_max(a, b)
