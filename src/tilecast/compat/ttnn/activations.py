"""Formulas on one element, and how other ops take them as activations."""

import math
from dataclasses import dataclass
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import heaviside
from tilecast.compat.refusals import log_ignored_once, refuse, refuse_options
from tilecast.compat.ttnn.operation import Op, Value
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import choice

__all__ = ["UnaryOpType", "UnaryWithParam"]

_ALIKE = """
    abs sign square reciprocal sqrt rsqrt cbrt exp expm1 log log1p erf erfc erfinv lgamma i0 i1
    floor ceil trunc sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf
    isfinite logical_not bitwise_not relu silu
"""
# As activations, these take parameters that only choose a rougher form.
_APPROXIMABLE = ("gelu", "exp", "erf", "erfc", "rsqrt", "sqrt", "sigmoid", "tanh", "log", "mish")
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _alike(name: str) -> Op:
    return lambda x: getattr(ops, name)(x)


def _clip(x: Value, min: Value = None, max: Value = None) -> Value:
    return ops.clip(x, min, max)


def _round(x: Value, decimals: int | None = 0) -> Value:
    return ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


def _elu(x: Value, alpha: float = 1) -> Value:
    return ops.where(x > 0, x, alpha * ops.expm1(x))


def _gelu(x: Value, *, variant: Any = None) -> Value:
    """The tanh form is another function. The fast one is only rougher."""
    return ops.gelu(x, approximate=variant is NAMES["GeluVariant"].Tanh)


def _sigmoid(x: Value, *, mode: Any = None) -> Value:
    if mode not in (None, NAMES["SigmoidMode"].Accurate):
        log_ignored_once("ttnn.sigmoid", {"mode": mode})
    return ops.sigmoid(x)


def _logit(x: Value, eps: float | None = None) -> Value:
    x = x if eps is None else ops.clip(x, min(eps, 1 - eps), max(eps, 1 - eps))
    return ops.log(x / (1 - x))


def _xielu(x: Value, alpha_p: float = 0.8, alpha_n: float = 0.8) -> Value:
    below = alpha_n * (ops.expm1(ops.minimum(x, -1e-6)) - x)
    return ops.where(x > 0, alpha_p * x * x, below) + x / 2


FORMULAS: dict[str, Any] = {
    **{name: _alike(name) for name in _ALIKE.split()},
    "identity": lambda x: x,
    "fill": lambda x, fill_value: ops.where(x, fill_value, fill_value, dtype=x.dtype),
    "neg": lambda x: -x,
    "signbit": lambda x: ops.bitcast(ops.cast(x, "float32"), "int32") < 0,
    "swish": _alike("silu"),
    "gelu": _gelu,
    "sigmoid": _sigmoid,
    "sigmoid_accurate": _alike("sigmoid"),
    "exp2": lambda x: 2**x,
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "logit": _logit,
    "digamma": _alike("polygamma"),
    "polygamma": lambda x, k: ops.polygamma(x, k),
    "multigammaln": lambda x: sum(ops.lgamma(x - j / 2) for j in range(4)) + 3 * math.log(math.pi),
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
    "hardswish": lambda x: x * (ops.clip(x + 3, 0, 6) / 6),
    "hardmish": lambda x: x * ops.clip(x / 2 + 1, 0, 1),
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
    "selu": lambda x, scale=_SELU_SCALE, alpha=_SELU_ALPHA: scale * _elu(x, alpha),
    "xielu": _xielu,
    "softplus": _softplus,
    "softcap": lambda x, beta: beta * ops.tanh(x / beta),
    "softsign": lambda x: x / (1 + ops.abs(x)),
    "log_sigmoid": lambda x: -ops.softplus(-x),
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
}
# These are members of `UnaryOpType`, and no functions of that name.
_ACTIVATIONS = FORMULAS | {
    "recip": FORMULAS["reciprocal"],
    "logsigmoid": FORMULAS["log_sigmoid"],
    "logical_not_unary": FORMULAS["logical_not"],
    "prelu_sfpu": FORMULAS["leaky_relu"],
    "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
    "power": lambda x, number: x**number,
    "add_unary_sfpu": lambda x, number: x + number,
    "sub_unary_sfpu": lambda x, number: x - number,
    "mul_unary_sfpu": lambda x, number: x * number,
    "div_unary_sfpu": lambda x, number: x / number,
    "rsub": lambda x, number: number - x,
    "rdiv": lambda x, number: number / x,
    "typecast": lambda x, source, dtype: ops.cast(x, dtype),
}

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
        name, params, is_rough = parsed(given)
        log_ignored_once(f"ttnn.{name}", {"approximate": True} if is_rough else {})
        formula = _ACTIVATIONS.get(name)
        if formula is None or len(params) >= formula.__code__.co_argcount:
            refuse(f"the ttnn activation {given!r}")
        x = formula(x, *params)
    return x


def parsed(activation: Any) -> tuple[str, list[float], bool]:
    """Its name, the parameters of its formula, and whether it asks for a rougher form."""
    if isinstance(activation, UnaryWithParam):
        activation = activation.op_type, *activation.params
    kind, *params = activation if isinstance(activation, tuple | list) else [activation]
    name = kind.name.lower() if isinstance(kind, UnaryOpType) else str(kind)
    if (exact := name.removesuffix("_approx")) in _APPROXIMABLE:
        return exact, [], exact != name or any(params[-1:])
    return name, params, False
