"""`ttnn.config_serialization`: configs as plain data, which tests log and name files by."""

from typing import Any

from tilecast.compat.refusals import refusing
from tilecast.compat.ttnn.memory import MemoryConfig

__all__ = ["compute_kernel_config_to_dict", "memory_config_to_dict", "program_config_to_dict"]
__getattr__ = refusing("ttnn.config_serialization")


def _fields(config: object) -> dict[str, Any]:
    fields = vars(config).items()
    return {name: value if isinstance(value, int | float) else str(value) for name, value in fields}


def memory_config_to_dict(memory_config: MemoryConfig) -> dict[str, Any]:
    traits = {"is_sharded": memory_config.is_sharded(), "interleaved": memory_config.interleaved}
    return _fields(memory_config) | traits | {"hash": hash(memory_config)}


def compute_kernel_config_to_dict(compute_kernel_config: object) -> dict[str, Any]:
    return _fields(compute_kernel_config)


def program_config_to_dict(program_config: object) -> dict[str, Any]:
    return _fields(program_config) | {"type": type(program_config).__name__}
