"""Captures one step of a decoder as a plain function, that joins past and new keys and values.

The one graph serves a prompt and each token after it. Export sees sizes of 2 and more, so the
sizes at which generation really runs, an empty past and a single token, are settled by trial.
"""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.capture import agrees, capture
from tilecast.frontends.pytorch.example import Example
from tilecast.ir.graph import with_sizes
from tilecast.ir.sizes import Size, Symbol, as_symbol, from_atom, maximum, substitute, symbol
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Guard, Signature

PAST = "past"  # [batch, positions]: spread over heads, it stands for every past key and value
ENCODED = "encoder_states"
WITHOUT_CACHE = "generate with use_cache=False, which is slower"


@dataclass(frozen=True)
class _Sizes:
    batch: Any
    new: Any
    past: Any
    kept: Any  # positions that get logits
    source: Any  # the encoder's length
    frames: Any  # the length of its mask, where the encoder shortens what it is given


_SYMBOLS = _Sizes(*(symbol(it, int(it != "past")) for it in _Sizes.__annotations__))
_TRACED = _Sizes(batch=2, new=3, past=5, kept=2, source=7, frames=28)
_TRIALS = _Sizes(1, 1, 0, 1, 1, 4), _Sizes(2, 4, 0, 1, 3, 12), _Sizes(2, 1, 1, 1, 2, 8)


def cache_argument(model: Any) -> str:
    """Of a model or its class. transformers renamed it within version 5."""
    parameters = inspect.signature(model.forward).parameters
    return "cache" if "cache" in parameters else "past_key_values"


def mask_argument(model: Any) -> str:
    return "decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask"


def import_step(model: Any, inputs: Mapping[str, Any]) -> ImportedModel:
    """Its result is the model's fields by name, and the keys and values of cross-attention."""
    examples = _Examples(model, inputs)
    with torch.no_grad():
        traced = examples.at(_TRACED)
        step, _ = capture(examples.module, traced, hooks_may_record=False)
        step = _with_own_sizes(step, examples.shapes(_SYMBOLS))
        if not all(agrees(examples.module, step, examples.at(it)) for it in _TRIALS):
            problem = f"{type(model).__name__} treats some lengths in a way of their own"
            raise UnsupportedError(problem, fix=WITHOUT_CACHE)
    return step


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Never asks whether it is empty, and never drops what a sliding window hides."""

    def __init__(self, past: torch.Tensor) -> None:
        super().__init__()
        self._past = past[:, None, :, None]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        return tuple(
            torch.cat([self._past.expand(-1, new.shape[1], -1, new.shape[3]), new], 2)
            for new in (keys, values)
        )

    def get_seq_length(self) -> Any:
        return self._past.shape[2]


def _as_step(model: Any) -> torch.nn.Module:
    """A module with the model's own names for its weights."""
    layers = DynamicCache(config=model.config.get_text_config(decoder=True)).layers
    if any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
        problem = f"{type(model).__name__} keeps more than keys and values between tokens"
        raise UnsupportedError(problem, fix=WITHOUT_CACHE)

    def forward(past: torch.Tensor, **inputs: Any) -> Any:
        cache, cross = DynamicCache(), DynamicCache()
        cache.layers += (_Layer(past) for _ in layers)
        cache.layer_class_to_replicate = lambda: _Layer(past)
        if ENCODED in inputs:
            inputs["encoder_outputs"] = (inputs.pop(ENCODED),)
            cache = EncoderDecoderCache(cache, cross)
        outputs = type(model).forward(step, **inputs, **{name: cache}, use_cache=True)
        fields = {key: it for key, it in outputs.items() if not key.startswith((name, "encoder_"))}
        return fields, [it for layer in cross.layers for it in (layer.keys, layer.values)]

    step, name = copy.copy(model), cache_argument(model)
    step.forward = forward
    return step


class _Examples:
    """Inputs of the kind that `generate` gave, at any sizes."""

    def __init__(self, model: Any, inputs: Mapping[str, Any]) -> None:
        self.module, self._mask = _as_step(model), mask_argument(model)
        self._inputs = {PAST: torch.empty(0, 0), **inputs}

    def shapes(self, sizes: _Sizes) -> dict[str, tuple[Any, ...]]:
        tensors = ((name, it) for name, it in self._inputs.items() if torch.is_tensor(it))
        return {name: self._shape(name, it, sizes) for name, it in tensors}

    def at(self, sizes: _Sizes) -> Example:
        given = dict(self._inputs)
        noise = torch.Generator().manual_seed(0)  # seeded sampling must not notice the compile
        for name, shape in self.shapes(sizes).items():
            if given[name].is_floating_point():
                given[name] = torch.rand(shape, generator=noise)
            else:
                given[name] = given[name].new_ones(shape)
        if "logits_to_keep" in given:
            given["logits_to_keep"] = torch.arange(sizes.new - sizes.kept, sizes.new)
        return Example.of(self.module, given)

    def _shape(self, name: str, tensor: torch.Tensor, sizes: _Sizes) -> tuple[Any, ...]:
        if name == "logits_to_keep":
            return (sizes.kept,)
        length = {PAST: sizes.past, self._mask: sizes.past + sizes.new}.get(name, sizes.new)
        if ENCODED in self._inputs and name in (ENCODED, "attention_mask"):
            is_one_each = tensor.shape[1] == self._inputs[ENCODED].shape[1]
            length = sizes.source if is_one_each else sizes.frames
        return sizes.batch, length, *tensor.shape[2:]


def _with_own_sizes(step: ImportedModel, shapes: Mapping[str, tuple[Size, ...]]) -> ImportedModel:
    """Export's symbols give way to ours. Its guards need only hold for sizes of 2 and more."""
    signature, own = step.signature, dict[Symbol, Size]()
    for name, type_ in signature.tensors.items():
        for traced, size in zip(type_.shape, shapes[name], strict=True):
            if (unknown := as_symbol(traced)) is not None:
                own.setdefault(unknown, size)
    graph = with_sizes(step.graph, own)
    types = {name: it.type for name, it in zip(signature.tensors, graph.inputs, strict=True)}
    if fixed := [name for name, it in types.items() if it.shape != shapes[name]]:
        raise UnsupportedError(f"the model fixes the size of {fixed[0]!r}", fix=WITHOUT_CACHE)

    guards = [*signature.guards]
    guards += [Guard(it.high - from_atom(it), f"at most {it.high} tokens") for it in own if it.high]
    at_least_two = {it: maximum(from_atom(it), 2) for it in graph.symbols}
    relaxed = []
    for guard in guards:
        margin = substitute(guard.margin, own)
        relaxed.append(replace(guard, margin=maximum(margin, substitute(margin, at_least_two))))
    signature = Signature(signature.parameters, types, signature.fixed, ()).with_guards(relaxed)
    return replace(step, graph=graph, signature=signature)
