"""The forward pass of a compiled model: picks the whole model, its encoder or its cached step."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from tilecast.errors import InputError, UnsupportedError
from tilecast.frontends.pytorch.capture import import_module
from tilecast.hub import media
from tilecast.hub.generation.forward import CACHE_NAMES, CachedForward
from tilecast.hub.programs import Programs
from tilecast.hub.records import MEDIA, as_plain, as_records
from tilecast.runtime.module import FORWARD, ImportedModel
from tilecast.runtime.options import Options

_PIXELS = "pixel_values", "image_patches"


class Runner:
    def __init__(self, model_class: type, options: Options) -> None:
        self.model_class, self.options = model_class, options
        self.programs = Programs(model_class, options)
        self._cached = CachedForward(model_class, self.programs, options.fallback)

    def forward(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = _by_name(self.model_class, args, kwargs)
        caches = [inputs.pop(name) for name in CACHE_NAMES if name in inputs]
        use_cache = inputs.pop("use_cache", None)
        cache = caches[0] if caches else None
        inputs = media.with_positions(model, inputs, cache)
        has_pixels = any(name.startswith(_PIXELS) for name in inputs)
        if has_pixels and media.takes_media(model):
            inputs = self.with_media_encoded(model, inputs)
        result = self._forward(model, inputs, use_cache, cache)
        records = inputs.get(MEDIA)
        return media.with_media_results(result, records) if isinstance(records, dict) else result

    def with_media_encoded(self, model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        def encode(name: str, given: dict[str, Any]) -> Any:
            def trace(source: Any, _: str | None) -> ImportedModel:
                source.forward = media.encoder_of(source, name, tables)
                return self._trace(source, others)

            tables, others = media.split_off_sizes(given)
            values = sorted((key, table.tolist()) for key, table in tables.items())
            return self.programs.run(model, name, others, trace, values)[0]

        return media.with_media_encoded(model, inputs, encode)

    def _forward(self, model: Any, inputs: dict[str, Any], use_cache: Any, cache: Any) -> Any:
        if use_cache or cache is not None:
            return self._with_cache(model, inputs, cache)
        inputs = as_plain(inputs)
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
        def trace(source: Any, _: str | None) -> ImportedModel:
            if "encoder_outputs" in inputs or MEDIA in inputs:
                source.forward = lambda **plain: type(source).forward(source, **as_records(plain))
            return self._trace(source, inputs)

        return self.programs.run(model, FORWARD, inputs, trace)

    def _with_cache(self, model: Any, inputs: dict[str, Any], cache: Any) -> Any:
        if not _generates(self.model_class):
            problem = f"{type(model).__name__} does not generate, so it has no KV cache"
            raise UnsupportedError(problem, fix="give it the whole sequence, without use_cache")
        if model.config.is_encoder_decoder and "encoder_outputs" not in inputs:
            names = model.main_input_name, "inputs_embeds", "attention_mask"
            source = {name: inputs[name] for name in names if name in inputs}
            inputs["encoder_outputs"] = model.get_encoder()(**source)
        return self._cached(model, as_plain(inputs), cache)

    def _trace(self, source: Any, inputs: Mapping[str, Any]) -> ImportedModel:
        check, fallback = self.options.check, self.options.fallback
        return import_module(source, inputs, check, hooks_may_record=False, fallback=fallback)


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
