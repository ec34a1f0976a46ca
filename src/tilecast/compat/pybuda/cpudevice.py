"""A stage that PyTorch runs, as it does beside the hardware."""

from collections.abc import Sequence
from typing import Any

import torch

from tilecast.compat.pybuda.device import Device, Stage
from tilecast.compat.pybuda.inputs import Inputs, flattened, mapped
from tilecast.compat.refusals import Misuse, refuse_options, refusing
from tilecast.compat.signatures import type_checked

__getattr__ = refusing("pybuda.cpudevice")


class CPUDevice(Device):
    @type_checked
    def __init__(
        self,
        name: str,
        optimizer_f: object = None,
        scheduler_f: object = None,
        mp_context: object = None,
        retain_backward_graph: bool = False,
        module: Any = None,  # as for `place_module`, which checks it
        input_dtypes: Sequence[torch.dtype | None] | None = None,
    ) -> None:
        refuse_options("pybuda.CPUDevice", optimizer_f=optimizer_f, scheduler_f=scheduler_f)
        super().__init__(name, module)
        self.input_dtypes = input_dtypes

    def _stage(self) -> Stage:
        first, *rest = self.modules

        def stage(inputs: Inputs, _: object) -> tuple[Any, ...]:
            outputs = first._uncompiled(first._named(self._converted(inputs)))
            for module in rest:
                outputs = module._uncompiled(outputs)
            return outputs

        return stage

    def _converted(self, inputs: Inputs) -> Inputs:
        if not self.input_dtypes:
            return inputs
        if len([*flattened(inputs)]) != len(self.input_dtypes):
            raise Misuse("input_dtypes does not have one type for each input", at=self)
        dtypes = iter(self.input_dtypes)
        return mapped(lambda it: it.to(next(dtypes)), inputs)
