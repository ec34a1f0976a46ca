"""Winograd's 3x3 convolution: a square patch of outputs from far fewer multiplications.

Patches and filters are transformed so that the convolution becomes one matrix product for each
position in the transformed patch. The ops below are the three transforms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, Array
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, rebuild
from tilecast.ir.sizes import Shape, Size, ceildiv, product
from tilecast.passes.lowering.sensitivity import has_sensitive_input, sensitive_values
from tilecast.passes.static import is_static

# Where the polynomials are evaluated, besides infinity, by the side of the output patch. Points
# on both sides of 1 amplify rounding much less than the textbook's 0, 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_FEWEST_CHANNELS = 32  # below this the transforms cost more than they save
# The side of 4 makes filters four times as large. Wide layers see few pixels, so past this many
# channel pairs reading them takes longer than the multiplications saved.
_MOST_PAIRS_FOR_FOUR = 256 * 256


@dataclass(frozen=True)
class Matrices:
    """outputs = result @ ((filters @ taps) * (image @ pixels)), along each of the two axes."""

    image: Array
    filters: Array
    result: Array


@cache
def transforms(side: int) -> Matrices:
    points = np.array(_POINTS[side], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving the denominators to the filters leaves the image's matrix exact in float32.
    denominators = np.append(np.prod(points[:, None] - points + np.eye(len(points)), axis=1), 1)
    image = np.round(np.linalg.inv(evaluation(side + 2)).T * denominators[:, None], 12)
    return Matrices(image, evaluation(3) / denominators[:, None], evaluation(side).T)


@dataclass(frozen=True)
class Transform(Op):
    side: int

    @property
    def positions(self) -> int:
        return (self.side + 2) ** 2


@dataclass(frozen=True)
class WinogradFilters(Transform):
    """[3, 3, inputs, outputs] to [position, inputs, outputs]. Only ever part of a recipe."""

    def infer(self, *operands: TensorType) -> TensorType:
        (filters,) = operands
        return TensorType(filters.dtype, (self.positions, *filters.shape[2:]))

    def reference(self, filters: Array) -> Array:
        matrix = transforms(self.side).filters
        return np.tensordot(np.kron(matrix, matrix), filters.reshape(9, *filters.shape[2:]), 1)


@dataclass(frozen=True)
class WinogradImage(Transform):
    """An image to [position, patch, channels]. The first patch starts `margins` outside it."""

    patches: Shape  # batch, down and across
    margins: tuple[Size, Size]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return TensorType(x.dtype, (self.positions, product(self.patches), x.shape[-1]))

    def reference(self, x: Array) -> Array:
        side, matrix = self.side, transforms(self.side).image
        margins: Any = [
            (0, 0),
            *zip(self.margins, (count * side + 2 for count in self.patches[1:]), strict=True),
            (0, 0),
        ]
        windows = ops.Windows((side + 2,) * 2, (side,) * 2, (1, 1)).reference(np.pad(x, margins))
        patches = windows[tuple(map(slice, self.patches))].reshape(-1, self.positions, x.shape[-1])
        return np.swapaxes(np.kron(matrix, matrix) @ patches, 0, 1)


@dataclass(frozen=True)
class WinogradResult(Transform):
    """[position, patch, channels] to an image of `pixels`."""

    pixels: Shape  # batch, height and width

    @property
    def patches(self) -> Shape:
        batch, *space = self.pixels
        return batch, *(ceildiv(size, self.side) for size in space)

    def infer(self, *operands: TensorType) -> TensorType:
        (sums,) = operands
        return TensorType(sums.dtype, (*self.pixels, sums.shape[-1]))

    def reference(self, sums: Any) -> Array:
        side, matrix = self.side, transforms(self.side).result
        batch, down, across = self.patches
        patches = np.kron(matrix, matrix) @ sums.swapaxes(0, 1)
        rows = patches.reshape(batch, down, across, side, side, -1).swapaxes(2, 3)
        return rows.reshape(batch, down * side, across * side, -1)[tuple(map(slice, self.pixels))]


@compiler_pass
def with_winograd(graph: Graph, has_sensitive_outputs: bool = False) -> Graph:
    """The graph and its regions with Winograd's convolution wherever it is faster and harmless.

    The transforms mix a whole patch, so they leave noise where the plain sum is exact.
    """
    if not any(isinstance(node.op, ops.Control) or _gains(node) for node in graph.nodes):
        return graph
    sensitive = sensitive_values(graph, has_sensitive_outputs)

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op, is_sensitive = node.op, not sensitive.isdisjoint(node.results)
        if isinstance(op, ops.While):  # what one turn gives, the next one reads
            is_sensitive |= any(map(has_sensitive_input, op.regions))
        if isinstance(op, ops.Control):
            return op.with_regions(lambda body: with_winograd(body, is_sensitive)).apply(*operands)
        if isinstance(op, ops.Convolution) and _gains(node) and not is_sensitive:
            return [winograd_convolution(op, *operands)]
        return None

    return rebuild(graph, change)


def _gains(node: Node) -> bool:
    if not isinstance(op := node.op, ops.Convolution) or node.result.dtype != F32:
        return False
    shape: Any = node.operands[1].shape
    is_plain = (shape[:-2], op.strides, op.dilations, op.groups) == ((3, 3), (1, 1), (1, 1), 1)
    return is_plain and is_static(node.operands[1]) and min(shape[-2:]) >= _FEWEST_CHANNELS


def winograd_convolution(op: ops.Convolution, x: Value, filters: Value) -> Value:
    pairs: Any = product(filters.shape[-2:])
    side = 4 if pairs <= _MOST_PAIRS_FOR_FOUR else 2
    finish = WinogradResult(side, op.infer(x.type, filters.type).shape[:-1])
    (top, _), (left, _) = op.padding
    patches = WinogradImage(side, finish.patches, (top, left))(x)
    return finish(ops.matmul(patches, WinogradFilters(side)(filters)))
