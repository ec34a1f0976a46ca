"""Arguments and results with their tensors taken out: hashable, so that they can key a cache."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.runtime.tensors import is_tensor
from tilecast.runtime.trees import Children, fold

HOLE = "tensor"  # every other template is a pair of a type and its content
MAKE_AN_OPERAND = "make it with `tc.tensor`, or with a graph's `input` or `weight`"

_PLAIN = frozenset({int, bool, str, type(None)})
_CONTAINERS = frozenset({tuple, list, dict, slice})


class Leaf:
    """A tensor in any of its forms. It leaves a hole in a template."""

    __slots__ = ()


def template_of(item: Any, leaves: list[Any]) -> Hashable:
    """A key for all in `item` but its tensors, which are added to `leaves`.

    Types are part of the key: Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but ops do not.
    """
    if isinstance(item, Leaf):
        leaves.append(item)
        return HOLE
    kind: type = type(item)
    if kind in _PLAIN:
        return kind, item
    if kind is float:
        return float, item.hex()
    if kind in _CONTAINERS or isinstance(item, tuple | list):
        return fold(item, lambda _, leaf: template_of(leaf, leaves), _join, _children_of)
    if isinstance(item, np.generic) and not isinstance(plain := item.item(), np.generic):
        return template_of(plain, leaves)
    if is_tensor(item) or not isinstance(item, Hashable):
        raise InputError(f"an op cannot take {kind.__name__}", fix=MAKE_AN_OPERAND)
    return object, item


def _children_of(node: object) -> Children:
    """Those of a dict are its pairs, so that the types of its keys count too."""
    if isinstance(node, (tuple, list)):
        return enumerate(node)
    if type(node) is dict:
        return enumerate(node.items())
    return enumerate((node.start, node.stop, node.step)) if type(node) is slice else None


def _join(container: object, parts: dict[Hashable, Hashable]) -> Hashable:
    kind: type = type(container)
    return (kind if kind in _CONTAINERS else tuple), tuple(parts.values())


def filled(template: Any, leaves: Iterator[Any]) -> Any:
    """What `template_of` took apart, with other tensors."""
    if template == HOLE:
        return next(leaves)
    kind, content = template
    if kind in _CONTAINERS:
        parts = [filled(part, leaves) for part in content]
        return slice(*parts) if kind is slice else kind(parts)
    return float.fromhex(content) if kind is float else content


def taken_apart(item: Any) -> tuple[Hashable, list[Any]]:
    """The template of `item`, and its tensors."""
    leaves: list[Any] = []
    return template_of(item, leaves), leaves
