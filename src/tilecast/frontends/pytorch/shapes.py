"""Export's symbolic shapes and guards, as the IR's sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
from tilecast.ir.dtypes import F64, DType
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import (
    Shape,
    Size,
    Symbol,
    at_most,
    ceildiv,
    from_atom,
    maximum,
    minimum,
    product,
)
from tilecast.runtime.signature import Guard
from tilecast.runtime.tensors import dtype_name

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


class Shapes:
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

        # Any other symbol comes from data. It is refused where it is used, if it ever is.
        conditions = self._source_conditions()
        self._conditions = [it for it in conditions if it.free_symbols <= self._traced.keys()]
        same = tied_symbols(program.graph_module, self._conditions, self._traced, axes)
        self.traced: dict[Symbol, int] = {}
        self._sizes: dict[sympy.Symbol, Size] = {it: self._traced[it] for it in fixed}
        for unknown, value in self._traced.items():
            if unknown not in same and unknown not in fixed:
                own = Symbol(f"s{len(self.traced)}", *self._bounds(unknown))
                self._sizes[unknown], self.traced[own] = from_atom(own), value
        self._sizes |= {it: self._sizes[other] for it, other in same.items() if it not in fixed}

    def type_of(self, tensor: torch.Tensor) -> TensorType:
        return TensorType(dtype_of(tensor.dtype), tuple(map(self.size, tensor.shape)))

    def size(self, size: int | torch.SymInt) -> Size:
        return self._convert(size.node.expr) if isinstance(size, torch.SymInt) else size

    def number(self, number: Any) -> Any:
        """A float that depends on sizes becomes a scalar tensor."""
        if isinstance(number, torch.SymFloat):
            expression = number.node.expr
            return float(expression) if expression.is_number else self._as_float(expression)
        return None if isinstance(number, torch.SymBool) else self.size(number)

    def guards(self) -> list[Guard]:
        conditions = {self._margin(it): it for it in self._conditions}
        largest = max(self._traced.values(), default=1)
        return [
            Guard(margin, in_words(condition, margin, self._names, largest))
            for margin, condition in conditions.items()
            if not at_most(0, margin)
        ]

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

    def _source_conditions(self) -> Iterator[sympy.Basic]:
        if self._environment is None:
            return
        deferred = self._environment.deferred_runtime_asserts.values()
        for guard in (*self._environment.guards, *(it for group in deferred for it in group)):
            yield self._environment.replace(guard.expr)
        for unknown in self._traced:
            known = self._environment.var_to_range[unknown]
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
        if not expression.free_symbols <= self._traced.keys():
            problem = "a size depends on the values of a tensor, as in x[mask] or nonzero"
            raise UnsupportedError(problem, fix="keep the shape, with torch.where or masked_fill")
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
            "!=": maximum(excess, -excess) - 1,
            ">=": excess,
            ">": excess - 1,
            "<=": -excess,
            "<": -excess - 1,
        }[condition.rel_op]
