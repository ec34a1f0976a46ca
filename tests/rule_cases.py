"""For each rewrite rule, by name: a graph that it changes, and a near miss that it must leave."""

import math
from dataclasses import dataclass

from graph_support import COLUMNS, ROWS, build

from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.backends.cuda.ops import MergeSort
from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, BOOL, F16, F32, F64, I8, I32, I64
from tilecast.ir.graph import Graph
from tilecast.ir.ops.scalars import scalar_function

R, C = ROWS, COLUMNS


@dataclass(frozen=True)
class Case:
    hit: Graph
    leaves: str  # the ops of `hit` after this rule alone, in order; a star stands for any
    miss: Graph
    precision: str = "float32"


def pair(function, hit, leaves, miss, *shapes, dtype=F32, **options):
    """Two graphs that differ only in the first argument of `function`."""
    hit, miss = (
        build(lambda *inputs, choice=choice: function(choice, *inputs), *shapes, dtype=dtype)
        for choice in (hit, miss)
    )
    return Case(hit, leaves, miss, **options)


def flipped(x):
    return ops.swap_axes(x, -1, -2)


def channels_first(x):
    return ops.transpose(x, (0, 3, 1, 2))


def softmax(axis, x):
    weights = ops.exp(x - ops.reduce("maximum", x, [axis]))
    return weights / ops.reduce("add", weights, [axis])


def attention(query, key, value, bias=None, keep=None):
    masks = bias or ops.constant(0, query.dtype), keep or ops.constant(True, BOOL)
    return ops.Attention(0.3)(query, key, value, *masks)


def heads(size=4, keys=C):
    """The shapes of a query, a key and a value."""
    return (1, R, 2, size), (1, keys, 2, size), (1, keys, 2, size)


def convolution(stride, x, filters):
    return ops.Convolution((stride, stride), (1, 1), ((1, 1), (1, 1)))(x, filters)


def product_of_windows(dilation, signal, matrix):
    windows = ops.Windows((2,), (1,), (dilation,))(signal)
    return packed_matmul(ops.reshape(windows, (*windows.shape[:2], 6)), matrix, FLOAT32, PORTABLE)


def repeat_heads(axis, x):
    """Two heads as four: each twice in a row for axis 3, and both in turn for axis 2."""
    apart = ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    return ops.reshape(ops.broadcast(apart, (1, C, 2, 2, 4)), (1, C, 4, 4))


def scatter(combine, table, rows, index):
    return ops.Scatter(scalar_function(combine, F32))(table, rows, index)


LESS = scalar_function(lambda a, b: a < b, F32)
IMAGE = 2, R, C, 3  # channels-last

SIMPLIFY = {
    "drop_idle_op": pair(lambda dtype, x: ops.Cast(dtype)(x), F32, "", F16, (R,)),
    "keep_last_shape": pair(
        lambda first, x: ops.Reshape((6,))(first(x)),
        ops.Reshape((3, 2)),
        "reshape",
        ops.Transpose((1, 0)),
        (2, 3),
    ),
    "compose_transposes": pair(
        lambda between, x: ops.transpose(between(flipped(x)), (1, 0, 2)),
        lambda x: x,
        "transpose",
        ops.Reshape((3, 2, 4)),
        (2, 3, 4),
    ),
    "transpose_as_reshape": pair(
        lambda order, x: ops.transpose(x, order), (1, 0, 2), "reshape", (1, 2, 0), (R, 1, C)
    ),
    "cancel_transposes": pair(
        lambda shape, x: flipped(ops.reshape(ops.transpose(x, (2, 0, 1)), shape)),
        (4, 6),
        "reshape",
        (6, 4),
        (2, 3, 4),
    ),
    "take_part_back": pair(
        lambda start, a, b: ops.narrow(ops.concat([a, b], 0), 0, start, 3), 2, "", 1, (2,), (3,)
    ),
    "view_of_uniform": Case(
        build(lambda x: flipped(ops.broadcast(x, (R, C))), ()),
        "broadcast",
        build(lambda x: flipped(ops.broadcast(x, (R, C))), (C,)),
    ),
    "view_before_broadcast": pair(
        lambda shape, x: ops.reshape(ops.broadcast(x, (2, 3, 4)), shape),
        (6, 4),
        "* reshape broadcast",
        (2, 12),
        (4,),
    ),
    "broadcast_last": pair(
        lambda view, x: ops.exp(view((1, 1, C))(x)),
        ops.Broadcast,
        "exp broadcast",
        ops.Reshape,
        (C,),
    ),
    "squeeze_last": pair(
        lambda shape, x: ops.exp(ops.reshape(x, shape)), (2, 3), "exp reshape", (3, 2), (2, 3, 1)
    ),
    "fold_scalars": pair(
        lambda op, x: x + op(ops.constant(3, I32)),
        ops.Elementwise("negate"),
        "add",
        ops.CheckDivisor(),
        (R,),
        dtype=I32,
    ),
    # Adding zero would turn -0.0 into 0.0.
    "drop_neutral_operand": pair(
        lambda function, x: ops.elementwise(function, x, 0.0), "subtract", "", "add", (R,)
    ),
    "drop_double_not": pair(lambda first, x: ~first(x), lambda x: ~x, "", abs, (R,), dtype=I32),
    "decide_select": pair(
        lambda change, keep, a, b: ops.select(change(keep), a, b),
        lambda keep: ~keep,
        "select",
        lambda keep: keep & ~keep,
        ((R, C), BOOL),
        (R, C),
        (C,),
    ),
    "trust_nonzero_constant": pair(
        lambda divisor, x: x / ops.CheckDivisor()(divisor(x)),
        lambda x: ops.constant(3, I32),
        "divide",
        lambda x: abs(x) + 3,
        (R,),
        dtype=I32,
    ),
}

