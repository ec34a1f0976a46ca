"""The ops that ONNX Runtime's optimiser makes of several, taken apart for the passes to fuse."""

from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.attention import at_positions
from tilecast.frontends.onnx.translations.norms import affine
from tilecast.frontends.onnx.translations.products import matmul
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Value
from tilecast.library import elementwise

_EPSILON = 1e-12  # the default of these norms


@translates("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(op: OnnxOp, x: Value, bias: Value | None = None) -> Value:
    return elementwise.gelu(affine(op, x, None, bias), approximate=op.name.endswith("FastGelu"))


@translates("com.microsoft.QuickGelu")
def quick_gelu(op: OnnxOp, x: Value) -> Value:
    alpha = op.get("alpha", 1.702)
    return elementwise.silu(x) if alpha == 1 else x * elementwise.sigmoid(x * alpha)


@translates("com.microsoft.FusedMatMul")
def fused_matmul(op: OnnxOp, a: Value, b: Value) -> Value:
    def turned(x: Value, side: str) -> Value:
        x = ops.moved(x, 0, -2) if op.get(f"transBatch{side}", 0) else x
        return ops.swap_axes(x, -1, -2) if op.get(f"trans{side}", 0) and x.rank > 1 else x

    return matmul(op, turned(a, "A"), turned(b, "B")) * op.get("alpha", 1.0)


@translates("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    op: OnnxOp,
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
) -> list[Value | None]:
    return _after_skip(op, ops.LayerNorm(op.get("epsilon", _EPSILON)), x, skip, bias, gain, shift)


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    op: OnnxOp, x: Value, skip: Value, gain: Value, bias: Value | None = None
) -> list[Value | None]:
    return _after_skip(op, ops.RmsNorm(op.get("epsilon", _EPSILON)), x, skip, bias, gain, None)


def _after_skip(
    op: OnnxOp,
    norm: ops.RowOp,
    x: Value,
    skip: Value,
    bias: Value | None,
    gain: Value,
    shift: Value | None,
) -> list[Value | None]:
    """The statistics, which are only for training, are not given."""
    total = affine(op, affine(op, ops.widen(x), None, bias), None, skip)
    y = affine(op, norm(total), gain, shift)
    return [ops.cast(y, x.dtype), None, None, ops.cast(total, x.dtype)]


@translates("com.microsoft.EmbedLayerNormalization")
def embed(op: OnnxOp, ids: Value, *operands: Value | None) -> list[Value]:
    segments, words, places, kinds, gain, bias, mask, positions = padded(operands, 8)
    assert words and places
    op.get("mask_index_type")
    total = ops.widen(at_positions(words, ids))
    total = affine(op, total, None, at_positions(places, positions or ops.arange(ids.shape[1])))
    total = affine(op, total, None, segments and kinds and at_positions(kinds, segments))
    y = affine(op, ops.LayerNorm(op.get("epsilon", _EPSILON))(total), gain, bias)
    lengths = filled(0, I32, ids.shape[:1])
    if mask:
        counts = ops.reduce(
            "add", ops.cast(op.shapes.conformed(mask, ids.shape).equals(1), I32), [1]
        )
        lengths = ops.reshape(counts, ids.shape[:1])
    return [ops.cast(y, words.dtype), lengths, ops.cast(total, words.dtype)]
