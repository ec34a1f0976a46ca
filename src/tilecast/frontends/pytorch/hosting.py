"""Captures a module that is on a GPU as if it were on the CPU.

On a GPU, export adds conditions that only choose among torch's own kernels, such as a length that
is a multiple of 8.
"""

import copy

import torch

from tilecast.errors import ModelError, first_line


def on_host(module: torch.nn.Module) -> torch.nn.Module:
    """The module itself, or a copy with its tensors on the CPU. Tied weights stay tied."""
    attributes = (it for part in module.modules() for it in vars(part).values())
    tensors = [*module.parameters(), *module.buffers(), *filter(torch.is_tensor, attributes)]
    if not any(tensor.is_cuda for tensor in tensors):
        return module
    moved: dict[object, torch.Tensor] = {}
    replacements = {}
    for tensor in tensors:
        memory = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if memory not in moved:
            moved[memory] = tensor.detach().cpu()
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        twin = torch.nn.Parameter(moved[memory], False) if is_parameter else moved[memory]
        replacements[id(tensor)] = twin
    try:
        return copy.deepcopy(module, replacements)
    except Exception as error:
        problem = f"cannot copy the model from the GPU: {first_line(error)}"
        raise ModelError(problem, fix="move it to the CPU first") from error
