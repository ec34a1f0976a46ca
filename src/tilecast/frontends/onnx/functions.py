"""Finds what defines an op: the standard's schema, its function body, or a model's own function."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx import defs, helper

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.reading import domain_of
from tilecast.frontends.onnx.tensors import code_of
from tilecast.ir.graph import Value

FunctionName = tuple[str, str, str]  # the domain, the name and the overload


def functions_of(model: onnx.ModelProto) -> dict[FunctionName, onnx.FunctionProto]:
    return {(domain_of(own), own.name, own.overload): own for own in model.functions}


def callee_of(node: onnx.NodeProto) -> FunctionName:
    return domain_of(node), node.op_type, node.overload


def name_of(node: onnx.NodeProto) -> str:
    """With its domain, unless that is the standard's."""
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else str(node.op_type)


@cache
def schema_of(name: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(name, opset)
    except (defs.SchemaError, TypeError):
        return None


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(
    schema: Any, node: onnx.NodeProto, operands: Sequence[Value | None]
) -> onnx.FunctionProto:
    """The standard's definition in other ops, which may depend on the node and its operands."""
    try:
        if schema.has_function:
            body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
        else:
            version = min(schema.context_dependent_function_opset_versions)
            types = [_type_of(operand).SerializeToString() for operand in operands]
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
        body = b""
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError(f"the standard does not define {schema.name} for these operands")
    return function


def _type_of(x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return helper.make_tensor_type_proto(code_of(x.dtype), shape)
