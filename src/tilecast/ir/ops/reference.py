"""Computes one node by its op's NumPy meaning, in the working types."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array, working_type
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import View
from tilecast.ir.sizes import Symbol


def reference_results(
    node: Node, operands: Sequence[Array], sizes: Mapping[Symbol, int]
) -> list[Array]:
    if not isinstance(node.op, View):
        operands = [operand.astype(working_type(operand.dtype), copy=False) for operand in operands]
    with np.errstate(all="ignore"):
        try:
            computed = node.op.with_sizes(sizes).reference(*operands)
        except InputError as error:
            raise InputError(error.problem, at=node.origin) from None
        return [
            np.asarray(array).astype(result.dtype, copy=False)
            for array, result in zip(
                computed if isinstance(computed, tuple) else (computed,), node.results, strict=True
            )
        ]
