"""Scaled dot-product attention."""

import math
from dataclasses import dataclass

from tilecast.ir.axes import AxisLayout, AxisMap, Factor, layout
from tilecast.ir.dtypes import BOOL, FLOATS
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.assembly import pad
from tilecast.ir.ops.norms import Softmax
from tilecast.ir.ops.pointwise import broadcast_shapes, cast, select, tanh, widen
from tilecast.ir.ops.products import matmul
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.views import (
    broadcast,
    narrow,
    repeat_each,
    reshape,
    swap_axes,
    transpose,
    with_rank,
)
from tilecast.ir.sizes import exact_quotient, product


@dataclass(frozen=True)
class Attention(Composite):
    """softmax(select(keep, scale * query @ key' + bias, fill)) @ value.

    Query, key, value and the result are [batch, length, heads, size]; several query heads may
    share one key and value head. Bias and keep broadcast to [batch, heads, queries, keys].
    A row whose scores are all -inf gives zeros if `zero_empty_rows`, and NaN if not. If it
    `adds_fill`, as torch does, a hidden score that is NaN stays so, unless its key is passed over.
    """

    scale: float
    fill: float = -math.inf
    zero_empty_rows: bool = True
    adds_fill: bool = False

    has_kernels = True
    cap = 0.0  # these two are set only by `AdjustedAttention`
    has_sink = False

    def infer(self, *operands: TensorType) -> TensorType:
        query, key, value, bias, keep = operands
        tensors = f"query {query}, key {key} and value {value}"
        require(query.rank == key.rank == value.rank == 4, f"{tensors} need four axes")
        batch, queries, heads, size = query.shape
        fits = key.shape[:3] == value.shape[:3] and (key.shape[0], key.shape[3]) == (batch, size)
        shared = exact_quotient(heads, key.shape[2]) is not None
        require(fits and shared, f"{tensors} do not fit together")
        same = query.dtype == key.dtype == value.dtype == bias.dtype
        require(same and query.dtype in FLOATS, f"{tensors} and the bias need one float type")
        scores = (batch, heads, queries, key.shape[1])
        masks = keep.dtype == BOOL and broadcast_shapes(scores, bias.shape, keep.shape) == scores
        require(masks, f"bias {bias} and mask {keep} do not fit scores of shape {scores}")
        return TensorType(query.dtype, (batch, queries, heads, value.shape[3]))

    def decompose(self, *operands: Value) -> Value:
        query, key, value, bias, keep = map(widen, operands)
        key, value = (repeat_each(x, 2, query.shape[2]) for x in (key, value))
        scores = matmul(transpose(query, (0, 2, 1, 3)), transpose(key, (0, 2, 3, 1)))
        scores = scores * self.scale
        scores = (self.cap * tanh(scores) if self.cap else scores) + bias
        scores = select(keep, scores, scores + self.fill if self.adds_fill else self.fill)
        weights = Softmax()(pad(scores, -1, 0, int(self.has_sink)))
        weights = narrow(weights, -1, 0, scores.shape[-1])
        if self.zero_empty_rows:
            weights = select(reduce("maximum", scores, [-1]).equals(-math.inf), 0, weights)
        mixed = matmul(weights, transpose(value, (0, 2, 1, 3)))
        return cast(transpose(mixed, (0, 2, 1, 3)), operands[0].dtype)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        query, key, value, bias, keep = operands
        groups = Factor("head", key.shape[2]), Factor("sharer", query.shape[2] // key.shape[2])

        def grouped(tensor: TensorType, *labels: str | None) -> AxisLayout:
            return tuple(
                tuple(group for group in groups if group.size != 1)
                if factors and factors[0].label == "heads"
                else factors
                for factors in layout(tensor.shape, labels)
            )

        scores = ("batch", "heads", "query", None)
        return AxisMap(
            (
                grouped(query, "batch", "query", "heads", None),
                grouped(key, "batch", None, "head", None),
                grouped(value, "batch", None, "head", "column"),
                grouped(bias, *scores),
                grouped(keep, *scores),
            ),
            grouped(result, "batch", "query", "heads", "column"),
        )


@dataclass(frozen=True)
class AdjustedAttention(Attention):
    """With a `cap`, the scaled products become cap * tanh(products) before the bias is added.

    If it `has_sink`, each row has one more score, of zero, whose value is zero.
    """

    cap: float = 0.0
    has_sink: bool = False

    @property
    def name(self) -> str:
        return "attention"


def attend(
    op: Attention, query: Value, key: Value, value: Value, bias: Value, keep: Value
) -> Value:
    """Apply `op` to tensors laid out as [..., length, size], whose leading axes broadcast."""
    leading = broadcast_shapes(*(x.shape[:-2] for x in (query, key, value, bias, keep)))
    *outer, heads = leading or (1,)

    def four_axes(x: Value, spread: bool) -> Value:
        x = with_rank(x, len(outer) + 3)
        if spread:
            x = broadcast(x, (*outer, heads, *x.shape[-2:]))
        elif len(outer) > 1:
            x = broadcast(x, (*outer, *x.shape[-3:]))
        return reshape(x, (product(x.shape[:-3]), *x.shape[-3:]))

    tensors = (swap_axes(four_axes(x, True), 1, 2) for x in (query, key, value))
    masks = (four_axes(x, False) if x.rank else x for x in (bias, keep))
    result = swap_axes(op(*tensors, *masks), 1, 2)
    return reshape(result, (*leading, *result.shape[-2:]))
