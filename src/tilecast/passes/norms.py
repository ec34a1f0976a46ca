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
    lambda x, width, eps: x * rsqrt(row_sum(x * x) / width + eps),
    lambda x, width, eps: x / sqrt(row_sum(x * x) / width + eps),
)
def recognise_norm(x: Value, width: Value, eps: Value) -> Value | None:
    if scalar_of(eps) is None or not _is_row_width(width, x):
        return None
    for bound in _CENTRED.matches(x, {"width": width}):
        if bound["x"].type == x.type:
            return ops.LayerNorm(scalar_of(eps))(bound["x"])
    return ops.RmsNorm(scalar_of(eps))(x)


_CENTRED = Pattern("x") - row_sum(Pattern("x")) / Pattern("width")


def _is_row_width(count: Value, x: Value) -> bool:
    if isinstance(count.op, ops.Cast):
        return count.operands[0].op == ops.Iota((), x.shape[-1])
    return x.dtype in FLOATS and scalar_of(count) == x.shape[-1]


RULES = (recognise_softmax, recognise_norm)
