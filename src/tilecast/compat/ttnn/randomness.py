"""Random tensors, and sampling. The host draws the numbers, so a trace cannot hold these ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.device import MeshDevice, require_no_capture, require_open
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Value, named, op_with, sizes
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.transfers import layout_for, placed
from tilecast.compat.ttnn.types import DataType, Layout, Shape
from tilecast.ir.dtypes import BY_NAME

__all__ = ["bernoulli", "rand", "randn", "sampling", "uniform"]


def _generator(device: MeshDevice | None, seed: int | None) -> np.random.Generator:
    """The seed 0 stands for a new one each time."""
    require_no_capture(require_open(device))
    return np.random.default_rng(seed or None)


@function
def rand(
    shape: Sequence[int],
    device: MeshDevice,
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.TILE,
    memory_config: MemoryConfig | None = None,
    low: float = 0,
    high: float = 1,
    seed: int = 0,
) -> Tensor:
    layout = layout_for(dtype, layout)
    numbers = _generator(device, seed).uniform(low, high, Shape(shape))
    if dtype in (DataType.BFLOAT16, DataType.FLOAT32):  # so that none is rounded up to `high`
        ends = np.array([high, low]).astype(BY_NAME[dtype.value])
        numbers = np.minimum(numbers, float(np.nextafter(*ends)))
    return placed(stored(numbers, dtype.value), layout, device, memory_config)


@function
def randn(
    shape: Sequence[int],
    device: MeshDevice,
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.TILE,
    memory_config: MemoryConfig | None = None,
    seed: int | None = None,
) -> Tensor:
    layout = layout_for(dtype, layout)
    numbers = _generator(device, seed).standard_normal(Shape(shape))
    return placed(stored(numbers, dtype.value), layout, device, memory_config)


@function
def uniform(
    x: Tensor, low: float = 0, high: float = 1, seed: int = 0, *, memory_config: object = None
) -> Tensor:
    """Fills x in place."""
    numbers = rand(require_tensor(x).shape, x.device(), x.dtype, low=low, high=high, seed=seed)
    return x._write(numbers._read())


@function
def bernoulli(
    x: Tensor,
    seed: int = 0,
    *,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    draws = rand(require_tensor(x).shape, x.device(), DataType.FLOAT32, seed=seed)
    return _is_hit(x, draws, dtype=dtype, memory_config=memory_config, output_tensor=output_tensor)


_is_hit = named("bernoulli", lambda x, draws: draws < x)


@function
def sampling(
    input_values_tensor: Tensor,
    input_indices_tensor: Tensor,
    k: Tensor,
    p: Tensor,
    temp: Tensor,
    *,
    seed: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """For each user, an index drawn from the `k` best scores, as far as those make up `p`.

    `temp` is the reciprocal of the temperature. The best score always takes part.
    """
    scores = require_tensor(input_values_tensor)
    draws = rand([sizes(scores, 4)[2]], scores.device(), DataType.FLOAT32, seed=seed or 0)
    return _sampling(scores, input_indices_tensor, k, p, temp, draws, output_tensor=output_tensor)


@op_with(dtype=DataType.UINT32, layout=Layout.ROW_MAJOR)
def _sampling(scores: Value, indices: Value, k: Any, p: Any, temp: Any, draws: Value) -> Value:
    require(scores.shape == indices.shape, "the scores and their indices differ in shape")
    k, p, temp, draws = (ops.reshape(setting, (-1, 1)) for setting in (k, p, temp, draws))
    ordered, places = ops.top_k(scores, scores.shape[-1])
    ranks = ops.arange(scores.shape[-1], like=scores)
    chances = ops.softmax(ops.where(ranks < ops.maximum(k, 1), ordered * temp, -np.inf))
    chances = ops.where((ops.cumsum(chances, -1) - chances < p) | (ranks < 1), chances, 0)
    totals = ops.cumsum(chances, -1)
    rank = ops.sum(totals < draws * totals[..., -1:], -1, keepdims=True)
    chosen = ops.take_along_axis(indices, ops.take_along_axis(places, rank))
    return ops.reshape(chosen, (1, 1, 1, -1))
