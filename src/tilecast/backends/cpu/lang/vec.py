"""Typed values in registers: a scalar is a vector of one lane, and spreads to meet a wider one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from tilecast.backends.cpu.targets import Target
from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.dtypes import BOOL, F32, F64, I32, I64, U64, DType, Number

Like: TypeAlias = "Vec | Number"

_INSTRUCTIONS = {  # for floats, signed and unsigned integers
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "negate": ("fneg", "neg", "neg"),
    "not": ("", "not_", "not_"),
}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}


class LlvmModule(ir.Module):  # type: ignore[misc]
    """Knows its target, so that a value can choose its instructions."""

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(name)
        self.target = target


@dataclass(frozen=True, eq=False)
class Vec(Arithmetic):
    """Operators are single instructions, never contracted or reordered: fuse with `fma`.

    As in C, integer division by zero and oversized shifts are undefined here. `maths` has the
    forms that are safe on a user's data.
    """

    builder: ir.IRBuilder
    raw: ir.Value
    dtype: DType
    lanes: int = 1

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Vec:
        first, *rest = vectors = unify(*operands)
        builder, raws = first.builder, [vector.raw for vector in vectors]
        kind = {"f": 0, "i": 1}.get(first.dtype.kind, 2)
        if function in _INSTRUCTIONS:
            return first.holding(getattr(builder, _INSTRUCTIONS[function][kind])(*raws))
        if function in _COMPARISONS:
            on_floats = builder.fcmp_unordered if function == "not_equal" else builder.fcmp_ordered
            compare = (on_floats, builder.icmp_signed, builder.icmp_unsigned)[kind]
            return first.holding(compare(_COMPARISONS[function], *raws), BOOL)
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

    def holding(self, raw: ir.Value, dtype: DType | None = None) -> Vec:
        return Vec(self.builder, raw, self.dtype if dtype is None else dtype, self.lanes)

    def spread(self, lanes: int) -> Vec:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes cannot become {lanes}"
        empty = ir.Constant(ir.VectorType(self.raw.type, 1), ir.Undefined)
        single = self.builder.insert_element(empty, self.raw, llvm_type(I32)(0))
        picks = ir.Constant(llvm_type(I32, lanes), None)
        return Vec(
            self.builder, self.builder.shuffle_vector(single, empty, picks), self.dtype, lanes
        )

    def lane(self, number: int) -> Vec:
        if self.lanes == 1:
            return self
        raw = self.builder.extract_element(self.raw, llvm_type(I32)(number))
        return Vec(self.builder, raw, self.dtype)

    def shuffle(self, picks: Sequence[int], other: Vec | None = None) -> Vec:
        """The lanes named by `picks`, counting on into `other`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        order = ir.Constant(llvm_type(I32, len(picks)), list(picks))
        raw = self.builder.shuffle_vector(self.raw, (other or self).raw, order)
        return Vec(self.builder, raw, self.dtype, len(picks))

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
        bits = self.builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Vec(self.builder, self.builder.zext(bits, llvm_type(I64)), I64)

    def count_ones(self) -> Vec:
        return intrinsic("ctpop", self)

    def bits_as(self, dtype: DType) -> Vec:
        return self.holding(self.builder.bitcast(self.raw, llvm_type(dtype, self.lanes)), dtype)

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
        convert = getattr(self.builder, instruction)
        return self.holding(convert(self.raw, llvm_type(dtype, self.lanes)), dtype)


def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    floats = {F32: ir.FloatType(), F64: ir.DoubleType()}
    element = floats.get(dtype) or ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def literal(builder: ir.IRBuilder, value: Number | Sequence[Number], dtype: DType) -> Vec:
    if isinstance(value, Sequence):
        raws = [literal(builder, it, dtype).raw for it in value]
        return Vec(builder, ir.Constant(llvm_type(dtype, len(raws)), raws), dtype, len(raws))
    with np.errstate(over="ignore"):
        number = float(dtype.type(value)) if dtype.kind == "f" else int(value)
    return Vec(builder, ir.Constant(llvm_type(dtype), number), dtype)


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
    return a.holding(a.builder.select(condition.raw, a.raw, b.raw))


def fma(a: Like, b: Like, c: Like) -> Vec:
    """a * b + c, in one instruction where the target has one."""
    return intrinsic("fmuladd", a, b, c)


def intrinsic(name: str, *operands: Like) -> Vec:
    """An LLVM intrinsic whose operands and result all have one type."""
    vectors = unify(*operands)
    first = vectors[0]
    full_name = f"llvm.{name}.{mangle(first.raw.type)}"
    return first.holding(call(first.builder, full_name, first.raw.type, [it.raw for it in vectors]))


def call(builder: ir.IRBuilder, name: str, returns: ir.Type, arguments: Sequence[ir.Value]) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def mangle(type_: ir.Type) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{mangle(type_.element)}"
    return "p0" if isinstance(type_, ir.PointerType) else type_.intrinsic_name


def _unsigned(count: Like) -> Like:
    return count.bits_as(U64) if isinstance(count, Vec) else count
