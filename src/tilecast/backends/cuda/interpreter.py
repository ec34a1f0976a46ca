"""Runs the same steps and the same kernels on CPU tensors, in Triton's interpreter. For tests.

The interpreter has no libdevice, rounds and multiplies bfloat16 wrongly, and reduces with our
combiners one element at a time. NumPy stands in for those.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from tilecast.backends.cuda.device import Device, Fetch, Launcher, Work
from tilecast.backends.cuda.jit import constants_of, define
from tilecast.backends.cuda.kernels.library import ALIGNED, Variant
from tilecast.backends.cuda.kernels.maths import COMBINERS, LIBDEVICE_NAMES
from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, F32, U8, U16, Array
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.runtime.memory import require_memory
from tilecast.runtime.tensors import dtype_name


class Interpreter(Device):
    description = "cuda, in Triton's interpreter on the CPU"
    place = torch.device("cpu")
    probe_size = 64

    def allocate(self, size: int) -> torch.Tensor:
        return self.empty([size], U8).fill_(0xFF)  # NaN, to show reads of the unwritten

    def convolve(
        self, op: ops.Convolution, x: torch.Tensor, filters: torch.Tensor, out: torch.Tensor
    ) -> None:
        padding, none = [before for before, _ in op.padding], [0] * len(op.padding)
        geometry = op.strides, padding, op.dilations, False, none, op.groups
        out.copy_(torch.convolution(x.double(), filters.double(), None, *geometry))

    def record(self, work: Work) -> Work | None:
        """As in a CUDA graph, the addresses and arguments are those of this time."""
        return work

    def fetch(self, words: torch.Tensor) -> Fetch:
        return words.clone().tolist

    def seconds(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def drain(self) -> None:
        """Nothing is ever queued."""

    def _require(self, size: int) -> None:
        require_memory(size)

    def _load(self, variants: Sequence[Variant]) -> list[Launcher]:
        return [partial(_launch, it, _interpreted(it.name, it.source)) for it in variants]

    @contextmanager
    def _in_order(self) -> Iterator[None]:
        unchecked = replace(builder.options, sanitize_overflow=False)  # as when compiled
        mended = patch.multiple(builder, binary_op=_binary_op, options=unchecked)
        with mended, np.errstate(all="ignore"):  # idle lanes hold anything
            yield


def _binary_op(left: Any, right: Any, function: Any) -> Any:
    """The interpreter gives a comparison its operands' type, and then broadcasts it as that."""
    result = type(builder).binary_op(builder, left, right, function)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _launch(variant: Variant, kernel: Any, programs: int, arguments: Sequence[Any]) -> None:
    """Holds the arguments to all that a compiled kernel is promised."""
    for parameter, argument in zip(variant.parameters, arguments, strict=True):
        if parameter.is_pointer:
            assert dtype_name(argument.dtype) == parameter.dtype.name and argument.is_contiguous()
        if parameter.is_aligned:
            assert (argument.data_ptr() if parameter.is_pointer else argument) % ALIGNED == 0
    kernel[programs,](*arguments, *constants_of(variant).values())


@cache
def _interpreted(kernel: str, source: str) -> Any:
    """One serves every variant: the interpreter is slow to read a function."""
    libdevice = {
        LIBDEVICE_NAMES.get(name, name): partial(_in_numpy, function.reference)
        for name, function in FUNCTIONS.items()
    }
    names: dict[str, Any] = {name: FUNCTIONS[name].reference for name in COMBINERS}
    names |= {"tl": _Language(), "libdevice": SimpleNamespace(**libdevice)}
    # The interpreter patches the module that it finds among the kernel's globals.
    return InterpretedFunction(define(kernel, source, language=tl, **names))


class _Language:
    """`triton.language`, with a few functions replaced."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tl, name)

    def cast(self, x: Any, dtype: Any) -> Any:
        if dtype == tl.bfloat16:
            return _tensor(_array(x).astype(BF16).view(U16), dtype)
        if getattr(x, "dtype", None) == tl.bfloat16:
            x = _tensor(_array(x).view(BF16).astype(F32), tl.float32)
        return tl.cast(x, dtype)

    def dot(self, a: Any, b: Any, addend: Any, **options: Any) -> Any:
        return tl.dot(self.cast(a, tl.float32), self.cast(b, tl.float32), addend, **options)

    def inline_asm_elementwise(self, instruction: str, _: str, operands: Any, *__: Any) -> Any:
        assert instruction.startswith("ex2.")
        return tl.exp2(*operands)

    def reduce(self, x: Any, axis: int, combine: Any) -> Any:
        return _in_numpy(lambda it: combine.reduce(it, axis, it.dtype), x)

    def associative_scan(self, x: Any, axis: int, combine: Any) -> Any:
        return _in_numpy(lambda it: combine.accumulate(it, axis, it.dtype), x)


def _in_numpy(function: Callable[..., Array], *operands: Any) -> Any:
    return _tensor(np.asarray(function(*map(_array, operands))), operands[0].dtype)


def _array(x: Any) -> Array:
    return x.handle.data.reshape([int(size) for size in x.shape])


def _tensor(array: Array, dtype: Any) -> Any:
    """The interpreter holds a scalar as a vector of one element."""
    kind = tl.block_type(dtype, list(array.shape)) if array.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(array), dtype), kind)
