"""Einstein summation, as matrix products from left to right."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, product
from tilecast.library.movement import take_at


class Labelled(NamedTuple):
    """A tensor with a label for each axis. Axes of one label have one size, or else size 1."""

    value: Value
    labels: Sequence[str]

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels, which together are all of its own."""
        ordered = ops.transpose(self.value, (self.labels.index(x) for own in groups for x in own))
        return ops.reshape(ordered, [product(self.sizes[x] for x in own) for own in groups])


def contract(factors: Sequence[Labelled], result: Sequence[str]) -> Value:
    """The product of the factors, summed over each label that `result` lacks."""
    sizes: dict[str, Size] = {}
    for value, labels in factors:
        sizes |= {x: n for x, n in zip(labels, value.shape, strict=True) if sizes.get(x, 1) == 1}
    require(len({*result} & sizes.keys()) == len(result), "the result's labels do not fit")
    total, *rest = map(_plainest, factors)
    while rest:
        other, *rest = rest
        total = _product(total, other, {*result, *(x for own in rest for x in own.labels)})
    total = _summed(total, result)
    ordered = total.grouped(*([x] if x in total.labels else [] for x in result))
    return ops.broadcast(ordered, [sizes[x] for x in result])


def _plainest(factor: Labelled) -> Labelled:
    """Without axes of size 1, and with the diagonal where a label is repeated."""
    labels = [x for x, size in zip(factor.labels, factor.value.shape, strict=True) if size != 1]
    value = ops.reshape(factor.value, [size for size in factor.value.shape if size != 1])
    for label in dict.fromkeys(labels):
        if len(axes := [axis for axis, own in enumerate(labels) if own == label]) > 1:
            value = take_at(value, dict.fromkeys(axes, ops.arange(value.shape[axes[0]])), 0)
            labels = [label, *(own for own in labels if own != label)]
    return Labelled(value, labels)


def _summed(factor: Labelled, kept: Collection[str]) -> Labelled:
    over = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    labels = [label for label in factor.labels if label in kept]
    sums = ops.reduce("add", factor.value, over)
    return Labelled(ops.reshape(sums, [factor.sizes[label] for label in labels]), labels)


def _product(a: Labelled, b: Labelled, kept: set[str]) -> Labelled:
    a, b = _summed(a, {*kept, *b.labels}), _summed(b, {*kept, *a.labels})
    batch = [[x] for x in a.labels if x in b.labels and x in kept]
    depth = [x for x in a.labels if x not in kept]
    rows, columns = (
        [x for x in own.labels if x not in other.labels] for own, other in [(a, b), (b, a)]
    )
    left, right = a.grouped(*batch, rows, depth), b.grouped(*batch, depth, columns)
    labels, sizes = [*(x for (x,) in batch), *rows, *columns], a.sizes | b.sizes
    result = ops.matmul(left, right) if depth else left * right
    return Labelled(ops.reshape(result, [sizes[x] for x in labels]), labels)
