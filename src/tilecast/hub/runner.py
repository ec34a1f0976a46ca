"""The forward pass of a compiled model: picks the whole model, its encoder or its cached step."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from tilecast.errors import InputError, UnsupportedError
from tilecast.frontends.pytorch.capture import import_module
from tilecast.hub.generation.forward import CACHE_NAMES, CachedForward
from tilecast.hub.programs import Programs
from tilecast.runtime.module import FORWARD, ImportedModel
from tilecast.runtime.options import Options


class Runner:
    def __init__(self, model_class: type, options: Options) -> None:
        self.model_class, self.options = model_class, options
        self.programs = Programs(model_class, options)
        self._cached = CachedForward(model_class, self.programs)

    def forward(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = _by_name(self.model_class, args, kwargs)
        caches = [inputs.pop(name) for name in CACHE_NAMES if name in inputs]
        use_cache = inputs.pop("use_cache", None)
        if "encoder_outputs" in inputs:
            inputs["encoder_outputs"] = (inputs["encoder_outputs"][0],)
        if use_cache or caches:
            return self._with_cache(model, inputs, caches[0] if caches else None)
        if use_cache is not None or not _caches_by_default(model.config):
            return self._whole(model, inputs)[0]

        is_tuple = not inputs.pop("return_dict", model.config.return_dict)
        as_record = {} if model.config.return_dict else {"return_dict": True}
        result, revision = self._whole(model, inputs | as_record)
        result = self._cached.with_deferred_cache(model, inputs, result, revision)
        return result.to_tuple() if is_tuple else result

    def encode(
        self, model: Any, encoder_class: type, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        def trace(source: Any, _: str | None) -> ImportedModel:
            """The whole model stands for its encoder, so that weights keep their names."""
            encoder = source.get_encoder()
            source.forward = lambda **inputs: encoder(**inputs)
            return self._trace(source, inputs)

        inputs = _by_name(encoder_class, args, kwargs)
        return self.programs.run(model, "encode", inputs, trace)[0]

    def _whole(self, model: Any, inputs: Mapping[str, Any]) -> tuple[Any, str]:
        return self.programs.run(model, FORWARD, inputs, lambda it, _: self._trace(it, inputs))

    def _with_cache(self, model: Any, inputs: dict[str, Any], cache: Any) -> Any:
        if not _generates(self.model_class):
            problem = f"{type(model).__name__} does not generate, so it has no KV cache"
            raise UnsupportedError(problem, fix="give it the whole sequence, without use_cache")
        if model.config.is_encoder_decoder and "encoder_outputs" not in inputs:
            names = model.main_input_name, "inputs_embeds", "attention_mask"
            source = {name: inputs[name] for name in names if name in inputs}
            inputs["encoder_outputs"] = model.get_encoder()(**source)
        return self._cached(model, inputs, cache)

    def _trace(self, source: Any, inputs: Mapping[str, Any]) -> ImportedModel:
        return import_module(source, inputs, self.options.check, hooks_may_record=False)


def _caches_by_default(config: Any) -> bool:
    """BERT's config says `use_cache` too, but means it only for a decoder."""
    is_masked = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_masked and not config.is_encoder_decoder and not getattr(config, "is_decoder", False):
        return False
    configs = config, *(getattr(config, name, None) for name in config.sub_configs)
    return any(getattr(it, "use_cache", False) for it in configs)


@cache
def _generates(model_class: Any) -> bool:
    return model_class.can_generate()


@cache
def _signature_of(module_class: Any) -> inspect.Signature:
    signature = inspect.signature(module_class.forward)
    return signature.replace(parameters=[*signature.parameters.values()][1:])


def _by_name(module_class: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        named = _signature_of(module_class).bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model: {error}") from None
    positional = dict(zip(named, args, strict=False))
    return {name: it for name, it in (positional | kwargs).items() if it is not None}
