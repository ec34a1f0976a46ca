"""Finds the sizes of a JAX function's inputs that may vary, by tracing it with symbols for them."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias
from unittest.mock import patch

import jax

from tilecast.errors import Error, UnsupportedError
from tilecast.frontends.stablehlo.shapes import LARGEST_SIZE
from tilecast.ir.sizes import Size, symbol
from tilecast.runtime.model import ImportedModel

Shapes: TypeAlias = Mapping[str, tuple[Any, ...]]
Trace: TypeAlias = Callable[[Shapes], ImportedModel]

_MOST_GUESSES = 6
_LINEAR = re.compile(r"(?:(\d+)\*)?([A-Za-z_]\w*)(?: ([+-] \d+))?")  # as JAX prints 2*n + 1
_CLAMPED = re.compile(r"min\((\d+), (\w+)\)")  # the length of table[:n]
_watching = threading.RLock()  # a function may itself compile another while it is traced


@dataclass(frozen=True)
class _Guess:
    """Axes that have one size in the example, and may have any other together."""

    name: str
    axes: tuple[tuple[str, int], ...]
    size: int


def with_free_sizes(trace: Trace, shapes: Shapes, data: Sequence[str]) -> ImportedModel:
    """Frees the batch and the length of the inputs in `data`, as far as the function allows."""
    is_declared = any(jax.export.is_symbolic_dim(size) for it in shapes.values() for size in it)
    guesses = [] if is_declared else _guesses({name: shapes[name] for name in data})
    if guesses and (model := _attempt(trace, shapes, guesses, {})):
        return model
    model = trace(shapes)
    kept: list[_Guess] = []
    for guess in guesses:
        if len(kept) + 1 < len(guesses) and (freer := _attempt(trace, shapes, [*kept, guess], {})):
            model, kept = freer, [*kept, guess]
    return model


def size_of(size: Any) -> Size:
    """One of JAX's sizes, with the bounds that its constraints give."""
    if not jax.export.is_symbolic_dim(size):
        return int(size)
    if not (parts := _LINEAR.fullmatch(str(size))):
        raise UnsupportedError(f"an input has the size {size}", fix="use a form such as 2*n + 1")
    (variable,) = jax.export.symbolic_shape(parts[2], scope=size.scope)
    low = _tightest(lambda it: variable >= it, proven=1, doubtful=LARGEST_SIZE)
    high = _tightest(lambda it: variable <= it, proven=LARGEST_SIZE, doubtful=0)
    factor, offset = int(parts[1] or 1), int((parts[3] or "0").replace(" ", ""))
    return factor * symbol(parts[2], low, high) + offset


def _tightest(holds: Callable[[int], bool], proven: int, doubtful: int) -> int:
    """The best bound that JAX can prove, by bisection: it has no public way to ask for one."""
    while abs(proven - doubtful) > 1:
        middle = (proven + doubtful) // 2
        try:
            is_proven = holds(middle)
        except jax.errors.InconclusiveDimensionOperation:
            is_proven = False
        proven, doubtful = (middle, doubtful) if is_proven else (proven, middle)
    return proven


def _guesses(shapes: Shapes) -> list[_Guess]:
    """A batch is a first axis. A length is a second one, unless the input looks like an image."""
    batches = {shape[0] for shape in shapes.values() if shape}
    lengths = {shape[1] for shape in shapes.values() if len(shape) in (2, 3)} - {1}
    axes = [(name, *pair) for name, shape in shapes.items() for pair in enumerate(shape)]
    guesses = []
    for kind, sizes in ("batch", batches), ("length", lengths):
        for number, size in enumerate(sorted(sizes - {0})):
            same = [(name, at) for name, at, it in axes if it == size and kind == _kind(at)]
            guesses.append(_Guess(f"{kind}{number or ''}", tuple(same), size))
    return guesses[:_MOST_GUESSES]


def _kind(axis: int) -> str:
    return "length" if axis else "batch"


def _attempt(
    trace: Trace, shapes: Shapes, guesses: Sequence[_Guess], limits: Mapping[str, str]
) -> ImportedModel | None:
    constraints = [f"{name} <= {limit}" for name, limit in limits.items()]
    symbols = jax.export.symbolic_shape(
        ",".join(guess.name for guess in guesses), constraints=constraints
    )
    free = {axis: it for guess, it in zip(guesses, symbols, strict=True) for axis in guess.axes}
    symbolic = {
        name: tuple(free.get((name, at), size) for at, size in enumerate(shape))
        for name, shape in shapes.items()
    }
    try:
        with _comparisons_refused(symbols[0]):
            return trace(symbolic)
    except Error as error:
        examples = {guess.name: guess.size for guess in guesses if guess.name not in limits}
        for limit, name in _CLAMPED.findall(str(error)):
            if name in examples and examples[name] <= int(limit):
                return _attempt(trace, shapes, guesses, {**limits, name: limit})
        return None


@contextmanager
def _comparisons_refused(sample: Any) -> Iterator[None]:
    """Fails at the end of the block if code outside JAX compared a symbolic size in it.

    JAX answers `batch == 1` with False, which would send a batch of 1 down the wrong path, and it
    offers no hook. So `__eq__` of the class of `sample` is wrapped, with its answers unchanged.
    """
    symbolic_size: Any = type(sample)
    thread = threading.get_ident()
    doubts: list[Any] = []

    def watched(size: Any, other: Any) -> bool:
        is_equal = original(size, other)
        is_size = isinstance(other, Integral | symbolic_size)
        if not is_equal and is_size and threading.get_ident() == thread:
            asker: Any = sys._getframe(1)
            while asker.f_code.co_name in ("__ne__", watched.__name__):
                asker = asker.f_back
            if not asker.f_globals.get("__name__", "").startswith("jax."):
                doubts.append(size)
        return is_equal

    with _watching:
        original = symbolic_size.__eq__
        with patch.object(symbolic_size, "__eq__", watched):
            # If another version of JAX compares in a way that is not seen, no size is guessed.
            if [sample == 1, sample != 1] != [False, True] or len(doubts) != 2:
                raise UnsupportedError("comparisons of sizes cannot be watched")
            doubts.clear()
            yield
    if doubts:
        raise UnsupportedError(f"the function asks what {doubts[0]} is")
