"""One or more small graphs for every op that is not a plain elementwise function."""

from graph_support import COLUMNS, ROWS, build

from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64
from tilecast.ir.ops.activations import FORMULAS

R, C = ROWS, COLUMNS


def _attention(op, heads=2, groups=2, size=8, value_size=8, bias=(), keep=(), dtype=F32):
    shapes = (2, R, heads, size), (2, C, groups, size), (2, C, groups, value_size)
    return build(op, *shapes, bias, (keep, BOOL), dtype=dtype)


def _scalars(function, *dtypes):
    return build(function, *(((), dtype) for dtype in dtypes))


def _last_least(x, at, other, other_at):
    return x.minimum(other), ops.select(x < other, at, other_at)


def _fold(over, result):
    body = _scalars(_last_least, F32, I32, F32, I32)
    return build(
        lambda x, at, start: ops.Fold(body, over, result)(x, at, start, ops.constant(-1, I32)),
        (R, 3, C),
        ((R, 3, C), I32),
        (),
    )


def _sort(axis, count):
    precedes = _scalars(lambda a, b, c, d: ops.select(a.equals(b), c > d, a < b), I8, I8, I32, I32)
    return build(ops.Sort(precedes, axis, count), ((R, C), I8), ((R, C), I32))


def _loop(x, step):
    shapes = ((), I32), (R, C), (C,)
    condition = build(lambda count, x, step: count < 3, *shapes)
    body = build(lambda count, x, step: (count + 1, ops.Softmax()(x) + step), *shapes)
    return ops.While(condition, body).apply(ops.constant(0, I32), x, step)[1]


def _case(number, x):
    branches = tuple(build(it, (R, C)) for it in (lambda x: x, ops.exp, ops.Softmax()))
    return ops.Case(branches)(number / 4, x)


def _recurrence(size, *others, dtype=F32):
    def damped(state, query, key, value, *factors):
        return ops.LinearRecurrence()(state, query, key, value, *(it / 64 for it in factors))

    rows = 2, 3, R, size
    return build(damped, (2, 3, size, C), rows, rows, (2, 3, R, C), *others, dtype=dtype)


