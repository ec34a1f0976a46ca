"""JAX's pytrees as the nested tuples, lists and dicts that a program's signature knows."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from jax import tree_util

from tilecast.runtime.arguments import Parameters
from tilecast.runtime.tensors import is_tensor
from tilecast.runtime.trees import Children, fold, items_of

_STATIC = "__static__"


class PytreeParameters(Parameters):
    """Also takes registered classes, such as Flax's dataclasses, as dicts of their fields."""

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return super().leaves(_plain(args), _plain(kwargs))


def _plain(tree: object) -> Any:
    def join(node: object, parts: dict[Hashable, object]) -> object:
        return tuple(parts.values()) if isinstance(node, tuple | list) else parts

    return fold(tree, lambda _, leaf: leaf, join, _children_of)


def _children_of(node: object) -> Children:
    if is_tensor(node) or node is None:
        return None
    if (items := items_of(node)) is not None:
        return items
    children, structure = tree_util.tree_flatten_with_path(node, lambda it: it is not node)
    if (registered := structure.node_data()) is None:
        return None
    _, static = registered
    fields = [(tree_util.keystr(path, simple=True), child) for path, child in children]
    return [*fields, (_STATIC, repr(static))] if static else fields
