"""Weights as the model gave them: always reachable, but not resident."""

import hashlib
import math
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import numpy as np

from tilecast.errors import FileError
from tilecast.ir.dtypes import BF16, Array, DType
from tilecast.runtime.files import Extent, OpenFile, bytes_of, identity_of
from tilecast.runtime.machine import cache_folder, usable_cores
from tilecast.runtime.memory import aligned
from tilecast.runtime.system import at_fork, write_at
from tilecast.runtime.weights.codings import Coding
from tilecast.runtime.weights.grid import Grid
from tilecast.runtime.weights.overlaps import Overlap, merged, overlaps_in
from tilecast.runtime.weights.rounding import Rounding


@dataclass(eq=False)
class Source:
    """One tensor. Tied weights are one source under several names.

    It can stand in for its own array, and is then read only when, and as far as, NumPy asks.
    """

    place: Extent | Array  # in memory only if no disk would take it
    known_digest: str | None = None
    widened_to: DType | None = None  # the model's type for it, if it is stored in a narrower one
    is_in_checkpoint: bool = False  # then the file's identity vouches for it, and no digest
    coding: Coding | None = None  # then its place holds bytes

    @property
    def narrow_type(self) -> DType | None:
        """A 16-bit type that holds its values as finely as its file does, if there is one."""
        if isinstance(self.coding, Rounding):
            return BF16 if self.coding.integer.itemsize == 1 else None
        return self.place.dtype if self.widened_to and not self.coding else None

    @property
    def grid(self) -> Grid | None:
        """The one that a quantised checkpoint put it on."""
        return None if isinstance(self.coding, Rounding | None) else self.coding.grid

    @property
    def dtype(self) -> DType:
        return self.widened_to or self.place.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.coding or self.place).shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def deferred(self) -> Any:
        """Itself, typed so that it may stand in for an `Array`."""
        return self

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.read(), dtype, copy=copy or None)

    def __getitem__(self, index: Any) -> Array:
        """Takes a slice, or one for each of the first axes."""
        rows, *others = index if isinstance(index, tuple) else (index,)
        if self.coding:
            return self.coding.decode(self.stored(), rows)[:, *others]
        return self.stored()[index].astype(self.dtype, copy=False)

    def read(self) -> Array:
        return self[:] if self.coding else self.stored().astype(self.dtype, copy=False)

    def stored(self) -> Array:
        if not isinstance(self.place, Extent):
            return np.asarray(self.place)  # it may stand in for a tensor on a GPU
        array, file = self.place.read(), self.place.file
        is_ours = isinstance(file, _Scratch)
        if not is_ours and file.was_written_to and digest_of(array) != self.known_digest:
            fix = "replace a file that is in use by renaming a new one over it"
            raise FileError("the file was overwritten while in use", at=file.name, fix=fix)
        return array

    def twin_in(self, place: Extent | Array) -> "Source":
        """It stays as narrow as it is stored, which also decides how back ends keep it."""
        return Source(place, widened_to=self.widened_to, coding=self.coding)

    def digest(self) -> str:
        self.known_digest = self.known_digest or digest_of(self.stored())
        return self.known_digest

    def key(self) -> str:
        """Stands for its values in the cache."""
        place = self.place
        if self.is_in_checkpoint and isinstance(place, Extent):
            return repr((identity_of(place.file.opened), place.start, place.dtype.name))
        return f"{self.digest()} {place.dtype.name} {self.coding}"


