"""The private parts of torch that tilecast needs, which any release may move."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tilecast.errors import ResourceError, first_line

__all__ = [
    "DataDependentOutputException",
    "FakeTensor",
    "FakeTensorMode",
    "GuardOnDataDependentSymNode",
    "OpOverload",
    "SchemaInfo",
    "TorchDispatchMode",
    "configure_inductor",
    "decomposition_table",
    "dict_version",
    "disable_current_modes",
    "export_trace",
    "fake_impls",
    "is_alias_of",
    "proxy_tensor",
    "pytree",
    "shape_config",
    "statically_known_true",
    "swap_contents",
]


@contextmanager
def _required() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        problem = f"torch {torch.__version__} lacks a part that tilecast uses ({first_line(error)})"
        fix = "upgrade tilecast, or install a release of torch that docs/installing.md lists"
        raise ResourceError(problem, fix=fix) from error


with _required():
    from torch._C import _SchemaInfo as SchemaInfo
    from torch._C._dynamo.guards import dict_version
    from torch._decomp import decomposition_table
    from torch._ops import OpOverload
    from torch._subclasses import FakeTensor, FakeTensorMode, fake_impls
    from torch._subclasses.fake_tensor import DataDependentOutputException
    from torch.export import _trace as export_trace
    from torch.fx.experimental import _config as shape_config
    from torch.fx.experimental import proxy_tensor
    from torch.fx.experimental.symbolic_shapes import (
        GuardOnDataDependentSymNode,
        statically_known_true,
    )
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._python_dispatch import _disable_current_modes as disable_current_modes

    is_alias_of, swap_contents = torch._C._is_alias_of, torch._C._swap_tensor_impl


@_required()
def configure_inductor(*, freezing: bool, recompile_limit: int) -> None:
    """For the whole process. Only benchmarks pay for importing Inductor."""
    import torch._inductor.config

    torch._inductor.config.freezing = freezing
    torch._dynamo.config.recompile_limit = recompile_limit
