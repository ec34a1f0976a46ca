"""Follows recipes: small graphs that turn source weights into the form that a kernel reads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.sizes import evaluate
from tilecast.ir.structure import structure_of
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.memory import aligned, allocate, require_memory
from tilecast.runtime.weights.strips import interpret_in_strips

Reader: TypeAlias = Callable[[str], Array]  # gives a source weight by name, or a stand-in


def computed(recipes: Sequence[Graph], source: Reader, threads: int) -> list[Array]:
    """The result of each recipe, in one block of private memory."""
    return _carve(recipes, _compute(recipes, source, threads))


def mapped(
    recipes: Sequence[Graph], source: Reader, threads: int, key: Callable[[str], str]
) -> list[Array]:
    """The same, mapped from the cache so that processes share it. `key` stands for a source."""
    entry = CacheEntry.of("weights", [structure_of(recipe, key) for recipe in recipes])
    if (block := entry.read()) is None:
        block = _compute(recipes, source, threads)
        if entry.write(block):
            del block  # first, or the weights would be in memory twice
            block = entry.read() or _compute(recipes, source, threads)
    return _carve(recipes, block)


def follow_all(
    recipes: Sequence[Graph], source: Reader, threads: int, take: Callable[[int, Array], None]
) -> None:
    """Hand each result, with its recipe's number, to `take`. A mere reordering gives a view."""

    def follow(numbers: list[int]) -> None:
        together = Graph((), tuple(recipes[number].outputs[0] for number in numbers))
        for number, result in zip(numbers, interpret_in_strips(together, source), strict=True):
            take(number, result)

    with ThreadPoolExecutor(threads) as helpers:  # NumPy releases the GIL
        list(helpers.map(follow, _batches_of(recipes)))


def size_of(recipe: Graph) -> int:
    return aligned(evaluate(recipe.outputs[0].type.nbytes, {}))


def _batches_of(recipes: Sequence[Graph]) -> Iterable[list[int]]:
    """The numbers of recipes that read the same sources, and so may have work in common.

    The largest come first, while there is most room for what they need along the way.
    """
    batches = defaultdict(list)
    for number, recipe in enumerate(recipes):
        batches[frozenset(weight_names(recipe))].append(number)
    return sorted(batches.values(), key=lambda batch: -max(size_of(recipes[it]) for it in batch))


def _compute(recipes: Sequence[Graph], source: Reader, threads: int) -> memoryview:
    size = sum(map(size_of, recipes))
    require_memory(size)
    block = allocate(size).data
    arrays = _carve(recipes, block)
    follow_all(recipes, source, threads, lambda number, result: np.copyto(arrays[number], result))
    return block


def _carve(recipes: Sequence[Graph], block: memoryview) -> list[Array]:
    arrays = []
    for recipe, start in zip(recipes, accumulate(map(size_of, recipes), initial=0), strict=False):
        (result,) = recipe.outputs
        shape = [evaluate(size, {}) for size in result.shape]
        arrays.append(np.ndarray(shape, result.dtype, np.asarray(block), start))
    return arrays
