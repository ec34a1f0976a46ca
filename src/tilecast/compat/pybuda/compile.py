"""`pybuda_compile`: compiles one device's modules, and runs them on the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilecast.compat.pybuda.config import CompileDepth, CompilerConfig, _get_global_compiler_config
from tilecast.compat.pybuda.inputs import Inputs, input_set
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.compat.pybuda.ttdevice import TTDevice
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import Misuse, log_ignored, refuse_options, refusing
from tilecast.compat.signatures import type_checked

__getattr__ = refusing("pybuda.compile")

# PyBuda's conftest prints it when a test fails. It follows `pybuda_compile` only.
LAST_SUCCESSFUL_STAGE: str | None = None


@dataclass
class CompileResults:
    __getattr__ = refusing("pybuda.CompileResults")

    outputs: list[Tensor]
    _modules: Sequence[Placeable]
    _inputs: Inputs

    @cached_property
    def golden_outputs(self) -> list[Any]:
        """Those of the modules as they were written, in torch tensors."""
        values = self._inputs
        for module in self._modules:
            values = module._uncompiled(module._converted(module._named(values)))
        return list(values)


@type_checked
def pybuda_compile(
    dev: TTDevice,
    graph_name: str,
    *inputs: Any,
    targets: Sequence[Any] = (),
    compiler_cfg: CompilerConfig | None = None,
    verify_cfg: VerifyConfig | None = None,
    losses: object = None,
    microbatch_size: int = 1,
    microbatch_count: int = 1,
) -> CompileResults:
    global LAST_SUCCESSFUL_STAGE
    refuse_options("pybuda.pybuda_compile", targets=len(targets) > 0, losses=losses)
    if not dev.modules:
        raise Misuse("no module is placed on it", at=dev, fix="call place_module")
    LAST_SUCCESSFUL_STAGE = None
    config, given = compiler_cfg or _get_global_compiler_config(), input_set(*inputs)
    log_ignored("pybuda", config._hints() | dev._hints())
    outputs = dev._stage(config)(given, verify_cfg)
    LAST_SUCCESSFUL_STAGE = CompileDepth.FULL.name
    return CompileResults([*map(Tensor, outputs)], [*dev.modules], given)
