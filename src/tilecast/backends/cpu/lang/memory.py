"""Typed pointers: plain, masked, gathered and atomic access."""

from __future__ import annotations

from dataclasses import dataclass

from tilecast.backends.cpu.lang import halves
from tilecast.backends.cpu.lang.llvm_text import (
    POINTER,
    VOID,
    Builder,
    Operand,
    constant,
    llvm_type,
    mangled,
    vector_of,
)
from tilecast.backends.cpu.lang.vec import Like, Vec, literal
from tilecast.ir.dtypes import BF16, BOOL, F16, I32, I64, U8, U16, DType

_STORED_AS = {BOOL: U8, F16: U16, BF16: U16}


@dataclass(frozen=True, eq=False)
class Ptr:
    """Offsets count elements, in 64 bits. 16-bit floats are float32 while in registers."""

    builder: Builder
    raw: Operand
    dtype: DType

    @staticmethod
    def at(address: Vec, dtype: DType) -> Ptr:
        return Ptr(
            address.builder, address.builder.convert("inttoptr", address.raw, POINTER), dtype
        )

    @property
    def address(self) -> Vec:
        return Vec(self.builder, self.builder.convert("ptrtoint", self.raw, llvm_type(I64)), I64)

    def viewed_as(self, dtype: DType) -> Ptr:
        return Ptr(self.builder, self.raw, dtype)

    def __add__(self, offset: Vec | int) -> Ptr:
        index = offset.raw if isinstance(offset, Vec) else constant(offset, I64)
        instruction = f"getelementptr {llvm_type(self._stored)}, {self.raw}, {index}"
        return Ptr(self.builder, self.builder.compute(POINTER, instruction), self.dtype)

    def __sub__(self, offset: Vec | int) -> Ptr:
        return self + -offset

    def __getitem__(self, offset: Vec | int) -> Vec:
        return (self + offset).load()

    def __setitem__(self, offset: Vec | int, value: Like) -> None:
        (self + offset).store(self._typed(value))

    def load(self, lanes: int = 1, mask: Vec | None = None) -> Vec:
        """Consecutive elements. Lanes outside `mask` are zero, and their memory is not touched."""
        type_ = llvm_type(self._stored, lanes)
        if mask is None:
            raw = self.builder.read(type_, f"load {type_}, {self.raw}, {self._alignment}")
        else:
            raw = self._masked_read("load", self.raw, type_, mask)
        return self._decode(Vec(self.builder, raw, self._stored, lanes))

    def gather(self, offsets: Vec, mask: Vec | None = None) -> Vec:
        lanes = offsets.lanes
        addresses = self.address + offsets * self.dtype.itemsize
        pointers = self.builder.convert("inttoptr", addresses.raw, vector_of(POINTER, lanes))
        mask = mask or literal(self.builder, True, BOOL).spread(lanes)
        raw = self._masked_read("gather", pointers, llvm_type(self._stored, lanes), mask)
        return self._decode(Vec(self.builder, raw, self._stored, lanes))

    def store(self, value: Vec, mask: Vec | None = None) -> None:
        raw = self._encode(value).raw
        if mask is None:
            self.builder.perform(f"store {raw}, {self.raw}, {self._alignment}")
        else:
            arguments = [raw, self.raw, constant(self.dtype.itemsize, I32), mask.raw]
            self.builder.call(f"llvm.masked.store.{mangled(raw.type)}.p0", VOID, arguments)

    def prefetch(self) -> None:
        """Ask for the line to be brought into the level 2 cache. Any address is allowed."""
        read, locality, data = (constant(it, I32) for it in (0, 2, 1))
        self.builder.call("llvm.prefetch.p0", VOID, [self.raw, read, locality, data])

    def atomic_load(self) -> Vec:
        type_ = llvm_type(self.dtype)
        instruction = f"load atomic {type_}, {self.raw} seq_cst, {self._alignment}"
        return Vec(self.builder, self.builder.read(type_, instruction), self.dtype)

    def atomic(self, operation: str, value: Like) -> Vec:
        """Apply "xchg" or "add" and give the old value."""
        operand = self._typed(value)
        instruction = f"atomicrmw {operation} {self.raw}, {operand.raw} seq_cst"
        return operand.holding(self.builder.read(operand.raw.type, instruction))

    def compare_and_swap(self, expected: Like, value: Like) -> Vec:
        """Whether the swap took place."""
        old, new = self._typed(expected), self._typed(value)
        instruction = f"cmpxchg {self.raw}, {old.raw}, {new.raw} seq_cst seq_cst"
        outcome = self.builder.read(f"{{{old.raw.type}, i1}}", instruction)
        return old.computed(f"extractvalue {outcome}, 1", BOOL)

    @property
    def _alignment(self) -> str:
        return f"align {self.dtype.itemsize}"

    @property
    def _stored(self) -> DType:
        return _STORED_AS.get(self.dtype, self.dtype)

    def _typed(self, value: Like) -> Vec:
        return value if isinstance(value, Vec) else literal(self.builder, value, self.dtype)

    def _masked_read(self, kind: str, source: Operand, type_: str, mask: Vec) -> Operand:
        name = f"llvm.masked.{kind}.{mangled(type_)}.{mangled(source.type)}"
        alignment, zeros = constant(self.dtype.itemsize, I32), Operand(type_, "zeroinitializer")
        return self.builder.call(name, type_, [source, alignment, mask.raw, zeros])

    def _decode(self, stored: Vec) -> Vec:
        if self.dtype in (F16, BF16):
            return halves.decode(stored, self.dtype)
        return stored.to(self.dtype)

    def _encode(self, value: Vec) -> Vec:
        if self.dtype in (F16, BF16):
            return halves.encode(value, self.dtype)
        assert value.dtype == self.dtype, f"storing {value.dtype} through a {self.dtype} pointer"
        return value.to(self._stored)
