"""What runs a call's steps: a GPU, or Triton's interpreter in its place."""

import math
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch

from tilecast.backends.cuda.kernels.library import Variant
from tilecast.errors import ResourceError, first_line
from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType
from tilecast.runtime.concurrency import Mutex
from tilecast.runtime.tensors import TorchArray

Work: TypeAlias = Callable[[], object]  # queues something on the device
Fetch: TypeAlias = Callable[[], list[list[int]]]  # waits for a copy to reach the host
Launcher: TypeAlias = Callable[[int, Sequence[Any]], None]  # takes a count of programs

# Torch, its libraries and Triton all raise a plain RuntimeError for most of these.
_FROM_CUDA = re.compile("CUDA|cuDNN|CUDNN|CUBLAS")


class DeviceArena:
    """The memory of every call on one device. Calls take turns, so they can share it."""

    def __init__(self, device: "Device") -> None:
        self._device, self.block = device, device.allocate(0)
        # Each program's recordings, which hold addresses in the block. Until one is made, a count
        # of launches stands in its place.
        self.recordings: weakref.WeakKeyDictionary[object, dict[Hashable, Work | int]]
        self.recordings = weakref.WeakKeyDictionary()

    def reserve(self, size: int) -> None:
        if size > self.block.numel():
            self._device.drain()
            self.recordings.clear()
            self.block = self._device.allocate(0)  # free the old block first
            self.block = self._device.allocate(size)


class Device(ABC):
    description: str
    place: torch.device
    probe_size: int  # the side of a matrix that is large enough to measure its speed

    def __init__(self) -> None:
        self._mutex, self._launchers = Mutex(), dict[Variant, Launcher]()
        self._arena: Callable[[], DeviceArena | None] = lambda: None

    def zeros(self, shape: Sequence[int], dtype: DType) -> Array:
        """For state and eager tensors, which their callers keep."""
        with self.turn():
            return TorchArray.of(self.empty(shape, dtype).zero_())

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The methods below are called inside a turn. What it queues follows the turn before."""
        # Tensors made in inference mode could not be written to outside it.
        with (
            self._mutex.held,
            device_errors(),
            self._in_order(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield

    def arena(self) -> DeviceArena:
        """It is freed with the last program that holds it."""
        arena = self._arena() or DeviceArena(self)
        self._arena = weakref.ref(arena)
        return arena

    def launchers(self, variants: Collection[Variant]) -> dict[Variant, Launcher]:
        missing = [variant for variant in variants if variant not in self._launchers]
        self._launchers.update(zip(missing, self._load(missing), strict=True))
        return self._launchers

    def empty(self, shape: Sequence[int], dtype: DType) -> torch.Tensor:
        """A tensor for the caller."""
        self._require(math.prod(shape) * dtype.itemsize)
        return torch.empty(tuple(shape), dtype=getattr(torch, dtype.name), device=self.place)

    @abstractmethod
    def allocate(self, size: int) -> torch.Tensor:
        """Bytes that we keep, for use in any later turn."""

    @abstractmethod
    def convolve(
        self, op: ops.Convolution, x: torch.Tensor, filters: torch.Tensor, out: torch.Tensor
    ) -> None:
        """The tensors have torch's order of axes, over memory that is channels-last."""

    @abstractmethod
    def record(self, work: Work) -> Work | None:
        """A quicker way to queue the work that this thread has just queued, if one can be had."""

    @abstractmethod
    def fetch(self, words: torch.Tensor) -> Fetch:
        """Queue a copy to the host. The result waits for it, but not for later work."""

    @abstractmethod
    def seconds(self, work: Work) -> float:
        """Do the work, and give the time that the device spent on it."""

    @abstractmethod
    def drain(self) -> None:
        """Wait for all that was queued."""

    @abstractmethod
    def _require(self, size: int) -> None:
        """Refuse a size that is hopeless, and that torch might not even take as a number."""

    @abstractmethod
    def _load(self, variants: Sequence[Variant]) -> list[Launcher]: ...

    @abstractmethod
    @contextmanager
    def _in_order(self) -> Iterator[None]: ...


@contextmanager
def device_errors() -> Iterator[None]:
    """Blames the GPU for its own failures, which say nothing about the model or its file."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise out_of_memory(first_line(error).partition(". GPU ")[0]) from None
    except RuntimeError as error:
        if not _FROM_CUDA.search(str(error)):
            raise
        fix = "check `nvidia-smi`; after most errors of CUDA's, the process must start again"
        raise ResourceError(f"the GPU failed: {first_line(error)}", fix=fix) from error


def out_of_memory(problem: str) -> ResourceError:
    return ResourceError(problem, fix="use a smaller batch or 16bit, or free memory on the GPU")
