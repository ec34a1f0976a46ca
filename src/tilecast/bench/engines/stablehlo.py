"""What the peers that read StableHLO share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilecast.bench.engines.job import Job
from tilecast.errors import InputError
from tilecast.ir.dtypes import Array

if TYPE_CHECKING:
    from jaxlib.mlir import ir


@dataclass(frozen=True)
class EntryFunction:
    """A module's entry function, with a value for each argument."""

    module: ir.Module
    function: ir.OpView
    arguments: list[Array]
    weights: list[int]  # the positions of the arguments that are weights


def read_entry(job: Job) -> EntryFunction:
    from tilecast.frontends.bound_weights import bound_weights
    from tilecast.frontends.stablehlo.attributes import dtype_of, shape_of
    from tilecast.frontends.stablehlo.files import entry_of
    from tilecast.frontends.stablehlo.importer import body_of, functions_of
    from tilecast.frontends.stablehlo.origins import name_of
    from tilecast.frontends.stablehlo.reading import read_module

    file = job.file
    module = read_module(file.path)
    function = functions_of(module)[entry_of(module, file.function, file.path)]
    parameters = body_of(function).arguments
    names = [name_of(it.location) or f"arg{at}" for at, it in enumerate(parameters)]
    weights, inputs = bound_weights(file.weights, names), list(job.arrays.values())
    if (takes := len(names) - len(weights)) != len(inputs):
        raise InputError(f"{file.function!r} takes {takes} inputs, not {len(inputs)}", at=file.path)
    arguments = []
    for name, parameter in zip(names, parameters, strict=True):
        array, dtype = weights[name] if name in weights else inputs.pop(0), dtype_of(parameter.type)
        if (array.shape, array.dtype.kind) != (tuple(shape_of(parameter.type)), dtype.kind):
            problem = f"{name!r} is {parameter.type}, not {array.dtype.name}{list(array.shape)}"
            raise InputError(problem, at=file.path)
        arguments.append(array.astype(dtype, copy=False))
    positions = [at for at, name in enumerate(names) if name in weights]
    return EntryFunction(module, function, arguments, positions)
