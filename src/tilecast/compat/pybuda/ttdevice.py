"""A stage that tilecast compiles."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import tilecast as tc
from tilecast.compat.pybuda._C import DataFormat
from tilecast.compat.pybuda._C.backend_api import BackendDevice, BackendType
from tilecast.compat.pybuda.config import CompilerConfig, _get_global_compiler_config
from tilecast.compat.pybuda.device import Device, Stage
from tilecast.compat.pybuda.inputs import Inputs, input_set
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.tti import TTDeviceImage, shape_notes
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import Misuse, log_ignored, refuse_options, refusing
from tilecast.compat.signatures import type_checked

__getattr__ = refusing("pybuda.ttdevice")

CHIP = BackendDevice.Wormhole_B0  # the one that is said to be present


class TTDevice(Device):
    @type_checked
    def __init__(
        self,
        name: str,
        num_chips: object = None,
        chip_ids: object = None,
        arch: BackendDevice | str | None = None,
        devtype: BackendType | str | None = None,
        device_mode: object = None,
        optimizer: object = None,
        scheduler: object = None,
        fp32_fallback: Any = DataFormat.Float16_b,
        mp_context: object = None,
        module: Any = None,  # as for `place_module`, which checks it
    ) -> None:
        refuse_options("pybuda.TTDevice", optimizer=optimizer, scheduler=scheduler)
        super().__init__(name, module)
        self.arch, self.devtype = arch or CHIP, devtype or BackendType.Silicon
        self.fp32_fallback = fp32_fallback
        self._placement = {
            "num_chips": num_chips,
            "chip_ids": chip_ids,
            "arch": arch,
            "devtype": devtype,
            "device_mode": device_mode,
        }

    @type_checked
    def compile_to_image(
        self,
        *,
        img_path: str | os.PathLike[str] | None = None,
        training: bool = False,
        sample_inputs: Any = (),
        sample_targets: Sequence[Any] = (),
        microbatch_count: object = 1,
        verify_cfg: VerifyConfig | None = None,
        cpueval_outputs: object = None,
    ) -> TTDeviceImage:
        """The file is a .tcast, whatever its name."""
        refuse_options(
            "compile_to_image", training=training, sample_targets=len(sample_targets) > 0
        )
        inputs = input_set(sample_inputs) or next(iter(self._queued), ())
        if not self.modules or not inputs:
            raise Misuse("an image needs a placed module and sample_inputs", at=self)
        first, *others = self.modules
        module = first._followed_by(others) if others else first
        inputs = module._converted(first._named(inputs))
        log_ignored("pybuda", _get_global_compiler_config()._hints() | self._hints())
        program = module._compiled(inputs, self._precision(), shape_notes(inputs))
        if verify_cfg is not None:
            verify_cfg._check(program, module, inputs)
        return TTDeviceImage._saved(program, img_path or f"device_images/{self.name}.tti")

    @staticmethod
    @type_checked
    def load_image(
        *,
        img: TTDeviceImage | None = None,
        img_path: str | os.PathLike[str] | None = None,
        device_id_overrides: object = None,
    ) -> TTDevice:
        if img is None and img_path is not None:
            img = TTDeviceImage.load_from_disk(img_path)
        elif img is None or img_path is not None:
            raise Misuse("load_image takes one of img and img_path")
        return TTDevice("tt0", chip_ids=device_id_overrides, module=img._module())

    def _stage(self, config: CompilerConfig | None = None) -> Stage:
        modules, precision = [*self.modules], self._precision(config)
        programs: dict[Placeable, tc.Program] = {}

        def stage(inputs: Inputs, verify_cfg: VerifyConfig | None) -> tuple[Any, ...]:
            for module in modules:
                inputs = module._converted(module._named(inputs))
                if module not in programs:
                    programs[module] = module._compiled(inputs, precision, {})
                if verify_cfg is not None:
                    verify_cfg._check(programs[module], module, inputs)
                inputs = module._outputs(programs[module], inputs)
            return tuple(inputs)

        return stage

    def _hints(self) -> dict[str, object]:
        return {name: value for name, value in self._placement.items() if value is not None}

    def _precision(self, config: CompilerConfig | None = None) -> str:
        return (config or _get_global_compiler_config())._precision(self.fp32_fallback)
