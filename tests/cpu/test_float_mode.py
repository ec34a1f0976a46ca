"""A result does not depend on how the caller's thread treats subnormals."""

import numpy as np
import pytest
import torch
from graph_support import build, native

from tilecast.backends.cpu import pool


@pytest.mark.parametrize("threads", [1, 3])
def test_flushing_subnormals_neither_reaches_kernels_nor_is_undone(threads, monkeypatch):
    x = np.full(400_000, 1e-40, np.float32)
    run, expected = native(build(lambda x: x * 2, x.shape), threads=threads), x * 2
    monkeypatch.setattr(pool, "_pools", [])  # whose workers will inherit the setting
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        results = [run([x])[0] for _ in range(5)]
        flushed = x * 2
    finally:
        torch.set_flush_denormal(False)
    assert all(np.array_equal(it, expected) for it in results)
    assert not flushed.any()
