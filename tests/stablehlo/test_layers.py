"""JAX's spellings of layers get the kernels that PyTorch's get."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_support import (
    arrays,
    assert_file_matches_xla,
    assert_matches_xla,
    assert_same_trees,
    count_steps,
    exported,
    needs_blocks,
    steps_of,
)

import tilecast as tc
from tilecast.frontends.stablehlo import reading


@pytest.fixture(autouse=True)
def trusted_bytecode(monkeypatch):
    """These files are sound, and a child process for each would take most of the time."""
    monkeypatch.setattr(reading, "_check_in_child", lambda *_: None)


def variables_of(module, *inputs):
    """Random throughout, since biases of zero and gains of one would hide mistakes."""
    shapes, structure = jax.tree.flatten(jax.eval_shape(module.init, jax.random.key(0), *inputs))
    random = arrays(*(it.shape for it in shapes))
    return structure.unflatten([abs(it) + 0.5 if it.ndim == 1 else it / 8 for it in random])


def centred(x):
    return x - x.mean(-1, keepdims=True)


def variance(x):
    return (centred(x) ** 2).mean(-1, keepdims=True)


SPELLINGS = [
    ("layer_norm", lambda x, g: centred(x) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * g),
    ("layer_norm", lambda x, g: g * centred(x) / jnp.sqrt(variance(x) + 1e-5)),
    ("layer_norm", lambda x, g: g * lax.rsqrt(variance(x) + 1e-5) * centred(x)),
    ("layer_norm", lambda x, g: jax.nn.standardize(x)),
    ("layer_norm", lambda x, g: nn.LayerNorm().apply({"params": {"scale": g, "bias": g}}, x)),
    ("rms_norm", lambda x, g: nn.RMSNorm().apply({"params": {"scale": g}}, x)),
    ("rms_norm", lambda x, g: x * (1 / jnp.sqrt((x**2.0).mean(-1)[..., None] + 1e-6))),
    ("softmax", lambda x, g: jax.nn.softmax(x * g)),
    ("gelu", lambda x, g: jax.nn.gelu(x * g, approximate=False)),
    ("gelu", lambda x, g: x * (lax.erf(x / np.sqrt(2)) + 1) / 2),
    ("gelu_tanh", lambda x, g: jax.nn.gelu(x * g)),
    ("gelu_tanh", lambda x, g: 0.5 * x * (1 + jnp.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
]
NEAR_MISSES = [
    ("layer_norm", lambda x, g: centred(x) * lax.rsqrt(x.var(-1, keepdims=True, ddof=1) + 1e-5)),
    ("layer_norm", lambda x, g: centred(x) * lax.rsqrt(x.var(1, keepdims=True) + 1e-5)),
    ("rms_norm", lambda x, g: x * lax.rsqrt((x * x).mean(-1)[:, None] + 1e-6)),
    ("gelu", lambda x, g: 0.5 * x * (1 + lax.erf(x * 0.7))),
    ("gelu", lambda x, g: 0.5 * (x + g) * (1 + lax.erf(x / np.sqrt(2)))),
]


@pytest.mark.parametrize(("name", "layer"), SPELLINGS)
def test_a_layer_is_one_step(name, layer, tmp_path):
    program = assert_file_matches_xla(layer, arrays((2, 5, 24), (24,)), tmp_path)
    assert count_steps(program, name) == len(steps_of(program)) == 1


@pytest.mark.parametrize(("name", "layer"), NEAR_MISSES)
def test_a_near_miss_keeps_its_meaning(name, layer, tmp_path):
    program = assert_file_matches_xla(layer, arrays((6, 6, 6), (6,)), tmp_path, "bytecode")
    assert count_steps(program, name) == 0


def test_flax_layer_norm_survives_a_large_mean():
    x = np.array([[40000, 40001, 40002, 40003]], "float32")
    program = tc.compile(partial(nn.LayerNorm(use_bias=False, use_scale=False).apply, {}), (x,))
    np.testing.assert_allclose(program(x), [[-1.342, -0.447, 0.447, 1.342]], atol=1e-3)


def grouped_by_hand(q, k, v, keep):
    batch, length, heads, size = q.shape
    q = q.reshape(batch, length, k.shape[2], -1, size)
    scores = jnp.einsum("btkgh,bskh->btkgs", q, k).reshape(batch, length, heads, -1)
    weights = jax.nn.softmax(jnp.where(keep.swapaxes(1, 2), scores * 0.3, -1e30))
    return jnp.einsum("btkgs,bskh->btkgh", weights.reshape(*q.shape[:4], -1), v)


ATTENTIONS = {
    "jax": lambda q, k, v, keep: jax.nn.dot_product_attention(q, k, v, mask=keep, is_causal=True),
    "by_hand": grouped_by_hand,
}


@pytest.mark.parametrize(("batch", "key_heads"), [(4, 4), (2, 2), (1, 2), (3, 1)])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_kernel(name, batch, key_heads, tmp_path):
    keys = (batch, 4, key_heads, 4)  # equal sizes, so that shapes cannot tell the axes apart
    inputs = arrays((batch, 4, 4, 4), keys, keys, ((batch, 1, 4, 4), "bool"))
    program = assert_file_matches_xla(ATTENTIONS[name], inputs, tmp_path, "bytecode")
    assert count_steps(program, "packed_attention") == 1
    assert count_steps(program, "packed_matmul") == count_steps(program, "softmax") == 0


class Block(nn.Module):
    attention: object = nn.dot_product_attention

    @nn.compact
    def __call__(self, ids, attention_mask):
        x = nn.Embed(30, 64)(ids)
        keep = nn.make_attention_mask(attention_mask, attention_mask)
        attend = nn.MultiHeadDotProductAttention(4, attention_fn=self.attention)
        x = nn.LayerNorm()(x + attend(x, mask=keep))
        return nn.LayerNorm()(x + nn.Dense(64)(nn.gelu(nn.Dense(96)(x))))


def jax_attention(query, key, value, mask):
    return jax.nn.dot_product_attention(query, key, value, mask=mask > 0)


def tokens(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int32")
    return abs(arrays((mask.shape, "int32"))[0]), mask


EXAMPLE, OTHER = tokens(7, 4), tokens(3, 9, 5)
VARIABLES = variables_of(Block(), *EXAMPLE)


def flax_block(ids, attention_mask):
    return Block().apply(VARIABLES, ids, attention_mask)


def block_with_jax_attention(ids, attention_mask):
    return Block(jax_attention).apply(VARIABLES, ids, attention_mask)


def test_a_flax_block_gets_the_kernels_and_keeps_its_names():
    program = assert_matches_xla(flax_block, EXAMPLE, OTHER)
    counts = {"packed_matmul": 6, "packed_attention": 1, "layer_norm": 2, "gelu_tanh": 1}
    assert {name: count_steps(program, name) for name in counts} == counts
    assert len(steps_of(program)) <= 16
    assert "Block.MultiHeadDotProductAttention_0.query" in program.explain()


@needs_blocks
def test_a_precision_pattern_names_flax_modules():
    options = {"precision": {"Block.Dense_*": "16bit"}, "tolerance": 1e-3}
    assert count_steps(assert_matches_xla(flax_block, EXAMPLE, **options), "packed_matmul") == 4


@pytest.mark.parametrize("model", [flax_block, block_with_jax_attention])
def test_padding_is_skipped(model, tmp_path):
    source = model if model is flax_block else exported(model, OTHER, tmp_path)
    program = tc.compile(source, EXAMPLE, skip_padding=True)
    assert "float32[1, tokens, 96]" in program.explain()
    expected = jax.jit(model)(*OTHER) * OTHER[1][..., None]
    assert_same_trees(*jax.tree.leaves([program(*OTHER), expected]))


class Bert(nn.Module):
    """With an additive mask, a table of positions and a pooler."""

    @nn.compact
    def __call__(self, ids, attention_mask):
        batch, length = ids.shape
        positions = jnp.broadcast_to(jnp.arange(length), ids.shape)
        x = nn.Embed(30, 32)(ids) + nn.Embed(16, 32)(positions) + nn.Embed(2, 32)(ids * 0)
        x = nn.LayerNorm(1e-12)(x)
        keep = jnp.expand_dims(attention_mask, (-3, -2)) > 0
        bias = lax.select(keep, jnp.zeros(keep.shape), jnp.full(keep.shape, jnp.finfo("f").min))
        for _ in range(2):
            q, k, v = (nn.Dense(32)(x).reshape(batch, length, 4, 8) for _ in range(3))
            weights = nn.dot_product_attention_weights(q, k, bias)
            attended = jnp.einsum("...hqk,...khd->...qhd", weights, v).reshape(x.shape)
            x = nn.LayerNorm(1e-12)(x + nn.Dense(32)(attended))
            x = nn.LayerNorm(1e-12)(x + nn.Dense(32)(nn.gelu(nn.Dense(48)(x), approximate=False)))
        return x, nn.tanh(nn.Dense(32)(x[:, 0]))


@pytest.mark.slow
@pytest.mark.parametrize("is_file", [False, True])
def test_bert_skips_padding(is_file, tmp_path):
    def model(ids, attention_mask):
        return Bert().apply(variables, ids, attention_mask)

    variables = variables_of(Bert(), *EXAMPLE)
    source = exported(model, OTHER, tmp_path) if is_file else model
    program = tc.compile(source, tokens(7), skip_padding=True)
    assert program.explain().count("float32[1, tokens, 48]") == 2
    states, pooled = jax.jit(model)(*OTHER)
    assert_same_trees(program(*OTHER), (states * OTHER[1][..., None], pooled), 1e-4)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        y = nn.BatchNorm(use_running_average=True)(nn.Conv(32, (3, 3), use_bias=False)(x))
        y = nn.BatchNorm(use_running_average=True)(nn.Conv(32, (1, 1))(nn.relu(y)))
        return nn.relu(x + y)


def test_flax_batch_norm_folds_into_convolutions():
    x, other = arrays((2, 16, 16, 32), (3, 16, 16, 32))
    program = assert_matches_xla(
        partial(Residual().apply, variables_of(Residual(), x)), (x,), (other,)
    )
    assert count_steps(program, "winograd_image") == 1
    assert count_steps(program, "multiply") == count_steps(program, "subtract") == 0
    assert len(steps_of(program)) == 4


def test_channels_first_images_are_turned_only_at_the_ends(tmp_path):
    first, second, gain = arrays((8, 3, 3, 3), (8, 8, 1, 1), (8,))

    def model(x):
        x = jax.nn.relu(lax.conv(x, first, (1, 1), "SAME") * gain[:, None, None])
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return lax.conv(x, second, (1, 1), "SAME") + x

    program = assert_file_matches_xla(model, arrays((2, 3, 8, 8)), tmp_path)
    assert (count_steps(program, "transpose"), count_steps(program, "multiply")) == (2, 0)
