"""The pages behind one block table, in all layers, and who still uses each."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import psutil

from tilecast.ir.dtypes import Array, DType
from tilecast.runtime.device_memory import DeviceMemory
from tilecast.runtime.memory import require_memory

_LEAST_CAPACITY = 4


class Page(NamedTuple):
    """One page of one tensor, as a back end lays it out."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class PagePool:
    """A page has one number in all tensors. Sequences that share it must not write to it.

    On the host, addresses for all the pages that memory could hold are set aside at once, so that
    growing moves nothing. Elsewhere the room doubles, and the pages in use are copied.
    """

    def __init__(self, layout: Mapping[str, Page], is_fixed_size: bool) -> None:
        self.layout, self.is_fixed_size = layout, is_fixed_size
        self.capacity = 0
        self.tensors: dict[str, Array] = {}  # each has `capacity` pages
        self._reserved: dict[str, Array] = {}
        self._memory: DeviceMemory | None = None
        self._users: list[int] = []  # of each page that has ever been used
        self._free: list[int] = []

    @property
    def pages_in_use(self) -> int:
        return len(self._users) - len(self._free)

    def make_room(self, pages: int, memory: DeviceMemory) -> None:
        """For so many more, so that `take` and `private` cannot fail."""
        needed = max(self.pages_in_use + pages, len(self._users), _LEAST_CAPACITY)
        if needed <= self.capacity and memory == self._memory:
            return
        capacity = 1 << (needed - 1).bit_length()
        page_bytes = sum(page.nbytes for page in self.layout.values())
        require_memory((capacity - self.capacity) * page_bytes)
        if memory != self._memory or any(len(it) < capacity for it in self._reserved.values()):
            most = psutil.virtual_memory().total // max(page_bytes, 1)
            self._move({
                label: memory.reserve(capacity, most, page.shape, page.dtype)
                for label, page in self.layout.items()
            })  # fmt: skip
        self.capacity, self._memory = capacity, memory
        self.tensors = {label: whole[:capacity] for label, whole in self._reserved.items()}

    def take(self) -> int:
        if not self._free:
            self._users.append(1)
            return len(self._users) - 1
        page = self._free.pop()
        self._users[page] = 1
        if self.is_fixed_size:  # keys and values are written before they are read
            for label, tensor in self.tensors.items():
                tensor[page] = np.zeros(self.layout[label].shape, tensor.dtype)
        return page

    def is_shared(self, page: int) -> bool:
        return self._users[page] > 1

    def private(self, page: int) -> int:
        """The page, or a copy in its place if another sequence uses it too."""
        if not self.is_shared(page):
            return page
        copy = self.take()
        for tensor in self.tensors.values():
            tensor[copy] = tensor[page]
        self._users[page] -= 1
        return copy

    def share(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._users[page] += 1

    def release(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._users[page] -= 1
            if not self._users[page]:
                self._free.append(page)

    def __getstate__(self) -> dict[str, Any]:
        """For `copy` and `pickle`: only the pages that were used, on the host."""
        used = {label: np.array(it[: len(self._users)]) for label, it in self._reserved.items()}
        return vars(self) | {"_reserved": used, "_memory": None, "tensors": {}, "capacity": 0}

    def _move(self, reserved: dict[str, Array]) -> None:
        used = len(self._users)
        for label, old in self._reserved.items():
            reserved[label][:used] = old[:used]
        self._reserved = reserved
