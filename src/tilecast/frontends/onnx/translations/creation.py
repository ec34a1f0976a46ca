"""Ops that make a tensor from attributes or from sizes."""

import numpy as np

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.constants import filled, literal
from tilecast.frontends.onnx.tensors import NIBBLES, dtype_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, F64, FLOATS, I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, ceildiv, maximum
from tilecast.library.movement import take, wrapped_indices

_PLAIN_TYPES = {"value_int": I64, "value_ints": I64, "value_float": F32, "value_floats": F32}


@translates("Constant")
def constant(op: OnnxOp) -> Value:
    (kind,) = op.protos
    if kind != "value" and kind not in _PLAIN_TYPES:
        raise UnsupportedError(f"a Constant with a {kind} is not supported")
    if kind != "value":
        return op.importer.constants.constant(
            op.node.output[0], np.array(op[kind], _PLAIN_TYPES[kind])
        )
    value = op.importer.constants.constant(
        op.node.output[0], op.importer.model.tensors.read(op[kind])
    )
    if op[kind].data_type in NIBBLES:
        op.importer.nibbles.add(value)
    return value


@translates("ConstantOfShape")
def constant_of_shape(op: OnnxOp, shape: Value) -> Value:
    if (tensor := op.get("value")) is None:
        return filled(0, F32, op.shapes.sizes(shape))
    (number,) = op.importer.model.tensors.read(tensor).flat
    return filled(number, dtype_of(tensor.data_type), op.shapes.sizes(shape))


@translates("Shape")
def shape_of(op: OnnxOp, x: Value) -> Value:
    return literal(x.shape[op.get("start") : op.get("end")], I64)


@translates("Size")
def size_of(op: OnnxOp, x: Value) -> Value:
    return ops.as_value(x.type.elements, I64)


@translates("Range")
def range_(op: OnnxOp, *bounds: Value) -> Value:
    start, limit, step = (ops.widen(ops.reshape(bound, ())) for bound in bounds)
    (first,), (last,), (stride,) = map(op.shapes.formulas, (start, limit, step))
    length: Size
    if first is None or last is None or not isinstance(stride, int):
        if first == 0 and stride == 1 and limit.dtype not in FLOATS:
            length = maximum(op.shapes.size(limit, -(2**62)), 0)  # others may use that size too
        else:
            span, gap = ops.cast(limit, F64) - ops.cast(start, F64), ops.cast(step, F64)
            length = op.shapes.size(ops.cast(ops.elementwise("ceil", span / gap), I64).maximum(0))
    else:
        require(stride != 0, "a range has a step of zero")
        length = maximum(ceildiv(last - first if stride > 0 else first - last, abs(stride)), 0)
    if first is not None and stride is not None:
        return ops.cast(ops.Iota((length,), first + ops.position(0) * stride)(), bounds[0].dtype)
    return ops.cast(start + ops.cast(ops.arange(length), start.dtype) * step, bounds[0].dtype)


@translates("EyeLike")
def eye_like(op: OnnxOp, x: Value) -> Value:
    rows, columns = x.shape
    is_one = ops.arange(columns, 1, 2).equals(ops.arange(rows, 0, 2) + op["k"])
    return ops.cast(is_one, dtype_of(op["dtype"]) if op.get("dtype") else x.dtype)


@translates("OneHot")
def one_hot(op: OnnxOp, indices: Value, depth: Value, values: Value) -> Value:
    require(values.shape == (2,), f"OneHot takes two values, not {values.type}")
    axis, classes = op.axis(indices.rank + 1), op.shapes.size(ops.cast(depth, I64))
    places = wrapped_indices(ops.cast(indices, I64), classes)
    places = ops.reshape(places, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    return take(values, 0, ops.cast(places.equals(ops.arange(classes, axis, places.rank)), I64))


@translates("OptionalHasElement")
def has_element(op: OnnxOp, x: Value | None = None) -> Value:
    """Only for a tensor, or for no operand at all."""
    return ops.constant(x is not None, BOOL)
