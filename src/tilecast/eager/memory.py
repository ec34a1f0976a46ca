"""Where eager tensors live. All that allocates, or moves data to or from the host, is here."""

from typing import Any

import numpy as np

from tilecast.frontends.builder.formats import Kind
from tilecast.ir.dtypes import Array
from tilecast.runtime.memory import require_memory


def allocate(kind: Kind) -> Array:
    stored: Any = kind.stored
    require_memory(stored.nbytes)
    return np.empty(stored.shape, stored.dtype)


def duplicate(array: Array) -> Array:
    require_memory(array.nbytes)
    return np.array(array, array.dtype.newbyteorder("="), order="C")


from_host = to_host = duplicate


def address_of(array: Array) -> int:
    return array.ctypes.data
