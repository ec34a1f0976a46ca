"""The NumPy meaning of ops that carry a function of scalars."""

import numpy as np
import torch

from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.ops.scalars import Fold, scalar_function


def test_a_body_may_hold_a_composite():
    body = scalar_function(lambda total, x: total + ops.Activation("gelu")(x), F32)
    x = np.random.default_rng(0).normal(size=(3, 5)).astype(F32)
    totals = Fold(body, (1,), 0).reference(x, np.zeros((), F32))
    expected = torch.nn.functional.gelu(torch.tensor(x)).sum(1, keepdim=True)
    np.testing.assert_allclose(totals, expected, atol=1e-6)
