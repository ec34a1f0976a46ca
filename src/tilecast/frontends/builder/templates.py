"""Arguments and results with their tensors taken out: hashable, so that they can key a cache."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.runtime.arguments import DEEPEST_NESTING
from tilecast.runtime.tensors import is_tensor

HOLE = "tensor"  # every other template is a pair of a type and its content
MAKE_AN_OPERAND = "make it with `tc.tensor`, or with a graph's `input` or `weight`"

_PLAIN = frozenset({int, bool, str, type(None)})


class Leaf:
    """A tensor in any of its forms. It leaves a hole in a template."""

    __slots__ = ()


def template_of(item: Any, leaves: list[Any], depth: int = DEEPEST_NESTING) -> Hashable:
    """A key for all in `item` but its tensors, which are added to `leaves`.

    Types are part of the key: Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but ops do not.
    """
    if isinstance(item, Leaf):
        leaves.append(item)
        return HOLE
    kind: Any = type(item)
    if kind in _PLAIN:
        return kind, item
    if kind is float:
        return float, item.hex()
    if depth == 0:
        raise InputError(f"an argument is nested over {DEEPEST_NESTING} deep")
    if isinstance(item, tuple | list):
        parts = tuple([template_of(it, leaves, depth - 1) for it in item])
        return (list if kind is list else tuple), parts
    if kind is dict:
        return dict, template_of([*item.items()], leaves, depth - 1)
    if kind is slice:
        return slice, template_of((item.start, item.stop, item.step), leaves, depth - 1)
    if isinstance(item, np.generic):
        return template_of(item.item(), leaves, depth - 1)
    if is_tensor(item) or not isinstance(item, Hashable):
        raise InputError(f"an op cannot take {kind.__name__}", fix=MAKE_AN_OPERAND)
    return object, item


def filled(template: Any, leaves: Iterator[Any]) -> Any:
    """What `template_of` took apart, with other tensors."""
    if template == HOLE:
        return next(leaves)
    kind, content = template
    if kind is tuple or kind is list:
        return kind(filled(it, leaves) for it in content)
    if kind is dict:
        return dict(filled(content, leaves))
    if kind is slice:
        return slice(*filled(content, leaves))
    return float.fromhex(content) if kind is float else content


def taken_apart(item: Any) -> tuple[Hashable, list[Any]]:
    """The template of `item`, and its tensors."""
    leaves: list[Any] = []
    return template_of(item, leaves), leaves
