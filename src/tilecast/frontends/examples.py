"""The example inputs that `compile` and `verify` take."""

from collections.abc import Mapping
from typing import Any

from tilecast.errors import InputError
from tilecast.runtime.tensors import is_tensor


def split_example(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments by position and by keyword. A lone tensor is the only argument."""
    if is_tensor(inputs):
        return (inputs,), {}
    if not isinstance(inputs, tuple | list | Mapping):
        problem = f"an example of the inputs is needed, and this is {type(inputs).__name__}"
        raise InputError(problem, fix="pass a tuple by position, or a mapping by keyword")
    return ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})
