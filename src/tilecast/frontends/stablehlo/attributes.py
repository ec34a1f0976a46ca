"""MLIR's types and attributes as plain Python values."""

import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import BF16, BY_MLIR_NAME, U16, Array, DType

_ALIGNMENT_BYTES = 4  # what a resource's data starts with


def dtype_of(type_: ir.Type) -> DType:
    element = type_.element_type if isinstance(type_, ir.RankedTensorType) else type_
    if element is type_ or str(element) not in BY_MLIR_NAME:
        fix = "use tensors of bools, of 8 to 64-bit integers, or of 16 to 64-bit floats"
        raise UnsupportedError(f"the type {element} is not supported", fix=fix)
    return BY_MLIR_NAME[str(element)]


def shape_of(type_: ir.Type) -> tuple[int | None, ...]:
    """None stands for a dynamic size."""
    return tuple(None if size < 0 else size for size in type_.shape)


def plain(attribute: ir.Attribute) -> Any:
    """Structures, such as dimension numbers, stay as they are."""
    match attribute:
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr() | ir.ArrayAttr():
            return tuple(map(plain, attribute))
        case ir.DenseIntElementsAttr():
            return np.asarray(attribute).tolist()
        case ir.DictAttr():
            return {it.name: plain(it.attr) for it in attribute}
        case (
            ir.BoolAttr()
            | ir.IntegerAttr()
            | ir.FloatAttr()
            | ir.StringAttr()
            | ir.FlatSymbolRefAttr()
        ):
            return attribute.value
    return attribute


def elements_of(constant: ir.Attribute) -> Array:
    """A view of MLIR's own memory where the bindings offer one. A splat has strides of zero."""
    attribute, type_ = constant.attributes["value"], constant.results[0].type
    dtype, shape = dtype_of(type_), type_.shape
    if not isinstance(attribute, ir.DenseElementsAttr):
        return _from_resource(constant, dtype).reshape(shape)
    if dtype != BF16:
        return np.asarray(memoryview(attribute))
    if attribute.is_splat:
        return np.broadcast_to(np.array(attribute.get_splat_value().value, BF16), shape)
    return _printed_bfloats(str(attribute)).reshape(shape)


def _printed_bfloats(text: str) -> Array:
    """MLIR prints many elements as their bytes, and a few as numbers or, if not finite, as bits."""
    if '"0x' in text:
        return np.frombuffer(_quoted_bytes(text), BF16)
    numbers = re.findall(r"-?\d[\w.+-]*", text.partition(">")[0])
    return np.array(
        [
            np.array(int(it, 16), U16).view(BF16) if it.startswith("0x") else float(it)
            for it in numbers
        ],
        BF16,
    )


def _from_resource(constant: ir.Attribute, dtype: DType) -> Array:
    """The bindings give no access to a resource, but print it after an op that stands alone."""
    text = constant.clone(ip=False).operation.get_asm()
    count = np.prod(constant.results[0].type.shape, dtype=int)
    data = _quoted_bytes(text) if '"0x' in text else b""
    if len(data) != _ALIGNMENT_BYTES + count * dtype.itemsize:
        fix = "export the model again with its constants in full"
        raise UnsupportedError("the file does not hold the elements of a constant", fix=fix)
    return np.frombuffer(data, dtype, offset=_ALIGNMENT_BYTES)


def _quoted_bytes(text: str) -> bytes:
    start = text.index('"0x') + 3
    return bytes.fromhex(text[start : text.index('"', start)])
