"""The table of translations.

A translation takes the type that torch recorded for the result, then the op's arguments with
defaults filled in: values for tensors, and sizes for integers. The importer rounds and reshapes
what it gives to that type.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

Translation: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Translation)

_TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[_Function], _Function]:
    """A name is one overload, as in "max.dim", or all of them. In-place forms are included."""

    def register(function: _Function) -> _Function:
        assert _TRANSLATIONS.keys().isdisjoint(names), f"translated twice: {names}"
        _TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def translation_of(op: Any) -> Translation | None:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return None
    name, overload = op.__name__.split(".")
    if op._schema.is_mutable:
        if torch.Tag.inplace_view in op.tags or not name.endswith("_") or name.endswith("__"):
            return None
        name = name.removesuffix("_")
    return _TRANSLATIONS.get(f"{name}.{overload}") or _TRANSLATIONS.get(name)
