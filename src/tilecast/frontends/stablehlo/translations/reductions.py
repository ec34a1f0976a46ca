"""Reductions over axes and over windows. A body that is one known function needs no region."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.stablehlo.translations.movement import fixed, padded
from tilecast.frontends.stablehlo.translations.registry import MlirOp, scalar_in, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.reductions import NAMES, identity
from tilecast.library.movement import flip

_ON_BOOLS = {"or": "maximum", "and": "minimum"}
_WINDOW_SETTINGS = "window_strides", "base_dilations", "window_dilations"


@translates("reduce")
def reduce(op: MlirOp, *operands: Value) -> list[Value]:
    body = op.scalar_function()
    tensors, starts = _split(op, body, operands)
    return _reduced(body, tensors, starts, op["dimensions"])


@translates("reduce_window")
def reduce_window(op: MlirOp, *operands: Value) -> list[Value]:
    rank = operands[0].rank
    settings = (op.get(name, (1,) * rank) for name in _WINDOW_SETTINGS)
    padding = op.get("padding", [(0, 0)] * rank)
    return _over_windows(op, operands, op["window_dimensions"], *settings, padding)


@translates("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(op: MlirOp, *operands: Value) -> list[Value]:
    return _over_windows(op, operands[:-5], *map(op.shapes.sizes, operands[-5:]))


def _over_windows(op: MlirOp, operands: Sequence[Value], *settings: Any) -> list[Value]:
    body = op.scalar_function()
    tensors, starts = _split(op, body, operands)
    window, strides, spacings, gaps, padding = settings
    if {*strides, *spacings, *gaps} <= {1} and (
        running := _running(body, tensors[0], starts[0], window, padding)
    ):
        return [running]
    for axis, ((before, after), spacing) in enumerate(zip(padding, spacings, strict=True)):
        pairs = zip(tensors, starts, strict=True)
        tensors = [padded(x, axis, start, before, after, spacing - 1) for x, start in pairs]

    # The IR's windows move over an image's inner axes, and want its channels last.
    rank = tensors[0].rank
    still = [(size, stride) == (1, 1) for size, stride in zip(window, strides, strict=True)]
    is_channels_first = rank > 2 and still[0] and still[1] and not still[-1]
    is_image = is_channels_first or (rank > 2 and still[0] and still[-1])
    space = slice(2, None) if is_channels_first else slice(1, -1) if is_image else slice(None)
    windows = ops.Windows(*(fixed(it[space], "a window") for it in (window, strides, gaps)))
    if is_channels_first:
        tensors = [ops.moved(x, 1, -1) for x in tensors]
    elif not is_image:
        tensors = [ops.reshape(x, (1, *x.shape, 1)) for x in tensors]
    count = len(windows.window)
    results = _reduced(body, [*map(windows, tensors)], starts, range(count + 1, 2 * count + 1))
    if is_channels_first:
        return [ops.moved(result, -1, 1) for result in results]
    return results if is_image else [ops.reshape(result, result.shape[1:-1]) for result in results]


def _running(body: Graph, x: Value, start: Value, window: Any, padding: Any) -> Value | None:
    """JAX writes a running total as windows as long as the axis, which start in the padding."""
    function = _plain_function(body)
    axes = [axis for axis in range(x.rank) if (window[axis], *padding[axis]) != (1, 0, 0)]
    if function is None or scalar_in(start) != identity(function, x.dtype) or len(axes) != 1:
        return None
    (axis,) = axes
    scan, length = ops.Scan(function, axis), x.shape[axis]
    if (window[axis], *padding[axis]) == (length, length - 1, 0):
        return scan(x)
    if (window[axis], *padding[axis]) == (length, 0, length - 1):
        return flip(scan(flip(x, axes)), axes)
    return None


def _split(op: MlirOp, body: Graph, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The tensors and their initial values, in the body's types, which may be wider."""
    wide = [ops.cast(it, own.dtype) for it, own in zip(operands, body.inputs, strict=True)]
    return op.alike(*wide[: len(body.outputs)]), wide[len(body.outputs) :]


def _reduced(
    body: Graph, tensors: Sequence[Value], starts: Sequence[Value], axes: Sequence[int]
) -> list[Value]:
    x, start = tensors[0], starts[0]
    over = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    if (function := _plain_function(body)) is None:
        results = [ops.Fold(body, over, at)(*tensors, *starts) for at in range(len(tensors))]
    elif scalar_in(start) == identity(function, x.dtype):
        results = [ops.reduce(function, x, over)]
    else:
        results = [ops.elementwise(function, ops.reduce(function, x, over), start)]
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return [ops.reshape(result, shape) for result in results]


def _plain_function(body: Graph) -> str | None:
    result, *others = body.outputs
    if others or {*result.operands} != {*body.inputs}:
        return None
    name = _ON_BOOLS.get(result.op.name, result.op.name) if result.dtype == BOOL else result.op.name
    return name if name in NAMES else None
