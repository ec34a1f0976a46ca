"""Ops on one element, which other ops also take as activations."""

import math
from dataclasses import dataclass
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import log_ignored_once, refuse
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.types import choice

_ALIKE = """
    abs sign square reciprocal sqrt rsqrt exp expm1 log log1p erf erfc floor ceil trunc sin cos tan
    sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf isfinite logical_not bitwise_not
    relu sigmoid silu gelu
"""
_APPROXIMABLE = ("gelu", "exp", "erf", "erfc", "rsqrt", "sigmoid", "tanh", "log")


def _alike(name: str) -> Op:
    return lambda x: getattr(ops, name)(x)


def _clip(x: Value, min: Value = None, max: Value = None) -> Value:
    return ops.clip(x, min, max)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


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
    "round": lambda x, decimals=0: ops.round(x * 10.0**decimals) / 10.0**decimals,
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
    "elu": lambda x, alpha=1: ops.where(x > 0, x, alpha * ops.expm1(x)),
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

    def __init__(self, op_type: Any, *params: float) -> None:
        vars(self).update(op_type=op_type, params=params)


def activated(x: Value, *activations: Any) -> Value:
    """Each is None, a name, a `UnaryOpType`, or one of those with its parameters."""
    for given in (it for it in activations if it is not None):
        parts = (given.op_type, *given.params) if isinstance(given, UnaryWithParam) else given
        kind, *params = parts if isinstance(parts, tuple | list) else [parts]
        spelt = kind.name.lower() if isinstance(kind, UnaryOpType) else str(kind)
        name = spelt.removesuffix("_approx")
        formula = _ACTIVATIONS.get(name)
        if name in _APPROXIMABLE and (params or name != spelt):
            is_rough, params = any(params) or name != spelt, []
            log_ignored_once(f"ttnn.{name}", {"approximate": True} if is_rough else {})
        if formula is None or len(params) >= formula.__code__.co_argcount:
            refuse(f"the ttnn activation {given!r}")
        x = formula(x, *params)
    return x


_OPS = {name: named(name, formula) for name, formula in _FORMULAS.items()}
_OPS["plus_one"] = named("plus_one", _plus_one, in_place=True)
__all__ = ["UnaryOpType", "UnaryWithParam", *_OPS]
globals().update(_OPS)
