"""A module's values: tensors, complex tensors as pairs of real ones, and tuples of either."""

from collections.abc import Iterable, Iterator
from typing import Any

from jaxlib.mlir import ir

from tilecast.frontends.stablehlo.attributes import is_complex, part_dtype
from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Value
from tilecast.library.complex_numbers import Complex


def tensor_types(type_: ir.Type) -> list[ir.Type]:
    if not isinstance(type_, ir.TupleType):
        return [type_]
    return [it for at in range(type_.num_types) for it in tensor_types(type_.get_type(at))]


def flat_dtypes(types: Iterable[ir.Type]) -> list[DType]:
    """One for each real tensor that `flat` gives."""
    tensors = (tensor for type_ in types for tensor in tensor_types(type_))
    return [part_dtype(tensor) for tensor in tensors for _ in range(1 + is_complex(tensor))]


def flat(values: Iterable[Any]) -> list[Value]:
    """The real tensors in them, in order."""
    tensors: list[Value] = []
    for value in values:
        parts = value.parts if isinstance(value, Complex) else value
        tensors += flat(parts) if isinstance(parts, tuple) else [value]
    return tensors


def nested(types: Iterable[ir.Type], tensors: Iterable[Value]) -> list[Any]:
    """The inverse of `flat`."""
    remaining = iter(tensors)
    return [_taken(type_, remaining) for type_ in types]


def _taken(type_: ir.Type, tensors: Iterator[Value]) -> Any:
    if isinstance(type_, ir.TupleType):
        return tuple(_taken(type_.get_type(at), tensors) for at in range(type_.num_types))
    return Complex(next(tensors), next(tensors)) if is_complex(type_) else next(tensors)
