"""PyBuda's tensors, and the sets of inputs and outputs that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Self, TypeAlias

import numpy as np
import torch

from tilecast.compat.refusals import Misuse, log_ignored_once, refuse, refusing, reported
from tilecast.compat.signatures import type_checked
from tilecast.runtime.memory import require_memory
from tilecast.runtime.trees import flatten, items_or_fields_of, map_leaves

Inputs: TypeAlias = tuple[Any, ...] | dict[str, Any]  # by position, or by keyword


class TensorShape(tuple[int, ...]):
    """PyBuda calls the last four dimensions w, z, r and c."""

    __getattr__ = refusing("pybuda.TensorShape")

    w, z, r, c = (property(itemgetter(at)) for at in range(-4, 0))
    dims = property(tuple)

    def get_pytorch_shape(self) -> tuple[int, ...]:
        return tuple(self)

    def as_list(self) -> list[int]:
        return list(self)


class Tensor:
    """It holds a torch tensor, or a node of a graph while a `PyBudaModule` is compiled."""

    __getattr__ = refusing("pybuda.Tensor")

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    @type_checked
    def create_from_torch(
        cls, torch_tensor: Any, dev_data_format: object = None, constant: bool = False
    ) -> Self:
        _log_format(dev_data_format)
        return cls(as_torch(torch_tensor))

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._content.shape)

    @property
    def pt_data_format(self) -> Any:
        return self.value().dtype

    def has_value(self) -> bool:
        return isinstance(self._content, torch.Tensor) and not self._content.is_meta

    def value(self) -> Any:
        if not self.has_value():
            raise Misuse("this tensor has no value yet")
        return self._content

    to_pytorch = value

    def to_framework(self, framework: str) -> Any:
        if framework != "pytorch":
            refuse(f"pybuda.Tensor.to_framework({framework!r})")
        return self.value()

    def clone(self) -> Tensor:
        return Tensor(self.value().clone())

    def detach(self) -> Tensor:
        return Tensor(self.value().detach())

    def __add__(self, other: Any) -> Tensor:
        return _apply("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return _apply("Subtract", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return _apply("Subtract", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return _apply("Multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"PyBuda Tensor: {self._content}"


class Parameter(Tensor):
    """Made of a torch tensor, or of sizes, and then given its value later."""

    @type_checked
    def __init__(
        self,
        *tensor_or_sizes: Any,
        requires_grad: bool = True,
        name: str | None = None,
        dev_data_format: object = None,
    ) -> None:
        _log_format(dev_data_format)
        self.requires_grad = requires_grad
        if tensor_or_sizes and isinstance(tensor_or_sizes[0], _TENSORS):
            super().__init__(as_torch(tensor_or_sizes[0]))
        else:
            with reported("pybuda.Parameter", RuntimeError):
                super().__init__(torch.empty(*tensor_or_sizes, device="meta"))

    def set_value(self, value: Any) -> None:
        self._content = as_torch(value)

    def set_data_format(self, data_format: object) -> None:
        _log_format(data_format)


_TENSORS = (Tensor, torch.Tensor, np.ndarray)


def as_torch(tensor: Any) -> Any:
    if not isinstance(tensor, _TENSORS):
        raise Misuse(f"{type(tensor).__name__} is no tensor", fix="give a torch tensor")
    if isinstance(tensor, np.ndarray):
        require_memory(tensor.nbytes)
        with reported("a NumPy array"):
            return torch.from_numpy(tensor.copy())
    return tensor.value() if isinstance(tensor, Tensor) else tensor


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
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, _TENSORS) else leaf, inputs)


def flattened(tree: object) -> Iterator[Any]:
    """The tensors in it, in order."""
    leaves = flatten(tree, items_or_fields_of, "an input or output").values()
    return (leaf for leaf in leaves if isinstance(leaf, Tensor | torch.Tensor))


def called(function: Callable[..., Any], inputs: Inputs) -> Any:
    return function(**inputs) if isinstance(inputs, dict) else function(*inputs)


def _log_format(data_format: object) -> None:
    if data_format is not None:
        log_ignored_once("pybuda", {"dev_data_format": data_format})


def _apply(name: str, *operands: Any) -> Tensor:
    from tilecast.compat.pybuda import op  # which is written in terms of this file

    return getattr(op, name)("", *operands)
