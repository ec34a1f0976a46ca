"""Recurrent layers. Their gates lie in another order than PyTorch's, and have more options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations import activations
from tilecast.frontends.onnx.translations.products import matmul
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size
from tilecast.library import elementwise
from tilecast.library.movement import split
from tilecast.library.recurrence import recur

Function: TypeAlias = Callable[[Value], Value]
# Multiplies by a direction's matrix, or by so many of its columns from a start.
Product: TypeAlias = Callable[[Value, int, Size, Size], Value]

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (elementwise.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (elementwise.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (elementwise.softplus, ()),
    "leakyrelu": (elementwise.leaky_relu, (0.01,)),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
    "elu": (activations.elu, (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
}


@dataclass(frozen=True)
class _Cell:
    """One direction. A step takes the input's part of the gates, with biases, and the state."""

    op: OnnxOp
    size: Size
    functions: Sequence[Function]
    recurrent: Callable[[Value, Size, Size], Value]
    extra: Value | None  # an LSTM's peepholes, or the bias that a GRU resets

    def clipped(self, x: Value) -> Value:
        bound = self.op.get("clip")
        return x if bound is None else x.maximum(-bound).minimum(bound)

    def rnn(self, fed: Value, hidden: Value) -> list[Value]:
        return [self.functions[0](self.clipped(fed + self.recurrent(hidden, 0, self.size)))]

    def gru(self, fed: Value, hidden: Value) -> list[Value]:
        (f, g), size = self.functions, self.size
        gates, candidate = split(fed, 1, [2 * size, size])
        if self.op["linear_before_reset"]:
            own, late = split(self.recurrent(hidden, 0, 3 * size), 1, [2 * size, size])
            update, reset = split(f(self.clipped(gates + own)), 1, [size, size])
            candidate += reset * (late + self.extra if self.extra else late)
        else:
            gates = f(self.clipped(gates + self.recurrent(hidden, 0, 2 * size)))
            update, reset = split(gates, 1, [size, size])
            candidate += self.recurrent(reset * hidden, 2 * size, size)
        return [(1 - update) * g(self.clipped(candidate)) + update * hidden]

    def lstm(self, fed: Value, hidden: Value, memory: Value) -> list[Value]:
        (f, g, h), size = self.functions, self.size
        enter, leave, forget, candidate = split(
            fed + self.recurrent(hidden, 0, 4 * size), 1, [size] * 4
        )

        def gate(x: Value, number: int, seen: Value) -> Value:
            peephole = self.extra and ops.narrow(self.extra, 0, number * size, size)
            return f(self.clipped(x + peephole * seen if peephole else x))

        enter = gate(enter, 0, memory)
        forget = 1 - enter if self.op.get("input_forget", 0) else gate(forget, 2, memory)
        memory = forget * memory + enter * g(self.clipped(candidate))
        return [gate(leave, 1, memory) * h(memory), memory]


# The step, the count of gates, and the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Value]], int, list[bytes]]] = {
    "RNN": (_Cell.rnn, 1, [b"tanh"]),
    "GRU": (_Cell.gru, 3, [b"sigmoid", b"tanh"]),
    "LSTM": (_Cell.lstm, 4, [b"sigmoid", b"tanh", b"tanh"]),
}


@translates(*_KINDS)
def recurrent(op: OnnxOp, x: Value, w: Value, r: Value, *others: Value | None) -> list[Value]:
    def by(weights: Value) -> Product:
        def product(rows: Value, direction: int, start: Size, count: Size) -> Value:
            matrix = ops.narrow(row_of(ops.widen(weights), direction), 0, start, count)
            return matmul(op, rows, ops.swap_axes(matrix, 0, 1))

        return product

    return layer(op, op.name, x, r.shape[2], by(w), by(r), others)


def layer(
    op: OnnxOp,
    kind: str,
    x: Value,
    size: Size,
    by_w: Product,
    by_r: Product,
    others: Sequence[Value | None],
) -> list[Value]:
    """`others` are the operands after the weights."""
    biases, lengths, hidden, memory, peepholes = padded(others, 5)
    step, gates, defaults = _KINDS[kind]
    direction = op.choice("direction", "forward", "reverse", "bidirectional")
    count, is_batch_first = 2 if direction == "bidirectional" else 1, op.get("layout", 0)
    require(x.rank == 3 and op.get("hidden_size", size) == size, f"{kind} does not suit {x.type}")
    rows = ops.widen(ops.swap_axes(x, 0, 1) if is_batch_first else x)
    time, batch, _ = rows.shape
    if lengths:
        lengths = ops.CheckIndex(0, time + 1)(ops.cast(op.shapes.conformed(lengths, [batch]), I64))
    states = []
    for given in [hidden, memory] if kind == "LSTM" else [hidden]:
        given = ops.swap_axes(given, 0, 1) if given and is_batch_first else given
        state = given or filled(0, x.dtype, (count, batch, size))
        states.append(ops.widen(op.shapes.conformed(state, (count, batch, size))))

    functions, results = _functions(op, defaults * count), []
    for at in range(count):
        fed, extra = by_w(rows, at, 0, gates * size), peepholes and row_of(ops.widen(peepholes), at)
        if biases:
            bias, late = split(row_of(ops.widen(biases), at), 0, [gates * size] * 2)
            if op.get("linear_before_reset"):
                late, extra = split(late, 0, [2 * size, size])
                late = ops.pad(late, 0, 0, size)
            fed += bias + late
        own = functions[at * len(defaults) :][: len(defaults)]
        cell = _Cell(op, size, own, partial(_directed, by_r, at), extra)
        start, backwards = (
            [row_of(state, at) for state in states],
            at == 1 or direction == "reverse",
        )
        results.append(recur(partial(step, cell), fed, start, backwards, lengths))

    history, *last = (_stacked(parts) for parts in zip(*results, strict=True))
    if is_batch_first:
        history, last = ops.moved(history, 2, 0), [ops.swap_axes(own, 0, 1) for own in last]
    return [ops.cast(result, x.dtype) for result in (history, *last)]


def row_of(x: Value, number: int) -> Value:
    return ops.reshape(ops.narrow(x, 0, number, 1), x.shape[1:])


def _directed(product: Product, direction: int, rows: Value, start: Size, count: Size) -> Value:
    return product(rows, direction, start, count)


def _stacked(parts: Sequence[Value]) -> Value:
    """With an axis of directions before the batch."""
    return ops.concat([ops.reshape(x, (*x.shape[:-2], 1, *x.shape[-2:])) for x in parts], -3)


def _functions(op: OnnxOp, defaults: list[bytes]) -> list[Function]:
    """Those that take an alpha or a beta use up the next of each."""
    given = [iter(op.get(f"activation_{name}", [])) for name in ("alpha", "beta")]

    def function_of(name: str) -> Function:
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"{op.name} with the activation {name!r} is not supported")
        function, usual = _ACTIVATIONS[name]
        settings = [next(own, default) for own, default in zip(given, usual, strict=False)]
        return lambda x: function(x, *settings)

    return [function_of(name.decode().lower()) for name in op.get("activations", defaults)]
