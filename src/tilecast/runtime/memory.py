"""Host memory for weights and arenas."""

import ctypes
import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tilecast.errors import ResourceError
from tilecast.ir.dtypes import U8, Array
from tilecast.runtime.machine import available_memory
from tilecast.runtime.system import map_zeros, prefault

ALIGNMENT = 64  # a cache line, and the widest vector
_ALWAYS_FITS = 64 << 20  # asking the system costs more than a small call does


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_memory(size: int) -> None:
    """Refuse in advance: the system would grant the memory and kill the process on using it."""
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        problem = (
            f"{format_bytes(size)} of memory are needed, and {format_bytes(available)} are free"
        )
        raise ResourceError(problem)


def allocate(size: int) -> Array:
    """Page-aligned bytes that go back to the system when dropped."""
    try:
        block = map_zeros(max(size, 1))
    except OSError as error:
        raise ResourceError(f"cannot allocate {format_bytes(size)}: {error.strerror}") from None
    # Huge pages save a TLB miss every 4 kB, where they exist.
    with suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(block, U8)


def make_private(array: Array) -> None:
    """Copy in one go the pages that it still shares with a file."""
    prefault(address_of(array), array.nbytes)


def address_of(array: Array) -> int:
    """NumPy's ABI has it first after the object's header. `array.ctypes` is far slower."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


@dataclass(slots=True)
class Arena:
    block: Array
    # For its borrower: what the last call worked out from the block's address, and for what.
    prepared_for: object = None
    prepared: bytes = b""


class Arenas:
    """Lends each call an arena of its own, and keeps one for the next, whose pages are warm."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def borrow(self, size: int, besides: int) -> Arena:
        """`besides` is what else the call is about to allocate."""
        try:
            arena = self._idle.pop()
        except IndexError:
            pass
        else:
            if size <= arena.block.size <= 4 * size + _ALWAYS_FITS:
                require_memory(besides)
                return arena
            del arena
        require_memory(size + besides)
        return Arena(allocate(size))

    def give_back(self, arena: Arena) -> None:
        self._idle[:] = [arena]
