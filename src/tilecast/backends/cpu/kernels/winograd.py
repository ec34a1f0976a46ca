"""The transforms before and after the products of a Winograd convolution, a patch at a time."""

from collections.abc import Sequence
from itertools import product

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.loops import rows_of
from tilecast.backends.cpu.kernels.quantise import quantise_row, staging_size
from tilecast.backends.cpu.lang.vec import Vec, fma, select
from tilecast.backends.cpu.lowering.winograd import WinogradImage, WinogradResult, transforms
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Size, flatten


def image_kernel(k: Kernel, anchor: Node) -> None:
    op, (x,) = anchor.op, anchor.operands
    assert isinstance(op, WinogradImage)
    _, height, width, channels = x.shape
    span, matrix = op.side + 2, transforms(op.side).image

    def coordinates(patch: Size, margin: Size, extent: Size) -> list[tuple[Size, Vec]]:
        """Along one axis: each pixel's nearest place in the image, and whether it lies there."""
        wanted = (k.size(patch * op.side - margin + step) for step in range(span))
        nearest = ((place, place.minimum(k.size(extent - 1)).maximum(0)) for place in wanted)
        return [(k.name_index(near, extent), near.equals(place)) for place, near in nearest]

    with rows_of(k, op.patches, op.positions * channels) as patch:
        batch, down, across = patch
        number, stride = flatten(patch, op.patches), staging_size(k, channels)
        (staged,) = k.scratch(op.positions * stride)
        rows = coordinates(down, op.margins[0], height)
        columns = coordinates(across, op.margins[1], width)
        for channel, lanes in k.sweep(channels):
            pixels = [
                [
                    select(
                        row_inside & inside, k.element(x, (batch, row, column, channel), lanes), 0
                    )
                    for column, inside in columns
                ]
                for row, row_inside in rows
            ]
            for position, value in enumerate(_transform(matrix, pixels)):
                k.pinned[anchor.result] = value
                waiting = staged + k.size(position * stride)
                k.finish(anchor.result.shape, (position, number, channel), lanes, waiting)
        with k.loop(0, op.positions if k.quantiser else 0) as step:
            place = k.name_index(step, op.positions) * anchor.result.shape[1] + number
            quantise_row(k, staged + step * k.size(stride), place)


def result_kernel(k: Kernel, anchor: Node) -> None:
    op, (sums,) = anchor.op, anchor.operands
    assert isinstance(op, WinogradResult)
    _, height, width, channels = shape = anchor.result.shape
    side, span, matrix = op.side, op.side + 2, transforms(op.side).result

    with rows_of(k, op.patches, op.positions * channels) as patch:
        # The patch waits in memory, so that the epilogue is emitted once and not for each pixel.
        pixels, staged = k.scratch(
            side * side * channels + k.target.lanes, staging_size(k, channels)
        )
        number = flatten(patch, op.patches)
        for channel, lanes in k.sweep(channels):
            terms = [k.element(sums, (at, number, channel), lanes) for at in range(op.positions)]
            grid = [terms[row * span : (row + 1) * span] for row in range(span)]
            for pixel, value in enumerate(_transform(matrix, grid)):
                (pixels + k.size(pixel * channels + channel)).store(value, lanes.mask)

        batch, top, left = patch[0], k.size(patch[1] * side), k.size(patch[2] * side)
        with (
            k.loop(top, k.size(height).minimum(top + side)) as row,
            k.loop(left, k.size(width).minimum(left + side)) as column,
        ):
            source = pixels + ((row - top) * side + column - left) * k.size(channels)
            index = batch, k.name_index(row, height), k.name_index(column, width)
            for channel, lanes in k.sweep(channels):
                k.pinned[anchor.result] = (source + k.size(channel)).load(lanes.count)
                k.finish(shape, (*index, channel), lanes, staged)
            quantise_row(k, staged, flatten(index, op.pixels))


def _transform(matrix: Array, grid: Sequence[Sequence[Vec]]) -> list[Vec]:
    """matrix @ grid @ matrix', row by row."""
    across = [[_weighted_sum(weights, row) for weights in matrix] for row in grid]
    columns = list(zip(*across, strict=True))
    return [_weighted_sum(weights, column) for weights, column in product(matrix, columns)]


def _weighted_sum(weights: Array, values: Sequence[Vec]) -> Vec:
    terms = [pair for pair in zip(weights.tolist(), values, strict=True) if pair[0]]
    (weight, total), *rest = sorted(terms, key=lambda pair: pair[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = fma(value, weight, total)
    return total
