"""One direction of one recurrent layer, as a loop. Gates lie in PyTorch's order."""

from collections.abc import Callable, Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.sources import parameters
from tilecast.library.elementwise import sigmoid


def _gates(x: Value, count: int) -> list[Value]:
    size = x.shape[1] // count
    return [ops.narrow(x, 1, at * size, size) for at in range(count)]


def _lstm(fed: Value, recurrent: Value, hidden: Value, memory: Value) -> list[Value]:
    enter, forget, candidate, leave = _gates(fed + recurrent, 4)
    memory = sigmoid(forget) * memory + sigmoid(enter) * ops.tanh(candidate)
    return [sigmoid(leave) * ops.tanh(memory), memory]


def _gru(fed: Value, recurrent: Value, hidden: Value) -> list[Value]:
    reset, update, _ = map(sigmoid, _gates(fed + recurrent, 3))
    candidate = ops.tanh(_gates(fed, 3)[2] + reset * _gates(recurrent, 3)[2])
    return [candidate + update * (hidden - candidate)]


# From the input's and the hidden state's parts of the gates, and the state, to the next state.
_CELLS: dict[str, Callable[..., list[Value]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda fed, recurrent, _: [ops.tanh(fed + recurrent)],
    "relu": lambda fed, recurrent, _: [(fed + recurrent).maximum(0)],
}


def recurrent_layer(
    cell: str,
    backwards: bool,
    fed: Value,
    state: Sequence[Value],
    weight: Value,
    bias: Value | None,
    projection: Value | None,
) -> list[Value]:
    """The hidden state after each step, and then each part of the last state.

    `fed` is the input's part of the gates, as [time, batch, gates].
    """
    fed = ops.widen(fed)
    length, batch, _ = fed.shape
    carried = [
        ops.constant(0, I64),
        ops.broadcast(ops.constant(0, fed.dtype), (length, batch, state[0].shape[1])),
        *(ops.reshape(ops.widen(it), (batch, it.shape[1])) for it in state),
    ]
    bias = ops.widen(bias) if bias else ops.constant(0, fed.dtype)
    matrices = [ops.swap_axes(ops.widen(it), 0, 1) for it in (weight, projection) if it]
    operands = *carried, fed, bias, *matrices

    inputs = parameters(operand.type for operand in operands)
    turn, history, *state = inputs[: len(carried)]
    fed, bias, weight, *projections = inputs[len(carried) :]
    time = ops.as_value(length - 1, I64) - turn if backwards else turn
    recurrent = ops.matmul(state[0], weight) + bias
    hidden, *others = _CELLS[cell](ops.Gather()(fed, time), recurrent, *state)
    hidden = ops.matmul(hidden, *projections) if projections else hidden
    body = Graph(inputs, (turn + 1, ops.Put()(history, hidden, time), hidden, *others))
    return list(ops.While(Graph(inputs, (turn < length,)), body).apply(*operands)[1:])
