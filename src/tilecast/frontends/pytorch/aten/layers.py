"""Matrix products, norms, attention and dropout."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from tilecast.errors import ModelError
from tilecast.frontends.pytorch.aten.creation import filled
from tilecast.frontends.pytorch.aten.operands import axis_of, promoted, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, working_type
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size
from tilecast.library import experts, layers, reductions


def require_inference(is_training: Any, layer: str) -> None:
    if is_training:
        raise ModelError(f"{layer} is in training mode", fix="call .eval() on the model first")


@translates("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(out: TensorType, x: Value, probability: float, train: bool) -> Value:
    require_inference(train and probability, "dropout")
    return x


@translates("matmul", "mm.default", "bmm.default", "mv", "dot")
def matmul(out: TensorType, a: Value, b: Value) -> Value:
    b = ops.reshape(b, ops.with_axis(b.shape, max(b.rank - 2, 0), a.shape[-1]))
    a, b = ops.widen(a), ops.widen(b)
    return (a.rank > 2 and experts.product_with_picked(a, b)) or layers.matmul(a, b)


@translates("linear")
def linear(out: TensorType, x: Value, weight: Value, bias: Value | None) -> Value:
    x = ops.reshape(x, (*x.shape[:-1], weight.shape[-1]))
    y = matmul(out, x, ops.swap_axes(weight, 0, 1) if weight.rank == 2 else weight)
    return y + promoted(out, bias)[0] if bias else y


@translates("bilinear")
def bilinear(out: TensorType, a: Value, b: Value, weight: Value, bias: Value | None) -> Value:
    count, left, right = weight.shape
    matrix = ops.reshape(ops.moved(weight, 1, 0), (left, count * right))
    halfway = matmul(out, ops.reshape(a, (*out.shape[:-1], left)), matrix)
    b = ops.reshape(ops.widen(b), (*out.shape[:-1], 1, right))
    y = ops.reduce("add", ops.reshape(halfway, (*out.shape, right)) * b, [-1])
    return ops.reshape(y, out.shape) + promoted(out, bias)[0] if bias else y


@translates("addmm.default", "baddbmm.default")
def add_product(out: TensorType, addend: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    y, addend, own, other = promoted(out, matmul(out, a, b), addend, alpha, beta)
    return y * own if beta == 0 else y * own + addend * other


@translates("layer_norm")
def layer_norm(
    out: TensorType, x: Value, shape: Sequence[Size], gain: Any, bias: Any, eps: float, *_: Any
) -> Value:
    return _normalised(ops.LayerNorm(eps), out, x, len(shape), gain, bias)


@translates("rms_norm")
def rms_norm(out: TensorType, x: Value, shape: Sequence[Size], gain: Any, eps: Any) -> Value:
    eps = float(ml_dtypes.finfo(working_type(x.dtype)).eps) if eps is None else eps
    return _normalised(ops.RmsNorm(eps), out, x, len(shape), gain, None)


def _normalised(
    norm: ops.RowOp, out: TensorType, x: Value, axes: int, gain: Any, bias: Any
) -> Value:
    y = layers.normalised(norm, ops.widen(x), x.rank - axes)
    y = y * promoted(out, gain)[0] if gain else y
    return y + promoted(out, bias)[0] if bias else y


@translates("native_layer_norm")
def layer_norm_and_statistics(
    out: Sequence[TensorType], x: Value, shape: Sequence[Size], gain: Any, bias: Any, eps: float
) -> list[Value]:
    statistics = _mean_and_scale(x, range(x.rank - len(shape), x.rank), eps)
    return [layer_norm(out[0], x, shape, gain, bias, eps), *statistics]


def _mean_and_scale(x: Value, axes: Sequence[int], eps: float) -> list[Value]:
    x = ops.widen(x)
    return [ops.mean(x, axes), ops.rsqrt(reductions.variance(x, axes) + eps)]


@translates("group_norm")
def group_norm(
    out: TensorType, x: Value, groups: Size, gain: Any, bias: Any, eps: float, *_: Any
) -> Value:
    y = layers.group_norm(ops.widen(x), groups, eps)
    y = y * layers.along(gain, 1, y) if gain else y
    return y + layers.along(bias, 1, y) if bias else y


@translates("native_group_norm")
def group_norm_and_statistics(
    out: Sequence[TensorType], x: Value, gain: Any, bias: Any, *rest: Any
) -> list[Value]:
    *_, groups, eps = rest
    statistics = _mean_and_scale(layers.grouped(x, groups), [2], eps)
    return [group_norm(out[0], x, groups, gain, bias, eps), *statistics]


@translates("instance_norm")
def instance_norm(out: TensorType, x: Value, gain: Any, bias: Any, *rest: Any) -> Value:
    mean, variance, uses_own_statistics, momentum, eps, _ = rest
    if not uses_own_statistics:
        return batch_norm(out, x, gain, bias, mean, variance, False, momentum, eps)
    require_inference(mean, "instance norm")
    return group_norm(out, x, x.shape[1], gain, bias, eps)


@translates("_weight_norm")
def weight_norm(out: TensorType, direction: Value, length: Value, dim: int) -> Value:
    direction, length = promoted(out, direction, length)
    kept = None if dim == -1 else axis_of(direction, dim)  # -1 means the whole tensor
    axes = [axis for axis in range(out.rank) if axis != kept]
    return direction * (length / ops.sqrt(ops.reduce("add", direction * direction, axes)))


@translates("batch_norm")
def batch_norm(
    out: TensorType,
    x: Value,
    gain: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Value:
    require_inference(training and mean, "batch norm")
    x, others = ops.widen(x), [0, *range(2, x.rank)]
    statistics = mean or ops.mean(x, others), variance or reductions.variance(x, others)
    mean, variance, gain, bias = (it and layers.along(it, 1, x) for it in (*statistics, gain, bias))
    return layers.batch_norm(x, mean, variance, eps, gain, bias)


@translates("_native_batch_norm_legit_no_training")
def functional_batch_norm(out: Sequence[TensorType], *arguments: Any) -> list[Value | None]:
    x, gain, bias, mean, variance, momentum, eps = arguments
    return [batch_norm(out[0], x, gain, bias, mean, variance, False, momentum, eps), None, None]


@translates("_native_batch_norm_legit_functional")
def training_batch_norm(*_: Any) -> None:
    require_inference(True, "batch norm")


@translates("scaled_dot_product_attention")
def attention(
    out: TensorType,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Value:
    require_inference(dropout_p, "attention's dropout")
    if 0 in out.shape:  # torch then does not check that the mask fits
        return filled(out, 0)
    query, key, value = map(ops.widen, (query, key, value))
    queries, keys, size = query.shape[-2], key.shape[-2], query.shape[-1]
    if scale is None:
        scale = size**-0.5 if isinstance(size, int) else ops.rsqrt(ops.as_value(size, query.dtype))
    if isinstance(scale, Value):
        query, scale = query * ops.cast(scale, query.dtype), 1.0

    bias, keep = ops.constant(0, query.dtype), ops.constant(True, BOOL)
    if mask is not None:
        mask = spelled_as(mask, (*out.shape[:-1], keys))
        bias, keep = (bias, mask) if mask.dtype == BOOL else (ops.cast(mask, query.dtype), keep)
    if is_causal:
        keep &= ops.arange(keys, 1, 2) <= ops.arange(queries, 0, 2)
    if enable_gqa:
        key, value = (ops.repeat_each(it, -3, query.shape[-3]) for it in (key, value))
    return ops.attend(
        ops.Attention(scale, adds_fill=mask is not None), query, key, value, bias, keep
    )
