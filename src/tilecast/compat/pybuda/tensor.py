"""PyBuda's tensors. An op on them goes into the graph being built, or else runs eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch

import tilecast as tc
from tilecast.compat.refusals import Misuse, log_ignored_once, refuse, refusing, reported
from tilecast.compat.signatures import type_checked
from tilecast.frontends.builder.graph import Graph, GraphNode
from tilecast.runtime.memory import require_memory

__getattr__ = refusing("pybuda.tensor")

_weight_of: ContextVar[Callable[[Tensor], GraphNode] | None] = ContextVar("weight_of", default=None)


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
        return applied("pybuda.op.Add", tc.ops.add, self, other)

    def __sub__(self, other: Any) -> Tensor:
        return applied("pybuda.op.Subtract", tc.ops.subtract, self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return applied("pybuda.op.Subtract", tc.ops.subtract, other, self)

    def __mul__(self, other: Any) -> Tensor:
        return applied("pybuda.op.Multiply", tc.ops.multiply, self, other)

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
        if tensor_or_sizes and isinstance(tensor_or_sizes[0], TENSORS):
            super().__init__(as_torch(tensor_or_sizes[0]))
        else:
            with reported("pybuda.Parameter", RuntimeError):
                super().__init__(torch.empty(*tensor_or_sizes, device="meta"))

    def set_value(self, value: Any) -> None:
        self._content = as_torch(value)

    def set_data_format(self, data_format: object) -> None:
        _log_format(data_format)


TENSORS = (Tensor, torch.Tensor, np.ndarray)


def as_torch(tensor: Any) -> Any:
    if not isinstance(tensor, TENSORS):
        raise Misuse(f"{type(tensor).__name__} is no tensor", fix="give a torch tensor")
    if isinstance(tensor, np.ndarray):
        require_memory(tensor.nbytes)
        with reported("a NumPy array"):
            return torch.from_numpy(tensor.copy())
    return tensor.value() if isinstance(tensor, Tensor) else tensor


@contextmanager
def building(graph: Graph) -> Iterator[None]:
    """Each tensor with a value that an op reads becomes one weight of the graph."""
    numbers = count()
    token = _weight_of.set(cache(lambda it: graph.weight(f"weight {next(numbers)}", it.value())))
    try:
        yield
    finally:
        _weight_of.reset(token)


def operand(argument: Any) -> Any:
    """As `tc.ops` takes it."""
    if not isinstance(argument, Tensor):
        return argument
    if isinstance(argument._content, GraphNode):
        return argument._content
    weight_of = _weight_of.get()
    return weight_of(argument) if weight_of else tc.tensor(argument.value())


def applied(at: str, definition: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tensor:
    """The result of a function of `tc.ops`."""
    with reported(at):
        keywords = {key: operand(value) for key, value in kwargs.items()}
        result = definition(*map(operand, args), **keywords)
    if isinstance(result, Tensor):
        return result
    return Tensor(result if isinstance(result, GraphNode) else result.torch())


def _log_format(data_format: object) -> None:
    if data_format is not None:
        log_ignored_once("pybuda", {"dev_data_format": data_format})
