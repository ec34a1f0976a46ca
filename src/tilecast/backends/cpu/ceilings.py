"""Measures the most that this CPU can multiply and read, to judge kernels against."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.kernels.tile import multiply_tile, tile_name
from tilecast.backends.cpu.kernels.tile_check import checked_tile
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import F32, I32
from tilecast.runtime.memory import allocate
from tilecast.runtime.profile import Ceilings

_MEMORY_BYTES = 512 << 20  # far larger than any cache
_DEPTH, _REPEATS, _TRIES = 256, 4000, 7
_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


@cache
def measure_ceilings(target: Target, threads: int) -> Ceilings:
    memory = allocate(_MEMORY_BYTES)
    memory.fill(0)
    share = _MEMORY_BYTES // threads // 4096 * 4096
    starts = [memory.ctypes.data + worker * share for worker in range(threads)]

    def best_seconds(address: int, amount: int) -> float:
        with ThreadPoolExecutor(threads) as workers:
            tries = (
                list(workers.map(partial(_timed, address, amount), starts)) for _ in range(_TRIES)
            )
            return min(map(max, tries))

    flops = 2 * target.rows * target.columns * _DEPTH * _REPEATS * threads
    tile = {tile_name(target.columns): checked_tile(target, target.columns)}
    rates = {"float32": flops / best_seconds(jit.load(_multiplier(target), tile), _REPEATS)}
    return Ceilings(rates, share * threads / best_seconds(jit.load(_reader(target)), share))


def _timed(address: int, amount: int, memory: int) -> float:
    routine: Callable[[int, int], int] = _ROUTINE(address)
    began = time.perf_counter()
    routine(memory, amount)
    return time.perf_counter() - began


def _multiplier(target: Target) -> Code:
    """The tile, again and again on operands that stay in cache."""
    k = Code(target, "multiply", 2)
    memory, width = Ptr.at(k.parameters[0], F32), target.columns
    with k.loop(0, k.parameters[1]):
        multiply_tile(
            k,
            width,
            rows=target.rows,
            depth=_DEPTH,
            a=memory,
            a_stride=_DEPTH,
            b=memory,
            c=memory + _DEPTH * width,
            c_stride=width,
        )
    k.give()
    return k


def _reader(target: Target) -> Code:
    k = Code(target, "read_all", 2)
    memory, size = Ptr.at(k.parameters[0], I32), k.parameters[1] // I32.itemsize
    seen = k.variable(k.constant(0, I32).spread(target.lanes))
    with k.loop(0, size // 4, target.lanes) as at:
        for stream in range(4):  # several streams keep more requests in flight
            seen.value |= (memory + at + size // 4 * stream).load(target.lanes)
    k.give(seen.value.fold("or"))
    return k
