"""`compare`: how far one result is from another, and whether that is near enough."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir.dtypes import BITS, F64, Array, DType
from tilecast.runtime.tensors import to_native
from tilecast.runtime.tolerances import dtype_tolerance
from tilecast.runtime.trees import Path, flatten, items_or_fields_of

_POSITIONS_KEPT = 8

Index = tuple[int, ...]


@dataclass(frozen=True)
class Difference:
    """Of one tensor. The measures cover the elements that are finite in both."""

    name: str
    problem: str  # empty if it passed
    expected_shape: Index | None = None  # None where there is no tensor
    actual_shape: Index | None = None
    pcc: float = math.nan
    relative_error: float = math.nan
    largest_difference: float = math.nan
    largest_at: Index | None = None
    nonfinite_at: tuple[Index, ...] = ()  # the first places where NaN or Inf do not match

    @property
    def passed(self) -> bool:
        return not self.problem


@dataclass(frozen=True)
class Comparison:
    """`pcc`, `relative_error` and `largest_difference` are the worst of any tensor's."""

    tensors: tuple[Difference, ...]

    @property
    def passed(self) -> bool:
        return all(tensor.passed for tensor in self.tensors)

    @property
    def pcc(self) -> float:
        return min(self._measured("pcc"), default=math.nan)

    @property
    def relative_error(self) -> float:
        return max(self._measured("relative_error"), default=math.nan)

    @property
    def largest_difference(self) -> float:
        return max(self._measured("largest_difference"), default=math.nan)

    def _measured(self, measure: str) -> list[float]:
        return [it for tensor in self.tensors if not math.isnan(it := getattr(tensor, measure))]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([*table("tensor", self.tensors), "passed" if self.passed else "FAILED"])


def compare(
    expected: object, actual: object, *, tolerance: float | None = None, pcc: float | None = None
) -> Comparison:
    """Compare two tensors, or two results with the same structure.

    A tensor passes if the shapes agree, NaN and Inf are at the same places, and the relative error,
    norm2(actual - expected) / norm2(expected), is at most `tolerance`. That defaults by the coarser
    of the two types, and to equality for integers. `pcc` also demands that much correlation.
    """
    check_limit("tolerance", tolerance)
    check_limit("pcc", pcc)
    return compare_leaves(leaves_of(expected), leaves_of(actual), lambda dtype: tolerance, pcc)


def check_limit(option: str, value: object) -> None:
    fix = "give a number from 0 up"
    try:
        is_valid = value is None or (isinstance(value, Real) and float(value) >= 0)
    except OverflowError:
        raise OptionError(f"{option} does not fit a float", fix=fix) from None
    if not is_valid:
        raise OptionError(f"{option} is {value!r}", fix=fix)


def compare_leaves(
    theirs: dict[str, Any],
    ours: dict[str, Any],
    tolerance: Callable[[DType], float | None],
    pcc: float | None = None,
) -> Comparison:
    differences = []
    for name in theirs | ours:
        if name not in ours or name not in theirs:
            differences.append(Difference(name, "missing" if name in theirs else "not expected"))
        elif isinstance(theirs[name], np.ndarray) and isinstance(ours[name], np.ndarray):
            limit = tolerance(theirs[name].dtype)
            differences.append(difference(name, theirs[name], ours[name], limit, pcc))
        elif type(ours[name]) is not type(theirs[name]) or ours[name] != theirs[name]:
            problem = f"{_brief(ours[name])} in place of {_brief(theirs[name])}"
            differences.append(Difference(name, problem))
    return Comparison(tuple(differences))


def leaves_of(result: object) -> dict[str, Any]:
    """Each part of a result by its path. Tensors and numbers are given as arrays."""
    leaves = flatten(result, items_or_fields_of, "a result")
    return {(name := _spelled(path)): _comparable(name, leaf) for path, leaf in leaves.items()}


def difference(
    name: str, expected: Array, actual: Array, tolerance: float | None, pcc: float | None = None
) -> Difference:
    shapes = expected.shape, actual.shape
    if expected.shape != actual.shape:
        problem = f"shape {list(actual.shape)} in place of {list(expected.shape)}"
        return Difference(name, problem, *shapes)

    theirs, ours = (np.atleast_1d(it).astype(F64) for it in (expected, actual))
    finite = np.isfinite(theirs) & np.isfinite(ours)
    strays = ~finite & (theirs != ours) & ~(np.isnan(theirs) & np.isnan(ours))
    theirs[~finite] = ours[~finite] = 0
    with np.errstate(over="ignore"):
        gaps = np.abs(ours - theirs)
    if expected.dtype in BITS and actual.dtype in BITS:  # float64 does not hold every integer
        gaps = np.maximum(gaps, expected != actual)
    largest = float(gaps.max(initial=0))
    error = _relative(_norm(gaps), _norm(theirs))
    correlation = _correlation(theirs[finite], ours[finite])

    if tolerance is None:
        tolerance = dtype_tolerance([expected.dtype, actual.dtype])
    places = tuple(_index(at, strays) for at in np.flatnonzero(strays)[:_POSITIONS_KEPT])
    problem = ""
    if places:
        problem = f"NaN or Inf differ at {strays.sum()} places, first {list(places[0])}"
    elif not error <= tolerance:
        problem = f"the relative error is over {tolerance:g}"
    elif pcc is not None and not correlation >= pcc:
        problem = f"the PCC is under {pcc:g}"
    largest_at = _index(gaps.argmax(), gaps) if largest else None
    return Difference(name, problem, *shapes, correlation, error, largest, largest_at, places)


def table(heading: str, differences: Iterable[Difference]) -> Iterator[str]:
    yield f"      pcc  relative   largest  {heading}"
    for it in differences:
        measures = f"{it.pcc:9.6f} {it.relative_error:9.2e} {it.largest_difference:9.2e}"
        shape = "" if it.expected_shape is None else f" {list(it.expected_shape)}"
        place = f", most at {list(it.largest_at)}" if it.largest_at and not it.nonfinite_at else ""
        verdict = "" if it.passed else f": {it.problem}{place}"
        yield f"{measures.replace('nan', '  -')}  {it.name}{shape}{verdict}"


def _spelled(path: Path) -> str:
    """As in `hidden_states[0]`."""
    steps = (
        f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path
    )
    return "".join(steps).lstrip(".") or "result"


def _comparable(name: str, leaf: object) -> object:
    if not hasattr(leaf, "__array__") and not isinstance(leaf, int | float):
        return leaf
    return to_native(leaf, name)


def _brief(leaf: object) -> str:
    return "a tensor" if isinstance(leaf, np.ndarray) else repr(leaf)[:40]


def _index(position: np.intp, array: Array) -> Index:
    return tuple(map(int, np.unravel_index(position, array.shape)))


def _norm(x: Array) -> float:
    """Scaled first, so that squares neither overflow nor vanish."""
    scale = float(np.abs(x).max(initial=0))
    return scale * float(np.linalg.norm(x / scale)) if 0 < scale < math.inf else scale


def _relative(gap: float, size: float) -> float:
    if gap == 0:
        return 0.0
    return gap / size if size else math.inf


def _correlation(a: Array, b: Array) -> float:
    """Pearson's. It is undefined for a constant, so two constants give 1, and one gives 0."""
    flat = [it.size == 0 or it.min() == it.max() for it in (a, b)]
    if any(flat):
        return float(all(flat))
    return float(np.corrcoef(a / np.abs(a).max(), b / np.abs(b).max())[0, 1])
