"""Weights as the model gave them, and as kernels read them."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import IO

import numpy as np

from tilecast.errors import ResourceError
from tilecast.ir.dtypes import U8, Array
from tilecast.ir.graph import Graph, TensorType
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import evaluate
from tilecast.runtime.machine import cache_folder
from tilecast.runtime.memory import aligned, allocate, require_memory


class SourceWeights:
    """A copy of the model's tensors in a nameless file: always reachable, but not resident."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[int, TensorType]] = {}
        with _disk_errors():
            self._file = _nameless_file()
        weakref.finalize(self, self._file.close)

    def add(self, tensors: Mapping[str, Array]) -> None:
        """Copy those that are not here yet. Names for the same memory share one copy."""
        copies: dict[object, tuple[int, TensorType]] = {}
        for name, tensor in tensors.items():
            memory = tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides
            if name not in self._entries:
                self._entries[name] = copies.get(memory) or self._append(tensor)
            copies[memory] = self._entries[name]

    def _append(self, tensor: Array) -> tuple[int, TensorType]:
        with _disk_errors():
            start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, os.SEEK_CUR)
            self._file.write(np.ascontiguousarray(tensor).reshape(-1).view(U8).data)
            self._file.flush()
        return start, TensorType(tensor.dtype, tensor.shape)

    def __getitem__(self, name: str) -> Array:
        """A read-only view, mapped for as long as it lives."""
        start, type_ = self._entries[name]
        shape, size = _static_shape(type_), evaluate(type_.nbytes, {})
        if size == 0:
            return np.empty(shape, type_.dtype)
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return np.frombuffer(mapped, type_.dtype).reshape(shape)


class PreparedWeights:
    """The result of each recipe, at an address that never changes."""

    def __init__(self, recipes: Mapping[str, Graph]) -> None:
        self.recipes = recipes
        types = {label: recipe.outputs[0].type for label, recipe in recipes.items()}
        sizes = (aligned(evaluate(it.nbytes, {})) for it in types.values())
        *starts, self.nbytes = accumulate(sizes, initial=0)
        require_memory(self.nbytes)
        block = allocate(self.nbytes)
        self._arrays: dict[str, Array] = {
            label: np.ndarray(_static_shape(type_), type_.dtype, block, start)
            for (label, type_), start in zip(types.items(), starts, strict=True)
        }

    def prepare(self, label: str, source: Callable[[str], Array]) -> None:
        (self._arrays[label][...],) = interpret(self.recipes[label], weight=source)

    def __getitem__(self, label: str) -> Array:
        return self._arrays[label]


def _static_shape(type_: TensorType) -> tuple[int, ...]:
    return tuple(evaluate(size, {}) for size in type_.shape)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "point TILECAST_CACHE at a folder with more room"
        raise ResourceError(f"cannot keep a copy of the weights: {error}", fix=fix) from None


def _nameless_file() -> IO[bytes]:
    """In the cache if possible, since the system's temporary folder is often held in memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()
