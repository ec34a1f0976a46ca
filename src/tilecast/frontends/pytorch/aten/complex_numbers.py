"""Ops on complex numbers, which the importer holds as a real and an imaginary tensor.

A translation here gets the type of one part as that of its result.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from tilecast.frontends.pytorch.aten import layers, movement
from tilecast.frontends.pytorch.aten.operands import converted
from tilecast.frontends.pytorch.aten.registry import plain_name, translation_of
from tilecast.frontends.pytorch.internals import OpOverload, pytree
from tilecast.frontends.translations import Translation
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.library.complex_numbers import Complex

# These treat both parts alike, and all of their tensors but indices hold data.
_PART_BY_PART = """
    alias cat chunk clone contiguous copy cumsum detach empty empty_like expand expand_as flatten
    flip gather index index_select lift_fresh_copy mT mean movedim narrow neg new_zeros permute
    repeat repeat_interleave reshape resolve_conj roll select select_scatter slice slice_scatter
    split split_with_sizes squeeze stack sum t transpose unbind unflatten unsqueeze view view_as
    zeros zeros_like _unsafe_view
"""
_INDEXING = "gather", "index", "index_select"  # only their first argument holds data
ON_COMPLEX: dict[str, Translation] = {}


def from_pairs(pairs: Value) -> Complex:
    parts = (ops.narrow(pairs, -1, at, 1) for at in range(2))
    return Complex(*(ops.reshape(part, pairs.shape[:-1]) for part in parts))


def pairs_of(x: Complex) -> Value:
    return ops.concat([ops.reshape(part, (*part.shape, 1)) for part in x.parts], -1)


def each_part(change: Callable[[Value], Value], x: Complex) -> Complex:
    return Complex(*map(change, x.parts))


def complex_translation_of(op: Any) -> Translation | None:
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        return None
    name, real = plain_name(op), translation_of(op)
    if real and name in _PART_BY_PART.split():
        return partial(_part_by_part, real, 1 if name in _INDEXING else None)
    return ON_COMPLEX.get(name)


def on_complex(*names: str) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        ON_COMPLEX.update(dict.fromkeys(names, function))
        return function

    return register


def _part_by_part(real: Translation, count: int | None, out: Any, *args: Any, **kwargs: Any) -> Any:
    """Real tensors among the first `count` arguments, or all, join the complex ones."""
    data = pytree.tree_map_only(Value, Complex.of, args[:count])
    parts = (pytree.tree_map_only(Complex, attrgetter(it), data) for it in ("real", "imaginary"))
    first, second = (real(out, *part, *args[len(data) :], **kwargs) for part in parts)
    return Complex(first, second) if isinstance(first, Value) else [*map(Complex, first, second)]


def _as_complex(out: TensorType, x: Any) -> Complex:
    """In the result's type, and so as to broadcast to it."""
    if isinstance(x, Complex):
        return each_part(lambda part: converted(part, out.dtype, out.shape), x)
    real, imaginary = (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    real = converted(real, out.dtype, out.shape)
    return Complex(real, ops.broadcast(ops.constant(imaginary, out.dtype), real.shape))


def _is_real(x: Any) -> bool:
    return not isinstance(x, Complex | complex)


@on_complex("complex")
def from_parts(out: TensorType, real: Value, imaginary: Value) -> Complex:
    return each_part(partial(_spread, out), _as_complex(out, Complex(real, imaginary)))


@on_complex("polar")
def from_polar(out: TensorType, size: Value, angle: Value) -> Complex:
    size, angle = (converted(x, out.dtype, out.shape) for x in (size, angle))
    return Complex(*(size * ops.elementwise(name, angle) for name in ("cos", "sin")))


@on_complex("to", "_to_copy", "type_as")
def convert(out: TensorType, x: Any, *_: Any, **__: Any) -> Complex:
    """The importer keeps the real part alone, where that is what torch recorded."""
    return _as_complex(out, x)


@on_complex("mul")
def multiply(out: TensorType, a: Any, b: Any) -> Complex:
    a, b = (b, a) if _is_real(a) else (a, b)
    x, y = _as_complex(out, a), _as_complex(out, b)
    return each_part(lambda part: part * y.real, x) if _is_real(b) else x * y


@on_complex("div", "true_divide")
def divide(out: TensorType, a: Any, b: Any, rounding_mode: None = None) -> Complex:
    x, y = _as_complex(out, a), _as_complex(out, b)
    return each_part(lambda part: part / y.real, x) if _is_real(b) else x / y


def _add(sign: int, out: TensorType, a: Any, b: Any, alpha: Any = 1) -> Complex:
    x, y = _as_complex(out, a), multiply(out, _as_complex(out, b), sign * alpha)
    return Complex(x.real + y.real, x.imaginary + y.imaginary)


@on_complex("exp")
def exponential(out: TensorType, x: Complex) -> Complex:
    return from_polar(out, ops.exp(x.real), x.imaginary)


@on_complex("matmul", "mm", "bmm")
def matmul(out: TensorType, a: Complex, b: Complex) -> Complex:
    def times(x: Value, y: Value) -> Value:
        return layers.matmul(out, x, y)

    real = times(a.real, b.real) - times(a.imaginary, b.imaginary)
    return Complex(real, times(a.real, b.imaginary) + times(a.imaginary, b.real))


@on_complex("constant_pad_nd")
def pad(out: TensorType, x: Complex, margins: Any, fill: complex) -> Complex:
    parts = (x.real, fill.real), (x.imaginary, fill.imag)
    return Complex(*(movement.pad(out, part, margins, own) for part, own in parts))


def _spread(out: TensorType, part: Value) -> Value:
    return ops.broadcast(part, out.shape)


ON_COMPLEX.update(
    {
        "add": partial(_add, 1),
        "sub": partial(_add, -1),
        "view_as_complex": lambda out, pairs: from_pairs(pairs),
        "view_as_real": lambda out, x: pairs_of(x),
        "real": lambda out, x: x.real,
        "imag": lambda out, x: x.imaginary,
        "abs": lambda out, x: abs(x),
        "angle": lambda out, x: ops.elementwise("atan2", x.imaginary, x.real),
        **dict.fromkeys(["conj", "_conj", "conj_physical"], lambda out, x: x.conjugate()),
    }
)
