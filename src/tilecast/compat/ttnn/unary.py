"""Ops on one element, which other ops also take as activations."""

import math
from dataclasses import dataclass
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of, heaviside
from tilecast.compat.refusals import log_ignored_once, refuse, refuse_options
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.types import choice

_ALIKE = """
    abs sign square reciprocal sqrt rsqrt exp expm1 log log1p erf erfc floor ceil trunc sin cos tan
    sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf isfinite logical_not bitwise_not
    relu sigmoid silu gelu
"""
_GATES = {"glu": ops.sigmoid, "reglu": ops.relu, "geglu": ops.gelu, "swiglu": ops.silu}
# As activations, these take parameters that only choose a rougher form.
_APPROXIMABLE = ("gelu", "exp", "erf", "erfc", "rsqrt", "sigmoid", "tanh", "log")


def _alike(name: str) -> Op:
    return lambda x: getattr(ops, name)(x)


def _clip(x: Value, min: Value = None, max: Value = None) -> Value:
    return ops.clip(x, min, max)


def _round(x: Value, decimals: int = 0) -> Value:
    return ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


def _elu(x: Value, alpha: float = 1) -> Value:
    return ops.where(x > 0, x, alpha * ops.expm1(x))


def _gated(activation: Op) -> Op:
    """The first half of `dim`, times the activation of the second."""

    def definition(x: Value, dim: int = -1) -> Value:
        values, gates = ops.split(x, 2, axis_of(x, dim))
        return values * activation(gates)

    return definition


def _plus_one(x: Value, skip_negative_entries: bool = False) -> Value:
    return ops.where(x < 0, x, x + 1) if skip_negative_entries else x + 1


_FORMULAS: dict[str, Any] = {
    "identity": lambda x: x,
    "neg": lambda x: -x,
    "swish": _alike("silu"),
    "sigmoid_accurate": _alike("sigmoid"),
    "exp2": lambda x: 2**x,
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "frac": lambda x: x - ops.trunc(x),
    "round": _round,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "isposinf": lambda x: ops.isinf(x) & (x > 0),
    "isneginf": lambda x: ops.isinf(x) & (x < 0),
    "eqz": lambda x: ops.equal(x, 0),
    "nez": lambda x: ops.not_equal(x, 0),
    "gtz": lambda x: x > 0,
    "gez": lambda x: x >= 0,
    "ltz": lambda x: x < 0,
    "lez": lambda x: x <= 0,
    "clip": _clip,
    "clamp": _clip,
    "relu6": lambda x: ops.clip(x, 0, 6),
    "hardtanh": lambda x, min_val=-1, max_val=1: ops.clip(x, min_val, max_val),
    "hardsigmoid": lambda x: ops.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * ops.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    "relu_max": lambda x, upper_limit: ops.relu(ops.minimum(x, upper_limit)),
    "relu_min": lambda x, lower_limit: ops.maximum(x, lower_limit),
    "threshold": lambda x, threshold, value: ops.where(x <= threshold, value, x),
    "heaviside": heaviside,
    "hardshrink": lambda x, lambd=0.5: ops.where(ops.abs(x) <= lambd, 0, x),
    "softshrink": lambda x, lambd=0.5: x - ops.clip(x, -lambd, lambd),
    "tanhshrink": lambda x: x - ops.tanh(x),
    "elu": _elu,
    "celu": lambda x, alpha=1: ops.where(x > 0, x, alpha * ops.expm1(x / alpha)),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + ops.abs(x)),
    "log_sigmoid": lambda x: -ops.softplus(-x),
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
}
_FORMULAS |= {name: _alike(name) for name in _ALIKE.split()}
_ACTIVATIONS = _FORMULAS | {"recip": _FORMULAS["reciprocal"]}

UnaryOpType = choice("UnaryOpType", " ".join(_ACTIVATIONS).upper())


@dataclass(frozen=True, init=False)
class UnaryWithParam:
    op_type: Any
    params: tuple[float, ...]

    def __init__(self, op_type: Any, *params: float, **options: object) -> None:
        refuse_options("ttnn.UnaryWithParam", **options)
        vars(self).update(op_type=op_type, params=params)


def activated(x: Value, *activations: Any) -> Value:
    """Each is None, a name, a `UnaryOpType`, or one of those with its parameters."""
    for given in activations:
        if given is None:
            continue
        name, params = _parsed(given)
        if name in _APPROXIMABLE:
            if any(params):
                log_ignored_once(f"ttnn.{name}", {"approximate": True})
            params = []
        formula = _ACTIVATIONS.get(name)
        if formula is None or len(params) >= formula.__code__.co_argcount:
            refuse(f"the ttnn activation {given!r}")
        x = formula(x, *params)
    return x


def _parsed(activation: Any) -> tuple[str, list[float]]:
    if isinstance(activation, UnaryWithParam):
        activation = activation.op_type, *activation.params
    kind, *params = activation if isinstance(activation, tuple | list) else [activation]
    name = kind.name.lower() if isinstance(kind, UnaryOpType) else str(kind)
    if name.removesuffix("_approx") in _APPROXIMABLE and name.endswith("_approx"):
        return name.removesuffix("_approx"), [True]
    return name, params


_OPS = {name: named(name, formula) for name, formula in _FORMULAS.items()}
_OPS |= {name: named(name, _gated(activation)) for name, activation in _GATES.items()}
_OPS["plus_one"] = named("plus_one", _plus_one, in_place=True)
__all__ = ["UnaryOpType", "UnaryWithParam", *_OPS]
globals().update(_OPS)
