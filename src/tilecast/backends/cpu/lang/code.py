"""A function under construction: its parameters, variables, control flow and calls.

`with code.loop(...)` and `with code.when(...)` emit control flow; a Python `for` or `if` unrolls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilecast.backends.cpu.lang.llvm_text import POINTER, VOID, Builder, constant, llvm_type
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec, call, literal
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import BOOL, I32, I64, DType, Number

_WORD = llvm_type(I64)
_DEFAULT_MXCSR = 0x1F80


class Variable:
    """A value that changes across loops and branches. LLVM keeps it in a register."""

    def __init__(self, initial: Vec) -> None:
        self._slot, self._like = initial.builder.slot(initial.raw.type), initial
        self.value = initial

    @property
    def value(self) -> Vec:
        builder, type_ = self._like.builder, self._like.raw.type
        return self._like.holding(builder.read(type_, f"load {type_}, {self._slot}"))

    @value.setter
    def value(self, value: Vec) -> None:
        assert value.dtype == self._like.dtype
        self._like.builder.perform(f"store {value.spread(self._like.lanes).raw}, {self._slot}")


class Code:
    """Every parameter and the result is a 64-bit word, so any function can call any other."""

    def __init__(self, target: Target, name: str, parameter_count: int) -> None:
        self.target, self.name = target, name
        self.builder = Builder(target, name, parameter_count)
        self.parameters = [Vec(self.builder, it, I64) for it in self.builder.parameters]

    @property
    def text(self) -> str:
        """In LLVM's IR."""
        return str(self.builder)

    def calls(self, name: str) -> bool:
        return name in self.builder.declarations

    def constant(self, value: Number | Sequence[Number], dtype: DType = I64) -> Vec:
        return literal(self.builder, value, dtype)

    def word(self, value: Like | Ptr) -> Vec:
        if isinstance(value, Ptr):
            return value.address
        return value.to(I64) if isinstance(value, Vec) else self.constant(value)

    def variable(self, initial: Like) -> Variable:
        return Variable(initial if isinstance(initial, Vec) else self.constant(initial))

    def lanes_below(self, count: Vec, lanes: int) -> Vec:
        """A mask of the first `count` lanes."""
        return self.constant(range(lanes), I32) < count.minimum(lanes).maximum(0).to(I32)

    @contextmanager
    def when(self, condition: Vec, likely: bool | None = None) -> Iterator[None]:
        with self.builder.when(condition.raw, likely):
            yield

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Vec], None]]:
        """An endless loop. Yields a function that leaves it if a condition holds."""
        builder = self.builder
        top, after = builder.new_label("loop"), builder.new_label("after")

        def leave_if(condition: Vec) -> None:
            onward = builder.new_label("onward")
            builder.end_block(f"br {condition.raw}, label %{after}, label %{onward}", onward)

        builder.end_block(f"br label %{top}", top)
        with builder.may_be_skipped():
            yield leave_if
        builder.end_block(f"br label %{top}", after)

    @contextmanager
    def loop(self, start: Like, stop: Like, step: Like = 1) -> Iterator[Vec]:
        counter = self.variable(start)
        with self.repeat() as leave_if:
            index = counter.value
            leave_if(index >= stop)
            yield index
            counter.value = index.computed(f"add nsw {index.raw}, {self.word(step).raw.name}")

    @contextmanager
    def each_bit(self, word: Vec) -> Iterator[Vec]:
        """Loop over the positions of the bits that are set, lowest first."""
        remaining = self.variable(word)
        with self.repeat() as leave_if:
            bits = remaining.value
            leave_if(bits.equals(0))
            yield call("llvm.cttz.i64", bits, bits, self.constant(True, BOOL))
            remaining.value = bits & (bits - 1)

    def give(self, result: Like = 0) -> None:
        """Return from the function."""
        self.builder.end_block(f"ret {self.word(result).raw}")

    def call(self, function: str | Vec, *arguments: Like | Ptr) -> Vec:
        """Call a routine or a C library function by name, or any function by address."""
        words = [self.word(argument).raw for argument in arguments]
        if isinstance(function, str):
            return Vec(self.builder, self.builder.call(function, _WORD, words), I64)
        callee = self.builder.convert("inttoptr", function.raw, POINTER)
        return Vec(self.builder, self.builder.call_at(callee.name, _WORD, words), I64)

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.target.triple.startswith("x86_64"):
            self.builder.call("llvm.x86.sse2.pause", VOID, [])
        elif self.target.triple.startswith(("aarch64", "arm64")):
            self.builder.call("llvm.aarch64.isb", VOID, [constant(15, I32)])

    def swap_float_mode(self, mode: Vec | None = None) -> Vec:
        """Set how this thread rounds and treats subnormals, and give the old setting.

        The default is IEEE's: round to nearest, keep subnormals, and trap on nothing.
        """
        if self.target.triple.startswith("x86_64"):
            register = Ptr(self.builder, self.builder.slot(llvm_type(I32)), I32)
            self.builder.call("llvm.x86.sse.stmxcsr", VOID, [register.raw])
            old = register.load()
            register.store(self.constant(_DEFAULT_MXCSR, I32) if mode is None else mode)
            self.builder.call("llvm.x86.sse.ldmxcsr", VOID, [register.raw])
            return old
        new = self.constant(0) if mode is None else mode
        if not self.target.triple.startswith(("aarch64", "arm64")):
            return new
        old = new.holding(self.builder.call("llvm.aarch64.get.fpcr", _WORD, []))
        self.builder.call("llvm.aarch64.set.fpcr", VOID, [new.raw])
        return old
