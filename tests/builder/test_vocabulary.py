"""Every op against PyTorch in float64, as eager tensors and through a graph."""

import operator
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tilecast as tc
from tilecast import ops
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.importer import import_graph
from tilecast.frontends.builder.operands import VOCABULARY
from tilecast.ir.interpreter import interpret

random = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 3, 5, 18, generator=random)
ROW, MATRIX = torch.randn(18, generator=random), torch.randn(7, 18, generator=random)
A, B = torch.tensor([[-7, 7, -7, 7, 0, 6], [2, 2, -2, -2, 3, 6]], dtype=torch.int32)
SPECIAL = torch.tensor([0.0, -1.5, 2.5, torch.inf, -torch.inf, torch.nan])
INDICES = torch.tensor([[2, -1], [0, 0]])

CASES = []


def case(name, reference, *tensors, **options):
    CASES.append(pytest.param(name, reference, tensors, options, id=f"{name}-{len(CASES)}"))


def turned(x, span):
    first, second = x.unflatten(-1, (-1, span)).chunk(2, -1)
    return torch.cat([-second, first], -1).flatten(-2)


for name in ["exp", "expm1", "erf", "erfc", "floor", "ceil", "round", "trunc", "sin", "cos"]:
    case(name, getattr(torch, name), X)
for name in ["sinh", "cosh", "tanh", "atan", "asinh", "sigmoid", "abs", "square", "sign", "relu"]:
    case(name, getattr(torch, name), X)
for name in ["log", "log1p", "sqrt", "rsqrt", "reciprocal", "acosh"]:
    case(name, getattr(torch, name), X.abs() + 1)
for name in ["tan", "asin", "acos", "atanh"]:
    case(name, getattr(torch, name), X.tanh() * 0.9)
for name in ["isnan", "isinf", "isfinite", "logical_not"]:
    case(name, getattr(torch, name), SPECIAL)
for name in ["silu", "softplus", "gelu", "leaky_relu"]:
    case(name, getattr(F, name), X)
for name in ["add", "subtract", "multiply", "divide", "atan2", "minimum", "maximum"]:
    case(name, getattr(torch, name), X, ROW)
for name in ["not_equal", "less", "less_equal", "greater", "greater_equal"]:
    case(name, getattr(torch, name), A, B)
for name in ["floor_divide", "remainder"]:
    case(name, getattr(torch, name), A, B)
    case(name, getattr(torch, name), A * 1.5, B.float())
for name in ["and", "or", "xor"]:
    case(f"bitwise_{name}", getattr(torch, f"bitwise_{name}"), A, B)
    case(f"logical_{name}", getattr(torch, f"logical_{name}"), A, SPECIAL)
case("bitwise_not", torch.bitwise_not, A)
case("equal", torch.eq, A, B)
case("negative", torch.neg, A)
case("divide", torch.divide, A, B)
case("left_shift", lambda a: a << 2, A, b=2)
case("right_shift", lambda a: a >> 1, A, b=1)
case("power", torch.pow, X.abs(), Y)
case("power", torch.square, X, b=2)
case("gelu", lambda x: F.gelu(x, approximate="tanh"), X, approximate=True)
case("clip", lambda x: x.clip(-0.5, 1), X, low=-0.5, high=1)
case("where", lambda x, y: torch.where(x != 0, y, 2), X.round(), Y, b=2)
case("cast", lambda x: x.int(), X * 5, dtype="int32")

case("sum", torch.sum, X)
case("sum", torch.sum, A)
case("sum", lambda x: x.sum((0, 2), True), X, axis=(0, -1), keepdims=True)
case("prod", lambda x: x.prod(1), X, axis=1)
case("max", lambda x: x.amax(-1), X, axis=-1)
case("min", lambda x: x.amin(0), X, axis=0)
case("mean", lambda x: x.mean(1), X, axis=1)
case("var", lambda x: x.var(-1), X, axis=-1, correction=1)
case("argmax", lambda x: x.argmax(1), X.round(), axis=1)
case("argmax", torch.argmax, SPECIAL)
case("argmin", torch.argmin, X)
case("top_k", lambda x: tuple(x.topk(4)), X, k=4)
case("top_k", lambda x: tuple(x.topk(5, 1, largest=False)), X, k=5, axis=1, largest=False)
case("take_along_axis", lambda x, at: x.gather(1, at % 18), MATRIX[:2], INDICES)
case("take_along_axis", lambda x, at: x[:, at[0]], MATRIX, INDICES[:1])
case("take_along_axis", lambda x, at: x[0, at], MATRIX[:1], INDICES)
case("cumsum", lambda x: x.cumsum(1), X, axis=1)
case("softmax", lambda x: x.softmax(-1), X)
case("softmax", lambda x: x.flatten(0, 1).softmax(0).view_as(x), X, axis=(0, 1))
case("log_softmax", lambda x: x.log_softmax(1), X, axis=1)

