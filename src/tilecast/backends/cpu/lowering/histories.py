"""Keeps a key/value cache packed as attention reads it, so that only new rows are ever moved."""

from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Shape, Size, ceildiv


def is_appended(x: Value) -> bool:
    is_history = isinstance(x.op, ops.Append) and isinstance(x.operands[0].op, ops.History)
    return is_history and x.dtype == F32


def packed_keys(keys: Value, width: int) -> Value:
    """[batch, head, panel, size, width], with one key in each column."""
    history, rows = keys.operands
    batch, capacity, heads, size = history.shape
    table = _relaid(history, "keys", (batch, heads, ceildiv(capacity, width), size, width))
    sequence, head, element = map(ops.position, (0, 2, 3))
    place = _place(keys)
    return _put(table, rows, rows.shape, sequence, head, place // width, element, place % width)


def packed_values(values: Value, width: int) -> Value:
    """[batch, head, panel, capacity, width], with one value in each row."""
    history, rows = values.operands
    batch, capacity, heads, size = history.shape
    panels = ceildiv(size, width)
    table = _relaid(history, "values", (batch, heads, panels, capacity, width))
    picked = (*rows.shape[:3], panels)
    rows = ops.reshape(ops.pad(rows, -1, 0, panels * width - size), (*picked, width))
    return _put(table, rows, picked, *map(ops.position, (0, 2, 3)), _place(values))


def _relaid(history: Value, role: str, shape: Shape) -> Value:
    assert isinstance(history.op, ops.History)
    return ops.History(f"{history.op.label} as {role}", F32, shape)()


def _place(appended: Value) -> Size:
    """Where the new row at a position along axis 1 goes."""
    return appended.shape[1] - appended.operands[1].shape[1] + ops.position(1)


def _put(table: Value, rows: Value, picked: Shape, *formulas: Size) -> Value:
    return ops.Put()(table, rows, *(ops.Iota(picked, formula)() for formula in formulas))
