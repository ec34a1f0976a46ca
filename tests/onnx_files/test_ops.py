"""Translations against ONNX Runtime, with the options that the standard's own tests leave out."""

import numpy as np
import pytest
from onnx_support import (
    assert_matches_onnx_runtime,
    floats,
    integers,
    interpreted,
    one_node,
    parsed,
)

import tilecast as tc

I32, U8, I8, F32 = np.int32, np.uint8, np.int8, np.float32
IMAGE, ROWS, SCALE = floats(2, 4, 7, 9), floats(2, 5, 16), F32(0.02)
BYTES, MATRIX = integers(0, 256, 3, 40, dtype=U8), integers(-60, 60, 40, 6, dtype=I8)
PAST, LENGTHS = floats(2, 2, 3, 8), I32([5, 3])
MASK = (np.arange(5) < LENGTHS[:, None]).astype(I32)
TABLES = floats(12, 4), floats(12, 4)
CASES = []


def case(kind, *operands, **settings):
    CASES.append(pytest.param(kind, operands, settings, id=kind.rpartition(".")[2]))


def microsoft(kind, *operands, **settings):
    case(f"com.microsoft.{kind}", *operands, **settings)


case("Softmax", IMAGE, axis=1, opset=11)
case("Clip", IMAGE, min=-0.5, opset=9)
case("Slice", IMAGE, starts=[1, -4], ends=[3, 99], axes=[1, 3], opset=9)
case("Slice", IMAGE, [-1, 9], [-99, 1], [2, 3], [-2, -3], free=3)
case("Pad", IMAGE, pads=[0, 0, 1, -2, 0, 1, -1, 3], value=2.0, opset=9)
for mode in "constant", "reflect", "edge", "wrap":
    case("Pad", IMAGE, [0, 0, 2, 3, 0, 0, 1, 0], mode=mode, opset=19, free=2)
case("Reshape", IMAGE, [0, -1, 3], free=2)
case("Expand", floats(3, 1), [2, 1, 4], free=2)
case("Tile", ROWS, [2, 1, 3], free=2)
case("Split", IMAGE, axis=3, num_outputs=2, outputs=2)
case("TopK", ROWS, [3], largest=0, outputs=2, free=2)
case("Range", F32(1), F32(-2.1), F32(-0.5), free=3)
case("Unique", integers(0, 6, 20), sorted=0, outputs=4)
case("Compress", ROWS, [True, False, True], axis=1, free=2)
case("ScatterND", ROWS, [[1, -1], [1, 4]], floats(2, 16), reduction="max", free=3)
case("Einsum", floats(2, 3, 3), floats(3, 4), floats(1, 4), equation="...ii,ij,kj->k...", free=3)
case("Einsum", floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation="...ab,...bc", free=2)
case("Det", floats(3, 5, 5))
case("Conv", IMAGE, floats(6, 2, 3, 2), group=2, strides=[2, 3], auto_pad="SAME_LOWER")
case("ConvTranspose", IMAGE, floats(4, 3, 3, 2), strides=[2, 3], pads=[1, 0, 2, 1], group=2)
case("ConvTranspose", IMAGE, floats(4, 1, 4, 3), strides=[3, 2], auto_pad="SAME_UPPER")
case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], outputs=2)
for counts in 0, 1:
    window = {"kernel_shape": [3, 4], "strides": [2, 3], "pads": [1, 1, 0, 1], "ceil_mode": 1}
    case("AveragePool", IMAGE, count_include_pad=counts, opset=19, **window)
