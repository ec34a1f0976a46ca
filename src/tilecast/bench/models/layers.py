"""What the models share. Parameters are nested dicts, with kernels laid out as Flax has them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from tilecast.errors import UnsupportedError

Params: TypeAlias = dict[str, Any]

_TABLES = "embeddings", "shared", "relative_attention_bias"
_KERNEL_ORDER = {2: (1, 0), 4: (2, 3, 1, 0)}  # to [in, out] and to [height, width, in, out]
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


def params_from(state: Mapping[str, Any]) -> Params:
    """Views of a PyTorch `state_dict`'s arrays."""
    params: Params = {}
    for name, array in state.items():
        *path, leaf = name.split(".")
        layer = params
        for part in path:
            layer = layer.setdefault(part, {})
        if array.ndim in _KERNEL_ORDER and not path[-1].endswith(_TABLES):
            layer["kernel"] = array.transpose(_KERNEL_ORDER[array.ndim])
        else:
            layer[leaf] = array
    return params


def in_order(layers: Params) -> list[Params]:
    return [layers[number] for number in sorted(layers, key=int)]


def activate(name: str, x: Array) -> Array:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} has no version in JAX")
    return _ACTIVATIONS[name](x)


def dense(params: Params, x: Array) -> Array:
    y = x @ params["kernel"]
    return y + params["bias"] if "bias" in params else y


def split_heads(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1)


def attend(query: Array, key: Array, value: Array, keep: Array, bias: Array | None = None) -> Array:
    """Takes [batch, length, heads, size], and gives the heads merged. It does not scale."""
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key)
    if bias is not None:
        scores += bias
    weights = jax.nn.softmax(jnp.where(keep, scores, jnp.finfo(scores.dtype).min))
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, value)
    return mixed.reshape(*mixed.shape[:2], -1)


def kept_keys(mask: Array) -> Array:
    return mask[:, None, None, :] > 0
