"""A tensor's type, layout and memory: changing them, asking about them, and giving them back."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilecast.compat.ttnn.calls import function
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, MemoryConfig, sharded_over
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import BLOCK_TYPES, DataType, Layout, StorageType

__all__ = ["assign", "clone", "copy", "deallocate", "get_memory_config", "has_storage_type_of"]
__all__ += ["interleaved_to_sharded", "is_sharded", "is_tensor_storage_on_device", "move"]
__all__ += ["reallocate", "reshard", "sharded_to_interleaved", "tilize", "to_dtype", "to_layout"]
__all__ += ["to_memory_config", "typecast", "untilize"]
__all__ += ["fill_implicit_tile_padding", "get_fallback_function", "has_tile_padding"]
__all__ += ["tilize_with_val_padding", "tilize_with_zero_padding", "untilize_with_unpadding"]
__all__ += ["composite_example", "composite_example_multiple_return"]


def typecast(*args: Any, input_dtype: object = None, **kwargs: Any) -> Tensor:
    """The type that x already has may be named too, before the new one."""
    has_both = len(args) == 3 or (len(args) == 2 and "output_dtype" in kwargs)
    return _typecast(*(args[::2] if has_both else args), **kwargs)


@op
def _typecast(x: Value, dtype: DataType) -> Value:
    return x


@op
def clone(x: Value, dtype: DataType | None = None, memory_config: Any = None) -> Value:
    return x


to_dtype = named("to_dtype", lambda x, dtype: x)
move = reallocate = named("reallocate", lambda x, memory_config=None: x)
composite_example = named("composite_example", lambda x: x)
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


sharded_to_interleaved = to_memory_config


@function
def reshard(x: Tensor, memory_config: MemoryConfig, output_tensor: Tensor | None = None) -> Tensor:
    return to_memory_config(x, memory_config, output_tensor=output_tensor)


def interleaved_to_sharded(*args: Any, **kwargs: Any) -> Tensor:
    """It takes a memory config, or its parts."""
    has_parts = len(args) > 3 or "shard_scheme" in kwargs
    return (_sharded_by_parts if has_parts else to_memory_config)(*args, **kwargs)


@partial(function, at="ttnn.interleaved_to_sharded")
def _sharded_by_parts(
    x: Tensor,
    grid: Any,
    shard_shape: Sequence[int],
    shard_scheme: Any,
    shard_orientation: Any,
    dtype: DataType | None = None,
) -> Tensor:
    config = sharded_over(grid, shard_shape, shard_scheme, shard_orientation)
    return to_memory_config(x, config, dtype)


def tilize(input_tensor: Tensor, **options: Any) -> Tensor:
    return to_layout(input_tensor, Layout.TILE, **options)


def untilize(input_tensor: Tensor, **options: Any) -> Tensor:
    return to_layout(input_tensor, Layout.ROW_MAJOR, **options)


def tilize_with_val_padding(
    input_tensor: Tensor, output_tensor_shape: Sequence[int], pad_value: float, **options: Any
) -> Tensor:
    """The shape and the value are those of the padding, which no op here reads."""
    return tilize(input_tensor, **options)


tilize_with_zero_padding = tilize


@op_with(layout=Layout.ROW_MAJOR)
def untilize_with_unpadding(x: Value, output_tensor_end: Sequence[int]) -> Value:
    """The ends are the last indices that are kept."""
    return x[(..., *(slice(end + 1) for end in output_tensor_end[-len(x.shape) :]))]


@function
def composite_example_multiple_return(
    x: Tensor, return_output1: bool = True, return_output2: bool = True
) -> list[Tensor | None]:
    """As `composite_example`, a copy by which ttnn's manual teaches how to add an op."""
    return [clone(x) if is_wanted else None for is_wanted in (return_output1, return_output2)]


@function
def has_tile_padding(x: Tensor, *, dim: int | None = None) -> bool:
    shape, padded = require_tensor(x).shape, x.padded_shape
    return shape != padded if dim is None else shape[dim] != padded[dim]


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
