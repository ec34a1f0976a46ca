"""The forward pass of a model that is given a key/value cache."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput

from tilecast.compiler import program_of
from tilecast.errors import InputError, UnsupportedError
from tilecast.frontends.pytorch.capture import state_of
from tilecast.hub.generation.cache import adopt, new_cache
from tilecast.hub.generation.in_place import UNSEEN, keep_in_place
from tilecast.hub.generation.recall import recall_step
from tilecast.hub.generation.step import ENCODED, cache_argument, mask_argument
from tilecast.hub.loading import context_length
from tilecast.hub.programs import Programs
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program


class CachedForward:
    def __init__(self, model: Any, options: Options, programs: Programs) -> None:
        self._model, self._options, self._programs = model, options, programs
        self._cache_name, self._mask_name = cache_argument(model), mask_argument(model)
        self._has_encoder = model.config.is_encoder_decoder
        self._prefix = "decoder_" if self._has_encoder else ""
        self._can_keep = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._context = context_length(model.config)

    def __call__(self, given: Mapping[str, Any], cache: Any) -> Any:
        cache = new_cache(self._has_encoder) if cache is None else cache
        layers = adopt(cache)
        inputs, (batch, new) = self._inputs(given, layers.length)
        program = self._programs.find("step", inputs, self._compile)
        if self._has_encoder:
            inputs[UNSEEN] = inputs[ENCODED][:, : 0 if layers.length else None]
        fields = program(**inputs, histories=layers.histories)
        fields["encoder_last_hidden_state"] = inputs.get(ENCODED)
        layers.batch, layers.length = batch, layers.length + new

        output = Seq2SeqLMOutput if self._has_encoder else CausalLMOutputWithPast
        known = {name: it for name, it in fields.items() if name in output.__dataclass_fields__}
        result = output(**known, **{self._cache_name: cache})
        return result.to_tuple() if given.get("return_dict") is False else result

    def _compile(self, inputs: Mapping[str, Any], kind: str) -> Program:
        return program_of(
            lambda: keep_in_place(recall_step(self._model, inputs, kind)),
            state_of(self._model),
            self._options,
        )

    def _inputs(self, given: Mapping[str, Any], past: int) -> tuple[dict[str, Any], Any]:
        """In one form, so that one program serves however the call was spelled."""
        inputs = {
            name: it for name, it in given.items() if name != "return_dict" and it is not False
        }
        for name, it in inputs.items():
            if isinstance(it, np.ndarray | list):
                problem = f"{name!r} is {type(it).__name__}"
                raise InputError(problem, fix="with a key/value cache, give torch tensors")
        if "labels" in inputs:
            raise UnsupportedError("a loss needs no cache", fix="leave out use_cache")
        tokens = inputs.get(f"{self._prefix}input_ids", inputs.get(f"{self._prefix}inputs_embeds"))
        if tokens is None or tokens.ndim < 2 or 0 in tokens.shape:
            raise InputError("there are no tokens to go on from", fix="give a prompt")
        batch, new = tokens.shape[:2]
        if new > 1 and self._context and past + new > self._context:
            problem = f"the prompt has {past + new} tokens, and the model takes {self._context}"
            raise InputError(problem, fix="shorten it")

        if (mask := inputs.get(self._mask_name)) is None:
            mask = inputs[self._mask_name] = torch.ones(batch, past + new, dtype=torch.int64)
        if mask.shape != (batch, past + new):
            problem = f"{self._mask_name!r} has shape {list(mask.shape)}"
            raise InputError(problem, fix=f"with {past} tokens cached, give {[batch, past + new]}")
        if (positions := inputs.get(f"{self._prefix}position_ids")) is not None:
            inputs[f"{self._prefix}position_ids"] = positions.expand(batch, -1)
        if self._can_keep and not torch.is_tensor(kept := inputs.get("logits_to_keep", 0)):
            inputs["logits_to_keep"] = torch.arange(max(new - (kept or new), 0), new)
        if self._has_encoder:
            inputs[ENCODED] = inputs.pop("encoder_outputs")[0]
            for name in (self._model.main_input_name, "inputs_embeds"):  # the encoder's inputs
                inputs.pop(name, None)
        return inputs, (batch, new)
