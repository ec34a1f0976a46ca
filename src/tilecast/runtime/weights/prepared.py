"""Weights as kernels read them, and the three ways in which a program comes by those."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.printer import format_graph
from tilecast.ir.sizes import evaluate
from tilecast.runtime.cache import Entry
from tilecast.runtime.concurrency import ReadWriteLock
from tilecast.runtime.memory import aligned, allocate, make_private, require_memory

Recipes: TypeAlias = Mapping[str, Graph]
Reader: TypeAlias = Callable[[str], Array]  # gives a source weight by name


class PreparedWeights:
    """The result of each recipe, at an address that never changes."""

    def __init__(self, recipes: Recipes, arrays: Mapping[str, Array]) -> None:
        self.recipes, self._arrays = recipes, arrays
        self.nbytes = sum(array.nbytes for array in arrays.values())
        self.lock = ReadWriteLock()  # a call reads, and an update writes

    def __getitem__(self, label: str) -> Array:
        return self._arrays[label]

    def expect_write(self, label: str) -> None:
        """Take the page faults of a first write now, while calls still run."""
        if isinstance(self[label], np.ndarray):
            make_private(self[label])

    def overwrite(self, results: Mapping[str, Array], threads: int) -> None:
        with ThreadPoolExecutor(threads) as helpers:
            list(helpers.map(lambda label: np.copyto(self[label], results[label]), results))


Preparer: TypeAlias = Callable[[Recipes, Reader, int], PreparedWeights]  # the int counts threads


def computed(recipes: Recipes, source: Reader, threads: int) -> PreparedWeights:
    return PreparedWeights(recipes, _carve(recipes, _compute(recipes, source, threads)))


def cached(digest: Callable[[str], str]) -> Preparer:
    """Map the weights from the cache, so that processes share them. `digest` is of a source."""

    def prepare(recipes: Recipes, source: Reader, threads: int) -> PreparedWeights:
        contents = [(_text(it), *map(digest, weight_names(it))) for it in recipes.values()]
        entry = Entry.of("weights", contents)
        if (block := entry.read()) is None:
            private = _compute(recipes, source, threads)
            entry.write(private)
            block = entry.read() or private
        return PreparedWeights(recipes, _carve(recipes, block))

    return prepare


def borrowed(lender: PreparedWeights, common: Set[str] | None = None) -> Preparer:
    """Use the very arrays of another build of the same model, wherever the recipes agree.

    `common` names the source weights that both builds have alike, if not all.
    """

    def prepare(recipes: Recipes, source: Reader, threads: int) -> PreparedWeights:
        offered = {
            _text(recipe): lender[label]
            for label, recipe in lender.recipes.items()
            if common is None or common >= {*weight_names(recipe)}
        }
        texts = {label: _text(recipe) for label, recipe in recipes.items()}
        arrays = {label: offered[text] for label, text in texts.items() if text in offered}
        rest = {label: recipe for label, recipe in recipes.items() if label not in arrays}
        return PreparedWeights(recipes, arrays | _carve(rest, _compute(rest, source, threads)))

    return prepare


def batches_of(recipes: Recipes) -> Iterable[list[str]]:
    """The labels of recipes that read the same sources, and so may have work in common."""
    batches = defaultdict(list)
    for label, recipe in recipes.items():
        batches[frozenset(weight_names(recipe))].append(label)
    return batches.values()


def follow(recipes: Recipes, labels: Sequence[str], source: Reader) -> dict[str, Array]:
    """The results of some recipes. Those that only reorder elements give views, at no cost."""
    together = Graph((), tuple(recipes[label].outputs[0] for label in labels))
    return dict(zip(labels, interpret(together, weight=source), strict=True))


def size_of(recipe: Graph) -> int:
    return aligned(evaluate(recipe.outputs[0].type.nbytes, {}))


def _compute(recipes: Recipes, source: Reader, threads: int) -> memoryview:
    size = sum(map(size_of, recipes.values()))
    require_memory(size)
    block = allocate(size).data
    arrays = _carve(recipes, block)

    def fill(labels: Sequence[str]) -> None:
        for label, result in follow(recipes, labels, source).items():
            arrays[label][...] = result

    with ThreadPoolExecutor(threads) as helpers:  # NumPy releases the GIL
        list(helpers.map(fill, batches_of(recipes)))
    return block


def _carve(recipes: Recipes, block: memoryview) -> dict[str, Array]:
    arrays = {}
    starts = accumulate(map(size_of, recipes.values()), initial=0)
    for (label, recipe), start in zip(recipes.items(), starts, strict=False):
        (result,) = recipe.outputs
        shape = [evaluate(size, {}) for size in result.shape]
        arrays[label] = np.ndarray(shape, result.dtype, np.asarray(block), start)
    return arrays


def _text(recipe: Graph) -> str:
    return format_graph(recipe, origins=False)
