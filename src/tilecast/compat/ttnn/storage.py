"""A tensor's type, layout and memory: changing them, asking about them, and giving them back."""

from typing import Any

from tilecast.compat.ttnn.calls import function
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from tilecast.compat.ttnn.operation import Op, Value, named, op
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import BLOCK_TYPES, DataType, Layout, StorageType

__all__ = ["assign", "clone", "copy", "deallocate", "get_memory_config", "has_storage_type_of"]
__all__ += ["interleaved_to_sharded", "is_sharded", "is_tensor_storage_on_device", "move"]
__all__ += ["reallocate", "reshard", "sharded_to_interleaved", "tilize", "to_dtype", "to_layout"]
__all__ += ["to_memory_config", "typecast", "untilize"]
__all__ += ["fill_implicit_tile_padding", "get_fallback_function"]


@op
def typecast(x: Value, dtype: DataType) -> Value:
    return x


@op
def clone(x: Value, dtype: DataType | None = None, memory_config: Any = None) -> Value:
    return x


to_dtype = typecast
move = reallocate = named("reallocate", lambda x, memory_config=None: x)
_converted = named("to_layout", lambda x, layout=None: x)


@function
def to_layout(
    x: Tensor,
    layout: Layout,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    *,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """With nothing to change, it gives a view. Out of tiles, a block format becomes bfloat16."""
    dtype = dtype or require_tensor(x).dtype
    dtype = DataType.BFLOAT16 if dtype in BLOCK_TYPES and layout is Layout.ROW_MAJOR else dtype
    config = memory_config or x.memory_config()
    if (dtype, layout, config) == (x.dtype, x.layout, x.memory_config()) and output_tensor is None:
        return x._view()
    return _converted(x, layout, dtype=dtype, memory_config=config, output_tensor=output_tensor)


@function
def to_memory_config(
    x: Tensor,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    dtype: DataType | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    layout = require_tensor(x).layout
    return to_layout(x, layout, dtype, memory_config, output_tensor=output_tensor)


interleaved_to_sharded = sharded_to_interleaved = reshard = to_memory_config


def tilize(input_tensor: Tensor, **options: Any) -> Tensor:
    return to_layout(input_tensor, Layout.TILE, **options)


def untilize(input_tensor: Tensor, **options: Any) -> Tensor:
    return to_layout(input_tensor, Layout.ROW_MAJOR, **options)


@function
def copy(a: Tensor, b: Tensor) -> Tensor:
    """Writes a into b, which keeps its address."""
    return _unchanged(a, output_tensor=require_tensor(b))


_unchanged = named("copy", lambda x: x, fused=False)


@function
def assign(
    a: Tensor,
    b: Tensor | None = None,
    *,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """A `copy` if it is given a second tensor, and else a `clone`."""
    target = output_tensor if b is None else b
    return clone(a, dtype, memory_config) if target is None else copy(a, target)


@function
def fill_implicit_tile_padding(
    x: Tensor, fill_value: float, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    """Tests poison the padding with it, to see that an op does not read that. None here does."""
    return to_layout(x, require_tensor(x).layout, memory_config=memory_config)


def get_fallback_function(operation: Op) -> Op:
    """ttnn's runs on the host what a chip cannot. Here the op itself has no such limits."""
    return operation


@function
def deallocate(x: Tensor, force: bool = True) -> None:
    require_tensor(x).deallocate()


@function
def get_memory_config(x: Tensor) -> MemoryConfig | None:
    return x.memory_config() if is_tensor_storage_on_device(x) else None


@function
def has_storage_type_of(x: Tensor, storage_type: StorageType) -> bool:
    return require_tensor(x).storage_type() is storage_type


@function
def is_tensor_storage_on_device(x: Tensor) -> bool:
    return has_storage_type_of(x, StorageType.DEVICE)


@function
def is_sharded(x: Tensor) -> bool:
    return require_tensor(x).is_sharded()
