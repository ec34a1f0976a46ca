"""The processes of one communicator, joined by Gloo on the loopback interface.

As on an Ascend host, ranks need no launcher: those that one process started find each other.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch
import xxhash
from torch.distributed import FileStore, ProcessGroupGloo

from tilecast.compat.refusals import Misuse
from tilecast.errors import ResourceError, first_line
from tilecast.ir.dtypes import U8, Array

TIMEOUT = 120  # seconds, which also cover the slowest rank's start and its compiles
_POLL = 0.02


class Communicator:
    def __init__(self, rank: int, size: int, domain: str) -> None:
        self.rank, self.size = rank, size
        self._failure: str | None = None
        options = ProcessGroupGloo._Options()
        options._devices = [ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timedelta(seconds=TIMEOUT)
        name = xxhash.xxh64_hexdigest(repr((os.getppid(), size, domain)).encode())
        notice = Path(tempfile.gettempdir(), f"tilecast-ranks-{name}")
        with self._talking(), (_awaited if rank else _announced)(notice) as folder:
            store = FileStore(os.path.join(folder, "store"), size)
            store.set_timeout(options._timeout)
            self._group = ProcessGroupGloo(store, rank, size, options)
            self._group.barrier().wait()  # all have read the notice

    def gather(self, array: Array) -> Array:
        """Every rank's array, along a new first axis."""
        kind = xxhash.xxh64_digest(repr((array.dtype.name, array.shape)).encode())
        kinds = self._gather_bytes(np.frombuffer(kind, U8))
        if (kinds != kinds[0]).any():  # Gloo would end the process
            raise Misuse("the ranks hold tensors of different shapes or types")
        rows = self._gather_bytes(array.reshape(-1).view(U8))
        return rows.view(array.dtype).reshape(self.size, *array.shape)

    def _gather_bytes(self, own: Array) -> Array:
        rows = np.empty((self.size, own.size), U8)
        with self._talking():
            self._group.allgather([[*torch.from_numpy(rows)]], [torch.tensor(own)]).wait()
        return rows

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """After one failure the ranks are out of step, so all further work is refused."""
        if self._failure is None:
            try:
                yield
                return
            except (RuntimeError, OSError) as error:
                self._failure = first_line(error)
        problem = f"a rank has died, or was silent for {TIMEOUT} s ({self._failure})"
        raise ResourceError(problem, fix=f"start all {self.size} ranks from one process")


@cache
def communicator(rank: int, size: int, domain: str) -> Communicator:
    """Waits for the other ranks, the first time."""
    return Communicator(rank, size, domain)


@contextmanager
def _announced(notice: Path) -> Iterator[str]:
    """A private folder for the meeting, which rank 0 names in the notice while that lasts."""
    with tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
        draft = Path(folder, "notice")
        draft.write_text(json.dumps([folder, os.getpid(), psutil.Process().create_time()]))
        draft.replace(notice)
        try:
            yield folder
        finally:
            notice.unlink(missing_ok=True)


@contextmanager
def _awaited(notice: Path) -> Iterator[str]:
    deadline = time.monotonic() + TIMEOUT
    while (folder := _folder_in(notice)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError("rank 0 did not come")
        time.sleep(_POLL)
    yield folder


def _folder_in(notice: Path) -> str | None:
    """A notice counts if this user wrote it, and in a process that still runs."""
    with suppress(OSError, ValueError, psutil.Error), notice.open() as file:
        if os.fstat(file.fileno()).st_uid == os.getuid():
            folder, pid, started = json.load(file)
            if abs(psutil.Process(pid).create_time() - started) < 1:
                return folder
    return None
