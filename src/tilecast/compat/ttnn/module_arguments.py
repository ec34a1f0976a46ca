"""Finds the settings and image sizes of a torch model's layers, by running it once."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from tilecast.compat.ttnn import parameters
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.parameters import DotAccessDict, ModuleArgs
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import bfloat16

_WINDOW = "kernel_size stride padding dilation"
_CONVOLUTION = f"in_channels out_channels {_WINDOW} groups padding_mode"
_SETTINGS = {
    nn.Conv2d: (parameters.Conv2dArgs, _CONVOLUTION),
    nn.ConvTranspose2d: (parameters.ConvTranspose2dArgs, f"{_CONVOLUTION} output_padding"),
    nn.MaxPool2d: (parameters.MaxPool2dArgs, _WINDOW),
    nn.GroupNorm: (parameters.GroupNormArgs, "num_groups num_channels eps affine"),
}


def infer_ttnn_module_args(
    *, model: Any, run_model: Callable[[Any], object] | None, device: MeshDevice | None
) -> DotAccessDict | None:
    """Each module's arguments lie under its last name, within those of its caller."""
    if run_model is None:
        return None
    callers = [DotAccessDict()]

    def enter(name: str, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        found = _arguments(module, [*args, *kwargs.values()], device)
        for key in [name, int(name)] if name.isdigit() else [name]:
            callers[-1][key] = found
        callers.append(found)

    def leave(*_: object) -> None:
        callers.pop()

    with ExitStack() as hooks, torch.no_grad():
        for path, module in model.named_modules():
            entering = partial(enter, path.rpartition(".")[2])
            hooks.enter_context(module.register_forward_pre_hook(entering, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave))
        run_model(model)
    return callers[0].get("", callers[0])


def _arguments(module: Any, inputs: list[Any], device: MeshDevice | None) -> DotAccessDict:
    layer = next((kind for kind in _SETTINGS if isinstance(module, kind)), None)
    if layer is None:
        return DotAccessDict()
    (kind, names), shape = _SETTINGS[layer], inputs[0].shape
    found: ModuleArgs = kind({name: getattr(module, name) for name in names.split()})
    found.update(batch_size=shape[0], input_height=shape[-2], input_width=shape[-1], dtype=bfloat16)
    if layer is nn.MaxPool2d:
        found.update(input_channels=shape[1])
    elif layer is not nn.GroupNorm:
        fidelity = NAMES["MathFidelity"].HiFi4
        found.update(weights_dtype=bfloat16, math_fidelity=fidelity, device=device)
        found.update(use_1d_systolic_array=True, enable_auto_formatting=False)
        found.update(conv_blocking_and_parallelization_config_override={})
    return found