case("copy", torch.clone, X)
case("reshape", lambda x: x.reshape(9, -1), X, shape=(9, -1))
case("reshape", lambda x: x.flatten(0, 1), X, shape=lambda it: [it[0] * it[1], it[2]])
case("transpose", lambda x: x.permute(2, 0, 1), X, order=(-1, 0, 1))
case("transpose", lambda x: x.T, MATRIX)
case("swapaxes", lambda x: x.mT, X, first=-1, second=1)
case("broadcast_to", lambda x: x.expand(2, 18), ROW, shape=(2, 18))
case("repeat", lambda x: x.repeat_interleave(3, 1), X, times=3, axis=1)
case("split", lambda x: x.chunk(3, -1), X, parts=3, axis=-1)
case("split", lambda x: x.split([1, 4], 1), X, parts=[1, 4], axis=1)
case("pad", lambda x: F.pad(x, (0, 3, 2, 1), value=7), X, widths=[(2, 1), (0, 3)], value=7)
case("index", lambda x: x[-1, ..., None, 3:99:4], X, key=np.s_[-1, ..., None, 3:99:4])
case("index", lambda x: x.flip(1), X, key=np.s_[:, ::-1])
case("gather", lambda x, at: x[at], X, INDICES)
case("gather", lambda x, at: x[:, :, at], X, INDICES, axis=-1)

case("matmul", torch.matmul, X, Y.mT)
case("matmul", torch.matmul, X, ROW)
case("matmul", torch.matmul, ROW, Y.mT)
case("linear", F.linear, X, MATRIX, ROW[:7])
case("layer_norm", lambda x, w, b: F.layer_norm(x, w.shape, w, b), X, Y[0], Y[1], axis=1)
case("layer_norm", lambda x: F.layer_norm(x, x.shape, eps=0.1), X, axis=0, eps=0.1)
case("rms_norm", lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), X, ROW)
for span in (None, 2, 6):
    case("rotary", lambda x, c, s, n=span or 18: x * c + turned(x, n) * s, X, Y[0], Y[1], span=span)

