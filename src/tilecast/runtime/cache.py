"""The cache on disk. All that it holds can be made again, so no fault in it is an error.

An entry is one file: its bytes, then a checksum of those and of its name. Entries appear by
renaming and are never written to again, so processes need no locks.
"""

import hashlib
import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import llvmlite
import ml_dtypes
import numpy as np
import xxhash

from tilecast.errors import OptionError
from tilecast.inspection.compilation import count_lookup
from tilecast.runtime.files import replacing
from tilecast.runtime.machine import cache_folder

EntryKind: TypeAlias = Literal["kernels", "weights", "graphs", "checks", "models"]
KINDS: tuple[EntryKind, ...] = get_args(EntryKind)

# In the log. A kernel has several entries, so its back end counts it.
_COUNTED: tuple[EntryKind, ...] = "weights", "graphs"
_DEFAULT_GIGABYTES = 20
_CHECKSUM_BYTES = 16
_BLOCK = 4096  # what the least of files takes on disk
# The folder may be the user's own. The benchmark's models are plain files, with a suffix.
_OURS = re.compile(r"[0-9a-f]{64}(\.[a-z]+)?|\.tilecast-[0-9a-f]+\.tmp")

# For each folder, what this process may add before it must look at the total again.
_allowance: dict[Path, float] = {}


@dataclass(frozen=True)
class CacheEntry:
    path: Path

    @staticmethod
    def of(kind: EntryKind, *parts: object) -> "CacheEntry":
        """The entry for what follows from `parts`, by their `repr`, in this very tilecast."""
        key = hashlib.sha256(repr((_fingerprint(), parts)).encode()).hexdigest()
        return CacheEntry.named(kind, key)

    @staticmethod
    def named(kind: EntryKind, key: str) -> "CacheEntry":
        return CacheEntry(cache_folder() / kind / key)

    @property
    def key(self) -> str:
        return self.path.name

    def read(self) -> memoryview | None:
        """Its bytes, shared between processes until written to; None if absent or damaged."""
        data = self._mapped()
        if (kind := self.path.parent.name) in _COUNTED:
            count_lookup(kind, self.key, data is not None)
        return data

    def _mapped(self) -> memoryview | None:
        try:
            with self.path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except (OSError, ValueError):
            return None
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        data = memoryview(mapping)[:-_CHECKSUM_BYTES]
        if self._checksum(data) != mapping[-_CHECKSUM_BYTES:]:
            return None
        with suppress(OSError):
            os.utime(self.path)  # the least recently used go first
        return data

    def write(self, data: bytes | memoryview) -> bool:
        """Whether it was kept."""
        limit, size, folder = size_limit(), _on_disk(len(data) + _CHECKSUM_BYTES), cache_folder()
        if size > limit:
            return False
        with suppress(OSError):
            if _allowance.get(folder, 0) < size:
                _allowance[folder] = min(trim(limit - size) + size, limit / 100)
            _allowance[folder] -= size
            folder.mkdir(parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)  # kernels are code that we will run
            with replacing(self.path) as draft, draft.open("wb") as file:
                file.write(data)
                file.write(self._checksum(data))
            return True
        return False

    def _checksum(self, data: bytes | memoryview) -> bytes:
        checksum = xxhash.xxh3_128(self.key.encode())
        checksum.update(data)
        return checksum.digest()


def size_limit() -> float:
    text = os.environ.get("TILECAST_CACHE_GB") or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    fix = "give a number of gigabytes, or 0 for no cache"
    raise OptionError(f"{text!r} is not a size", at="TILECAST_CACHE_GB", fix=fix)


def usage() -> dict[EntryKind, list[int]]:
    """The size of each entry."""
    return {kind: [size for _, size, _ in _files(kind)] for kind in KINDS}


def trim(most_bytes: float) -> float:
    """Remove the least recently used entries until the rest fit. Gives the room that is left."""
    files = sorted(file for kind in KINDS for file in _files(kind))
    room = most_bytes - sum(size for _, size, _ in files)
    for _, size, path in files:
        if room >= 0:
            break
        with suppress(OSError):
            path.unlink(missing_ok=True)  # whoever has it mapped keeps it
            room += size
    return room


def _files(kind: EntryKind) -> Iterator[tuple[int, int, Path]]:
    """Last use, size and path. Drafts that a killed process left age out like the rest."""
    with suppress(OSError):
        for path in (cache_folder() / kind).iterdir():
            with suppress(OSError):
                if _OURS.fullmatch(path.name):
                    status = path.stat()
                    yield status.st_mtime_ns, _on_disk(status.st_size), path


def _on_disk(size: int) -> int:
    return max(size, _BLOCK)


@cache
def _fingerprint() -> tuple[str, ...]:
    """Our own source, and not only its version: an edited pass must not be served old results."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    return source.hexdigest(), llvmlite.__version__, ml_dtypes.__version__, np.__version__
