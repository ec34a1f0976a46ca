"""Ops with no translation, and draws of random numbers, run by torch itself as host steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tilecast.errors import InputError, first_line
from tilecast.frontends.pytorch.fx import has_complex
from tilecast.frontends.pytorch.internals import OpOverload, pytree
from tilecast.frontends.pytorch.randomness import is_draw
from tilecast.ir.dtypes import Array, DType
from tilecast.ir.graph import Graph, TensorType, Value
from tilecast.ir.ops.found_sizes import keep_in_turn
from tilecast.ir.ops.host import HostOp
from tilecast.ir.sizes import Shape
from tilecast.runtime.tensors import to_numpy, to_torch

_serials = itertools.count()


class _Operand(Enum):
    TENSOR = auto()
    NUMBER = auto()  # a float that follows from sizes


@dataclass(frozen=True)
class TorchOp(HostOp):
    target: Any
    arguments: tuple[Any, ...]  # flat, with a mark in the place of each operand
    structure: Any = field(compare=False)
    operand_dtypes: tuple[DType, ...]
    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...]
    serial: int  # two draws of random numbers are not one

    @property
    def name(self) -> str:
        return f"torch {self.target}"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(map(TensorType, self.dtypes, self.shapes))

    def reference(self, *operands: Array) -> tuple[Array, ...]:
        arrays = map(np.array, operands, self.operand_dtypes)  # copies, which torch may write to

        def filled(argument: Any) -> Any:
            if not isinstance(argument, _Operand):
                return argument
            return to_torch(next(arrays)) if argument is _Operand.TENSOR else next(arrays).item()

        args, kwargs = self.structure.unflatten(map(filled, self.arguments))
        try:
            results = pytree.tree_leaves(self.target(*args, **kwargs))
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(f"{self.target} fails: {first_line(error)}") from error
        if tuple(tuple(result.shape) for result in results) != self.shapes:
            raise InputError(f"{self.target} gave other shapes than it was traced with")
        return tuple(to_numpy(result, "a result") for result in results)


def can_fall_back(node: Node) -> bool:
    """Its results must be real tensors, whose sizes follow from those of its operands."""
    if not isinstance(node.target, OpOverload) or node.target._schema.is_mutable:
        return False
    results = pytree.tree_leaves(node.meta.get("val"))
    is_plain = results and all(torch.is_tensor(it) and it.layout == torch.strided for it in results)
    return bool(is_plain) and not node.meta.get("unbacked_bindings") and not has_complex(node)


def run_by_torch(node: Node, args: Sequence[Any], kwargs: dict[str, Any], types: Any) -> Any:
    """The node's results, in the structure of their `types`."""
    leaves, structure = pytree.tree_flatten((args, kwargs))
    traced = pytree.tree_leaves((node.args, node.kwargs))

    def marked(leaf: Any, source: Any) -> Any:
        if not isinstance(leaf, Value):
            return leaf
        return _Operand.TENSOR if torch.is_tensor(source.meta["val"]) else _Operand.NUMBER

    operands = [leaf for leaf in leaves if isinstance(leaf, Value)]
    results, nesting = pytree.tree_flatten(types)
    op = TorchOp(
        node.target,
        tuple(map(marked, leaves, traced)),
        structure,
        tuple(operand.dtype for operand in operands),
        tuple(result.dtype for result in results),
        tuple(result.shape for result in results),
        next(_serials),
    )
    values = op.apply(*operands)
    if is_draw(op.target):
        keep_in_turn(values[0])
    return nesting.unflatten(values)


def draws_in(graph: Graph) -> list[Any]:
    """The ops of torch with which it draws random numbers."""
    hosted = (effect.op for effect in graph.effects)
    return [op.target for op in hosted if isinstance(op, TorchOp) and is_draw(op.target)]
