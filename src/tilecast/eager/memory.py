"""Where eager tensors live. All that allocates, or moves data to or from the host, is here."""

from typing import Any

import numpy as np

from tilecast.backends.cuda.opening import open_device
from tilecast.backends.registry import back_end_of
from tilecast.frontends.builder.formats import Kind
from tilecast.ir.dtypes import Array
from tilecast.runtime.memory import address_of, require_memory
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.options import Options
from tilecast.runtime.tensors import TorchArray


def device_name(device: object, mesh: Mesh | None) -> str:
    """The one name of a device, by which tensors are seen to be on the same."""
    name = str(device)
    back_end_of(Options(name))  # refuses any other
    return name if name == "cpu" else f"cuda:{open_device(name, mesh).place.index or 0}"


def allocate(kind: Kind, device: str) -> Array:
    stored: Any = kind.stored
    if device != "cpu":
        return open_device(device).zeros(stored.shape, stored.dtype)
    require_memory(stored.nbytes)
    return np.empty(stored.shape, stored.dtype)


def duplicate(array: Array, device: str) -> Array:
    """A copy on `device`, from wherever the array is."""
    dtype = array.dtype.newbyteorder("=")
    if device != "cpu":
        copy = open_device(device).zeros(array.shape, dtype)
        copy[...] = array
        return copy
    require_memory(array.nbytes)
    return np.array(array, dtype, order="C")


def to_host(array: Array) -> Array:
    return duplicate(array, "cpu")


def pinned(array: Array) -> Any:
    """For a trace, whose recording then reads the tensor where it is."""
    return TorchArray(array.tensor, never_moves=True) if isinstance(array, TorchArray) else array


def location_of(array: Array) -> int:
    """Its address on its own device."""
    return array.tensor.data_ptr() if isinstance(array, TorchArray) else address_of(array)
