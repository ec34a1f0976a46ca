import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graph_support import native, random_arguments, sizes_of
from op_cases import CASES

import tilecast as tc
from tilecast.backends.cpu import jit
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.kernels.microkernel import Routine
from tilecast.backends.cpu.kernels.microkernel_check import checked_routine
from tilecast.backends.cpu.targets import PORTABLE, TARGETS, chosen_target

ELF_MACHINE = {"x86_64": 62, "aarch64": 183}
# In a process of its own: LLVM aborts on an instruction that the target lacks.
CROSS_COMPILE = """
import sys
from format_support import sampled_routines
from op_cases import CASES
from tilecast.backends.cpu import jit, scheduler, targets
from tilecast.backends.cpu.kernels import library
from tilecast.backends.cpu.lowering.pipeline import lower
from tilecast.ir import ops
from tilecast.runtime.options import Options

target = next(it for it in targets.TARGETS if it.name == sys.argv[1])
codes = [routine.code() for routine in sampled_routines(target)]
scheduler.PORTABLE = target
codes += [scheduler.leader_routine(), scheduler.worker_routine()]
for graph in () if target.features else CASES.values():  # only microkernels use those
    lowered, _ = lower(graph, target, Options())
    steps = [node.op for node in lowered.nodes if isinstance(node.op, ops.Fused)]
    codes += [library.generate(step.body, target) for step in steps]
print(*{int.from_bytes(jit.emit_object(code)[18:20], "little") for code in codes})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "foreign", [it for it in TARGETS if not it.runs_here], ids=lambda it: it.name
)
def test_other_targets_compile(foreign):
    command = [sys.executable, "-c", CROSS_COMPILE, foreign.name]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == [str(ELF_MACHINE[foreign.architecture])], done.stderr


def test_a_faulty_microkernel_is_refused_at_first_use(target):
    for microkernel in {type(own): row for own, row in microkernels_of(target).items()}.values():

        def drops_a_lane(a, b, total, multiply_add=microkernel.multiply_add):
            right = multiply_add(a, b, total)
            return right.shuffle([total.lanes, *range(1, total.lanes)], total)

        faulty = replace(microkernel, multiply_add=drops_a_lane)
        with pytest.raises(tc.Error, match="TILECAST_TILE=portable"):
            checked_routine(Routine(target, faulty, target.lanes))


def test_the_environment_picks_the_target(monkeypatch):
    monkeypatch.setenv("TILECAST_TILE", "portable")
    assert chosen_target() == PORTABLE
    monkeypatch.setenv("TILECAST_TILE", "mmx")
    with pytest.raises(tc.OptionError, match=r"use one of .*portable"):
        chosen_target()


@pytest.mark.parametrize("case", ["matmul_deep", "attention", "add_over_(0, 1, 2)", "layer_norm"])
def test_results_do_not_depend_on_the_thread_count(case):
    graph, sizes = CASES[case], sizes_of(400, 130)
    arguments = random_arguments(graph, sizes)
    (alone,), (three,) = (native(graph, threads=count)(arguments, sizes) for count in (1, 3))
    np.testing.assert_array_equal(alone, three)


def test_equal_regions_compile_once(monkeypatch):
    native(CASES["softmax"])
    monkeypatch.setattr(jit, "emit_object", lambda code: pytest.fail("LLVM ran again"))
    native(CASES["softmax"])
