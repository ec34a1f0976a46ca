"""Where an op of a `PyBudaModule` goes: into the graph being built, or else to eager tensors."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any

import tilecast as tc
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.compat.refusals import bound, reported
from tilecast.frontends.builder.graph import Graph, GraphNode

_weight_of: ContextVar[Callable[[Tensor], GraphNode] | None] = ContextVar("weight_of", default=None)


@contextmanager
def building(graph: Graph) -> Iterator[None]:
    """Each tensor with a value that an op reads becomes one weight of the graph."""
    numbers = count()
    token = _weight_of.set(cache(lambda it: graph.weight(f"weight {next(numbers)}", it.value())))
    try:
        yield
    finally:
        _weight_of.reset(token)


def pybuda_op(definition: Callable[..., Any], op_name: str = "") -> Callable[..., Tensor]:
    """A function of `tc.ops` as an op of PyBuda, whose first argument names the call."""
    at = f"pybuda.op.{op_name or definition.__name__}"
    name = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([name, *inspect.signature(definition).parameters.values()])

    def op(*args: Any, **kwargs: Any) -> Tensor:
        given = bound(at, signature, *args, **kwargs)
        name, *operands = given.args
        with reported(f"{at} {name!r}"):
            keywords = {key: operand(it) for key, it in given.kwargs.items()}
            result = definition(*map(operand, operands), **keywords)
        if isinstance(result, Tensor):
            return result
        return Tensor(result if isinstance(result, GraphNode) else result.torch())

    return op


def operand(argument: Any) -> Any:
    """As `tc.ops` takes it."""
    if not isinstance(argument, Tensor):
        return argument
    if isinstance(argument._content, GraphNode):
        return argument._content
    weight_of = _weight_of.get()
    return weight_of(argument) if weight_of else tc.tensor(argument.value())
