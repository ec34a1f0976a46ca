"""BERT's encoder."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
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
    from transformers import BertConfig


def hidden_states(
    config: BertConfig,
    params: Params,
    input_ids: Array,
    attention_mask: Array,
    token_type_ids: Array | None = None,
) -> Array:
    tables = params["embeddings"]
    x = tables["word_embeddings"]["weight"][input_ids]
    x += tables["token_type_embeddings"]["weight"][0 if token_type_ids is None else token_type_ids]
    x += tables["position_embeddings"]["weight"][: input_ids.shape[1]]
    x = _layer_norm(config, tables["LayerNorm"], x)
    keep = kept_keys(attention_mask)
    for layer in in_order(params["encoder"]["layer"]):
        mixed = _attention(config, layer["attention"]["self"], x, keep)
        x = _add_and_norm(config, layer["attention"]["output"], mixed, x)
        inner = activate(config.hidden_act, dense(layer["intermediate"]["dense"], x))
        x = _add_and_norm(config, layer["output"], inner, x)
    return x


def answer_logits(
    config: BertConfig,
    params: Params,
    input_ids: Array,
    attention_mask: Array,
    token_type_ids: Array | None = None,
) -> tuple[Array, Array]:
    x = hidden_states(config, params["bert"], input_ids, attention_mask, token_type_ids)
    logits = dense(params["qa_outputs"], x)
    return logits[..., 0], logits[..., 1]


def _attention(config: BertConfig, params: Params, x: Array, keep: Array) -> Array:
    query, key, value = (
        split_heads(dense(params[name], x), config.num_attention_heads)
        for name in ("query", "key", "value")
    )
    return attend(query / math.sqrt(query.shape[-1]), key, value, keep)


def _add_and_norm(config: BertConfig, params: Params, x: Array, residual: Array) -> Array:
    return _layer_norm(config, params["LayerNorm"], dense(params["dense"], x) + residual)


def _layer_norm(config: BertConfig, params: Params, x: Array) -> Array:
    mean = jnp.mean(x, axis=-1, keepdims=True)
    variance = jnp.var(x, axis=-1, keepdims=True)
    normed = (x - mean) * jax.lax.rsqrt(variance + config.layer_norm_eps)
    return normed * params["weight"] + params["bias"]
