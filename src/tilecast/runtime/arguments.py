"""A call's arguments, as named tensors and plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import BITS, INTEGERS, Array, DType, extremes
from tilecast.runtime.tensors import Adopter, TorchArray, is_tensor
from tilecast.runtime.trees import flatten, items_of

PASS_A_TENSOR = "pass a torch tensor or a NumPy array"
_OVERLAP_EFFORT: Any = 10_000  # the exact answer may take exponential time


@dataclass(frozen=True)
class Parameters:
    """The model's own parameter list."""

    positional: tuple[str, ...]
    variadic: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Each tensor and plain value by its path, as in `pair[0]`, less those at their default."""
        named = dict(zip(self.positional, args, strict=False))
        if surplus := args[len(self.positional) :]:
            if self.variadic is None:
                most = len(self.positional)
                raise InputError(
                    f"{len(args)} inputs were given, but the model takes at most {most}"
                )
            named[self.variadic] = surplus
        if kwargs and (twice := named.keys() & kwargs.keys()):
            raise InputError(f"input {min(twice)!r} was given both by position and by name")
        leaves = {}
        for name, argument in (*named.items(), *kwargs.items()):
            if name in self.defaults and is_same_value(argument, self.defaults[name]):
                continue
            if items_of(argument) is None:  # the common case, on the path of every call
                leaves[name] = argument
                continue
            for path, leaf in flatten(argument, name=f"input {name!r}").items():
                leaves[f"{name}{''.join(f'[{key!r}]' for key in path)}"] = leaf
        return leaves


def is_same_value(a: object, b: object) -> bool:
    is_plain = isinstance(a, bool | int | float | str)
    return (a is b and not is_tensor(a)) or (is_plain and type(a) is type(b) and repr(a) == repr(b))


def share_memory(a: Array, b: Array) -> bool:
    """Whether an element is in both. Two interleaved halves of a tensor have none in common."""
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=_OVERLAP_EFFORT)
    except np.exceptions.TooHardError:
        return True


def _addresses(array: Array | TorchArray) -> Array:
    """An array that lies where this one does, even on a GPU, and so must never be read."""
    if not isinstance(array, TorchArray):
        return array
    tensor, width = array.tensor, array.dtype.itemsize
    layout = {"shape": array.shape, "strides": tuple(width * it for it in tensor.stride())}
    interface = {"version": 3, "typestr": f"V{width}", "data": (tensor.data_ptr() or 1, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface | layout))


def as_array(name: str, argument: object, dtype: DType, adopt: Adopter) -> Array:
    if not is_tensor(argument) and not isinstance(argument, np.generic):
        problem = f"input {name!r} is {type(argument).__name__}"
        raise InputError(problem, fix=PASS_A_TENSOR)
    array = adopt(argument, name)
    if array.dtype == dtype or array.dtype == dtype.newbyteorder():
        return array
    if dtype not in INTEGERS or array.dtype not in BITS:
        raise InputError(f"input {name!r} is {array.dtype.name}", fix=f"convert it to {dtype.name}")
    low, high = extremes(dtype)
    if (
        not np.can_cast(array.dtype, dtype)
        and array.size
        and not low <= int(array.min()) <= int(array.max()) <= high
    ):
        raise InputError(f"input {name!r} holds values that do not fit {dtype.name}")
    return array