POSITIONS = {
    "constant_iota": pair(
        lambda axis: ops.Iota((1, R), ops.position(axis) + 2)(), 0, "broadcast", 1
    ),
    # A narrower type wraps, so its values no longer follow the formula.
    "view_of_iota": pair(
        lambda dtype: ops.narrow(ops.cast(ops.arange(200), dtype), 0, 120, 20), I32, "iota cast", I8
    ),
    "cast_iota_once": pair(
        lambda dtype: ops.cast(ops.cast(ops.arange(200), dtype), F32), I32, "iota cast", I8
    ),
    "combine_iotas": pair(lambda factor: ops.arange(R) * factor, 3, "iota", 2**62),
    "decide_comparison": pair(lambda bound: ops.arange(5) < bound, 5, "broadcast", 4),
    "trust_index_in_range": pair(
        lambda extent: ops.CheckIndex(0, extent)(ops.arange(R)), R, "iota", 100
    ),
    "gather_as_reshape": pair(
        lambda stride, table: ops.Gather()(
            table, ops.Iota((2, 3), stride * ops.position(0) + ops.position(1))()
        ),
        3,
        "reshape",
        2,
        (6, C),
    ),
    "gather_as_slices": pair(
        lambda step, table: ops.Gather()(table, ops.Iota((3,), 1 + step * ops.position(0))()),
        1,
        "slice",
        2,
        (7, C),
    ),
}

RECOGNITION = {
    "recognise_softmax": pair(softmax, 1, "softmax", 0, (R, C)),
    "recognise_norm": pair(
        lambda count, x: x * ops.rsqrt(ops.reduce("add", x * x, [1]) / count + 1e-6),
        8,
        "rms_norm",
        7,
        (R, 8),
    ),
    "recognise_gelu": pair(
        lambda slope, x: 0.5 * x * (1 + ops.erf(x * slope)), math.sqrt(0.5), "gelu", 0.7071, (R, C)
    ),
    "recognise_attention": pair(
        lambda change, q, k, v: ops.matmul(ops.Softmax()(change(ops.matmul(q, flipped(k)))), v),
        lambda scores: scores / 2,
        "* attention *",
        ops.exp,
        (2, R, 4),
        (2, C, 4),
        (2, C, 4),
    ),
    "attend_to_nothing": Case(
        build(attention, *heads(keys=0)), "broadcast", build(attention, *heads(keys=1))
    ),
    # Scores still count beside -1e4.
    "separate_mask": pair(
        lambda fill, q, k, v, keep: attention(
            q, k, v, ops.select(keep, ops.constant(0, F32), fill)
        ),
        -3e38,
        "attention",
        -1e4,
        *heads(),
        ((R, C), BOOL),
    ),
    "share_heads": pair(
        lambda axis, q, k, v: attention(q, repeat_heads(axis, k), repeat_heads(axis, v)),
        3,
        "attention",
        2,
        (1, R, 4, 4),
        *heads()[1:],
    ),
    "compute_channels_last": pair(
        lambda turn, x, y: channels_first(x) + turn(y),
        channels_first,
        "* add transpose",
        ops.Reshape((2, 3, R, C)),
        IMAGE,
        IMAGE,
    ),
    "cut_channels_last": pair(
        lambda turn, x: ops.narrow(turn(x), 0, 1, 1),
        channels_first,
        "* slice transpose",
        flipped,
        IMAGE,
    ),
    "reduce_channels_last": pair(
        lambda turn, x: ops.reduce("add", turn(x), [2, 3]),
        channels_first,
        "reduce_sum transpose",
        flipped,
        IMAGE,
    ),
}

