"""Holds a caller's arguments to a function's annotations, as a vendor's bindings would."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from sys import float_info
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from tilecast.compat.refusals import BadArguments, bound

Class = TypeVar("Class", bound=type)
Function = TypeVar("Function", bound=Callable[..., Any])

_STAND_INS: dict[type, type | UnionType] = {bool: Integral | np.bool_ | NoneType, int: Integral}


def type_checked(function: Function) -> Function:
    """A wrong argument is refused by name at the call, and not when it is first used."""
    at, signature = function.__qualname__.removesuffix(".__init__"), inspect.signature(function)
    annotations = cache(lambda: get_type_hints(function))  # they may name its own class

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for name, value in bound(at, signature, *args, **kwargs).arguments.items():
            if not _fits(value, kind := annotations().get(name, Any)):
                problem = f"{name} cannot be this {type(value).__name__}"
                raise BadArguments(problem, at=at, fix=f"give {_described(kind)}")
        return function(*args, **kwargs)

    return cast(Function, checked)


def known_fields(kind: Class) -> Class:
    """For a dataclass whose fields take any value: its constructor refuses others by name."""
    members: Any = kind
    construct, signature = members.__init__, inspect.signature(members.__init__)

    @wraps(construct)
    def checked(*args: Any, **kwargs: Any) -> None:
        bound(kind.__name__, signature, *args, **kwargs)
        construct(*args, **kwargs)

    members.__init__ = checked
    return kind


def fits_a_float(value: object) -> bool:
    return isinstance(value, Real) and not (isinstance(value, int) and abs(value) > float_info.max)


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Sequence:  # an array or a tensor will do too
        is_listed = isinstance(value, Collection) and not isinstance(value, str | Mapping)
        has_items = is_listed and getattr(value, "ndim", 1) > 0
        return has_items and (parts[0] is Any or all(_fits(it, parts[0]) for it in value))
    if kind is float:
        return fits_a_float(value)
    return kind is Any or isinstance(value, _STAND_INS.get(kind, origin or kind))


def _described(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_described, parts))
    if origin is Sequence:
        return "list" if parts[0] is Any else f"list[{_described(parts[0])}]"
    if kind.__module__.startswith("tilecast.compat."):  # torch has a Module and a Tensor too
        return f"{kind.__module__.split('.')[2]}.{kind.__name__}"
    return "None" if kind is NoneType else (origin or kind).__name__
