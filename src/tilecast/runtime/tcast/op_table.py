"""The names of ops and of their fields in a file. They never change, though Python's may."""

from dataclasses import dataclass, fields
from typing import NamedTuple

from tilecast.ir import ops
from tilecast.ir.graph import Composite, Op, Value, require
from tilecast.ir.sizes import Size


class StoredOp(NamedTuple):
    kind: type[Op]
    fields: str = ""  # their stored names, in the order of the class's own

    @property
    def python_names(self) -> dict[str, str]:
        own = (field.name for field in fields(self.kind))
        return dict(zip(self.fields.split(), own, strict=True))


@dataclass(frozen=True)
class _Append(Composite):
    """Only read, from format 1: writes rows that end at `length`, and gives all up to there."""

    length: Size

    def decompose(self, *operands: Value) -> Value:
        table, rows = operands
        require(rows.rank > 1, f"cannot append {rows.type}")
        batch, count = rows.shape[:2]
        places = ops.Iota((count,), self.length - count + ops.position(0))()
        written = ops.Put()(table, rows, ops.arange(batch, 0, 2), places)
        return ops.narrow(written, 1, 0, self.length)


STORED_OPS = {
    "Activation": StoredOp(ops.Activation, "function"),
    "AdjustedAttention": StoredOp(
        ops.AdjustedAttention, "scale fill zero_empty_rows adds_fill cap has_sink"
    ),
    "Append": StoredOp(_Append, "length"),
    "Assert": StoredOp(ops.Assert, "problem"),
    "Attention": StoredOp(ops.Attention, "scale fill zero_empty_rows adds_fill"),
    "Bitcast": StoredOp(ops.Bitcast, "source dtype"),
    "BlockTable": StoredOp(ops.BlockTable, "label dtype shape"),
    "Broadcast": StoredOp(ops.Broadcast, "shape"),
    "Case": StoredOp(ops.Case, "branches"),
    "Cast": StoredOp(ops.Cast, "dtype"),
    "CheckDivisor": StoredOp(ops.CheckDivisor),
    "CheckIndex": StoredOp(ops.CheckIndex, "low extent"),
    "Concat": StoredOp(ops.Concat, "axis"),
    "Constant": StoredOp(ops.Constant, "data dtype"),
    "Convolution": StoredOp(ops.Convolution, "strides dilations padding groups"),
    "Elementwise": StoredOp(ops.Elementwise, "function"),
    "FindSize": StoredOp(ops.FindSize, "size"),
    "Fold": StoredOp(ops.Fold, "body over result"),
    "Gather": StoredOp(ops.Gather),
    "IndexedMatMul": StoredOp(ops.IndexedMatMul),
    "Input": StoredOp(ops.Input, "label dtype shape"),
    "Iota": StoredOp(ops.Iota, "shape formula"),
    "LayerNorm": StoredOp(ops.LayerNorm, "eps"),
    "LinearRecurrence": StoredOp(ops.LinearRecurrence),
    "MatMul": StoredOp(ops.MatMul),
    "PagedAppend": StoredOp(ops.PagedAppend, "length"),
    "Pages": StoredOp(ops.Pages, "label dtype shape table"),
    "Put": StoredOp(ops.Put),
    "Reduce": StoredOp(ops.Reduce, "function over"),
    "RequireSize": StoredOp(ops.RequireSize, "margin requirement"),
    "Reshape": StoredOp(ops.Reshape, "shape"),
    "RmsNorm": StoredOp(ops.RmsNorm, "eps"),
    "Scan": StoredOp(ops.Scan, "function axis"),
    "Scatter": StoredOp(ops.Scatter, "body"),
    "Select": StoredOp(ops.Select),
    "Slice": StoredOp(ops.Slice, "axis start length step"),
    "Softmax": StoredOp(ops.Softmax),
    "Sort": StoredOp(ops.Sort, "precedes axis count"),
    "Spans": StoredOp(ops.Spans, "label dtype shape table length added"),
    "State": StoredOp(ops.State, "label dtype shape"),
    "Transpose": StoredOp(ops.Transpose, "order"),
    "Weight": StoredOp(ops.Weight, "label dtype shape"),
    "While": StoredOp(ops.While, "condition body"),
    "WindowSpans": StoredOp(ops.WindowSpans, "label dtype shape table length added window"),
    "Windows": StoredOp(ops.Windows, "window strides dilations"),
}
STORED_NAMES = {stored.kind: name for name, stored in STORED_OPS.items()}
