"""Captures a module for as many sizes as is safe.

Export sees one example, in which a batch or length of 1 was doubled. Where the model asked whether
a size is 1, the traced path may or may not be right for 1 too. That is settled by running both.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tilecast.errors import InputError, ModelError, ShapeError
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.export import export, for_inference
from tilecast.frontends.pytorch.importer import translate
from tilecast.ir.dtypes import BF16, F16, F64, Array
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import Symbol, at_most, evaluate, from_atom, maximum, substitute, symbols_in
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.signature import Guard
from tilecast.runtime.tensors import is_tensor, to_numpy, to_torch

_PROBE_SIZE = 16  # other sizes are cut to this while one is tried at 1, to keep that quick


def state_of(module: torch.nn.Module) -> dict[str, Array]:
    """The tensors of its `state_dict`, uncopied. The importer refuses any it needs that are not."""
    state = {}
    for name, tensor in module.state_dict().items():
        with suppress(InputError):
            if is_tensor(tensor) and not torch.nn.parameter.is_lazy(tensor):
                state[name] = to_numpy(tensor, name)
    return state


def import_module(module: torch.nn.Module, inputs: Any) -> ImportedModel:
    example = Example.of(module, inputs)
    attempts = {_shapes(it): it for it in map(example.tiled, (2, 1, 0))}
    *tiled, exact = attempts.values()
    with for_inference(module):
        for attempt in tiled:
            try:
                model = _capture(module, attempt, example)
                model.signature.bind(example.args, example.kwargs)
            except (InputError, ModelError, ShapeError):
                continue  # a 1 was there to broadcast, or the model treats it specially
            return model
        return _capture(module, exact, example)


def _capture(module: torch.nn.Module, traced: Example, example: Example) -> ImportedModel:
    model, sizes = translate(export(module, traced), traced)
    for unknown in sizes:
        doubts = [it for it in model.signature.guards if _excludes_only_one(it, unknown)]
        if not doubts:
            continue
        guards = (_or_one(it, unknown) if it in doubts else it for it in model.signature.guards)
        admitted = replace(model, signature=model.signature.with_guards(guards))
        if agrees(module, admitted, _probe(admitted, sizes, unknown, traced, example)):
            model = admitted
    return model


def _excludes_only_one(guard: Guard, unknown: Symbol) -> bool:
    if symbols_in(guard.margin) != {unknown} or unknown.low > 1:
        return False
    return evaluate(guard.margin, {unknown: 1}) < 0 <= evaluate(guard.margin, {unknown: 2})


def _or_one(guard: Guard, unknown: Symbol) -> Guard:
    size = from_atom(unknown)
    from_two = substitute(guard.margin, {unknown: from_atom(replace(unknown, low=2))})
    margin = 0 if at_most(0, from_two) else maximum(guard.margin, 1 - size)
    return Guard(margin, f"{guard.requirement}, or 1")


def _probe(
    model: ImportedModel,
    sizes: dict[Symbol, int],
    unknown: Symbol,
    traced: Example,
    example: Example,
) -> Example:
    """Inputs in which `unknown` is 1: the user's own, if it is so there."""
    types = model.signature.tensors
    for name, tensor in example.tensors.items():
        if (from_atom(unknown), 1) in zip(types[name].shape, tensor.shape, strict=True):
            return example
    small = {it: min(size, max(it.low, _PROBE_SIZE)) for it, size in sizes.items()} | {unknown: 1}
    if any(evaluate(guard.margin, small) < 0 for guard in model.signature.guards):
        small = sizes | {unknown: 1}
    return traced.cropped(
        {name: tuple(evaluate(it, small) for it in types[name].shape) for name in types}
    )


def agrees(module: torch.nn.Module, model: ImportedModel, probe: Example) -> bool:
    """Whether the graph takes these inputs, and gives what the module gives."""
    try:
        bound = model.signature.bind(probe.args, probe.kwargs)
        outputs = interpret(model.graph, bound.arrays, model.weights.__getitem__, dict(bound.sizes))
        private = probe.transformed(lambda tensor: tensor)  # the module may write to its inputs
        expected = module(*private.args, **private.kwargs)
    except Exception:  # whichever of the two failed, the traced path does not cover this size
        return False
    ours, our_structure = pytree.tree_flatten(
        model.assemble([to_torch(np.array(it)) for it in outputs])
    )
    theirs, their_structure = pytree.tree_flatten(expected)
    return our_structure == their_structure and all(map(_is_close, ours, theirs))


def _is_close(actual: Any, expected: Any) -> bool:
    if not (is_tensor(actual) and is_tensor(expected)):
        return type(actual) is type(expected) and actual == expected
    a, b = to_numpy(actual, "result"), to_numpy(expected, "result")
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    tolerance = 3e-2 if a.dtype in (F16, BF16) else 1e-4
    a, b = a.astype(F64), b.astype(F64)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def _shapes(example: Example) -> tuple[Any, ...]:
    return tuple(tensor.shape for tensor in example.tensors.values())
