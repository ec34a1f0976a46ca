"""A size that a user names is never taken for one that a pass or a kernel adds."""

import pytest
import torch
from graph_support import assert_close, build, native, random_arguments

import tilecast as tc
from tilecast.backends.cuda.opening import INTERPRET
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import symbol
from tilecast.passes.pipeline import optimise


@pytest.mark.parametrize(
    ("name", "options"), [("samples", {"mesh": tc.Mesh((2, 1))}), ("ROWS", {"device": "cuda"})]
)
def test_results_do_not_depend_on_the_name(name, options, monkeypatch):
    if options.get("device") == "cuda":
        pytest.importorskip("triton")
    if not torch.cuda.is_available():
        monkeypatch.setenv(INTERPRET, "1")
    length = symbol(name, 1)
    graph, sizes = build(ops.Softmax(), (200, length)), dict.fromkeys(length.symbols, 9)
    arguments = random_arguments(graph, sizes)
    assert_close(*native(graph, **options)(arguments, sizes), *interpret(graph, arguments))


def test_the_count_of_real_tokens_prints_as_no_other_size():
    length = symbol("tokens", 1)
    x, mask = ops.Input("x", F32, (2, length, 4))(), ops.Input("mask", I64, (2, length))()
    packed = optimise(Graph((x, mask), (ops.exp(x),)), "mask")
    assert {it.name for it in packed.symbols} >= {"tokens", "tokens'"}
