"""Prepared weights on the device, where recorded calls find them for good."""

from collections.abc import Mapping
from itertools import accumulate

from tilecast.backends.cuda.device import Device
from tilecast.backends.cuda.layout import ALIGNMENT, view_of
from tilecast.ir.dtypes import Array
from tilecast.runtime.memory import aligned
from tilecast.runtime.tensors import TorchArray, as_torch, to_torch
from tilecast.runtime.weights.prepared import PreparedWeights


class DeviceWeights(PreparedWeights):
    def __init__(self, device: Device, prepared: PreparedWeights) -> None:
        """Those that were borrowed from another build are on the device already."""
        self._device = device
        arrays = {label: prepared[label] for label in prepared.recipes}
        hosted = {label: it for label, it in arrays.items() if not isinstance(it, TorchArray)}
        starts = [0, *accumulate(aligned(it.nbytes, ALIGNMENT) for it in hosted.values())]
        with device.turn():
            block = device.allocate(starts.pop())
            for (label, array), start in zip(hosted.items(), starts, strict=True):
                tensor = view_of(block, start, array.dtype, array.shape)
                arrays[label] = TorchArray.of(tensor.copy_(as_torch(array, array.dtype)))
        super().__init__(prepared.recipes, arrays)

    def overwrite(self, results: Mapping[str, Array], threads: int) -> None:
        """In the device's order, and so after every call that is still running there."""
        with self._device.turn():
            for label, result in results.items():
                to_torch(self[label]).copy_(as_torch(result, result.dtype))
