"""Ops that read at indices, which they clamp."""

from collections.abc import Mapping, Sequence

from jaxlib.mlir.dialects import stablehlo

from tilecast.frontends.stablehlo.translations.movement import placed, sliced
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, U64
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Shape, Size

_FAR_OUTSIDE = 2**62


@translates("dynamic_slice")
def dynamic_slice(op: MlirOp, x: Value, *starts: Value) -> Value:
    return _window(x, dict(enumerate(map(as_index, starts))), op["slice_sizes"])


@translates("real_dynamic_slice")
def real_dynamic_slice(op: MlirOp, x: Value, starts: Value, stops: Value, steps: Value) -> Value:
    """Starts may come from data if the stops are those plus sizes, which is how JAX writes it."""
    is_window = stops.op.name == "add" and _is_same(stops.operands[0], starts)
    if not is_window or {*op.shapes.sizes(steps)} != {1}:
        return sliced(x, *map(op.shapes.sizes, (starts, stops, steps)))
    _, by_axis = starts_in(starts, 0, range(x.rank), ())
    return _window(x, by_axis, op.shapes.sizes(stops.operands[1]))


@translates("gather", "dynamic_gather")
def gather(op: MlirOp, x: Value, indices: Value, dynamic: Value | None = None) -> Value:
    numbers = stablehlo.GatherDimensionNumbers(op["dimension_numbers"])
    sizes = op["slice_sizes"] if dynamic is None else op.shapes.sizes(dynamic)
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    batch, starts = starts_in(indices, numbers.index_vector_dim, numbers.start_index_map, [*paired])
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    starts = {at: starts[at] for at in sorted(starts) if sizes[at] != x.shape[at] or at in dropped}
    rest = [axis for axis in range(x.rank) if axis not in starts]
    if not batch:
        picked, order = _window(x, starts, sizes), [*range(x.rank)]
    else:
        for axis in rest:
            x = ops.narrow(x, axis, 0, sizes[axis])
        picked, order = _windows(x, starts, sizes, dropped), [*starts, *rest]
    kept = [axis for axis in order if axis not in dropped]
    window = [sizes[axis] for axis in kept]
    if batch and starts:
        picked = ops.broadcast(picked, (*batch, *picked.shape[len(batch) :]))
        picked = ops.reshape(picked, (*batch, *window))
    else:
        picked = ops.broadcast(ops.reshape(picked, window), (*batch, *window))
    offsets = dict(zip(sorted(kept), numbers.offset_dims, strict=True))
    others = [axis for axis in range(picked.rank) if axis not in numbers.offset_dims]
    return placed(picked, [*others, *(offsets[axis] for axis in kept)])


@translates("torch_index_select")
def index_select(op: MlirOp, x: Value, index: Value) -> Value:
    axis, shared = op["dim"], op["batch_dims"]
    rank = axis + index.rank - shared
    spread = (*index.shape[:shared], *(1,) * (axis - shared), *index.shape[shared:])
    leading = (ops.arange(size, at, rank) for at, size in enumerate(x.shape[:axis]))
    return ops.Gather()(x, *leading, ops.reshape(as_index(index), spread))


def starts_in(
    indices: Value, vector_axis: int, targets: Sequence[int], paired: Sequence[tuple[int, int]]
) -> tuple[Shape, dict[int, Value]]:
    """The shape of the batch of windows, and where they start on the axes that have an index."""
    batch = indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :]
    starts = {}
    for at, axis in enumerate(targets):
        component = ops.narrow(indices, vector_axis, at, 1) if len(targets) > 1 else indices
        starts[axis] = as_index(ops.reshape(component, batch))
    for axis, theirs in paired:
        own = theirs - (theirs > vector_axis)
        starts[axis] = ops.arange(batch[own], own, len(batch))
    return batch, starts


def _is_same(a: Value, b: Value) -> bool:
    """Older exports assemble the vector of starts twice."""
    if a is b or not isinstance(a.op, ops.View | ops.Concat | ops.Cast | ops.Constant):
        return a is b
    is_alike = a.op == b.op and len(a.operands) == len(b.operands)
    return is_alike and all(map(_is_same, a.operands, b.operands))


def _window(x: Value, starts: Mapping[int, Value], sizes: Sequence[Size]) -> Value:
    for axis, size in enumerate(sizes):
        if axis not in starts or size == x.shape[axis]:
            x = ops.narrow(x, axis, 0, size)
        else:
            rows = clamped(starts[axis], x.shape[axis] - size) + ops.arange(size)
            x = ops.moved(ops.Gather()(ops.moved(x, axis, 0), rows), 0, axis)
    return x


def _windows(
    x: Value, starts: Mapping[int, Value], sizes: Sequence[Size], dropped: set[int]
) -> Value:
    """The batch's axes, then those with a start that are not dropped, then the rest."""
    spans = [axis for axis in starts if axis not in dropped]
    rows = []
    for axis, start in starts.items():
        start = ops.reshape(start, (*start.shape, *(1,) * len(spans)))
        if axis in spans:
            steps = ops.arange(sizes[axis], spans.index(axis), len(spans))
            start = clamped(start, x.shape[axis] - sizes[axis]) + steps
        rows.append(start)
    table = ops.transpose(x, [*starts, *(axis for axis in range(x.rank) if axis not in starts)])
    return ops.Gather()(table, *rows) if rows else table


def as_index(x: Value) -> Value:
    return ops.cast(x.minimum(_FAR_OUTSIDE) if x.dtype == U64 else x, I64)


def clamped(start: Value, last: Size) -> Value:
    return ops.constant(0, I64) if last == 0 else start.minimum(last).maximum(0)
