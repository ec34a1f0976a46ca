"""The linear recurrence behind state-space layers and delta nets."""

from dataclasses import dataclass

import numpy as np

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import F32, F64, I64, Array
from tilecast.ir.graph import Composite, Graph, TensorType, Value, require
from tilecast.ir.ops.assembly import Gather, concat
from tilecast.ir.ops.control import While
from tilecast.ir.ops.pointwise import broadcast_shapes
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.sources import constant, parameters
from tilecast.ir.ops.state import Put
from tilecast.ir.ops.views import broadcast, moved, reshape


@dataclass(frozen=True)
class LinearRecurrence(Composite):
    """A matrix of state for each head, which each step in time decays, adds to and reads:

        state *= decay;  state += outer(key, value - erased @ state);  output = query @ state

    It takes state [batch, heads, size, columns]; query, key and value [batch, heads, time, _];
    a decay that broadcasts to [batch, heads, time, size, columns]; and for a delta rule, `erased`,
    shaped as the key. It gives [batch, heads, size + time, columns]: the last state, then outputs.
    """

    has_kernels = True

    def infer(self, *operands: TensorType) -> TensorType:
        state, query, key, value, decay, *erased = operands
        tensors = ", ".join(map(str, operands))
        fits = (state.rank, value.rank, decay.rank) == (4, 4, 5) and len(erased) <= 1
        fits = fits and {it.dtype for it in operands} in ({F32}, {F64})
        require(fits, f"a linear recurrence cannot take {tensors}")
        (*heads, size, columns), time = state.shape, value.shape[2]
        steps = (*heads, time, size, columns)
        fits = all(it.shape == steps[:4] for it in (query, key, *erased))
        fits = fits and value.shape == (*heads, time, columns)
        require(fits and broadcast_shapes(decay.shape, steps) == steps, f"{tensors} do not fit")
        return TensorType(state.dtype, (*heads, size + time, columns))

    def reference(self, *operands: Array) -> Array:
        state, query, key, value, decay, *erased = operands
        decay = np.broadcast_to(decay, (*value.shape[:3], *decay.shape[3:]))
        outputs = np.empty_like(value)
        for time in range(value.shape[2]):
            now = np.s_[:, :, time, None]
            state = state * decay[:, :, time]
            added = value[now] - erased[0][now] @ state if erased else value[now]
            state = state + key[now].swapaxes(2, 3) * added
            outputs[now] = query[now] @ state
        return np.concatenate([state, outputs], 2)

    def decompose(self, *operands: Value) -> Value:
        initial, *series = operands
        *heads, time, columns = operands[3].shape
        outputs = broadcast(constant(0, initial.dtype), (time, *heads, columns))
        given = constant(0, I64), outputs, initial, *(moved(it, 2, 0) for it in series)

        turn, outputs, state, *series = inputs = parameters(it.type for it in given)
        query, key, value, decay, *erased = (Gather()(it, turn) for it in series)
        state = state * decay
        value = reshape(value, (*heads, 1, columns))
        added = value - _read(erased[0], state) if erased else value
        state = state + reshape(key, (*key.shape, 1)) * added
        output = reshape(_read(query, state), (*heads, columns))
        body = Graph(inputs, (turn + 1, Put()(outputs, output, turn), state))
        _, outputs, state = While(Graph(inputs, (turn < time,)), body).apply(*given)
        return concat([state, moved(outputs, 0, 2)], 2)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        columns, rows = ("batch", "head", None, "column"), ("batch", "head", None, None)
        labels = columns, rows, rows, columns, ("batch", "head", None, None, "column"), rows
        own = (layout(it.shape, axes) for it, axes in zip(operands, labels, strict=False))
        return AxisMap(tuple(own), layout(result.shape, columns))


def _read(row: Value, state: Value) -> Value:
    return reduce("add", reshape(row, (*row.shape, 1)) * state, [2])
