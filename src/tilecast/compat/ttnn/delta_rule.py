"""The gated delta rule of `ttnn.transformer`, on [batch, length, heads, size]."""

from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import Op, Value, named, sizes
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.types import DataType


def _delta_rule(
    q: Value,
    k: Value,
    v: Value,
    g: Value,
    beta: Value,
    *,
    scale: float | None = None,
    initial_state: Value = None,
    use_qk_l2norm: bool = False,
    output_head_major: bool = False,
    chunk_size: int | None = None,
) -> tuple[Value, Value]:
    """`g` is the logarithm of the decay, for each head or for each element of its key."""
    (_, length, heads, width), (_, _, key_heads, size) = sizes(v, 4), sizes(k, 4)
    require(heads % key_heads == 0, f"{heads} heads of values do not share {key_heads} of keys")
    if use_qk_l2norm:
        q, k = (x * ops.rsqrt(ops.sum(x * x, -1, keepdims=True) + 1e-6) for x in (q, k))
    q = q * (size**-0.5 if scale is None else scale)
    q, k = (ops.repeat(x, heads // key_heads, 2) for x in (q, k))
    decay = ops.exp(g if len(g.shape) == 4 else g[..., None])
    result, state = ops.delta_rule(q, k, v, decay, beta, initial_state)
    if output_head_major:
        return ops.reshape(ops.swapaxes(result, 1, 2), (-1, length, width)), state
    return result, state


def _with_optional_state(name: str) -> Op:
    compute = named(name, _delta_rule, dtype=DataType.FLOAT32)

    def operation(
        *args: Any, output_final_state: bool = False, **options: Any
    ) -> tuple[Tensor, Any]:
        """The result and the state are float32."""
        result, state = compute(*args, **options)
        return result, state if output_final_state else None

    return operation


chunk_gated_delta_rule = _with_optional_state("chunk_gated_delta_rule")
fused_recurrent_gated_delta_rule = _with_optional_state("fused_recurrent_gated_delta_rule")
