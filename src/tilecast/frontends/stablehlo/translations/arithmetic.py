"""Elementwise ops that are formulas over the IR's functions."""

import math
from collections.abc import Callable
from functools import partial

from jaxlib.mlir.dialects import chlo, stablehlo

from tilecast.frontends.stablehlo.translations.bits import in_total_order, shift_right
from tilecast.frontends.stablehlo.translations.movement import spread
from tilecast.frontends.stablehlo.translations.registry import MlirOp, scalar_in, translates
from tilecast.frontends.stablehlo.translations.special import folded_back
from tilecast.ir import ops
from tilecast.ir.dtypes import F64
from tilecast.ir.graph import Value
from tilecast.ir.ops.scalars import lifted
from tilecast.library import elementwise
from tilecast.library.powers import raised


def _function(name: str) -> Callable[..., Value]:
    return partial(ops.elementwise, name)


def _cube_root(x: Value) -> Value:
    wide = ops.cast(x, F64)  # a third in float32 is off by enough to show
    return elementwise.sign(wide) * ops.elementwise("power", abs(wide), 1 / 3)


_RENAMED = {
    "cosine": "cos",
    "sine": "sin",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "round_nearest_even": "round",
}
_SAME_NAME = "abs ceil floor log negate not rsqrt sqrt tan tanh"
_IN_CHLO = "acos acosh asin asinh atan atanh cosh erf erfc sinh tan"
_SAME_NAME_OF_TWO = "and atan2 divide maximum minimum or remainder shift_left subtract xor"
_OF_TWO: dict[str, Callable[..., Value]] = {
    **{name: _function(name) for name in _SAME_NAME_OF_TWO.split()},
    "add": elementwise.add,
    "multiply": elementwise.multiply,
    "power": lambda a, b: raised(a, b, scalar_in(b)),
    "shift_right_arithmetic": partial(shift_right, "i"),
    "shift_right_logical": partial(shift_right, "u"),
}
_FORMULAS: dict[str, Callable[..., Value]] = {
    **_OF_TWO,
    **{name: _function(name) for name in _SAME_NAME.split()},
    **{name: _function(ours) for name, ours in _RENAMED.items()},
    **{form + name: _function(name) for name in _IN_CHLO.split() for form in ("chlo.", "@mhlo.")},
    "cbrt": _cube_root,
    "clamp": lambda low, x, high: elementwise.clip(x, low, high),
    "convert": lambda x: x,
    "real": lambda x: x,
    "imag": lambda x: ops.broadcast(ops.constant(0, x.dtype), x.shape),
    "is_finite": elementwise.is_finite,
    "logistic": elementwise.sigmoid,
    "round_nearest_afz": elementwise.round_away,
    "sign": elementwise.sign,
    "chlo.is_inf": elementwise.is_infinite,
    "chlo.is_neg_inf": lambda x: x.equals(-math.inf),
    "chlo.is_pos_inf": lambda x: x.equals(math.inf),
    "chlo.square": elementwise.square,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": Value.equals,
    "NE": Value.differs,
    "LT": Value.__lt__,
    "LE": Value.__le__,
    "GT": Value.__gt__,
    "GE": Value.__ge__,
}


def formula(name: str, function: Callable[..., Value]) -> None:
    """Translate an op by a function of its operands, which have one shape."""
    translates(name)(lambda op, *operands: function(*op.alike(*operands)))


def _broadcast(op: MlirOp, *operands: Value) -> list[Value]:
    """As in NumPy, unless the op says where the axes of its smaller operand go."""
    rank = max(operand.rank for operand in operands)
    axes = op.get("broadcast_dimensions", None)
    return [spread(it, axes, rank) if axes and it.rank < rank else it for it in operands]


def _apply_broadcasting(function: Callable[..., Value], op: MlirOp, *operands: Value) -> Value:
    broadcast = _broadcast(op, *operands)
    return ops.broadcast(
        function(*broadcast), ops.broadcast_shapes(*(it.shape for it in broadcast))
    )


for _name, _formula in _FORMULAS.items():
    formula(_name, _formula)
for _name, _formula in (_OF_TWO | {"select": ops.select}).items():
    translates(f"chlo.broadcast_{_name}")(partial(_apply_broadcasting, _formula))


@translates("select")
def select(op: MlirOp, *operands: Value) -> Value:
    return folded_back(op, ops.select(*op.alike(*operands)))


@translates("compare", "chlo.broadcast_compare")
def compare(op: MlirOp, *operands: Value) -> Value:
    dialect = chlo if op.name.startswith("chlo.") else stablehlo
    a, b = _broadcast(op, *operands) if dialect is chlo else op.alike(*operands)
    kind = op.get("compare_type", None)
    if kind is not None and dialect.ComparisonTypeAttr(kind).value == "TOTALORDER":
        a, b = in_total_order(a), in_total_order(b)
    return _COMPARISONS[dialect.ComparisonDirectionAttr(op["comparison_direction"]).value](a, b)


@translates("map")
def each(op: MlirOp, *operands: Value) -> Value:
    (result,) = lifted(op.scalar_function(), *op.alike(*operands))
    return ops.broadcast(result, operands[0].shape)
