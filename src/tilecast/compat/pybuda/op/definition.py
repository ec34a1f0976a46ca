"""How a function of `tc.ops` becomes an op of PyBuda."""

import inspect
from collections.abc import Callable
from typing import Any

from tilecast.compat.pybuda.tensor import Tensor, applied
from tilecast.compat.refusals import bound

OPS: dict[str, Callable[..., Tensor]] = {}


def pybuda_op(definition: Callable[..., Any], op_name: str = "") -> Callable[..., Tensor]:
    """The op takes a name for the call, and then the arguments of `definition`."""
    op_name = op_name or definition.__name__
    at = f"pybuda.op.{op_name}"
    name = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([name, *inspect.signature(definition).parameters.values()])

    def op(*args: Any, **kwargs: Any) -> Tensor:
        given = bound(at, signature, *args, **kwargs)
        name, *operands = given.args
        return applied(f"{at} {name!r}", definition, *operands, **given.kwargs)

    OPS[op_name] = op
    return op