case("LRN", IMAGE, size=3, alpha=0.5)
case("InstanceNormalization", IMAGE, floats(4), floats(4))
case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7)
case("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), opset=10)
case("Resize", IMAGE, None, F32([1, 1, 3, 2]))
for transform in "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric":
    for mode in "nearest", "linear", "cubic":
        settings = {"mode": mode, "coordinate_transformation_mode": transform}
        case("Resize", IMAGE, None, None, [2, 4, 11, 4], **settings)
case("Resize", IMAGE, None, None, [2, 4, 3, 4], mode="linear", antialias=1)
case("RoiAlign", IMAGE, F32([[0, 1, 8, 5], [2, -3, 4, 9]]), [1, 0], output_height=2, free=3)
case("STFT", floats(2, 50, 1), np.int64(7), floats(16))
case("NonMaxSuppression", floats(2, 30, 4), floats(2, 3, 30), [4], F32([0.2]), F32([0.1]), free=2)
for kind, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
    weights = floats(2, 3 * gates, 16) / 4, floats(2, 3 * gates, 3), floats(2, 6 * gates)
    settings = {"direction": "bidirectional", "hidden_size": 3, "outputs": 2, "clip": 1.5}
    case(kind, floats(5, 2, 16), *weights, LENGTHS, floats(2, 2, 3), **settings)
case(
    "GRU",
    ROWS,
    floats(1, 9, 16),
    floats(1, 9, 3),
    floats(1, 18),
    hidden_size=3,
    linear_before_reset=1,
)
case("RNN", ROWS, floats(1, 3, 16), floats(1, 3, 3), hidden_size=3, activations=["Softsign"])
case("SimplifiedLayerNormalization", ROWS, floats(16), epsilon=1e-3)
case("LayerNormalization", ROWS, floats(16), floats(16), opset=12)
case("DynamicQuantizeLinear", ROWS, outputs=3)
case("DynamicQuantizeLinear", 0 * ROWS, outputs=3)
case("MatMulInteger", BYTES, MATRIX, U8(100), integers(-5, 5, 6, dtype=I8))
case(
    "ConvInteger",
    integers(0, 256, 1, 4, 9, dtype=U8),
    integers(0, 256, 3, 4, 3, dtype=U8),
    U8(7),
    U8(99),
    pads=[1, 2],
)

microsoft("BiasGelu", ROWS, floats(16))
microsoft("FastGelu", ROWS, floats(16))
microsoft("QuickGelu", ROWS, alpha=1.3)
microsoft("FusedMatMul", ROWS, floats(2, 16, 3), transBatchA=0, alpha=0.5)
microsoft("FusedMatMul", floats(3, 2, 4), floats(2, 5, 3), transA=1, transB=1, transBatchA=1)
microsoft(
    "SkipLayerNormalization", ROWS, floats(5, 16), *floats(3, 16), outputs=["y", "", "", "sum"]
)
microsoft("SkipSimplifiedLayerNormalization", ROWS, floats(2, 5, 16), floats(16), epsilon=0.1)
ids, tables = integers(0, 2, 2, 2, 5, dtype=I32), (floats(9, 16), floats(7, 16), floats(2, 16))
microsoft("EmbedLayerNormalization", *ids, *tables, *floats(2, 16), MASK, outputs=2, free=2)
projection = floats(16, 48) / 4, floats(48)
for mask in (
    None,
    MASK,
    LENGTHS,
    I32([5, 4, 0, 2]),
    integers(0, 2, 2, 5, 5, dtype=I32) | np.eye(5, dtype=I32),
):
    microsoft("Attention", ROWS, *projection, mask, num_heads=2)
microsoft(
    "Attention",
    ROWS,
    *projection,
    None,
    np.stack([PAST, -PAST]),
    num_heads=2,
    unidirectional=1,
    outputs=2,
)
microsoft(
    "Attention",
    ROWS,
    *projection,
    None,
    None,
    floats(1, 2, 5, 5),
    num_heads=2,
    qkv_hidden_sizes=[12, 12, 24],
)
microsoft("MultiHeadAttention", *floats(3, 2, 5, 16), floats(48), MASK, num_heads=2, scale=0.2)
microsoft("MultiHeadAttention", ROWS, PAST, -PAST, num_heads=2)
microsoft(
    "MultiHeadAttention",
    *floats(3, 2, 5, 16),
    None,
    None,
    None,
    PAST,
    -PAST,
    num_heads=2,
    unidirectional=1,
    outputs=3,
)
heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
for options in {}, {"local_window_size": 2}, {"softcap": 1.5}:
    microsoft(
        "GroupQueryAttention",
        floats(1, 5, 64),
        None,
        None,
        PAST[:1],
        -PAST[:1],
        I32([7]),
        I32(8),
        **heads,
        **options,
    )
for interleaved in 0, 1:
    step = floats(2, 1, 64), *floats(2, 2, 1, 32), *floats(2, 2, 2, 3, 16), I32([3, 3]), I32(4)
    microsoft(
        "GroupQueryAttention",
        *step,
        *floats(2, 9, 8),
        do_rotary=1,
        rotary_interleaved=interleaved,
        **heads,
    )
    microsoft("RotaryEmbedding", ROWS, integers(0, 12, 2, 5), *TABLES, interleaved=interleaved)
for past, total in ([None] * 2, 3), (floats(2, 1, 2, 2, 16), 5):
    prompt = floats(1, 3, 64), *floats(2, 1, 3, 32), *past, I32([total - 1]), I32(total)
    microsoft("GroupQueryAttention", *prompt, *floats(2, 9, 8), [[4, 2, 5]], do_rotary=1, **heads)
microsoft("RotaryEmbedding", floats(2, 3, 5, 12), [4], *TABLES, num_heads=3, rotary_embedding_dim=8)
for bits in 4, 8:
    packed, shape = integers(0, 256, 6, 3, 2 * bits, dtype=U8), {"K": 40, "N": 6, "block_size": 16}
    for zeros in None, integers(0, 256, 6, -(-3 * bits // 8), dtype=U8):
        microsoft(
            "MatMulNBits",
            floats(3, 40),
            packed,
            floats(6, 3),
            zeros,
            None,
            floats(6),
            bits=bits,
            **shape,
        )
microsoft(
    "GatherBlockQuantized",
    integers(0, 256, 5, 16, dtype=U8),
    [[4, -2]],
    floats(5, 2),
    block_size=16,
)
microsoft("DynamicQuantizeMatMul", floats(3, 40), MATRIX, floats(6), None, floats(6))
microsoft("MatMulIntegerToFloat", BYTES, MATRIX, SCALE, floats(6), U8(3), None, floats(6))
microsoft(
    "QGemm", BYTES, SCALE, U8(9), MATRIX.T, SCALE, I8(0), integers(0, 99, 6, dtype=I32), transB=1
)
microsoft("QLinearAdd", BYTES, SCALE, U8(9), BYTES[0], F32(0.013), U8(70), F32(0.031), U8(5))
microsoft("QLinearGlobalAveragePool", BYTES[None], SCALE, U8(9), F32(0.017), U8(5))
microsoft(
    "QAttention",
    integers(0, 256, 2, 5, 16, dtype=U8),
    integers(-60, 60, 16, 48, dtype=I8),
    floats(48),
    SCALE,
    F32(0.005),
    MASK,
    U8(128),
    I8(0),
    num_heads=2,
)
weights, scales = (integers(-60, 60, 1, n, 12, dtype=I8) for n in (16, 3)), (F32([0.01]), I8([0]))
microsoft(
    "DynamicQuantizeLSTM",
    ROWS,
    *weights,
    floats(1, 24),
    *[None] * 4,
    *scales,
    *scales,
    hidden_size=3,
    outputs=3,
)


@pytest.mark.parametrize(("kind", "operands", "settings"), CASES)
def test_an_op_matches_onnx_runtime(kind, operands, settings):
    assert_matches_onnx_runtime(*one_node(kind, *operands, **settings), run=interpreted)


def test_an_old_batch_norm_that_lists_its_statistics_is_in_training_mode():
    model, _ = one_node("BatchNormalization", IMAGE, *abs(floats(4, 4)), outputs=5, opset=9)
    del model.graph.output[1:]
    with pytest.raises(tc.UnsupportedError, match="in training mode"):
        interpreted(model)


def test_unidirectional_attention_takes_one_query_or_a_new_key_for_each():
    model = parsed(
        """(float[1, n, 8] q, float[1, m, 8] k) => (y) {
            y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, k)
        }"""
    )
    one, some, each = ({"q": floats(1, n, 8), "k": floats(1, 5, 8)} for n in (1, 3, 5))
    program = assert_matches_onnx_runtime(model, one, each, run=interpreted)
    with pytest.raises(tc.InputError, match="a new key for each"):
        program(**some)


def test_rotary_tables_that_are_too_wide_are_refused():
    operands, settings = (floats(1, 2, 3, 12), [0], *floats(2, 9, 6)), {"rotary_embedding_dim": 8}
    model, _ = one_node("com.microsoft.RotaryEmbedding", *operands, **settings)
    with pytest.raises(tc.UnsupportedError, match="4 pairs by tables of 6"):
        interpreted(model)
