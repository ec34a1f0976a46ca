"""Matrices stored as small integers, as compact files hold them.

An element is its integer, times the step of its run of 32 along a row, times the scale of its
column. So a row or a column of tiny weights, which may meet huge inputs, keeps its precision.
The bytes are the float32 scales, and then each run's bfloat16 step and integers.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.dtypes import BF16, F32, U8, Array, DType

_RUN = 32
_ELEMENTS_AT_ONCE = 1 << 20
_ROUNDS_UP = 1 + 2**-7  # a step that bfloat16 rounded down would overflow the integers


@dataclass(frozen=True)
class Rounding:
    """Of a float32 tensor, whose rows are its first axis."""

    integer: DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self._scale_bytes + self.shape[0] * self._runs * self._run.itemsize

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (self.nbytes,)

    def described(self) -> list[Any]:
        return ["rounded", self.integer.name, self.shape]

    def encode(self, tensor: Array) -> Array:
        """`tensor` may be a stand-in, and is read a few rows at a time."""
        step = max(_ELEMENTS_AT_ONCE // self._columns, 1)
        bands = [slice(start, start + step) for start in range(0, self.shape[0], step)]
        data = np.zeros(self.nbytes, U8)
        scales, runs = self._parts(data)
        for band in bands:
            scales += np.abs(tensor[band]).reshape(-1, self._columns).sum(0) / self.shape[0]
        scales[scales == 0] = 1
        for band in bands:
            rows = tensor[band].reshape(-1, self._columns) / scales
            rows = np.pad(rows, [(0, 0), (0, -self._columns % _RUN)]).reshape(len(rows), -1, _RUN)
            steps = np.abs(rows).max(-1) * (_ROUNDS_UP / np.iinfo(self.integer).max)
            runs["step"][band] = np.maximum(steps, np.finfo(F32).tiny)
            runs["integers"][band] = np.rint(rows / runs["step"][band, :, None].astype(F32))
        return data

    def decode(self, data: Array, rows: slice = slice(None)) -> Array:
        scales, runs = self._parts(data)
        values = runs["integers"][rows] * runs["step"][rows, :, None].astype(F32)
        flat = values.reshape(len(values), -1)[:, : self._columns] * scales
        return flat.reshape(len(values), *self.shape[1:])

    def _parts(self, data: Array) -> tuple[Array, Any]:
        scales, runs = np.split(data, [self._scale_bytes])
        return scales.view(F32), runs.view(self._run).reshape(self.shape[0], self._runs)

    @property
    def _columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def _runs(self) -> int:
        return -(-self._columns // _RUN)

    @property
    def _scale_bytes(self) -> int:
        return self._columns * F32.itemsize

    @property
    def _run(self) -> DType:
        return np.dtype([("step", BF16), ("integers", self.integer, _RUN)])
