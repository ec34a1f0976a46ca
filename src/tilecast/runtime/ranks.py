"""The processes that `torchrun` started. `torch.distributed` moves the data between them."""

import atexit
import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tilecast.errors import InputError, ResourceError, first_line
from tilecast.extras import require_extra
from tilecast.ir.dtypes import I64, U8, Array
from tilecast.runtime.files import bytes_of
from tilecast.runtime.machine import usable_cores

Group: TypeAlias = tuple[int, ...]


def launched_ranks() -> int:
    """How many processes run this script together."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    count = os.environ.get("WORLD_SIZE", "")
    return int(count) if count.isdecimal() and "RANK" in os.environ else 1


def core_share() -> int:
    """Ranks on one host divide its cores."""
    neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(usable_cores() // max(int(neighbours) if neighbours.isdecimal() else 1, 1), 1)


class Ranks:
    """This rank's connections. After one failure they are out of step, and refuse all work."""

    def __init__(self, groups: Sequence[Group], timeout: float) -> None:
        require_extra("torch", "torch")
        import torch.distributed  # torch is an extra

        self._torch, self._timeout = torch, timeout
        self._failure: str | None = None
        self._scratch = np.empty(0, U8)
        self._turn = threading.Lock()
        self._gpu_handles: dict[Group, Any] = {}
        distributed, patience = torch.distributed, timedelta(seconds=timeout)
        with self._talking():
            if not distributed.is_initialized():
                distributed.init_process_group("gloo", timeout=patience)
                atexit.register(_leave, distributed)
            self.own: int = distributed.get_rank()
            self._handles = {
                group: distributed.new_group(list(group), patience, "gloo")
                for group in dict.fromkeys(groups)
                if len(group) > 1
            }

    def connect_gpus(self) -> None:
        """Every rank must ask. Each group gets a second connection, through NCCL."""
        distributed, patience = self._torch.distributed, timedelta(seconds=self._timeout)
        if self._torch.cuda.is_available() and not self._gpu_handles:
            with self._talking():
                self._gpu_handles = {
                    group: distributed.new_group(list(group), patience, "nccl")
                    for group in self._handles
                }

    @contextmanager
    def connection(self, group: Group, is_for_gpus: bool) -> Iterator[Any]:
        """The group as `torch.distributed` knows it."""
        with self._talking():
            yield (self._gpu_handles if is_for_gpus else self._handles)[group]

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Surrounds each series of exchanges. Only bad input, which all ranks see, may end one."""
        with self._turn:
            try:
                yield
            except BaseException as error:
                if not isinstance(error, InputError):
                    self._failure = (
                        self._failure or f"this rank left a call early ({first_line(error)})"
                    )
                raise

    def sum(self, array: Array, group: Group) -> Array:
        """The sum of the group's floats, the same bits for all. It lasts until the next sum."""
        if self._scratch.size < 2 * array.nbytes:  # fresh pages would cost a third of the time
            self._scratch = np.empty(2 * array.nbytes, U8)
        both: Array = np.ndarray((2, array.size), array.dtype, self._scratch)
        both[0] = array.reshape(-1)
        total, received = map(self._torch.from_numpy, both)
        distributed, handle = self._torch.distributed, self._handles[group]
        with self._talking():
            if len(group) > 2:
                distributed.all_reduce(total, group=handle)
            else:  # a swap takes one round, where Gloo's ring takes two
                (peer,) = set(group) - {self.own}
                receiving = distributed.irecv(received, peer, handle)
                distributed.isend(total, peer, handle).wait()
                receiving.wait()
                both[0] += both[1]
        return both[0].reshape(array.shape)

    def gather(
        self, array: Array, group: Group, shapes: Sequence[Sequence[int]] | None = None
    ) -> list[Array]:
        """Each member's array. Giving their `shapes` saves the time to ask for them."""
        if shapes is None:
            counts = self.gather(np.array(array.ndim, I64), group, [()] * len(group))
            axes = [(int(count),) for count in counts]
            shapes = [it.tolist() for it in self.gather(np.array(array.shape, I64), group, axes)]
        sizes = [math.prod(shape) * array.itemsize for shape in shapes]
        rows = self._gather_bytes(bytes_of(array), max(sizes), group)
        return [
            np.ndarray(shape, array.dtype, row) for shape, row in zip(shapes, rows, strict=True)
        ]

    def _gather_bytes(self, data: memoryview, longest: int, group: Group) -> list[Array]:
        """Gloo wants equal lengths, so each row is filled up to the longest."""
        own, rows = np.zeros(longest, U8), [np.empty(longest, U8) for _ in group]
        own[: len(data)] = data
        if len(group) == 1:
            return [own]
        if longest:
            sent, *received = map(self._torch.from_numpy, (own, *rows))
            with self._talking():
                self._torch.distributed.all_gather(received, sent, self._handles[group])
        return rows

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if self._failure is None:
            try:
                yield
                return
            except (RuntimeError, ValueError) as error:
                silence = f"a rank has died, or was silent for {self._timeout:g} s"
                self._failure = f"{silence} ({first_line(error)})"
        fix = "start all ranks again, and if one is only slow, give the mesh a longer timeout"
        raise ResourceError(self._failure, fix=fix)


@cache
def join(groups: tuple[Group, ...], timeout: float) -> Ranks:
    """Waits for every rank. Equal meshes share their connections."""
    return Ranks(groups, timeout)


def _leave(distributed: Any) -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
