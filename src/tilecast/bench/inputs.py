"""Inputs that are described by a type, as IREE spells it, and filled from a seed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir import dtypes
from tilecast.ir.dtypes import Array, DType
from tilecast.runtime.memory import require_memory

_NUMBER = r"-?\d{1,19}(?:\.\d+)?"
_SPELLING = re.compile(
    rf"((?:\d{{1,12}}x){{0,32}})(\w+)(?:=(mask:)?({_NUMBER})(?:\.\.({_NUMBER}))?)?", re.ASCII
)


@dataclass(frozen=True)
class InputSpec:
    shape: tuple[int, ...]
    dtype: DType
    span: tuple[float, float] | None = None  # both included; by default, normal floats or ones
    is_mask: bool = False  # each row is ones and then zeros, and `span` counts the ones

    @staticmethod
    def parse(text: str) -> "InputSpec":
        found = _SPELLING.fullmatch(text.strip())
        if not found or found[2] not in dtypes.BY_MLIR_NAME:
            fix = "write it like 8x3x224x224xf32, 8x384xi32=1, 8x384xi32=5..99 or 8x9xi32=mask:1..9"
            raise OptionError(f"{text!r} is not an input", fix=fix)
        sizes, name, mask, low, high = found.groups()
        shape, dtype = tuple(map(int, sizes.split("x")[:-1])), dtypes.BY_MLIR_NAME[name]
        if low is None:
            return InputSpec(shape, dtype)
        if mask and len(shape) != 2:
            raise OptionError(f"the mask {text!r} does not have two axes")
        span = float(low), float(high or low)
        least, most = (1, shape[1]) if mask else dtypes.extremes(dtype)
        is_whole = all(it.is_integer() for it in span) or (dtype in dtypes.FLOATS and not mask)
        if not (is_whole and least <= span[0] <= span[1] <= most):
            fix = f"give values of its type, rising from {least} to {most} at most"
            raise OptionError(f"the values do not suit {text!r}", fix=fix)
        return InputSpec(shape, dtype, span, bool(mask))

    def draw(self, random: np.random.Generator) -> Array:
        require_memory(math.prod(self.shape) * max(self.dtype.itemsize, 4))
        if self.is_mask and self.span:
            low, high = map(int, self.span)
            lengths = random.integers(low, high, (self.shape[0], 1), endpoint=True)
            return (np.arange(self.shape[1]) < lengths).astype(self.dtype)
        if self.dtype not in dtypes.FLOATS:
            low, high = map(int, self.span or (1, 1))
            return random.integers(low, high, self.shape, self.dtype, endpoint=True)
        if self.span:
            return random.uniform(*self.span, self.shape).astype(self.dtype)
        return random.standard_normal(self.shape, np.float32).astype(self.dtype, copy=False)


def draw_all(inputs: Sequence[InputSpec], seed: int = 0) -> list[Array]:
    random = np.random.default_rng(seed)
    return [value.draw(random) for value in inputs]
