"""A graph's inputs as the IR's. Axes that have no fixed size become symbols, by their names."""

import re
from collections.abc import Mapping
from typing import Any

import onnx

from tilecast.errors import InputError, ModelError, UnsupportedError
from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, symbol
from tilecast.runtime.arguments import Parameters, as_array
from tilecast.runtime.tensors import is_tensor, to_native

_PLACEHOLDER = re.compile(r"\W*|-?\d+|none|unk(nown)?|dynamic", re.IGNORECASE)
_MAY_BE_EMPTY = re.compile(r"past[^+]*")  # the cache of a decoder's first step


def inputs_of(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    """Old files also list their initializers, which a call cannot replace."""
    stored = {tensor.name for tensor in graph.initializer}
    if len({slot.name for slot in graph.input}) < len(graph.input):
        raise ModelError("two inputs have one name")
    return {slot.name: slot.type for slot in graph.input if slot.name not in stored}


def shape_of(type_: onnx.TypeProto) -> list[int | str | None] | None:
    """As declared: each size is a number, a name or None."""
    if not type_.tensor_type.HasField("shape"):
        return None
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in type_.tensor_type.shape.dim
    ]


def arrays_for(types: Mapping[str, onnx.TypeProto], tensors: Mapping[str, Any]) -> dict[str, Array]:
    """Tensors that a user gave for some of the inputs, in the declared types and shapes."""
    arrays = {}
    for name, tensor in tensors.items():
        if name not in types:
            raise InputError(f"unknown input {name!r}", fix=f"the model takes {', '.join(types)}")
        dtype, declared = _dtype_of(name, types[name]), shape_of(types[name])
        array = arrays[name] = as_array(name, tensor, dtype, to_native).astype(dtype, copy=False)
        fixed = [(size, own) for size, own in zip(declared or (), array.shape, strict=False)]
        fits = all(size == own for size, own in fixed if isinstance(size, int))
        if declared is not None and not (fits and len(declared) == array.ndim):
            problem = f"input {name!r} has shape {list(array.shape)}"
            raise InputError(problem, fix=f"the model takes {declared}")
    return arrays


def example_of(types: Mapping[str, onnx.TypeProto], inputs: Any) -> dict[str, Array]:
    inputs = (inputs,) if is_tensor(inputs) else inputs
    if isinstance(inputs, tuple | list):
        inputs = Parameters(tuple(types)).leaves(inputs, {})
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"inputs is {type(inputs).__name__}", fix="pass a tuple or a mapping")
    return arrays_for(types, inputs or {})


def slots_for(
    types: Mapping[str, onnx.TypeProto], example: Mapping[str, Array], is_fixed: bool = False
) -> tuple[Value, ...]:
    """The example gives missing ranks, allows empty axes, and parts axes that share only a name.

    If it `is_fixed`, its sizes are the only ones.
    """
    symbols: dict[str, Size] = {}
    seen: dict[str, int] = {}

    def size_of(name: str, axis: int, label: int | str | None) -> Size:
        own = example[name].shape[axis] if name in example else None
        if isinstance(label, int) or (is_fixed and own is not None):
            return label if isinstance(label, int) else own or 0
        is_named = isinstance(label, str) and not _PLACEHOLDER.fullmatch(label)
        if not is_named or (own is not None and seen.setdefault(str(label), own) != own):
            label = f"{name}.{axis}"
        assert label is not None
        if label not in symbols:
            low = 0 if own == 0 or _MAY_BE_EMPTY.fullmatch(label) else 1
            symbols[label] = symbol(_spelling(label, {*map(str, symbols.values())}), low)
        return symbols[label]

    slots = []
    for name, type_ in types.items():
        dtype, labels = _dtype_of(name, type_), shape_of(type_)
        if labels is None and name not in example:
            raise ModelError(f"input {name!r} has no declared rank", fix="give example inputs")
        labels = [None] * example[name].ndim if labels is None else labels
        shape = tuple(size_of(name, axis, label) for axis, label in enumerate(labels))
        slots.append(ops.Input(name, dtype, shape)())
    return tuple(slots)


def _dtype_of(name: str, type_: onnx.TypeProto) -> DType:
    if not isinstance(name, str):
        raise ModelError(f"the name of input {name!r} is not text")
    if (kind := type_.WhichOneof("value")) != "tensor_type":
        kind = (kind or "unknown").removesuffix("_type").replace("_", " ")
        raise UnsupportedError(
            f"input {name!r} has the type {kind}, and only tensors are supported"
        )
    return dtype_of(type_.tensor_type.elem_type)


def _spelling(label: str, taken: set[str]) -> str:
    """A name that reads as one symbol in a formula, unlike those of sizes from data."""
    name = re.sub(r"[^\w.]+", "_", label, flags=re.ASCII)[:80]
    while name in taken or re.fullmatch(r"u?[\d.]+", name):
        name += "_"
    return name
