"""The merge sort, against NumPy's."""

import numpy as np
import pytest
from graph_support import build, native

from tilecast.ir import ops
from tilecast.ir.ops.scalars import scalar_function
from tilecast.library.sorting import leading


def assert_sorts(x, count):
    run = native(build(lambda x: leading(x, count, 1, False)[1], x.shape), device="cuda")
    np.testing.assert_array_equal(*run([x]), np.argsort(x, kind="stable")[:, :count])


@pytest.mark.parametrize(("length", "count"), [(1, 1), (2, 1), (33, 33), (300, 5), (257, 256)])
def test_equal_elements_keep_their_order(length, count):
    x = np.random.default_rng(length).integers(-20, 20, (2, length)).astype(np.float32)
    x[:, 3::17] = np.nan
    assert_sorts(x, count)


@pytest.mark.parametrize("count", [50, 1_000_003])
def test_a_million_elements(count, gpu):
    assert_sorts(np.random.default_rng(0).standard_normal((2, 1_000_003), np.float32), count)


def test_an_inconsistent_order_gives_places_within_the_line():
    def shuffled(x):
        return ops.Sort(scalar_function(lambda a, b: a * b < 0, x.dtype), 0, 100)(x)

    (places,) = native(build(shuffled, (100,)), device="cuda")([np.sin(np.arange(100, dtype="f4"))])
    assert 0 <= places.min() <= places.max() < 100
