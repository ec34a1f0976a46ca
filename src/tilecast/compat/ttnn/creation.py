"""New tensors."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

import tilecast as tc
from tilecast import ops
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.device import MeshDevice, require_open
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Op, Value, op_with
from tilecast.compat.ttnn.tensor import Tensor, TensorSpec, joined, require_tensor
from tilecast.compat.ttnn.transfers import layout_for, placed, uploaded
from tilecast.compat.ttnn.types import DataType, Layout, Shape

__all__ = ["allocate_tensor_on_device", "arange", "empty", "empty_like", "full", "full_like"]
__all__ += ["allocate_tensor_on_host", "ones", "ones_like", "zeros", "zeros_like"]
__all__ += ["fill_ones_rm", "fill_rm", "from_buffer"]


@function
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    if output_tensor is not None:
        filled = full(
            shape,
            fill_value,
            require_tensor(output_tensor).dtype,
            Layout.TILE,
            output_tensor.device(),
        )
        return output_tensor._write(filled._read())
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
    output_tensor: Tensor | None = None,
) -> Tensor:
    place = device or require_tensor(x).device(), memory_config or x.memory_config()
    return full(x.shape, fill_value, dtype or x.dtype, layout or x.layout, *place, output_tensor)


def _filling(name: str, fill: Op, value: int) -> Op:
    def filled(**arguments: Any) -> Tensor:
        return fill(fill_value=value, **arguments)

    others = [it for it in inspect.signature(fill).parameters.values() if it.name != "fill_value"]
    vars(filled)["__signature__"] = inspect.Signature(others)
    return function(filled, at=f"ttnn.{name}")


zeros, zeros_like = _filling("zeros", full, 0), _filling("zeros_like", full_like, 0)
ones, ones_like = _filling("ones", full, 1), _filling("ones_like", full_like, 1)


@function
def empty(
    shape: Sequence[int],
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    spec, _ = _spec_of_parts(shape, dtype, layout, device, memory_config)
    return placed(_blank(spec, device), spec.layout, device, memory_config)


@function
def empty_like(
    x: Tensor,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    place = device or require_tensor(x).device(), memory_config or x.memory_config()
    return empty(x.shape, dtype or x.dtype, layout or x.layout, *place)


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
def from_buffer(
    buffer: Sequence[float],
    shape: Sequence[int],
    dtype: DataType,
    device: MeshDevice,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    layout = layout_for(dtype, layout)
    storage = stored(np.reshape(buffer, Shape(shape)), dtype.value)
    return uploaded(storage, layout, device, memory_config)


@op_with(layout=Layout.ROW_MAJOR)
def fill_rm(
    N: int, C: int, H: int, W: int, hOnes: int, wOnes: int, any: Value, val_hi: float, val_lo: float
) -> Value:
    """`val_hi` in the top left corner of each matrix. `any` gives only the type and the device."""
    is_inside = (ops.arange(H, like=any)[:, None] < hOnes) & (ops.arange(W, like=any) < wOnes)
    return ops.broadcast_to(ops.where(is_inside, val_hi, val_lo), (N, C, H, W))


def fill_ones_rm(*args: Any, **kwargs: Any) -> Tensor:
    return fill_rm(*args, **kwargs, val_hi=1, val_lo=0)


def allocate_tensor_on_device(*args: Any, **kwargs: Any) -> Tensor:
    """It takes a spec and a device, or what `empty` does.

    A model may deallocate its input while a trace records, and the program then allocates it
    again, counting on the same address. So during a capture, such storage is handed out first.
    """
    spec, device = _spec_and_device("ttnn.allocate_tensor_on_device", args, kwargs)
    released = device._capture.released if device._capture else []
    for at, storage in enumerate(released):
        if (spec.shape, spec.dtype.value) == (storage.shape, storage.dtype):
            return Tensor._of(released.pop(at), spec.layout, device, spec.memory_config)
    return Tensor._of(_blank(spec, device), spec.layout, device, spec.memory_config)


def allocate_tensor_on_host(*args: Any, **kwargs: Any) -> Tensor:
    """With a shard for each device, for `copy_device_to_host_tensor` to fill."""
    spec, device = _spec_and_device("ttnn.allocate_tensor_on_host", args, kwargs)
    return Tensor._of(_blank(spec, device), spec.layout)


def _spec_and_device(at: str, args: Any, kwargs: Any) -> tuple[TensorSpec, MeshDevice]:
    has_spec = isinstance(args[0] if args else kwargs.get("tensor_spec"), TensorSpec)
    parse = (lambda tensor_spec, device: (tensor_spec, device)) if has_spec else _spec_of_parts
    spec, device = function(parse, at)(*args, **kwargs)
    return spec, require_open(device)


def _spec_of_parts(
    shape: Sequence[int],
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> tuple[TensorSpec, MeshDevice | None]:
    kind = dtype or DataType.BFLOAT16, layout_for(dtype, layout)
    return TensorSpec(shape, *kind, memory_config=memory_config), device


def _blank(spec: TensorSpec, device: MeshDevice | None) -> tc.Tensor:
    """Each device has its own storage, since what is written later may differ between them."""
    require(min(spec.shape, default=0) >= 0, f"{spec.shape} has a negative size")
    mesh = require_open(device)._mesh if device else tc.Mesh(1)
    blank = np.broadcast_to(np.uint8(0), spec.shape)
    return joined([stored(blank, spec.dtype.value) for _ in range(mesh.size)], mesh)
