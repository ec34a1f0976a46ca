from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from graph_support import COLUMNS, ROWS, assert_matches_interpreter, build, native

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.targets import chosen_target
from tilecast.ir import dtypes, ops
from tilecast.ir.graph import TensorType
from tilecast.ir.ops.host import HostOp
from tilecast.runtime.options import Options
from tilecast.runtime.weights.store import WeightStore


@dataclass(frozen=True)
class Ordered(HostOp):
    def infer(self, x):
        return x, TensorType(dtypes.I64, x.shape)

    def reference(self, x):
        if np.isnan(x).any():
            raise ArithmeticError(f"NaN beside {x.flat[1]}")
        return np.sort(x), np.argsort(x, stable=True)


def ordered(x):
    values, order = Ordered().apply(-x)
    return values * 2, order


@pytest.mark.parametrize("dtype", [dtypes.F32, dtypes.BF16])
def test_a_host_step_runs_between_kernels(dtype):
    assert_matches_interpreter(build(ordered, (ROWS, COLUMNS), dtype=dtype))


def test_a_result_may_go_unread_and_an_operand_may_be_empty():
    graph = build(lambda x: ordered(x)[1] + ops.arange(x.shape[1]), (ROWS, COLUMNS))
    assert_matches_interpreter(graph, sizes=[(3, 5), (0, 5)])


def test_each_caller_gets_its_own_exception():
    run = native(build(ordered, (2,)), threads=1)

    def fail(number):
        with pytest.raises(ArithmeticError, match=f"beside -{number}.0"):
            run([np.array([np.nan, number], np.float32)])

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(fail, range(1, 40)))
    assert run([np.array([1, 2], np.float32)])[0].tolist() == [-4, -2]


def test_a_host_step_is_listed():
    executable = CpuExecutable(build(ordered, (2,)), WeightStore(), chosen_target(), Options())
    assert "ordered (host step) -> float32[2], int64[2]" in executable.explain()
