"""Weights as the model gave them: always reachable, but not resident."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np

from tilecast.errors import FileError
from tilecast.ir.dtypes import Array
from tilecast.runtime.files import Extent, OpenFile, bytes_of
from tilecast.runtime.machine import cache_folder, usable_cores
from tilecast.runtime.memory import aligned
from tilecast.runtime.system import at_fork, write_at
from tilecast.runtime.weights.overlaps import Overlap, merged, overlaps_in


@dataclass(eq=False)
class Source:
    """One tensor. Tied weights are one source under several names."""

    place: Extent | Array  # in memory only if no disk would take it
    known_digest: str | None = None

    def read(self) -> Array:
        if not isinstance(self.place, Extent):
            return self.place
        array, file = self.place.read(), self.place.file
        is_ours = isinstance(file, _Scratch)
        if not is_ours and file.was_written_to and digest_of(array) != self.known_digest:
            fix = "replace a file that is in use by renaming a new one over it"
            raise FileError("the file was overwritten while in use", at=file.name, fix=fix)
        return array

    def digest(self) -> str:
        self.known_digest = self.known_digest or digest_of(self.read())
        return self.known_digest


class SourceWeights:
    """Each lies in the file that the program was loaded from, or in a nameless one of our own."""

    def __init__(
        self, sources: Mapping[str, Source] | None = None, overlaps: Iterable[Overlap] = ()
    ) -> None:
        self.by_name, self.overlaps = dict(sources or {}), [*overlaps]
        self._scratch: _Scratch | None = None
        self._at_hand: Mapping[str, Array] = {}

    @staticmethod
    def of(
        copies: Iterable[tuple[list[str], Array]], overlaps: Iterable[Overlap] = ()
    ) -> "SourceWeights":
        """The inverse of `copies`."""
        weights = SourceWeights(overlaps=overlaps)
        for names, tensor in copies:
            weights.by_name |= dict.fromkeys(names, Source(weights._store(tensor, None)))
        return weights

    def copies(self) -> list[tuple[list[str], Array]]:
        """Each tensor in memory, with all of its names."""
        return [(names, source.read().copy()) for source, names in self.names().items()]

    def __getitem__(self, name: str) -> Array:
        original = self._at_hand.get(name)
        return self.by_name[name].read() if original is None else original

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

    def digests(self) -> dict[Source, str]:
        sources = self.names()
        with ThreadPoolExecutor(usable_cores()) as helpers:  # hashing releases the GIL
            return dict(zip(sources, helpers.map(Source.digest, sources), strict=True))

    def add(self, tensors: Mapping[str, Array]) -> None:
        """Copy those that are not here yet. Names for the same memory share one copy."""
        first_names: dict[object, str] = {}
        for name, tensor in tensors.items():
            memory = tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides
            first = first_names.setdefault(memory, name)
            if name not in self.by_name:
                self.by_name[name] = self.by_name.get(first) or Source(self._store(tensor, None))
        found = overlaps_in({name: tensors[name] for name in first_names.values()})
        self.overlaps = merged([*self.overlaps, *found])

    def replace(self, tensors: Mapping[Source, Array]) -> None:
        """Each has the type and shape of its source."""
        for source, tensor in tensors.items():
            source.place, source.known_digest = self._store(tensor, source.place), None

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