CASES = {
    "while": build(_loop, (R, C), (C,)),
    "case": build(_case, ((), I32), (R, C)),
    "bitcast": build(ops.Bitcast(F32, I32), (R, C)),
    "bitcast_of_halves": build(ops.Bitcast(F16, I16), (R, C), dtype=F16),
    "fold": _fold((0, 1), 0),
    "fold_to_places": _fold((2,), 1),
    "sort": _sort(0, R),
    "sort_the_first_few": _sort(1, (C + 2) // 3),
    "scatter": build(
        ops.Scatter(_scalars(lambda old, new: old * 0.5 + new, F32, F32)),
        (7, C),
        (R, C),
        ((R,), I64),
    ),
    "scatter_with_an_activation": build(
        ops.Scatter(_scalars(lambda old, new: ops.Activation("sigmoid")(old) + new, F32, F32)),
        (7, C),
        (R, C),
        ((R,), I64),
    ),
    "select": build(ops.select, ((R, 1), BOOL), (R, C), (C,)),
    "iota": build(
        lambda x: ops.Iota((R, C), (ops.position(0) - ops.position(1)) // 3 + C)(), (R, C)
    ),
    "reshape_merging": build(lambda x: ops.reshape(x, (R, 6 * C)) * 2, (R, 2, 3, C)),
    "reshape_splitting": build(
        lambda x, y: ops.reshape(x, (R, 4, 3, C)) + y, (R * 4, C * 3), (3, 1)
    ),
    "reshape_across": build(lambda x: ops.reshape(ops.swap_axes(x, 0, 1), (R, C)), (R, C)),
    "transpose": build(lambda x: ops.transpose(x, (2, 0, 1)), (R, 3, C)),
    "transpose_padded": build(lambda x: ops.pad(ops.swap_axes(x, 0, 2), 2, 1, 2) + 1, (R, 2, C)),
    "transpose_bytes": build(lambda x: ops.transpose(x, (1, 0)), (R, C), dtype=I8),
    "broadcast": build(lambda x: ops.broadcast(x, (2, R, C)), (R, 1)),
    "slice": build(lambda x: ops.Slice(1, 1, C // 2, 2)(x), (R, C)),
    "reverse": build(lambda x: ops.Slice(1, C - 1, C, -1)(x), (R, C)),
    "concat_columns": build(
        lambda *parts: ops.concat(parts, 1), (R, 3), (R, C), (R, 1), (R, C - 1)
    ),
    "concat_rows": build(lambda *parts: ops.concat(parts, 0), (R, C), (2, C), (R - 1, C)),
    "pad": build(lambda x: ops.pad(ops.pad(x, 1, 2, 19, -1.5), 0, 1, 0), (R, C)),
    "gather_rows": build(ops.Gather(), (7, C), ((R, 2), I64)),
    "gather_elements": build(ops.Gather(), (R, 5), ((R, 1), I64), ((C,), I64)),
    "gather_from_concat": build(
        lambda x, at: ops.Gather()(ops.concat([x, -x], 0), at), (R,), ((C,), I64)
    ),
    "put_rows": build(ops.Put(), (7, 2, C), (R, 2, 1, C), ((R, 2), I64)),
    "put_elements": build(ops.Put(), (R, 5), (C,), ((R, 1), I64), ((C,), I64)),
    "put_whole": build(lambda x, y: ops.Put()(x * 2, y), (R, C), (C,), dtype=I8),
    "put_and_keep": build(
        lambda x, at: (y := ops.exp(x), z := ops.Put()(y, -y, at), y + z), (R, C), ((R,), I64)
    ),
    "check_index": build(ops.CheckIndex(-9, 10), (R, C), dtype=I64),
    "check_divisor": build(lambda x: ops.CheckDivisor()(abs(x) + 1), (R, C), dtype=I32),
    "assert": build(lambda x: ops.Assert("it is zero")(abs(x) + 1), (R, C), dtype=I64),
    **{
        f"{function}_over_{over}": build(ops.Reduce(function, over), (R, 3, C))
        for function, over in [
            ("add", (0,)),
            ("add", (2,)),
            ("add", (0, 2)),
            ("add", (0, 1, 2)),
            ("maximum", (2,)),
            ("minimum", (0, 1)),
            ("multiply", (1,)),
        ]
    },
    "sum_of_integers": build(ops.Reduce("add", (1,)), (R, C), dtype=I8),
    "max_of_halves": build(ops.Reduce("maximum", (1,)), (R, C), dtype=F16),
    "all": build(ops.Reduce("minimum", (0,)), (R, C), dtype=BOOL),
    "any": build(ops.Reduce("maximum", (1,)), (R, C), dtype=BOOL),
    "sum_of_nothing": build(ops.Reduce("add", (1,)), (R, C - 1)),
    "running_sum": build(ops.Scan("add", 1), (R, C)),
    "running_max": build(ops.Scan("maximum", 0), (R, C), dtype=I32),
    **{name: build(ops.Activation(name), (R, C)) for name in FORMULAS},
    "softmax": build(ops.Softmax(), (R, C)),
    "softmax_of_doubles": build(ops.Softmax(), (R, C), dtype=F64),
    "layer_norm": build(ops.LayerNorm(1e-3), (R, C)),
    "layer_norm_of_bfloats": build(ops.LayerNorm(1e-3), (R, C), dtype=BF16),
    "rms_norm": build(ops.RmsNorm(1e-6), (2, R, C)),
    "matmul": build(ops.matmul, (R, 21), (21, C)),
    "matmul_any_depth": build(ops.matmul, (2, R, C - 1), (C - 1, 37)),
    "matmul_deep": build(ops.matmul, (R, 9001), (9001, 70)),
    "matmul_to_one_column": build(ops.matmul, (R, C), (C, 1)),
    "matmul_batched": build(ops.matmul, (2, 1, R, 5), (3, 5, C)),
    "matmul_shared_left": build(ops.matmul, (R, 5), (3, 5, C)),
    "matmul_of_halves": build(ops.matmul, (R, 9), (9, C), dtype=F16),
    "matmul_of_doubles": build(ops.matmul, (R, 9), (9, C), dtype=F64),
    "matmul_of_integers": build(ops.matmul, (2, R, 9), (9, C), dtype=I32),
    "indexed_matmul": build(ops.IndexedMatMul(), (R, 9), (3, 9, C), ((R,), I64)),
    "linear_recurrence": _recurrence(8, (2, 3, R, 1, 1)),
    "linear_recurrence_by_element": _recurrence(5, (1, 3, R, 5, C)),
    "delta_rule": _recurrence(8, (2, 3, R, 8, 1), (2, 3, R, 8)),
    "delta_rule_of_doubles": _recurrence(3, (2, 3, 1, 1, 1), (2, 3, R, 3), dtype=F64),
    "windows": build(ops.Windows((2, 3), (2, 1), (1, 2)), (2, R + 1, 7, C)),
    "convolution": build(
        ops.Convolution((2, 1), (1, 2), ((1, 2), (2, 2))), (2, R, C, 3), (3, 3, 3, 5)
    ),
    "convolution_of_doubles": build(
        ops.Convolution((1,), (1,), ((1, 1),)), (R, C, 3), (3, 3, 4), dtype=F64
    ),
    "convolution_grouped": build(ops.Convolution((1,), (1,), ((1, 1),), 2), (R, C, 6), (3, 3, 4)),
    "convolution_depthwise": build(
        ops.Convolution((1,), (1,), ((2, 0),), 9), (R, C, 9), (3, 1, 18)
    ),
    "attention": _attention(ops.Attention(0.3), bias=(2, R, C), keep=(2, 1, 1, C)),
    "attention_grouped": _attention(
        ops.Attention(1.0), heads=6, size=20, value_size=70, keep=(R, C)
    ),
    "attention_nan_rows": _attention(ops.Attention(0.3, zero_empty_rows=False), keep=(R, 1)),
    "attention_soft_fill": _attention(ops.Attention(0.3, fill=-2.0), keep=(C,)),
    "attention_huge_fill": _attention(ops.Attention(0.3, fill=-3e38), value_size=1, keep=(R, 1)),
    "attention_capped": _attention(ops.AdjustedAttention(0.3, cap=2.0), bias=(R, C), keep=(C,)),
    "attention_with_sinks": _attention(
        ops.AdjustedAttention(0.3, zero_empty_rows=False, has_sink=True),
        bias=(2, 1, 1),
        keep=(R, 1),
    ),
    "attention_to_no_keys": build(
        ops.Attention(0.3, zero_empty_rows=False), (2, R, 1, 8), *[(2, 0, 1, 8)] * 2, (), ((), BOOL)
    ),
    "attention_of_doubles": _attention(ops.Attention(0.3), keep=(R, C), dtype=F64),
}
