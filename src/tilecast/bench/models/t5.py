"""One pass through T5's encoder and decoder."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tilecast.bench.models.layers import (
    Params,
    activate,
    attend,
    dense,
    in_order,
    kept_keys,
    split_heads,
)

if TYPE_CHECKING:
    from transformers import T5Config


def hidden_states(
    config: T5Config,
    params: Params,
    input_ids: Array,
    attention_mask: Array,
    decoder_input_ids: Array,
    decoder_attention_mask: Array,
) -> Array:
    table, source_keep = params["shared"]["weight"], kept_keys(attention_mask)
    encoded = _stack(config, params["encoder"], table[input_ids], source_keep)
    keep = kept_keys(decoder_attention_mask) & jnp.tri(decoder_input_ids.shape[1], dtype=bool)
    x = table[decoder_input_ids]
    return _stack(config, params["decoder"], x, keep, (encoded, source_keep))


def _stack(
    config: T5Config,
    params: Params,
    x: Array,
    keep: Array,
    source: tuple[Array, Array] | None = None,
) -> Array:
    """A decoder has a `source`: the encoder's result, and which of its positions to keep."""
    blocks = [in_order(block["layer"]) for block in in_order(params["block"])]
    table = blocks[0][0]["SelfAttention"]["relative_attention_bias"]["weight"]
    bias = table[_buckets(config, x.shape[1], looks_ahead=source is None)].transpose(2, 0, 1)
    for own, *crossing, last in blocks:
        normed = _rms_norm(config, own["layer_norm"], x)
        x += _attention(config, own["SelfAttention"], normed, normed, keep, bias)
        if source is not None:
            normed = _rms_norm(config, crossing[0]["layer_norm"], x)
            x += _attention(config, crossing[0]["EncDecAttention"], normed, *source)
        x += _feed_forward(config, last["DenseReluDense"], _rms_norm(config, last["layer_norm"], x))
    return _rms_norm(config, params["final_layer_norm"], x)


def _attention(
    config: T5Config,
    params: Params,
    x: Array,
    source: Array,
    keep: Array,
    bias: Array | None = None,
) -> Array:
    query = split_heads(dense(params["q"], x), config.num_heads)
    key, value = (split_heads(dense(params[name], source), config.num_heads) for name in "kv")
    return dense(params["o"], attend(query, key, value, keep, bias))


def _feed_forward(config: T5Config, params: Params, x: Array) -> Array:
    if config.is_gated_act:
        inner = activate(config.dense_act_fn, dense(params["wi_0"], x)) * dense(params["wi_1"], x)
    else:
        inner = activate(config.dense_act_fn, dense(params["wi"], x))
    return dense(params["wo"], inner)


def _rms_norm(config: T5Config, params: Params, x: Array) -> Array:
    mean_square = jnp.mean(jnp.square(x), axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(mean_square + config.layer_norm_epsilon) * params["weight"]


def _buckets(config: T5Config, length: int, looks_ahead: bool) -> Any:
    """For each query and key: near distances have a bucket each, and far ones share by their log.

    In NumPy, because powers of two lie on the edges of buckets, where no compiler may round.
    """
    ahead = np.arange(length) - np.arange(length)[:, None]
    count = config.relative_attention_num_buckets // (2 if looks_ahead else 1)
    distance = np.abs(ahead) if looks_ahead else np.maximum(-ahead, 0)
    near = count // 2
    span = math.log(config.relative_attention_max_distance / near)
    far = np.log(np.maximum(distance, near).astype(np.float32) / near) / span * (count - near)
    buckets = np.where(distance < near, distance, np.minimum(near + far.astype(int), count - 1))
    return (buckets + count * (looks_ahead & (ahead > 0))).astype(np.int32)
