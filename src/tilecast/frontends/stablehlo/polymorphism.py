"""Finds the sizes of a JAX function's inputs that may vary, by tracing it with symbols for them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from tilecast.errors import Error, UnsupportedError
from tilecast.frontends.stablehlo.questions import QUESTIONS, TRUTH, refusing
from tilecast.frontends.stablehlo.shapes import LARGEST_SIZE
from tilecast.ir.sizes import Size, symbol
from tilecast.runtime.module import ImportedModel

ArgumentShapes: TypeAlias = Mapping[str, tuple[Any, ...]]
JaxTrace: TypeAlias = Callable[[ArgumentShapes], ImportedModel]

_MOST_GUESSES = 6
_LINEAR = re.compile(r"(?:(\d+)\*)?([A-Za-z_]\w*)(?: ([+-] \d+))?")  # as JAX prints 2*n + 1
_CLAMPED = re.compile(r"min\((\d+), (\w+)\)")  # the length of table[:n]


@dataclass(frozen=True)
class _Guess:
    """Axes that have one size in the example, and may have any other together."""

    name: str
    axes: tuple[tuple[str, int], ...]
    size: int


def with_free_sizes(trace: JaxTrace, shapes: ArgumentShapes, data: Sequence[str]) -> ImportedModel:
    """Frees the batch and the length of the inputs in `data`, as far as the function allows."""
    declared = [size for it in shapes.values() for size in it if jax.export.is_symbolic_dim(size)]
    if declared:  # JAX documents what `==` means for these, but not that they are always true
        with refusing(TRUTH, declared[0]):
            return trace(shapes)
    guesses = _guesses({name: shapes[name] for name in data})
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


def _guesses(shapes: ArgumentShapes) -> list[_Guess]:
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
    trace: JaxTrace, shapes: ArgumentShapes, guesses: Sequence[_Guess], limits: Mapping[str, str]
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
        with refusing(QUESTIONS, symbols[0]):
            return trace(symbolic)
    except Error as error:
        examples = {guess.name: guess.size for guess in guesses if guess.name not in limits}
        for limit, name in _CLAMPED.findall(str(error)):
            if name in examples and examples[name] <= int(limit):
                return _attempt(trace, shapes, guesses, {**limits, name: limit})
        return None
