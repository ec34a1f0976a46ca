"""Finds the device that `device="cuda"` names, or says why there is none."""

import os
from functools import cache
from typing import TYPE_CHECKING

from tilecast.errors import OptionError, ResourceError
from tilecast.extras import require_extra
from tilecast.runtime.mesh import Mesh

if TYPE_CHECKING:
    from tilecast.backends.cuda.device import Device

INTERPRET = "TILECAST_CUDA_INTERPRET"


def open_device(name: str, mesh: Mesh | None = None) -> "Device":
    """Plain "cuda" is torch's current GPU, or for a rank of a mesh the one of its local number."""
    require_extra("cuda", "torch", "triton")
    import torch  # torch and Triton are an extra

    if (switch := os.environ.get(INTERPRET) or "0") not in ("0", "1"):
        raise OptionError(f"{switch!r} is neither 0 nor 1", at=INTERPRET)
    if switch == "1":
        return _device(None)
    if torch.version.cuda is None:
        fix = "install a build of torch for CUDA, or compile with device='cpu'"
        raise ResourceError(f"torch {torch.__version__} cannot use an NVIDIA GPU", fix=fix)
    if not torch.cuda.is_available():
        fix = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or compile with device='cpu'"
        raise ResourceError("torch finds no NVIDIA GPU", fix=fix)
    number, count = name.partition(":")[2], torch.cuda.device_count()
    if not number and mesh and mesh._ranks:
        number = os.environ.get("LOCAL_RANK", "")
    index = int(number) if number.isdecimal() else torch.cuda.current_device()
    if index >= count:
        fix = f"use cuda:0 to cuda:{count - 1}, and start no more ranks than there are GPUs"
        raise ResourceError(f"there is no cuda:{index}", fix=fix)
    return _device(index)


@cache
def _device(index: int | None) -> "Device":
    if index is None:
        from tilecast.backends.cuda.interpreter import Interpreter

        return Interpreter()
    require_extra("cuda", "cuda")  # NVIDIA's cuda-bindings
    from tilecast.backends.cuda.device import device_errors
    from tilecast.backends.cuda.gpu import Gpu

    with device_errors():
        return Gpu(index)
