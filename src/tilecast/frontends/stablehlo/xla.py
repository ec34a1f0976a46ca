"""Runs a StableHLO file on XLA, which is the reference that programs from it are held to."""

import io
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options
from jax.extend.mlir import refine_polymorphic_shapes
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo
from jaxlib.xla_client import DeviceList

from tilecast.errors import ModelError, first_line
from tilecast.frontends.stablehlo.attributes import dtype_of
from tilecast.frontends.stablehlo.files import argument_types, entry_of
from tilecast.frontends.stablehlo.importer import body_of, functions_of
from tilecast.frontends.stablehlo.reading import read_module
from tilecast.ir.dtypes import Array
from tilecast.runtime.files import PathLike

_RENAMED = "tilecast.entry"


def run_file(
    path: PathLike, function: str | None, argument: Callable[[Sequence[str]], Mapping[str, Array]]
) -> tuple[Array, ...]:
    """`argument` gets the names of the function's arguments, and gives a value for each."""
    module = read_module(path)
    entry = functions_of(module)[entry_of(module, function, path)]
    types = argument_types(body_of(entry))
    given = argument([*types])
    arrays = [np.asarray(given[name], dtype_of(type_)) for name, type_ in types.items()]
    try:
        backend = get_backend("cpu")
        device = backend.local_devices()[0]
        fixed = with_fixed_main(module, entry, [array.shape for array in arrays], arrays)
        executable = backend.compile_and_load(
            fixed, DeviceList((device,)), get_compile_options(1, 1)
        )
        with jax.enable_x64(True):  # or 64-bit arguments would be narrowed
            return tuple(map(np.asarray, executable.execute(jax.device_put(arrays, device))))
    except Exception as error:  # XLA and MLIR raise many kinds
        raise ModelError(f"XLA cannot run the function: {first_line(error)}", at=path) from error


def with_fixed_main(
    module: ir.Module,
    entry: ir.OpView,
    shapes: Sequence[tuple[int, ...]],
    values: Sequence[Array] = (),
) -> ir.Module:
    """XLA runs the function called main, and needs all its sizes. This changes `module`.

    Where sizes are dynamic, a scalar integer may be one, so any that is in `values` is built in.
    """
    with module.context, ir.Location.unknown(), ir.InsertionPoint(module.body):
        if (old := functions_of(module).get("main")) is not None:
            ir.SymbolTable.replace_all_symbol_uses("main", _RENAMED, module.operation)
            ir.SymbolTable.set_symbol_name(old, _RENAMED)
        for other in functions_of(module).values():
            other.attributes["sym_visibility"] = ir.StringAttr.get("private")
        declared = ir.TypeAttr(entry.attributes["function_type"]).value
        pairs = zip(shapes, declared.inputs, strict=True)
        fixed = [ir.RankedTensorType.get(shape, it.element_type) for shape, it in pairs]
        main = func.FuncOp("main", (fixed, declared.results))
        with ir.InsertionPoint(main.add_entry_block()):
            loose = [*map(stablehlo.convert, declared.inputs, main.arguments)]
            for at, value in enumerate(values if fixed != declared.inputs else ()):
                if value.ndim == 0 and value.dtype.kind == "i":
                    loose[at] = stablehlo.constant(ir.DenseElementsAttr.get(value))
            name = entry.attributes["sym_name"].value
            func.ReturnOp(func.CallOp(declared.results, name, loose).results)
    if fixed == declared.inputs:
        return module
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    return refine_polymorphic_shapes(bytecode.getvalue(), True, True)
