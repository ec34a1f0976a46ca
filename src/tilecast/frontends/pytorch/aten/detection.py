"""Ops of detection models: sampling on a grid, and non-maximum suppression."""

from typing import Any

from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.library import sampling, selection, suppression

_MODES, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")


@translates("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    out: TensorType, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool
) -> Value:
    grid = ops.reshape(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    settings = _MODES[mode], _PADDINGS[padding], aligns_corners
    return ops.moved(sampling.grid_sample(ops.moved(x, 1, -1), grid, *settings), -1, 1)


@translates("nms")
def suppress(out: TensorType, boxes: Value, scores: Value, most_overlap: Any) -> Value:
    """torchvision's."""
    boxes = ops.reshape(boxes, (*scores.shape, 4))
    places = suppression.surviving_boxes(boxes, scores, most_overlap)
    return selection.masked_select(places, places >= 0)
