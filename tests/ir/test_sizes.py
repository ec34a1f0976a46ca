import itertools
import operator
import random

import pytest

from tilecast.ir.sizes import (
    at_most,
    evaluate,
    exact_quotient,
    flatten,
    maximum,
    minimum,
    symbol,
    unflatten,
)

N, M = symbol("n", 1), symbol("m", 1, 6)
AT = symbol("i", 0, N * M - 1)
(n,), (m,), (at,) = N.symbols, M.symbols, AT.symbols
POINTS = [
    {n: a, m: b, at: c} for a, b in itertools.product([1, 2, 5], [1, 4, 6]) for c in range(a * b)
]
OPERATIONS = [(it, it) for it in (operator.add, operator.sub, operator.mul)]
OPERATIONS += [(minimum, min), (maximum, max)]


def random_size(chance, depth):
    """A size, and the same thing as a function of a point."""
    if depth == 0:
        leaf = chance.choice([N, M, AT, AT, -3, 1, 2, 4])
        return leaf, lambda point: evaluate(leaf, point)
    left, left_value = random_size(chance, depth - 1)
    if chance.random() < 0.35:
        divisor = chance.choice([2, 4, N, M, 2 * M, N + 1, N * M])
        operation = chance.choice([operator.floordiv, operator.mod])
        return operation(left, divisor), lambda point: operation(
            left_value(point), evaluate(divisor, point)
        )
    right, right_value = random_size(chance, chance.randrange(depth))
    symbolic, plain = chance.choice(OPERATIONS)
    return symbolic(left, right), lambda point: plain(left_value(point), right_value(point))


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_and_proving_are_sound(seed):
    chance = random.Random(seed)
    for _ in range(60):
        size, value = random_size(chance, 3)
        values = [value(point) for point in POINTS]
        assert [evaluate(size, point) for point in POINTS] == values, size
        assert not at_most(0, size) or min(values) >= 0, size
        assert not at_most(size, 0) or max(values) <= 0, size


def test_equal_polynomials_are_equal():
    assert (N + 1) * (M - 1) == M * N + M - N - 1
    assert N - N == 0
    assert exact_quotient(6 * N * M + 6 * M, N + 1) == 6 * M
    assert exact_quotient(N, 2) is None


def test_an_index_split_and_flattened_is_itself():
    assert flatten(unflatten(AT, (N, 1, M)), (N, 1, M)) == AT
    row, column = symbol("row", 0, N - 1), symbol("column", 0, M - 1)
    assert unflatten(row * M + column, (N, M)) == (row, column)


def test_bounds_decide_minima():
    assert minimum(M, 6) == M
    assert str(minimum(M, 5)) == "min(5, m)"
