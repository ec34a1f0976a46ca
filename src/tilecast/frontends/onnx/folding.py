"""Works out small tensors before any call. ONNX computes shapes as tensors; the IR needs sizes."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.frontends.onnx.constants import Constants
from tilecast.frontends.onnx.elements import (
    ON_BOOLS,
    Element,
    Ratio,
    Unknown,
    on_floats,
    on_integers,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, F64, FLOATS, I32, I64, Array
from tilecast.ir.graph import Value, ancestors
from tilecast.ir.interpreter import run_node
from tilecast.ir.sizes import Size, evaluate

MOST_ELEMENTS = 1024  # of a tensor that takes part in a shape
_SIZE_TYPES = {BOOL, I32, I64, F32, F64}


class Folder:
    """Gives an array of a tensor's own type if all of it is constant, or else one of elements."""

    def __init__(self, constants: Constants, assume_exact: Callable[[Size], None]) -> None:
        """`assume_exact` is told of each integer that a float has to hold without rounding."""
        self._constants, self._assume_exact = constants, assume_exact
        self._folded: dict[Value, Array] = {}
        self._weights: dict[Value, frozenset[str]] = {}  # that the known elements come from

    def elements(self, x: Value) -> Array | None:
        """None if the tensor is large. The weights that the answer rests on become constants."""
        if not _is_small(x):
            return None
        for node in ancestors([x], until=lambda own: own in self._folded or not _is_small(own)):
            for result in filter(_is_small, node.results):
                self._fold(result)
        self._constants.baked |= self._weights[x]
        return self._folded[x]

    def _fold(self, value: Value) -> None:
        op, operands = value.op, [self._folded.get(operand) for operand in value.operands]
        if isinstance(op, ops.Weight):
            self._folded[value] = self._constants.arrays[op.label]
            self._weights[value] = frozenset([op.label])
            return
        is_opaque = isinstance(op, ops.Input | ops.Control) or any(x is None for x in operands)
        folded = None if is_opaque else self._compute(value, operands)
        array = np.full(_shape_of(value), None) if folded is None else np.asarray(folded)
        if array.dtype == object:
            array = _completed(array, value)
        self._folded[value] = array
        is_lost = array.dtype == object and all(isinstance(x, Unknown) for x in array.flat)
        sources = () if is_lost else (self._weights.get(x, ()) for x in value.operands)
        self._weights[value] = frozenset().union(*sources)

    def _compute(self, value: Value, operands: list[Any]) -> Any:
        op, shape = value.op, _shape_of(value)
        if isinstance(op, ops.Iota):
            return np.array([op.at(index) for index in np.ndindex(*shape)], object).reshape(shape)
        if value.node.symbols:
            return None
        if all(operand.dtype != object for operand in operands):
            try:
                return run_node(value.node, operands, {})[0]
            except InputError:  # it is for the call to fail
                return None
        if not {value.dtype, *(operand.dtype for operand in value.operands)} <= _SIZE_TYPES:
            return None
        result = np.empty(shape, object)
        result[()] = self._rearranged(value, operands)
        return result

    def _rearranged(self, value: Value, operands: list[Array]) -> Any:
        op, objects = value.op, [*map(_as_objects, operands)]
        if isinstance(op, ops.View | ops.Concat):
            return op.reference(*objects)[()]
        if isinstance(op, ops.Gather | ops.Put):
            count = 1 if isinstance(op, ops.Gather) else 2
            is_fixed = all(index.dtype != object for index in operands[count:])
            return op.reference(*objects[:count], *operands[count:]) if is_fixed else None
        if isinstance(op, ops.Reduce) and value.dtype not in FLOATS:
            combine = np.frompyfunc(partial(on_integers, op.function), 2, 1)

            def along(x: Array, axis: int) -> Array:
                return reduce(combine, np.split(x, x.shape[axis], axis))

            return reduce(along, op.over, objects[0])
        if isinstance(op, ops.Elementwise | ops.Select | ops.Cast | ops.CheckDivisor):
            return np.frompyfunc(partial(self._element, value), len(objects), 1)(*objects)
        return None

    def _element(self, value: Value, *operands: Element) -> Element | None:
        name, source = value.op.name, value.operands[-1].dtype
        if name == "cast" and source not in FLOATS:
            if value.dtype == BOOL:
                return on_integers("not_equal", *operands, 0)
            return operands[0] if value.dtype == I64 else _as_kind(operands[0], value)
        if source in FLOATS:
            is_whole = name == "cast" and value.dtype in (I32, I64)
            ratio = on_floats("trunc" if is_whole else name, *operands)
            for number in (ratio, *operands) if ratio else ():
                if isinstance(number, Ratio):
                    self._assume_exact(number.numerator)
            return ratio.numerator if ratio and is_whole else ratio
        if source == BOOL and name == "not":
            return on_integers("subtract", 1, *operands)
        return on_integers(ON_BOOLS.get(name, name) if source == BOOL else name, *operands)


def _is_small(x: Value) -> bool:
    return all(
        isinstance(size, int) and size <= MOST_ELEMENTS for size in (*x.shape, x.type.elements)
    )


def _shape_of(x: Value) -> tuple[int, ...]:
    return tuple(evaluate(size, {}) for size in x.shape)


def _as_objects(array: Array) -> Array:
    return (array.astype(I64) if array.dtype == BOOL else array).astype(object)


def _as_kind(integer: Element, value: Value) -> Element | None:
    """In a narrower type or a float, which may not keep what is unknown."""
    if (size := on_integers("copy", integer)) is None:
        return None
    return Ratio(size) if value.dtype in FLOATS else size


def _completed(array: Array, value: Value) -> Array:
    """With the gaps named, or as plain numbers if it has only those."""
    elements = [Unknown(value, at) if own is None else own for at, own in enumerate(array.flat)]
    if all(
        isinstance(own, float) or (isinstance(own, int) and abs(own) < 2**63) for own in elements
    ):
        return np.array(elements).astype(value.dtype).reshape(array.shape)
    return np.array(elements, object).reshape(array.shape)
