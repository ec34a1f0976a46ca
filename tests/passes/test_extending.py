"""The examples of docs/extending.md work with no other edit."""

import re
import runpy
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from format_support import assert_format_works, first_in_the_table
from graph_support import ROWS, assert_close, assert_matches_interpreter, build, native, sizes_of
from op_cases import CASES
from support import as_module

import tilecast as tc
from tilecast.backends.cpu import ceilings, executable
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.backends.cuda.opening import INTERPRET
from tilecast.frontends.builder.operands import VOCABULARY
from tilecast.frontends.pytorch.aten import registry as aten
from tilecast.frontends.stablehlo.translations import registry as stablehlo
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I32, I64
from tilecast.ir.graph import Composite, Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.activations import FORMULAS
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.passes.pipeline import optimise
from tilecast.passes.tidying import simplify
from tilecast.runtime.signature import guards_of
from tilecast.runtime.tcast.graphs import read_graph, write_graph

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
BACK_ENDS = {"cpu": {}, "cuda": {"device": "cuda"}, "mesh": {"mesh": tc.Mesh((2, 2))}}
X = np.array([[3, -4], [0, 8], [-5, 12]], F32)
UNIT_ROWS = X / np.linalg.norm(X, axis=1, keepdims=True)


@pytest.fixture
def page():
    """What the page's examples define."""
    names = {}
    tables = FUNCTIONS, FORMULAS, VOCABULARY, aten._TRANSLATIONS, stablehlo._TRANSLATIONS
    with ExitStack() as restoring:
        for table in tables:
            restoring.enter_context(patch.dict(table))
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(example, names)
        yield SimpleNamespace(**names)


@pytest.fixture(params=BACK_ENDS)
def run(request, monkeypatch):
    """Applies a function of one value to X, on each back end."""
    if request.param == "cuda":
        pytest.importorskip("triton")
    if not torch.cuda.is_available():
        monkeypatch.setenv(INTERPRET, "1")
    options = BACK_ENDS[request.param]
    return lambda function: native(build(function, (ROWS, 2)), **options)([X], sizes_of(3, 2))[0]


def test_a_function_of_the_library_serves_every_front_end(page, tmp_path):
    (file := tmp_path / "sum.mlir").write_text("""
        func.func @main(%a: tensor<3x2xf32>, %b: tensor<3x2xf32>) -> tensor<3x2xf32> {
          %sum = stablehlo.custom_call @logaddexp(%a, %b)
            : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
          return %sum : tensor<3x2xf32>
        }""")
    a, b = X * 30, X * 30 + 1
    results = [
        tc.compile(as_module(torch.logaddexp), (a, b))(a, b),
        *tc.compile(file)(a, b),
        VOCABULARY["log_add_exp"](tc.tensor(a), tc.tensor(b)).numpy(),
    ]
    for result in results:
        assert_close(result, np.logaddexp(a, b))


def test_an_op_runs_on_every_back_end(page, run):
    assert_close(run(page.UnitRows(0)), UNIT_ROWS)


def test_a_row_op_runs_on_every_back_end(run):
    class Centre(ops.RowOp):
        def formula(self, x):
            return x - ops.mean(x)

    assert_close(run(Centre()), X - X.mean(1, keepdims=True))


def test_functions_run_on_every_back_end(page, run):
    assert_close(run(lambda x: ops.elementwise("cbrt", x)), np.cbrt(X))
    assert_close(run(ops.Activation("softsign")), X / (1 + abs(X)))


def test_an_op_is_saved_from_inside_another_and_a_branch(page):
    class Twice(Composite):
        def decompose(self, x):
            return page.UnitRows(0)(x) * 2

    branch = ops.Case((build(Twice(), (ROWS, 2)),))
    graph = build(lambda x: branch(ops.constant(0, I32), x), (ROWS, 2))
    for each in graph, read_graph(write_graph(graph)):
        assert_close(*interpret(each, [X]), UNIT_ROWS * 2)
        assert_close(*native(each)([X], sizes_of(3, 2)), UNIT_ROWS * 2)


def test_an_op_skips_padding(page):
    x, mask = ops.Input("x", F32, (1, ROWS, 2))(), ops.Input("attention_mask", I64, (1, ROWS))()
    run = native(Graph((x, mask), (page.UnitRows(0)(x),)), skip_padding=True)
    (result,) = run([X[None], np.array([[1, 0, 1]])], sizes_of(3, 2))
    assert_close(result[0], UNIT_ROWS * np.array([[1], [0], [1]], F32))


def test_an_op_checks_the_sizes_that_its_parts_need():
    @dataclass(frozen=True)
    class FirstFive(Composite):
        def decompose(self, x):
            return ops.narrow(x, 0, 0, 5)

    whole, parts = (build(it, (ROWS,)) for it in (FirstFive(), FirstFive().decompose))
    ours, theirs = ([it.margin for it in guards_of(graph)] for graph in (whole, parts))
    assert ours == theirs != []


def test_a_rule_is_applied_once_it_is_in_its_module(page, monkeypatch):
    def names_left(optimise):
        graph = build(lambda x, y: -abs(abs(y)) + x, (ROWS,), (ROWS,))
        return [node.op.name for node in optimise(graph).nodes if node.operands]

    assert names_left(optimise) == ["abs", "abs", "negate", "add"]
    for added in page.drop_second_abs, page.subtract_directly:
        monkeypatch.setattr(simplify, added.name, added, raising=False)
    afresh = runpy.run_path(optimise.__code__.co_filename)
    assert names_left(afresh["optimise"]) == ["abs", "subtract"]


@pytest.mark.parametrize("case", ["matmul", "attention", "layer_norm"])
def test_a_target_runs_products_and_loops(page, case):
    if not page.SSE4.runs_here:
        pytest.skip("the example is for x86")
    assert_matches_interpreter(CASES[case], page.SSE4)


def test_a_format_passes_the_tests_of_the_table(page):
    with first_in_the_table(page.BFLOAT16_ROW):
        assert_format_works(page.BFloat16(), PORTABLE)


def test_a_format_runs_a_model_that_is_updated_and_profiled(page, monkeypatch):
    monkeypatch.setattr(ceilings, "_MEMORY_BYTES", 8 << 20)
    monkeypatch.setattr(ceilings, "_OPERATIONS", 10**6)
    monkeypatch.setattr(executable, "measure_ceilings", ceilings.measure_ceilings.__wrapped__)
    monkeypatch.setenv("TILECAST_TILE", "portable")
    layers = torch.nn.Conv2d(8, 64, 3), torch.nn.ReLU(), torch.nn.Linear(7, 40)
    model, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(2, 8, 9, 9)
    with first_in_the_table(page.BFLOAT16_ROW):
        program = tc.compile(model, (x,), precision="16bit")
        steps = program.profile(x).steps
    assert ["bfloat16_matmul" in step.kernel for step in steps if step.flops] == [True, True]
    model[2].weight *= 3
    program.update_weights(model.state_dict())
    assert 1e-4 < (program(x) - model(x)).norm() / model(x).norm() < 2 * page.BFloat16.tolerance
