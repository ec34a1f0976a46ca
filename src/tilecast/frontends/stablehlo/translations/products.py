"""Matrix products, convolution and batch norm."""

from collections.abc import Sequence

from jaxlib.mlir.dialects import stablehlo

from tilecast.frontends.stablehlo.translations.movement import (
    fixed,
    padded,
    placed,
    spread,
    strided,
)
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, working_type
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import transposed_convolution
from tilecast.ir.sizes import maximum, product
from tilecast.library import layers, reductions
from tilecast.library.movement import flip


@translates("dot_general")
def dot_general(op: MlirOp, a: Value, b: Value) -> Value:
    numbers = stablehlo.DotDimensionNumbers(op["dot_dimension_numbers"])
    left = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    right = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    if a.rank - 1 in left[1] or b.rank - 1 not in right[1]:
        return _product(op, a, *left, b, *right)
    # The rows should come from the side that has them in order, as attention's weights do.
    swapped = _product(op, b, *right, a, *left)
    first, split = len(right[0]), b.rank - len(right[1])
    return ops.transpose(
        swapped, [*range(first), *range(split, swapped.rank), *range(first, split)]
    )


@translates("dot")
def dot(op: MlirOp, a: Value, b: Value) -> Value:
    return _product(op, a, [], [a.rank - 1], b, [], [0])


def _product(
    op: MlirOp,
    a: Value,
    a_batch: Sequence[int],
    a_summed: Sequence[int],
    b: Value,
    b_batch: Sequence[int],
    b_summed: Sequence[int],
) -> Value:
    """The batch's axes, then the other axes of a, then those of b."""
    shared = dict(zip((*b_batch, *b_summed), (*a_batch, *a_summed), strict=True))
    b = op.shapes.conformed(
        b, [a.shape[shared[at]] if at in shared else None for at in range(b.rank)]
    )
    a_free = [axis for axis in range(a.rank) if axis not in shared.values()]
    b_free = [axis for axis in range(b.rank) if axis not in shared]
    batch, rows = ([a.shape[axis] for axis in axes] for axes in (a_batch, a_free))
    columns, depth = [b.shape[axis] for axis in b_free], product(a.shape[it] for it in a_summed)
    left = ops.transpose(_factor(op, a), [*a_batch, *a_free, *a_summed])
    right = ops.transpose(_factor(op, b), [*b_batch, *b_summed, *b_free])
    left = ops.reshape(left, (*batch, *([product(rows)] if batch or not rows else rows), depth))
    right = ops.reshape(right, (*batch, depth, product(columns)))
    return ops.reshape(ops.matmul(left, right), (*batch, *rows, *columns))


def _factor(op: MlirOp, x: Value) -> Value:
    """In the type in which products are summed. A sum of bools is true unless it is zero."""
    if x.dtype in FLOATS and x.dtype.itemsize > op.dtype.itemsize:
        return ops.widen(x)
    return ops.cast(x, I64 if op.dtype == BOOL else working_type(op.dtype))


@translates("convolution", "dynamic_conv")
def convolution(op: MlirOp, x: Value, filters: Value, dynamic: Value | None = None) -> Value:
    axes = stablehlo.ConvDimensionNumbers(op["dimension_numbers"])
    x = ops.transpose(
        _factor(op, x),
        [axes.input_batch_dimension, *axes.input_spatial_dimensions, axes.input_feature_dimension],
    )
    channels = axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension
    filters = ops.transpose(_factor(op, filters), [*axes.kernel_spatial_dimensions, *channels])
    fixed(filters.shape, "the shape of a convolution's filters")
    filters = flip(filters, [at for at, it in enumerate(op.get("window_reversal", ())) if it])
    groups = op["feature_group_count"] * op["batch_group_count"]
    if op["batch_group_count"] > 1:  # each part of the batch meets one group of the filters
        batch, *space, features = x.shape
        parts = ops.moved(ops.reshape(x, (groups, batch // groups, *space, features)), 0, -2)
        x = ops.reshape(parts, (batch // groups, *space, groups * features))

    ones = (1,) * (x.rank - 2)
    margins = op.shapes.sizes(dynamic) if dynamic else op.get("padding", [(0, 0)] * len(ones))
    strides, spacings, gaps = (
        op.get(name, ones) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    zero = ops.constant(0, x.dtype)
    if spacings == ones:
        outside = tuple((maximum(before, 0), maximum(after, 0)) for before, after in margins)
        for axis, ((before, after), kept) in enumerate(zip(margins, outside, strict=True), 1):
            x = padded(x, axis, zero, before - kept[0], after - kept[1])
        y = ops.Convolution(strides, gaps, outside, groups)(x, filters)
    else:
        y = transposed_convolution(x, flip(filters, range(len(ones))), spacings, gaps, groups)
        for at, (before, after) in enumerate(margins):
            overhang = (filters.shape[at] - 1) * gaps[at]
            length = before + (x.shape[at + 1] - 1) * spacings[at] + 1 + after - overhang
            before -= overhang
            y = padded(y, at + 1, zero, before, length - before - y.shape[at + 1])
            y = strided(y, at + 1, 0, length, strides[at])
    space = axes.output_spatial_dimensions
    return placed(y, [axes.output_batch_dimension, *space, axes.output_feature_dimension])


@translates("batch_norm_inference")
def batch_norm(op: MlirOp, x: Value, *vectors: Value) -> Value:
    gain, bias, mean, variance = (
        spread(ops.widen(it), [op["feature_index"]], x.rank) for it in vectors
    )
    return layers.batch_norm(ops.widen(x), mean, variance, op["epsilon"], gain, bias)


@translates("batch_norm_training")
def batch_norm_and_statistics(op: MlirOp, x: Value, gain: Value, bias: Value) -> list[Value]:
    """Exporters write layer norm and instance norm with this."""
    x, others = ops.widen(x), [axis for axis in range(x.rank) if axis != op["feature_index"]]
    mean, variance = ops.mean(x, others), reductions.variance(x, others)
    statistics = [ops.reshape(it, gain.shape) for it in (mean, variance)]
    return [batch_norm(op, x, gain, bias, *statistics), *statistics]
