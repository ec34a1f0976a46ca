"""Writes one function as the text of LLVM's IR.

`llvmlite.ir` makes several objects for each instruction, which took a third of a compile's time.
LLVM checks this text when it parses it.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import BOOL, F16, F32, F64, DType, Number

POINTER, VOID = "ptr", "void"
_FLOATS = {F16: "half", F32: "float", F64: "double"}


class Operand(NamedTuple):
    """A register or a constant. It prints with its type, as most instructions take it."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")


class Builder:
    """Appends instructions to a function whose parameters and result are 64-bit words."""

    def __init__(self, target: Target, name: str, parameter_count: int) -> None:
        self.target, self.name = target, name
        self.parameters = [Operand("i64", f"%argument{at}") for at in range(parameter_count)]
        self.declarations: dict[str, str] = {}  # by the name of each function that is called
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._known: dict[str, Operand] = {}  # by instruction

    def __str__(self) -> str:
        features = self.target.features and f' "target-features"="{self.target.features}"'
        head = f"define i64 @{self.name}({_listed(self.parameters)}) nounwind{features} {{"
        body = "entry:", *self._slots, *self._lines, "  unreachable"
        return "\n".join([head, *body, "}", *self.declarations.values(), ""])

    def perform(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def read(self, type_: str, instruction: str) -> Operand:
        """The result of an instruction that depends on memory, or has an effect."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return Operand(type_, name)

    def compute(self, type_: str, instruction: str) -> Operand:
        """The result of one that depends on its operands alone, and so is written only once."""
        if instruction not in self._known:
            self._known[instruction] = self.read(type_, instruction)
        return self._known[instruction]

    def convert(self, instruction: str, value: Operand, type_: str) -> Operand:
        if value.type == type_:
            return value
        return self.compute(type_, f"{instruction} {value} to {type_}")

    def call(self, name: str, returns: str, arguments: Sequence[Operand]) -> Operand:
        if name not in self.declarations:
            types = ", ".join(argument.type for argument in arguments)
            self.declarations[name] = f"declare {returns} @{name}({types})"
        return self.call_at(f"@{name}", returns, arguments)

    def call_at(self, callee: str, returns: str, arguments: Sequence[Operand]) -> Operand:
        instruction = f"call {returns} {callee}({_listed(arguments)})"
        if returns != VOID:
            return self.read(returns, instruction)
        self.perform(instruction)
        return Operand(VOID, "")

    def slot(self, type_: str) -> Operand:
        """A place on the stack. LLVM moves it to a register, since it is made at the entry."""
        name = f"%slot{len(self._slots)}"
        self._slots.append(f"  {name} = alloca {type_}")
        return Operand(POINTER, name)

    def new_label(self, purpose: str) -> str:
        return f"{purpose}{next(self._numbers)}"

    def end_block(self, terminator: str, following: str | None = None) -> None:
        """What is appended next goes to the block `following`, or to one that nothing reaches."""
        self.perform(terminator)
        self._lines.append(f"{following or self.new_label('unreached')}:")

    @contextmanager
    def may_be_skipped(self) -> Iterator[None]:
        """What is computed inside cannot be reused after it."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    @contextmanager
    def when(self, condition: Operand, likely: bool | None = None) -> Iterator[None]:
        inside, after = self.new_label("then"), self.new_label("onward")
        if likely is not None:
            expected = Operand(condition.type, str(int(likely)))
            condition = self.call("llvm.expect.i1", condition.type, [condition, expected])
        self.end_block(f"br {condition}, label %{inside}, label %{after}", inside)
        with self.may_be_skipped():
            yield
        self.end_block(f"br label %{after}", after)


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = _FLOATS.get(dtype) or f"i{1 if dtype == BOOL else 8 * dtype.itemsize}"
    return vector_of(element, lanes)


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(type_: str) -> str:
    """As the name of an intrinsic spells a type."""
    if type_.startswith("<"):
        lanes, _, element = type_.strip("<>").split()
        return f"v{lanes}{mangled(element)}"
    return {POINTER: "p0", "float": "f32", "double": "f64"}.get(type_, type_)


def constant(value: Number, dtype: DType) -> Operand:
    if dtype.kind != "f":
        return Operand(llvm_type(dtype), str(int(value)))
    with np.errstate(over="ignore"):
        bits = struct.pack(">d", dtype.type(value))  # a float is written as the double that it is
    return Operand(llvm_type(dtype), f"0x{bits.hex()}")


def constant_vector(values: Sequence[Number], dtype: DType) -> Operand:
    elements = [constant(value, dtype) for value in values]
    if len(elements) == 1:
        return elements[0]
    return Operand(llvm_type(dtype, len(elements)), f"<{_listed(elements)}>")


def _listed(operands: Sequence[Operand]) -> str:
    return ", ".join(map(str, operands))
