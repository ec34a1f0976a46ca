"""Typed pointers: plain, masked, gathered and atomic access."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from tilecast.backends.cpu.lang import halves
from tilecast.backends.cpu.lang.vec import Like, Vec, call, literal, llvm_type, mangle
from tilecast.ir.dtypes import BF16, BOOL, F16, I32, I64, U8, U16, DType

POINTER = ir.PointerType()
_STORED_AS = {BOOL: U8, F16: U16, BF16: U16}


@dataclass(frozen=True, eq=False)
class Ptr:
    """Offsets count elements, in 64 bits. 16-bit floats are float32 while in registers."""

    builder: ir.IRBuilder
    raw: ir.Value
    dtype: DType

    @staticmethod
    def at(address: Vec, dtype: DType) -> Ptr:
        return Ptr(address.builder, address.builder.inttoptr(address.raw, POINTER), dtype)

    @property
    def address(self) -> Vec:
        return Vec(self.builder, self.builder.ptrtoint(self.raw, llvm_type(I64)), I64)

    def viewed_as(self, dtype: DType) -> Ptr:
        return Ptr(self.builder, self.raw, dtype)

    def __add__(self, offset: Vec | int) -> Ptr:
        index = offset.raw if isinstance(offset, Vec) else llvm_type(I64)(offset)
        raw = self.builder.gep(self.raw, [index], source_etype=llvm_type(self._stored))
        return Ptr(self.builder, raw, self.dtype)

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
            raw = self.builder.load(self.raw, typ=type_, align=self.dtype.itemsize)
        else:
            raw = self._masked_read("load", self.raw, type_, mask)
        return self._decode(Vec(self.builder, raw, self._stored, lanes))

    def gather(self, offsets: Vec, mask: Vec | None = None) -> Vec:
        lanes = offsets.lanes
        addresses = self.address + offsets * self.dtype.itemsize
        pointers = self.builder.inttoptr(addresses.raw, ir.VectorType(POINTER, lanes))
        mask = mask or literal(self.builder, True, BOOL).spread(lanes)
        raw = self._masked_read("gather", pointers, llvm_type(self._stored, lanes), mask)
        return self._decode(Vec(self.builder, raw, self._stored, lanes))

    def store(self, value: Vec, mask: Vec | None = None) -> None:
        raw = self._encode(value).raw
        if mask is None:
            self.builder.store(raw, self.raw, align=self.dtype.itemsize)
        else:
            arguments = [raw, self.raw, llvm_type(I32)(self.dtype.itemsize), mask.raw]
            call(self.builder, f"llvm.masked.store.{mangle(raw.type)}.p0", ir.VoidType(), arguments)

    def prefetch(self) -> None:
        """Ask for the line to be brought into the level 2 cache. Any address is allowed."""
        read, locality, data = (llvm_type(I32)(it) for it in (0, 2, 1))
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.raw, read, locality, data])

    def atomic_load(self) -> Vec:
        type_, size = llvm_type(self.dtype), self.dtype.itemsize
        raw = self.builder.load_atomic(self.raw, "seq_cst", size, typ=type_)
        return Vec(self.builder, raw, self.dtype)

    def atomic(self, operation: str, value: Like) -> Vec:
        """Apply "xchg" or "add" and give the old value."""
        operand = self._typed(value)
        return operand.holding(self.builder.atomic_rmw(operation, self.raw, operand.raw, "seq_cst"))

    def compare_and_swap(self, expected: Like, value: Like) -> Vec:
        """Whether the swap took place."""
        old, new = self._typed(expected).raw, self._typed(value).raw
        outcome = self.builder.cmpxchg(self.raw, old, new, "seq_cst")
        return Vec(self.builder, self.builder.extract_value(outcome, 1), BOOL)

    @property
    def _stored(self) -> DType:
        return _STORED_AS.get(self.dtype, self.dtype)

    def _typed(self, value: Like) -> Vec:
        return value if isinstance(value, Vec) else literal(self.builder, value, self.dtype)

    def _masked_read(self, kind: str, source: ir.Value, type_: ir.Type, mask: Vec) -> ir.Value:
        name = f"llvm.masked.{kind}.{mangle(type_)}.{mangle(source.type)}"
        alignment, zeros = llvm_type(I32)(self.dtype.itemsize), ir.Constant(type_, None)
        return call(self.builder, name, type_, [source, alignment, mask.raw, zeros])

    def _decode(self, stored: Vec) -> Vec:
        if self.dtype in (F16, BF16):
            return halves.decode(stored, self.dtype)
        return stored.to(self.dtype)

    def _encode(self, value: Vec) -> Vec:
        if self.dtype in (F16, BF16):
            return halves.encode(value, self.dtype)
        assert value.dtype == self.dtype, f"storing {value.dtype} through a {self.dtype} pointer"
        return value.to(self._stored)
