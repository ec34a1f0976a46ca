"""Each parameter class against float64 PyTorch."""

import pytest
import torch
import torch_atb as atb
from torch.nn import functional

import tilecast as tc

Elewise, Attention = atb.ElewiseParam.ElewiseType, atb.SelfAttentionParam
LayerNorm, RmsNorm = atb.LayerNormParam, atb.RmsNormParam


def halves(*shapes):
    return [torch.randn(shape).half() for shape in shapes]


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def check(param, inputs, reference, dtypes=None):
    """Within the vendor's own tolerance, element by element."""
    expected = reference(*(it.double() if it.is_floating_point() else it.clone() for it in inputs))
    expected = expected if isinstance(expected, list | tuple) else [expected]
    results = atb.Operation(param).forward(inputs)
    assert isinstance(results, list)
    assert [it.dtype for it in results] == (dtypes or [inputs[0].dtype] * len(expected))
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(result.double(), wanted.double(), rtol=2**-8, atol=2**-8)


def rms(x, gamma, eps=1e-5):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * gamma


def turned(x, cos, sin, span):
    heads = x.reshape(len(x), -1, cos.shape[-1])
    a, b = heads.unflatten(-1, (-1, span)).chunk(2, -1)
    return (heads * cos[:, None] + torch.cat([-b, a], -1).flatten(-2) * sin[:, None]).view(x.shape)


