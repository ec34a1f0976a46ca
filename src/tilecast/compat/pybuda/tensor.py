"""PyBuda's tensors, and the sets of inputs and outputs that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

import torch

from tilecast.compat.refusals import Misuse, log_ignored_once, refusing
from tilecast.runtime.signature import DEEPEST_NESTING

Inputs: TypeAlias = tuple[Any, ...] | dict[str, Any]  # by position, or by keyword


class TensorShape(tuple[int, ...]):
    def get_pytorch_shape(self) -> tuple[int, ...]:
        return tuple(self)

    def as_list(self) -> list[int]:
        return list(self)


class Tensor:
    """It holds a torch tensor, or a node of a graph while a `PyBudaModule` is compiled."""

    __getattr__ = refusing("pybuda.Tensor")

    def __init__(self, content: Any) -> None:
        self._content = content

    @staticmethod
    def create_from_torch(
        torch_tensor: Any, dev_data_format: object = None, constant: bool = False
    ) -> Tensor:
        _log_format(dev_data_format)
        return Tensor(torch_tensor)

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

    def detach(self) -> Tensor:
        return Tensor(self.value().detach())

    def __add__(self, other: Any) -> Tensor:
        return _apply("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return _apply("Subtract", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return _apply("Multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"PyBuda Tensor: {self._content}"


class Parameter(Tensor):
    """Made of a torch tensor, or of sizes, and then given its value later."""

    def __init__(
        self,
        *tensor_or_sizes: Any,
        requires_grad: bool = True,
        name: str | None = None,
        dev_data_format: object = None,
    ) -> None:
        _log_format(dev_data_format)
        first = tensor_or_sizes[0] if tensor_or_sizes else None
        is_given = isinstance(first, torch.Tensor)
        super().__init__(first if is_given else torch.empty(*tensor_or_sizes, device="meta"))

    def set_value(self, value: Any) -> None:
        self._content = value.value() if isinstance(value, Tensor) else value

    def set_data_format(self, data_format: object) -> None:
        _log_format(data_format)


def input_set(*given: Any) -> Inputs:
    """A copy, in torch tensors, of loose tensors, of one tuple or list, or of one mapping."""
    if len(given) == 1 and isinstance(given[0], tuple | list):
        given = tuple(given[0])
    is_by_keyword = len(given) == 1 and isinstance(given[0], Mapping)
    return mapped(_own_copy, given[0] if is_by_keyword else given)


def mapped(change: Callable[[Any], Any], item: Any, depth: int = DEEPEST_NESTING) -> Any:
    if depth == 0:
        raise Misuse(f"an input is nested over {DEEPEST_NESTING} deep")
    if isinstance(item, Mapping):
        return {key: mapped(change, it, depth - 1) for key, it in item.items()}
    if isinstance(item, tuple | list):
        return tuple(mapped(change, it, depth - 1) for it in item)
    return change(item) if isinstance(item, Tensor | torch.Tensor) else item


def flattened(item: Any) -> Iterator[Any]:
    """The tensors in it, in order."""
    if isinstance(item, Tensor | torch.Tensor):
        yield item
    elif isinstance(item, Mapping | tuple | list):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from flattened(part)
    elif is_dataclass(item):
        yield from flattened([getattr(item, field.name) for field in fields(item)])


def called(function: Callable[..., Any], inputs: Inputs) -> Any:
    return function(**inputs) if isinstance(inputs, dict) else function(*inputs)


def _own_copy(tensor: Any) -> Any:
    return (tensor.value() if isinstance(tensor, Tensor) else tensor).detach().clone()


def _log_format(data_format: object) -> None:
    if data_format is not None:
        log_ignored_once("pybuda", {"dev_data_format": data_format})


def _apply(name: str, *operands: Any) -> Tensor:
    from tilecast.compat.pybuda import op  # which is written in terms of this file

    return getattr(op, name)("", *operands)
