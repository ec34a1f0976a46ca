"""The forward pass of a model that is given a KV cache."""

import inspect
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput

from tilecast.errors import InputError, UnsupportedError
from tilecast.frontends.pytorch.internals import pytree
from tilecast.hub.generation.cache import CompiledLayers, DeferredPrompt, adopt, new_cache
from tilecast.hub.generation.examples import has_own_sizes, roles_of
from tilecast.hub.generation.graph_cache import cached_step
from tilecast.hub.generation.paging import with_kv_cache
from tilecast.hub.generation.step import cache_argument
from tilecast.hub.loading import context_length
from tilecast.hub.programs import Programs
from tilecast.pipelines.generation.decoder import ENCODED, UNSEEN
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.tensors import is_tensor

CACHE_NAMES = "past_key_values", "cache", "cache_params"


class CachedForward:
    def __init__(self, model_class: Any, programs: Programs, fallback: bool) -> None:
        self._programs, self._fallback = programs, fallback
        self._cache_name = cache_argument(model_class)
        self._can_keep = "logits_to_keep" in inspect.signature(model_class.forward).parameters
        self._identity = secrets.token_hex()  # a cache keeps it through copying and pickling

    def __call__(self, model: Any, given: Mapping[str, Any], cache: Any) -> Any:
        has_encoder = model.config.is_encoder_decoder
        cache = new_cache(has_encoder) if cache is None else cache
        layers = adopt(cache, self._identity)
        if layers.deferred is not None:
            self._prefill(model, layers, layers.deferred)
        fields = self._step(model, given, layers)

        output = Seq2SeqLMOutput if has_encoder else CausalLMOutputWithPast
        known = {name: it for name, it in fields.items() if name in output.__dataclass_fields__}
        result = output(**known, **{self._cache_name: cache})
        return result if given.get("return_dict", model.config.return_dict) else result.to_tuple()

    def with_deferred_cache(
        self, model: Any, given: Mapping[str, Any], result: Any, revision: str
    ) -> Any:
        """The result of a call that asked for no cache, with the one that transformers would add.

        Most such calls only want logits, so the cache is filled when it is first used.
        """
        fields = getattr(result, "__dataclass_fields__", ())
        if (name := next((it for it in (*CACHE_NAMES, "state") if it in fields), None)) is None:
            return result
        cache = new_cache(model.config.is_encoder_decoder)
        layers = adopt(cache, self._identity)
        if (tokens := _tokens_in(given, model.config)) is not None:
            layers.batch, layers.length = tokens.shape[:2]
        if not hasattr(model, "generate"):  # it can only be refused, so it stays out of the items
            object.__setattr__(result, name, cache)
            return result
        inputs = {key: it for key, it in given.items() if key != "labels"}
        if model.config.is_encoder_decoder:
            inputs["encoder_outputs"] = (result.get("encoder_last_hidden_state"),)
        private = pytree.tree_map(_copied, inputs)
        layers.deferred = DeferredPrompt(private, revision, np.arange(layers.batch))
        return replace(result, **{name: cache})

    def _prefill(self, model: Any, layers: CompiledLayers, prompt: DeferredPrompt) -> None:
        if self._programs.revision(model) != prompt.revision:
            problem = "the model has changed since the call that gave this cache"
            raise InputError(problem, fix="start again, or give that call use_cache=True")
        filled = CompiledLayers()
        self._step(model, prompt.inputs | ({"logits_to_keep": 1} if self._can_keep else {}), filled)
        filled.batch_select_indices(prompt.sequences)
        filled.keep(layers.length)
        layers.sequences, layers.deferred = filled.sequences, None

    def _step(self, model: Any, given: Mapping[str, Any], layers: CompiledLayers) -> dict[str, Any]:
        def trace(source: Any, key: str | None) -> ImportedModel:
            key = None if has_media else key  # it may fit only some sizes
            return with_kv_cache(cached_step(source, inputs, key, self._fallback))

        inputs, (batch, new) = self._inputs(model, given, layers.length)
        roles = roles_of(inputs)
        has_media = has_own_sizes(roles) and ENCODED not in inputs
        program = self._programs.step(
            model,
            inputs,
            trace,
            is_first=not layers.length,
            detail=sorted(roles.items()),
            may_not_fit=has_media,
        )
        if ENCODED in inputs:
            inputs[UNSEEN] = inputs[ENCODED][:, : 0 if layers.length else None]
        fields = program(**inputs, sequences=layers.sequences_for(batch))
        layers.batch, layers.length = batch, layers.length + new
        return fields | {"encoder_last_hidden_state": inputs.get(ENCODED)}

    def _inputs(
        self, model: Any, given: Mapping[str, Any], past: int
    ) -> tuple[dict[str, Any], Any]:
        """In one form, so that one program serves however the call was spelled."""
        inputs = {
            name: it for name, it in given.items() if name != "return_dict" and it is not False
        }
        for name, it in inputs.items():
            if isinstance(it, np.ndarray | list):
                problem = f"{name!r} is {type(it).__name__}"
                raise InputError(problem, fix="with a KV cache, give torch tensors")
        if "labels" in inputs:
            raise UnsupportedError("a loss needs no cache", fix="leave out use_cache")
        tokens = _tokens_in(inputs, model.config)
        if tokens is None or 0 in tokens.shape:
            raise InputError("there are no tokens to go on from", fix="give a prompt")
        batch, new = tokens.shape[:2]
        if new > 1 and (context := context_length(model.config)) and past + new > context:
            problem = f"the prompt has {past + new} tokens, and the model takes {context}"
            raise InputError(problem, fix="shorten it")

        prefix = _prefix_of(model.config)
        if (mask := inputs.get(mask_name := f"{prefix}attention_mask")) is None:
            mask = inputs[mask_name] = torch.ones(batch, past + new, dtype=torch.int64)
        if mask.shape != (batch, past + new):
            problem = f"{mask_name!r} has shape {list(mask.shape)}"
            raise InputError(problem, fix=f"with {past} tokens cached, give {[batch, past + new]}")
        if (positions := inputs.get(f"{prefix}position_ids")) is not None:
            inputs[f"{prefix}position_ids"] = positions.expand(*positions.shape[:-2], batch, -1)
        if self._can_keep and not torch.is_tensor(kept := inputs.get("logits_to_keep", 0)):
            inputs["logits_to_keep"] = torch.arange(max(new - (kept or new), 0), new)
        if prefix:
            inputs[ENCODED] = inputs.pop("encoder_outputs")[0]
            for name in (model.main_input_name, "inputs_embeds"):  # the encoder's inputs
                inputs.pop(name, None)
        return inputs, (batch, new)


def _prefix_of(config: Any) -> str:
    return "decoder_" if config.is_encoder_decoder else ""


def _tokens_in(inputs: Mapping[str, Any], config: Any) -> Any:
    """The decoder's ids or embeddings, if it has a batch of those."""
    prefix = _prefix_of(config)
    tokens = inputs.get(f"{prefix}input_ids", inputs.get(f"{prefix}inputs_embeds"))
    return tokens if is_tensor(tokens) and tokens.ndim >= 2 else None


def _copied(argument: Any) -> Any:
    if torch.is_tensor(argument):
        return argument.detach().clone()
    return torch.from_numpy(np.array(argument)) if is_tensor(argument) else argument
