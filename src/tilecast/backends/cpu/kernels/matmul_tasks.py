"""How a product is cut into tasks. Only the depth of a slab affects the order of summation.

A task multiplies a few tiles of rows by a group of panels. Neighbouring tasks share the group,
which stays in the level 2 cache. A deep product goes in slabs, so that this still holds.

Where there are rows enough, each thread has a share of those and reads all panels. It then finds
its rows in its own cache, layer after layer, while panels can be fetched long before their use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.backends.cpu.lowering.block_float import BLOCK, BLOCK_WORDS
from tilecast.backends.cpu.lowering.sparsity import SparseBlockMatMul, SparseMatMul, panels_at_once
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Size, ceildiv, maximum, minimum, product

TILES_PER_TASK = 17  # about a tenth of a millisecond, so that workers finish close together
_TASKS_PER_BAND = 4  # a band of rows meets every group before the next starts, to stay in cache
_GROUP_WORDS = 64 * 1024  # the part of the right operand that is worked on at once
_FEWEST_ROWS_IN_A_SHARE = 24  # with fewer, reading every panel takes longer than multiplying it


@dataclass(frozen=True)
class Task:
    matrix: Vec
    first_row: Vec
    last_row: Vec
    group: Vec
    group_panels: Vec  # the last group may have fewer
    tiles_before: Vec  # of the tiles that meet this group in turn, those of earlier tasks
    tiles: Vec  # and all of them


class Product:
    def __init__(self, k: Kernel, anchor: Node) -> None:
        self.k, self.anchor = k, anchor
        self.a, self.b, *_ = anchor.operands
        *batch, self.panels, self.panel_rows, width = self.b.shape
        assert isinstance(width, int)
        self.width, self.depth, shape = width, self.a.shape[-1], anchor.result.shape
        self.batch_shape, self.row_shape = shape[: len(batch)], shape[len(batch) : -1]
        self.rows = product(self.row_shape)

        # A group is at most one block of columns, and exactly that if they are to be quantised.
        may_skip = isinstance(anchor.op, SparseMatMul | SparseBlockMatMul) and not k.quantised
        self.sparse_group = panels_at_once(self.b, k.target) if may_skip else None
        self.fixed_group = BLOCK // width if k.quantised else self.sparse_group
        unit, columns = 1 if self.b.dtype == F32 else BLOCK_WORDS, (self.fixed_group or 1) * width
        self.slab = maximum(minimum(self.depth, ceildiv(_GROUP_WORDS // columns, unit) * unit), 1)
        fitting = minimum(maximum(ceildiv(_GROUP_WORDS, self.slab * width), 1), BLOCK // width)
        self.widest_group: Size = self.fixed_group or fitting

    @contextmanager
    def tasks(self) -> Iterator[Task]:
        k = self.k
        rows, panels = k.size(self.rows), k.size(self.panels)
        shares = (rows // _FEWEST_ROWS_IN_A_SHARE).minimum(k.table[abi.THREADS]).maximum(1)
        share_rows = _ceildiv(rows, shares)
        tiles = _ceildiv(share_rows, k.constant(k.target.rows))
        bands, band_tiles = _evenly(tiles, k.constant(TILES_PER_TASK * _TASKS_PER_BAND))
        parts, task_tiles = _evenly(band_tiles, k.constant(TILES_PER_TASK))
        if self.fixed_group:
            group_panels = k.constant(self.fixed_group)
            groups = _ceildiv(panels, group_panels)
        else:  # A group saves reading rows again. With few of those, small tasks share out better.
            groups, group_panels = _evenly(panels, k.size(self.widest_group).minimum(tiles))

        matrices = k.size(product(self.batch_shape))
        with k.tasks(shares, matrices, bands, groups, parts) as (share, matrix, band, group, part):
            task_rows = task_tiles * k.target.rows
            first = share * share_rows + (band * parts + part) * task_rows
            last = rows.minimum((share + 1) * share_rows).minimum(first + task_rows)
            with k.when(first < last):
                before, in_all = part * task_tiles, parts * task_tiles
                yield Task(matrix, first, last, group, group_panels, before, in_all)


def _ceildiv(count: Vec, divisor: Vec) -> Vec:
    divisor = divisor.maximum(1)  # zero only where a tensor is empty
    return (count + divisor - 1) // divisor


def _evenly(count: Vec, most: Vec) -> tuple[Vec, Vec]:
    """The fewest parts of at most so many, and the size that makes them about equal."""
    parts = _ceildiv(count, most)
    return parts, _ceildiv(count, parts)
