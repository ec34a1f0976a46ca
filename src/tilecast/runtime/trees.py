"""Walks trees: nested tuples, lists, dicts and records, as in arguments and results."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias, TypeVar

from tilecast.errors import InputError

DEEPEST_NESTING = 32  # which also stops a tree that contains itself

Path: TypeAlias = tuple[Hashable, ...]  # the keys and positions that lead from the root
Children: TypeAlias = Iterable[tuple[Hashable, object]] | None  # None for a leaf
T = TypeVar("T")


def items_of(node: object) -> Children:
    """The children of a tuple, a list or a mapping."""
    if isinstance(node, (tuple, list)):
        return enumerate(node)
    return node.items() if isinstance(node, Mapping) else None


def items_or_fields_of(node: object) -> Children:
    """Also those of a dataclass. One that is a mapping too, as a `ModelOutput` is, gives items."""
    if is_dataclass(node) and not isinstance(node, Mapping | type):
        return ((field.name, getattr(node, field.name)) for field in fields(node))
    return items_of(node)


def fold(
    tree: object,
    on_leaf: Callable[[Path, Any], T],
    join: Callable[[Any, dict[Hashable, T]], T],
    children_of: Callable[[object], Children] = items_of,
    name: str = "an argument",
    path: Path = (),
) -> T:
    """Reduce a tree from its leaves up, in order. `name` is what an error calls the tree.

    `join` takes a container, and what each of its children gave, by key or position.
    """
    if (children := children_of(tree)) is None:
        return on_leaf(path, tree)
    if len(path) == DEEPEST_NESTING:
        raise InputError(f"{name} is nested over {DEEPEST_NESTING} deep")
    parts = {}
    for key, child in children:
        parts[key] = fold(child, on_leaf, join, children_of, name, (*path, key))
    return join(tree, parts)


def flatten(
    tree: object, children_of: Callable[[object], Children] = items_of, name: str = "an argument"
) -> dict[Path, Any]:
    """Each leaf by its path, in order."""
    leaves: dict[Path, Any] = {}
    fold(tree, leaves.__setitem__, lambda *_: None, children_of, name)
    return leaves


def map_leaves(change: Callable[[Any], object], tree: object) -> Any:
    """A copy with each leaf changed. Sequences keep their types, and mappings become dicts."""
    return fold(tree, lambda _, leaf: change(leaf), _rebuild)


def _rebuild(container: object, parts: dict[Hashable, object]) -> object:
    if not isinstance(container, tuple | list):
        return parts
    return getattr(container, "_make", type(container))([*parts.values()])
