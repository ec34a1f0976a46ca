"""JAX's pytrees as the nested tuples, lists and dicts that a program's signature knows."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax import tree_util

from tilecast.runtime.arguments import Parameters
from tilecast.runtime.tensors import is_tensor

_STATIC = "__static__"


class PytreeParameters(Parameters):
    """Also takes registered classes, such as Flax's dataclasses, as dicts of their fields."""

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return super().leaves(_plain(tuple(args)), _plain(dict(kwargs)))


def _plain(tree: Any) -> Any:
    if is_tensor(tree) or tree is None:
        return tree
    if isinstance(tree, tuple | list):
        return tuple(map(_plain, tree))
    if isinstance(tree, Mapping):
        return {key: _plain(item) for key, item in tree.items()}
    children, structure = tree_util.tree_flatten_with_path(tree, lambda it: it is not tree)
    if (node := structure.node_data()) is None:
        return tree
    fields = {tree_util.keystr(path, simple=True): _plain(child) for path, child in children}
    return fields | {_STATIC: repr(node[1])} if node[1] else fields
