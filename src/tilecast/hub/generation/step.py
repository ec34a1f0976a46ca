"""Captures one step of a decoder as a plain function, from its past and new tokens to its next.

The one graph serves a prompt and each token after it. Export sees sizes of 2 and more, so the
sizes at which generation really runs, an empty past and a single token, are settled by trial.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from transformers import DynamicCache, EncoderDecoderCache

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.capture import agrees, capture
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.export import dry_run
from tilecast.frontends.pytorch.stand_ins.installing import assertions_off
from tilecast.hub.generation.examples import WINDOWED_PAST, StepExamples, StepSizes
from tilecast.hub.generation.traced_cache import (
    WITHOUT_CACHE,
    has_fixed_state,
    has_keys,
    own_layers,
    states_in,
    traced_cache,
)
from tilecast.hub.generation.windows import freeing_windows
from tilecast.hub.records import as_records
from tilecast.ir import ops
from tilecast.ir.graph import with_sizes
from tilecast.ir.sizes import (
    Size,
    Symbol,
    as_symbol,
    from_atom,
    maximum,
    substitute,
    symbol,
    symbols_in,
)
from tilecast.pipelines.generation.decoder import ENCODED
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Guard, Signature

SYMBOLS = StepSizes(*(symbol(name, int(name != "past")) for name in StepSizes.__annotations__))
_TRACED = StepSizes(batch=2, new=3, past=5, kept=2, source=7, frames=28)
_TRIALS = StepSizes(1, 1, 0, 1, 1, 4), StepSizes(2, 4, 0, 1, 3, 12), StepSizes(2, 1, 1, 1, 2, 8)
_CACHED = "convolution_state_", "recurrent_state_", WINDOWED_PAST

# Turns the inputs of a step into the arguments of the model.
Arguments: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]


def cache_argument(model: Any) -> str:
    """Of a model or its class. transformers renamed it within version 5."""
    parameters = inspect.signature(model.forward).parameters
    return next((it for it in ("cache", "cache_params") if it in parameters), "past_key_values")


def import_step(
    model: Any, inputs: Mapping[str, Any], fallback: bool = False, arguments: Arguments = as_records
) -> ImportedModel:
    """Its result has three parts: the model's fields by name, the keys and values of
    cross-attention, and the next value of each input that is state of a fixed size.
    """
    module, states = _as_step(model, arguments), {}
    with torch.no_grad():
        if has_fixed_state(own_layers(model)):  # only a call tells their shapes
            *_, states = dry_run(module, Example.of(module, StepExamples(inputs, {}).at(_TRACED)))
        with assertions_off(module):
            examples = StepExamples(inputs, states, freeing_windows(module, inputs, states))
        traced = Example.of(module, examples.at(_TRACED))
        step, _ = capture(module, traced, hooks_may_record=False, fallback=fallback)
        step = _with_own_sizes(step, examples.shapes(SYMBOLS))
        with assertions_off(module):  # a trial's tokens have no places for images
            trials = (Example.of(module, examples.at(sizes)) for sizes in _TRIALS)
            if not all(agrees(module, _without_assertions(step), trial) for trial in trials):
                problem = f"{type(model).__name__} treats some lengths in a way of their own"
                raise UnsupportedError(problem, fix=WITHOUT_CACHE)
    return step


def _as_step(model: Any, arguments: Arguments) -> torch.nn.Module:
    """A module with the model's own names for its weights."""
    layers = own_layers(model)

    def forward(past: torch.Tensor, **inputs: Any) -> Any:
        others = {key: inputs.pop(key) for key in [*inputs] if key.startswith(_CACHED)}
        cache = own = traced_cache(layers, past, others)
        cross = DynamicCache()
        if not has_keys(layers) and "attention_mask" in inputs:  # nothing looks back
            inputs["attention_mask"] = inputs["attention_mask"][:, past.shape[1] :]
        if ENCODED in inputs:
            inputs["encoder_outputs"] = (inputs.pop(ENCODED),)
            cache = EncoderDecoderCache(own, cross)
        outputs = type(model).forward(step, **arguments(inputs), **{name: cache}, use_cache=True)
        fields = {
            key: it
            for key, it in outputs.items()
            if not key.startswith((name, "encoder_")) and not key.endswith("_outputs")
        }
        crossed = [it for layer in cross.layers for it in (layer.keys, layer.values)]
        return fields, crossed, states_in(own)

    step, name = copy.copy(model), cache_argument(model)
    step.forward = forward
    return step


def _without_assertions(step: ImportedModel) -> ImportedModel:
    effects = (it for it in step.graph.effects if not isinstance(it.op, ops.Assert))
    return replace(step, graph=replace(step.graph, effects=tuple(effects)))


def _with_own_sizes(step: ImportedModel, shapes: Mapping[str, tuple[Size, ...]]) -> ImportedModel:
    """Export's symbols give way to ours. Its guards need only hold for sizes of 2 and more."""
    signature, own = step.signature, dict[Symbol, Size]()
    for name, shape in shapes.items():
        for traced, size in zip(signature.tensors[name].shape, shape, strict=True):
            if (unknown := as_symbol(traced)) is not None:
                own.setdefault(unknown, size)
    graph = with_sizes(step.graph, own)
    types = {name: it.type for name, it in zip(signature.tensors, graph.inputs, strict=True)}
    if fixed := [name for name, shape in shapes.items() if types[name].shape != shape]:
        raise UnsupportedError(f"the model fixes the size of {fixed[0]!r}", fix=WITHOUT_CACHE)

    guards = [*signature.guards]
    guards += [Guard(it.high - from_atom(it), f"at most {it.high} tokens") for it in own if it.high]
    at_least_two = {it: maximum(from_atom(it), 2) for it in symbols_in(*own.values())}
    relaxed = []
    for guard in guards:
        margin = substitute(guard.margin, own)
        relaxed.append(replace(guard, margin=maximum(margin, substitute(margin, at_least_two))))
    signature = Signature(signature.parameters, types, signature.fixed, ()).with_guards(relaxed)
    return replace(step, graph=graph, signature=signature)
