"""Recognises softmax and norms that a model spells out."""

from functools import partial

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Value
from tilecast.passes.pattern import Pattern, along_row, matching, scalar_of

exp, rsqrt, sqrt = (partial(Pattern.combine, name) for name in ("exp", "rsqrt", "sqrt"))
row_sum, row_max = partial(along_row, "add"), partial(along_row, "maximum")


@matching(lambda x: exp(x - row_max(x)) / row_sum(exp(x - row_max(x))))
def recognise_softmax(x: Value) -> Value:
    return ops.Softmax()(x)


@matching(
    lambda x, variance, eps: x * rsqrt(variance + eps),
    lambda x, variance, eps: x / sqrt(variance + eps),
    lambda x, variance, eps: x * (1 / sqrt(variance + eps)),
    lambda x, variance, eps, gain: x * (rsqrt(variance + eps) * gain),
    lambda x, variance, eps, gain: x * (gain / sqrt(variance + eps)),
    lambda x, variance, eps, gain: x * gain * rsqrt(variance + eps),
    lambda x, variance, eps, gain: x * gain / sqrt(variance + eps),
)
def recognise_norm(
    x: Value, variance: Value, eps: Value, gain: Value | None = None
) -> Value | None:
    if scalar_of(eps) is None:
        return None
    normed = _layer_norm(x, variance, scalar_of(eps)) or _rms_norm(x, variance, scalar_of(eps))
    return normed * gain if normed and gain else normed


_X, _RAW, _WIDTH = map(Pattern, ("x", "raw", "width"))
_MEAN, _MEAN_SQUARE = row_sum(_RAW) / _WIDTH, row_sum(_X * _X) / _WIDTH
_ONE_PASS = row_sum(_RAW * _RAW) / _WIDTH - _MEAN * _MEAN
_VARIANCES = _MEAN_SQUARE, _ONE_PASS, _ONE_PASS.maximum(0)


def _layer_norm(x: Value, variance: Value, eps: float) -> Value | None:
    for bound in (_RAW - _MEAN).matches(x, {"x": x}):
        is_variance = any(next(form.matches(variance, bound), None) for form in _VARIANCES)
        if is_variance and bound["raw"].type == x.type and _is_row_width(bound["width"], x):
            return ops.LayerNorm(eps)(bound["raw"])
    return None


def _rms_norm(x: Value, variance: Value, eps: float) -> Value | None:
    bound = next(_MEAN_SQUARE.matches(variance, {"x": x}), None)
    return ops.RmsNorm(eps)(x) if bound and _is_row_width(bound["width"], x) else None


def _is_row_width(count: Value, x: Value) -> bool:
    if isinstance(count.op, ops.Cast):
        return count.operands[0].op == ops.Iota((), x.shape[-1])
    return x.dtype in FLOATS and scalar_of(count) == x.shape[-1]
