"""One direction of one recurrent layer, as a loop. Gates lie in PyTorch's order."""

from collections.abc import Callable, Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value
from tilecast.library.elementwise import sigmoid
from tilecast.library.regions import repeat_while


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
    shift = ops.widen(bias) if bias else ops.constant(0, fed.dtype)
    matrix, *projections = (ops.swap_axes(ops.widen(it), 0, 1) for it in (weight, projection) if it)

    def step(gates: Value, *state: Value) -> list[Value]:
        hidden, *others = _CELLS[cell](gates, ops.matmul(state[0], matrix) + shift, *state)
        return [ops.matmul(hidden, *projections) if projections else hidden, *others]

    start = [ops.reshape(ops.widen(part), (fed.shape[1], part.shape[1])) for part in state]
    return recur(step, fed, start, backwards)


def recur(
    step: Callable[..., list[Value]],
    fed: Value,
    start: Sequence[Value],
    backwards: bool,
    lengths: Value | None = None,
) -> list[Value]:
    """As `recurrent_layer`, for any `step` from a row of `fed` and the state to the next state.

    Past its own length, a sequence gives zeros and keeps its state.
    """
    length = fed.shape[0]

    def body(turn: Value, history: Value, *state: Value) -> list[Value]:
        time = ops.as_value(length - 1, I64) - turn if backwards else turn
        hidden, *_ = following = step(ops.Gather()(fed, time), *state)
        if lengths:
            is_real = time < ops.reshape(ops.cast(lengths, I64), (fed.shape[1], 1))
            following = [ops.select(is_real, *pair) for pair in zip(following, state, strict=True)]
            hidden = ops.select(is_real, hidden, 0)
        return [turn + 1, ops.Put()(history, hidden, time), *following]

    history = ops.broadcast(ops.constant(0, start[0].dtype), (length, *start[0].shape))
    carried = [ops.constant(0, I64), history, *start]
    return repeat_while(lambda turn, *_: turn < length, body, carried)[1:]
