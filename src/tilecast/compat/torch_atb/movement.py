"""The operations that only move elements."""

import math
from collections.abc import Sequence
from functools import partial

from tilecast import ops
from tilecast.compat.formulas import narrowed
from tilecast.compat.refusals import Misuse
from tilecast.compat.torch_atb.param import Operand, Param, Translation


class GatherParam(Param):
    axis: int = 0
    batch_dims: int = 0

    def _translated(self) -> Translation:
        self._require(0 <= self.batch_dims <= self.axis, "batch_dims", "keep it from 0 to axis")
        return Translation(partial(_gather, self.axis, self.batch_dims), 2)


def _gather(axis: int, batch_axes: int, x: Operand, indices: Operand) -> Operand:
    if not batch_axes:
        return ops.gather(x, indices, axis)
    batch, picks = indices.shape[:batch_axes], indices.shape[batch_axes:]
    if axis >= len(x.shape) or x.shape[:batch_axes] != batch:
        raise Misuse(f"the tensor needs an axis {axis}, and the batch axes of the indices")
    shape = [*batch, *[1] * (len(x.shape) - batch_axes)]
    shape[axis] = math.prod(picks)
    picked = ops.take_along_axis(x, ops.reshape(indices, shape), axis)
    return ops.reshape(picked, [*x.shape[:axis], *picks, *x.shape[axis + 1 :]])


class ConcatParam(Param):
    concat_dim: int = 0

    def _translated(self) -> Translation:
        return Translation(lambda *parts: ops.concat(parts, self.concat_dim), 2)


class TransposeParam(Param):
    perm: Sequence[int] = ()

    def _translated(self) -> Translation:
        return Translation(partial(ops.transpose, order=self.perm))


class SplitParam(Param):
    split_dim: int = 0
    split_num: int = 2
    split_sizes: Sequence[int] = ()

    def _translated(self) -> Translation:
        self._require(self.split_num in (2, 3), "split_num", "use 2 or 3")
        fits = len(self.split_sizes) in (0, self.split_num)
        self._require(fits, "split_sizes", f"give none, or split_num={self.split_num} of them")
        split = partial(ops.split, parts=self.split_sizes or self.split_num, axis=self.split_dim)
        return Translation(split, outputs=self.split_num)


class SliceParam(Param):
    offsets: Sequence[int] = ()
    size: Sequence[int] = ()

    def _translated(self) -> Translation:
        self._require(len(self.size) == len(self.offsets), "size", "give one for each offset")
        return Translation(self._slice)

    def _slice(self, x: Operand) -> Operand:
        self._require(len(self.offsets) == len(x.shape), "offsets", "give one for each axis")
        for axis, (offset, size) in enumerate(zip(self.offsets, self.size, strict=True)):
            to_the_end = -offset if offset < 0 else x.shape[axis] - offset
            x = narrowed(x, axis, offset, to_the_end if size == -1 else size)
        return x


class AsStridedParam(Param):
    size: Sequence[int] = ()
    stride: Sequence[int] = ()
    offset: Sequence[int] = ()

    def _translated(self) -> Translation:
        self._require(min(self.size, default=0) > 0, "size", "give positive sizes")
        fits = len(self.stride) == len(self.size) and min(self.stride) >= 0
        self._require(fits, "stride", "give one of 0 or more for each size")
        fits = len(self.offset) == 1 and self.offset[0] >= 0
        self._require(fits, "offset", "give a list of one number, 0 or more")
        return Translation(self._view)

    def _view(self, x: Operand) -> Operand:
        places = ops.arange(self.offset[0], self.offset[0] + 1, like=x)[0]
        for size, stride in zip(self.size, self.stride, strict=True):
            places = places[..., None] + ops.arange(size, like=x) * stride
        return ops.gather(ops.reshape(x, [-1]), places)
