"""Products, norms and rotary embedding."""

from tilecast.frontends.builder.vocabulary.definition import (
    axis_of,
    floats,
    operation,
    require_fit,
    unify,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import I8
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import exact_quotient
from tilecast.library import layers


@operation
def matmul(a: Value, b: Value) -> Value:
    """The matrix product, as in NumPy: leading axes broadcast, and either side may be a vector."""
    a, b = unify(a, b, least=I8)
    require(a.rank > 0 and b.rank > 0, "a scalar is no matrix")
    return layers.matmul(a, b)


@operation
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """x times the transpose of `weight`, which is [outputs, inputs] as in PyTorch, plus `bias`."""
    fits = weight.rank == 2 and weight.shape[1:] == x.shape[-1:]
    require(fits, f"the weight must be [outputs, {x.shape[-1] if x.rank else 'inputs'}]")
    return _shifted(matmul(x, ops.swap_axes(weight, 0, 1)), bias)


@operation
def layer_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Value:
    """x at mean 0 and variance 1 over all axes from `axis` on, times `weight`, plus `bias`."""
    return _normalised(ops.LayerNorm(float(eps)), x, weight, bias, axis)


@operation
def rms_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Value:
    """x at unit root mean square over all axes from `axis` on, times `weight`, plus `bias`."""
    return _normalised(ops.RmsNorm(float(eps)), x, weight, bias, axis)


@operation
def rotary(x: Value, cos: Value, sin: Value, span: int | None = None) -> Value:
    """x * cos + turned(x) * sin, where each `span` of the last axis turns from (a, b) to (-b, a).

    By default a and b are the halves of the whole axis. A span of 2 pairs neighbours.
    """
    x, cos, sin = floats(x, cos, sin)
    *rows, size = x.shape or (1,)
    width = size if span is None else span
    is_even = isinstance(width, int) and width > 0 and width % 2 == 0
    require(is_even, f"the span is {width}, and must be a positive, even number")
    require(exact_quotient(size, width) is not None, f"{size} is no multiple of the span {width}")
    require_fit(cos, x, "cos")
    require_fit(sin, x, "sin")
    spans, half = x if width == size else ops.reshape(x, (*rows, size // width, width)), width // 2
    turned = ops.concat([-ops.narrow(spans, -1, half, half), ops.narrow(spans, -1, 0, half)], -1)
    return x * cos + ops.reshape(turned, x.shape) * sin


def _normalised(
    norm: ops.RowOp, x: Value, weight: Value | None, bias: Value | None, axis: int
) -> Value:
    result = layers.normalised(norm, floats(x)[0], axis_of(x, axis))
    require_fit(weight, x, "the weight")
    scaled = result if weight is None else ops.elementwise("multiply", *unify(result, weight))
    return _shifted(scaled, bias)


def _shifted(x: Value, bias: Value | None) -> Value:
    require_fit(bias, x, "the bias")
    return x if bias is None else ops.elementwise("add", *unify(x, bias))
