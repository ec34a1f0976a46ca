"""Recognises softmax and norms that a model spells out."""

from functools import partial

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Value
from tilecast.passes.pattern import Pattern, along_row, matching, scalar_of, upstream
from tilecast.passes.rewrite import Answer, Decline

exp, rsqrt, sqrt = (partial(Pattern.combine, name) for name in ("exp", "rsqrt", "sqrt"))
row_sum, row_max = partial(along_row, "add"), partial(along_row, "maximum")

_MOST_STEPS = 6  # from a sum of squares to what may be meant as a variance


@matching(
    lambda x: exp(x - row_max(x)) / row_sum(exp(x - row_max(x))),
    lambda x, total: exp(x) / total,  # only ever a near miss
)
def recognise_softmax(x: Value, total: Value | None = None) -> Answer:
    if total is None:
        return ops.Softmax()(x)
    if not _is_sum_of(exp(_X), total, x=x):
        return None
    # Without that, the model overflows where a softmax would not.
    unshifted = "the maximum of each row is not subtracted first"
    return Decline("softmax", _off_the_row(total) or unshifted)


@matching(
    lambda x, variance, eps: x * rsqrt(variance + eps),
    lambda x, variance, eps: x / sqrt(variance + eps),
    lambda x, variance, eps: x * (1 / sqrt(variance + eps)),
    lambda x, variance, eps, gain: x * (rsqrt(variance + eps) * gain),
    lambda x, variance, eps, gain: x * (gain / sqrt(variance + eps)),
    lambda x, variance, eps, gain: x * gain * rsqrt(variance + eps),
    lambda x, variance, eps, gain: x * gain / sqrt(variance + eps),
    lambda x, variance, late_eps: x / (sqrt(variance) + late_eps),  # only ever a near miss
)
def recognise_norm(
    x: Value,
    variance: Value,
    eps: Value | None = None,
    gain: Value | None = None,
    late_eps: Value | None = None,
) -> Answer:
    number = scalar_of(eps) if eps else None
    if number is not None:
        normed = _layer_norm(x, variance, number) or _rms_norm(x, variance, number)
        if normed:
            return normed * gain if gain else normed
    nearby = upstream(variance, _MOST_STEPS)
    total = next((value for value in nearby if _is_sum_of(_X * _X, value)), None)
    if total is None:
        return None
    if late_eps:
        return Decline("norm", "epsilon is added after the square root")
    if number is None:
        return Decline("norm", "epsilon is not a constant")
    return Decline("norm", _off_the_row(total) or _flaw(x, variance, total.operands[0]))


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


def _is_sum_of(terms: Pattern, total: Value, **bound: Value) -> bool:
    """Along any axes."""
    is_sum = isinstance(total.op, ops.Reduce) and total.op.function == "add"
    return is_sum and any(terms.matches(total.operands[0], bound))


def _off_the_row(total: Value) -> str | None:
    assert isinstance(total.op, ops.Reduce)
    if total.op.over == (total.rank - 1,):
        return None
    return f"it sums along axes {list(total.op.over)} of {total.rank}, and not just the last"


def _flaw(x: Value, variance: Value, squares: Value) -> str:
    """Why `variance`, which follows from the sum of each row of `squares`, is not that of `x`."""
    if squares.dtype != x.dtype:
        return f"the variance is taken in {squares.dtype.name}, but applied in {x.dtype.name}"
    quotients = (value for value in upstream(variance, _MOST_STEPS) if value.op.name == "divide")
    if not any(_is_row_width(quotient.operands[1], squares) for quotient in quotients):
        return f"the sum of squares is not divided by the row's length, {squares.shape[-1]}"
    return "the variance is not that of the tensor which it scales"


def _is_row_width(count: Value, x: Value) -> bool:
    if isinstance(count.op, ops.Cast):
        return count.operands[0].op == ops.Iota((), x.shape[-1])
    return x.dtype in FLOATS and scalar_of(count) == x.shape[-1]
