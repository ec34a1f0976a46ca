"""Ops that write at indices. An update clamps its start, and a scatter drops what is outside."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from tilecast.frontends.stablehlo.translations.indexing import as_index, clamped, starts_in
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.scalars import lifted
from tilecast.ir.ops.sources import parameters
from tilecast.ir.sizes import product


@translates("dynamic_update_slice")
def dynamic_update_slice(op: MlirOp, x: Value, update: Value, *starts: Value) -> Value:
    count = _leading_count([at for at in range(x.rank) if update.shape[at] != x.shape[at]])
    indices = (
        clamped(as_index(start), x.shape[axis] - size) + ops.arange(size, axis, count)
        for axis, (start, size) in enumerate(zip(starts[:count], update.shape, strict=False))
    )
    return ops.Put()(x, update, *indices) if count else update


@translates("scatter")
def scatter(op: MlirOp, *operands: Value) -> list[Value]:
    count = len(operands) // 2
    tables, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    numbers = stablehlo.ScatterDimensionNumbers(op["scatter_dimension_numbers"])
    body = op.scalar_function()
    typed = [
        ops.cast(it, own.dtype) for it, own in zip((*tables, *updates), body.inputs, strict=True)
    ]
    writes = [_rows(typed[at], indices, typed[count + at], numbers) for at in range(count)]
    targets = [ops.with_rank(it, max(it.rank, 1)) for it in typed[:count]]
    if count > 1:
        results = _one_by_one(body, targets, [it[0] for it in writes], writes[0][1:])
    else:
        write = ops.Put() if body.outputs[0] is body.inputs[1] else ops.Scatter(body)
        results = [write(targets[0], *writes[0])]
    return [ops.reshape(result, tables[0].shape) for result in results]


def _one_by_one(
    body: Graph, tables: Sequence[Value], updates: Sequence[Value], rows: Sequence[Value]
) -> list[Value]:
    """What goes to one table may depend on the others, so a loop writes a row to each in turn."""
    picked = ops.broadcast_shapes(*(it.shape for it in rows))
    listed = [
        ops.reshape(it, (product(picked), *it.shape[len(picked) :]))
        for it in (*updates, *(ops.broadcast(row, picked) for row in rows))
    ]
    operands = ops.constant(0, I64), *tables, *listed
    turn, *own = inputs = parameters(operand.type for operand in operands)
    count = len(tables)
    current = [ops.Gather()(it, turn) for it in own[count:]]
    row = current[count:]
    combined = lifted(body, *(ops.Gather()(it, *row) for it in own[:count]), *current[:count])
    written = (ops.Put()(table, new, *row) for table, new in zip(own, combined, strict=False))
    loop = ops.While(Graph(inputs, (turn < product(picked),)), Graph(inputs, (turn + 1, *written)))
    return list(loop.apply(*operands)[1:])


def _rows(table: Value, indices: Value, update: Value, numbers: Any) -> list[Value]:
    """The values and the indices of a `Put`. As in XLA, a window partly outside is all dropped."""
    paired = zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    targets = numbers.scattered_dims_to_operand_dims
    batch, starts = starts_in(indices, numbers.index_vector_dim, targets, [*paired])
    if table.rank == 0:  # it is written as a table of one row
        return [update, ops.broadcast(ops.constant(0, I64), batch)]
    dropped = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
    spans = iter(update.shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in dropped else next(spans) for axis in range(table.rank)]
    others = [axis for axis in range(update.rank) if axis not in numbers.update_window_dims]
    update = ops.transpose(update, [*others, *numbers.update_window_dims])

    partial = (axis for axis, size in enumerate(sizes) if size != table.shape[axis])
    count = _leading_count([0, *starts, *partial])
    rows = []
    for axis, size in enumerate(sizes[:count]):
        start = starts.get(axis, ops.constant(0, I64))
        start = ops.reshape(start, (*start.shape, *(1,) * count))
        if size != 1:
            fits = (start >= 0) & (start <= table.shape[axis] - size)
            start = ops.select(fits, start + ops.arange(size, axis, count), -1)
        rows.append(start)
    rows[0] = ops.broadcast(rows[0], (*batch, *sizes[:count]))
    return [ops.reshape(update, (*batch, *sizes)), *rows]


def _leading_count(axes: Sequence[int]) -> int:
    return max(axes, default=-1) + 1
