"""Activation functions. Rarer ones are left to the standard's function bodies."""

from collections.abc import Callable

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.translations.arithmetic import formula
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import product
from tilecast.library import elementwise, reductions

formula("Relu", elementwise.relu)
formula("PRelu", elementwise.leaky_relu)
formula("Sigmoid", elementwise.sigmoid)
formula("Softplus", elementwise.softplus)
formula("Mish", elementwise.mish)
formula("HardSwish", elementwise.hard_swish)


def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return (x * alpha + beta).maximum(0).minimum(1)


def elu(x: Value, alpha: float) -> Value:
    return elementwise.elu(x, ops.constant(alpha, x.dtype), x)


def thresholded_relu(x: Value, alpha: float) -> Value:
    return ops.select(x > alpha, x, 0)


formula("Softsign", softsign)
translates("LeakyRelu")(lambda op, x: elementwise.leaky_relu(x, op["alpha"]))
translates("HardSigmoid")(lambda op, x: hard_sigmoid(x, op["alpha"], op["beta"]))
translates("Elu")(lambda op, x: elu(x, op["alpha"]))
translates("Selu")(lambda op, x: op["gamma"] * elu(x, op["alpha"]))
translates("ThresholdedRelu")(lambda op, x: thresholded_relu(x, op["alpha"]))


@translates("Gelu")
def gelu(op: OnnxOp, x: Value) -> Value:
    return elementwise.gelu(x, op.choice("approximate", "none", "tanh") == "tanh")


@translates("Dropout")
def dropout(
    op: OnnxOp, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[Value]:
    if training and any(op.shapes.fixed(training, "the training mode of Dropout")):
        raise UnsupportedError("Dropout is in training mode", fix="export the model for inference")
    keeps = ops.broadcast(ops.constant(1, x.dtype), x.shape)
    return [x, keeps if op.opset < 10 else keeps.differs(0)]


def _hardmax(x: Value, axes: list[int]) -> Value:
    _, first = reductions.extreme_and_place("maximum", x, axis := axes[0])
    return ops.cast(first.equals(ops.arange(x.shape[axis], axis, x.rank)), x.dtype)


def _along_rows(name: str, function: Callable[[Value, list[int]], Value]) -> None:
    @translates(name)
    def translation(op: OnnxOp, x: Value) -> Value:
        """Before opset 13, a row is all of the axes from `axis` on."""
        axis = op.axis(x)
        rows = ops.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))) if op.opset < 13 else x
        return ops.reshape(ops.cast(function(ops.widen(rows), [axis]), x.dtype), x.shape)


_along_rows("Softmax", reductions.softmax)
_along_rows("LogSoftmax", reductions.log_softmax)
_along_rows("Hardmax", _hardmax)
