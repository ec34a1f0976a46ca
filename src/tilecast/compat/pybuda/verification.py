"""How near a compiled module must be."""

from __future__ import annotations

from enum import Enum
from typing import Any

import tilecast as tc
from tilecast.compat.pybuda._C import DataFormat
from tilecast.compat.pybuda._C.backend_api import BackendDevice, BackendType
from tilecast.compat.pybuda.inputs import Inputs
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.refusals import log_ignored_once, refuse, refuse_options
from tilecast.compat.signatures import type_checked
from tilecast.errors import Error

# They repeat the check at stages that there are not here, place the module, or are for training.
_HINTS = (
    "accumulation_steps enable_input_gradient_checking enable_parameter_gradient_checking epochs "
    "optimizer scale_loss steps chip_ids num_chips devmode dump_tensors_path epoch_breaks "
    "golden_ignore_df_precision graph_name run_golden run_net2pipe skip_shutdown verify_all "
    "verify_each_buda_pass verify_last verify_pipeline_result_vs_framework verify_post_placer "
    "verify_post_autograd_passes verify_pybuda_codegen_vs_framework verify_tvm_compile "
    "waive_gradient_errors"
)


class Mismatch(Error, AssertionError):
    """PyBuda asserts that the results agree."""


class TestKind(Enum):
    __test__ = False  # pytest would collect it by its name

    INFERENCE = 1
    TRAINING = 2
    TRAINING_RECOMPUTE = 3

    def is_training(self) -> bool:
        return self is not TestKind.INFERENCE

    def is_recompute(self) -> bool:
        return self is TestKind.TRAINING_RECOMPUTE


class VerifyConfig:
    @type_checked
    def __init__(
        self,
        *,
        enabled: bool = True,
        intermediates: bool = True,
        pcc: float | None = None,
        rtol: object = None,
        atol: object = None,
        relative_atol: float = 0.1,
        test_kind: TestKind = TestKind.INFERENCE,
        devtype: BackendType | str | None = BackendType.Golden,
        arch: BackendDevice | str | None = BackendDevice.Grayskull,
        fp32_fallback: Any = DataFormat.Float16_b,
        microbatch_count: int = 1,
        sequential: bool = True,
        **hints: Any,
    ) -> None:
        if unknown := hints.keys() - _HINTS.split():
            refuse(f"pybuda.VerifyConfig with {min(unknown)}")
        self.enabled, self.intermediates, self.test_kind = enabled, intermediates, test_kind
        self.pcc, self.relative_atol = 0.99 if pcc is None else pcc, relative_atol
        self.rtol, self.atol = rtol, atol
        self.devtype, self.arch, self.fp32_fallback = devtype, arch, fp32_fallback
        self.microbatch_count, self.sequential = microbatch_count, sequential
        vars(self).update(hints)

    @staticmethod
    def disabled() -> VerifyConfig:
        return VerifyConfig(enabled=False, intermediates=False)

    def _check(self, program: tc.Program, module: Placeable, inputs: Inputs) -> None:
        """PCC alone would pass a result that is scaled or shifted, so the error is bounded too."""
        refuse_options("pybuda.VerifyConfig", test_kind=self.test_kind.is_training())
        if not self.enabled:
            return
        unread = ("rtol", "atol", *_HINTS.split())
        hints = {name: it for name, it in vars(self).items() if name in unread and it is not None}
        log_ignored_once("pybuda.VerifyConfig", hints)
        report, outputs = module._verified(program, inputs, self.relative_atol)
        if not (report if self.intermediates else outputs).passed or outputs.pcc < self.pcc:
            problem = f"data mismatch, with a PCC of {outputs.pcc:.6f} where {self.pcc} is required"
            raise Mismatch(f"{problem}\n{report}", at=module)
