"""Scales each position along a product's depth, so that no input drowns the others in its block.

An input that is always huge meets tiny weights, and would set the step of its whole block. Since
(a * s) @ (b / s) is a @ b, powers of two that even out the rows of b even out the columns of a too.
They are a recipe, so they follow the weights when those are replaced.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.dtypes import F32, F64, I32, Array
from tilecast.ir.graph import Op, TensorType
from tilecast.ir.sizes import Shape

_SLACK = 8  # rows within this factor of the others, as nearly all are, keep their size
_LEAST_SCALE = 2.0**-110  # for a row of zeros; an ordinary input times this is not yet subnormal
_STRIP = 256  # columns that are worked on at once, while they are in cache


@dataclass(frozen=True)
class DepthScales(Op):
    """Powers of two up to 1, for all the matrices that one left operand is multiplied by.

    Where the matrices disagree, the least change wins. Only ever part of a recipe.
    """

    batch: Shape  # 1 along the axes where matrices must share their scales
    run: int = 1  # positions that must keep their proportions, as those on one grid must

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(F32, (*self.batch, 1, operands[0].shape[-2]))

    def reference(self, *stacks: Array) -> Array:
        batch: Any = self.batch
        scales = np.empty((*batch, 1, stacks[0].shape[-2]), F32)
        for index in np.ndindex(batch):
            matrices = [matrix for stack in stacks for matrix in _matrices(stack, index, batch)]
            wanted = [*map(_row_scales, matrices)]
            agreed = np.clip(1, np.min(wanted, 0), np.max(wanted, 0))
            if self.run > 1:  # zeros stay on any grid
                is_live = np.any([matrix.any(1) for matrix in matrices], 0)
                common = agreed.reshape(-1, self.run).max(1).repeat(self.run)
                agreed = np.where(is_live, common, agreed)
            scales[index] = np.maximum(agreed / agreed.max(), _LEAST_SCALE)
        return scales


def _matrices(stack: Array, index: tuple[int, ...], batch: Shape) -> Iterator[Array]:
    """Those whose scales lie at `index`."""
    part = stack[tuple(slice(None) if n == 1 else at for at, n in zip(index, batch, strict=True))]
    return (part[at] for at in np.ndindex(part.shape[:-2]))


def _row_scales(matrix: Array) -> Array:
    """Over 1 for a row that is large as a whole. Under 1 for one that is small in every column,
    beside that column's peak, which dividing by it therefore never raises.
    """
    strips = np.split(matrix, range(_STRIP, matrix.shape[1], _STRIP), axis=1)
    sums = np.sum([_row_sums(np.abs(strip)) for strip in strips], 0, F64)
    is_live = np.isfinite(sums) & (sums > 0)
    if not is_live.any():
        return np.full(len(matrix), _LEAST_SCALE)
    excess = np.where(is_live, sums / np.median(sums[is_live]), 1)
    large = np.where(excess > _SLACK, _power_of_two(np.minimum(excess, 1 / _LEAST_SCALE)), 1)

    shares, damping = np.zeros(len(matrix), F32), (1 / large[:, None]).astype(F32)
    for strip in strips:
        sizes = np.abs(strip)
        sizes *= damping
        sizes /= np.fmax.reduce(sizes, 0)
        shares = np.fmax(shares, np.fmax.reduce(sizes, 1))
    small = _power_of_two(np.maximum(2 * shares, _LEAST_SCALE))
    return large * np.where(shares < 1 / _SLACK, small, 1)


def _row_sums(sizes: Array) -> Array:
    """In which a column counts by its share of nonzeros, however large those are.

    If all counted the same, a column with one nonzero would make that row seem large as a whole.
    """
    density = (sizes != 0).sum(0, I32).astype(F32) / len(sizes)
    weights = np.nan_to_num(density / np.einsum("kn->n", sizes), posinf=0)
    return np.einsum("kn,n->k", sizes, weights)


def _power_of_two(x: Array) -> Array:
    """The greatest that does not exceed x."""
    return np.ldexp(0.5, np.frexp(x)[1])
