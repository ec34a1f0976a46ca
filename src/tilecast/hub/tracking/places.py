"""The places where a model could be changed, and a check of all of them in a few native loops."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from gc import get_referents
from itertools import chain, filterfalse
from operator import call, is_
from typing import Any, TypeVar

from tilecast.frontends.pytorch.internals import dict_version
from tilecast.ir.dtypes import Array
from tilecast.runtime.weights.watch import checksum

T = TypeVar("T")


class WatchedPlaces:
    def __init__(self) -> None:
        self.dicts: list[dict[Any, Any]] = []  # Python counts the writes to these
        self.collections: list[Collection[object]] = []  # lists and sets
        self.holders: list[object] = []  # cells, functions and objects with slots
        self.instances: list[object] = []  # whose class could be swapped
        self.arrays: list[Array] = []
        self.kept: list[object] = []  # known by their addresses, which must not be used again
        self._readers: list[Callable[[], object]] = []

    def read(self, reader: Callable[[], T]) -> T:
        """Read a value, and note how to read it again."""
        self._readers.append(reader)
        return reader()

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        """Read and note one entry of a dict whose other entries may change."""
        return self.read(partial(namespace.get, name))

    def remember(self) -> None:
        """Call it once all places are noted."""
        # Most dicts are for hooks and stay empty, which is quicker to see than their versions.
        self._empty = [*filter(_is_plain_and_empty, self.dicts)]
        self._filled = [*filterfalse(_is_plain_and_empty, self.dicts)]
        self._numbers, self._objects = self._current_numbers(), [*self._current_objects()]

    def are_unchanged(self) -> bool:
        if any(self._empty) or self._current_numbers() != self._numbers:
            return False
        objects = [*self._current_objects()]
        return len(objects) == len(self._objects) and all(map(is_, objects, self._objects))

    def _current_numbers(self) -> list[int]:
        versions, lengths = map(dict_version, self._filled), map(len, self.collections)
        return [*versions, *lengths, *map(checksum, self.arrays)]

    def _current_objects(self) -> Iterator[object]:
        values, classes = map(call, self._readers), map(type, self.instances)
        return chain(*self.collections, values, classes, get_referents(*self.holders))


def _is_plain_and_empty(namespace: dict[Any, Any]) -> bool:
    """A subclass may have its own idea of being empty."""
    return type(namespace) in (dict, OrderedDict) and not namespace
