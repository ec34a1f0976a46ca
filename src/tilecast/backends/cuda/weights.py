"""Prepared weights on the device, where recorded calls find them for good."""

from collections.abc import Mapping

from tilecast.backends.cuda.device import Device
from tilecast.backends.cuda.layout import aligned, view_of
from tilecast.ir.dtypes import Array
from tilecast.runtime.tensors import TorchArray, as_torch, to_torch
from tilecast.runtime.weights import PreparedWeights


class DeviceWeights(PreparedWeights):
    def __init__(self, device: Device, prepared: PreparedWeights) -> None:
        """Those that were borrowed from another build are on the device already."""
        self._device = device
        arrays = {label: prepared[label] for label in prepared.recipes}
        hosted = {label: it for label, it in arrays.items() if not isinstance(it, TorchArray)}
        with device.turn():
            block, start = device.allocate(sum(aligned(it.nbytes) for it in hosted.values())), 0
            for label, array in hosted.items():
                tensor = view_of(block, start, array.dtype, array.shape).copy_(
                    as_torch(array, array.dtype)
                )
                arrays[label], start = TorchArray.of(tensor), start + aligned(array.nbytes)
        super().__init__(prepared.recipes, arrays)

    def overwrite(self, results: Mapping[str, Array], threads: int) -> None:
        """In the device's order, and so after every call that is still running there."""
        with self._device.turn():
            for label, result in results.items():
                to_torch(self[label]).copy_(as_torch(result, result.dtype))
