"""The arguments, types and layouts of ttnn's ops, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from ttnn_support import assert_values, mesh_of, put, put_integers, ttnn

DEVICE = mesh_of(1, 1)


def operators(x):
    return 2 / (9 - x[..., :3] @ x[0] * x[..., :1] ** 2) + -x[..., 1:2]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (operators, operators),
        (lambda x: (x > 0) + (x == x), lambda x: (x > 0) + 1.0),
        (lambda x: ttnn.where(ttnn.gtz(x), 2, x), lambda x: torch.where(x > 0, 2, x)),
        (lambda x: ttnn.clamp(x, min=-0.5), lambda x: x.clamp(min=-0.5)),
        (lambda x: ttnn.softplus(x, beta=2, threshold=1), lambda x: F.softplus(x, 2, 1)),
        (lambda x: ttnn.sum(x, dim=[0, -1], scalar=0.5), lambda x: x.sum([0, -1]) / 2),
        (lambda x: ttnn.round(x, decimals=1), lambda x: x.round(decimals=1)),
        (lambda x: ttnn.celu(x, alpha=2), lambda x: F.celu(x, 2)),
        (lambda x: ttnn.glu(x, 0), lambda x: F.glu(x, 0)),
        (lambda x: ttnn.swiglu(x), lambda x: x[..., :2] * F.silu(x[..., 2:])),
        (lambda x: ttnn.addalpha(x, x[0], 2), lambda x: x.add(x[0], alpha=2)),
        (lambda x: ttnn.subalpha(x, x[0], alpha=2), lambda x: x.sub(x[0], alpha=2)),
        (lambda x: ttnn.addcmul(x, x[0], x[1], value=3), lambda x: x.addcmul(x[0], x[1], value=3)),
        (lambda x: ttnn.addcdiv(x, x[0], x[1]), lambda x: x.addcdiv(x[0], x[1])),
        (lambda x: ttnn.pad(x, [(0, 2)], pad_value=7), lambda x: F.pad(x, (0, 2), value=7)),
        (lambda x: ttnn.xlogy(x, 3), lambda x: x.xlogy(3)),
        (lambda x: ttnn.mac(x, x[0], 2), lambda x: x * x[0] + 2),
        (lambda x: ttnn.lerp(x, x[0], 0.25), lambda x: x.lerp(x[0], 0.25)),
        (lambda x: ttnn.narrow(x, -1, -3, 2), lambda x: x.narrow(-1, -3, 2)),
        (
            lambda x: ttnn.gather(x, -1, put_integers([[[3, 0], [1, 1]]], DEVICE)),
            lambda x: x.gather(-1, torch.tensor([[[3, 0], [1, 1]]])),
        ),
        (lambda x: ttnn.mean(x), lambda x: x.mean()),
        (lambda x: ttnn.topk(x, k=2)[0], lambda x: x.topk(2)[0]),
        (lambda x: ttnn.topk(x, k=2, indices_tensor=-x)[1], lambda x: -x.topk(2)[0]),
        (lambda x: ttnn.sort(x, dim=1)[1], lambda x: x.argsort(1)),
        (lambda x: ttnn.tril(x) + ttnn.triu(x, diagonal=2), lambda x: x.tril() + x.triu(2)),
        (lambda x: ttnn.max(x, 1, True), lambda x: x.amax(1, True)),
        (lambda x: ttnn.min(input_tensor=x, dim=-1), lambda x: x.amin(-1)),
        (lambda x: ttnn.prod(x, 0), lambda x: x.prod(0)),
        (lambda x: ttnn.std(x, -1), lambda x: x.std(-1)),
        (lambda x: ttnn.var(x, -1, correction=False), lambda x: x.var(-1, correction=0)),
        (lambda x: ttnn.argmax(x, dim=-1), lambda x: x.argmax(-1)),
        (lambda x: ttnn.cumsum(x, 1), lambda x: x.cumsum(1)),
        (lambda x: ttnn.softmax(x, dim=1, numeric_stable=True), lambda x: x.softmax(1)),
        (lambda x: ttnn.reshape(x, [4, -1]), lambda x: x.reshape(4, -1)),
        (lambda x: ttnn.reshape(x, (2, 2, 4), (2, 32, 32)), lambda x: x[:, :2]),
        (lambda x: ttnn.reshape(x, (2, 5, 4), (2, 32, 32)), lambda x: F.pad(x, (0, 0, 0, 2))),
        (
            lambda x: ttnn.squeeze(ttnn.unsqueeze(ttnn.unsqueeze_to_4D(x), -1), 0),
            lambda x: x[..., None],
        ),
        (lambda x: ttnn.permute(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1)),
        (lambda x: ttnn.concat([x, x[:, 1:]], dim=1), lambda x: torch.cat([x, x[:, 1:]], 1)),
        (lambda x: ttnn.stack([x, -x], -1), lambda x: torch.stack([x, -x], -1)),
        (lambda x: ttnn.split(x, 3, -1)[1], lambda x: x.split(3, -1)[1]),
        (lambda x: ttnn.chunk(x, 2, 1)[0], lambda x: x.chunk(2, 1)[0]),
        (lambda x: ttnn.slice(x, [0, 1, 0], [1, 3, 4], [1, 1, 2]), lambda x: x[:1, 1:, ::2]),
        (
            lambda x: ttnn.slice(
                x, put_integers([1, 0, 0], DEVICE), put_integers([2, 2, 4], DEVICE)
            ),
            lambda x: x[1:, :2],
        ),
        (
            lambda x: ttnn.pad(x, [2, 5, 4], [0, 1, 0], 7.0),
            lambda x: F.pad(x, (0, 0, 1, 1), value=7),
        ),
        (lambda x: x.cpu().pad_to_tile(0).unpad_from_tile([2, 2, 4]), lambda x: x[:, :2]),
        (
            lambda x: ttnn.experimental.rotate_half(x),
            lambda x: torch.cat([-x[..., 2:], x[..., :2]], -1),
        ),
        (lambda x: ttnn.experimental.convert_to_hwc(x[None]), lambda x: x.mT.reshape(1, 1, 8, 3)),
        (lambda x: ttnn.experimental.convert_to_chw(x, dtype=ttnn.float32), lambda x: x.mT),
        (lambda x: ttnn.pad(x, [(1, 0), (0, 2)], 7.0), lambda x: F.pad(x, (0, 2, 1, 0), value=7)),
        (lambda x: ttnn.repeat(x, ttnn.Shape([2, 1, 3, 2])), lambda x: x.repeat(2, 1, 3, 2)),
        (lambda x: ttnn.repeat_interleave(x, 2, dim=1), lambda x: x.repeat_interleave(2, 1)),
        (lambda x: ttnn.expand(x[:, :1], [-1, 5, 4]), lambda x: x[:, :1].expand(-1, 5, 4)),
        (
            lambda x: ttnn.ones_like(x) + ttnn.arange(2, 10, 2, device=DEVICE),
            lambda x: x * 0 + torch.arange(3, 11, 2),
        ),
        (
            lambda x: ttnn.layer_norm(x, weight=x[0], bias=x[1, 2]),
            lambda x: F.layer_norm(x, [4], x[0, 0], x[1, 2], 1e-12),
        ),
        (
            lambda x: ttnn.rms_norm(x, epsilon=0.5, residual_input_tensor=x),
            lambda x: F.rms_norm(2 * x, [4], eps=0.5),
        ),
        (
            lambda x: ttnn.linear(x, x[0], bias=x[1, :1, :3], transpose_b=True, activation="relu"),
            lambda x: F.linear(x, x[0], x[1, 0, :3]).relu(),
        ),
        (lambda x: ttnn.experimental.minimal_matmul(x[..., :3], x[0]), lambda x: x[..., :3] @ x[0]),
        (
            lambda x: ttnn.experimental.fast_reduce_nc(x, dims=[0], output=None),
            lambda x: x.sum(0, True),
        ),
        (
            lambda x: ttnn.transformer.attention_softmax(x, head_size=4, attention_mask=x),
            lambda x: (1.5 * x).softmax(-1),
        ),
    ],
)
def test_ops_with_arguments(ours, theirs):
    x = torch.randn(2, 3, 4)
    assert_values(ours(put(x, DEVICE)), theirs(x), 1e-4)


def test_a_result_is_rounded_once_to_the_type_of_the_first_operand():
    a, b = torch.randn(2, 40, 48).bfloat16()
    silu = {"input_tensor_a_activations": [ttnn.UnaryOpType.SILU]}
    narrow, wide = put(a, DEVICE, ttnn.bfloat16), put(b, DEVICE)
    exact = ttnn.to_torch(ttnn.mul(narrow, wide, dtype=ttnn.float32, **silu))
    torch.testing.assert_close(exact, F.silu(a.float()) * b)
    assert torch.equal(ttnn.to_torch(ttnn.mul(narrow, wide, **silu)), exact.bfloat16())
    blocks = ttnn.mul(narrow, wide, dtype=ttnn.bfloat4_b, **silu)
    assert_values(blocks, ttnn.to_torch(put(exact, DEVICE, ttnn.bfloat4_b)), 0)


def test_integers_stay_integers_until_a_fraction_is_asked_for():
    x = put_integers([2**24 + 1, -3], DEVICE)
    assert ttnn.add(x, 2.0).tolist() == [2**24 + 3, -1]
    assert ttnn.pad(x, [(0, 1)], 0.0).tolist() == [2**24 + 1, -3, 0]
    assert ttnn.round(x).tolist() == [2**24 + 1, -3]
    assert ttnn.div(x, 2).tolist()[1] == -1.5
    assert ttnn.typecast(ttnn.div(x, 2), ttnn.int32).tolist()[1] == -1
    ttnn.plus_one(x, skip_negative_entries=True)
    assert x.tolist() == [2**24 + 2, -3]


@pytest.mark.parametrize("narrow", [ttnn.int8, ttnn.uint8, ttnn.uint16])
def test_narrow_integers_do_not_wrap_on_the_way_to_a_wider_type(narrow):
    values = torch.tensor([[100, 127], [1, 90]])
    x, total = put_integers(values, DEVICE, narrow), put_integers(0 * values, DEVICE)
    assert_values(ttnn.matmul(x, x, dtype=ttnn.int32), values @ values)
    assert_values(ttnn.subtract(x, x[0], dtype=ttnn.float32), values - values[0])
    assert_values(ttnn.add(x, x, output_tensor=total), 2 * values)


def test_random_numbers_follow_their_seed_and_bounds():
    first, again = (ttnn.rand([64], DEVICE, low=2, high=4, seed=7).to_torch() for _ in range(2))
    assert torch.equal(first, again) and 2 <= first.min() < 2.5 < 3.5 < first.max() <= 4


def test_a_program_config_applies_its_activation_and_works_in_place():
    x = torch.randn(4, 4)
    gelu = (ttnn.UnaryOpType.GELU, True)
    config = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(per_core_M=1, fused_activation=gelu)
    tensor = put(x, DEVICE)
    assert_values(ttnn.matmul(tensor, tensor, program_config=config), F.gelu(x @ x))
    leaky = ttnn.UnaryWithParam(ttnn.UnaryOpType.LEAKY_RELU, 0.5)
    assert_values(ttnn.add(tensor, 1, activations=[leaky]), F.leaky_relu(x + 1, 0.5))
    ttnn.rms_norm(tensor, program_config=ttnn.LayerNormShardedMultiCoreProgramConfig(inplace=True))
    assert_values(tensor, F.rms_norm(x, [4], eps=1e-12))


@pytest.mark.parametrize(
    ("shape", "wanted"), [([6], [6]), ([2, 3], [2, 3]), ([2, 1, 1, 3], [2, 3])]
)
def test_embedding_shapes(shape, wanted):
    table, ids = torch.randn(1, 1, 9, 8).bfloat16(), torch.randint(9, shape)
    weight = put(table, DEVICE, ttnn.bfloat16, layout=ttnn.ROW_MAJOR_LAYOUT)
    for dtype in (ttnn.uint32, ttnn.bfloat16):
        result = ttnn.embedding(put_integers(ids, DEVICE, dtype), weight, dtype=ttnn.bfloat8_b)
        assert (result.dtype, result.layout) == (ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT)
        assert_values(result, table[0, 0][ids.reshape(wanted)], 0)
    for bad in (9, -1):
        with pytest.raises(RuntimeError, match=r"ttnn\.embedding"):
            ttnn.embedding(put_integers(torch.full(shape, bad), DEVICE), weight)


def attention(q, k, v, keep, scale=None):
    return F.scaled_dot_product_attention(q, k, v, keep, scale=scale, enable_gqa=True)


def test_attention_is_causal_by_default_and_has_two_kinds_of_window():
    q, (k, v), mask = torch.randn(1, 4, 9, 8), torch.randn(2, 1, 2, 9, 8), torch.randn(1, 1, 9, 9)
    back = torch.arange(9)[:, None] - torch.arange(9)
    for options, keep in [
        ({}, back >= 0),
        ({"sliding_window_size": 4}, (back >= 0) & (back < 4)),
        ({"sliding_window_size": 4, "is_causal": False}, back.abs() <= 2),
        ({"attn_mask": put(mask, DEVICE), "is_causal": False}, mask),
    ]:
        operands = (put(it, DEVICE) for it in (q, k, v))
        result = ttnn.transformer.scaled_dot_product_attention(*operands, scale=0.7, **options)
        assert_values(result, attention(q, k, v, keep, 0.7))


def test_decoding_with_listed_positions_or_a_mask():
    q, (k, v), mask = torch.randn(1, 2, 4, 8), torch.randn(2, 2, 2, 9, 8), torch.randn(2, 1, 4, 9)
    new, operands = torch.randn(1, 2, 2, 8), [put(it, DEVICE) for it in (q, k, v)]
    ttnn.experimental.paged_update_cache(operands[1], put(new, DEVICE), update_idxs=[3, -1])
    ttnn.update_cache(operands[2], put(new, DEVICE), 2)
    k[0, :, 3], v[:, :, 2] = new[0, 0], new[0].transpose(0, 1)
    decode = ttnn.transformer.scaled_dot_product_attention_decode
    seen = torch.arange(9) <= torch.tensor([3, 7]).reshape(2, 1, 1, 1)
    for options, keep in [
        ({"cur_pos": [3, 7]}, seen),
        ({"is_causal": False, "attn_mask": put(mask, DEVICE)}, mask.transpose(1, 2)),
    ]:
        expected = attention(q.permute(1, 2, 0, 3), k, v, keep).permute(2, 0, 1, 3)
        assert_values(decode(*operands, **options), expected)


def test_a_chunk_attends_to_the_pages_before_it():
    q, (k, v) = torch.randn(1, 2, 4, 8), torch.randn(2, 1, 1, 8, 8)
    pages = put_integers([[0, 3], [2, 1]], DEVICE)
    caches = [ttnn.zeros((4, 1, 4, 8), ttnn.float32, device=DEVICE) for _ in "kv"]
    user = {"batch_idx_tensor": put_integers([1], DEVICE, ttnn.uint32)}
    for cache, values in zip(caches, (k, v), strict=True):
        ttnn.experimental.paged_fill_cache(cache, put(values, DEVICE), pages, **user)
    result = ttnn.transformer.chunked_scaled_dot_product_attention(
        put(q, DEVICE), *caches, pages[1:], 4
    )
    assert_values(result, attention(q, k, v, torch.ones(4, 8).tril(4).bool()))


def test_a_torch_block_from_its_preprocessed_parameters():
    from ttnn import model_preprocessing as prepare

    table, norm, layer = torch.nn.Embedding(9, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 6)
    torch.nn.init.normal_(norm.weight)
    rows, gain, weight, bias = (
        ttnn.to_device(convert(parameter, dtype=ttnn.float32), DEVICE)
        for convert, parameter in [
            (prepare.preprocess_embedding_weight, table.weight),
            (prepare.preprocess_layernorm_parameter, norm.weight),
            (prepare.preprocess_linear_weight, layer.weight),
            (prepare.preprocess_linear_bias, layer.bias),
        ]
    )
    ids = torch.tensor([[8, 0, 3]])
    x = ttnn.embedding(put_integers(ids, DEVICE), rows, layout=ttnn.TILE_LAYOUT)
    x = ttnn.layer_norm(ttnn.fill_implicit_tile_padding(x, -42), weight=gain, epsilon=norm.eps)
    x = ttnn.get_fallback_function(ttnn.reshape)(x @ weight + bias, (3, 2, 3))
    assert_values(x, layer(norm(table(ids))).reshape(3, 2, 3))


def test_heads_split_turn_and_join():
    x, (cos, sin) = torch.randn(2, 3, 16), torch.randn(2, 1, 1, 5, 4)
    q, k, v = ttnn.transformer.split_query_key_value_and_split_heads(
        put(x, DEVICE), num_heads=2, num_kv_heads=1
    )
    assert_values(ttnn.transformer.concatenate_heads(q), x[..., :8])
    assert_values(k, x[:, None, :, 8:12].mT)
    turned = ttnn.experimental.rotary_embedding(v, put(cos, DEVICE), put(sin, DEVICE), 4)
    v = x[:, None, :, 12:]
    assert_values(
        turned, v * cos[0, 0, 4] + torch.cat([-v[..., 2:], v[..., :2]], -1) * sin[0, 0, 4]
    )
    assert ttnn.experimental.nlp_concat_heads_decode(q, num_heads=3).shape == [2, 1, 2, 12]
