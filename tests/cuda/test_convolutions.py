"""The forms that convolutions are given for tensor cores."""

import numpy as np
import pytest
from graph_support import COLUMNS, ROWS, assert_matches_interpreter, build

from tilecast.backends.cuda.lowering import lower
from tilecast.ir import dtypes, ops
from tilecast.runtime.options import Options

ROUNDED = {"device": "cuda", "precision": "16bit"}


@pytest.mark.parametrize(
    ("window", "strides", "margins"),
    [
        ((7, 7), (2, 2), (3, 3)),
        ((4, 4), (4, 4), (0, 0)),
        ((3, 5), (1, 3), (2, 0)),
        ((10,), (5,), (1, 1)),
    ],
)
def test_strides_over_few_channels_become_channels(window, strides, margins):
    op = ops.Convolution(strides, (1,) * len(window), (margins,) * len(window))
    filters = np.random.default_rng(0).standard_normal((*window, 3, 16), np.float32)
    weight = ops.Weight("filters", dtypes.F32, filters.shape)()
    graph = build(lambda x: op(x, weight), (2, *(ROWS + 9, COLUMNS + 9)[: len(window)], 3))
    assert_matches_interpreter(graph, None, {"filters": filters}, [(1, 2), (4, 7)], 2e-2, **ROUNDED)
    (rounded,), (exact,) = (lower(graph, it)[1].values() for it in (Options(**ROUNDED), Options()))
    assert rounded.outputs[0].shape[-1] % 8 == 0 and exact.outputs[0].shape[-1] == 3
