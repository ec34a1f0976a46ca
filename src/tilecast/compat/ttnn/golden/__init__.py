"""Golden functions: what each op means, written on torch and with none of tilecast's kernels."""

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import torch

from tilecast.compat import ttnn
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.calls import function, with_keywords
from tilecast.compat.ttnn.golden import attention, elementwise, images, layers, movement
from tilecast.compat.ttnn.golden.elementwise import ttnn_dtype_to_torch_dtype
from tilecast.compat.ttnn.operation import SHARED_OPTIONS

__all__ = ["attach_golden_function", "get_golden_function", "ttnn_dtype_to_torch_dtype"]

Golden: TypeAlias = Callable[..., Any]

# By the op's name within the package.
TABLE: dict[str, Golden] = {
    name: golden
    for family in (attention, elementwise, images, layers, movement)
    for name, golden in family.TABLE.items()
}


def get_golden_function(operation: Any) -> Golden:
    if (golden := getattr(operation, "golden_function", None)) is None:
        name = getattr(operation, "python_fully_qualified_name", repr(operation))
        refuse(f"a golden function of {name}")
    return golden


def attach_golden_function(operation: Any, golden_function: Golden | None) -> None:
    operation.golden_function = golden_function


def attach() -> None:
    for name, golden in TABLE.items():
        operation = reduce(getattr, name.split("."), ttnn)
        attach_golden_function(operation, _like_its_op(name, golden))


def _like_its_op(name: str, golden: Golden) -> Golden:
    """It takes its op's spellings and shared options. As in ttnn, other keywords do nothing."""
    own = inspect.signature(golden).parameters

    def definition(**given: Any) -> Any:
        result = golden(**{key: value for key, value in given.items() if key in own})
        if given.get("dtype") is not None and torch.is_tensor(result):
            return result.to(ttnn_dtype_to_torch_dtype(given["dtype"]))
        return result

    at = f"the golden function of ttnn.{name}"
    return function(with_keywords(definition, own, SHARED_OPTIONS), at, is_lenient=True)
