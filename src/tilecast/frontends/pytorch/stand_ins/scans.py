"""State-space layers and delta nets as one linear recurrence, which runs at any length.

Parameters have transformers' names, since it passes them by keyword.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tilecast.frontends.pytorch.aten.recurrence import linear_recurrence


def gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 0,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """All are [batch, time, heads, ...]. The log decay `g` may differ by row of state."""
    dtype, query, key, beta = query.dtype, query.float(), key.float(), beta.float()[..., None]
    if use_qk_l2norm_in_kernel:
        query, key = (x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6) for x in (query, key))
    query, key = (_for_each_head(x, value) for x in (query * query.shape[-1] ** -0.5, key))
    decay = (g if g.ndim == 4 else g[..., None]).float().exp()[..., None]
    output, state = _scan(initial_state, query, key, value * beta, decay, key * beta)
    return output.to(dtype), state if output_final_state else None


def mamba2_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Its state is the transpose of the recurrence's."""
    x = hidden_states.float()
    dt = dt if dt_bias is None else dt + dt_bias.to(dt.dtype)
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit).float()
    query, key = (_for_each_head(it.float(), x) for it in (C, B))
    initial = None if initial_states is None else initial_states.mT
    output, state = _scan(initial, query, key, x * dt[..., None], (A * dt).exp()[..., None, None])
    output = output if D is None else output + D[..., None] * x
    return (output, state.mT) if return_final_states else output


def mamba_scan(
    module: Any,
    hidden_states: Tensor,
    time_step: Tensor,
    B: Tensor,
    C: Tensor,
    gate: Tensor,
    cache: Any,
) -> Tensor:
    """One head, whose columns are the channels. B and C have time first, and the others last."""
    x, dt = (it.float().mT[:, :, None] for it in (hidden_states, time_step))
    dt = F.softplus(dt if module.dt_proj.bias is None else dt + module.dt_proj.bias.float())
    decay = (-module.A_log.float().exp().mT * dt[..., None, :]).exp()
    initial = None if cache is None else cache.get_recurrent_state(module.layer_idx, state_idx=0)
    initial = None if initial is None else initial.mT[:, None]
    output, state = _scan(initial, C.float()[:, :, None], B.float()[:, :, None], x * dt, decay)
    if cache is not None:
        cache.update_recurrent_state(state[:, 0].mT, module.layer_idx)
    return ((output + x * module.D.float())[:, :, 0].mT * F.silu(gate)).to(hidden_states.dtype)


def _for_each_head(shared: Tensor, value: Tensor) -> Tensor:
    return shared.repeat_interleave(value.shape[2] // shared.shape[2], dim=2)


def _scan(state: Tensor | None, *series: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs and the last state. `series` are the op's operands, with time before heads."""
    query, _, value, *_ = operands = [it.transpose(1, 2) for it in series]
    if state is None:
        state = value.new_zeros(*value.shape[:2], query.shape[3], value.shape[3])
    outputs, last = linear_recurrence(state.float(), operands)
    return outputs.transpose(1, 2).contiguous(), last
