"""Users' tensors to and from arrays, without needless copies and without importing torch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import ALL, BF16, BY_NAME, I16, Array, DType
from tilecast.runtime.memory import require_memory

if TYPE_CHECKING:
    import torch

Adopter: TypeAlias = Callable[[Any, str], Array]  # takes an argument and its name


class TorchArray:
    """A torch tensor that stays where it is, with what the runtime asks of an array."""

    def __init__(self, tensor: torch.Tensor, never_moves: bool = False) -> None:
        """One that `never_moves` is passed to every call, which may keep its address."""
        self.never_moves = never_moves
        self.tensor, self.shape = tensor, tuple(tensor.shape)
        self.dtype = BY_NAME[dtype_name(tensor.dtype)]
        self.size, self.nbytes = tensor.numel(), tensor.nbytes

    @staticmethod
    def of(tensor: torch.Tensor) -> Any:
        """Typed so that it may stand in for an `Array`."""
        return TorchArray(tensor)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> TorchArray:
        return TorchArray(self.tensor[index])

    def __setitem__(self, index: Any, source: Array | TorchArray) -> None:
        self.tensor[index] = as_torch(source, self.dtype)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        """On the host."""
        return np.array(to_numpy(self.tensor, "a tensor"), dtype, copy=copy or None)

    def min(self) -> np.generic:
        return np.asarray(self).min()  # torch has none for most unsigned types

    def max(self) -> np.generic:
        return np.asarray(self).max()

    def reshape(self, shape: tuple[int, ...]) -> TorchArray:
        return TorchArray(self.tensor.reshape(shape))

    def copy(self) -> TorchArray:
        """For another thread, whose work goes on the default stream."""
        if self.tensor.is_cpu:
            return TorchArray(self.tensor.clone())
        cuda, device = sys.modules["torch"].cuda, self.tensor.device
        own, default = cuda.current_stream(device), cuda.default_stream(device)
        default.wait_stream(own)
        with cuda.stream(default):
            copy = self.tensor.clone()
        own.wait_stream(default)
        return TorchArray(copy)


def is_torch(candidate: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(candidate, torch.Tensor)


def is_jax(candidate: object) -> bool:
    return (jax := sys.modules.get("jax")) is not None and isinstance(candidate, jax.Array)


def is_tensor(candidate: object) -> bool:
    return isinstance(candidate, np.ndarray) or is_torch(candidate) or is_jax(candidate)


def dtype_name(dtype: object) -> str:
    """Of a type of torch, NumPy or JAX, which all agree on it."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def adopter_for(device: str) -> Adopter:
    """How a program on that device takes its arguments."""
    return _on_host if device == "cpu" else in_place


def to_numpy(tensor: Any, name: str) -> Array:
    """Only what is on a GPU is copied."""
    if not is_torch(tensor):
        return np.asarray(tensor)
    torch = sys.modules["torch"]
    _check(tensor, name)
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BF16)
    return tensor.numpy(force=True)


def to_native(tensor: Any, name: str) -> Array:
    """As `to_numpy`, but of a supported type in this machine's byte order, and safe to copy."""
    array = to_numpy(tensor, name)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if dtype not in ALL:
        raise InputError(f"{name!r} has the unsupported type {dtype.name}")
    require_memory(array.nbytes)  # a broadcast view may stand for far more than it stores
    return array.astype(dtype, copy=False)


def to_torch(array: Array | TorchArray) -> torch.Tensor:
    torch = sys.modules["torch"]
    if isinstance(array, TorchArray):
        return array.tensor
    if array.dtype == BF16:
        return torch.from_numpy(array.view(I16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_torch(array: Array | TorchArray, dtype: DType) -> torch.Tensor:
    """To copy from. Torch takes no array that is read-only, reversed or in another byte order."""
    if isinstance(array, TorchArray):
        return array.tensor
    is_usable = array.dtype == dtype and array.flags.carray and min(array.strides, default=0) >= 0
    return to_torch(array if is_usable else np.array(array, dtype, order="C"))


def _on_host(tensor: Any, name: str) -> Array:
    if is_torch(tensor) and tensor.is_cuda:
        fix = "move it to the CPU, or compile with device='cuda'"
        raise InputError(f"{name!r} is on {tensor.device}", fix=fix)
    return to_numpy(tensor, name)


def in_place(tensor: Any, name: str) -> Array:
    """A torch tensor stays on its device."""
    if not is_torch(tensor):
        return np.asarray(tensor)
    _check(tensor, name)
    return TorchArray.of(tensor.detach())


def _check(tensor: torch.Tensor, name: str) -> None:
    if not tensor.is_cpu and not tensor.is_cuda:
        raise InputError(f"{name!r} is on {tensor.device}", fix="move it to the CPU")
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        raise InputError(f"{name!r} is a sparse or nested tensor", fix="make it dense")
    if _dtype_of(tensor.dtype) is None:
        raise InputError(f"{name!r} has the unsupported type {tensor.dtype}")


@cache
def _dtype_of(torch_dtype: torch.dtype) -> DType | None:
    return BY_NAME.get(dtype_name(torch_dtype))
