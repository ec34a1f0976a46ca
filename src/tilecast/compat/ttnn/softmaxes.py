"""Softmax, alone and after a scale and a mask."""

import math

from tilecast import ops
from tilecast.compat.formulas import tiled
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import Op, Value, named


def _softmax(x: Value, dim: int = -1) -> Value:
    return ops.softmax(x, dim)


def masked_softmax(
    x: Value, scale: float | None = None, mask: Value = None, *, is_causal_mask: bool = False
) -> Value:
    scores = x if scale is None else x * scale
    return ops.softmax(scores if mask is None else scores + _fitted(mask, x, is_causal_mask))


def _causal_softmax(x: Value, scale: float | None = None, mask: Value = None) -> Value:
    return masked_softmax(x, scale, mask, is_causal_mask=True)


def _fitted(mask: Value, x: Value, is_causal: bool) -> Value:
    """A mask that broadcasts stays as it is.

    Otherwise a causal one repeats down the rows of x, which may be those of several heads. Any
    other is one row for each of a batch: folded into rows of 32, or the first row of its tiles.
    """
    (rows, width), (own_rows, own_width) = ((1, *tensor.shape)[-2:] for tensor in (x, mask))
    if own_rows in (1, rows) and own_width in (1, width):
        return mask
    if is_causal and own_width == width and rows % own_rows == 0:
        return tiled(mask, (rows // own_rows, 1))
    fits = not is_causal and width in (own_width, math.prod(mask.shape[-2:]))
    require(fits, f"{list(mask.shape)} is no mask for {list(x.shape)}")
    return ops.reshape(mask, (*mask.shape[:-2], -1, width))[..., :1, :]


_DEFINITIONS: dict[str, Op] = {"softmax": _softmax, "scale_mask_softmax": masked_softmax}
_IN_PLACE = _DEFINITIONS | {"scale_causal_mask_hw_dims_softmax": _causal_softmax}
_OPS = {name: named(name, definition) for name, definition in _DEFINITIONS.items()}
_OPS |= {
    f"{name}_in_place": named(f"{name}_in_place", definition, in_place=True)
    for name, definition in _IN_PLACE.items()
}
__all__ = [*_OPS]
globals().update(_OPS)
