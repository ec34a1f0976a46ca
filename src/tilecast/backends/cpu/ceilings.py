"""Measures the most that this CPU can multiply and read, to judge kernels against."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.formats.table import Microkernel, microkernels_of
from tilecast.backends.cpu.kernels.microkernel import multiply_tile
from tilecast.backends.cpu.kernels.microkernel_check import load_with_microkernels
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import F32, I32
from tilecast.runtime.memory import allocate
from tilecast.runtime.profile import Ceilings

_MEMORY_BYTES = 512 << 20  # far larger than any cache
# A try must be long, since threads that have just woken often share a core.
_OPERATIONS, _PASSES, _TRIES = 5 * 10**9, 4, 6
_DEPTH = 256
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

    def flops(microkernel: Microkernel) -> float:
        routine = load_with_microkernels(_multiplier(target, microkernel))
        operations = 2 * microkernel.rows * microkernel.vectors * target.lanes * _DEPTH
        repeats = _OPERATIONS // operations
        return operations * repeats * threads / best_seconds(routine, repeats)

    # Of the formats that multiply alike, the last is the plainest: it has no weights to widen.
    plainest = {format.arithmetic: row for format, row in microkernels_of(target).items()}
    rates = {precision: flops(plainest[precision]) for precision in reversed(plainest)}
    reading = best_seconds(jit.load(_reader(target)), share)
    return Ceilings(rates, _PASSES * share * threads / reading)


def _timed(address: int, amount: int, memory: int) -> float:
    routine: Callable[[int, int], int] = _ROUTINE(address)
    began = time.perf_counter()
    routine(memory, amount)
    return time.perf_counter() - began


def _multiplier(target: Target, microkernel: Microkernel) -> Code:
    """Calls the microkernel again and again, on operands that stay in cache."""
    k, format = Code(target, "multiply", 2), microkernel.format
    steps = format.quantiser.words(_DEPTH) if format.quantiser else _DEPTH
    zeros, width = Ptr.at(k.parameters[0], format.row_dtype), microkernel.vectors * target.lanes
    sums = (zeros + steps * width).viewed_as(F32)
    with k.loop(0, k.parameters[1]):
        multiply_tile(
            k,
            width,
            rows=microkernel.rows,
            depth=steps,
            a=zeros,
            a_stride=steps,
            b=zeros.viewed_as(format.dtype),
            c=sums,
            c_stride=width,
            format=format,
        )
    k.give()
    return k


def _reader(target: Target) -> Code:
    k = Code(target, "read_all", 2)
    memory, size = Ptr.at(k.parameters[0], I32), k.parameters[1] // I32.itemsize
    seen = k.variable(k.constant(0, I32).spread(target.lanes))
    with k.loop(0, _PASSES), k.loop(0, size // 4, target.lanes) as at:
        for stream in range(4):  # several streams keep more requests in flight
            seen.value |= (memory + at + size // 4 * stream).load(target.lanes)
    k.give(seen.value.fold("or"))
    return k
