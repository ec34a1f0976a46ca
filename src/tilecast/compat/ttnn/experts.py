"""Routing in a mixture of experts."""

from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.collectives import places_in_groups
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Value, op, op_with, sizes
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.types import DataType

__all__ = ["moe", "moe_expert_token_remap", "moe_routing_remap"]


@op
def moe(x: Value, expert_mask_tensor: Value, topk_mask_tensor: Value, k: int = 32) -> Value:
    """The share of the first expert, among the `k` best."""
    scores, experts = ops.top_k(x + expert_mask_tensor, k)
    shares = ops.where(ops.equal(experts, 0), ops.softmax(scores + topk_mask_tensor), 0)
    return ops.sum(shares, -1, keepdims=True)


@function
def moe_routing_remap(
    routing_weights_tensor: Tensor,
    non_zero_weight_size: int,
    expert_parallel_size: int,
    cluster_axis: int,
    *,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """The devices along an axis share out the weights that are not zero, in their order."""
    share, rest = divmod(non_zero_weight_size, expert_parallel_size)
    require(share > 0 and not rest, f"{non_zero_weight_size} weights do not divide evenly")
    member = places_in_groups(routing_weights_tensor, cluster_axis)
    options = {"memory_config": memory_config, "output_tensor": output_tensor}
    return _moe_routing_remap(routing_weights_tensor, member, share, **options)


@op
def _moe_routing_remap(weights: Value, member: Value, share: int) -> Value:
    turns = ops.cumsum(ops.not_equal(weights, 0), -1) - 1
    return ops.where(ops.equal(turns // share, member), weights, 0)


@function
def moe_expert_token_remap(
    topk_tensor: Tensor,
    expert_mapping_tensor: Tensor,
    expert_metadata_tensor: Tensor,
    *,
    reduction_size: int = 16,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    """Each token's weight for the device's own experts, and which of those a run of tokens uses."""
    operands = topk_tensor, expert_mapping_tensor, expert_metadata_tensor
    weights = _own_weights(*operands, places_in_groups(topk_tensor), memory_config=memory_config)
    return [weights, _used_by_runs(weights, reduction_size)]


@op
def _own_weights(scores: Value, owners: Value, chosen: Value, device: Any) -> Value:
    """`owners` is [1, 1, experts, devices], and each device has as many experts."""
    *_, experts, devices = sizes(owners, 4)
    is_foreign = ops.equal(ops.gather(owners[0, 0], device, 1), 0, dtype="int32")
    own = ops.argsort(ops.reshape(is_foreign, [-1]))[: experts // devices]
    is_chosen = ops.max(ops.equal(chosen[..., None], own), -2)
    return ops.where(is_chosen, ops.gather(scores, own, -1), 0)


@op_with(dtype=DataType.UINT16)
def _used_by_runs(weights: Value, length: int) -> Value:
    runs = ops.reshape(weights, (weights.shape[0], 1, -1, length, weights.shape[-1]))
    return ops.max(ops.not_equal(runs, 0), -2)
