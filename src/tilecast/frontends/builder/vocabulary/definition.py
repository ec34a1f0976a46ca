"""What all ops share: the check of their arguments, and the type and rounding of their results."""

import inspect
import reprlib
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from types import UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.cells import Cell, located, place
from tilecast.frontends.builder.formats import (
    FLOAT_NAMES,
    checked_dtype,
    common_float,
    computed_as,
    require_storable,
)
from tilecast.frontends.builder.operands import VOCABULARY, Operation, OpFunction
from tilecast.frontends.builder.operation import always, op_of
from tilecast.frontends.builder.templates import taken_apart
from tilecast.ir import ops
from tilecast.ir.dtypes import BITS, BOOL, BY_NAME, F32, FLOATS, I64, INTEGERS, DType, extremes
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Expr, Size
from tilecast.runtime.trees import map_leaves

Definition = TypeVar("Definition", bound=Callable[..., Any])
Term: TypeAlias = Value | float | Expr
Axes: TypeAlias = int | Sequence[int] | None

_DTYPE = inspect.Parameter("dtype", inspect.Parameter.KEYWORD_ONLY, default=None)
_ONE_RESULT = always(None)


def operation(
    definition: Definition, name: str = "", results: Callable[..., int | None] = _ONE_RESULT
) -> Definition:
    """Add a function of IR values to the vocabulary. It stays a plain function for other ops."""
    name = name or definition.__name__.rstrip("_")
    VOCABULARY[name] = lifted(definition, name, results)
    return definition


