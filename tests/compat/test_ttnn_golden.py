"""Each ttnn op against its golden function, which is written on torch."""

from functools import reduce

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from ttnn_cases import CASES
from ttnn_support import mesh_of, put, ttnn

import tilecast as tc
from tilecast.compat.ttnn import golden
from tilecast.compat.ttnn.complex_numbers import ComplexTensor

DEVICE = mesh_of(1, 1)
TAKE_A_DEVICE = {"from_torch", "as_tensor", "from_buffer", "to_device", "to_torch"}


def on_device(x):
    if x.is_complex():
        return ttnn.complex_tensor(on_device(x.real), on_device(x.imag))
    return put(x, DEVICE, ttnn.float32 if x.is_floating_point() else ttnn.int32)


def in_torch(x):
    if isinstance(x, ComplexTensor):
        return torch.complex(in_torch(x.real), in_torch(x.imag))
    return ttnn.to_torch(x)


def results_of(operation, args, options):
    args, options = tree_map_only(torch.Tensor, on_device, (args, options))
    return [*map(in_torch, tree_leaves(operation(*args, **options)))]


def assert_alike(results, expected):
    for ours, theirs in zip(results, tree_leaves(expected), strict=True):
        tolerance = 1e-2 if ours.dtype == torch.bfloat16 else 2e-5
        wide = torch.complex128 if ours.is_complex() else torch.float64
        torch.testing.assert_close(
            ours.to(wide), theirs.to(wide), rtol=tolerance, atol=tolerance, equal_nan=True
        )


@pytest.mark.parametrize(("name", "args", "options"), CASES, ids=[name for name, *_ in CASES])
def test_an_op_matches_its_golden_function(name, args, options):
    operation = reduce(getattr, name.split("."), ttnn)
    results = results_of(operation, args, options)
    args, options = tree_map_only(torch.Tensor, torch.clone, (args, options))
    assert_alike(results, ttnn.get_golden_function(operation)(*args, **options))


def test_every_golden_function_has_a_case():
    assert golden.TABLE.keys() - {name for name, *_ in CASES} == TAKE_A_DEVICE


def test_golden_functions_run_no_kernel(monkeypatch):
    monkeypatch.setattr(tc.Tensor, "_apply", None)
    for name, args, options in CASES:
        args, options = tree_map_only(torch.Tensor, torch.clone, (args, options))
        reduce(getattr, name.split("."), ttnn).golden_function(*args, **options)


def test_a_golden_function_takes_the_hints_and_the_type_of_its_op(caplog):
    add, x = ttnn.get_golden_function(ttnn.add), torch.tensor([1.001])
    hints = {"device": DEVICE, "memory_config": ttnn.L1_MEMORY_CONFIG}
    total = add(input_tensor_a=x, input_tensor_b=2, dtype=ttnn.bfloat16, **hints)
    assert (total.dtype, total.item()) == (torch.bfloat16, 3)
    assert add(x, x, alpha=2) == 2 * x and "alpha=2" in caplog.text
    with pytest.raises(tc.UnsupportedError, match=r"golden function of ttnn\.deallocate"):
        ttnn.get_golden_function(ttnn.deallocate)
