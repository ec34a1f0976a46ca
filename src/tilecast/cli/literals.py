"""The values of a spelled-out tensor, such as `1 2 3 4`, `1,2,3,4` or `[[1 2][3 4]]`."""

import math
import re
from itertools import accumulate
from operator import mul

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import BOOL, FLOATS, Array, DType, Number, extremes, mlir_name

MOST_AXES = 64  # as in NumPy

_VALUE = re.compile(r"[^\s,\[\]]+")
_TOKEN = re.compile(rf"[\[\]]|{_VALUE.pattern}")
_MISSING_VALUE = re.compile(r"(^|[,\[])\s*,")
# With a decimal comma, as 1,5 and 1.000,5, or with thousands marked, as 1,000.5.
_NUMBER_WITH_COMMA = re.compile(
    r"[-+]?(\d+(\.\d{3})*,\d+(e[-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)", re.IGNORECASE
)


def parse_values(text: str, shape: tuple[int, ...], dtype: DType) -> Array:
    """Every value in row-major order, or one that fills the tensor. An empty text means zeros."""
    _check_commas(text)
    values = [_value(it, dtype) for it in _VALUE.findall(text)] if text.strip() else [0]
    nesting, count = _nesting(text), math.prod(shape)
    if len(values) == 1:
        return np.full(shape, np.array(values[0], dtype))
    if len(values) != count:
        raise InputError(f"the tensor takes {count} values or one, and has {len(values)}")
    # Brackets may merge axes, as [1 2 3 4] does for 2x2, but may not cut across one.
    if not {*accumulate(nesting, mul)} <= {1, *accumulate(shape, mul)}:
        sizes = nesting[1:] if nesting[0] == 1 else nesting
        problem = f"the brackets have the shape {list(sizes)}, and the tensor {list(shape)}"
        raise InputError(problem)
    return np.array(values, dtype).reshape(shape)


def _check_commas(text: str) -> None:
    """In a row that spaces divide, a comma between digits may be part of a number."""
    if _MISSING_VALUE.search(text):
        raise InputError("a value is missing before a comma")
    for row in re.split(r"[\[\]]", text):
        words = [word for it in row.split() if (word := it.strip(","))]
        if len(words) > 1 and (word := next(filter(_NUMBER_WITH_COMMA.fullmatch, words), None)):
            fix = "write numbers as 1.5 and 1000, and separate them all in the same way"
            raise InputError(f"{word!r} could be one number or several", fix=fix)


def _nesting(text: str) -> tuple[int, ...]:
    """The shape that the brackets give, taking the whole text as a list."""
    open_lists: list[list[tuple[int, ...]]] = [[]]  # the shapes of the items of each, so far
    for token in _TOKEN.findall(text):
        if len(open_lists) > MOST_AXES + 1:
            raise InputError(f"brackets nest over {MOST_AXES} deep")
        if token == "[":
            open_lists.append([])
        elif token != "]":
            open_lists[-1].append(())
        elif len(open_lists) > 1:
            closed = _stacked(open_lists.pop())
            open_lists[-1].append(closed)
        else:
            raise InputError("a ] has no [ before it")
    if len(open_lists) > 1:
        raise InputError("a [ is never closed")
    return _stacked(open_lists[0])


def _stacked(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    if len({*shapes}) > 1:
        raise InputError("the rows in brackets differ in length or depth")
    return len(shapes), *(shapes[0] if shapes else ())


def _value(text: str, dtype: DType) -> Number:
    if dtype == BOOL and text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = float(text) if dtype in FLOATS else int(text)
    except ValueError:
        raise InputError(f"{text!r} is not a value of {mlir_name(dtype)}") from None
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            fits = "inf" in text.lower() or not np.isinf(dtype.type(number))
    else:
        low, high = extremes(dtype)
        fits = low <= number <= high
    if not fits:
        raise InputError(f"{text} does not fit {mlir_name(dtype)}")
    return number