def lifted(
    definition: Callable[..., Any], name: str, results: Callable[..., int | None] = _ONE_RESULT
) -> OpFunction:
    """The op of a function of IR values, whose annotations say what arguments it takes.

    Floats reach it in one working type. A parameter annotated `Cell` gets the tensor as it is
    stored. The op also takes `dtype`, unless it returns a cell, which is not rounded again.
    """
    own = inspect.signature(definition)
    takes = [*own.parameters.values(), *([] if own.return_annotation is Cell else [_DTYPE])]
    signature = inspect.Signature([it.replace(annotation=it.empty) for it in takes])

    def bound(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(str(error), at=place(), fix=f"call {name}{signature}") from None
        for key, parameter in own.parameters.items():
            if key in given and not _fits(given[key], parameter.annotation):
                problem = f"{name} cannot take {reprlib.repr(given[key])} as {key!r}"
                raise InputError(problem, at=place(), fix=f"see `help(tc.ops.{name})`")
        return given

    def on_cells(*args: Any, **kwargs: Any) -> Any:
        given = bound(args, kwargs)
        _, cells = taken_apart(given)
        asked = None if "dtype" in own.parameters else given.pop("dtype", None)
        dtype = None if asked is None else checked_dtype(asked)
        common = common_float(cell.dtype for cell in cells)
        for key, argument in given.items():
            if own.parameters[key].annotation is not Cell:
                given[key] = _read(argument, common, dtype)
        try:
            return _rounded(definition(**given), common, dtype)
        except ShapeError as error:
            kinds = ", ".join(str(cell.kind) for cell in cells)
            raise ShapeError(f"{name} of {kinds}: {error.problem}", at=place()) from None

    op = op_of(Operation(name, on_cells, results))
    op.__module__, op.__name__, op.__qualname__ = "tilecast.ops", name, name
    op.__doc__, vars(op)["__signature__"] = definition.__doc__, signature
    return op


def _fits(argument: Any, hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        return any(_fits(argument, it) for it in get_args(hint))
    if origin is Sequence:
        is_sequence = isinstance(argument, tuple | list)
        return is_sequence and all(_fits(it, *get_args(hint)) for it in argument)
    if isinstance(argument, int) and abs(argument) > sys.float_info.max:
        return False
    wider: dict[Any, Any] = {Any: object, Value: Cell, float: int | float}
    return isinstance(argument, wider.get(origin, origin))


def _read(argument: Any, common: str, dtype: str | None) -> Any:
    """Tensors as IR values, in the type that the op computes in."""
    if isinstance(argument, tuple | list):
        return map_leaves(lambda leaf: _read(leaf, common, dtype), argument)
    if not isinstance(argument, Cell):
        return argument
    value = argument.read()
    if argument.dtype in FLOAT_NAMES:
        return ops.cast(value, computed_as("float64" if dtype == "float64" else common))
    if dtype is None or value.dtype == BOOL:
        return value
    # Asked for a wider result, integers must not wrap on the way.
    wider = I64 if dtype in FLOAT_NAMES else BY_NAME[dtype]
    return ops.cast(value, wider) if np.can_cast(value.dtype, wider) else value


def _rounded(result: Any, common: str, dtype: str | None) -> Any:
    if isinstance(result, tuple):
        return tuple(_rounded(it, common, dtype) for it in result)
    if isinstance(result, Cell):
        return result
    require_storable(result.shape)
    return Cell.rounded(result, dtype or (common if result.dtype in FLOATS else result.dtype.name))


def unify(*terms: Term, least: DType = BOOL) -> list[Value]:
    """The terms in one type, which is of the sort of `least` or above: bool, integer or float."""
    dtype = _common_type(terms, least)
    low, high = extremes(dtype)
    for number in (term for term in terms if isinstance(term, int)):
        require(low <= number <= high, f"{number} does not fit {dtype}")
    numbers = (float(term) if isinstance(term, int) and dtype in FLOATS else term for term in terms)
    return [ops.cast(ops.as_value(it, dtype), dtype) for it in numbers]


def _common_type(terms: Sequence[Term], least: DType) -> DType:
    """A number takes the type of the tensors, if that is of its sort."""
    types = [term.dtype for term in terms if isinstance(term, Value)]
    if float_types := [type_ for type_ in types if type_ in FLOATS]:
        return reduce(np.promote_types, float_types)
    if least in FLOATS or any(isinstance(term, float) for term in terms):
        return F32
    dtype = reduce(np.promote_types, types, BOOL)
    require(dtype not in FLOATS, "no integer holds both uint64 and a signed type; `cast` one")
    needs_integers = least != BOOL or any(type(term) in (int, Expr) for term in terms)
    return I64 if dtype == BOOL and needs_integers else dtype


def floats(*terms: Term) -> list[Value]:
    return unify(*terms, least=F32)


def truth(x: Term) -> Value:
    (value,) = unify(x)
    return value if value.dtype == BOOL else value.differs(0)


def integers(x: Value, what: str) -> Value:
    require(x.dtype in INTEGERS, f"{what} must be integers")
    if x.dtype.itemsize == 8 and x.dtype != I64:
        x = x.minimum(extremes(I64)[1])  # so that none wraps round into range
    return ops.cast(x, I64)


def counted(x: Value) -> Value:
    """For sums and products, which would soon wrap in a narrow integer."""
    return ops.cast(x, I64) if x.dtype in BITS and x.dtype.itemsize < 8 else x


def checked(index: Value, low: Size, extent: Size, what: str) -> Value:
    """The call fails, naming `what`, if an index is out of range."""
    with located(line=", ".join(filter(None, (place().line, what)))):
        return ops.CheckIndex(low, extent)(index)


def axis_of(x: Value | Cell, axis: int) -> int:
    rank = len(x.shape)
    require(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def axes_of(x: Value, axes: Axes) -> list[int]:
    listed: Iterable[int] = (
        range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    )
    found = [axis_of(x, axis) for axis in listed]
    require(len(set(found)) == len(found), f"{axes} names an axis twice")
    return found


def require_fit(part: Value | None, whole: Value, what: str) -> None:
    """`part` must broadcast to the shape of `whole`, and not enlarge it."""
    if part is not None:
        pairs = zip(reversed(part.shape), reversed(whole.shape), strict=False)
        fits = part.rank <= whole.rank and all(own in (1, size) for own, size in pairs)
        require(fits, f"{what} does not broadcast to {list(whole.shape)}")
