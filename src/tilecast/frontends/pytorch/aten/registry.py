"""The table of translations.

A translation takes the type that torch recorded for the result, then the op's arguments with
defaults filled in: values for tensors, and sizes for integers. The importer rounds and reshapes
what it gives to that type.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from tilecast.frontends.pytorch.internals import OpOverload
from tilecast.frontends.translations import Translation, Translations

_TRANSLATIONS = Translations()
_NAMESPACES = "aten", "tilecast", "torchvision", "transformers"
# Where and how torch would have stored a result. Its type is in the node's recorded value.
_STORAGE_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}

# A name is one overload, as in "max.dim", or all of them. In-place forms are included.
translates = _TRANSLATIONS.translates


def translation_of(op: Any) -> Translation | None:
    if not isinstance(op, OpOverload) or op.namespace not in _NAMESPACES:
        return None
    name, overload = plain_name(op), op._overloadname
    translation = _TRANSLATIONS.get(f"{name}.{overload}") or _TRANSLATIONS.get(name)
    return translation if translation and _fits(translation, op) else None


def plain_name(op: Any) -> str:
    """Without its overload, and for an in-place op that of the form which gives a new tensor."""
    name: str = op.__name__.partition(".")[0]
    if not op._schema.is_mutable:
        return name
    is_view = torch.Tag.inplace_view in op.tags and op is not torch.ops.aten.detach_.default
    return "" if is_view or not name.endswith("_") or name.endswith("__") else name[:-1]


def arguments_of(
    schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """What a translation takes after the result's type, by position and by name."""
    positional, named = [], {}
    for at, parameter in enumerate(schema.arguments):
        given = args[at] if at < len(args) else kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            positional.append(given)
        elif parameter.name not in _STORAGE_OPTIONS:
            named[parameter.name] = given
    return positional, named


@cache
def _fits(translation: Translation, op: Any) -> bool:
    """Overloads of one name may have nothing to do with tensors, or take other arguments."""
    schema = op._schema
    gives_tensors = schema.returns and all("Tensor" in str(it.type) for it in schema.returns)
    positional, named = arguments_of(schema, (), {})
    try:
        inspect.signature(translation).bind(None, *positional, **named)
    except TypeError:
        return False
    names_axes = any(
        it.name.startswith(("dim", "name")) and "str" in str(it.type) for it in schema.arguments
    )
    return bool(gives_tensors) and not names_axes
