"""The modules that ttnn spreads its names over. Each also gives every name of the package."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from tilecast.compat.refusals import refuse, refusing
from tilecast.compat.ttnn import caches, group_norms, moreh, parameters, system, tuning
from tilecast.compat.ttnn.golden.elementwise import of_activation
from tilecast.compat.ttnn.types import PACKAGE, reexporting

_PLAIN = """
    core distributed.distributed _ttnn _ttnn.device _ttnn.multi_device _ttnn.tensor _ttnn.operations
    _ttnn.operations.ccl _ttnn.operations.experimental _ttnn.deprecated
    _ttnn.deprecated.operations operations operations.binary operations.ccl operations.comparison
    operations.conv2d operations.core operations.creation operations.data_movement
    operations.embedding operations.losses operations.matmul operations.pool operations.reduction
    operations.ternary operations.transformer operations.unary
"""


def _refused_when_called(name: str) -> Callable[..., NoReturn]:
    """For what a helper of many tests imports, and few of them call."""
    return lambda *args, **kwargs: refuse(name)


# What each has besides. Nothing is traced, reported or kept in L1, but tests ask after all three.
OWN_NAMES: dict[str, dict[str, Any]] = {
    "cluster": {"ClusterType": system.ClusterType, "get_cluster_type": system.get_cluster_type},
    "database": {"SQLITE_CONNECTION": None, "DEVICE_IDS_IN_DATABASE": set()},
    "_ttnn.operations.experimental.ccl_experimental": {"GlobalSemaphoreArg": object},
    "_ttnn.global_semaphore": {"global_semaphore": object},
    "_ttnn.reports": {"get_buffer_pages": lambda device: [], "get_buffers": lambda device: []},
    "tracer": {
        "disable_tracing": tuning.idle,
        **{name: _refused_when_called(f"ttnn.tracer.{name}") for name in ("trace", "visualize")},
    },
    "dot_access": {
        "DotAccessDict": parameters.DotAccessDict,
        "make_dot_access_dict": parameters.make_dot_access_dict,
    },
    "kv_cache": {
        "fill_cache_for_user_": caches.fill_cache_for_user_,
        "update_cache_for_token_": caches.update_cache_for_token_,
    },
    "operations.activations": {"get_golden_function_for_activation": of_activation},
    "operations.moreh": {**moreh.OPS, "abs": moreh.OPS["abs_pow"]},
    "operations.normalization": {
        "dram_group_norm_virtual_columns": group_norms.dram_group_norm_virtual_columns
    },
}


def register() -> None:
    for name in sorted([*_PLAIN.split(), *OWN_NAMES]):
        module = sys.modules[f"{PACKAGE}.{name}"] = ModuleType(f"{PACKAGE}.{name}")
        # With a path, a module that is missing from it comes to the finder, which refuses it.
        vars(module).update(OWN_NAMES.get(name, {}), __path__=[])
        is_other_family = name == "operations.moreh"  # whose `arange` is not the package's
        vars(module)["__getattr__"] = (refusing if is_other_family else reexporting)(f"ttnn.{name}")
        parent, _, own = module.__name__.rpartition(".")
        setattr(sys.modules[parent], own, module)
