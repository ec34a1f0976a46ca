"""Bad input, too little memory and a missing GPU each give an error that says so."""

import sys

import numpy as np
import pytest
import torch
from cuda_support import ids
from graph_support import ROWS, build, native, sizes_of
from support import assert_same_results

import tilecast as tc
from tilecast.backends.cuda.opening import INTERPRET
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Op


def test_a_bad_index_is_reported_as_on_the_cpu(model, program, saved):
    good, bad = ids(2, 3), torch.tensor([[1, 2, 3], [4, 50, 6]])
    with pytest.raises(tc.InputError) as on_cpu:
        tc.load(saved[1])(bad)
    for _ in range(3):  # launched, recorded and replayed
        with pytest.raises(tc.InputError) as ours:
            program(bad)
        assert str(ours.value) == str(on_cpu.value)
    assert_same_results(program(good), model(good))


def test_a_call_that_cannot_fit_says_so():
    run = native(
        build(lambda x: ops.Softmax()(ops.broadcast(x, (ROWS, 2**20))), (1,)), device="cuda"
    )
    for rows in (2**24, 2**60):
        with pytest.raises(tc.ResourceError, match="needed"):
            run([np.ones(1, F32)], sizes_of(rows, 1))


def test_torchs_out_of_memory_becomes_ours(model, program, device, monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")

    x = ids(2, 3)
    with monkeypatch.context() as patch, pytest.raises(tc.ResourceError) as caught:
        patch.setattr(device, "launchers", refuse)
        program(x)
    assert "[2, 3]: CUDA out of memory. Tried to allocate 2.00 GiB; use a smaller" in str(
        caught.value
    )
    assert_same_results(program(x), model(x))


@pytest.mark.parametrize("message", ["CUDA error: launch failure", "cuDNN error: CUDNN_STATUS_X"])
def test_a_failure_of_the_gpu_is_not_blamed_on_the_file(saved, device, message, monkeypatch):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(device, "allocate", fail)
    with pytest.raises(tc.ResourceError, match=f"^the GPU failed: {message}"):
        tc.load(saved[1], device="cuda")


def test_an_op_with_no_kernel_is_refused_by_name():
    class Mystery(Op):
        def infer(self, x):
            return x

    with pytest.raises(tc.UnsupportedError, match="mystery does not run on a GPU"):
        native(build(Mystery(), (3,)), device="cuda")


@pytest.mark.parametrize("built_for", [None, "13.0"])
def test_no_gpu_is_an_error(saved, built_for, monkeypatch):
    monkeypatch.delenv(INTERPRET, raising=False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(tc.ResourceError, match=r"NVIDIA GPU.*device='cpu'"):
        tc.load(saved[1], device="cuda")


def test_a_missing_extra_and_a_bad_name(saved, monkeypatch):
    with pytest.raises(tc.OptionError, match="use 'cpu' or 'cuda'"):
        tc.load(saved[1], device="gpu")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(tc.ResourceError, match=r"triton cannot be imported; .* `cuda` extra"):
        tc.load(saved[1], device="cuda")
