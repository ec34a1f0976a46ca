"""Recognises GELU, in whatever order its products and sums are written."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import ml_dtypes

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Op, Value
from tilecast.passes.pattern import scalar_of
from tilecast.passes.rewrite import Answer, Decline, rule

# Coefficients by the powers of x, and of a function of x.
Polynomial: TypeAlias = dict[tuple[int, int], float]

_ROOT_HALF, _SLOPE = math.sqrt(0.5), math.sqrt(2 / math.pi)
# For each function: the activation, the function's argument, and what is made of its result.
_FORMS: dict[str, tuple[str, Polynomial, Polynomial]] = {
    "erf": ("gelu", {(1, 0): _ROOT_HALF}, {(1, 0): 0.5, (1, 1): 0.5}),
    "erfc": ("gelu", {(1, 0): -_ROOT_HALF}, {(1, 1): 0.5}),
    "tanh": ("gelu_tanh", {(1, 0): _SLOPE, (3, 0): _SLOPE * 0.044715}, {(1, 0): 0.5, (1, 1): 0.5}),
}
_ARITHMETIC = "add", "subtract", "multiply", "divide", "negate"
_MOST_STEPS = 5  # on either side of the function
_ROUNDINGS = 2  # by which a written constant may be off


@rule(ops.Elementwise)
def recognise_gelu(value: Value, op: Op, *operands: Value) -> Answer:
    if op.name not in ("multiply", "divide") or value.dtype not in FLOATS:
        return None
    tolerance = _ROUNDINGS * float(ml_dtypes.finfo(value.dtype).eps)
    decline = None
    for function in (it for it in _terms(value, _MOST_STEPS) if it.op.name in _FORMS):
        name, inner, outer = _FORMS[function.op.name]
        (argument,) = function.operands
        for x in (it for it in _terms(argument, _MOST_STEPS) if it.type == value.type):
            inside = _coefficients(_expand(argument, x, function, _MOST_STEPS), inner)
            outside = inside and _coefficients(_expand(value, x, function, _MOST_STEPS), outer)
            if not outside:
                continue
            wrong = [it for it in inside + outside if not math.isclose(*it, rel_tol=tolerance)]
            if not wrong:
                return ops.Activation(name)(x)
            reason = "a coefficient is {:.7g}, and GELU's is {:.7g}".format(*wrong[0])
            decline = decline or Decline("GELU", reason)
    return decline


def _coefficients(actual: Polynomial | None, expected: Polynomial) -> list[tuple[float, float]]:
    """Each term's actual and expected one, or none unless the two have the same terms."""
    if actual is None or actual.keys() != expected.keys():
        return []
    return [(actual[powers], expected[powers]) for powers in expected]


def _terms(value: Value, steps: int) -> Iterator[Value]:
    """The value, and those that a few steps of arithmetic make it from."""
    yield value
    if steps and value.op.name in _ARITHMETIC:
        for operand in value.operands:
            yield from _terms(operand, steps - 1)


def _expand(value: Value, x: Value, function: Value, steps: int) -> Polynomial | None:
    if value in (x, function):
        return {(1, 0) if value is x else (0, 1): 1.0}
    if (number := scalar_of(value)) is not None:
        return {(0, 0): number}
    if steps == 0 or value.op.name not in _ARITHMETIC:
        return None
    a, b = (_expand(it, x, function, steps - 1) for it in (value.operands[0], value.operands[-1]))
    if a is None or b is None:
        return None
    match value.op.name:
        case "add":
            return _sum(*a.items(), *b.items())
        case "subtract":
            return _sum(*a.items(), *_product(b, {(0, 0): -1}).items())
        case "negate":
            return _product(a, {(0, 0): -1})
        case "multiply":
            return _product(a, b)
    divisor = scalar_of(value.operands[1])
    return _product(a, {(0, 0): 1 / divisor}) if divisor else None


def _sum(*terms: tuple[tuple[int, int], float]) -> Polynomial:
    total: Polynomial = defaultdict(float)
    for powers, coefficient in terms:
        total[powers] += coefficient
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum(*(((i + k, j + m), c * d) for (i, j), c in a.items() for (k, m), d in b.items()))
