import numpy as np
import pytest
import torch

import tilecast as tc
from tilecast import ops


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_exchange_with_torch_and_dlpack(dtype):
    source = (torch.rand(5, 3) * 9).to(dtype).T
    x, kept = tc.tensor(source), source.clone()
    source.zero_()
    x.torch().zero_()
    assert torch.equal(x.torch(), kept)
    shared = torch.from_dlpack(x)
    assert shared.data_ptr() == x.address and torch.equal(shared, kept)


def test_other_sources():
    class Foreign:
        __dlpack__ = staticmethod(np.arange(3).__dlpack__)

    assert tc.tensor(Foreign()).numpy().tolist() == [0, 1, 2]
    assert tc.tensor(np.arange(3, dtype=">f4")).numpy().tolist() == [0, 1, 2]
    assert (tc.tensor(1.5).dtype, tc.tensor([[1]], torch.int32).dtype) == ("float32", "int32")
    assert tc.tensor(1.3, "bfloat4_b").numpy() == 1.25
    assert (tc.tensor(np.ones((0, 3)), "bfloat16") + 1).numpy().shape == (0, 3)


def test_python_floats_are_rounded_only_to_the_type_asked_for():
    x = tc.tensor([0.1], "float64")
    assert x.numpy() == 0.1 and x.copy_([0.3]).numpy() == 0.3
    assert tc.tensor([2.0**24 + 1], "int32").numpy() == 2**24 + 1


def test_a_block_format_carries_over_from_a_tensor():
    x = tc.tensor([[1.0]], "bfloat8_b")
    assert tc.tensor(x).dtype == tc.nn.Embedding(x).weight.dtype == "bfloat8_b"


def test_length_and_conversion_to_numbers():
    x = tc.tensor([[1.5, 2], [3, 4], [5, -6.5]], "bfloat16")
    assert (len(x), float(x[0, 0]), int(x[2:, 1])) == (3, 1.5, -6)
    assert int(tc.tensor([2**62 + 1])) == 2**62 + 1


def test_layouts():
    x = tc.tensor(np.ones((2, 33, 5), np.float32), layout="tile")
    assert (x.shape, x.padded_shape, (x + 1).layout) == ((2, 33, 5), (2, 64, 32), "tile")
    assert x.to(layout="row_major").padded_shape == x.shape
    assert tc.tensor([1.0], "bfloat8_b").padded_shape == (32, 32)


def test_a_copy_converts_and_keeps_the_address():
    x = tc.tensor(np.zeros((2, 20)), "bfloat8_b")
    address, source = x.address, torch.randn(2, 20)
    for given in (source, tc.tensor(source), x):
        assert x.copy_(given) is x and x.address == address
        np.testing.assert_array_equal(x.numpy(), tc.tensor(source, "bfloat8_b").numpy())


@pytest.mark.parametrize(
    "use", [ops.exp, tc.Tensor.numpy, lambda x: x.address, lambda x: x.copy_([2.0])]
)
def test_a_freed_tensor_is_refused(use):
    x = tc.tensor([1.0])
    use(x)
    x.free()
    x.free()
    with pytest.raises(tc.InputError, match="freed"):
        use(x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tc.Tensor([1.0]), "make a tensor with `tc.tensor`"),
        (lambda: tc.tensor(np.ones([1] * 64), "bfloat8_b"), "at most 32 axes"),
        (lambda: len(tc.tensor(1.0)), "no length"),
        (lambda: float(tc.tensor([1.0, 2.0])), "not one number"),
        (lambda: int(tc.tensor(np.nan)), "holds nan"),
        (lambda: tc.tensor("text"), "cannot make a tensor"),
        (lambda: tc.tensor([[1], [2, 3]]), "is no array"),
        (lambda: tc.tensor(np.ones(2, complex)), "complex"),
        (lambda: tc.tensor([1.0], "bfloat8_b", layout="row_major"), "use 'tile'"),
        (lambda: tc.tensor([1.0], shard=0), "no mesh"),
        (lambda: tc.tensor([1.0]).copy_(np.ones(2)), "cannot copy"),
        (lambda: tc.tensor([1.0, 2.0]).copy_(tc.tensor([1.0])), "shapes differ"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tc.Error, match=message):
        mistake()