class SourceWeights:
    """Each lies in the file that it was loaded from, or in a nameless one of our own."""

    def __init__(
        self, sources: Mapping[str, Source] | None = None, overlaps: Iterable[Overlap] = ()
    ) -> None:
        self.by_name, self.overlaps = dict(sources or {}), [*overlaps]
        self._scratch: _Scratch | None = None
        self._at_hand: Mapping[str, Array] = {}

    @staticmethod
    def of(
        copies: Iterable[tuple[list[str], Source]], overlaps: Iterable[Overlap] = ()
    ) -> "SourceWeights":
        """The inverse of `copies`."""
        # An update writes floats over what lies in its own file, so these go in another.
        spill, weights = SourceWeights().spilled, SourceWeights(overlaps=overlaps)
        for names, source in copies:
            weights.by_name |= dict.fromkeys(names, source.twin_in(spill(source.stored())))
        return weights

    def copies(self) -> list[tuple[list[str], Source]]:
        """Each source in memory, with all of its names."""
        return [(names, it.twin_in(it.stored().copy())) for it, names in self.names().items()]

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.deferred(name))

    def deferred(self, name: str) -> Array:
        original = self._at_hand.get(name)
        return self.by_name[name].deferred() if original is None else original

    @contextmanager
    def at_hand(self, originals: Mapping[str, Array]) -> Iterator[None]:
        """Meanwhile, read these in place of their copies, which may have left memory."""
        self._at_hand = originals
        try:
            yield
        finally:
            self._at_hand = {}

    def name_for(self, name: str, tensor: Array) -> str:
        """Its own name, or one with a number if that is taken by other values."""

        def fits(candidate: str) -> bool:
            held = self[candidate] if candidate in self.by_name else tensor
            return (held.dtype, held.shape) == (tensor.dtype, tensor.shape) and same_bits(
                held, tensor
            )

        return next(filter(fits, (f"{name}@{number}" if number else name for number in count())))

    def names(self) -> dict[Source, list[str]]:
        names = defaultdict(list)
        for name, source in self.by_name.items():
            names[source].append(name)
        return names

    def grids(self) -> dict[str, Grid]:
        return {name: grid for name, source in self.by_name.items() if (grid := source.grid)}

    def add(self, tensors: Mapping[str, Array]) -> None:
        """Copy those that are not here yet. Names for the same memory share one copy.

        One that is deferred stays in its file.
        """
        first_names: dict[object, str] = {}
        linked: dict[Source, Source] = {}  # twins, since an update here must not reach the model
        for name, tensor in tensors.items():
            if isinstance(deferred := cast(object, tensor), Source):
                twin = linked.get(deferred) or self.by_name.get(name) or copy(deferred)
                linked[deferred] = self.by_name.setdefault(name, twin)
                continue
            memory = tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides
            first = first_names.setdefault(memory, name)
            if name not in self.by_name:
                self.by_name[name] = self.by_name.get(first) or Source(self._store(tensor, None))
        found = overlaps_in({name: tensors[name] for name in first_names.values()})
        self.overlaps = merged([*self.overlaps, *found])

    def replace(self, tensors: Mapping[Source, Array]) -> None:
        """Each has the type and shape of its source."""
        for source, tensor in tensors.items():
            source.place = self._store(tensor, source.place)
            source.known_digest = source.widened_to = source.coding = None
            source.is_in_checkpoint = False

    def spilled(self, tensor: Array) -> Extent | Array:
        """A copy that takes no memory."""
        return self._store(tensor, None)

    def _store(self, tensor: Array, old: Extent | Array | None) -> Extent | Array:
        try:
            if self._scratch is None or self._scratch.is_shared:
                self._scratch = _Scratch()
            reusable = old if isinstance(old, Extent) and old.file is self._scratch else None
            return self._scratch.write(tensor, reusable)
        except OSError:
            return np.array(tensor, order="C")


def same_bits(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(bytes_of(a), bytes_of(b))


def digests_of(sources: Collection[Source]) -> dict[Source, str]:
    with ThreadPoolExecutor(usable_cores()) as helpers:  # hashing releases the GIL
        return dict(zip(sources, helpers.map(Source.digest, sources), strict=True))


def digest_of(array: Array) -> str:
    return hashlib.sha256(bytes_of(array)).hexdigest()


class _Scratch(OpenFile):
    """In the cache if possible, since the system's temporary folder is often held in memory."""

    forks = 0

    def __init__(self) -> None:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            handle = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        except OSError:
            handle = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(handle, "the copy of the weights")
        self._end, self._forks_before = 0, _Scratch.forks

    @property
    def is_shared(self) -> bool:
        """After a fork two processes read the file, so neither may write to it."""
        return self._forks_before != _Scratch.forks

    def write(self, tensor: Array, over: Extent | None) -> Extent:
        extent = over or Extent(self, self._end, tensor.nbytes, tensor.dtype, tensor.shape)
        data, done = bytes_of(tensor), 0
        while done < len(data):
            done += write_at(self.descriptor, data[done:], extent.start + done)
        self._end = max(self._end, aligned(extent.start + done))
        return extent

    @staticmethod
    def count_fork() -> None:
        _Scratch.forks += 1


at_fork(after_in_parent=_Scratch.count_fork, after_in_child=_Scratch.count_fork)
