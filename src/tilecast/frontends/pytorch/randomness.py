"""Random numbers. Torch draws them, so that its seed gives a program what it gives the model."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from tilecast.frontends.pytorch.internals import OpOverload, TorchDispatchMode, pytree


def is_draw(op: object) -> bool:
    return isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags


@cache
def takes_generator(op: OpOverload) -> bool:
    """In any of its overloads."""
    overloads = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    arguments = (argument for overload in overloads for argument in overload._schema.arguments)
    return any(argument.name == "generator" and argument.kwarg_only for argument in arguments)


class SameDraws(TorchDispatchMode):  # type: ignore[misc]
    """Every draw starts from one seed, so a graph and its model can be compared."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if not is_draw(op) or not takes_generator(op):
            return op(*args, **kwargs or {})
        seeded = {**(kwargs or {}), "generator": torch.Generator().manual_seed(0)}
        dense = pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, args)
        drawn = op.overloadpacket(*dense, **seeded)  # in the order of memory, whatever the strides
        return args[0].copy_(drawn) if op._schema.is_mutable else drawn
