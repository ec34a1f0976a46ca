"""A host step: Python in the place of a kernel, called from the command list like any other."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.kernels.library import CompiledKernel
from tilecast.backends.elements import size_parameters
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import Symbol, evaluate

_WORDS = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, _WORDS, _WORDS, ctypes.c_int64, ctypes.c_int64)

# An exception cannot pass through native code, so it waits here, under its table's address.
_failures: dict[int, BaseException] = {}


@dataclass(frozen=True, eq=False)
class HostKernel(CompiledKernel):
    callback: Any  # the address is good for as long as this lives


def host_kernel(body: Graph) -> HostKernel:
    """Call it off the main thread, where ctypes would swallow an interrupt on the way in."""
    values, symbols = (*body.inputs, *body.outputs), tuple(size_parameters(body))

    def run(table: Any, slots: Any) -> None:
        sizes = {it: table[slots[at]] for at, it in enumerate(symbols, len(values))}
        arrays = [_view(table[slots[at]], it, sizes) for at, it in enumerate(values)]
        operands, results = arrays[: len(body.inputs)], arrays[len(body.inputs) :]
        for operand in operands:
            operand.flags.writeable = False
        for result, computed in zip(results, interpret(body, operands, sizes=sizes), strict=True):
            result[...] = computed

    def kernel(table: Any, slots: Any, task: int, worker: int) -> int:
        try:
            if task >= 0:
                run(table, slots)
        except BaseException as error:
            _failures[ctypes.addressof(table.contents)] = error
            table[abi.STATUS] = abi.HOST_FAILED
        return 1

    callback = _KERNEL(kernel)
    return HostKernel(ctypes.cast(callback, ctypes.c_void_p).value or 0, symbols, 0, callback)


def host_failure(table: abi.Table) -> BaseException:
    """What a host step raised in the call that this table belongs to. Ask once."""
    return _failures.pop(ctypes.addressof(table))


def _view(address: int, value: Value, sizes: dict[Symbol, int]) -> Array:
    memory: Any = (ctypes.c_char * evaluate(value.type.nbytes, sizes)).from_address(address)
    return np.frombuffer(memory, value.dtype).reshape([evaluate(it, sizes) for it in value.shape])
