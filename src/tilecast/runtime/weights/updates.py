"""Checks new weights against those that they are to replace."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import ALL, Array
from tilecast.runtime.files import PathLike, open_safetensors
from tilecast.runtime.tensors import is_tensor, to_numpy
from tilecast.runtime.weights.overlaps import laid_out
from tilecast.runtime.weights.sources import Source, SourceWeights, same_bits


def checked_update(
    sources: SourceWeights, given: Mapping[str, Any] | PathLike
) -> dict[Source, Array]:
    """The new value of each source that changes, in its own type."""
    return _with_overlapping(sources, _checked(sources, _tensors_in(given)))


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
        if source in tensors and not same_bits(tensors[source], array):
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
            if lost := [name for name, it in new.items() if not same_bits(shared[name], it)]:
                problem = f"weight {lost[0]!r} shares memory with another that got other values"
                raise InputError(problem, fix=f"give only one of {', '.join(map(repr, new))}")
            tensors |= {it: shared[name].copy() for name, it in members.items()}
    return tensors


def _like(source: Source, name: str, tensor: Any) -> Array:
    if not is_tensor(tensor):
        problem = f"weight {name!r} is {type(tensor).__name__}"
        raise InputError(problem, fix="pass a torch tensor or a NumPy array")
    array, dtype, shape = to_numpy(tensor, name), source.dtype, source.shape
    if array.shape != shape:
        problem = f"weight {name!r} has shape {list(array.shape)}"
        raise InputError(problem, fix=f"the program takes {list(shape)}")
    if array.dtype.newbyteorder("=") not in ALL or not np.can_cast(array.dtype, dtype):
        raise InputError(
            f"weight {name!r} is {array.dtype.name}", fix=f"convert it to {dtype.name}"
        )
    return array.astype(dtype, "C", copy=False)
