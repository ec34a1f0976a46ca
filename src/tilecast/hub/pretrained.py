"""Transformers models whose forward pass runs as compiled programs."""

import copy
import functools
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tilecast.compiler import compile
from tilecast.errors import InputError, ModelError, OptionError, UnsupportedError
from tilecast.frontends.keywords import checked_options
from tilecast.hub.loading import load, load_model
from tilecast.runtime.program import Program
from tilecast.runtime.tensors import is_tensor


def from_pretrained(
    name_or_folder: str | os.PathLike[str], *, head: str | None = None, **options: Any
) -> Any:
    """Load a Hugging Face model in float32, to call or to give to `transformers.pipeline`.

    `head` names a transformers class, such as "AutoModel"; by default it is the one that the
    checkpoint was saved from. `options` are those of `compile`. The first call with each set of
    arguments compiles a program, which `.programs` then lists.
    """
    options = checked_options(options)
    name = str(name_or_folder)
    model = load_model(
        _class_name(load("AutoConfig", name), head), name, trained=head != "AutoModel"
    )

    # A shallow copy keeps the class, the config and the helpers that pipelines rely on.
    stand_in = copy.copy(model)
    stand_in.programs = []
    stand_in.forward = _compiling(model, options, stand_in.programs)
    stand_in.generate = _refuse_to_generate
    stand_in._apply = functools.partial(_refuse_to_convert, stand_in)
    return stand_in


def _class_name(config: Any, head: str | None) -> str:
    import transformers

    def is_model(name: object) -> bool:
        found = getattr(transformers, str(name), None)
        is_auto = str(name).startswith("AutoModel")
        return isinstance(found, type) and (
            is_auto or issubclass(found, transformers.PreTrainedModel)
        )

    if head is not None and not is_model(head):
        raise OptionError(f"head is {head!r}", fix="name a class of transformers, like 'AutoModel'")
    saved, *_ = config.architectures or ["AutoModel"]
    if head is None and not is_model(saved):
        problem = f"the model was saved from {saved}, which transformers does not have"
        raise ModelError(problem, fix="name a class with head=")
    return head or saved


def _compiling(model: Any, options: dict[str, Any], programs: list[Program]) -> Callable[..., Any]:
    signature = inspect.signature(model.forward)
    by_kind: dict[str, Program] = {}
    lock = threading.Lock()

    @functools.wraps(model.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        inputs = _by_name(signature, args, kwargs)
        kind = repr(_kind_of(inputs))
        with lock:
            if kind not in by_kind:
                by_kind[kind] = compile(model, inputs, **options)
                programs.append(by_kind[kind])
        return by_kind[kind](**inputs)

    return forward


def _by_name(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    try:
        named = signature.bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model: {error}") from None
    positional = dict(zip(named, args, strict=False))
    if kwargs.get("use_cache"):
        raise UnsupportedError("a key/value cache is not available", fix="leave out use_cache")
    given = (positional | kwargs).items()
    return {name: it for name, it in given if it is not None and name != "use_cache"}


def _kind_of(argument: Any) -> Any:
    """What a program is specific to: all but the sizes of tensors and the width of integers."""
    if isinstance(argument, Mapping):
        return sorted((str(name), _kind_of(it)) for name, it in argument.items())
    if isinstance(argument, tuple | list):
        return list(map(_kind_of, argument))
    return (
        ("tensor", argument.ndim, "float" in str(argument.dtype))
        if is_tensor(argument)
        else argument
    )


def _refuse_to_generate(*_: Any, **__: Any) -> NoReturn:
    fix = "call the model for its logits, or generate with transformers' own model"
    raise UnsupportedError("generation is not available in this version", fix=fix)


def _refuse_to_convert(model: Any, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
    """`.to`, `.half` and the like come here. Compiled programs would not follow them."""
    import torch

    converted = convert(torch.empty(0, dtype=torch.float32))
    if converted.dtype != torch.float32 or not converted.is_cpu:
        problem = f"a compiled model cannot move to {converted.dtype} on {converted.device}"
        raise OptionError(problem, fix="give device= or precision= to from_pretrained")
    return model
