"""Notices writes to the torch tensors that a program has copied."""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import xxhash

from tilecast.ir.dtypes import Array
from tilecast.runtime.files import bytes_of
from tilecast.runtime.tensors import to_numpy

_COMPARED_WHOLE = 64 << 10  # bytes
_SAMPLES = 61  # of a larger tensor

_address, _strides = methodcaller("data_ptr"), methodcaller("stride")
_version = attrgetter("_version")


class TensorWatch:
    """The state of some tensors at one moment.

    Torch counts the writes to a tensor, except those made through `.data` or NumPy, so values are
    compared too. It counts none for a tensor made in inference mode, which is compared whole.

    The watch holds the tensors' memory, so that no later tensor can have the same address.
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._is_counted = [not tensor.is_inference() for tensor in tensors]
        arrays = [to_numpy(tensor, "a weight") for tensor in tensors]
        self._samples = [*map(_sample_of, compress(arrays, self._is_counted))]
        self._uncounted = [*compress(arrays, (not it for it in self._is_counted))]
        self._counts, self._values = self._counts_of(tensors), self._values_of(tensors)

    def is_current(self, tensors: Sequence[Any], *, with_samples: bool = True) -> bool:
        """Whether the same tensors are as they were."""
        is_alike = self._counts_of(tensors) == self._counts
        return is_alike and (not with_samples or self._values_of(tensors) == self._values)

    def stamps(self) -> list[tuple[Any, ...]]:
        """One for each tensor. Another watch has the same one only if that tensor is unchanged."""
        (addresses, versions, checksums), (strides, samples) = self._counts, self._values
        counted, uncounted = zip(versions, samples, strict=True), iter(checksums)
        contents = (next(counted if it else uncounted) for it in self._is_counted)
        return [*zip(addresses, strides, contents, strict=True)]

    def _counts_of(self, tensors: Sequence[Any]) -> tuple[list[int], list[int], list[int]]:
        versions = map(_version, compress(tensors, self._is_counted))
        return [*map(_address, tensors)], [*versions], [*map(checksum, self._uncounted)]

    def _values_of(self, tensors: Sequence[Any]) -> tuple[list[Any], list[bytes]]:
        return [*map(_strides, tensors)], [*map(np.ndarray.tobytes, self._samples)]


def checksum(array: Array) -> int:
    return xxhash.xxh3_64_intdigest(bytes_of(array))


def _sample_of(array: Array) -> Array:
    """A view, which follows later writes."""
    if array.nbytes <= _COMPARED_WHOLE:
        return array
    flat = array.ravel("K")
    if np.may_share_memory(flat, array):
        return flat[:: array.size // _SAMPLES + 1]
    return array[tuple(slice(None, None, size // 8 + 1) for size in array.shape)]
