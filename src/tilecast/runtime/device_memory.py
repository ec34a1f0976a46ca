"""Where the tensors that outlive a call lie: prepared weights, and the pages of a KV cache."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tilecast.ir.dtypes import Array, DType
from tilecast.runtime.memory import make_private
from tilecast.runtime.system import map_spare


class DeviceMemory(Protocol):
    """The memory of one device."""

    def adopt(self, arrays: Sequence[Array]) -> list[Array]:
        """The host's arrays as this device's kernels can read them, at addresses that stay."""

    def expect_write(self, array: Array) -> None:
        """Do now, while calls still run, whatever makes the next `overwrite` quicker."""

    def overwrite(
        self, targets: Sequence[Array], values: Sequence[Array], threads: int
    ) -> None: ...

    def reserve(self, least: int, most: int, row: tuple[int, ...], dtype: DType) -> Array:
        """Rows of zeros: `most` of them if they cost nothing until used, and otherwise `least`."""


@dataclass(frozen=True)
class Host:
    def adopt(self, arrays: Sequence[Array]) -> list[Array]:
        return list(arrays)

    def expect_write(self, array: Array) -> None:
        make_private(array)

    def overwrite(self, targets: Sequence[Array], values: Sequence[Array], threads: int) -> None:
        with ThreadPoolExecutor(threads) as helpers:
            list(helpers.map(np.copyto, targets, values))

    def reserve(self, least: int, most: int, row: tuple[int, ...], dtype: DType) -> Array:
        spare = map_spare(max(most * math.prod(row) * dtype.itemsize, 1)) if most > least else None
        if spare is None:
            return np.zeros((least, *row), dtype)
        return np.ndarray((most, *row), dtype, spare)


HOST = Host()
