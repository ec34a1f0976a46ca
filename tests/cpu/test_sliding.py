import numpy as np
import pytest
from graph_support import COLUMNS, ROWS, assert_matches_interpreter, build

from tilecast.ir import ops
from tilecast.ir.dtypes import F32


@pytest.mark.parametrize(
    ("taps", "channels", "stride", "dilation"),
    [(3, 5, 2, 1), (4, 17, 1, 3), (9, 600, 3, 2)],  # the last is several slabs deep
)
def test_a_convolution_of_a_signal_reads_its_windows_in_place(taps, channels, stride, dilation):
    weights = {"w": np.random.default_rng(0).standard_normal((taps, channels, 21), F32)}
    filters = ops.Weight("w", F32, weights["w"].shape)()
    convolution = ops.Convolution((stride,), (dilation,), ((taps * dilation, 1),))
    graph = build(lambda x: ops.tanh(convolution(x, filters) / 99), (ROWS, COLUMNS, channels))
    assert_matches_interpreter(graph, weights=weights, sizes=[(1, 1), (3, 7), (2, 400)])
