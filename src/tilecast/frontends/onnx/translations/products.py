"""Matrix products."""

import re
from collections import Counter

from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, FLOATS, I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size
from tilecast.library import layers
from tilecast.library.contraction import Labelled, contract
from tilecast.library.reductions import extreme_and_place
from tilecast.library.regions import repeat_while


@translates("MatMul")
def matmul(op: OnnxOp, a: Value, b: Value) -> Value:
    require(min(a.rank, b.rank) > 0, f"cannot multiply the matrices {a.type} and {b.type}")
    depth = op.shapes.unify(a.shape[-1], b.shape[-2:][0])
    batch = op.shapes.broadcast_shape(a.shape[:-2], b.shape[:-2])
    a = op.shapes.fitted(ops.reshape(a, (*a.shape[:-1], depth)), (*batch, *a.shape[-2:-1], depth))
    own = (depth, b.shape[-1]) if b.rank > 1 else (depth,)
    return layers.matmul(a, op.shapes.fitted(ops.reshape(b, (*b.shape[:-2], *own)), (*batch, *own)))


@translates("Gemm")
def gemm(op: OnnxOp, a: Value, b: Value, c: Value | None = None) -> Value:
    dtype, (a, b) = a.dtype, map(ops.widen, (a, b))
    a = ops.swap_axes(a, -1, -2) if op["transA"] and a.rank > 1 else a
    y = _scaled(matmul(op, a, ops.swap_axes(b, 0, 1) if op["transB"] else b), op["alpha"])
    if c and op["beta"]:
        y += _scaled(ops.widen(op.shapes.fitted(c, y.shape)), op["beta"])
    return ops.cast(y, dtype)


def _scaled(x: Value, factor: float) -> Value:
    if x.dtype in FLOATS or factor.is_integer():
        return x if factor == 1 else x * (factor if x.dtype in FLOATS else int(factor))
    return ops.cast(ops.cast(x, F64) * factor, x.dtype)


@translates("Einsum")
def einsum(op: OnnxOp, *operands: Value) -> Value:
    equation = op["equation"].replace(" ", "")
    given, has_arrow, result = equation.partition("->")
    terms = given.split(",")
    is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, result))
    require(is_valid and len(terms) == len(operands), f"{equation!r} does not suit the operands")
    if not has_arrow:
        counts = Counter(filter(str.isalpha, given))
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1))

    def labels_of(term: str, unnamed: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(-unnamed, 0)) if dots else ()), *after]

    unnamed = [
        x.rank - sum(map(str.isalpha, term)) for x, term in zip(operands, terms, strict=True)
    ]
    labels = [*map(labels_of, terms, unnamed)]
    sizes: dict[str, Size] = {}
    for x, own in zip(operands, labels, strict=True):
        require(x.rank == len(own), f"{equation!r} does not suit {x.type}")
        for label, size in zip(own, x.shape, strict=True):
            (sizes[label],) = op.shapes.broadcast_shape([sizes.get(label, 1)], [size])
    factors = [
        Labelled(ops.widen(op.shapes.fitted(x, [sizes[label] for label in own])), own)
        for x, own in zip(operands, labels, strict=True)
    ]
    return ops.cast(contract(factors, labels_of(result, max(unnamed))), operands[0].dtype)


@translates("Det")
def determinant(op: OnnxOp, x: Value) -> Value:
    """By Gaussian elimination with partial pivoting."""
    size, last = x.shape[-1], x.rank - 1
    matrices = ops.widen(op.shapes.conformed(x, (*x.shape[:-2], size, size)))
    rows = ops.arange(size, last - 1, x.rank)

    def eliminate(turn: Value, a: Value, total: Value) -> list[Value]:
        def column(a: Value) -> Value:
            return ops.take_along(a, last, ops.broadcast(turn, (*a.shape[:-1], 1)))

        _, best = extreme_and_place(
            "maximum", ops.select(rows < turn, -1, abs(column(a))), last - 1
        )
        order = ops.select(rows.equals(turn), best, ops.select(rows.equals(best), turn, rows))
        pivot_row = ops.take_along(a, last - 1, ops.broadcast(best, (*a.shape[:-2], 1, size)))
        a, pivot = ops.take_along(a, last - 1, ops.broadcast(order, a.shape)), column(pivot_row)
        factors = ops.select((rows > turn) & pivot.differs(0), column(a) / pivot, 0)
        return [turn + 1, a - factors * pivot_row, total * ops.select(best > turn, -pivot, pivot)]

    start = [ops.constant(0, I64), matrices, filled(1, matrices.dtype, (*x.shape[:-2], 1, 1))]
    total = repeat_while(lambda turn, *_: turn < size, eliminate, start)[2]
    return ops.cast(ops.reshape(total, x.shape[:-2]), x.dtype)
