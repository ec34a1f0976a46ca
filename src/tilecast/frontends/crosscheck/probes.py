"""Inputs on which to try a graph: the example at other sizes, and with other values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tilecast.errors import InputError
from tilecast.frontends.crosscheck.cost import Cost
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Symbol, as_symbol, evaluate
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import guards_of

ProbeSizes: TypeAlias = dict[Symbol, int]

_QUICK = 0.05  # seconds
_LEAST_SHRUNK = 4  # below this, axes hide too many mistakes


@dataclass(frozen=True)
class Probe:
    arrays: Sequence[Array]  # for the graph's inputs
    sizes: ProbeSizes
    is_random: bool = False


class Probes:
    def __init__(self, model: ImportedModel, example: Sequence[Array]) -> None:
        """`example` need not meet the model's guards."""
        self._graph, self._example = model.graph, example
        self._signature = model.signature.with_guards(
            [*model.signature.guards, *guards_of(model.graph)]
        )
        shapes = tuple(it.shape for it in example)
        self.example_sizes = dict(model.signature.with_guards([]).sizes_for(shapes))

    @cached_property
    def cost(self) -> Cost:
        return Cost(self._graph)

    def takes(self, sizes: ProbeSizes) -> bool:
        try:
            return dict(self._signature.sizes_for(self._shapes(sizes))) == sizes
        except InputError:
            return False

    def shrunk(self, sizes: ProbeSizes, kept: frozenset[Symbol] = frozenset()) -> ProbeSizes:
        """Cut down until a run is quick, with odd sizes left odd where the model allows."""
        while self.cost.seconds(sizes) > _QUICK:
            smaller = (
                sizes | dict.fromkeys(group, size)
                for group in self._groups(sizes, kept)
                for size in _halves(sizes[group[0]], is_batch=group[0] in self._batches)
            )
            if (taken := next(filter(self.takes, smaller), None)) is None:
                break
            sizes = taken
        return sizes

    def changed(self, sizes: ProbeSizes) -> ProbeSizes:
        """With each size different that may be, and if possible odd in the place of even."""
        left = set(sizes)
        for group in self._groups(sizes):
            size = sizes[group[0]]
            others = [size - 1] * (size > 2) + [size + 1, size + 2, size * 2, size // 2]
            tried = (sizes | dict.fromkeys(group, it) for it in others)
            if left.issuperset(group) and (taken := next(filter(self.takes, tried), None)):
                sizes, left = taken, left.difference(group)
        return sizes

    def from_example(self, sizes: ProbeSizes) -> Probe:
        """Its values, cut short or repeated."""
        return Probe([*map(_resized, self._example, self._shapes(sizes))], sizes)

    def random(self, sizes: ProbeSizes) -> Probe | None:
        """None if that would change no value."""
        plain, noise = self.from_example(sizes).arrays, np.random.default_rng(0)
        arrays = [
            _randomised(array, example, self._table_sizes.get(value), noise)
            for value, array, example in zip(self._graph.inputs, plain, self._example, strict=True)
        ]
        is_new = any(new is not old for new, old in zip(arrays, plain, strict=True))
        return Probe(arrays, sizes, is_random=True) if is_new else None

    def _shapes(self, sizes: Mapping[Symbol, int]) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(evaluate(size, sizes) for size in x.shape) for x in self._graph.inputs)

    def _groups(
        self, sizes: ProbeSizes, kept: frozenset[Symbol] = frozenset()
    ) -> Iterator[list[Symbol]]:
        """Batches, then the largest: each symbol alone, then with those that are equal to it."""
        free = [size for size in sizes if size not in kept]
        for symbol in sorted(free, key=lambda it: (it not in self._batches, -sizes[it])):
            yield [symbol]
            yield [it for it in free if sizes[it] == sizes[symbol]]

    @cached_property
    def _batches(self) -> set[Symbol | None]:
        return {as_symbol(value.shape[0]) for value in self._graph.inputs if value.rank > 1}

    @cached_property
    def _table_sizes(self) -> dict[Value, int]:
        """For each input that holds indices, the length of the shortest table that they go into."""
        lengths: dict[Value, int] = {}
        for node in self._graph.nodes:
            if isinstance(node.op, ops.Gather):
                table, *indices = node.operands
                for index, length in zip(indices, table.shape, strict=False):
                    while isinstance(index.op, ops.View | ops.Cast | ops.Check | ops.Select):
                        index = index.operands[-1]  # of a select, the index that needs no wrapping
                    if isinstance(length, int) and length:
                        lengths[index] = min(length, lengths.get(index, length))
        return lengths


def _halves(size: int, is_batch: bool) -> list[int]:
    """With the same parity, then a power of two, then whatever."""
    half = size // 2
    halves = half + (size - half) % 2, 1 << half.bit_length() >> 1, half
    return [it for it in halves if (1 if is_batch else _LEAST_SHRUNK) <= it < size]


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    if not array.size:
        return np.zeros(shape, array.dtype)
    places = (np.arange(new) % old for new, old in zip(shape, array.shape, strict=True))
    return np.array(array[np.ix_(*places)], array.dtype.newbyteorder("="))


def _randomised(
    array: Array, example: Array, table_size: int | None, noise: np.random.Generator
) -> Array:
    """Integers have meanings that are not known here, so only a dummy's are replaced."""
    if array.dtype in FLOATS:
        values = noise.standard_normal(array.shape)
        is_positive = example.any() and (example >= 0).all()  # as for a logarithm or a weight
        return np.asarray(np.abs(values) if is_positive else values, array.dtype)
    if not array.size or example.min() != example.max():
        return array
    if table_size is not None:
        return np.asarray(noise.integers(0, table_size, array.shape), array.dtype)
    return array if example.any() else np.ones_like(array)  # zeros, as a mask, would hide it all