IMAGE, FILTERS = (
    torch.randn(2, 4, 7, 6, generator=random),
    torch.randn(4, 2, 3, 2, generator=random),
)
case("sort", lambda x: x.sort(1, descending=True).values, X, axis=1, descending=True)
case("argsort", lambda x: x.argsort(stable=True), A)
case(
    "conv",
    partial(F.conv2d, stride=(2, 1), padding=1, groups=2),
    IMAGE,
    FILTERS,
    ROW[:4],
    stride=(2, 1),
    padding=1,
    groups=2,
)
case(
    "conv",
    partial(F.conv1d, padding="same", dilation=3),
    X,
    Y[:, :, :2],
    padding="same",
    dilation=3,
)
case(
    "conv_transpose",
    partial(F.conv_transpose2d, stride=2, padding=1, output_padding=1, groups=2),
    IMAGE,
    FILTERS,
    ROW[:4],
    stride=2,
    padding=1,
    output_padding=1,
    groups=2,
)
case("max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE, window=3, stride=2, padding=1)
case("max_pool", lambda x: F.max_pool1d(x, 4), X, window=4)
case(
    "avg_pool",
    lambda x: F.avg_pool2d(x, 3, 2, 1, False, False),
    IMAGE,
    window=3,
    stride=2,
    padding=1,
    count_padding=False,
)
case("resize", lambda x: F.interpolate(x, (10, 4)), IMAGE, size=(10, 4))
case(
    "resize", lambda x: F.interpolate(x, (9, 4), mode="bilinear"), IMAGE, size=(9, 4), mode="linear"
)
case(
    "resize",
    lambda x: F.interpolate(x, (3, 11), mode="bicubic", align_corners=True),
    IMAGE,
    size=(3, 11),
    mode="cubic",
    align_corners=True,
)
for window, stride, padding in [(3, 2, 1), (2, 2, 1), (2, 3, 0)]:
    pool = {"window": window, "stride": stride, "padding": padding, "ceil_mode": True}
    in_torch = {"kernel_size": window, "stride": stride, "padding": padding, "ceil_mode": True}
    case("max_pool", partial(F.max_pool2d, **in_torch), IMAGE, **pool)
    case("avg_pool", partial(F.avg_pool2d, **in_torch), IMAGE, **pool)
case("avg_pool", lambda x: F.avg_pool2d(x, 2, divisor_override=3), IMAGE, window=2, divisor=3)
case("adaptive_avg_pool", lambda x: F.adaptive_avg_pool2d(x, (3, 4)), IMAGE, size=(3, 4))
case("adaptive_max_pool", lambda x: F.adaptive_max_pool2d(x, 4), IMAGE, size=4)
case("grid_sample", partial(F.grid_sample, align_corners=False), IMAGE, IMAGE[..., :2])

case("cbrt", lambda x: x.sign() * x.abs() ** (1 / 3), X)
case("lgamma", torch.lgamma, X * 8)
case("erfinv", torch.erfinv, X.tanh())
case("i0", torch.special.i0, X * 12)
case("i1", torch.special.i1, X * 12)
for order in (0, 1, 4):
    case("polygamma", partial(torch.polygamma, order), X * 8, order=order)
case("hypot", torch.hypot, X, ROW)
case("fmod", torch.fmod, A, B)
case(
    "gcd", torch.gcd, *torch.tensor([[0, 0, -12, 7, 1836311903], [0, -5, 18, 7, 1134903170]]).int()
)
case("cumprod", lambda x: x.cumprod(1), X, axis=1)
case("roll", lambda x: x.roll(-7, 1), X, shift=-7, axis=1)
case("put_along_axis", lambda x, at, y: x.scatter(2, at, y), X, Y.argsort()[:2, :3], Y[:2, :3])
case(
    "put_along_axis",
    lambda x, at, y: x.scatter_add(-1, at, y),
    *(X, Y.abs().long(), Y),
    combine="add",
)


def delta_rule(query, key, value, decay, rate, state):
    results = []
    for q, k, v, kept, share in zip(
        *(x.unbind(1) for x in (query, key, value, decay, rate)), strict=True
    ):
        state = state * kept[..., None]
        error = v - torch.einsum("bhk,bhkv->bhv", k, state)
        state = state + torch.einsum("bh,bhk,bhv->bhkv", share, k, error)
        results.append(torch.einsum("bhk,bhkv->bhv", q, state))
    return torch.stack(results, 1), state


SHARES, STATE = IMAGE.sigmoid(), torch.randn(2, 7, 6, 5, generator=random)
for decay in (SHARES, SHARES[..., :1]):
    case("delta_rule", delta_rule, -IMAGE, IMAGE / 4, IMAGE[..., 1:], decay, SHARES[..., 0], STATE)

TESTED_ELSEWHERE = {
    "arange",
    "assign",
    "bitcast",
    "nextafter",
    "concat",
    "write_cache",
    "write_slots",
}
TESTED_ELSEWHERE |= {"attention", "packed_attention", "cached_attention"}


def assert_agrees(results, reference, tensors):
    expected = reference(*(it.double() if it.is_floating_point() else it for it in tensors))
    for ours, theirs in zip(
        results, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        theirs = theirs.float() if theirs.is_floating_point() else theirs
        torch.testing.assert_close(torch.from_numpy(np.array(ours)), theirs, rtol=1e-5, atol=1e-5)


def test_every_op_has_a_case():
    assert {it.values[0] for it in CASES} | TESTED_ELSEWHERE == set(VOCABULARY)


@pytest.mark.parametrize(("name", "reference", "tensors", "options"), CASES)
def test_op_on_eager_tensors(name, reference, tensors, options):
    result = getattr(ops, name)(*map(tc.tensor, tensors), **options)
    assert_agrees(result if isinstance(result, tuple) else [result], reference, tensors)


@pytest.mark.parametrize(("name", "reference", "tensors", "options"), CASES)
def test_op_in_an_untyped_graph(name, reference, tensors, options):
    graph = tc.Graph()
    result = getattr(ops, name)(*(graph.input(f"x{at}") for at in range(len(tensors))), **options)
    for at, node in enumerate(result if isinstance(result, tuple) else [result]):
        graph.output(f"y{at}", node)
    arrays = [it.numpy() for it in tensors]
    kinds = [Kind(it.dtype.name, it.shape) for it in arrays]
    imported = import_graph(graph._finished()[0], kinds, {})
    assert_agrees(interpret(imported.graph, arrays), reference, tensors)


@pytest.mark.parametrize("bounds", [(5,), (2, 9, 3), (4, -3, -2), (3, 3)])
def test_arange_on_its_own(bounds):
    assert ops.arange(*bounds).numpy().tolist() == [*range(*bounds)]


def test_arange_of_a_size_in_a_graph():
    graph = tc.Graph()
    x = graph.input("x", ["length"], "float32")
    graph.output("y", x + ops.arange(1, x.shape[0] + 1, like=x, dtype="float32"))
    assert tc.compile(graph)(np.zeros(3, np.float32)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["lgamma", "erfinv", "i0", "i1", "polygamma"])
def test_special_functions_at_their_edges(name):
    x = torch.tensor([0, 1, -1, 2, -3, 1e-20, 1 - 2**-24, 19.99, 20, 90, 1e20, torch.nan]).double()
    expected = getattr(torch.special, {"lgamma": "gammaln", "polygamma": "psi"}.get(name, name))(x)
    ours = getattr(ops, name)(tc.tensor(x)).torch()
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-14, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_ops_on_bits(dtype):
    a, b = SPECIAL.to(dtype)[:, None], SPECIAL.to(dtype)
    neighbours = ops.nextafter(tc.tensor(a), tc.tensor(b)).torch()
    torch.testing.assert_close(neighbours, a.nextafter(b), rtol=0, atol=0, equal_nan=True)
    integer = torch.int16 if dtype == torch.bfloat16 else torch.int32
    bits = ops.bitcast(tc.tensor(X.to(dtype)), integer)
    assert torch.equal(bits.torch(), X.to(dtype).view(integer))
    assert torch.equal(ops.bitcast(bits, dtype).torch(), X.to(dtype))


def test_concat():
    joined = ops.concat([tc.tensor(X), tc.tensor(Y[:, :2])], axis=1)
    assert_agrees([joined], lambda x, y: torch.cat([x, y[:, :2]], 1), (X, Y))


def test_operators_spell_ops():
    def formula(x, y, n):
        mixed = (2 - x * y / 3) ** 2 @ abs(-y[0, 0]) + (x > y)[..., 0] + np.float32(2) * x[..., 1]
        return mixed, 9 // n + 9 % n + (1 << abs(n)) + (64 >> abs(n)) + (5 & n | 2 ^ ~n) * +n

    assert_agrees(tc.fuse(formula)(*map(tc.tensor, (X, Y, B))), formula, (X, Y, B))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + x[..., :5], r"add of float32\[3, 5, 18\], float32\[3, 5, 5\]"),
        (lambda x: x + X, "cannot take Tensor; make it with `tc.tensor`"),
        (lambda x: ops.exp(1.0), "no operand is a tensor"),
        (lambda x: ops.sum(x, axis=3), "no axis 3"),
        (lambda x: ops.sum(x, axis="rows"), "cannot take 'rows' as 'axis'"),
        (lambda x: ops.softmax(x, dim=1), r"call softmax\(x, axis=-1, \*, dtype=None\)"),
        (lambda x: ops.reshape(x, (4, -1)), "cannot reshape"),
        (lambda x: ops.split(x, 4, -1), "18 is no multiple of 4"),
        (lambda x: ops.linear(x, x[0, :, :4]), r"must be \[outputs, 18\]"),
        (lambda x: ops.rms_norm(x[0], x), "the weight does not broadcast"),
        (lambda x: ops.rotary(x, x, x, 4), "no multiple of the span"),
        (lambda x: ops.cast(x, "float8"), "dtype is 'float8'"),
        (lambda x: ops.gather(x, tc.tensor([3])), "index 3 is outside a table of 3"),
        (lambda x: ops.conv(x, x[:, :2]), "5 channels, not 2"),
        (lambda x: ops.conv(x, x, padding="most"), 'by name is "same"'),
        (lambda x: ops.conv(x, x, stride=0), "stride must be"),
        (lambda x: ops.max_pool(x, 19), "smaller than"),
        (lambda x: ops.resize(x, [4], "area"), "no mode 'area'"),
        (lambda x: ops.arange(0, 5, 0), "the step is 0"),
        (lambda x: x[3], "outside"),
        (lambda x: x[-4], "outside"),
        (lambda x: x[[0, 1]], "`gather` takes tensors"),
        (lambda x: x * 10**400, "cannot take 1000"),
        (lambda x: ops.reshape(x, [1] * 70 + [-1]), "at most 32 axes"),
        (lambda x: ops.gather(*[tc.tensor(np.zeros([1] * 20, int))] * 2), "at most 32 axes"),
        (lambda x: ops.layer_norm(x, eps=10**400), "cannot take 1000"),
        (lambda x: ops.take_along_axis(x[0], tc.tensor(INDICES)), "do not broadcast"),
        (lambda x: tc.tensor([1], "uint64") < tc.tensor([1]), "no integer holds both"),
        (lambda x: x == X.numpy(), "cannot take ndarray"),
        (lambda x: operator.setitem(x, 0, 1), "cannot be assigned to"),
        (lambda x: tc.fuse(lambda _: x)(x), "a tensor that it did not compute"),
        (lambda x: x[x], "`gather` takes tensors"),
        (lambda x: tc.tensor(A, "uint8") + 300, "300 does not fit uint8"),
        (lambda x: tc.tensor(A) // 0, "divided by zero"),
        (lambda x: bool(x), "no truth value"),
        (lambda x: ops.broadcast_to(x, (10**6, 10**6, 3, 5, 18)), "memory"),
    ],
)
def test_mistakes_are_errors_at_the_call(mistake, message):
    with pytest.raises(tc.Error, match=message):
        mistake(tc.tensor(X))
