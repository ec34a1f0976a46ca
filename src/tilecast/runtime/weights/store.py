"""A module's weights: each source once, and each prepared form once, for all of its functions."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tilecast.errors import ResourceError
from tilecast.inspection.compilation import stage
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.structure import structure_of
from tilecast.runtime.concurrency import Mutex, ReadWriteLock, run_to_the_end
from tilecast.runtime.device_memory import HOST, DeviceMemory
from tilecast.runtime.files import PathLike
from tilecast.runtime.memory import require_memory
from tilecast.runtime.reentry import refuse_within
from tilecast.runtime.system import at_fork
from tilecast.runtime.weights.recipes import computed, follow_all, mapped, size_of
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.updates import checked_update

T = TypeVar("T")

_FEWER_AT_A_TIME = "update fewer weights at a time"
# A child forked halfway through the copying would keep a mixture for good.
_copying = threading.Lock()
at_fork(before=_copying.acquire, after_in_parent=_copying.release, after_in_child=_copying.release)


@dataclass(frozen=True, eq=False)
class Prepared:
    """The result of a recipe, at an address that never changes."""

    recipe: Graph
    array: Array
    memory: DeviceMemory


class PreparedWeights:
    """Those that one executable reads, by its labels. They last as long as any such holder."""

    def __init__(self, by_label: Mapping[str, Prepared]) -> None:
        self.by_label = by_label
        self.nbytes = sum(prepared.array.nbytes for prepared in set(by_label.values()))

    def __getitem__(self, label: str) -> Array:
        return self.by_label[label].array


class WeightStore:
    def __init__(self, sources: SourceWeights | None = None, is_mapped: bool = False) -> None:
        """If `is_mapped`, prepared weights come from the cache, and processes share them."""
        self.sources, self.is_mapped = sources or SourceWeights(), is_mapped
        self.lock = ReadWriteLock()  # of the prepared weights: a call reads, and an update writes
        self._sources_in_use = Mutex()
        self._prepared: WeakValueDictionary[tuple[DeviceMemory, str], Prepared] = (
            WeakValueDictionary()
        )

    @staticmethod
    def of(tensors: Mapping[str, Array]) -> "WeightStore":
        """On the very tensors, with no copy."""
        return WeightStore(SourceWeights({name: Source(it) for name, it in tensors.items()}))

    def exclusively(self, action: str, work: Callable[[], T]) -> T:
        """Run `work` while no one else reads or replaces the sources. Calls go on meanwhile."""
        refuse_within(self, action, WeightStore.exclusively)
        with self._sources_in_use.held:
            return work()

    @stage("prepare weights")
    def prepare(
        self, recipes: Mapping[str, Graph], threads: int, memory: DeviceMemory = HOST
    ) -> PreparedWeights:
        """Follow the recipes that no function has yet. If others may update, call `exclusively`."""
        first = {name: names[0] for names in self.sources.names().values() for name in names}
        keys = {label: structure_of(it, first.__getitem__) for label, it in recipes.items()}
        found = {key: it for key in keys.values() if (it := self._prepared.get((memory, key)))}
        if missing := {key: recipes[label] for label, key in keys.items() if key not in found}:
            arrays = memory.adopt(self._followed([*missing.values()], threads))
            for (key, recipe), array in zip(missing.items(), arrays, strict=True):
                found[key] = self._prepared[memory, key] = Prepared(recipe, array, memory)
        return PreparedWeights({label: found[key] for label, key in keys.items()})

    def update(self, given: Mapping[str, Any] | PathLike, threads: int) -> None:
        """Replace weights under every function at once.

        All that can fail comes first, and changes nothing: checking the tensors, and following the
        recipes that read them. What is left is to copy, which is done while no call runs.
        """

        def replace() -> None:
            try:
                tensors = checked_update(self.sources, given)
                results = self._staged(tensors, threads)
            except MemoryError:
                raise ResourceError("out of memory", fix=_FEWER_AT_A_TIME) from None
            run_to_the_end(lambda: self._copy_in(tensors, results, threads))

        if self.lock.has_readers:
            refuse_within(self.lock, "update weights", ReadWriteLock.while_reading)
        self.exclusively("update weights", replace)

    def _followed(self, recipes: Sequence[Graph], threads: int) -> list[Array]:
        sources = self.sources
        if not self.is_mapped:
            return computed(recipes, sources.deferred, threads)
        return mapped(recipes, sources.deferred, threads, lambda it: sources.by_name[it].key())

    def _staged(self, tensors: Mapping[Source, Array], threads: int) -> dict[Prepared, Array]:
        """The new result of each recipe that reads one of `tensors`."""
        new = {name: tensors[it] for name, it in self.sources.by_name.items() if it in tensors}
        stale = [it for it in self._prepared.values() if new.keys() & weight_names(it.recipe)]
        recipes = [prepared.recipe for prepared in stale]
        try:
            require_memory(sum(map(size_of, recipes)))
        except ResourceError as error:
            raise ResourceError(error.problem, fix=_FEWER_AT_A_TIME) from None
        results = {}

        def read(name: str) -> Array:
            return new[name] if name in new else self.sources.deferred(name)

        def keep(number: int, result: Array) -> None:
            stale[number].memory.expect_write(stale[number].array)
            results[stale[number]] = result

        follow_all(recipes, read, threads, keep)
        return results

    def _copy_in(
        self, tensors: Mapping[Source, Array], results: Mapping[Prepared, Array], threads: int
    ) -> None:
        by_memory = defaultdict(list)
        for prepared in results:
            by_memory[prepared.memory].append(prepared)
        with self.lock.writing(), _copying, ThreadPoolExecutor(1) as helper:
            keeping = helper.submit(self.sources.replace, tensors)
            for memory, group in by_memory.items():
                memory.overwrite([it.array for it in group], [results[it] for it in group], threads)
            keeping.result()
