"""How far rounding alone can move a graph's results.

Two right implementations differ by what their roundings grow into, and in an ill-conditioned model
that is a lot. So the graph is run again with a little noise on each value, as in stochastic
arithmetic, and with ties in sorts broken the other way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import ml_dtypes
import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, FLOATS, Array
from tilecast.ir.graph import Composite, Graph, Node, Pointwise, TensorType, Value, rebuild
from tilecast.ir.ops.views import viewed

_ULPS = 8  # of noise, at most; one in a 16-bit type, where sums are wider


@dataclass(frozen=True)
class _Jitter(Pointwise):
    """Noise on its first operand. Any others are what an elementwise function made that from."""

    seed: int
    size: float  # relative, and negative for the opposite noise

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]

    def reference(self, x: Array, *arguments: Array) -> Array:
        noise = np.asarray(np.random.default_rng(self.seed).uniform(-1, 1, x.shape))
        if arguments:
            is_nearly_round = np.abs(x - x.astype(BF16)) <= np.abs(self.size * x) / 2
            are_round = reduce(
                np.logical_and, (np.frexp(argument)[0] * 2**16 % 1 == 0 for argument in arguments)
            )
            noise = np.where(is_nearly_round | are_round, 0, noise)
        return x * (1 + self.size * noise)


def jittered(graph: Graph, seed: int, sign: int) -> Graph:
    """The two signs give opposite noise, so that one of them crosses any threshold nearby.

    An elementwise function must get log2(8192) exactly, so it has no noise where it takes or gives
    round numbers. A sum may come out on either side of one, depending on its order.
    """
    count = 0

    def jitter(x: Value, *arguments: Value) -> Value:
        nonlocal count
        if x.dtype not in FLOATS or isinstance(viewed(x).op, ops.Weight | ops.Constant):
            return x
        count += 1
        size = float(ml_dtypes.finfo(x.dtype).eps) * (_ULPS if x.dtype.itemsize > 2 else 1)
        return _Jitter(seed << 32 | count, sign * size)(x, *arguments)

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op = node.op
        if isinstance(op, ops.Control):
            return op.with_regions(lambda it: rebuild(it, change)).apply(*operands)
        if isinstance(op, ops.Sort) and sign < 0:
            length = operands[0].shape[op.axis]
            backwards = ops.Slice(op.axis, length - 1, length, -1)
            return [length - 1 - op(*map(backwards, operands))]
        if isinstance(op, ops.Elementwise | ops.Activation):
            return [jitter(op(*operands), *operands)]
        is_sum = isinstance(op, ops.Reduce | ops.Scan) and op.function in ("add", "multiply")
        if is_sum or isinstance(op, Composite):
            return [jitter(op(*map(jitter, operands)))]
        return None

    return rebuild(graph, change)
