"""Sets of inputs and outputs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch

from tilecast.compat.pybuda.tensor import TENSORS, Tensor, as_torch
from tilecast.compat.refusals import Misuse
from tilecast.runtime.trees import flatten, items_or_fields_of, map_leaves

Inputs: TypeAlias = tuple[Any, ...] | dict[str, Any]  # by position, or by keyword


def input_set(*given: Any) -> Inputs:
    """A copy, in torch tensors, of loose tensors, of one tuple or list, or of one mapping."""
    if len(given) == 1 and isinstance(given[0], tuple | list):
        given = tuple(given[0])
    is_by_keyword = len(given) == 1 and isinstance(given[0], Mapping)
    if is_by_keyword and not all(isinstance(key, str) for key in given[0]):
        raise Misuse("the inputs have a key that is no string", fix="use the names in `forward`")
    return mapped(lambda it: as_torch(it).detach().clone(), given[0] if is_by_keyword else given)


def mapped(change: Callable[[Any], object], inputs: object) -> Inputs:
    """With each tensor changed."""
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, TENSORS) else leaf, inputs)


def flattened(tree: object) -> Iterator[Any]:
    """The tensors in it, in order."""
    leaves = flatten(tree, items_or_fields_of, "an input or output").values()
    return (leaf for leaf in leaves if isinstance(leaf, Tensor | torch.Tensor))


def called(function: Callable[..., Any], inputs: Inputs) -> Any:
    return function(**inputs) if isinstance(inputs, dict) else function(*inputs)