def attend(q, k, v, scale=1.0, mask=0):
    k, v = (it.repeat_interleave(q.shape[1] // it.shape[1], 1) for it in (k, v))
    weights = (torch.einsum("qhd,khd->hqk", q, k) * scale + mask).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v)


def test_every_plain_elementwise_type():
    """As one graph, so that they compile together."""
    x, y = halves((3, 5), (5,))
    x[0, :2], y[0] = y[:2].clone(), 0.5
    x[1, 0] = 0
    wanted = {"COS": x.cos(), "SIN": x.sin(), "NEG": -x, "TANH": x.tanh(), "LOGICAL_NOT": x == 0}
    unary = set(wanted)
    wanted |= {"ADD": x + y, "SUB": x - y, "MUL": x * y, "REALDIV": x / y, "EQUAL": x == y}
    wanted |= {"LESS": x < y, "GREATER": x > y}
    wanted |= {"LOGICAL_AND": x.logical_and(y), "LOGICAL_OR": x.logical_or(y)}
    builder = atb.Builder("all")
    names = [builder.add_input("x"), builder.add_input("y")]
    for kind in wanted:
        param = atb.ElewiseParam(Elewise[f"ELEWISE_{kind}"])
        builder.mark_output(builder.add_node(names[: 2 - (kind in unary)], param).get_output(0))
    for result, expected in zip(builder.build().forward([x, y]), wanted.values(), strict=True):
        is_truth = expected.dtype == torch.bool
        torch.testing.assert_close(result, expected.to(torch.int8) if is_truth else expected)


def test_muls_defaults_to_zero_and_cast_takes_its_type():
    param = atb.ElewiseParam(Elewise.ELEWISE_MULS)
    check(param, halves((4,)), lambda x: x * 0)
    param.muls_param.var_attr = 3
    check(param, halves((4,)), lambda x: x * 3)
    assert atb.ElewiseParam().muls_param.var_attr == 0
    cast = atb.ElewiseParam(Elewise.ELEWISE_CAST, out_tensor_type=atb.ACL_BF16)
    check(cast, halves((4,)), lambda x: x, [torch.bfloat16])


def test_quantisation():
    x, scale = torch.tensor([[1.1, -300], [7, 2.6]]).half(), torch.tensor([0.5, 2]).half()
    offset = torch.tensor([3, -1], dtype=torch.int8)
    quantise = atb.ElewiseParam(Elewise.ELEWISE_QUANT_PER_CHANNEL)
    check(quantise, [x, scale, offset], lambda *_: ints([[5, -128], [17, 0]]), [torch.int8])
    check(quantise, [x, scale, torch.Tensor()], lambda *_: ints([[2, -128], [14, 1]]), [torch.int8])
    restore = atb.ElewiseParam(Elewise.ELEWISE_DEQUANT_PER_CHANNEL)
    bytes_ = torch.tensor([[-128, 127]], dtype=torch.int8)
    check(restore, [bytes_, scale, offset], lambda y, s, o: (y.int() - o) * s, [torch.float16])
    by_row = ints([[0, -127], [127, 47]]), torch.tensor([300, 7]) / 127
    dynamic = atb.ElewiseParam(Elewise.ELEWISE_DYNAMIC_QUANT)
    check(dynamic, [x], lambda _: by_row, [torch.int8, torch.float32])


@pytest.mark.parametrize(
    ("kind", "fields", "reference"),
    [
        ("RELU", {}, torch.relu),
        ("SIGMOID", {}, torch.sigmoid),
        ("GELU", {}, lambda x: functional.gelu(x, approximate="tanh")),
        ("GELU", {"gelu_mode": atb.ActivationParam.GeLUMode.NONE_MODE}, functional.gelu),
        ("FAST_GELU", {}, lambda x: x * (1.702 * x).sigmoid()),
        ("SWISH", {"scale": 2}, lambda x: x * (2 * x).sigmoid()),
        ("SWIGLU_FORWARD", {"dim": 0}, lambda x: functional.silu(x[:2]) * x[2:]),
    ],
)
def test_activations(kind, fields, reference):
    x = torch.randn(4, 6) * 2  # in float32, where the two forms of GELU can be told apart
    param = atb.ActivationParam(atb.ActivationType[f"ACTIVATION_{kind}"], **fields)
    torch.testing.assert_close(atb.Operation(param).forward([x]), [reference(x)])


def test_linear():
    check(atb.LinearParam(), halves((2, 3, 300), (5, 300), (1, 5)), functional.linear)
    check(atb.LinearParam(True, False, False), halves((4, 3), (4, 5)), lambda a, b: a.T @ b)
    batched = halves((2, 3, 4), (2, 5, 4), (2, 5))
    check(atb.LinearParam(), batched, lambda a, b, bias: a @ b.mT + bias[:, None])


def test_layer_norms():
    kinds = LayerNorm.LayerNormType
    param = LayerNorm(kinds.LAYER_NORM_NORM)
    check(
        param, halves(*[(2, 3, 4)] * 3), lambda x, *rest: functional.layer_norm(x, x.shape, *rest)
    )
    param.norm_param = LayerNorm.NormParam(epsilon=0.5, begin_norm_axis=1, begin_params_axis=1)
    inputs = halves((2, 3, 4), (3, 4), (3, 4))
    check(param, inputs, lambda x, *rest: functional.layer_norm(x, (3, 4), *rest, 0.5))

    def of_sum(x, residual, gamma, beta):
        return functional.layer_norm(x + 2 * residual, (8,), gamma, beta), x + 2 * residual

    inputs, doubled = halves((3, 8), (3, 8), (8,), (8,)), LayerNorm.PreNormParam(zoom_scale_value=2)
    check(LayerNorm(kinds.LAYER_NORM_PRENORM, pre_norm_param=doubled), inputs, of_sum)
    param = LayerNorm(kinds.LAYER_NORM_POSTNORM, post_norm_param=doubled)
    check(param, inputs, lambda *inputs: of_sum(*inputs)[0])


def test_rms_norms():
    kinds = RmsNorm.RmsNormType
    check(RmsNorm(kinds.RMS_NORM_NORM), halves((3, 8), (1, 8)), rms)
    own = RmsNorm.NormParam(epsilon=0.5, rstd=True, model_type=RmsNorm.ModelType.GEMMA_MODEL)
    check(
        RmsNorm(kinds.RMS_NORM_NORM, own),
        halves((2, 3, 8), (8,)),
        lambda x, gamma: (rms(x, 1 + gamma, 0.5), (rms(x, 1, 0.5) / x)[..., :1]),
        [torch.float16, torch.float32],
    )
    param = RmsNorm(kinds.RMS_NORM_PRENORM, pre_norm_param=RmsNorm.PreNormParam(has_bias=True))
    inputs = halves((3, 8), (8,), (3, 8), (8,))
    check(param, inputs, lambda x, b, r, gamma: (rms(x + b + r, gamma), x + b + r))
    inputs = halves((3, 8), (3, 8), (8,))
    check(RmsNorm(kinds.RMS_NORM_POSTNORM), inputs, lambda x, r, gamma: rms(x + r, gamma))


@pytest.mark.parametrize(
    ("fields", "span"), [({}, 4), ({"rotary_coeff": 2}, 8), ({"rotary_coeff": 8}, 2)]
)
def test_rope(fields, span):
    inputs = [*halves((3, 32), (3, 16), (3, 8), (3, 8)), ints([3])]

    def reference(q, k, cos, sin, _):
        return turned(q, cos, sin, span), turned(k, cos, sin, span)

    check(atb.RopeParam(**fields), inputs, reference)


def test_softmax_joins_its_axes():
    inputs = halves((2, 3, 4))
    check(atb.SoftmaxParam([1, -1]), inputs, lambda x: x.flatten(1).softmax(1).view(x.shape))
    with pytest.raises(RuntimeError, match="adjacent"):
        atb.Operation(atb.SoftmaxParam([0, 2])).forward(inputs)


def test_movement():
    (x,), indices = halves((2, 6, 4)), ints([[5, 0, 1], [2, 2, 3]])
    check(atb.GatherParam(axis=1), [x, indices], lambda x, at: x[:, at])
    check(atb.GatherParam(1, 1), [x, indices], lambda x, at: x[torch.arange(2)[:, None], at])
    check(
        atb.GatherParam(2, 1),
        [x, ints([[[3], [0]], [[1], [1]]])],
        lambda x, at: torch.stack([row[:, own] for row, own in zip(x, at, strict=True)]),
    )
    check(atb.ConcatParam(-1), [x, x[..., :1]], lambda *parts: torch.cat(parts, -1))
    check(atb.TransposeParam([2, 0, 1]), [x], lambda x: x.permute(2, 0, 1))
    check(atb.SplitParam(1, 3), [x], lambda x: x.chunk(3, 1))
    check(atb.SplitParam(-1, 2, [1, 3]), [x], lambda x: x.split([1, 3], -1))
    check(atb.SliceParam([1, -4, 0], [1, 2, -1]), [x], lambda x: x[1:, 2:4])
    with pytest.raises(RuntimeError, match="no 2 elements from 5 on"):
        atb.Operation(atb.SliceParam([0, 5, 0], [1, 2, -1])).forward([x])


def blocked(length, window=None):
    ones = torch.ones(length, length)
    return ones.triu(1) + ones.tril(-(window or length))


@pytest.mark.parametrize(
    ("kind", "dtype", "mask", "added"),
    [
        ("UNDEFINED", torch.float16, None, torch.zeros(6, 6)),
        ("NORM", torch.float16, blocked(6).T * -1e4, blocked(6).T * -1e4),
        ("NORM", torch.bfloat16, blocked(6).T.expand(2, 6, 6), blocked(6).T * -1e9),
        ("ALIBI", torch.bfloat16, *[torch.arange(144.0).view(4, 6, 6) % 5] * 2),
        ("CAUSAL_MASK", torch.float16, None, blocked(6) * -1e9),
        ("SLIDING_WINDOW_NORM", torch.float16, blocked(6, 2) * -1e4, blocked(6, 2) * -1e4),
    ],
)
def test_attention_within_sequences(kind, dtype, mask, added):
    param = Attention(head_num=4, kv_head_num=2, qk_scale=0.5, q_scale=9)
    param.calc_type = Attention.CalcType.PA_ENCODER
    param.mask_type = Attention.MaskType[f"MASK_TYPE_{kind}"]
    param.window_size = 2 * kind.startswith("SLIDING")
    tensors = [*halves((8, 4, 8), (8, 2, 8), (8, 2, 4)), *([] if mask is None else [mask])]

    def reference(q, k, v, *_):
        parts = zip(*(it.split([3, 5]) for it in (q, k, v)), strict=True)
        return torch.cat([attend(*it, 0.5, added[..., : len(it[0]), : len(it[0])]) for it in parts])

    check(param, [*(it.to(dtype) for it in tensors), ints([3, 5])], reference)


@pytest.mark.parametrize(("given", "result"), [((6, 8), (6, 8)), ((1, 6, 2, 4), (1, 6, 8))])
def test_attention_is_unscaled_and_joins_heads(given, result):
    def reference(*inputs):
        return attend(*(it.view(6, 2, 4) for it in inputs[:3])).reshape(result)

    param = Attention(head_num=2, calc_type=Attention.CalcType.PA_ENCODER)
    check(param, [*halves(given, given, given), ints([6])], reference)


def test_attention_fills_a_layer_of_the_cache_and_then_decodes():
    q, k, v = halves((2, 5, 4, 4), (2, 5, 2, 4), (2, 5, 2, 4))
    caches = [torch.full((3, 2, 6, 8), torch.nan).half() for _ in "kv"]
    whole = [
        attend(*(it[at].double() for it in (q, k, v)), 0.25, blocked(5) * -1e9) for at in (0, 1)
    ]
    param = Attention(head_num=4, kv_head_num=2, q_scale=0.5, qk_scale=0.5)

    def step(spans, *mask):
        def packed(x):
            rows = [x[at][start:stop] for at, (start, stop) in enumerate(spans)]
            return torch.cat(rows).flatten(1)

        places = ints([it[1] for it in spans]), ints([b - a for a, b in spans]), ints([1])
        inputs = [packed(q), packed(k), packed(v), *caches, *mask, *places]
        check(param, inputs, lambda *_: packed(whole))

    param.mask_type = Attention.MaskType.MASK_TYPE_NORM
    step([(0, 2), (0, 4)], blocked(6).half() * -1e4)
    param.mask_type = Attention.MaskType.MASK_TYPE_UNDEFINED
    param.calc_type = Attention.CalcType.DECODER
    step([(2, 3), (4, 5)])
    assert torch.equal(caches[0][1, 1, :5], k[1].flatten(1)) and caches[0][::2].isnan().all()


def test_a_paged_cache_is_written_in_place_and_attended_to():
    q, k, v, mask = halves((2, 4, 8), (8, 2, 8), (8, 2, 8), (2, 1, 6))
    caches = [torch.zeros(4, 3, 2, 8).half() for _ in "kv"]
    slots, table = ints([6, 7, 8, 0, 1, 9, 10, 11]), ints([[2, 0], [3, 0]])
    written = atb.Operation(atb.ReshapeAndCacheParam()).forward([k, v, *caches, slots])
    assert torch.equal(caches[0].flatten(0, 1)[slots], k) and torch.equal(written[1], caches[1])

    def reference(q, *_):
        parts = zip(q.split(1), k.double().split([5, 3]), v.double().split([5, 3]), strict=True)
        return torch.cat(
            [attend(*it, 0.3, mask[at, :, : len(it[1])]) for at, it in enumerate(parts)]
        )

    param = atb.PagedAttentionParam(4, 0.3, 2, atb.PagedAttentionParam.MaskType.MASK_TYPE_NORM)
    check(param, [q, *caches, table, ints([5, 3]), mask], reference)


def test_enumerations_equal_their_numbers():
    assert (atb.ACL_DT_UNDEFINED, atb.ACL_BF16, Elewise.ELEWISE_ADD) == (-1, 27, 8)
    assert atb.LinearParallelParam().quant_type == -1


def test_dequantising_saturates():
    inputs = [torch.tensor([100, -100], dtype=torch.int8), torch.full([2], 1e3).half()]
    param = atb.ElewiseParam(Elewise.ELEWISE_DEQUANT_PER_CHANNEL)
    (result,) = atb.Operation(param).forward([*inputs, torch.empty(0, dtype=torch.int8)])
    assert result.tolist() == [65504, -65504]


def test_strides_sums_and_fills():
    (x,) = halves((3, 5))
    check(atb.AsStridedParam([2, 3], [1, 4], [2]), [x], lambda x: x.as_strided([2, 3], [1, 4], 2))
    check(atb.CumsumParam([1]), [x], lambda x: x.cumsum(1))
    check(atb.FillParam(value=[-2.5]), [x, x[0] > 0], lambda x, mask: x.masked_fill(mask, -2.5))


def test_rotary_tables_by_sequence():
    def reference(positions, frequencies, lengths):
        angles = (positions[:, None] * frequencies.repeat_interleave(lengths, 0)).repeat(1, 2)
        return angles.sin(), angles.cos()

    inputs = [ints([0, 9, 4, 70, 5]), torch.rand(2, 4), ints([2, 3])]
    check(atb.DynamicNTKParam(atb.ACL_FLOAT16), inputs, reference, [torch.float16] * 2)


def test_attention_to_parts_is_joined():
    scores, values = torch.randn(3, 2, 4), torch.randn(2, 4, 8)  # two parts of four keys
    parts = torch.einsum("qpk,pkd->pqd", scores.softmax(-1), values)
    whole = scores.flatten(1).softmax(-1) @ values.flatten(0, 1)
    check(atb.FaUpdateParam(sp=2), [scores.logsumexp(-1).T, parts], lambda *_: whole)


def test_attention_within_a_band_of_each_image():
    band = torch.tensor([[1, 1, 0], [0, 1, 1], [0, 0, 1]]).repeat_interleave(128, 0)
    band = band.repeat_interleave(128, 1)[:300, :300]
    mask = functional.pad(band.repeat(1, 2), (0, 3, 0, 5), value=1).log()

    def reference(q, k, v):
        sequences = zip(*(x[:, None].chunk(2) for x in (q, k, v)), strict=True)
        return torch.cat([attend(*own, 0.5, mask) for own in sequences])[:, 0]

    param = atb.RazorFusionAttentionParam(1, 1, 0.5, 300, 128, 256, 1, 2, 5, 3)
    check(param, halves((610, 8), (1206, 8), (1206, 8)), reference)


def test_a_quantised_product_on_one_rank():
    Linear = atb.LinearParallelParam
    param = Linear(rank_size=1, backend="lcoc", out_data_type=atb.ACL_FLOAT16)
    param.quant_type = Linear.QuantType.QUANT_TYPE_PER_CHANNEL
    x, weight = torch.randint(-99, 99, (2, 3, 8), dtype=torch.int8)
    scale, bias = torch.rand(3) / 99, ints([5, -700, 0])
    inputs = [x, weight, bias, scale.view(torch.int32).long()]
    check(param, inputs, lambda *_: (x.double() @ weight.double().T + bias) * scale, [torch.half])


def test_tokens_are_ordered_by_expert():
    results = atb.Operation(atb.GatingParam(2, 4)).forward([ints([3, 0, 0, 1]), ints(range(4))])
    assert [result.tolist() for result in results] == [[0, 1, 1, 0], [2, 3, 3, 4], [1, 2, 3, 0]]


def test_draws_follow_the_chances():
    chances = torch.tensor([0.125, 0, 0.5, 0.375]).half().expand(2000, 4)
    (drawn,) = atb.Operation(atb.MultinomialParam(2, rand_seed=5)).forward([chances])
    shares = drawn.flatten().bincount() / 4000
    assert shares.tolist() == pytest.approx([0.125, 0, 0.5, 0.375], abs=0.03) and shares[1] == 0
    operation = atb.Operation(atb.TopkToppSamplingParam(topk=3))
    drawn, own = operation.forward([chances, torch.full([2000, 1], 0.9).half()])
    assert (drawn.flatten().bincount() / 2000).tolist() == pytest.approx([0, 0, 4 / 7, 3 / 7], 0.1)
    assert torch.equal(own, chances.gather(1, drawn.long()))


@pytest.mark.parametrize(
    ("kind", "noise"), [(3, [[0.5], [0.6]]), (4, [[1.0, 1, 0.01, 0.01], [1, 0.5, 0.01, 0.01]])]
)
def test_sampling_with_given_noise(kind, noise):
    kinds = atb.TopkToppSamplingParam.TopkToppSamplingType
    param = atb.TopkToppSamplingParam(kinds(kind), log_probs_size=3)
    chances = torch.tensor([[0.125, 0, 0.5, 0.375]] * 2).half()
    inputs = [chances, ints([[2], [2]]), torch.full([2, 1], 0.9).half(), torch.tensor(noise)]
    tokens, own, logarithms = atb.Operation(param).forward(inputs)
    assert (tokens.tolist(), own.tolist()) == ([[2], [3]], [[0.5], [0.375]])
    assert logarithms[0].exp().tolist() == pytest.approx([4 / 7, 3 / 7, 0])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: atb.LinearParam(hasBias=False), "hasBias is not supported"),
        (lambda: setattr(LayerNorm().norm_param, "eps", 1), "NormParam.eps is not supported"),
        (lambda: atb.LinearParam(has_bias="no"), "has_bias cannot be 'no'"),
        (lambda: atb.SoftmaxParam(axes=1), "axes cannot be 1"),
        (lambda: atb.SortParam, "torch_atb.SortParam is not supported"),
        (lambda: atb.Operation(atb.LinearSparseParam()), "LinearSparseParam is not supported"),
        (lambda: atb.ElewiseParam(elewise_type=8), "elewise_type cannot be 8"),
        (lambda: atb.Operation(atb.LinearParam(en_accum=True)), "en_accum=True is not supported"),
        (lambda: atb.Operation(atb.ElewiseParam()), "ELEWISE_UNDEFINED"),
        (lambda: atb.Operation(Attention()), "head_num=0"),
        (lambda: atb.Operation(Attention(head_num=1, window_size=4)), "window_size=4"),
        (lambda: atb.Operation(atb.LinearParam()).forward(halves((2, 2))), "1 inputs.*has 3"),
        (lambda: atb.Operation(atb.GatherParam()).forward([*halves((2,)), ints([2])]), "gather"),
    ],
)
def test_refusals_name_their_cause(make, words):
    with pytest.raises(tc.Error, match=words):
        make()
