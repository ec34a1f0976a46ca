"""`precision` decides how products round, whatever torch's switches say."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest
import torch
from cuda_support import ids
from support import assert_same_results

import tilecast as tc
from tilecast.backends.cuda.libraries import float32_sums


def test_float32_stays_exact_where_torch_may_round(model, program, monkeypatch, request):
    matmul, seen, addmm = torch.backends.cuda.matmul, [], torch.addmm

    def spy(*args, **kwargs):
        seen.append((matmul.fp32_precision, matmul.allow_bf16_reduced_precision_reduction))
        return addmm(*args, **kwargs)

    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    monkeypatch.setattr(torch, "addmm", spy)
    x = ids(8, 16)
    for _ in range(3):
        assert_same_results(program(x), model(x))
    assert set(seen) == {("ieee", False)}
    assert matmul.fp32_precision == "tf32" and matmul.allow_bf16_reduced_precision_reduction


def test_products_go_on_following_the_switch_for_all_of_torch(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, torch.backends, "fp32_precision", "none"))
    matmul.fp32_precision, torch.backends.fp32_precision = "none", "tf32"
    with float32_sums():
        assert matmul.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert matmul.fp32_precision == "ieee"


def test_calls_on_two_gpus_do_not_restore_each_others_switches():
    matmul, entered, left = torch.backends.cuda.matmul, Event(), Event()

    def other_call():
        with float32_sums():
            entered.set()
            assert left.wait(60)
            return matmul.allow_bf16_reduced_precision_reduction

    with ThreadPoolExecutor(1) as thread:
        with float32_sums():
            seen = thread.submit(other_call)
            entered.wait(0.1)
        left.set()
        assert not seen.result()
    assert matmul.allow_bf16_reduced_precision_reduction


@pytest.mark.parametrize("narrow", ["8bit", "int8", "4bit"])
def test_narrower_precisions_are_served_by_16bit(saved, narrow):
    x = ids(2, 3)
    results = (tc.load(saved[1], device="cuda", precision=it)(x) for it in (narrow, "16bit"))
    assert torch.equal(*results)


def test_auto_meets_its_tolerance_on_the_device(model):
    x = ids(2, 9)
    for tolerance in 1e-4, 5e-2:
        program = tc.compile(model, (x,), device="cuda", precision="auto", tolerance=tolerance)
        assert (program(x) - model(x)).norm() < tolerance * model(x).norm()
        assert "cublas_matmul" in program.explain()
