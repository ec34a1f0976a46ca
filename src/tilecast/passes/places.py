"""Follows a part of an axis, such as the batch, the length or the heads, from op to op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.ir.axes import AxisLayout
from tilecast.ir.sizes import Size, exact_quotient, product


@dataclass(frozen=True)
class Place:
    """`size` units that lie in one axis, `stride` elements of it apart."""

    axis: int
    size: Size
    stride: Size = 1


# Of the batch and of the length. A batch that is always 1 has no place.
Places: TypeAlias = tuple[Place | None, Place]


def follow(places: Places, source: AxisLayout, target: AxisLayout) -> Places | None:
    """The places on the other side of an op, if it treats every token for itself."""
    batch, length = (place and follow_one(place, source, target) for place in places)
    return None if length is None or (places[0] and not batch) else (batch, length)


def follow_one(place: Place, source: AxisLayout, target: AxisLayout) -> Place | None:
    """The place on the other side of an op, if it treats each unit for itself."""
    factors = source[place.axis]
    for at, factor in enumerate(factors):
        within = exact_quotient(place.stride, product(it.size for it in factors[at + 1 :]))
        if within is None or exact_quotient(factor.size, within * place.size) is None:
            continue
        for axis, others in enumerate(target):
            if factor in others:
                minor = others[others.index(factor) + 1 :]
                return Place(axis, place.size, within * product(it.size for it in minor))
    return None


def split_at(shape: Sequence[Size], places: Sequence[Place]) -> tuple[list[Size], list[int]]:
    """A finer shape in which each place is an axis of its own, and those axes."""
    fine: list[Size] = []
    axes: dict[Place, int] = {}
    for axis, size in enumerate(shape):
        here = [place for place in places if place.axis == axis]
        if len(here) == 2 and exact_quotient(here[0].stride, here[1].stride * here[1].size) is None:
            here.reverse()
        for place in here:
            fine += [size // (place.size * place.stride), place.size]
            axes[place], size = len(fine) - 1, place.stride
        fine.append(size)
    return fine, [axes[place] for place in places]
