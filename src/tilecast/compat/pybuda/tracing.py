"""Where an op of a `PyBudaModule` goes: into the graph being built, or else to eager tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any

import tilecast as tc
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.frontends.builder.graph import Graph, Node

_weight_of: ContextVar[Callable[[Tensor], Node] | None] = ContextVar("weight_of", default=None)


@contextmanager
def building(graph: Graph) -> Iterator[None]:
    """Each tensor with a value that an op reads becomes one weight of the graph."""
    numbers = count()
    token = _weight_of.set(cache(lambda it: graph.weight(f"weight {next(numbers)}", it.value())))
    try:
        yield
    finally:
        _weight_of.reset(token)


def pybuda_op(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """A function of `tc.ops` as an op of PyBuda, whose first argument names the call."""

    def op(name: str, *args: Any, **kwargs: Any) -> Tensor:
        result = function(*map(_operand, args), **{k: _operand(it) for k, it in kwargs.items()})
        return Tensor(result if isinstance(result, Node) else result.torch())

    return op


def _operand(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    if isinstance(argument._content, Node):
        return argument._content
    weight_of = _weight_of.get()
    return weight_of(argument) if weight_of else tc.tensor(argument.value())
