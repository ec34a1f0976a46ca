"""Norms. Each is computed in float32 at least, whatever `stash_type` says."""

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size
from tilecast.library import layers, reductions
from tilecast.library.movement import repeat, take


def affine(op: OnnxOp, y: Value, gain: Value | None, bias: Value | None) -> Value:
    """The gain and the bias broadcast to y."""
    y = y * ops.cast(op.shapes.fitted(gain, y.shape), y.dtype) if gain else y
    return y + ops.cast(op.shapes.fitted(bias, y.shape), y.dtype) if bias else y


def per_channel(op: OnnxOp, vector: Value, x: Value) -> Value:
    return layers.along(op.shapes.conformed(vector, x.shape[1:2]), 1, x)


@translates("LayerNormalization")
def layer_norm(op: OnnxOp, x: Value, gain: Value, bias: Value | None = None) -> list[Value]:
    """ONNX Runtime also writes it into models of opsets that lack it."""
    axis, eps, wide = op.axis(x, op.get("axis", -1)), op.get("epsilon", 1e-5), ops.widen(x)
    y = affine(op, layers.normalised(ops.LayerNorm(eps), wide, axis), gain, bias)
    row, stashed = range(axis, x.rank), dtype_of(op.get("stash_type", 1))
    statistics = ops.mean(wide, row), ops.rsqrt(reductions.variance(wide, row) + eps)
    return [ops.cast(y, x.dtype), *(ops.cast(own, stashed) for own in statistics)]


@translates("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(op: OnnxOp, x: Value, gain: Value) -> Value:
    axis, eps, _ = op.axis(x, op.get("axis", -1)), op.get("epsilon", 1e-5), op.get("stash_type")
    y = affine(op, layers.normalised(ops.RmsNorm(eps), ops.widen(x), axis), gain, None)
    return ops.cast(y, gain.dtype)


@translates("BatchNormalization")
def batch_norm(op: OnnxOp, x: Value, *vectors: Value) -> Value:
    if op.get("training_mode") or any(op.node.output[1:]):  # before opset 14, only these tell
        problem = "BatchNormalization is in training mode"
        raise UnsupportedError(problem, fix="export the model for inference")
    op.choice("spatial", 1)
    wide = ops.widen(x if x.rank > 1 else ops.reshape(x, (*x.shape, 1)))
    gain, bias, mean, variance = (per_channel(op, vector, wide) for vector in vectors)
    y = layers.batch_norm(wide, mean, variance, op["epsilon"], gain, bias)
    return ops.reshape(ops.cast(y, x.dtype), x.shape)


@translates("InstanceNormalization", "GroupNormalization")
def group_norm(op: OnnxOp, x: Value, *vectors: Value) -> Value:
    channels: Size = x.shape[1]
    groups = op.get("num_groups") or op.shapes.unify(channels, vectors[0].shape[0])
    y = layers.group_norm(ops.widen(x), groups, op["epsilon"])
    if op.name == "GroupNormalization" and op.opset < 21:  # one for each group
        vectors = tuple(repeat(vector, 0, channels // groups) for vector in vectors)
    gain, bias = (per_channel(op, vector, y) for vector in vectors)
    return ops.cast(y * gain + bias, x.dtype)


@translates("LpNormalization")
def unit_vectors(op: OnnxOp, x: Value) -> Value:
    wide = ops.widen(x)
    norm = reductions.vector_norm(wide, [op.axis(x)], op.choice("p", 2, 1))
    return ops.cast(ops.select(norm.equals(0), 0, wide / norm), x.dtype)


@translates("LRN")
def local_response_norm(op: OnnxOp, x: Value) -> Value:
    size, wide = op["size"], ops.widen(x)
    squares = ops.pad(wide * wide, 1, (size - 1) // 2, size // 2)
    places = ops.Iota((x.shape[1], size), ops.position(0) + ops.position(1))()
    sums = ops.reshape(ops.reduce("add", take(squares, 1, places), [2]), x.shape)
    divisor = ops.elementwise("power", op["bias"] + op["alpha"] / size * sums, op["beta"])
    return ops.cast(wide / divisor, x.dtype)
