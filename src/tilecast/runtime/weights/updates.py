"""Replaces weights under a running program.

All that can fail comes first, and changes nothing: checking the tensors, and following the recipes
that read them. What is left is to copy, which is done while no call runs.
"""

import difflib
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tilecast.errors import InputError, ResourceError
from tilecast.ir.dtypes import ALL, Array
from tilecast.ir.ops.sources import weight_names
from tilecast.runtime.concurrency import run_to_the_end
from tilecast.runtime.files import PathLike, bytes_of, open_safetensors
from tilecast.runtime.memory import require_memory
from tilecast.runtime.system import at_fork
from tilecast.runtime.tensors import is_tensor, to_numpy
from tilecast.runtime.weights.overlaps import laid_out
from tilecast.runtime.weights.prepared import PreparedWeights, batches_of, follow, size_of
from tilecast.runtime.weights.sources import Source, SourceWeights

# A child forked halfway through the copying would keep a mixture for good.
_copying = threading.Lock()
at_fork(before=_copying.acquire, after_in_parent=_copying.release, after_in_child=_copying.release)


def update(
    sources: SourceWeights,
    prepared: PreparedWeights,
    given: Mapping[str, Any] | PathLike,
    threads: int,
) -> None:
    try:
        tensors = _with_overlapping(sources, _checked(sources, _tensors_in(given)))
        results = _stage(sources, prepared, tensors, threads)
    except MemoryError:
        raise ResourceError("out of memory", fix="update fewer weights at a time") from None

    def copy() -> None:
        with prepared.lock.writing(), _copying, ThreadPoolExecutor(1) as helper:
            keeping = helper.submit(sources.replace, tensors)
            prepared.overwrite(results, threads)
            keeping.result()

    run_to_the_end(copy)


def _tensors_in(given: Mapping[str, Any] | PathLike) -> Mapping[str, Any]:
    if isinstance(given, str | os.PathLike):
        return {name: it.read() for name, it in open_safetensors(given).tensors.items()}
    if not isinstance(given, Mapping):
        fix = "pass a mapping from names to tensors, or the path of a safetensors file"
        raise InputError(f"the weights are {type(given).__name__}", fix=fix)
    return given


def _checked(sources: SourceWeights, given: Mapping[str, Any]) -> dict[Source, Array]:
    tensors: dict[Source, Array] = {}
    for name, tensor in given.items():
        if (source := sources.by_name.get(name)) is None:
            close = difflib.get_close_matches(str(name), sources.by_name, 1)
            fix = f"did you mean {close[0]!r}?" if close else "use the names of its state_dict"
            raise InputError(f"the model has no weight {name!r}", fix=fix)
        array = _like(source, name, tensor)
        if source in tensors and not _same_bits(tensors[source], array):
            twin = next(it for it in given if sources.by_name[it] is source)
            problem = f"weights {twin!r} and {name!r} are tied, but were given different values"
            raise InputError(problem, fix="give only one of them")
        tensors[source] = array
    return tensors


def _with_overlapping(sources: SourceWeights, given: dict[Source, Array]) -> dict[Source, Array]:
    """With the new values of the weights that share memory with the given ones."""
    tensors = dict(given)
    for overlap in sources.overlaps:
        members = {view.name: sources.by_name[view.name] for view in overlap}
        if new := {name: given[it] for name, it in members.items() if it in given}:
            shared = laid_out(overlap, {name: it.read() for name, it in members.items()})
            for name, tensor in new.items():
                shared[name][...] = tensor
            if lost := [name for name, it in new.items() if not _same_bits(shared[name], it)]:
                problem = f"weight {lost[0]!r} shares memory with another that got other values"
                raise InputError(problem, fix=f"give only one of {', '.join(map(repr, new))}")
            tensors |= {it: shared[name].copy() for name, it in members.items()}
    return tensors


def _like(source: Source, name: str, tensor: Any) -> Array:
    if not is_tensor(tensor):
        problem = f"weight {name!r} is {type(tensor).__name__}"
        raise InputError(problem, fix="pass a torch tensor or a NumPy array")
    array, dtype, shape = to_numpy(tensor, name), source.place.dtype, source.place.shape
    if array.shape != shape:
        problem = f"weight {name!r} has shape {list(array.shape)}"
        raise InputError(problem, fix=f"the program takes {list(shape)}")
    if array.dtype.newbyteorder("=") not in ALL or not np.can_cast(array.dtype, dtype):
        raise InputError(
            f"weight {name!r} is {array.dtype.name}", fix=f"convert it to {dtype.name}"
        )
    return array.astype(dtype, "C", copy=False)


def _same_bits(a: Array, b: Array) -> bool:
    return a.ctypes.data == b.ctypes.data or np.array_equal(bytes_of(a), bytes_of(b))


def _stage(
    sources: SourceWeights, prepared: PreparedWeights, tensors: Mapping[Source, Array], threads: int
) -> dict[str, Array]:
    """The new result of each recipe that reads one of `tensors`."""
    new = {name: tensors[it] for name, it in sources.by_name.items() if it in tensors}
    stale = {
        label: recipe
        for label, recipe in prepared.recipes.items()
        if not new.keys().isdisjoint(weight_names(recipe))
    }
    try:
        require_memory(sum(map(size_of, stale.values())))
    except ResourceError as error:
        raise ResourceError(error.problem, fix="update fewer weights at a time") from None

    def read(name: str) -> Array:
        return new[name] if name in new else sources[name]

    def stage(labels: list[str]) -> dict[str, Array]:
        for label in labels:
            prepared.expect_write(label)
        return follow(stale, labels, read)

    with ThreadPoolExecutor(threads) as helpers:
        batches = helpers.map(stage, batches_of(stale))
        return {label: result for batch in batches for label, result in batch.items()}
