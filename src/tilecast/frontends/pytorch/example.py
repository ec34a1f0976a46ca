"""The user's example inputs, and copies of them at other sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilecast.errors import InputError
from tilecast.frontends.examples import split_example
from tilecast.ir.dtypes import Array
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.memory import require_memory
from tilecast.runtime.tensors import is_tensor, is_torch, to_native, to_numpy, to_torch
from tilecast.runtime.trees import map_leaves

_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Example:
    parameters: Parameters
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(module: torch.nn.Module, inputs: object) -> Example:
        args, kwargs = split_example(inputs)
        signature = inspect.signature(module.forward)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(
                f"the example does not fit {type(module).__name__}.forward: {error}"
            ) from None
        example = Example(_parameters(signature), args, kwargs)
        for name, leaf in example.leaves.items():
            if is_tensor(leaf):
                to_native(leaf, name)
            elif not isinstance(leaf, _PLAIN):
                fix = "pass tensors, numbers and strings, alone or in tuples, lists and dicts"
                raise InputError(f"input {name!r} is {type(leaf).__name__}", fix=fix)
        return example.transformed(lambda tensor: tensor.cpu())

    @property
    def leaves(self) -> dict[str, Any]:
        return self.parameters.leaves(self.args, self.kwargs)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if is_tensor(leaf)}

    def transformed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Example:
        """Always copies: one tensor passed twice would be exported as one input."""

        def copied(leaf: Any) -> object:
            if not is_tensor(leaf):
                return leaf
            own = leaf.detach() if is_torch(leaf) else to_torch(to_native(leaf, "input").copy())
            tensor = change(own)
            require_memory(tensor.nbytes)
            return tensor.clone(memory_format=torch.contiguous_format)

        return Example(
            self.parameters, *(map_leaves(copied, it) for it in (self.args, self.kwargs))
        )

    def tiled(self, leading_axes: int) -> Example:
        """With size 1 doubled on the first axes, since export takes a 1 to be there for good."""

        def tile(tensor: torch.Tensor) -> torch.Tensor:
            sizes = enumerate(tensor.shape)
            return tensor.expand(
                [2 if it == 1 and axis < leading_axes else it for axis, it in sizes]
            )

        return self.transformed(tile)

    @property
    def arrays(self) -> list[Array]:
        return [to_numpy(tensor, name) for name, tensor in self.tensors.items()]

    def with_arrays(self, arrays: Iterable[Array]) -> Example:
        """With these in the place of its tensors."""
        in_order = iter(arrays)
        return self.transformed(lambda _: to_torch(np.array(next(in_order))))


def _parameters(signature: inspect.Signature) -> Parameters:
    every = signature.parameters.values()
    return Parameters(
        tuple(it.name for it in every if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)),
        next((it.name for it in every if it.kind == it.VAR_POSITIONAL), None),
        {it.name: it.default for it in every if it.default is not it.empty},
    )
