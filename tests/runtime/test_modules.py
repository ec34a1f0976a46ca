"""Functions that share one weight store, and the table of specialisations."""

import gc
import logging
import pickle
import weakref

import numpy as np
import pytest
import torch
from support import assert_same_results
from torch import nn

import tilecast as tc
from tilecast.compiler import compile_into
from tilecast.frontends.registry import CompileRequest
from tilecast.runtime.module import Module
from tilecast.runtime.options import Options
from tilecast.runtime.specialisation import Specialisations

X = torch.linspace(-1, 1, 24).reshape(3, 8)


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def forward(self, x, shift):
        return self.layer(x) + torch.tensor([shift, 0.0, 1.0, 2.0])


@pytest.fixture
def model():
    return Shifted().eval()


@pytest.fixture
def programs(model):
    module = Module(Options())
    return [compile_into(module, CompileRequest(model, (X, shift))) for shift in (5.0, 7.0)]


def prepared_by(program):
    return set(program._executable.weights.by_label.values())


def assert_follow(model, first, second):
    with torch.no_grad():
        assert_same_results([first(X, 5.0), second(X, 7.0)], [model(X, 5.0), model(X, 7.0)])


def test_functions_share_weights_and_updates_but_not_their_constants(model, programs):
    first, second = programs
    assert len(prepared_by(first) & prepared_by(second)) == 2
    assert len(prepared_by(first) ^ prepared_by(second)) == 2
    assert_follow(model, first, second)
    second.update_weights((new := Shifted()).state_dict())
    assert_follow(new, first, second)


def test_a_function_added_after_an_update_has_the_new_weights(model, programs):
    programs[0].update_weights((new := Shifted()).state_dict())
    later = compile_into(programs[0]._module, CompileRequest(model, (X, 7.0)))
    assert_follow(new, programs[0], later)


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_module_travels_with_all_of_its_functions(model, programs, tmp_path, way):
    programs[1].save(tmp_path / "m.tcast")
    second = (
        tc.load(tmp_path / "m.tcast") if way == "file" else pickle.loads(pickle.dumps(programs[1]))
    )
    assert second.functions == ("forward.1", "forward")
    first = second.function("forward")
    assert len(prepared_by(first) & prepared_by(second)) == 2
    first.update_weights((new := Shifted()).state_dict())
    assert_follow(new, first, second)
    assert_follow(model, *programs)
    with pytest.raises(tc.OptionError, match=r"no function 'step'; use 'forward\.1' or 'forward'"):
        second.function("step")


def test_a_dropped_program_takes_its_function_and_its_own_weights_along(programs):
    (own,) = map(weakref.ref, prepared_by(programs[1]) - prepared_by(programs[0]))
    gc.disable()
    try:
        del programs[1]
        assert own() is None and programs[0].functions == ("forward",)
    finally:
        gc.enable()


def test_an_untyped_graph_prepacks_a_matrix_once_for_all_shapes():
    graph = tc.Graph()
    graph.output("y", tc.ops.linear(graph.input("x"), graph.weight("w", np.ones((4, 8), "f4"))))
    program = tc.compile(graph)
    rows, images = np.ones((3, 8), "f4"), np.ones((2, 5, 8), "f4")
    program(rows), program(images)
    program.update_weights({"w": np.full((4, 8), 2, "f4")})
    assert (program(rows) == 16).all() and (program(images) == 16).all()
    assert len(set.union(*map(prepared_by, program._programs))) == 1


def test_the_table_keeps_what_was_used_last_and_says_why_it_compiles(caplog):
    def choose(kind, size):
        def bind(program):
            if program != (kind, size):
                raise tc.InputError(f"the size is {size}", fix=f"give {program[1]}")

        return table.choose(kind, bind, lambda _: (kind, size))

    table = Specialisations(kinds_kept=2, kept_of_a_kind=2)
    with caplog.at_level(logging.INFO, "tilecast"):
        for call in ("a", 1), ("b", 1), ("a", 2), ("a", 1), ("a", 3), ("c", 1):
            choose(*call)
    assert [*table] == [("a", 1), ("a", 3), ("c", 1)]
    assert caplog.messages[1:3] == [
        "compiling for a new kind of input: b",
        "compiling for other sizes: the size is 2; give 1",
    ]
    assert len(caplog.messages) == 5
