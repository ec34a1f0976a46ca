"""A fork while another thread compiles."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tilecast as tc
from tilecast.runtime import forks

pytestmark = [pytest.mark.posix, pytest.mark.filterwarnings("ignore:.*fork")]
X = torch.ones(2, 3)


class Paused(torch.nn.Linear):
    """A model whose tracing waits to be resumed."""

    def __init__(self):
        super().__init__(3, 3)
        is_traced, resumed = threading.Event(), threading.Event()
        self.wait_until_traced, self.resume = is_traced.wait, resumed.set
        self.pause = lambda: is_traced.set() or resumed.wait(60)

    def forward(self, x):
        self.pause()
        return super().forward(x)


def assert_passes_in_a_child(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def assert_compiles(model):
    assert not torch.compiler.is_exporting()
    assert tc.compare(model(X), tc.compile(model, (X,))(X))


def test_a_fork_waits_for_a_compile_and_the_child_can_compile_the_same_model():
    model = Paused().eval()
    with ThreadPoolExecutor(1) as other:
        compiling = other.submit(tc.compile, model, (X,))
        assert model.wait_until_traced(60)
        threading.Timer(0.1, model.resume).start()
        assert_passes_in_a_child(lambda: assert_compiles(model))
    assert tc.compare(model(X), compiling.result()(X))


def test_a_child_that_was_forked_halfway_refuses_to_compile_but_can_call(monkeypatch):
    monkeypatch.setattr(forks, "_PATIENCE", 0)
    model, program = Paused().eval(), tc.compile(torch.nn.ReLU().eval(), (X,))

    def check():
        assert program(X.numpy()).sum() == 6
        with pytest.raises(tc.ResourceError, match="forked in the middle of a compile"):
            tc.compile(torch.nn.ReLU(), (X,))

    with ThreadPoolExecutor(1) as other:
        compiling = other.submit(tc.compile, model, (X,))
        assert model.wait_until_traced(60)
        try:
            assert_passes_in_a_child(check)
        finally:
            model.resume()
    assert tc.compare(model(X), compiling.result()(X))


def test_threads_that_compile_without_end_let_a_fork_through():
    done = threading.Event()

    def compile_without_end():
        while not done.is_set():
            with forks.forks_delayed(), forks.forks_delayed():
                done.wait(0.01)

    with ThreadPoolExecutor(3) as others:
        for _ in range(3):
            others.submit(compile_without_end)
        try:
            assert_passes_in_a_child(forks.forks_delayed()(int))
        finally:
            done.set()
