"""Users' tensors to and from NumPy, without copying and without importing torch."""

import sys
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import BF16, BY_NAME, I16, Array


def is_torch(candidate: object) -> bool:
    return "torch" in sys.modules and isinstance(candidate, sys.modules["torch"].Tensor)


def is_jax(candidate: object) -> bool:
    return "jax" in sys.modules and isinstance(candidate, sys.modules["jax"].Array)


def is_tensor(candidate: object) -> bool:
    return isinstance(candidate, np.ndarray) or is_torch(candidate) or is_jax(candidate)


def to_numpy(tensor: Any, name: str) -> Array:
    if not is_torch(tensor):
        return np.asarray(tensor)
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise InputError(f"{name!r} is on {tensor.device}", fix="move it to the CPU")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InputError(f"{name!r} is a sparse or nested tensor", fix="make it dense")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BF16)
    if str(tensor.dtype).removeprefix("torch.") not in BY_NAME:
        raise InputError(f"{name!r} has the unsupported type {tensor.dtype}")
    return tensor.numpy(force=True)


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == BF16:
        return torch.from_numpy(array.view(I16)).view(torch.bfloat16)
    return torch.from_numpy(array)
