"""Symbolic integers, for sizes and for indices.

A `Size` is an int or a polynomial over atoms: symbols, floor divisions, minima and maxima.
Polynomials are kept in one canonical form, so `==` compares meaning for sums and products.
A remainder is written `x - n * (x // n)`, which makes an index that is split into axes and
flattened again cancel back to itself.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Symbol:
    """An unknown integer from `low` to `high`, both included."""

    name: str
    low: int = 0
    high: Size | None = None

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Nonlinear:
    """An operation that a polynomial cannot express."""

    function: Literal["floordiv", "min", "max"]
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Nonlinear
Monomial: TypeAlias = tuple[Atom, ...]
SizeTerm: TypeAlias = tuple[Monomial, int]


@dataclass(frozen=True, repr=False)
class Expr:
    """A polynomial that is not a constant. Build one with `symbol` and the operators."""

    terms: tuple[SizeTerm, ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _collect(self.terms + terms_of(other))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _collect(
            (tuple(sorted(mine + theirs, key=str)), a * b)
            for mine, a in self.terms
            for theirs, b in terms_of(other)
        )

    def __radd__(self, other: int) -> Size:
        return self + other

    def __rmul__(self, other: int) -> Size:
        return self * other

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Size:
        return other - self * (other // self)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Expr], tuple[object, ...]]:
        """Without its hash, which differs between processes."""
        return Expr, (self.terms,)

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def _text(self) -> str:
        products = (
            "*".join(map(str, atoms if atoms and factor == 1 else (factor, *atoms)))
            for atoms, factor in self.terms
        )
        return " + ".join(products).replace("-1*", "-").replace("+ -", "- ")

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        found: set[Symbol] = set()
        for atoms, _ in self.terms:
            for atom in atoms:
                found |= {atom} if isinstance(atom, Symbol) else symbols_in(atom.left, atom.right)
        return frozenset(found)


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str, low: int = 0, high: Size | None = None) -> Expr:
    return from_atom(Symbol(name, low, high))


def unused_name(name: str, taken: Iterable[Symbol]) -> str:
    """For a size that a pass adds. Users name sizes too, and no two may print alike."""
    names = {it.name for it in taken}
    while name in names:
        name += "'"
    return name


def any_index(shape: Shape) -> Shape:
    """An index that stands for all of those in `shape`, for proofs."""
    return tuple(0 if n == 1 else symbol(f"axis {at}", 0, n - 1) for at, n in enumerate(shape))


def from_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def as_symbol(size: Size) -> Symbol | None:
    """The symbol that `size` consists of, if it is nothing more."""
    match terms_of(size):
        case (((Symbol() as only,), 1),):
            return only
    return None


def terms_of(size: Size) -> tuple[SizeTerm, ...]:
    return size.terms if isinstance(size, Expr) else (((), size),)


def symbols_in(*sizes: Size) -> frozenset[Symbol]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceildiv(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else from_atom(Nonlinear("min", *sorted((a, b), key=str)))


def maximum(a: Size, b: Size) -> Size:
    if at_most(b, a):
        return a
    return b if at_most(a, b) else from_atom(Nonlinear("max", *sorted((a, b), key=str)))


def magnitude(size: Size) -> Size:
    return maximum(size, -size)


def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b is certain. False means unproven, not greater."""
    return _is_nonnegative(b - a)


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """size / divisor, if that is certain to leave no remainder."""
    quotient, rest = _divide_terms(size, divisor)
    return quotient if rest == 0 and divisor != 0 else None


