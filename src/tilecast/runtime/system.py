"""What differs between POSIX and Windows: forks, waiting, mapping, files and processes."""

import ctypes
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Waiting:
    """The C functions by which native threads wait for each other."""

    lock: str
    unlock: str
    wake: str
    sleep: str  # takes a condition, its lock, and then `for_ever`
    for_ever: tuple[int, ...]
    give_way: str


if sys.platform != "win32":
    import resource

    _POPULATE_WRITE = 23  # advice to `madvise` since Linux 5.14, which `mmap` has no name for
    _NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # or a fork needs room for all of it
    _OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")

    WAITING = Waiting(
        lock="pthread_mutex_lock",
        unlock="pthread_mutex_unlock",
        wake="pthread_cond_signal",
        sleep="pthread_cond_wait",
        for_ever=(),
        give_way="sched_yield",
    )

    def initialise_waiting(lock: int, condition: int) -> None:
        """Each is the address of 64 bytes of zeros."""
        c_library = ctypes.CDLL(None)
        c_library.pthread_mutex_init(ctypes.c_void_p(lock), None)
        c_library.pthread_cond_init(ctypes.c_void_p(condition), None)

    def at_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def map_zeros(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def map_spare(size: int) -> mmap.mmap | None:
        """Zeros that cost nothing until they are written. None where addresses are rationed."""
        limits = (
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        )
        is_strict = _OVERCOMMIT.exists() and _OVERCOMMIT.read_text().strip() == "2"
        if is_strict or any(limit != resource.RLIM_INFINITY for limit in limits):
            return None
        try:
            spare = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        except OSError:
            return None
        with suppress(AttributeError, OSError):  # or a first write would clear 2 MB
            spare.madvise(mmap.MADV_NOHUGEPAGE)
        return spare

    def prefault(address: int, size: int) -> None:
        """Copy in one go the pages that are still a file's. Only a hint, which Linux takes."""
        start = address // mmap.PAGESIZE * mmap.PAGESIZE
        span = ctypes.c_void_p(start), ctypes.c_size_t(address + size - start)
        ctypes.CDLL(None).madvise(*span, _POPULATE_WRITE)

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        return os.pread(descriptor, size, offset)

    def write_at(descriptor: int, data: memoryview, offset: int) -> int:
        """Gives the number of bytes that it wrote."""
        return os.pwrite(descriptor, data, offset)

    def open_replaceable(path: str | os.PathLike[str]) -> IO[bytes]:
        """Open a file for reading, in a way that lets `replace_file` take its name meanwhile."""
        return open(path, "rb")

    def replace_file(draft: Path, path: Path) -> None:
        draft.replace(path)

    def c_functions(names: Iterable[str]) -> dict[str, int]:
        """The addresses of those that a linker would not find by itself."""
        return {}

    def peak_memory() -> int:
        """The most bytes that were ever resident."""
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def crash_of(exit_code: int) -> str | None:
        """What killed a process, unless it exited by itself."""
        return signal.strsignal(-exit_code) if exit_code < 0 else None

else:
    import msvcrt
    from ctypes import wintypes

    import psutil

    _INFINITE, _GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING = 2**32 - 1, 2**31, 7, 3
    _FIRST_EXCEPTION = 0xC0000000
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = wintypes.HANDLE
    _seeking = threading.Lock()

    WAITING = Waiting(
        lock="AcquireSRWLockExclusive",
        unlock="ReleaseSRWLockExclusive",
        wake="WakeConditionVariable",
        sleep="SleepConditionVariableSRW",
        for_ever=(_INFINITE, 0),
        give_way="SwitchToThread",
    )

    def initialise_waiting(lock: int, condition: int) -> None:
        """Zeros are already a free lock and an idle condition."""

    def at_fork(**hooks: Callable[[], object]) -> None:
        """Nothing forks."""

    def map_zeros(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def map_spare(size: int) -> mmap.mmap | None:
        """All that is mapped counts against the page file."""
        return None

    def prefault(address: int, size: int) -> None:
        """There is no such hint."""

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)

    def write_at(descriptor: int, data: memoryview, offset: int) -> int:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.write(descriptor, data)

    def open_replaceable(path: str | os.PathLike[str]) -> IO[bytes]:
        access = wintypes.DWORD(_GENERIC_READ), _SHARE_ALL, None, _OPEN_EXISTING
        handle = _create_file(os.fspath(path), *access, 0, None)
        if handle == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return open(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")

    def replace_file(draft: Path, path: Path) -> None:
        """A file that is open cannot be overwritten, but it can be moved out of the way."""
        try:
            draft.replace(path)
        except PermissionError:
            if not path.is_file() or not os.access(path, os.W_OK):
                raise
            old = path.rename(draft.with_stem(f"{draft.stem}0"))
            try:
                draft.rename(path)
            except OSError:
                old.rename(path)
                raise
            with suppress(OSError):  # it stays while it is mapped
                old.unlink()

    def c_functions(names: Iterable[str]) -> dict[str, int]:
        """A process holds several C libraries, and the linker would take an older one's maths."""
        library = ctypes.CDLL("ucrtbase")
        found = {name: getattr(library, name) for name in names if hasattr(library, name)}
        return {name: ctypes.cast(it, ctypes.c_void_p).value or 0 for name, it in found.items()}

    def peak_memory() -> int:
        return psutil.Process().memory_info().peak_wset

    def crash_of(exit_code: int) -> str | None:
        return f"exception {exit_code:#x}" if exit_code >= _FIRST_EXCEPTION else None
