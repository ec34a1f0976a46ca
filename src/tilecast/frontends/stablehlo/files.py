"""Imports one function of a StableHLO file."""

from collections.abc import Mapping

import numpy as np
from jaxlib.mlir import ir

from tilecast.errors import FileError, InputError, ModelError, OptionError, UnsupportedError
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.stablehlo.attributes import dtype_of, shape_of
from tilecast.frontends.stablehlo.importer import body_of, functions_of, translate
from tilecast.frontends.stablehlo.origins import name_of
from tilecast.frontends.stablehlo.reading import read_module
from tilecast.frontends.stablehlo.shapes import LARGEST_SIZE
from tilecast.frontends.stablehlo.values import tensor_types
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import symbol
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.files import PathLike
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature
from tilecast.runtime.tensors import is_tensor, to_native

_FUNCTIONS_SHOWN = 8


def import_file(path: PathLike, function: str | None, weights: object) -> ImportedModel:
    module = read_module(path)
    function = entry_of(module, function, path)
    try:
        types = argument_types(body_of(functions_of(module)[function]))
        bound = bound_weights(weights, [*types])
        arrays = {name: _as_array(name, tensor) for name, tensor in bound.items()}
        slots = tuple(_slot(name, type_, arrays) for name, type_ in types.items())
        inputs = tuple(it for it in slots if isinstance(it.op, ops.Input))
        translated = translate(module, function, Graph(inputs, slots))
    except UnsupportedError as error:
        raise UnsupportedError(error.problem, at=error.at or path, fix=error.fix) from None
    names = tuple(name for name in types if name not in arrays)
    tensors = {name: it.type for name, it in zip(names, translated.graph.inputs, strict=True)}
    signature = Signature(Parameters(names), tensors, {}, translated.guards)
    return ImportedModel(translated.graph, translated.constants | arrays, signature, tuple)


def entry_of(module: ir.Module, function: str | None, path: PathLike) -> str:
    """By default `main`, or else the only public function."""
    defined = {name: it for name, it in functions_of(module).items() if it.regions[0].blocks}
    if not defined:
        raise FileError("the file holds no function", at=path, fix="give a StableHLO module")
    public = [name for name, it in defined.items() if _is_public(it)]
    if function is None:
        function = public[0] if len(public) == 1 else "main"
    if not isinstance(function, str):
        raise OptionError(f"function is {type(function).__name__}", fix="give its name")
    if function not in defined:
        fix = f"choose one of {', '.join((public or [*defined])[:_FUNCTIONS_SHOWN])}"
        raise ModelError(f"there is no function {function!r}", at=path, fix=fix)
    return function


def _is_public(function: ir.OpView) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def argument_types(block: ir.Block) -> dict[str, ir.Type]:
    """By the names that the exporter left, if each has its own, and otherwise arg0, arg1..."""
    types = [it for argument in block.arguments for it in tensor_types(argument.type)]
    names = [name_of(argument.location) for argument in block.arguments]
    if len({*names} - {""}) != len(types):
        names = [f"arg{at}" for at in range(len(types))]
    return dict(zip(names, types, strict=True))


def _as_array(name: str, tensor: object) -> Array:
    if not is_tensor(tensor) and not isinstance(tensor, np.generic):
        raise InputError(f"the weight {name!r} is {type(tensor).__name__}", fix="pass an array")
    return to_native(tensor, name)


def _slot(name: str, type_: ir.Type, weights: Mapping[str, Array]) -> Value:
    dtype, shape = dtype_of(type_), shape_of(type_)
    if name not in weights:
        sizes = (
            symbol(f"{name}.{axis}", 1, LARGEST_SIZE) if size is None else size
            for axis, size in enumerate(shape)
        )
        return ops.Input(name, dtype, tuple(sizes))()
    array = weights[name]
    fits = (array.dtype, array.ndim) == (dtype, len(shape))
    if not fits or any(size not in (None, it) for size, it in zip(shape, array.shape, strict=True)):
        problem = f"the weight {name!r} is {array.dtype.name}{list(array.shape)}"
        raise InputError(problem, fix=f"the function takes {type_} there")
    return ops.Weight(name, dtype, array.shape)()
