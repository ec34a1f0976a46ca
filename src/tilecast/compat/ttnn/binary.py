"""Ops on two or three elements, and the operators of tensors. Either side may be a number."""

import inspect
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import narrowed
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.activations import FORMULAS, activated
from tilecast.compat.ttnn.calls import require, require_kind
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.runtime.tensors import is_tensor

_ALIKE = """
    add subtract multiply minimum maximum remainder fmod gcd atan2 hypot logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor
"""


def _divide(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    require(rounding_mode in (None, "floor", "trunc"), f"there is no rounding {rounding_mode!r}")
    if rounding_mode == "trunc":
        is_whole = all("int" in getattr(x, "dtype", type(x).__name__) for x in (a, b))
        return (a - ops.fmod(a, b)) // b if is_whole else ops.trunc(a / b)
    return a // b if rounding_mode else a / b


def _log_add_exp(a: Value, b: Value, base: float = math.e) -> Value:
    gap = ops.where(ops.equal(a, b), 0, ops.abs(a - b))  # equal infinities have no difference
    return ops.maximum(a, b) + ops.softplus(-gap * math.log(base)) / math.log(base)


def _xlogy(a: Value, b: Value) -> Value:
    b = ops.where(a, b, b) if isinstance(b, Real) else b
    return ops.where(ops.equal(a, 0) & ~ops.isnan(b), 0, a * ops.log(b))


def _lcm(a: Value, b: Value) -> Value:
    return ops.abs(a // ops.maximum(ops.gcd(a, b), 1) * b)


def _logical_right_shift(a: Value, b: Value) -> Value:
    return ops.cast(a, "uint32") >> b


def _isclose(
    a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    gap = ops.abs(a * 1.0 - b)
    is_close = ops.equal(a, b) | (ops.isfinite(gap) & (gap <= atol + rtol * abs(b)))
    return is_close | (ops.isnan(a) & (b != b)) if equal_nan else is_close


def _prelu(x: Value, weight: Value) -> Value:
    """The weight is a number, a list of one, or a tensor along the second dim."""
    if isinstance(weight, Sequence):
        (weight,) = weight
    elif not isinstance(weight, Real):
        weight = ops.reshape(weight, (-1, *[1] * (len(x.shape) - 2)))
    return ops.where(x > 0, x, x * weight)


def _bcast(a: Value, b: Value, math_op: Any, dim: Any) -> Value:
    """Of b, only the first row, column or element of each matrix is read."""
    for axis, letter in ((-2, "H"), (-1, "W")):
        b = narrowed(b, axis, 0, 1) if letter in require_kind(dim, NAMES["BcastOpDim"]).name else b
    return _FORMULAS[require_kind(math_op, NAMES["BcastOpMath"]).name.lower()](a, b)


def _loss(error: Op) -> Op:
    def definition(a: Value, b: Value, reduction: Any = NAMES["LossReductionMode"].NONE) -> Value:
        how = require_kind(reduction, NAMES["LossReductionMode"]).name.lower()
        return error(a - b) if how == "none" else getattr(ops, how)(error(a - b))

    return definition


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
    "logical_left_shift": ops.left_shift,
    "logical_right_shift": _logical_right_shift,
    "div": _divide,
    "divide": _divide,
    "div_no_nan": lambda a, b: ops.where(ops.equal(b + ops.where(a, 0, 0), 0), 0, a / b),
    "rsub": lambda a, b: b - a,
    "rdiv": lambda a, b, *, rounding_mode=None: _divide(b, a, rounding_mode=rounding_mode),
    "rpow": lambda a, b: b**a,
    "squared_difference": lambda a, b: ops.square(a - b),
    "ldexp": lambda a, b: a * 2.0**b,
    "logaddexp": lambda a, b: _log_add_exp(a, b),
    "logaddexp2": lambda a, b: _log_add_exp(a, b, 2),
    "xlogy": _xlogy,
    "bias_gelu": lambda a, b: ops.gelu(a + b),
    "lcm": _lcm,
}
# These take no activations.
_OTHERS: dict[str, Op] = {
    "isclose": _isclose,
    "prelu": _prelu,
    "bcast": _bcast,
    "outer": lambda a, b: a[..., None] * b[..., None, :],
    "l1_loss": _loss(ops.abs),
    "mse_loss": _loss(ops.square),
    "snake_beta": lambda x, alpha, beta: x + ops.square(ops.sin(alpha * x)) / beta,
    "clamped_silu_glu": lambda gate, up, limit: (
        ops.silu(ops.minimum(gate, limit)) * ops.clip(up, -limit, limit)
    ),
    "situ_glu": lambda gate, up, beta1, beta2: (
        FORMULAS["softcap"](gate, beta1) * ops.sigmoid(gate) * FORMULAS["softcap"](up, beta2)
    ),
    "addalpha": lambda a, b, alpha: a + alpha * b,
    "subalpha": lambda a, b, alpha: a - alpha * b,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "addcdiv": lambda a, b, c, value=1: a + value * b / c,
    "mac": lambda a, b, c: a * b + c,
    "lerp": lambda x, end, weight: x + weight * (end - x),
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_IN_PLACE = f"""
    add subtract sub rsub multiply mul divide div squared_difference ldexp logaddexp logaddexp2
    bias_gelu logical_and logical_or logical_xor {" ".join(_COMPARISONS)}
"""
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}


def _with_activations(formula: Op) -> Op:
    def definition(
        a: Value,
        b: Value,
        *,
        activations: Sequence[Any] | None = None,
        input_tensor_a_activations: Sequence[Any] | None = None,
        input_tensor_b_activations: Sequence[Any] | None = None,
        **options: Any,
    ) -> Value:
        if isinstance(b, Real) and input_tensor_b_activations:
            refuse("input_tensor_b_activations on a number")
        a = activated(a, *input_tensor_a_activations or ())
        b = activated(b, *input_tensor_b_activations or ())
        return activated(formula(a, b, **options), *activations or ())

    *shared, _ = inspect.signature(definition).parameters.values()
    own = inspect.signature(formula).parameters.get("rounding_mode")
    vars(definition)["__signature__"] = inspect.Signature([*shared, *filter(None, [own])])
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
    for name in _IN_PLACE.split()
}
_OPS |= {name: named(name, formula) for name, formula in _OTHERS.items()}
_OPS["nextafter"] = named("nextafter", lambda a, b: ops.nextafter(a, b), stored=["a", "b"])
_OPS["where"] = named("where", _where, like="true_value false_value")

for _method, _name in _OPERATORS.items():
    setattr(Tensor, f"__{_method}__", _operator(_OPS[_name]))
    setattr(Tensor, f"__r{_method}__", _operator(_OPS[_name], is_reflected=True))
for _name in _COMPARISONS:
    setattr(Tensor, f"__{_name}__", _operator(_OPS[_name]))

__all__ = [*_OPS]
globals().update(_OPS)
