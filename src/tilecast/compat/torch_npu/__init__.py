"""torch_npu, as far as programs for torch_atb use it. A tensor on the NPU is a CPU tensor."""

from typing import Any

from tilecast.compat.refusals import refusing
from tilecast.compat.torch_npu import npu

__all__ = ["npu"]
__getattr__ = refusing("torch_npu")


def extend_torch(torch: Any) -> None:
    torch.npu = npu
    torch.Tensor.npu = _to_npu


def _to_npu(tensor: Any, device: object = None, non_blocking: bool = False) -> Any:
    """A copy, so that a write to either one is not seen in the other."""
    return tensor.new_empty(tensor.shape).copy_(tensor)
