"""Weights that are different views of the same memory, such as a matrix and its transpose.

A write to one changes the others in the model, and so it must in a program.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilecast.ir.dtypes import Array
from tilecast.runtime.memory import address_of, allocate, require_memory


class SharedView(NamedTuple):
    """Where a weight lies in the memory that it shares, in bytes."""

    name: str
    offset: int
    strides: tuple[int, ...]

    def bounds(self, shape: tuple[int, ...], itemsize: int) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        before, after = sum(min(it, 0) for it in reaches), sum(max(it, 0) for it in reaches)
        return self.offset + before, self.offset + after + itemsize


Overlap: TypeAlias = tuple[SharedView, ...]


def overlaps_in(tensors: Mapping[str, Array]) -> list[Overlap]:
    """Each run of two or more tensors whose spans of memory meet."""
    spans = sorted((*byte_bounds(it), name) for name, it in tensors.items() if it.size)
    runs: list[list[SharedView]] = []
    start = end = 0
    for low, high, name in spans:
        if low >= end:
            start = low
            runs.append([])
        end = max(end, high)
        runs[-1].append(SharedView(name, address_of(tensors[name]) - start, tensors[name].strides))
    return [tuple(run) for run in runs if len(run) > 1]


def merged(overlaps: Sequence[Overlap]) -> list[Overlap]:
    """Without those whose weights are all in another."""
    by_names = {frozenset(view.name for view in overlap): overlap for overlap in overlaps}
    return [it for names, it in by_names.items() if not any(names < other for other in by_names)]


def laid_out(overlap: Overlap, values: Mapping[str, Array]) -> dict[str, Array]:
    """Copies of the weights that overlap again as they did in the model."""
    pairs = [(view, values[view.name]) for view in overlap]
    size = max(view.bounds(it.shape, it.itemsize)[1] for view, it in pairs)
    require_memory(size)
    block, copies = allocate(size), {}
    for view, it in pairs:
        copies[view.name] = np.ndarray(it.shape, it.dtype, block, view.offset, view.strides)
        copies[view.name][...] = it
    return copies


def unshared(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """With copies of those that overlap, for models whose weights are values and never tied."""
    shared = (view.name for overlap in overlaps_in(tensors) for view in overlap[1:])
    return {**tensors, **{name: tensors[name].copy() for name in shared}}
