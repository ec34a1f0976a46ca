"""How a product is cut into tasks. Only the depth of a slab affects the order of summation.

A task multiplies a few tiles of rows by a group of panels. Neighbouring tasks share the group,
which stays in the level 2 cache. A deep product goes in slabs, so that this still holds.

Where there are rows enough, each thread has a share of those and reads all panels. It then finds
its rows in its own cache, layer after layer, while panels can be fetched long before their use.

One or two rows only wait for memory. They are *streamed*: through several panels side by side.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.counts import divided_up, evenly
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.backends.cpu.lowering.sparsity import SparseMatMul, panels_at_once
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Size, ceildiv, maximum, minimum, product

_FEWEST_ROWS_IN_A_SHARE = 24  # with fewer, reading every panel takes longer than multiplying it


@dataclass(frozen=True)
class MatMulTask:
    matrix: Vec
    first_row: Vec
    last_row: Vec
    group: Vec
    first_panel: Vec
    last_panel: Vec
    tiles_before: Vec  # of the tiles that meet this group in turn, those of earlier tasks
    tiles: Vec  # and all of them

    @property
    def rows(self) -> Vec:
        return self.last_row - self.first_row


class MatMulPlan:
    """The sizes of a packed product, and its cache blocks."""

    def __init__(self, k: Kernel, anchor: Node, depth: Size | None = None) -> None:
        """`depth` is by default the length of the left operand's rows."""
        assert isinstance(anchor.op, PackedMatMul)
        self.k, self.anchor, self.format = k, anchor, anchor.op.format
        self.microkernel = microkernels_of(k.target)[self.format]
        self.tile_rows, self.cache = self.microkernel.rows, self.microkernel.cache
        self.a, self.b, *_ = anchor.operands
        *batch, self.panels, self.panel_rows, width = self.b.shape
        assert isinstance(width, int)
        self.width, self.depth, shape = width, depth or self.a.shape[-1], anchor.result.shape
        self.batch_shape, self.row_shape = shape[: len(batch)], shape[len(batch) : -1]
        self.rows = product(self.row_shape)
        # A convolution's rows are never so few, and if read in place they cannot be streamed.
        is_convolution = depth is not None or len(self.row_shape) > 2
        self.streaming_rows = 0 if is_convolution else self.microkernel.streaming_rows

        # Columns that are to be quantised must be finished a whole block at a time.
        may_skip = isinstance(anchor.op, SparseMatMul) and not k.quantiser
        self.sparse_group = panels_at_once(self.b, self.format, k.target) if may_skip else None
        self.fixed_group = k.quantiser.block // width if k.quantiser else self.sparse_group
        elements, unit = self.cache.group_elements, self.format.block_steps
        deepest = ceildiv(elements // ((self.fixed_group or 1) * width), unit) * unit
        self.slab = maximum(minimum(self.depth, deepest), 1)
        fitting = maximum(ceildiv(elements, self.slab * width), 1)
        self.widest_group = self.fixed_group or minimum(fitting, self.cache.group_columns // width)

    @property
    def widened(self) -> Format | None:
        """The format in which a task of many rows multiplies, after widening its panels once."""
        wide = self.format.widened and microkernels_of(self.k.target).get(self.format.widened)
        fits = wide and wide.rows >= self.tile_rows and wide.vectors >= self.microkernel.vectors
        return self.format.widened if fits else None

    @property
    def is_tall(self) -> Vec:
        """Whether the rows are the larger operand."""
        return self.k.size(self.rows) > self.k.size(self.panels * self.width)

    @contextmanager
    def tasks(self) -> Iterator[MatMulTask]:
        k, cache = self.k, self.cache
        rows, panels = k.size(self.rows), k.size(self.panels)
        shares = (rows // _FEWEST_ROWS_IN_A_SHARE).minimum(k.table[abi.THREADS]).maximum(1)
        share_rows = divided_up(rows, shares)
        tiles = divided_up(share_rows, k.constant(self.tile_rows))
        bands, band_tiles = evenly(tiles, k.constant(cache.task_tiles * cache.band_tasks))
        parts, task_tiles = evenly(band_tiles, k.constant(cache.task_tiles))
        if self.fixed_group:
            group_panels = k.constant(self.fixed_group)
            groups = divided_up(panels, group_panels)
        else:  # A group saves reading rows again. With few of those, small tasks share out better.
            groups, group_panels = evenly(panels, k.size(self.widest_group).minimum(tiles))

        matrices = k.size(product(self.batch_shape))
        may_regroup = self.streaming_rows > 0 and not self.fixed_group
        is_streamed = (rows <= self.streaming_rows) & may_regroup
        groups = select(is_streamed, self._streamed_groups(matrices), groups)
        with k.tasks(shares, matrices, bands, groups, parts) as (share, matrix, band, group, part):
            task_rows = task_tiles * self.tile_rows
            first = share * share_rows + (band * parts + part) * task_rows
            last = rows.minimum((share + 1) * share_rows).minimum(first + task_rows)
            edges = (
                select(is_streamed, self._streamed_edge(it, groups), it * group_panels)
                for it in (group, group + 1)
            )
            first_panel, last_panel = map(panels.minimum, edges)
            with k.when(first < last):
                before, in_all = part * task_tiles, parts * task_tiles
                yield MatMulTask(
                    matrix, first, last, group, first_panel, last_panel, before, in_all
                )

    def _streamed_groups(self, matrices: Vec) -> Vec:
        """Streams gain by their length, so groups are wide, but as many for each thread."""
        threads = divided_up(self.k.table[abi.THREADS], matrices)
        widest = self.cache.group_columns // (self.microkernel.streams * self.width)
        return (divided_up(self._bundles, threads * widest) * threads).minimum(self._bundles)

    def _streamed_edge(self, group: Vec, groups: Vec) -> Vec:
        return group * self._bundles // groups.maximum(1) * self.microkernel.streams

    @property
    def _bundles(self) -> Vec:
        """Of one panel for each stream."""
        return self.k.size(ceildiv(self.panels, self.microkernel.streams))
