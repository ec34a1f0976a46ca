"""Transformers models whose forward pass runs as compiled programs."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tilecast.compiler import check_device, program_of
from tilecast.errors import InputError, ModelError, OptionError, UnsupportedError
from tilecast.extras import require_extra
from tilecast.frontends.keywords import checked_options
from tilecast.hub.loading import is_model_class, load_model, saved_class
from tilecast.hub.programs import Programs
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program


def from_pretrained(
    name_or_folder: str | os.PathLike[str], *, head: str | None = None, **options: Any
) -> Any:
    """Load a Hugging Face model in float32, to call, to `.generate` with, or for a pipeline.

    `head` names a transformers class, such as "AutoModel"; by default it is the one that the
    checkpoint was saved from. `options` are those of `compile`. The first call with each set of
    arguments compiles a program, which `.programs` then lists.
    """
    chosen = Options(**checked_options(options))
    check_device(chosen)
    name = str(name_or_folder)
    return compiled(load_model(_class_of(name, head), name), chosen)


def compiled(model: Any, options: Options) -> Any:
    """A shallow copy, which keeps the class, the config and the helpers that pipelines rely on."""
    options.check_patterns(dict(model.named_modules()))
    stand_in, programs = copy.copy(model), Programs()
    vars(stand_in)["__wrapped__"] = model  # for `verify`; assigning would make it a submodule
    stand_in.__deepcopy__ = lambda memo: compiled(copy.deepcopy(model, memo), options)
    stand_in.programs = programs.compiled
    stand_in.forward = _forward(model, stand_in, options, programs)
    stand_in.load_state_dict = _also_into_programs(model, programs)
    stand_in.train = functools.partial(_refuse_to_train, stand_in)
    stand_in._apply = functools.partial(_refuse_to_convert, stand_in, options)
    if model.config.is_encoder_decoder:
        encoder = _encoder(model, options, programs)
        stand_in.get_encoder = lambda *_, **__: encoder
    if model.can_generate():
        stand_in.generation_config.cache_implementation = None
        stand_in.generate = _on_one_torch_thread(stand_in.generate)
    return stand_in


def _class_of(name: str, head: str | None) -> str:
    saved = saved_class(name)
    if head is not None and not is_model_class(head):
        raise OptionError(f"head is {head!r}", fix="name a class of transformers, like 'AutoModel'")
    if head is None and not is_model_class(saved):
        problem = f"the model was saved from {saved}, which transformers does not have"
        raise ModelError(problem, fix="name a class with head=")
    return head or saved


def _forward(model: Any, stand_in: Any, options: Options, programs: Programs) -> Callable[..., Any]:
    from tilecast.hub.generation.forward import CachedForward  # torch is an extra

    plain = _compiling(model, "whole", options, programs)
    cached = CachedForward(model, replace(options, skip_padding=False), programs)
    signature = inspect.signature(model.forward)

    @functools.wraps(model.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        inputs = _by_name(signature, args, kwargs)
        cache = inputs.pop("cache", inputs.pop("past_key_values", None))
        if "encoder_outputs" in inputs:
            inputs["encoder_outputs"] = (inputs["encoder_outputs"][0],)
        if not (inputs.pop("use_cache", False) or cache is not None):
            return plain(**inputs)
        if not model.can_generate():
            problem = f"{type(model).__name__} does not generate, so it has no key/value cache"
            raise UnsupportedError(problem, fix="leave out use_cache")
        if model.config.is_encoder_decoder and "encoder_outputs" not in inputs:
            names = model.main_input_name, "inputs_embeds", "attention_mask"
            source = {name: inputs[name] for name in names if name in inputs}
            inputs["encoder_outputs"] = stand_in.get_encoder()(**source)
        return cached(inputs, cache)

    return forward


def _on_one_torch_thread(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Torch's threads spin long after each small step on the logits, on the cores that we need."""
    require_extra("torch", "threadpoolctl")
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController()

    @functools.wraps(generate)
    def limited(*args: Any, **kwargs: Any) -> Any:
        with controller.limit(limits=1, user_api="openmp"):  # for the calling thread only
            return generate(*args, **kwargs)

    return limited


def _encoder(model: Any, options: Options, programs: Programs) -> Any:
    """The encoder alone, as `generate` calls it, with the whole model's names for its weights."""
    encoder, part = model.get_encoder(), copy.copy(model)
    part.forward = lambda **inputs: encoder(**inputs)
    run = _compiling(part, "encoder", options, programs)
    signature = inspect.signature(encoder.forward)
    stand_in = copy.copy(encoder)
    stand_in.forward = functools.wraps(encoder.forward)(
        lambda *args, **kwargs: run(**_by_name(signature, args, kwargs))
    )
    return stand_in


def _compiling(module: Any, part: str, options: Options, programs: Programs) -> Callable[..., Any]:
    from tilecast.frontends.pytorch.capture import import_module, state_of  # torch is an extra

    def compile(inputs: Mapping[str, Any], _: str) -> Program:
        return program_of(lambda: import_module(module, inputs), state_of(module), options)

    return lambda **inputs: programs.find(part, inputs, compile)(**inputs)


def _by_name(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    try:
        named = signature.bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model: {error}") from None
    positional = dict(zip(named, args, strict=False))
    return {name: it for name, it in (positional | kwargs).items() if it is not None}


def _also_into_programs(model: Any, programs: Programs) -> Callable[..., Any]:
    @functools.wraps(model.load_state_dict)
    def load_state_dict(*args: Any, **kwargs: Any) -> Any:
        try:
            return model.load_state_dict(*args, **kwargs)
        finally:  # torch loads what it can before it complains
            for program in programs.compiled:
                program.update_weights(model.state_dict())

    return load_state_dict


def _refuse_to_train(model: Any, mode: bool = True) -> Any:
    if mode:
        raise ModelError("a compiled model cannot train", fix="train the one from transformers")
    return model


def _refuse_to_convert(
    model: Any, options: Options, convert: Callable[[Any], Any], recurse: bool = True
) -> Any:
    """`.to`, `.half` and the like come here. Compiled programs would not follow them."""
    import torch

    converted = convert(torch.empty(0, dtype=torch.float32))
    is_taken = converted.is_cpu or (converted.is_cuda and options.device != "cpu")
    if converted.dtype != torch.float32 or not is_taken:
        problem = f"a compiled model cannot move to {converted.dtype} on {converted.device}"
        raise OptionError(problem, fix="give device= or precision= to from_pretrained")
    return model
