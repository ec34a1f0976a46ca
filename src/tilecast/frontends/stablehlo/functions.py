"""Imports a JAX function, by having JAX trace it and lower it to StableHLO."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir

from tilecast.errors import Error, InputError, ModelError, UnsupportedError, first_line
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.crosscheck.check import cross_check
from tilecast.frontends.examples import split_example
from tilecast.frontends.stablehlo.attributes import dtype_of, plain
from tilecast.frontends.stablehlo.importer import body_of, functions_of, translate
from tilecast.frontends.stablehlo.jax_source import JaxSource
from tilecast.frontends.stablehlo.polymorphism import size_of, with_free_sizes
from tilecast.frontends.stablehlo.pytrees import PytreeParameters
from tilecast.ir import dtypes, ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import from_atom, symbols_in
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature
from tilecast.runtime.tensors import dtype_name, is_tensor, is_torch, to_native


@dataclass(frozen=True, eq=False)
class _Hole:
    """Stands for one tensor in the arguments."""

    dtype: dtypes.DType
    shape: tuple[Any, ...]


def import_function(function: Any, inputs: object, weights: object, check: str) -> ImportedModel:
    if isinstance(function, jax.export.Exported):
        args, kwargs = _declared_inputs(function, weights)
    else:
        args, kwargs = split_example(inputs)
    tracer = _Tracer(function, args, kwargs, weights)
    model = with_free_sizes(tracer.trace, tracer.shapes, tracer.data)
    is_declared = any(jax.export.is_symbolic_dim(n) for it in tracer.shapes.values() for n in it)
    if check != "off" and not is_declared and not isinstance(function, jax.export.Exported):
        leaves = tracer.parameters.leaves(args, kwargs)
        example = [_values_of(leaves[name], name) for name in tracer.inputs]
        cross_check(model, JaxSource(tracer.call, [*tracer.weights.values()]), example, check)
    return model


def _values_of(leaf: Any, name: str) -> Array:
    is_abstract = isinstance(leaf, jax.ShapeDtypeStruct)
    return np.zeros(leaf.shape, leaf.dtype) if is_abstract else to_native(leaf, name)


def run_function(function: Any, inputs: object, weights: object) -> Any:
    """On XLA's CPU back end."""
    args, kwargs = split_example(inputs)
    tracer = _Tracer(function, args, kwargs, weights)
    leaves = tracer.parameters.leaves(args, kwargs)
    tensors = [to_native(leaves[name], name) for name in tracer.inputs]
    try:
        with jax.default_device(jax.devices("cpu")[0]):
            return jax.jit(tracer.call)(*tensors, *tracer.weights.values())
    except Exception as error:  # whatever the user's code raises
        raise ModelError(f"the function fails on these inputs: {first_line(error)}") from error


