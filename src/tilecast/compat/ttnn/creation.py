"""New tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.device import MeshDevice, require_no_capture, require_open
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Op
from tilecast.compat.ttnn.tensor import Tensor, TensorSpec, joined, require_tensor
from tilecast.compat.ttnn.transfers import layout_for, placed
from tilecast.compat.ttnn.types import DataType, Layout, Shape

__all__ = ["allocate_tensor_on_device", "arange", "empty", "empty_like", "full", "full_like"]
__all__ += ["ones", "ones_like", "rand", "zeros", "zeros_like"]


@function
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    layout = layout_for(dtype, layout)
    name = (dtype or DataType.BFLOAT16).value
    storage = ops.broadcast_to(stored(fill_value), Shape(shape), dtype=name)
    return placed(storage, layout, device, memory_config)


@function
def full_like(
    x: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    shape, own_dtype, own_layout, own_config = require_tensor(x).spec
    place = device or x.device(), memory_config or own_config
    return full(shape, fill_value, dtype or own_dtype, layout or own_layout, *place)


def _filling(fill: Op, value: int) -> Op:
    def filled(*args: Any, **kwargs: Any) -> Tensor:
        if args:
            return fill(args[0], value, *args[1:], **kwargs)
        return fill(fill_value=value, **kwargs)

    return filled


zeros, ones = _filling(full, 0), _filling(full, 1)
zeros_like, ones_like = _filling(full_like, 0), _filling(full_like, 1)
empty, empty_like = zeros, zeros_like


@function
def arange(
    start: int = 0,
    end: int | None = None,
    step: int = 1,
    dtype: DataType | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    layout: Layout | None = None,
) -> Tensor:
    layout = layout_for(dtype, layout)
    require(step, "the step is 0")
    numbers = np.arange(start, step=step) if end is None else np.arange(start, end, step)
    storage = stored(numbers, (dtype or DataType.BFLOAT16).value)
    return placed(storage, layout, device, memory_config)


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
    """The seed 0 stands for a new one each time."""
    layout = layout_for(dtype, layout)
    require_no_capture(require_open(device))
    numbers = np.random.default_rng(seed or None).uniform(low, high, Shape(shape))
    return placed(stored(numbers, dtype.value), layout, device, memory_config)


@function
def allocate_tensor_on_device(
    shape: Sequence[int] | TensorSpec,
    dtype: Any = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Also takes a spec and a device.

    A model may deallocate its input while a trace records, and the program then allocates it
    again, counting on the same address. So during a capture, such storage is handed out first.
    """
    if isinstance(shape, TensorSpec):
        device, (shape, dtype, layout, memory_config) = device or dtype, shape
    layout, device = layout_for(dtype, layout), require_open(device)
    kind = Shape(shape), (dtype or DataType.BFLOAT16).value
    require(min(kind[0], default=0) >= 0, f"{kind[0]} has a negative size")
    released = device.capture.released if device.capture else []
    for at, storage in enumerate(released):
        if kind == (storage.shape, storage.dtype):
            return Tensor.of(released.pop(at), layout, device, memory_config)
    # Each device has its own, since what is written later may differ between them.
    blank = np.broadcast_to(np.uint8(0), kind[0])
    shards = [stored(blank, kind[1]) for _ in range(device.mesh.size)]
    return Tensor.of(joined(shards, device.mesh), layout, device, memory_config)
