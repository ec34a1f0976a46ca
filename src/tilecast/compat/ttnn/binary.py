"""Ops on two or three elements, and the operators of tensors. Either side may be a number."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.unary import activated
from tilecast.runtime.tensors import is_tensor

_ALIKE = """
    add subtract multiply minimum maximum remainder atan2 logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor
"""
_FORMULAS: dict[str, Op] = {
    **{name: getattr(ops, name) for name in _ALIKE.split()},
    "sub": ops.subtract,
    "mul": ops.multiply,
    "pow": ops.power,
    "floor_div": ops.floor_divide,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "bitwise_left_shift": ops.left_shift,
    "bitwise_right_shift": ops.right_shift,
    "div": ops.divide,
    "divide": ops.divide,
    "rsub": lambda a, b: b - a,
    "rdiv": lambda a, b: b / a,
    "rpow": lambda a, b: b**a,
    "squared_difference": lambda a, b: ops.square(a - b),
}
_OF_THREE: dict[str, Op] = {
    "addalpha": lambda a, b, alpha: a + alpha * b,
    "subalpha": lambda a, b, alpha: a - alpha * b,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "addcdiv": lambda a, b, c, value=1: a + value * b / c,
    "mac": lambda a, b, c: a * b + c,
    "lerp": lambda x, end, weight: x + weight * (end - x),
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_IN_PLACE = ("add", "subtract", "sub", "multiply", "mul", "divide", "div", *_COMPARISONS)
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}


def _with_activations(formula: Op) -> Op:
    def definition(
        a: Value,
        b: Value,
        *,
        activations: Sequence[Any] | None = None,
        input_tensor_a_activations: Sequence[Any] | None = None,
        input_tensor_b_activations: Sequence[Any] | None = None,
    ) -> Value:
        if isinstance(b, Real) and input_tensor_b_activations:
            refuse("input_tensor_b_activations on a number")
        a = activated(a, *input_tensor_a_activations or ())
        b = activated(b, *input_tensor_b_activations or ())
        return activated(formula(a, b), *activations or ())

    return definition


def _where(predicate: Value, true_value: Value, false_value: Value) -> Value:
    return ops.where(predicate, true_value, false_value)


def _operator(operation: Op, is_reflected: bool = False) -> Op:
    def method(self: Tensor, other: object) -> Any:
        if not isinstance(other, Tensor | Real) and not is_tensor(other):
            return NotImplemented
        return operation(other, self) if is_reflected else operation(self, other)

    return method


_OPS = {name: named(name, _with_activations(it)) for name, it in _FORMULAS.items()}
_OPS |= {
    f"{name}_": named(f"{name}_", _with_activations(_FORMULAS[name]), in_place=True)
    for name in _IN_PLACE
}
_OPS |= {name: named(name, formula) for name, formula in _OF_THREE.items()}
_OPS["where"] = named("where", _where, like="true_value false_value")

for _method, _name in _OPERATORS.items():
    setattr(Tensor, f"__{_method}__", _operator(_OPS[_name]))
    setattr(Tensor, f"__r{_method}__", _operator(_OPS[_name], is_reflected=True))
for _name in _COMPARISONS:
    setattr(Tensor, f"__{_name}__", _operator(_OPS[_name]))

__all__ = [*_OPS]
globals().update(_OPS)
