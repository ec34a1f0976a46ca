"""What all ops share: the check of their arguments, and the type and rounding of their results."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import reduce, wraps
from types import UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.cells import Cell, located, place
from tilecast.frontends.builder.formats import FLOAT_NAMES, checked_dtype, common_float, computed_as
from tilecast.frontends.builder.operation import VOCABULARY, Operation, template_of
from tilecast.ir import ops
from tilecast.ir.dtypes import BITS, BOOL, F32, FLOATS, I64, INTEGERS, DType, extremes
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Expr, Size

Definition = TypeVar("Definition", bound=Callable[..., Any])
Term: TypeAlias = Value | float | Expr
Axes: TypeAlias = int | Sequence[int] | None

_DTYPE = inspect.Parameter("dtype", inspect.Parameter.KEYWORD_ONLY, default=None)


def operation(definition: Definition, name: str = "", **options: Any) -> Definition:
    """Add a function of IR values to the vocabulary. It stays a plain function for other ops."""
    name = name or definition.__name__.rstrip("_")
    VOCABULARY[name] = lifted(definition, name, **options)
    return definition


def lifted(definition: Callable[..., Any], name: str, **options: Any) -> Operation:
    """The op of a function of IR values.

    Floats reach it in one working type. A parameter annotated `Cell` gets the tensor as it is
    stored. The op also takes `dtype`, unless it works in place and so returns its cell.
    """
    own = inspect.signature(definition)
    takes = [*own.parameters.values(), *([] if own.return_annotation is Cell else [_DTYPE])]
    signature = inspect.Signature([it.replace(annotation=it.empty) for it in takes])

    @wraps(definition)
    def on_cells(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(str(error), at=place(), fix=f"call {name}{signature}") from None
        dtype = given.pop("dtype", None)
        cells: list[Cell] = []
        template_of(given, cells)
        common = common_float(cell.dtype for cell in cells)
        for key, argument in given.items():
            hint = own.parameters[key].annotation
            if not _fits(argument, hint):
                problem = f"{name} cannot take {argument!r} as {key!r}"
                raise InputError(problem, at=place(), fix=f"see `help(tc.ops.{name})`")
            given[key] = argument if hint is Cell else _read(argument, computed_as(common))
        try:
            results = definition(**given)
        except ShapeError as error:
            kinds = ", ".join(str(cell.kind) for cell in cells)
            raise ShapeError(f"{name} of {kinds}: {error.problem}", at=place()) from None
        return _rounded(results, common, None if dtype is None else checked_dtype(dtype))

    vars(on_cells)["__signature__"], on_cells.__name__ = signature, name
    return Operation(on_cells, **options)


def _fits(argument: Any, hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        return any(_fits(argument, it) for it in get_args(hint))
    if origin is Sequence:
        is_sequence = isinstance(argument, tuple | list)
        return is_sequence and all(_fits(it, *get_args(hint)) for it in argument)
    wider: dict[Any, Any] = {Any: object, Value: Cell, float: int | float}
    return isinstance(argument, wider.get(origin, origin))


def _read(argument: Any, working: DType) -> Any:
    if isinstance(argument, Cell):
        value = argument.read()
        return ops.cast(value, working) if argument.dtype in FLOAT_NAMES else value
    if isinstance(argument, tuple | list):
        return type(argument)(_read(it, working) for it in argument)
    return argument


def _rounded(result: Any, common: str, dtype: str | None) -> Any:
    if isinstance(result, tuple):
        return tuple(_rounded(it, common, dtype) for it in result)
    if isinstance(result, Cell):
        return result
    return Cell.rounded(result, dtype or (common if result.dtype in FLOATS else result.dtype.name))


def unify(*terms: Term, least: DType = BOOL) -> list[Value]:
    """The terms in one type. A number takes the type of the tensors, if that is of its sort."""
    types = [it.dtype for it in terms if isinstance(it, Value)]
    if floats := [it for it in types if it in FLOATS]:
        dtype = floats[0]
    elif least in FLOATS or any(isinstance(it, float) for it in terms):
        dtype = F32
    else:
        dtype = reduce(np.promote_types, types, BOOL)
        is_counted = least != BOOL or any(type(it) in (int, Expr) for it in terms)
        dtype = I64 if dtype in FLOATS or (dtype == BOOL and is_counted) else dtype
    low, high = extremes(dtype)
    for number in (it for it in terms if isinstance(it, int)):
        require(abs(number) <= sys.float_info.max, "an integer is too large for any type")
        require(low <= number <= high, f"{number} does not fit {dtype}")
    numbers = (float(it) if isinstance(it, int) and dtype in FLOATS else it for it in terms)
    return [ops.cast(ops.as_value(it, dtype), dtype) for it in numbers]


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