def stride_along(size: Size, variable: Symbol) -> Size | None:
    """How much `size` grows when `variable` grows by one, or None if that varies."""
    stride, rest = _factor_out(size, variable)
    return None if variable in symbols_in(stride, rest) else stride


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of `index`."""
    position: Size = 0
    for at, extent in zip(index, shape, strict=True):
        position = position * extent + (0 if extent == 1 else at)
    return position


def unflatten(position: Size, shape: Sequence[Size]) -> Shape:
    """The index at a row-major position."""
    index: list[Size] = []
    outer: Size = 0
    for axis, extent in enumerate(shape):
        reached = position // maximum(product(shape[axis + 1 :]), 1)
        index.append(0 if extent == 1 else reached - outer * extent)
        outer = outer if extent == 1 else reached
    return tuple(index)


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size

    def replace(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom, from_atom(atom))
        operands = substitute(atom.left, values), substitute(atom.right, values)
        return _FUNCTIONS[atom.function](*operands)

    return sum(factor * product(map(replace, atoms)) for atoms, factor in size.terms)


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    if isinstance(size, int):
        return size
    total = 0
    for atoms, factor in size.terms:
        for atom in atoms:
            if isinstance(atom, Symbol):
                factor *= values[atom]
            else:
                operands = evaluate(atom.left, values), evaluate(atom.right, values)
                factor *= _ON_INTEGERS[atom.function](*operands)
        total += factor
    return total


def _collect(terms: Iterable[SizeTerm]) -> Size:
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    kept = [term for term in total.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return total.get((), 0)
    return Expr(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(str, term[0])))))


def _factor_out(size: Size, atom: Atom) -> tuple[Size, Size]:
    """(c, r) such that size = c * atom + r."""
    return _divide_terms(size, from_atom(atom))


def _divide_terms(size: Size, divisor: Size) -> tuple[Size, Size]:
    """(q, r) such that size = q * divisor + r, moving into q the terms that divide exactly."""
    if divisor == 0:
        return 0, size
    lead_atoms, lead_factor = terms_of(divisor)[0]
    needed = Counter(lead_atoms)
    quotient = _collect(
        (tuple((Counter(atoms) - needed).elements()), factor // lead_factor)
        for atoms, factor in terms_of(size)
        if factor % lead_factor == 0 and needed <= Counter(atoms)
    )
    return quotient, size - quotient * divisor


@lru_cache(maxsize=4096)
def _floordiv(size: Size, divisor: Size) -> Size:
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    quotient, rest = _divide_terms(size, divisor)
    if rest == 0 or (at_most(0, rest) and at_most(rest, divisor - 1)):
        return quotient
    if len(terms_of(divisor)) > 1:
        return from_atom(Nonlinear("floordiv", size, divisor))
    if isinstance(rest, int) and isinstance(divisor, int):
        return quotient + rest // divisor
    if isinstance(divisor, int) and divisor > 0 and isinstance(rest, Expr):
        match rest.terms:  # strided layers divide again and again, which is one division
            case [((Nonlinear("floordiv", dividend, int(inner)),), 1), *constant] if inner > 0:
                if not any(atoms for atoms, _ in constant):
                    return quotient + (dividend + _collect(constant) * inner) // (inner * divisor)
    return quotient + from_atom(Nonlinear("floordiv", rest, divisor))


@lru_cache(maxsize=16384)
def _is_nonnegative(size: Size, patience: int = 12) -> bool:
    """Replace one atom at a time by the bound that makes `size` smallest."""
    if isinstance(size, int):
        return size >= 0
    if patience == 0:
        return False
    atom = max((atom for atoms, _ in size.terms for atom in atoms), key=_precedence)
    factor, rest = _factor_out(size, atom)
    rising = _is_nonnegative(factor, patience - 1)
    if not rising and not _is_nonnegative(-factor, patience - 1):
        return False
    multiple = _least_multiple(factor, atom, rising)
    if multiple is not None and _is_nonnegative(multiple + rest, patience - 1):
        return True
    if isinstance(atom, Nonlinear) and atom.function != "floordiv":
        bounds = [atom.left, atom.right]
        enough = all if rising == (atom.function == "min") else any
    else:
        bound = _bound(atom, upper=not rising)
        bounds, enough = ([] if bound is None else [bound]), any
    return enough(_is_nonnegative(factor * bound + rest, patience - 1) for bound in bounds)


def _least_multiple(factor: Size, atom: Atom, rising: bool) -> Size | None:
    """A lower bound of factor * atom, from x - n < n * (x // n) <= x."""
    if not isinstance(atom, Nonlinear) or atom.function != "floordiv" or not at_most(1, atom.right):
        return None
    n = atom.right
    if isinstance(factor, int) and isinstance(n, int):
        n = math.gcd(factor, n)
    times = exact_quotient(factor, n)
    if times is None or n == 1:
        return None
    x = atom.left // (atom.right // n)
    return times * (x - n + 1 if rising else x)


def _bound(atom: Atom, upper: bool) -> Size | None:
    if isinstance(atom, Symbol):
        return atom.high if upper else atom.low
    if not at_most(1, atom.right):
        return None
    # The quotient is extreme where the dividend is, if that is monotonic in one symbol.
    dividend = atom.left
    variable = max(symbols_in(dividend), key=lambda it: (_nesting(it), it.name), default=None)
    if variable is not None and variable not in symbols_in(atom.right):
        stride = stride_along(dividend, variable)
        extreme = _bound(variable, upper)
        if stride is not None and extreme is not None and at_most(0, stride):
            return substitute(dividend, {variable: extreme}) // atom.right
    if at_most(0, dividend):
        return dividend if upper else 0
    return None


def _precedence(atom: Atom) -> tuple[int, int]:
    """x // 4 goes before x // 2, in terms of which it can be bounded."""
    match atom:
        case Nonlinear("floordiv", _, int(divisor)):
            return _nesting(atom), divisor
    return _nesting(atom), 0


def _nesting(atom: Atom) -> int:
    """Atoms defined in terms of others go first, so that those others can still cancel."""
    parts = [atom.high or 0] if isinstance(atom, Symbol) else [atom.left, atom.right]
    inner = (_nesting(it) for part in parts for atoms, _ in terms_of(part) for it in atoms)
    return 1 + max(inner, default=0)


_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
}
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // (b or 1),  # a divisor is zero only where a tensor is empty
    "min": min,
    "max": max,
}
