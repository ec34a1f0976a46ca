"""Golden functions of the ops on single elements."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch.nn import functional as F

from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.activations import parsed
from tilecast.compat.ttnn.types import BLOCK_TYPES, DataType, require_dtype

_IN_TORCH = """
    abs acos acosh angle asin asinh atan atanh bitwise_not ceil conj cos cosh deg2rad digamma erf
    erfc erfinv exp exp2 expm1 floor frac i0 imag isfinite isinf isnan isneginf isposinf lgamma log
    log10 log1p log2 logical_not neg rad2deg real reciprocal relu rsqrt sign signbit sin sinh sqrt
    square tan tanh trunc
"""
_IN_FUNCTIONAL = "hardsigmoid hardswish mish relu6 silu softsign tanhshrink"
_OF_TWO_IN_TORCH = """
    add subtract multiply eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor bitwise_left_shift
    bitwise_right_shift pow xlogy remainder fmod
"""
_OF_TWO_TENSORS_IN_TORCH = """
    minimum maximum atan2 hypot gcd lcm ldexp logaddexp logaddexp2 nextafter logical_and logical_or
    logical_xor
"""
_IN_PLACE = (
    "add subtract rsub multiply divide squared_difference ldexp logaddexp logaddexp2 bias_gelu"
)
_IN_PLACE_IN_TORCH = "eq ne lt le gt ge logical_and logical_or logical_xor"


def ttnn_dtype_to_torch_dtype(dtype: DataType) -> Any:
    return torch.float32 if dtype in BLOCK_TYPES else getattr(torch, require_dtype(dtype).value)


def _of_one(compute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: compute(x)


def _gelu(x: Any, variant: Any = None) -> Any:
    return F.gelu(x, approximate="tanh" if getattr(variant, "name", "") == "Tanh" else "none")


def _xielu(x: Any, alpha_p: float = 0.8, alpha_n: float = 0.8) -> Any:
    wide = x.double()
    curve = torch.where(x > 0, alpha_p * wide**2, alpha_n * (wide.clamp(max=-1e-6).expm1() - wide))
    return (curve + wide / 2).to(x.dtype)


_UNARY: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(torch, name)) for name in _IN_TORCH.split()},
    **{name: _of_one(getattr(F, name)) for name in _IN_FUNCTIONAL.split()},
    "identity": lambda x: x.clone(),
    "fill": lambda x, fill_value: torch.full_like(x, fill_value),
    "cbrt": lambda x: (x.double().abs() ** (1 / 3)).copysign(x).to(x.dtype),
    "i1": _of_one(torch.special.i1),
    "polygamma": lambda x, k: torch.polygamma(k, x),
    "multigammaln": lambda x: torch.special.multigammaln(x.double(), 4).to(x.dtype),
    "logit": lambda x, eps=None: torch.logit(x, eps and min(eps, 1 - eps)),
    "round": lambda x, decimals=0: x.round(decimals=decimals) if decimals else x.round(),
    "eqz": lambda x: x == 0,
    "nez": lambda x: x != 0,
    "gtz": lambda x: x > 0,
    "gez": lambda x: x >= 0,
    "ltz": lambda x: x < 0,
    "lez": lambda x: x <= 0,
    "clip": lambda x, min=None, max=None: x.clamp(min, max),
    "clamp": lambda x, min=None, max=None: x.clamp(min, max),
    "relu_max": lambda x, upper_limit: x.clamp(max=upper_limit).relu(),
    "relu_min": lambda x, lower_limit: x.clamp(min=lower_limit),
    "threshold": lambda x, threshold, value: F.threshold(x, threshold, value),
    "heaviside": lambda x, value: x.heaviside(x.new_tensor(value)),
    "gelu": _gelu,
    "swish": _of_one(F.silu),
    "sigmoid": lambda x, mode=None: x.sigmoid(),
    "sigmoid_accurate": _of_one(torch.sigmoid),
    "log_sigmoid": _of_one(F.logsigmoid),
    "hardmish": lambda x: (x.double() * (x.double() + 2).clamp(0, 2) / 2).to(x.dtype),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: F.hardtanh(x, min_val, max_val),
    "hardshrink": lambda x, lambd=0.5: F.hardshrink(x, lambd),
    "softshrink": lambda x, lambd=0.5: F.softshrink(x, lambd),
    "leaky_relu": lambda x, negative_slope=0.01: F.leaky_relu(x, negative_slope),
    "elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "celu": lambda x, alpha=1.0: F.celu(x, alpha),
    "selu": lambda x, scale=1.05070098736, alpha=1.67326324235: torch.ops.aten.elu(x, alpha, scale),
    "xielu": _xielu,
    "softplus": lambda x, beta=1.0, threshold=20.0: F.softplus(x, beta, threshold),
    "softcap": lambda x, beta: (x.float() / beta).tanh() * beta,
}
_ACTIVATIONS = _UNARY | {
    "recip": torch.reciprocal,
    "logsigmoid": F.logsigmoid,
    "logical_not_unary": torch.logical_not,
    "prelu_sfpu": F.leaky_relu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "power": torch.pow,
    "add_unary_sfpu": torch.add,
    "sub_unary_sfpu": torch.sub,
    "mul_unary_sfpu": torch.mul,
    "div_unary_sfpu": torch.div,
    "rsub": torch.rsub,
    "rdiv": lambda x, number: number / x,
    "typecast": lambda x, source, dtype: x.to(ttnn_dtype_to_torch_dtype(DataType(dtype))),
}


def of_activation(activation: Any) -> Callable[[Any], Any] | None:
    """The golden function of what an op takes as an activation."""
    if activation is None:
        return None
    name, params, _ = parsed(activation)
    if name not in _ACTIVATIONS:
        refuse(f"the ttnn activation {activation!r}")
    return lambda x: _ACTIVATIONS[name](x, *params)


def activated(x: Any, activations: Sequence[Any] | None) -> Any:
    for apply in filter(None, map(of_activation, activations or ())):
        x = apply(x)
    return x


def _with_activations(compute: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def golden(
        a: Any,
        b: Any,
        *,
        activations: Sequence[Any] | None = None,
        input_tensor_a_activations: Sequence[Any] | None = None,
        input_tensor_b_activations: Sequence[Any] | None = None,
    ) -> Any:
        a, b = activated(a, input_tensor_a_activations), activated(b, input_tensor_b_activations)
        return activated(compute(a, b), activations)

    return golden


def _of_tensors(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: compute(a, torch.as_tensor(b))


def _loss(compute: Callable[..., Any]) -> Callable[..., Any]:
    def golden(a: Any, b: Any, reduction: Any = "none") -> Any:
        return compute(a, b, reduction=getattr(reduction, "name", reduction).lower())

    return golden


def _bcast(a: Any, b: Any, math_op: Any, dim: Any) -> Any:
    b = b[..., : 1 if "H" in dim.name else None, : 1 if "W" in dim.name else None]
    return getattr(torch, math_op.name.lower())(a, b)


def _gated(activation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=-1: x.chunk(2, dim)[0] * activation(x.chunk(2, dim)[1])


def _along(parameter: Any, x: Any, axis: int | None) -> Any:
    if axis is None or not torch.is_tensor(parameter):
        return parameter
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantize(x: Any, scale: Any, zero_point: Any, axis: Any = None, dtype: Any = None) -> Any:
    limits = torch.iinfo(ttnn_dtype_to_torch_dtype(dtype or DataType.INT32))
    codes = (x.float() / _along(scale, x, axis) + _along(zero_point, x, axis)).round()
    return codes.double().clamp(limits.min, limits.max).int()


def _dequantize(x: Any, scale: Any, zero_point: Any, axis: Any = None, dtype: Any = None) -> Any:
    values = (x.float() - _along(zero_point, x, axis)) * _along(scale, x, axis)
    return values if dtype else values.bfloat16()


def _requantize(
    x: Any,
    in_scale: Any,
    in_zero_point: Any,
    out_scale: Any,
    out_zero_point: Any,
    axis: Any = None,
    dtype: Any = None,
) -> Any:
    values = _dequantize(x, in_scale / out_scale, in_zero_point, axis, DataType.FLOAT32)
    return _quantize(values, 1, out_zero_point, axis, dtype)


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(torch, name) for name in _OF_TWO_IN_TORCH.split()},
    **{name: _of_tensors(getattr(torch, name)) for name in _OF_TWO_TENSORS_IN_TORCH.split()},
    "logical_left_shift": torch.bitwise_left_shift,
    "logical_right_shift": lambda a, b: (a.long() % 2**32 >> b).to(a.dtype),
    "rsub": torch.rsub,
    "rpow": lambda a, b: b**a,
    "floor_div": torch.floor_divide,
    "div_no_nan": lambda a, b: (a / b).masked_fill(torch.as_tensor(b) == 0, 0),
    "squared_difference": lambda a, b: (a - b).square(),
    "bias_gelu": lambda a, b: F.gelu(a + b),
}
TABLE: dict[str, Callable[..., Any]] = {
    **_UNARY,
    **{name: _with_activations(compute) for name, compute in _BINARY.items()},
    **{
        f"{name}_": _with_activations(getattr(torch.Tensor, f"{name}_"))
        for name in _IN_PLACE_IN_TORCH.split()
    },
    "divide": lambda a, b, rounding_mode=None, activations=None: activated(
        torch.div(a, b, rounding_mode=rounding_mode), activations
    ),
    "rdiv": lambda a, b, rounding_mode=None: torch.div(b, a, rounding_mode=rounding_mode),
    "logical_not_": lambda x: x.logical_not_(),
    "plus_one": lambda x, skip_negative_entries=False: x.add_(
        (x >= 0) | (not skip_negative_entries)
    ),
    "bitcast": lambda x, dtype: x.view(ttnn_dtype_to_torch_dtype(dtype)),
    "unary_chain": lambda x, ops_chain: activated(x, ops_chain),
    "polyval": lambda x, coeffs: reduce(lambda total, term: total * x + term, coeffs, 0.0),
    "glu": _gated(torch.sigmoid),
    "reglu": _gated(torch.relu),
    "swiglu": _gated(F.silu),
    "geglu": lambda x, dim=-1, variant=None: _gated(lambda gates: _gelu(gates, variant))(x, dim),
    "alt_complex_rotate90": lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2),
    "isclose": lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: torch.isclose(
        a.float(), torch.as_tensor(b).float(), rtol, atol, equal_nan
    ),
    "prelu": lambda x, weight: F.prelu(x, torch.as_tensor(weight, dtype=x.dtype).flatten()),
    "outer": lambda a, b: a.unsqueeze(-1) * b.unsqueeze(-2),
    "bcast": _bcast,
    "l1_loss": _loss(F.l1_loss),
    "mse_loss": _loss(F.mse_loss),
    "snake_beta": lambda x, alpha, beta: x + (alpha * x).sin().square() / beta,
    "clamped_silu_glu": lambda gate, up, limit: (
        F.silu(gate.float().clamp(max=limit)) * up.float().clamp(-limit, limit)
    ),
    "situ_glu": lambda gate, up, beta1, beta2: (
        _UNARY["softcap"](gate, beta1) * gate.float().sigmoid() * _UNARY["softcap"](up, beta2)
    ),
    "addalpha": lambda a, b, alpha: a.add(b, alpha=alpha),
    "subalpha": lambda a, b, alpha: a.sub(b, alpha=alpha),
    "addcmul": lambda a, b, c, value=1: a.addcmul(b, c, value=value),
    "addcdiv": lambda a, b, c, value=1: a.addcdiv(b, c, value=value),
    "mac": lambda a, b, c: (a.double() * b + c).to(a.dtype),
    "lerp": lambda x, end, weight: x.lerp(end, weight),
    "where": lambda predicate, true_value, false_value: torch.where(
        predicate != 0, true_value, false_value
    ),
    "quantize": _quantize,
    "dequantize": _dequantize,
    "requantize": _requantize,
    "complex_tensor": lambda real, imag: torch.complex(real, imag),
    "is_real": lambda x: x.imag == 0,
    "is_imag": lambda x: x.real == 0,
    "polar": lambda x: torch.polar(x.real, x.imag),
}
TABLE |= {f"{name}_": TABLE[name] for name in _IN_PLACE.split()}
for _short, _name in {"sub": "subtract", "mul": "multiply", "div": "divide"}.items():
    TABLE |= {_short: TABLE[_name], f"{_short}_": TABLE[_name]}
