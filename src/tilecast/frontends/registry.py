"""The front ends, by the kind of model. A new one is a row of `FRONT_ENDS`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilecast.errors import ModelError, OptionError
from tilecast.frontends.onnx.opened import path_of
from tilecast.frontends.onnx.sources import import_onnx, is_onnx
from tilecast.frontends.stablehlo.sources import import_stablehlo, is_stablehlo
from tilecast.runtime.module import Module
from tilecast.runtime.program import Compiler, Program


@dataclass(frozen=True)
class CompileRequest:
    """The arguments of `compile` that say what to compile."""

    model: Any
    inputs: Any
    function: str | None = None
    weights: Any = None


@dataclass(frozen=True)
class FrontEnd:
    takes: str  # in words
    accepts: Callable[[Any], bool]
    compile: Callable[[CompileRequest, Module, Compiler], Program]
    binds_weights: bool = False  # whether it takes `function` and `weights`


def _is_torch_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _compile_torch(request: CompileRequest, module: Module, compiler: Compiler) -> Program:
    from tilecast.frontends.pytorch.capture import import_module, state_of  # torch is an extra
    from tilecast.frontends.pytorch.hosting import on_host

    model, options = on_host(request.model), module.options
    imports = partial(
        import_module, model, request.inputs, options.check, fallback=options.fallback
    )
    return compiler(module, imports, state_of(model))


def _is_graph(model: object) -> bool:
    home = sys.modules.get("tilecast.frontends.builder.graph")
    return home is not None and isinstance(model, home.Graph)


def _compile_graph(request: CompileRequest, module: Module, compiler: Compiler) -> Program:
    from tilecast.frontends.builder.programs import compile_graph  # a warm start needs none of it

    return compile_graph(request.model, request.inputs, module, compiler)


def _compile_onnx(request: CompileRequest, module: Module, compiler: Compiler) -> Program:
    arguments = request.model, request.inputs, request.function, request.weights
    module.weights.is_mapped = path_of(request.model) is not None
    return compiler(module, lambda: import_onnx(*arguments), {})


def _compile_stablehlo(request: CompileRequest, module: Module, compiler: Compiler) -> Program:
    arguments = request.model, request.inputs, request.function, request.weights
    return compiler(module, lambda: import_stablehlo(*arguments, module.options.check), {})


FRONT_ENDS = [
    FrontEnd("a torch.nn.Module", _is_torch_module, _compile_torch),
    FrontEnd("a tc.Graph", _is_graph, _compile_graph),
    FrontEnd("an ONNX model or its path", is_onnx, _compile_onnx, binds_weights=True),
    FrontEnd(
        "a JAX function or the path of a StableHLO file",
        is_stablehlo,
        _compile_stablehlo,
        binds_weights=True,
    ),
]


def front_end_for(request: CompileRequest) -> FrontEnd:
    found = next((it for it in FRONT_ENDS if it.accepts(request.model)), None)
    is_binding = request.function is not None or request.weights is not None
    if is_binding and not (found and found.binds_weights):
        raise OptionError("function and weights are for StableHLO or ONNX files and JAX functions")
    if found is None:
        fix = f"pass {', '.join(front_end.takes for front_end in FRONT_ENDS)}"
        raise ModelError(f"cannot compile a {type(request.model).__name__}", fix=fix)
    return found
