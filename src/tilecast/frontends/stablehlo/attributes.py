"""MLIR's types and attributes as plain Python values."""

import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import BF16, BY_MLIR_NAME, Array, DType

_ALIGNMENT_BYTES = 4  # what a resource's data starts with


def dtype_of(type_: ir.Type) -> DType:
    element = type_.element_type if isinstance(type_, ir.RankedTensorType) else type_
    if is_complex(type_):
        fix = "pass real and imaginary parts in and out, and join them inside the function"
        raise UnsupportedError(f"an argument or a result has the type {element}", fix=fix)
    if element is type_ or str(element) not in BY_MLIR_NAME:
        fix = "use tensors of bools, of 8 to 64-bit integers, or of 16 to 64-bit floats"
        raise UnsupportedError(f"the type {element} is not supported", fix=fix)
    return BY_MLIR_NAME[str(element)]


def is_complex(type_: ir.Type) -> bool:
    is_tensor = isinstance(type_, ir.RankedTensorType)
    return is_tensor and isinstance(type_.element_type, ir.ComplexType)


def part_dtype(type_: ir.Type) -> DType:
    """That of the elements, or of their real and imaginary parts."""
    if not is_complex(type_):
        return dtype_of(type_)
    if (part := str(type_.element_type.element_type)) not in ("f32", "f64"):
        raise UnsupportedError(f"the type {type_.element_type} is not supported")
    return BY_MLIR_NAME[part]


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
    type_ = constant.results[0].type
    dtype, shape = part_dtype(type_), type_.shape
    if is_complex(type_):
        return _complex_elements(constant, np.result_type(dtype, np.complex64))
    attribute = constant.attributes["value"]
    if not isinstance(attribute, ir.DenseElementsAttr):
        return _from_resource(constant, dtype).reshape(shape)
    if dtype != BF16:
        return np.asarray(memoryview(attribute))
    if attribute.is_splat:
        return np.broadcast_to(np.array(attribute.get_splat_value().value, BF16), shape)
    return _printed_floats(str(attribute), BF16).reshape(shape)


def _complex_elements(constant: ir.Attribute, dtype: DType) -> Array:
    """The bindings cannot even give such an attribute, but they print the op."""
    text, shape = constant.clone(ip=False).operation.get_asm(), constant.results[0].type.shape
    if "dense<" not in text:
        return _from_resource(constant, dtype).reshape(shape)
    elements = _printed_floats(text.partition("dense<")[2], np.finfo(dtype).dtype).view(dtype)
    return np.broadcast_to(elements[0], shape) if elements.size == 1 else elements.reshape(shape)


def _printed_floats(text: str, dtype: DType) -> Array:
    """MLIR prints many elements as their bytes, and a few as numbers or, if not finite, as bits."""
    if '"0x' in text:
        return np.frombuffer(_quoted_bytes(text), dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    numbers = re.findall(r"-?\d[\w.+-]*", text.partition(">")[0])
    return np.array(
        [
            np.array(int(it, 16), bits).view(dtype) if it.startswith("0x") else float(it)
            for it in numbers
        ],
        dtype,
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
