"""Prepared weights and pages on the device, where recorded calls find them for good."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tilecast.backends.cuda.device import Device
from tilecast.backends.cuda.layout import ALIGNMENT, view_of
from tilecast.ir.dtypes import Array, DType
from tilecast.runtime.memory import aligned
from tilecast.runtime.tensors import TorchArray, as_torch, to_torch


@dataclass(frozen=True)
class OnDevice:
    device: Device

    def adopt(self, arrays: Sequence[Array]) -> list[Array]:
        *starts, end = accumulate((aligned(array.nbytes, ALIGNMENT) for array in arrays), initial=0)
        with self.device.turn():
            block = self.device.allocate(end)
            return [
                TorchArray.of(
                    view_of(block, start, it.dtype, it.shape).copy_(as_torch(it, it.dtype))
                )
                for it, start in zip(arrays, starts, strict=True)
            ]

    def expect_write(self, array: Array) -> None:
        """A device takes no page faults."""

    def overwrite(self, targets: Sequence[Array], values: Sequence[Array], threads: int) -> None:
        """In the device's order, and so after every call that is still running there."""
        with self.device.turn():
            for target, value in zip(targets, values, strict=True):
                to_torch(target).copy_(as_torch(value, value.dtype))

    def reserve(self, least: int, most: int, row: tuple[int, ...], dtype: DType) -> Array:
        return self.device.zeros((least, *row), dtype)
