"""Dynamic RoPE, whose frequencies follow the largest position in a call."""

import inspect
import sys
from typing import Any

import torch


def make_stateless(layer: Any) -> None:
    """Every call gets what a first call would. transformers keeps those of the longest so far."""
    forward = type(layer).forward
    if vars(layer).get("rope_type") != "dynamic" or "forward" in vars(layer):
        return
    library = sys.modules.get("transformers.modeling_rope_utils")
    plain = inspect.unwrap(
        forward, stop=lambda it: it.__globals__ is getattr(library, "__dict__", 0)
    )
    if library is None or not hasattr(plain, "__wrapped__"):
        return

    def with_own_frequencies(x: torch.Tensor, position_ids: torch.Tensor) -> Any:
        kept, length = layer.inv_freq, position_ids.max() + 1
        stretched, _ = library.ROPE_INIT_FUNCTIONS["dynamic"](layer.config, seq_len=length)
        is_long = length > layer.original_max_seq_len
        layer.inv_freq = torch.where(is_long, stretched, layer.original_inv_freq)
        try:
            return plain.__wrapped__(layer, x, position_ids)
        finally:
            layer.inv_freq = kept

    layer.forward = with_own_frequencies
