"""Rotates each 64 values along a product's depth, by fixed signs and then a Hadamard transform.

Done to both operands, that leaves the product as it was. It spreads an outlier over its
neighbours, so that one scale serves a long run of 8-bit integers, with no calibration.
"""

from functools import reduce

import numpy as np

from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma, literal
from tilecast.ir.dtypes import F32, Array

SPAN = 64
_STRIDES = 1, 2, 4, 8, 16, 32
# Without signs, equal values would add up to one outlier. These are a bent function's, whose
# transform is flat. The factor makes the rotation keep lengths.
_SIGNS = np.array([(-1) ** (at >> 3 & at & 7).bit_count() for at in range(SPAN)], F32) / 8
_MATRIX = reduce(np.kron, [np.array([[1, 1], [1, -1]], F32)] * len(_STRIDES)) * _SIGNS


def rotated_rows(x: Array) -> Array:
    """With the very roundings of `emit_rotation`. Rows are whole spans."""
    spans = x.reshape(-1, SPAN) * _SIGNS
    for stride in _STRIDES:
        low, high = np.moveaxis(spans.reshape(-1, 2, stride), 1, 0)
        spans = np.stack([low + high, low - high], 1)
    return spans.reshape(x.shape)


def rotated_columns(panels: Array) -> Array:
    """Of [..., depth, width], which is first filled with zeros to whole spans."""
    *outer, depth, width = panels.shape
    padded = np.pad(panels, [*[(0, 0)] * len(outer), (0, -depth % SPAN), (0, 0)])
    return (_MATRIX @ padded.reshape(-1, SPAN, width)).reshape(padded.shape)


def emit_rotation(values: Ptr, factors: Ptr | None, lanes: int) -> list[Vec]:
    """One span, times its factors, as vectors."""
    vectors = []
    for at in range(0, SPAN, lanes):
        x = (values + at).load(lanes)
        x = x * (factors + at).load(lanes) if factors else x
        vectors.append(x * literal(x.builder, _SIGNS[at : at + lanes].tolist(), F32))
    for stride in _STRIDES:
        if stride < lanes:
            partners = [lane ^ stride for lane in range(lanes)]
            signs = literal(x.builder, [-1 if lane & stride else 1 for lane in range(lanes)], F32)
            vectors = [fma(x, signs, x.shuffle(partners)) for x in vectors]
        else:
            apart = stride // lanes
            vectors = [
                vectors[at ^ apart] - x if at & apart else x + vectors[at ^ apart]
                for at, x in enumerate(vectors)
            ]
    return vectors
