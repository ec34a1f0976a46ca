"""Loads a quantised checkpoint as its unquantised model, on weights that stay coded."""

from copy import copy
from typing import Any

import torch

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.mapped import source_of
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.mapping import mapped_model, tensor_at, tensor_of
from tilecast.hub.quantised.tensors import quantised_weights
from tilecast.ir.dtypes import Array
from tilecast.runtime.files import Extent


class ReorderedLinear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer that takes its inputs in the order of their groups, as its weight has them."""

    def __init__(self, linear: torch.nn.Linear, order: Array) -> None:
        super().__init__()
        self.reordered_weight, self.bias = linear.weight, linear.bias
        self.register_buffer("order", torch.from_numpy(order))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x[..., self.order], self.reordered_weight, self.bias)


def quantisation_of(config: Any) -> Any:
    """None if there is none. compressed-tensors once kept it under another key."""
    older = getattr(config, "compression_config", None)
    is_quantising = isinstance(older, dict) and older.get("config_groups")
    return getattr(config, "quantization_config", None) or (older if is_quantising else None)


def quantised_model(
    loader: Any, checkpoint: Checkpoint, config: Any, stored: dict[str, Extent]
) -> tuple[Any, dict[str, Any]]:
    """As `mapped_model` gives it."""
    found = quantised_weights(checkpoint.name, quantisation_of(config), stored)
    state = {name: tensor_at(extent) for name, extent in found.others.items()}
    state |= {name: tensor_of(source) for name, source in found.sources.items()}
    plain = copy(config)
    for key in ("quantization_config", "compression_config"):
        vars(plain).pop(key, None)
    model, report = mapped_model(loader, checkpoint, plain, state)

    layers = model.named_modules()
    linear = {source_of(it.weight): name for name, it in layers if type(it) is torch.nn.Linear}
    for path, order in found.orders.items():
        if (name := linear.get(found.sources[f"{path}.weight"])) is None:
            problem = f"{path} has its inputs in activation order, which only a linear layer may"
            raise UnsupportedError(problem, fix="use a checkpoint without desc_act or actorder")
        model.set_submodule(name, ReorderedLinear(model.get_submodule(name), order))
    return model, report
