"""Lets a float32 product read the windows of a signal where they lie, and not from a copy."""

from dataclasses import dataclass

from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import at_most
from tilecast.passes.rewrite import rule

_SHORTEST_RUN = 16  # of floats; the microkernel is called once for each run of a dilated window


@dataclass(frozen=True)
class SlidingMatMul(PackedMatMul):
    """Takes a signal, [batch, length, channels], and panels with one batch axis of size 1."""

    taps: int
    stride: int
    dilation: int

    @property
    def name(self) -> str:
        return "sliding_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(F32, (*self._windows.infer(operands[0]).shape[:2], self.columns))

    def reference(self, signal: Array, panels: Array, *_: Array) -> Array:
        windows = self._windows.reference(signal)
        rows = windows.reshape(*windows.shape[:2], self.taps * signal.shape[2])
        return super().reference(rows, panels)

    @property
    def _windows(self) -> ops.Windows:
        return ops.Windows((self.taps,), (self.stride,), (self.dilation,))


@rule(PackedMatMul)
def slide_over_signal(
    value: Value, op: PackedMatMul, rows: Value, panels: Value, *_: Value
) -> Value | None:
    if type(op) is not PackedMatMul or op.format != FLOAT32 or panels.rank != 3:
        return None
    windows = rows.operands[0] if isinstance(rows.op, ops.Reshape) else rows
    if not isinstance(windows.op, ops.Windows) or windows.rank != 4:
        return None
    (taps,), (stride,), (dilation,) = windows.op.window, windows.op.strides, windows.op.dilations
    (signal,), channels = windows.operands, windows.shape[3]
    is_whole = rows.shape == (*windows.shape[:2], taps * channels) and at_most(1, channels)
    if not is_whole or not (dilation == 1 or at_most(_SHORTEST_RUN, channels)):
        return None
    sliding = SlidingMatMul(op.format, op.depth, op.columns, taps, stride, dilation)
    return sliding(signal, ops.with_rank(panels, 4))
