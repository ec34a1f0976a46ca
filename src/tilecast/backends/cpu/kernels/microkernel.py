"""The microkernel, innermost routine of every product: a few rows times one panel, in registers."""

from dataclasses import dataclass

from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import panel_widths
from tilecast.backends.cpu.formats.register_tile import (
    RegisterTile,
    Start,
    TileArguments,
    WideningTile,
)
from tilecast.backends.cpu.formats.table import Microkernel, microkernels_of
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec
from tilecast.backends.cpu.targets import Target


def multiply_tile(
    k: Code,
    width: int,
    *,
    rows: Like,
    depth: Like,
    a: Ptr,
    a_stride: Like,
    b: Ptr,
    c: Ptr,
    c_stride: Like,
    start: Like = Start.AFRESH,
    ahead: Ptr | None = None,
    ahead_count: Like = 0,
    b_apart: Like = 0,
    c_apart: Like = 0,
    format: Format = FLOAT32,
) -> None:
    """Call the microkernel: c[rows, width] = a[rows, depth] @ b[depth, width].

    `rows` is from 1 to the register tile's. Quantised rows count their depth in words, from the
    start of a block. Meanwhile `ahead_count` of b's type are prefetched from `ahead`, but at most
    two bytes for each step and column.

    With `b_apart`, the microkernel's `streams` panels are multiplied, which lie so many elements
    apart, as their sums do by `c_apart`. That takes at most its `streaming_rows`.
    """
    assert (a.dtype, b.dtype) == (format.row_dtype, format.dtype)
    operands, prefetched = (a, a_stride, b, c, c_stride), (ahead or b, ahead_count)
    k.call(_symbol(format, width), rows, depth, *operands, start, *prefetched, b_apart, c_apart)


def widen_panel(k: Code, width: int, format: Format, depth: Vec, panel: Ptr, wide: Ptr) -> None:
    """Copy so many steps of a panel into the format's `widened` one."""
    multiply_tile(
        k,
        width,
        rows=0,
        depth=depth,
        a=wide,
        a_stride=0,
        b=panel,
        c=wide,
        c_stride=0,
        format=format,
    )


@dataclass(frozen=True)
class Routine:
    """A microkernel for one target and one width of panel: what is compiled and called."""

    target: Target
    microkernel: Microkernel
    width: int

    @property
    def name(self) -> str:
        return _symbol(self.microkernel.format, self.width)

    def code(self) -> Code:
        microkernel, format = self.microkernel, self.microkernel.format
        k = Code(self.target, self.name, len(TileArguments._fields))
        given = TileArguments(*k.parameters)

        def add_tile(rows: int, panels: int) -> None:
            with k.when(given.rows.equals(rows)):
                tile = (RegisterTile if rows else WideningTile)(
                    k,
                    rows=rows,
                    width=self.width,
                    panels=panels,
                    row_dtype=format.row_dtype,
                    panel_dtype=format.dtype,
                    multiply_add=microkernel.multiply_add,
                    unroll=microkernel.unroll,
                    is_short=rows < microkernel.rows,
                )
                format.multiply(tile)
                k.give()

        with k.when(given.b_apart.differs(0)):
            for rows in range(1, microkernel.streaming_rows + 1):
                add_tile(rows, microkernel.streams)
        for rows in range(microkernel.rows, -1 if format.widened else 0, -1):
            add_tile(rows, 1)
        k.give()
        return k


def routines_of(target: Target) -> list[Routine]:
    return [
        Routine(target, microkernel, width)
        for microkernel in microkernels_of(target).values()
        for width in panel_widths(target, microkernel.vectors)
    ]


def routines_called_by(code: Code) -> list[Routine]:
    return [routine for routine in routines_of(code.target) if code.calls(routine.name)]


def _symbol(format: Format, width: int) -> str:
    return f"microkernel_{format.name}_{width}"
