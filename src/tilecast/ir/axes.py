"""How the axes of an op's operands map to the axes of its result.

Each axis is a product of factors, from major to minor. The op treats every position along a
factor of its result independently, so it can be sliced, sharded or packed along it. A factor that
only operands have is summed over. An axis with no factors is broadcast, or must be seen whole.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.ir.sizes import Shape, Size


@dataclass(frozen=True)
class Factor:
    label: Hashable
    size: Size


AxisLayout: TypeAlias = tuple[tuple[Factor, ...], ...]


@dataclass(frozen=True)
class AxisMap:
    operands: tuple[AxisLayout, ...]
    result: AxisLayout


def layout(shape: Shape, labels: Sequence[Hashable | None]) -> AxisLayout:
    """One factor for each axis. Labels align to the right, as in broadcasting; None is whole."""
    aligned = labels[len(labels) - len(shape) :]
    return tuple(
        () if label is None or size == 1 else (Factor(label, size),)
        for size, label in zip(shape, aligned, strict=True)
    )


def aligned_axes(operands: Sequence[Shape], result: Shape, whole: Sequence[int] = ()) -> AxisMap:
    """The map of an op that keeps every axis in its place and needs all of those in `whole`."""
    labels = [None if axis in whole else axis for axis in range(len(result))]
    return AxisMap(tuple(layout(shape, labels) for shape in operands), layout(result, labels))
