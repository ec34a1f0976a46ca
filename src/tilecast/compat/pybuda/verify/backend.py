"""The entry points of PyBuda's own tests."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilecast.compat.pybuda.cpudevice import CPUDevice
from tilecast.compat.pybuda.device import Device
from tilecast.compat.pybuda.inputs import input_set
from tilecast.compat.pybuda.module import Module, PyBudaModule
from tilecast.compat.pybuda.pipeline import Pipeline
from tilecast.compat.pybuda.ttdevice import TTDevice
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import refuse, refuse_options, refusing, reported
from tilecast.compat.signatures import type_checked

__getattr__ = refusing("pybuda.verify.backend")


@type_checked
def verify_module(
    module: Module,
    input_shapes: Sequence[Sequence[int]] | None,
    verify_cfg: VerifyConfig,
    input_params: Sequence[Mapping[str, Any]] = (),
    device_type: str = "TTDevice",
    *args: Any,
    **kwargs: Any,
) -> list[Device]:
    return verify_module_pipeline(
        [module], input_shapes, verify_cfg, input_params, [device_type], *args, **kwargs
    )


@type_checked
def verify_module_pipeline(
    modules: Sequence[Module],
    input_shapes: Sequence[Sequence[int]] | None,
    verify_cfg: VerifyConfig,
    input_params: Sequence[Mapping[str, Any]] = (),
    device_types: Sequence[str] = ("TTDevice",),
    params_centered_on_zero: bool = False,
    scale_params: float = 1.0,
    inputs: Sequence[Any] | None = None,
    loss_module: Module | None = None,
    uniform_inputs: bool = False,
    inputs_centered_on_zero: bool = False,
) -> list[Device]:
    """Inputs that are not given, and parameters that have no value, are drawn at random."""
    refuse_options("pybuda.verify_module", loss_module=loss_module)
    for module in modules:
        for parameter in module.get_parameters() if isinstance(module, PyBudaModule) else ():
            if not parameter.has_value():
                parameter.set_value(
                    _uniform(parameter.shape, params_centered_on_zero, scale_params)
                )

    @reported("pybuda.verify_module", RuntimeError)
    def drawn(at: int, shape: Sequence[int]) -> Any:
        dtype = input_params[at].get("data_format") if at < len(input_params) else None
        if uniform_inputs:
            return _uniform(shape, inputs_centered_on_zero).to(dtype)
        return torch.empty(shape).normal_(0 if inputs_centered_on_zero else 0.5, 0.1).to(dtype)

    if inputs is None:
        rounds = range(verify_cfg.microbatch_count)
        inputs = [[drawn(*it) for it in enumerate(input_shapes or ())] for _ in rounds]
    devices = _placed(modules, device_types, verify_cfg)
    pipeline = Pipeline(devices)
    for one_set in inputs:
        pipeline.verify_cfg = verify_cfg
        pipeline.outputs_for(input_set(one_set))
    return devices


def _uniform(shape: Sequence[int], is_centred: bool, divisor: float = 1.0) -> Any:
    low = -0.5 if is_centred else 0.0
    return torch.empty(tuple(shape)).uniform_(low / divisor, (low + 1) / divisor)


def _placed(modules: Sequence[Module], types: Sequence[str], config: VerifyConfig) -> list[Device]:
    """A module whose type is "-", or that has none, goes on the device of the one before."""
    devices: list[Device] = []
    for at, module in enumerate(modules):
        match types[at] if at < len(types) else "-":
            case "TTDevice":
                devices.append(TTDevice(f"tt{at}", fp32_fallback=config.fp32_fallback))
            case "CPUDevice":
                devices.append(CPUDevice(f"cpu{at}"))
            case other if other != "-" or not devices:
                refuse(f"the device type {other!r} for {module}")
        devices[-1].place_module(module)
    return devices
