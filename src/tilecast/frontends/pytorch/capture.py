"""Captures a module for as many sizes as is safe.

Export sees one example, in which a batch or length of 1 was doubled. Where the model asked whether
a size is 1, the traced path may or may not be right for 1 too. That is settled by running both.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tilecast.errors import InputError, ModelError, ShapeError
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.export import ONE_AT_A_TIME, export, for_inference
from tilecast.frontends.pytorch.importer import translate
from tilecast.ir.dtypes import BF16, F16, F64, Array
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import (
    Symbol,
    at_most,
    evaluate,
    from_atom,
    maximum,
    minimum,
    substitute,
    symbols_in,
)
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.signature import Guard
from tilecast.runtime.tensors import is_tensor, to_numpy, to_torch

_Sizes: TypeAlias = dict[Symbol, int]

_TRIAL_SIZE = 16  # other sizes are cut to this while one is tried at 1, to keep that quick


def state_of(module: torch.nn.Module) -> dict[str, Array]:
    """The tensors of its `state_dict`, uncopied. The importer refuses any it needs that are not."""
    with ONE_AT_A_TIME:
        tensors = module.state_dict()
    state = {}
    for name, tensor in tensors.items():
        with suppress(InputError):
            if is_tensor(tensor) and not torch.nn.parameter.is_lazy(tensor):
                state[name] = to_numpy(tensor, name)
    return state


def import_module(module: torch.nn.Module, inputs: Any) -> ImportedModel:
    example = Example.of(module, inputs)
    attempts = {_shapes(it): it for it in map(example.tiled, (2, 1, 0))}
    *tiled, exact = attempts.values()
    with ONE_AT_A_TIME, for_inference(module):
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
    own = dict(model.signature.with_guards([]).bind(example.args, example.kwargs).sizes)
    for unknown in (it for it in sizes if it.low <= 1):
        guards = model.signature.guards
        trial = own if own[unknown] == 1 else _trial_sizes(guards, sizes, unknown)
        if not (doubts := [it for it in guards if _excludes_one(it, unknown, trial)]):
            continue
        guards = [_admitting(it, trial) if it in doubts else it for it in guards]
        admitted = replace(model, signature=model.signature.with_guards(guards))
        shapes = {
            name: tuple(evaluate(size, trial) for size in it.shape)
            for name, it in model.signature.tensors.items()
        }
        if agrees(module, admitted, traced.cropped(shapes)):
            model = admitted
    return model


def _trial_sizes(guards: Sequence[Guard], traced: _Sizes, unknown: Symbol) -> _Sizes:
    """With `unknown` at 1, and the others small unless a guard cares."""
    small = {it: min(size, max(it.low, _TRIAL_SIZE)) for it, size in traced.items()} | {unknown: 1}
    large = traced | {unknown: 1}
    others = (it.margin for it in guards if symbols_in(it.margin) != {unknown})
    is_free = all(evaluate(it, sizes) >= 0 for it in others for sizes in (small, large))
    return small if is_free else large


def _excludes_one(guard: Guard, unknown: Symbol, trial: _Sizes) -> bool:
    """Whether it would hold if only `unknown` were 2."""
    return evaluate(guard.margin, trial) < 0 <= evaluate(guard.margin, trial | {unknown: 2})


def _admitting(guard: Guard, trial: _Sizes) -> Guard:
    """The guard, with an exception for exactly the sizes that its symbols have in the trial."""
    unknown, *others = symbols = symbols_in(guard.margin)
    if others:
        excesses = (from_atom(it) - trial[it] for it in symbols)
        is_trial = sum(minimum(it, -it) for it in excesses)
        return Guard(maximum(guard.margin, is_trial), guard.requirement)
    from_two = substitute(guard.margin, {unknown: from_atom(replace(unknown, low=2))})
    margin = 0 if at_most(0, from_two) else maximum(guard.margin, 1 - from_atom(unknown))
    return Guard(margin, f"{guard.requirement}, or 1")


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
