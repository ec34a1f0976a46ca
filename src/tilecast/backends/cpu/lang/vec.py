"""Typed values in registers: a scalar is a vector of one lane, and spreads to meet a wider one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilecast.backends.cpu.lang.llvm_text import (
    Builder,
    Operand,
    constant,
    constant_vector,
    llvm_type,
    mangled,
)
from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.dtypes import BOOL, I32, I64, U64, DType, Number

Like: TypeAlias = "Vec | Number"

_INSTRUCTIONS = {  # for floats, signed and unsigned integers
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_COMPARISONS = {  # likewise
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}


@dataclass(eq=False, slots=True)
class Vec(Arithmetic):
    """Operators are single instructions, never contracted or reordered: fuse with `fma`.

    As in C, integer division by zero and oversized shifts are undefined here. `maths` has the
    forms that are safe on a user's data.
    """

    builder: Builder
    raw: Operand
    dtype: DType
    lanes: int = 1

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Vec:
        first, *rest = unify(*operands)
        kind = {"f": 0, "i": 1}.get(first.dtype.kind, 2)
        if function in _INSTRUCTIONS:
            return first._binary(_INSTRUCTIONS[function][kind], rest[0], first.dtype)
        if function in _COMPARISONS:
            return first._binary(_COMPARISONS[function][kind], rest[0], BOOL)
        if function == "negate":
            return first.computed(f"fneg {first.raw}") if kind == 0 else 0 - first
        if function == "not":
            return first ^ -1
        if function == "abs":
            return intrinsic("fabs", first) if kind == 0 else select(first < 0, -first, first)
        (second,) = rest
        beats = {"maximum": first < second, "minimum": second < first}[function]
        chosen = select(beats, second, first)
        return select(second.differs(second), second, chosen) if kind == 0 else chosen

    def __floordiv__(self, other: Like) -> Vec:
        """For counts: both sides must be positive, or the left zero."""
        return (self.bits_as(U64) / _unsigned(other)).bits_as(self.dtype)

    def __mod__(self, other: Like) -> Vec:
        return self - self // other * other

    def holding(self, raw: Operand, dtype: DType | None = None) -> Vec:
        return Vec(self.builder, raw, self.dtype if dtype is None else dtype, self.lanes)

    def computed(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> Vec:
        """The result of an instruction, by default of this one's type and width."""
        dtype, lanes = self.dtype if dtype is None else dtype, lanes or self.lanes
        raw = self.builder.compute(llvm_type(dtype, lanes), instruction)
        return Vec(self.builder, raw, dtype, lanes)

    def spread(self, lanes: int) -> Vec:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes cannot become {lanes}"
        type_ = llvm_type(self.dtype, lanes)
        if self.raw.is_constant:
            return Vec(self.builder, Operand(type_, f"splat ({self.raw})"), self.dtype, lanes)
        first = self.computed(f"insertelement {type_} poison, {self.raw}, i32 0", lanes=lanes)
        picks = f"{llvm_type(I32, lanes)} zeroinitializer"
        return first.computed(f"shufflevector {first.raw}, {type_} poison, {picks}")

    def lane(self, number: int) -> Vec:
        if self.lanes == 1:
            return self
        return self.computed(f"extractelement {self.raw}, i32 {number}", lanes=1)

    def with_lane(self, number: int, value: Vec) -> Vec:
        if self.lanes == 1:
            return value
        return self.computed(f"insertelement {self.raw}, {value.raw}, i32 {number}")

    def shuffle(self, picks: Sequence[int], other: Vec | None = None) -> Vec:
        """The lanes named by `picks`, counting on into `other`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        operands = f"{self.raw}, {(other or self).raw}, {constant_vector(picks, I32)}"
        return self.computed(f"shufflevector {operands}", lanes=len(picks))

    def fold(self, function: str) -> Vec:
        """Combine the lanes into one, by halves."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        low, high = self.shuffle(range(half)), self.shuffle(range(half, self.lanes))
        return Vec.combine(function, low, high).fold(function)

    def any(self) -> Vec:
        return self if self.lanes == 1 else self.as_bits().differs(0)

    def as_bits(self) -> Vec:
        """A word with a bit for each true lane."""
        bits = self.builder.convert("bitcast", self.raw, f"i{self.lanes}")
        return Vec(self.builder, self.builder.convert("zext", bits, llvm_type(I64)), I64)

    def count_ones(self) -> Vec:
        return intrinsic("ctpop", self)

    def bits_as(self, dtype: DType) -> Vec:
        return self.converted("bitcast", dtype)

    def to(self, dtype: DType) -> Vec:
        """Convert the value. A float must be within the range of the integer that it becomes."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        source, grows = self.dtype.kind, dtype.itemsize > self.dtype.itemsize
        if source == "f" and dtype.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif source == "f":
            instruction = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            instruction = "sitofp" if source == "i" else "uitofp"
        elif grows or source == "b":
            instruction = "sext" if source == "i" else "zext"
        else:
            instruction = "trunc"
        return self.converted(instruction, dtype)

    def converted(self, instruction: str, dtype: DType) -> Vec:
        type_ = llvm_type(dtype, self.lanes)
        return self.holding(self.builder.convert(instruction, self.raw, type_), dtype)

    def _binary(self, instruction: str, other: Vec, dtype: DType) -> Vec:
        return self.computed(f"{instruction} {self.raw}, {other.raw.name}", dtype)


def literal(builder: Builder, value: Number | Sequence[Number], dtype: DType) -> Vec:
    if isinstance(value, Sequence):
        return Vec(builder, constant_vector(value, dtype), dtype, len(value))
    return Vec(builder, constant(value, dtype), dtype)


def unify(*operands: Like) -> list[Vec]:
    """The operands as vectors of one type and width."""
    vectors = [operand for operand in operands if isinstance(operand, Vec)]
    first, lanes = vectors[0], max(vector.lanes for vector in vectors)
    assert all(it.dtype == first.dtype for it in vectors), [it.dtype for it in vectors]
    return [
        (it if isinstance(it, Vec) else literal(first.builder, it, first.dtype)).spread(lanes)
        for it in operands
    ]


def select(condition: Vec, if_true: Like, if_false: Like) -> Vec:
    a, b = unify(if_true, if_false)
    lanes = max(condition.lanes, a.lanes)
    a, b = a.spread(lanes), b.spread(lanes)
    return a.computed(f"select {condition.raw}, {a.raw}, {b.raw}")


def fma(a: Like, b: Like, c: Like) -> Vec:
    """a * b + c, in one instruction where the target has one."""
    return intrinsic("fmuladd", a, b, c)


def intrinsic(name: str, *operands: Like) -> Vec:
    """An LLVM intrinsic whose operands and result all have one type."""
    vectors = unify(*operands)
    first = vectors[0]
    return call(f"llvm.{name}.{mangled(first.raw.type)}", first, *vectors)


def call(name: str, like: Vec, *arguments: Vec) -> Vec:
    """Call a function whose result has the type and width of `like`."""
    return like.holding(like.builder.call(name, like.raw.type, [it.raw for it in arguments]))


def _unsigned(count: Like) -> Like:
    return count.bits_as(U64) if isinstance(count, Vec) else count
