"""A function under construction: its parameters, variables, control flow and calls.

`with code.loop(...)` and `with code.when(...)` emit control flow; a Python `for` or `if` unrolls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, LlvmModule, Vec, call, literal, llvm_type
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import BOOL, I32, I64, DType, Number

_WORD = llvm_type(I64)
_DEFAULT_MXCSR = 0x1F80


class Variable:
    """A value that changes across loops and branches. LLVM keeps it in a register."""

    def __init__(self, slot: ir.Value, initial: Vec) -> None:
        self._slot, self._like = slot, initial
        self.value = initial

    @property
    def value(self) -> Vec:
        return self._like.holding(self._like.builder.load(self._slot, typ=self._like.raw.type))

    @value.setter
    def value(self, value: Vec) -> None:
        assert value.dtype == self._like.dtype
        self._like.builder.store(value.spread(self._like.lanes).raw, self._slot)


class Code:
    """Every parameter and the result is a 64-bit word, so any function can call any other."""

    def __init__(self, target: Target, name: str, parameter_count: int) -> None:
        self.target, self.name = target, name
        self.module = LlvmModule(name, target)
        function = ir.Function(self.module, ir.FunctionType(_WORD, [_WORD] * parameter_count), name)
        function.attributes.add("nounwind")
        if target.features:  # llvmlite's own `add` takes no attribute with a value
            set.add(function.attributes, f'"target-features"="{target.features}"')
        self._entry = ir.IRBuilder(function.append_basic_block("entry"))
        self.builder = ir.IRBuilder(function.append_basic_block("start"))
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.parameters = [Vec(self.builder, argument, I64) for argument in function.args]

    def constant(self, value: Number | Sequence[Number], dtype: DType = I64) -> Vec:
        return literal(self.builder, value, dtype)

    def word(self, value: Like | Ptr) -> Vec:
        if isinstance(value, Ptr):
            return value.address
        return value.to(I64) if isinstance(value, Vec) else self.constant(value)

    def variable(self, initial: Like) -> Variable:
        initial = initial if isinstance(initial, Vec) else self.constant(initial)
        return Variable(self._entry.alloca(initial.raw.type), initial)

    def lanes_below(self, count: Vec, lanes: int) -> Vec:
        """A mask of the first `count` lanes."""
        return self.constant(range(lanes), I32) < count.minimum(lanes).maximum(0).to(I32)

    @contextmanager
    def when(self, condition: Vec, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely):
            yield

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Vec], None]]:
        """An endless loop. Yields a function that leaves it if a condition holds."""
        top, after = (self.builder.append_basic_block(name) for name in ("loop", "after"))

        def leave_if(condition: Vec) -> None:
            onward = self.builder.append_basic_block("onward")
            self.builder.cbranch(condition.raw, after, onward)
            self.builder.position_at_end(onward)

        self.builder.branch(top)
        self.builder.position_at_end(top)
        yield leave_if
        self.builder.branch(top)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Like, stop: Like, step: Like = 1) -> Iterator[Vec]:
        counter = self.variable(start)
        with self.repeat() as leave_if:
            index = counter.value
            leave_if(index >= stop)
            yield index
            advanced = self.builder.add(index.raw, self.word(step).raw, flags=["nsw"])
            counter.value = index.holding(advanced)

    @contextmanager
    def each_bit(self, word: Vec) -> Iterator[Vec]:
        """Loop over the positions of the bits that are set, lowest first."""
        remaining = self.variable(word)
        with self.repeat() as leave_if:
            bits = remaining.value
            leave_if(bits.equals(0))
            yield bits.holding(self.builder.cttz(bits.raw, llvm_type(BOOL)(True)))
            remaining.value = bits & (bits - 1)

    def give(self, result: Like = 0) -> None:
        """Return from the function."""
        self.builder.ret(self.word(result).raw)

    def call(self, function: str | Vec, *arguments: Like | Ptr) -> Vec:
        """Call a routine or a C library function by name, or any function by address."""
        words = [self.word(argument).raw for argument in arguments]
        if isinstance(function, str):
            return Vec(self.builder, call(self.builder, function, _WORD, words), I64)
        pointer = ir.FunctionType(_WORD, [_WORD] * len(words)).as_pointer()
        callee: Any = self.builder.inttoptr(function.raw, pointer)
        return Vec(self.builder, self.builder.call(callee, words), I64)

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.target.triple.startswith("x86_64"):
            call(self.builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif self.target.triple.startswith(("aarch64", "arm64")):
            call(self.builder, "llvm.aarch64.isb", ir.VoidType(), [llvm_type(I32)(15)])

    def swap_float_mode(self, mode: Vec | None = None) -> Vec:
        """Set how this thread rounds and treats subnormals, and give the old setting.

        The default is IEEE's: round to nearest, keep subnormals, and trap on nothing.
        """
        if self.target.triple.startswith("x86_64"):
            register = Ptr(self.builder, self._entry.alloca(llvm_type(I32)), I32)
            call(self.builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), [register.raw])
            old = register.load()
            register.store(self.constant(_DEFAULT_MXCSR, I32) if mode is None else mode)
            call(self.builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), [register.raw])
            return old
        new = self.constant(0) if mode is None else mode
        if not self.target.triple.startswith(("aarch64", "arm64")):
            return new
        old = new.holding(call(self.builder, "llvm.aarch64.get.fpcr", _WORD, []))
        call(self.builder, "llvm.aarch64.set.fpcr", ir.VoidType(), [new.raw])
        return old
