"""Export's symbolic shapes and guards, as the IR's sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.fx import calls
from tilecast.frontends.pytorch.ties import tied_symbols
from tilecast.frontends.pytorch.wording import in_words
from tilecast.ir import dtypes, ops
from tilecast.ir.dtypes import F64, I64, DType
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.found_sizes import found_size, require_size
from tilecast.ir.sizes import (
    Shape,
    Size,
    Symbol,
    at_most,
    ceildiv,
    from_atom,
    magnitude,
    maximum,
    minimum,
    product,
    symbol,
)
from tilecast.runtime.signature import Guard
from tilecast.runtime.tensors import dtype_name

_NOT_FOUND_YET = symbol("a size from data")
_ON_FLOATS = {
    "Add": "add",
    "Mul": "multiply",
    "FloatTrueDiv": "divide",
    "IntTrueDiv": "divide",
    "FloatPow": "power",
    "Pow": "power",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log": "log",
    "ToFloat": "copy",
}


class MustBeFixed(Exception):
    """These symbols take part in arithmetic that sizes cannot express."""

    def __init__(self, *expressions: sympy.Basic) -> None:
        self.symbols = {unknown for it in expressions for unknown in it.free_symbols}


def dtype_of(dtype: torch.dtype) -> DType:
    name = dtype_name(dtype)
    if name not in dtypes.BY_NAME:
        raise UnsupportedError(f"tensors of type {name} are not supported")
    return dtypes.BY_NAME[name]


def _unclamped(conditions: Iterable[sympy.Basic]) -> dict[sympy.Basic, sympy.Basic]:
    """The plain size that a guard makes each clamped one equal, as after slicing a causal mask."""

    def is_clamp(size: sympy.Basic) -> bool:
        return type(size).__name__ in ("Min", "Max")

    equations = (condition.args for condition in conditions if isinstance(condition, sympy.Eq))
    return {
        side: other
        for sides in equations
        for side, other in (sides, sides[::-1])
        if is_clamp(side) and other.free_symbols and not other.find(is_clamp)
    }


class TracedShapes:
    def __init__(
        self, program: ExportedProgram, inputs: Mapping[str, Node], fixed: set[Any]
    ) -> None:
        """`inputs` are the tensor placeholders by name. Symbols in `fixed` keep their example."""
        self._program = program
        self._names: dict[sympy.Symbol, str] = {}
        self._traced: dict[sympy.Symbol, int] = {}
        self._environment: Any = None
        axes: dict[sympy.Symbol, int] = {}
        symbolic = [
            (name, axis, size.node)
            for name, node in inputs.items()
            for axis, size in enumerate(node.meta["val"].shape)
            if isinstance(size, torch.SymInt)
        ]
        for name, axis, size in sorted(symbolic, key=lambda it: not it[2].expr.is_Symbol):
            self._environment = size.shape_env
            for unknown in size.expr.free_symbols - self._traced.keys():
                (value,) = sympy.solve(size.expr.xreplace(self._traced) - size.hint, unknown)
                self._traced[unknown], axes[unknown] = int(value), axis
                if size.expr.is_Symbol:
                    self._names[unknown] = f"{name}.shape[{axis}]"

        # Any other symbol comes from data, and is learnt from the op that finds it.
        self._found: dict[sympy.Symbol, Size] = {}
        self._found_floats: dict[sympy.Symbol, Value] = {}
        conditions = self._source_conditions()
        self._conditions = [it for it in conditions if it.free_symbols <= self._traced.keys()]
        self._unclamped = _unclamped(self._conditions)
        same = tied_symbols(program.graph_module, self._conditions, self._traced, axes)
        self.traced: dict[Symbol, int] = {}
        self._sizes: dict[sympy.Symbol, Size] = {
            it: self._traced[it] for it in fixed & self._traced.keys()
        }
        for unknown, value in self._traced.items():
            if unknown not in same and unknown not in fixed:
                own = Symbol(f"s{len(self.traced)}", *self._bounds(unknown))
                self._sizes[unknown], self.traced[own] = from_atom(own), value
        self._sizes |= {it: self._sizes[other] for it, other in same.items() if it not in fixed}

    def type_of(self, tensor: torch.Tensor) -> TensorType:
        return TensorType(dtype_of(tensor.dtype), tuple(map(self.size, tensor.shape)))

    def provisional_type_of(self, tensor: torch.Tensor) -> TensorType:
        """With a stand-in for each size that the op which makes the tensor has yet to find."""
        sizes = (_NOT_FOUND_YET if self._unknowns_in(it) else self.size(it) for it in tensor.shape)
        return TensorType(dtype_of(tensor.dtype), tuple(sizes))

    def has_unknown_sizes(self, tensors: Sequence[torch.Tensor]) -> bool:
        return any(self._unknowns_in(size) for tensor in tensors for size in tensor.shape)

    def learn_sizes(self, recorded: Any, result: Any) -> bool:
        """Take the sizes that torch left to the data from an op's results. Gives whether it did."""
        pairs = (
            [(recorded, result)]
            if isinstance(result, Value)
            else zip(recorded, result, strict=True)
        )
        unknown = [pair for pair in pairs if pair[1] and self.has_unknown_sizes(pair[:1])]
        for tensor, value in unknown:
            for size, own in zip(tensor.shape, value.shape, strict=True):
                if self._unknowns_in(size) and size.node.expr.is_Symbol and own != _NOT_FOUND_YET:
                    self._environment, self._found[size.node.expr] = size.node.shape_env, own
        return bool(unknown)

    def number_from(self, x: Value, recorded: Any) -> Any:
        """What `item()` gives: a size for an integer, and a scalar tensor for a float."""
        if isinstance(recorded, torch.SymFloat) and recorded.node.expr.is_Symbol:
            self._found_floats[recorded.node.expr] = ops.cast(ops.reshape(x, ()), F64)
            return self._found_floats[recorded.node.expr]
        if x.dtype not in dtypes.INTEGERS:
            problem = f"a Python value comes from a tensor of {x.dtype.name}"
            raise UnsupportedError(
                problem, fix="stay with tensors, and use torch.where or torch.cond"
            )
        if not (self._unknowns_in(recorded) and recorded.node.expr.is_Symbol):
            size = self.size(recorded)  # the model has asserted what it is
            require_size(found_size(x, -(2**63)), size)
            return size
        self._environment = recorded.node.shape_env
        least = self._environment.var_to_range[recorded.node.expr].lower
        size = found_size(x, 0 if least >= 0 else -(2**63))
        self._found[recorded.node.expr] = size
        return size

    def truth(self, recorded: bool | torch.SymBool) -> Value:
        """A condition on sizes, as a scalar tensor."""
        if isinstance(recorded, bool):
            return ops.constant(recorded, dtypes.BOOL)
        return ops.as_value(self._margin(recorded.node.expr), I64) >= 0

    def size(self, size: int | torch.SymInt) -> Size:
        if not isinstance(size, torch.SymInt):
            return size
        return self._convert(size.node.expr.xreplace(self._unclamped))

    def number(self, number: Any) -> Any:
        """A float that depends on sizes becomes a scalar tensor."""
        if isinstance(number, torch.SymFloat):
            expression = number.node.expr
            return float(expression) if expression.is_number else self._as_float(expression)
        return None if isinstance(number, torch.SymBool) else self.size(number)

    def guards(self) -> list[Guard]:
        """What the trace assumes of the inputs' sizes."""
        return self._guards_for(self._conditions, self._names)

    def assumptions(self) -> list[Guard]:
        """What it assumes of the sizes from data."""
        if not self._found:
            return []
        known = self._traced.keys() | self._found.keys()
        names = self._names | {unknown: str(size) for unknown, size in self._found.items()}
        conditions = (it for it in self._source_conditions() if it.free_symbols <= known)
        return self._guards_for(
            (it for it in conditions if it.free_symbols & self._found.keys()), names
        )

    def pinned(self, shape: Shape) -> Shape:
        """With a number for each size that a guard holds to one, as in `a + b == 8` channels."""
        equations = (it.args for it in self._conditions if isinstance(it, sympy.Eq))
        numbers = {
            self._convert(side): int(other)
            for sides in equations
            for side, other in (sides, sides[::-1])
            if other.is_Integer
        }
        return tuple(numbers.get(size, size) for size in shape)

    def _guards_for(
        self, conditions: Iterable[sympy.Basic], names: Mapping[sympy.Symbol, str]
    ) -> list[Guard]:
        by_margin = {self._margin(condition): condition for condition in conditions}
        largest = max(self._traced.values(), default=1)
        return [
            Guard(margin, in_words(condition, margin, names, largest))
            for margin, condition in by_margin.items()
            if not at_most(0, margin)
        ]

    def _unknowns_in(self, size: int | torch.SymInt) -> set[sympy.Symbol]:
        if not isinstance(size, torch.SymInt):
            return set()
        return size.node.expr.free_symbols - self._traced.keys() - self._found.keys()

    def _source_conditions(self) -> Iterator[sympy.Basic]:
        if self._environment is None:
            return
        deferred = self._environment.deferred_runtime_asserts.values()
        for guard in (*self._environment.guards, *(it for group in deferred for it in group)):
            yield self._environment.replace(guard.expr)
        for unknown in (*self._traced, *self._found):
            known = self._environment.var_to_range[unknown]
            if isinstance(known.lower, sympy.Integer):
                yield sympy.Gt(unknown, known.lower - 1)
            if isinstance(known.upper, sympy.Integer):
                yield sympy.Le(unknown, known.upper)
        for node in calls(self._program.graph_module):  # squeeze() records no guard of its own
            if str(node.target).startswith("aten.squeeze"):
                shape = node.args[0].meta["val"].shape
                axes = node.args[1] if len(node.args) > 1 else range(len(shape))
                for axis in ([axes] if isinstance(axes, int) else axes) if shape else ():
                    if isinstance(shape[axis], torch.SymInt):
                        yield sympy.Ne(shape[axis].node.expr, 1)

    def _bounds(self, unknown: sympy.Symbol) -> tuple[int, int | None]:
        """From its range, or from the guard that slicing a table of positions leaves."""
        known = self._environment.var_to_range[unknown]
        low = int(known.lower) if known.lower > 2 else 1  # whether 1 is safe is settled by trial
        bounds = [int(known.upper)] if isinstance(known.upper, sympy.Integer) else []
        for condition in self._conditions:
            if isinstance(condition, sympy.Eq) and unknown in condition.args:
                (other,) = set(condition.args) - {unknown}
                if type(other).__name__ == "Min" and unknown in other.args:
                    bounds += [int(it) for it in other.args if it.is_Integer]
        return low, min(bounds, default=None)

    def _convert(self, expression: sympy.Basic) -> Size:
        if expression.is_Integer:
            return int(expression)
        if not expression.free_symbols <= self._traced.keys() | self._found.keys():
            problem = "a size depends on the values of a tensor, in a way that is not supported"
            raise UnsupportedError(problem, fix="keep the shape, with torch.where or masked_fill")
        if expression in self._found:
            return self._found[expression]
        if expression.is_Symbol and expression in self._sizes:
            return self._sizes[expression]
        if constants := self._as_constant(expression):
            return int(constants[0])
        kind = type(expression).__name__
        if (
            kind in ("Pow", "PowByNatural")
            and expression.args[1].is_Integer
            and expression.args[1] > 0
        ):
            return product([self._convert(expression.args[0])] * int(expression.args[1]))
        combine = {
            "Add": lambda a, b: a + b,
            "Mul": lambda a, b: a * b,
            "Min": minimum,
            "Max": maximum,
            "CeilDiv": ceildiv,
            **dict.fromkeys(["FloorDiv", "CleanDiv"], lambda a, b: a // b),
            **dict.fromkeys(["Mod", "PythonMod"], lambda a, b: a % b),
        }.get(kind)
        if combine is None or any(it.is_number and not it.is_Integer for it in expression.args):
            raise MustBeFixed(expression)
        return reduce(combine, map(self._convert, expression.args))

    def _as_constant(self, expression: sympy.Basic) -> list[Any]:
        """[its value] if every symbol in `expression` is fixed."""
        values = {it: self._sizes.get(it) for it in expression.free_symbols}
        if not all(isinstance(it, int) for it in values.values()):
            return []
        return [expression.xreplace({it: sympy.Integer(value) for it, value in values.items()})]

    def _as_float(self, expression: sympy.Basic) -> Value:
        if expression in self._found_floats:
            return self._found_floats[expression]
        if constants := self._as_constant(expression):
            return ops.constant(float(constants[0]), F64)
        function = _ON_FLOATS.get(type(expression).__name__)
        if function is None:
            return ops.as_value(self._convert(expression), F64)
        first, *rest = map(self._as_float, expression.args)
        if not rest:
            return ops.elementwise(function, first)
        return reduce(lambda a, b: ops.elementwise(function, a, b), rest, first)

    def _margin(self, condition: sympy.Basic) -> Size:
        """A size that is negative exactly where the condition fails."""
        if constants := self._as_constant(condition):
            return 0 if constants[0] else -1
        if isinstance(condition, sympy.And | sympy.Or):
            combine = minimum if isinstance(condition, sympy.And) else maximum
            return reduce(combine, map(self._margin, condition.args))
        if isinstance(condition, sympy.Not):
            return -1 - self._margin(condition.args[0])
        if not isinstance(condition, sympy.Rel):
            raise MustBeFixed(condition)
        try:
            excess = self._convert(condition.lhs) - self._convert(condition.rhs)
        except MustBeFixed:
            raise MustBeFixed(condition) from None
        return {
            "==": minimum(excess, -excess),
            "!=": magnitude(excess) - 1,
            ">=": excess,
            ">": excess - 1,
            "<=": -excess,
            "<": -excess - 1,
        }[condition.rel_op]