LOWERING = {
    "_decompose": pair(
        lambda function, x: function(x),
        ops.Activation("sigmoid"),
        "negate exp add divide",
        ops.Activation("gelu"),  # which the test names as native
        (R, C),
    ),
    "_spell_out_function": pair(
        scatter,
        lambda old, new: ops.Activation("sigmoid")(old) + new,
        "scatter",
        lambda old, new: ops.tanh(old) + new,
        (7, C),
        (R, C),
        ((R,), I64),
    ),
    "_append_by_put": pair(
        lambda write, *operands: write(*operands),
        ops.PagedAppend(R + 2),
        "* put * gather",
        lambda pages, rows, *_: ops.concat([ops.narrow(pages, 0, 0, 2), rows], 1),
        (4, 64, 3, 2),
        (2, R, 3, 2),
        ((2, R), I64),
        ((2, 2), I64),
    ),
}

POOLING = build(lambda x: ops.Windows((1, 1), (2, 2), (1, 1))(x), IMAGE)
WEIGHTED_MEAN = build(lambda scores, v: ops.matmul(ops.Softmax()(scores), v), (R, C), (C, 4))
INDEXED = build(ops.IndexedMatMul(), (R, 4), (3, 4, C), ((R,), I64))


def recurrence(dtype):
    rows = 1, 2, R, 3
    shapes = (1, 2, 3, C), rows, rows, (1, 2, R, C), (1, 2, R, 1, 1)
    return build(ops.LinearRecurrence(), *shapes, dtype=dtype)


def dequantised_product(scale, x):
    weight = ops.concat([ops.broadcast(ops.constant(it, I8), (2, 3)) for it in (5, -7)], 0)
    return ops.matmul(ops.cast(x, F32) * scale, ops.cast(weight, F32) * 0.25)


CPU = {
    "_scale_after_summing": pair(
        dequantised_product, 0.5, "* matmul * multiply", ops.cast(ops.arange(4), F32), ((R, 4), I8)
    ),
    "_convolve_by_products": Case(
        build(lambda *it: convolution(2, *it), IMAGE, (3, 3, 3, 5)), "* windows * matmul", POOLING
    ),
    "pack_matmul": Case(
        build(ops.matmul, (R, 21), (21, 37)),
        "* packed_matmul",
        build(ops.MatMul().decompose, (R, 21), (21, 37)),
    ),
    "slide_over_signal": pair(product_of_windows, 1, "* sliding_matmul", 2, (R, 9, 3), (6, 5)),
    "sort_by_matrix": Case(INDEXED, "* gather * reduce_sum *", WEIGHTED_MEAN),
    "_loop_over_doubles": Case(recurrence(F64), "* while *", recurrence(F32)),
    "pack_attention": Case(build(attention, *heads()), "* packed_attention", WEIGHTED_MEAN),
}

CUDA = {
    "space_to_depth": pair(
        convolution, 2, "* transpose * convolution", 1, IMAGE, (3, 3, 3, 16), precision="16bit"
    ),
    "convolve": Case(
        build(lambda *it: convolution(2, *it), IMAGE, (3, 3, 3, 5)),
        "transpose cudnn_convolution",
        POOLING,
    ),
    "_convolve_simply": Case(
        build(lambda *it: convolution(1, *it), IMAGE, (1, 1, 3, 5)),
        "* matmul",
        build(lambda *it: convolution(2, *it), IMAGE, (1, 1, 3, 5)),
    ),
    "_attend_by_products": Case(
        build(attention, *heads(257)), "* softmax * matmul *", build(attention, *heads(256))
    ),
    "_spell_out": Case(recurrence(F32), "* while *", WEIGHTED_MEAN),
    "_sort_by_merging": pair(
        lambda kind, x: kind(LESS, 1, 3)(x), ops.Sort, "merge_sort slice *", MergeSort, (R, 9)
    ),
    "_join_in_groups": pair(
        lambda count, x: ops.concat([x + shift for shift in range(count)], 0),
        34,
        "* add concat concat concat",
        32,
        (R,),
    ),
    "attend": Case(build(attention, *heads()), "flash_attention", WEIGHTED_MEAN),
    "widen_last": pair(
        lambda dtype, x: flipped(ops.cast(x, dtype)), F32, "transpose cast", F64, (R, C), dtype=BF16
    ),
}

CASES = SIMPLIFY | POSITIONS | RECOGNITION | LOWERING | CPU | CUDA
