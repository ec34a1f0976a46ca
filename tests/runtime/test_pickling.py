"""Programs in pickles, as process pools, Dask and Spark carry them."""

import copy
import multiprocessing
import pickle
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from support import as_module, assert_same_results
from tiny_models import bert, tokens
from torch import nn

import tilecast as tc


def carried(program):
    return pickle.loads(pickle.dumps(program))


@tc.fuse
def doubled(x):
    return x + x


def graph_of(shape, weight):
    inner, outer = tc.Graph("inner"), tc.Graph()
    inner.output("y", inner.input("x") @ inner.weight("w", weight))
    y = inner(outer.input("x", shape))
    outer.output("twice", doubled(y))
    outer.output("rest", tc.ops.relu(y)[:, 1:])
    return outer


def test_a_program_keeps_its_options_its_sizes_and_the_type_of_its_result():
    model, inputs = bert(num_hidden_layers=0), tokens(3, 7)
    program = tc.compile(model, tokens(2, 9), precision="16bit", threads=1)
    twin = carried(program)
    assert twin.explain() == program.explain()
    assert_same_results(carried(twin)(**inputs), model(**inputs), 1e-2)
    assert tc.compare(program(**inputs), twin(**inputs), tolerance=0)


@pytest.mark.parametrize("duplicate", [carried, copy.copy, copy.deepcopy])
def test_a_copy_has_the_current_weights_and_their_ties_for_itself(duplicate, tmp_path):
    module, ids = nn.Sequential(nn.Embedding(11, 4), nn.Linear(4, 11)), torch.arange(11)
    module[1].weight = module[0].weight
    tc.compile(module, (ids,)).save(tmp_path / "m.tcast")
    program = tc.load(tmp_path / "m.tcast", mesh=tc.Mesh(2))
    program.update_weights({"1.bias": nn.init.ones_(module[1].bias)})
    twin, before = duplicate(program), module(ids)
    twin.update_weights({"0.weight": nn.init.normal_(module[0].weight)})
    assert tc.compare([before, module(ids)], [program(ids), twin(ids)])


@pytest.mark.parametrize("duplicate", [carried, copy.copy])
def test_a_copy_keeps_narrow_weights_narrow(duplicate, tmp_path):
    module, ids = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500)), torch.arange(500)
    module[1].weight = module[0].weight
    tc.compile(module, (ids,), precision="8bit").save(tmp_path / "m.tcast", compact=True)
    twin = duplicate(program := tc.load(tmp_path / "m.tcast"))
    assert twin.explain() == program.explain() and torch.equal(twin(ids), program(ids))
    assert len(pickle.dumps(twin)) < module[0].weight.nbytes / 2
    twin.update_weights({"0.weight": nn.init.normal_(module[0].weight)})
    assert tc.compare(module(ids), carried(twin)(ids), tolerance=2e-2)


def test_a_result_of_a_local_class_gets_a_stand_in():
    Result, x = namedtuple("Result", "rows sine"), torch.ones(3, 2)
    twin = carried(tc.compile(as_module(lambda x: Result(x.shape[0], x.sin())), (x,)))
    assert twin(x[:2]).rows == 2 and tc.compare(x.sin(), twin(x).sine)


def test_sizes_and_constants_in_a_result():
    module, x = as_module(lambda x: {"n": x.shape[0], "y": [x + 1, None, 2.5]}), torch.ones(3, 2)
    assert_same_results(carried(tc.compile(module, (x,)))(x[:2]), module(x[:2]))


@pytest.mark.parametrize("shape", [["rows", 4], None])
def test_a_graph_goes_to_a_new_process_and_its_errors_come_back(shape):
    weight, x = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    program = tc.compile(graph_of(shape, weight * 0))
    program.update_weights({"inner.w": weight})
    results = [carried(program)(x)]
    if shape:  # the other would import this file, and so torch
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(program, x).result())
            assert isinstance(pool.submit(program, x[0]).exception(), tc.InputError)
    for result in results:
        assert tc.compare([2 * x @ weight, (x @ weight).clip(0)[:, 1:]], [result.twice, result[1]])


def test_a_jax_function_still_takes_pytrees():
    flax = pytest.importorskip("flax")
    global Pair

    @flax.struct.dataclass
    class Pair:
        a: np.ndarray
        b: np.ndarray

    given = Pair(np.ones(3, np.float32), np.arange(3, dtype=np.float32))
    result = carried(tc.compile(lambda it: Pair(it.a + it.b, it.b), (given,)))(given)
    assert isinstance(result, Pair) and result.a.tolist() == [1, 2, 3]