class _Tracer:
    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        weights: object,
    ) -> None:
        self.function = function.call if isinstance(function, jax.export.Exported) else function
        self.positional, keywords, own = _parameters_of(function)
        self.bound = bound_weights(weights, [*self.positional, *keywords])
        left = tuple(name for name in self.positional if name not in self.bound)
        self.parameters = replace(own, positional=left)
        self.is_torch = any(map(is_torch, jax.tree.leaves((args, kwargs))))
        self.example = jax.tree.map(_hole_for, (tuple(args), dict(kwargs)))
        leaves = self.parameters.leaves(*self.example)
        self.inputs = {name: it for name, it in leaves.items() if isinstance(it, _Hole)}
        self.fixed = {name: it for name, it in leaves.items() if name not in self.inputs}
        self.shapes = {name: hole.shape for name, hole in self.inputs.items()}

        # By convention a nested first argument holds parameters, whose sizes are not free.
        self.data = [*self.inputs]
        if left and not self.bound:
            self.data = [it for it in self.data if not it.startswith(f"{left[0]}[")] or self.data

        self.weights: dict[str, Array] = {}
        self.holes = dict(self.inputs)
        self.bound = jax.tree.map_with_path(self._weight_hole, self.bound)

    def _weight_hole(self, path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        if not is_tensor(leaf):
            return leaf
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name in self.holes:
            raise InputError(f"two weights or inputs have the name {name!r}")
        self.holes[name], self.weights[name] = _hole_for(leaf), to_native(leaf, name)
        return self.holes[name]

    def call(self, *tensors: Any) -> Any:
        """The function, on a tensor for each input and then each weight."""
        filled = dict(zip(self.holes.values(), tensors, strict=True))
        (args, kwargs), bound = jax.tree.map(
            lambda it: filled[it] if isinstance(it, _Hole) else it, (self.example, self.bound)
        )
        positional = list(args)
        for at, name in enumerate(self.positional):
            if name in bound and at <= len(positional):
                positional.insert(at, bound.pop(name))
        return self.function(*positional, **kwargs, **bound)

    def trace(self, shapes: Mapping[str, tuple[Any, ...]]) -> ImportedModel:
        """`shapes` are those of the inputs, and may hold JAX's symbolic sizes."""
        specs = {
            name: jax.ShapeDtypeStruct(shapes.get(name, hole.shape), hole.dtype)
            for name, hole in self.holes.items()
        }
        try:
            traced = jax.jit(lambda *it: self.call(*it), keep_unused=True).trace(*specs.values())
            lowered = traced.lower(lowering_platforms=("cpu",))
        except Error:
            raise
        except Exception as error:  # whatever the user's code raises
            fix = "for PyTorch code, pass a torch.nn.Module" if self.is_torch else ""
            problem = f"JAX cannot trace the function: {first_line(error)}"
            raise ModelError(problem, fix=fix) from error
        module = lowered.compiler_ir("stablehlo")
        slots = [self._slot(name, spec) for name, spec in specs.items()]
        arguments = Graph(tuple(slots[: len(self.inputs)]), _arguments(module, slots))
        translated = translate(module, "main", arguments)
        graph = translated.graph
        types = {name: it.type for name, it in zip(self.inputs, graph.inputs, strict=True)}
        signature = Signature(self.parameters, types, self.fixed, translated.guards)
        weights = translated.constants | self.weights
        return ImportedModel(graph, weights, signature, lowered.out_tree.unflatten)

    def _slot(self, name: str, spec: jax.ShapeDtypeStruct) -> Value:
        kind = ops.Input if name in self.inputs else ops.Weight
        return kind(name, spec.dtype, tuple(map(size_of, spec.shape)))()


def _arguments(module: ir.Module, slots: Sequence[Value]) -> tuple[Value, ...]:
    """The lowered function takes its symbolic sizes first, and 64-bit types as JAX narrows them."""
    main = functions_of(module)["main"]
    types = [argument.type for argument in body_of(main).arguments]
    sizes = {it.name: it for it in symbols_in(*(size for slot in slots for size in slot.shape))}
    leading = []
    for at in range(len(types) - len(slots)):
        name = plain(main.attributes["arg_attrs"][at]).get("jax.global_constant")
        if name not in sizes:
            raise UnsupportedError("the function has side effects, such as printing or callbacks")
        leading.append(ops.Iota((), from_atom(sizes[name]))())
    return tuple(map(ops.cast, [*leading, *slots], map(dtype_of, types)))


def _declared_inputs(
    exported: jax.export.Exported, weights: object
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An export needs no example. The arguments that `weights` binds are left out."""
    specs = [jax.ShapeDtypeStruct(it.shape, it.dtype) for it in exported.in_avals]
    args, kwargs = exported.in_tree.unflatten(specs)
    positional, keywords, _ = _parameters_of(exported)
    bound = bound_weights(weights, [*positional, *keywords])
    return (
        tuple(it for name, it in zip(positional, args, strict=True) if name not in bound),
        {name: it for name, it in kwargs.items() if name not in bound},
    )


def _hole_for(leaf: Any) -> Any:
    if not is_tensor(leaf) and not isinstance(leaf, jax.ShapeDtypeStruct | np.generic):
        return leaf
    name = dtype_name(leaf.dtype)
    if name not in dtypes.BY_NAME:
        raise UnsupportedError(f"an argument has the unsupported type {name}")
    return _Hole(dtypes.BY_NAME[name], tuple(leaf.shape))


def _parameters_of(function: Any) -> tuple[tuple[str, ...], list[str], PytreeParameters]:
    """Those that may be given by position, those that may not, and all as a call sees them."""
    if isinstance(function, jax.export.Exported):
        args, kwargs = function.in_tree.unflatten(function.in_avals)
        positional = tuple(f"arg{at}" for at in range(len(args)))
        return positional, [*kwargs], PytreeParameters(positional)
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return (), [], PytreeParameters((), "args")
    positional = tuple(it.name for it in listed if it.kind < it.VAR_POSITIONAL)
    keywords = [it.name for it in listed if it.kind == it.KEYWORD_ONLY]
    variadic = next((it.name for it in listed if it.kind == it.VAR_POSITIONAL), None)
    defaults = {it.name: it.default for it in listed if it.default is not it.empty}
    return positional, keywords, PytreeParameters(positional, variadic, defaults)
