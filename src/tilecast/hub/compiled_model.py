"""A transformers model under a subclass of its own class, whose forward pass runs programs."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilecast.errors import ModelError, OptionError, UnsupportedError
from tilecast.extras import require_extra
from tilecast.hub.generation.forward import CACHE_NAMES
from tilecast.hub.media import PREPARE
from tilecast.hub.runner import Runner
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program


def compiled_copy(model: Any, options: Options) -> Any:
    """It shares the model's layers and config."""
    source = model.__wrapped__ if isinstance(model, CompiledModel) else model
    if "forward" in vars(source):
        problem = "the model's forward method was replaced, and the new one would not be compiled"
        raise UnsupportedError(problem, fix="use tilecast.compile, or replace it afterwards")
    copy = _blank(type(source), options)
    vars(copy).update(vars(source))
    if copy.can_generate():
        copy.generation_config.cache_implementation = None
    return copy


class CompiledModel:
    """What a compiled model has beyond its class. Its attributes are those of the model alone."""

    _runner: Runner

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(model)(config)` builds an ordinary model."""
        return cls.__bases__[-1](*args, **kwargs)

    @property
    def programs(self) -> list[Program]:
        return self._runner.programs.listed(self)

    @property
    def __wrapped__(self) -> Any:
        """The same model as transformers runs it, which `verify` compares programs with."""
        return _twin(self, type(self).__bases__[-1])

    @property
    def _is_replica(self) -> bool:
        """`tc.compile` traces a copy of a module's attributes alone, which has no runner."""
        return not hasattr(self, "_runner")

    def get_encoder(self: Any, *args: Any, **kwargs: Any) -> Any:
        encoder = self.__wrapped__.get_encoder(*args, **kwargs)
        has_program = self.config.is_encoder_decoder and not self._is_replica
        if not has_program or encoder is not self.__wrapped__.get_encoder():
            return self if vars(encoder) is vars(self) else encoder
        compiled = _twin(encoder, _encoder_class(encoder.__class__))
        object.__setattr__(compiled, "_whole", self)
        return compiled

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.__wrapped__.load_state_dict(*args, **kwargs)
        finally:  # torch loads what it can before it complains
            self._runner.programs.listed(self)  # brings those that the user holds up to date

    def train(self, mode: bool = True) -> Any:
        if mode:
            raise ModelError("a compiled model cannot train", fix="train the one from transformers")
        self.__wrapped__.train(False)  # layers that are added start in training mode
        return self

    def _apply(self, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
        """`.to`, `.half` and the like come here. Programs keep to their own options."""
        converted = convert(torch.empty(0, dtype=torch.float32))
        is_taken = converted.is_cpu or (converted.is_cuda and self._runner.options.device != "cpu")
        if converted.dtype != torch.float32 or not is_taken:
            problem = f"a compiled model cannot move to {converted.dtype} on {converted.device}"
            raise OptionError(problem, fix="give device= or precision= to from_pretrained")
        return self

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        """For `pickle` and `copy`. The new model compiles its own programs."""
        return _blank, (self._runner.model_class, self._runner.options), self.__getstate__()


def _blank(model_class: type, options: Options) -> Any:
    """A compiled model that has no attributes yet."""
    model: Any = object.__new__(_compiled_class(model_class))
    object.__setattr__(model, "_runner", Runner(model_class, options))
    return model


@functools.cache
def _compiled_class(model_class: Any) -> type:
    @functools.wraps(model_class.forward)  # transformers reads the signature
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_replica:
            return model_class.forward(self, *args, **kwargs)
        return self._runner.forward(self, args, kwargs)

    methods: dict[str, Any] = {"forward": forward}
    if hasattr(model_class, "generate"):
        methods["generate"] = _on_one_torch_thread(model_class.generate)
    if hasattr(model_class, PREPARE):
        methods[PREPARE] = lambda self, inputs: self._runner.with_media_encoded(self, inputs)
    if hasattr(model_class, "_postprocess_outputs"):
        methods["_postprocess_outputs"] = _without_cache(model_class._postprocess_outputs)
    return _subclass((CompiledModel, model_class), "_runner", methods)


@functools.cache
def _encoder_class(encoder_class: Any) -> type:
    """For the encoder alone, as `generate` calls it. Its hooks are in its program."""

    @functools.wraps(encoder_class.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._whole._runner.encode(self._whole, encoder_class, args, kwargs)

    def reduce(self: Any, protocol: Any) -> tuple[Any, ...]:
        return CompiledModel.get_encoder, (self._whole,)

    methods = {"forward": forward, "__call__": forward, "__reduce_ex__": reduce}
    return _subclass((encoder_class,), "_whole", methods)


def _subclass(bases: tuple[type, ...], slot: str, methods: dict[str, Any]) -> type:
    """Named as the last base is, since transformers looks classes up by their names."""
    names = {it: getattr(bases[-1], it) for it in ("__module__", "__qualname__", "__doc__")}
    return type(bases[-1].__name__, bases, {**names, "__slots__": (slot,), **methods})


def _twin(module: Any, twin_class: type) -> Any:
    """An object of another class with the very same attributes: a change to one changes both."""
    twin: Any = object.__new__(twin_class)
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def _without_cache(postprocess: Callable[..., Any]) -> Callable[..., Any]:
    """Whisper takes its results apart by sequence, and could not read a compiled cache."""

    def stripped(self: Any, seek_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_tensor(seek_outputs):
            kept = {name: it for name, it in seek_outputs.items() if name not in CACHE_NAMES}
            seek_outputs = type(seek_outputs)(**kept)
        return postprocess(self, seek_outputs, *args, **kwargs)

    return stripped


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
